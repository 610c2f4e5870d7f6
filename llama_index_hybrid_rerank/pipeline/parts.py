"""The costly parts of a pipeline, and the cheap stages that a config makes of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from llama_index.core.llms import LLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.prompts.mixin import PromptMixin
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis.detection import load_detector
from llama_index_hybrid_rerank.analysis.languages import check_same_language
from llama_index_hybrid_rerank.config import WHOLE_POOL, HybridConfig, skims
from llama_index_hybrid_rerank.fusion import ADAPTIVE
from llama_index_hybrid_rerank.index.following import FollowingStore
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.pipeline.options import check_threshold, reading_of
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from llama_index_hybrid_rerank.postprocessors.boost import Boosts
from llama_index_hybrid_rerank.postprocessors.cross_encoder import CrossEncoderRerank, default_model
from llama_index_hybrid_rerank.postprocessors.diversity import DiversityFilter, DocumentLimit
from llama_index_hybrid_rerank.postprocessors.parents import ParentExpander, checked_against
from llama_index_hybrid_rerank.retrievers.branch import Spread
from llama_index_hybrid_rerank.retrievers.hybrid import HybridFusionRetriever
from llama_index_hybrid_rerank.rewriting.base import Expansion
from llama_index_hybrid_rerank.rewriting.rewriters import MultiQuery


@dataclass(frozen=True)
class Parts:
    """What an engine shares with its views: everything that a config cannot hold."""

    view: IndexView
    store: FollowingStore
    language: str
    filters: MetadataFilters | None
    reranker: BaseRerank | None  # the user's own
    expander: ParentExpander | None  # the user's own
    llm: LLM | None
    expansions: Sequence[Expansion]
    node_postprocessors: Sequence[BaseNodePostprocessor]
    timeout: float | None
    deadline: float | None
    on_error: Literal["raise", "degrade"] | None
    query_gen_prompt: BasePromptTemplate | None = None  # for `num_queries`
    search_options: Mapping[str, Any] = field(default_factory=dict)  # more for `from_index`

    def with_prompts_of(
        self, retriever: HybridFusionRetriever, reranker: BaseRerank | None
    ) -> Self:
        """Parts whose stages have the prompts that `update_prompts` may have given to these."""
        own = self.reranker
        if isinstance(own, PromptMixin) and isinstance(reranker, PromptMixin):
            own = own.model_copy()
            own.update_prompts(reranker.get_prompts())
        prompt = None
        if not any(isinstance(rewriter, MultiQuery) for rewriter in self.expansions):
            prompt = retriever.get_prompts()[MultiQuery.prompt_key]
        return replace(self, reranker=own, query_gen_prompt=prompt)

    def settled(self, config: HybridConfig) -> HybridConfig:
        """`config`, with what these parts decide: the language, and how a user's reranker reads."""
        check_same_language(config.language, self.language, "the engine")
        if self.reranker is None:
            return config.replace(language=self.language)
        check_threshold(config, self.reranker)
        reading = reading_of(self.reranker)
        return config.replace(language=self.language, min_score=config.min_score, **reading)

    def retriever(self, config: HybridConfig) -> HybridFusionRetriever:
        refills = config.rerank or config.boosts or _cuts_after_boosts(config)
        retriever = HybridFusionRetriever.from_index(
            self.view.index,
            store=self.store,
            filters=self.filters,
            similarity_top_k=candidate_count(config) if refills else config.top_n,
            retriever_top_k=max(config.retriever_top_k, config.top_n),
            mode=config.mode,
            retriever_weights=[1 - config.lexical_weight, config.lexical_weight],
            rrf_k=config.rrf_k,
            exact_identifiers=config.exact_identifiers,
            typos=config.typos,
            synonyms=config.synonyms,
            phrases=config.phrases,
            metadata_weights=config.metadata_weights,
            num_queries=config.num_queries,
            query_gen_prompt=self.query_gen_prompt,
            llm=self.llm,
            expansions=self.expansions,
            timeout=self.timeout,
            on_error=self.on_error or "raise",
            **self.search_options,
        )
        if config.max_per_document:
            retriever._spread_over_documents(Spread(config.max_per_document, config.top_n))
        return retriever

    def reranker_for(self, config: HybridConfig, loaded: BaseRerank | None) -> BaseRerank | None:
        """A copy of the reranker with the config's settings. `loaded` spares loading a model."""
        if not config.rerank:
            return None
        reranker = self.reranker or self._cross_encoder(config, loaded)
        check_threshold(config, reranker)
        # The last stage makes the cut, so that it can refill from below.
        cut_later = config.boosts or _cuts_after_boosts(config)
        settings: dict[str, Any] = {
            "top_n": candidate_count(config) if cut_later else config.top_n,
            **ranking_settings(config),
            "min_score": config.min_score,
        }
        if self.on_error is not None and "on_error" not in reranker.model_fields_set:
            settings["on_error"] = self.on_error
        return reranker.model_copy(update=settings)

    def after_reranking(self, config: HybridConfig) -> list[BaseNodePostprocessor]:
        stages: list[BaseNodePostprocessor] = []
        if config.boosts:
            load_detector()  # or the first question would wait for it
            cut = None if _cuts_after_boosts(config) else config.top_n
            stages.append(Boosts(boosts=config.boosts, top_n=cut))
        if config.diversity or config.max_per_document:
            top_n = candidate_count(config) if config.parents else config.top_n
            kind = DiversityFilter if config.diversity else DocumentLimit
            stages.append(kind(top_n=top_n, max_per_document=config.max_per_document))
        if config.parents:
            expander = self.expander or ParentExpander(
                docstore=self.view.index.docstore, on_error=self.on_error or "raise"
            )
            top_n = min(config.top_n, expander.top_n or config.top_n)
            stages.append(expander.model_copy(update={"top_n": top_n}))
        return [
            checked_against(part.with_filters(self.filters), self.store.live_nodes)
            if isinstance(part, ParentExpander)
            else part
            for part in (*stages, *self.node_postprocessors)
        ]

    def _cross_encoder(self, config: HybridConfig, loaded: BaseRerank | None) -> BaseRerank:
        model = config.reranker_model or default_model(self.language)
        wanted = {"model": model, "reading": config.reading, "precision": config.precision}
        if loaded is not None and all(getattr(loaded, key) == wanted[key] for key in wanted):
            return loaded
        return CrossEncoderRerank(**wanted)


def candidate_count(config: HybridConfig) -> int:
    """How many fused passages go on. Those past the pool make up for copies and shared parents."""
    wanted = config.top_n
    if limit := config.max_per_document:
        wanted = math.ceil(wanted / limit) * Spread(limit, wanted).candidates_per_document
    return max(config.pool_size, wanted, WHOLE_POOL if skims(config) else 0)


def _cuts_after_boosts(config: HybridConfig) -> bool:
    return bool(config.diversity or config.max_per_document or config.parents)


def ranking_settings(config: HybridConfig) -> dict[str, Any]:
    """The reranker's fields that say what it reads, and how its scores count."""
    # The candidates that `max_per_document` adds are there to refill from, and cost no reading.
    read = max(config.pool_size, config.top_n) if config.max_per_document else None
    return {
        "blend": config.blend,
        "reranker_weight": config.reranker_weight if config.mode == ADAPTIVE else None,
        "passages_read": config.pool_size if skims(config) else read,
    }
