"""The one call that puts the pipeline together."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms.utils import LLMType
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis.languages import AUTO
from llama_index_hybrid_rerank.config import HybridConfig
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.filters.ids import within_ids
from llama_index_hybrid_rerank.index.lexical import lexical_store_for
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.pipeline.answering import synthesizer_for
from llama_index_hybrid_rerank.pipeline.citing import citation_prompt
from llama_index_hybrid_rerank.pipeline.engine import HybridQueryEngine
from llama_index_hybrid_rerank.pipeline.options import (
    check_own_synthesizer,
    merged_config,
    resolved_llm,
    split_options,
    with_reranker_settings,
)
from llama_index_hybrid_rerank.pipeline.parts import Parts
from llama_index_hybrid_rerank.postprocessors.adapter import RerankAdapter
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from llama_index_hybrid_rerank.postprocessors.parents import ParentExpander
from llama_index_hybrid_rerank.retrievers.dense import DenseRetriever
from llama_index_hybrid_rerank.retrievers.rewriting import checked_rewriters
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.support.checks import checked_flag, checked_timeout


def hybrid_query_engine(
    index: VectorStoreIndex,
    llm: LLMType | None = None,
    *,
    language: str | None = None,
    top_n: int | None = None,
    filters: MetadataFilters | None = None,
    doc_ids: Iterable[str] | None = None,
    node_ids: Iterable[str] | None = None,
    embed_model: BaseEmbedding | None = None,
    vector_store_kwargs: Mapping[str, Any] | None = None,
    reranker: BaseNodePostprocessor | str | os.PathLike[str] | None = "auto",
    store: LexicalStore | None = None,
    config: HybridConfig | None = None,
    parents: ParentExpander | bool | None = None,
    expansions: Sequence[Any] | None = None,
    node_postprocessors: Sequence[BaseNodePostprocessor] | None = None,
    citations: bool = False,
    response_synthesizer: BaseSynthesizer | None = None,
    timeout: float | None = None,
    deadline: float | None = None,
    on_error: Literal["raise", "degrade"] | None = None,
    refresh_interval: float | None = None,
    **options: Any,
) -> HybridQueryEngine:
    """A query engine over `index` that fuses dense and BM25 search, reranks, and answers.

    Nothing is embedded again.

    Args:
        language: A code, locale or name, or "auto" to detect it. By default the config's or the
            store's, else English.
        top_n: How many passages the LLM reads.
        filters: Applied to every query. `engine.with_filters` narrows them for one request.
        doc_ids, node_ids: Only these documents' nodes, or these nodes, are found. Like `filters`,
            they hold for both searches. An empty list allows nothing.
        embed_model: Embeds the questions, in place of the index's model.
        vector_store_kwargs: For the vector store's `query`. Its own filters are refused, and
            under a key that may restrict, BM25's hits are confirmed by that query.
        reranker: "auto" is the config's cross-encoder, or one chosen by language. Also a model's
            name or folder, any LlamaIndex reranker, or None for no reranking.
        llm: Answers, and serves the rewriters that have no model. By default `Settings.llm`.
        store: Where BM25's terms live. By default the `HybridVectorStore`'s, else in memory.
        config: Saved or tuned settings. Keyword arguments go on top of it.
        parents: Hand the LLM the chunks' parents, from the index's docstore or by this expander.
        expansions: Rewriters such as `HyDE`, functions, or LlamaIndex's query transforms.
        node_postprocessors: Run last, on the `top_n` passages.
        citations: Number the passages, ask the LLM to cite them, and list those that it does in
            `metadata["citations"]`.
        timeout: Seconds for each search and for rewriting.
        deadline: Seconds from the question to its reranked passages. Reranking gets what the
            searches leave, and the cross-encoder turns down what it cannot finish by then.
        on_error: "raise" (the default), or "degrade" to go on with the stages that worked.
        refresh_interval: Seconds between looks, in the background, for what other processes
            added, changed or deleted. What they deleted or forbade is never served, either way.
        **options: Any field of `HybridConfig`, such as `synonyms`, `typos`, `metadata_weights`,
            `boosts` and `max_per_document`; and LlamaIndex's options for the answer, such as
            `streaming`, `response_mode` and `text_qa_template`.

    Example:
        engine = hybrid_query_engine(index, language="pt")
        print(engine.query("Quem paga a multa por excesso de velocidade?"))
    """
    settings, answer_options = split_options(options, _keywords())
    expander = parents if isinstance(parents, ParentExpander) else None
    named = {"language": language, "top_n": top_n, "parents": True if expander else parents}
    settings.update({name: value for name, value in named.items() if value is not None})
    own_reranker = _read_reranker(reranker, settings)
    config = merged_config(config, settings)
    if own_reranker is not None:
        config = with_reranker_settings(config, settings, own_reranker)
    dense = DenseRetriever(index, embed_model=embed_model, vector_store_kwargs=vector_store_kwargs)
    llm = resolved_llm(llm, index)
    if response_synthesizer is None:
        response_synthesizer = synthesizer_for(llm, answer_options)
    else:
        check_own_synthesizer(answer_options)
    deadline = checked_timeout("deadline", deadline)
    citations = checked_flag("citations", citations)
    filters = within_ids(filters, doc_ids=doc_ids, node_ids=node_ids)
    store = lexical_store_for(
        index,
        language=config.language,
        store=store,
        metadata_weights=config.metadata_weights,
        refresh_interval=refresh_interval,
        degrade=on_error == "degrade",
        scope=dense.scope(),
    )
    parts = Parts(
        view=IndexView(index),
        store=store,
        language=store.language if config.language in (None, AUTO) else str(config.language),
        filters=filters,
        reranker=own_reranker,
        expander=expander,
        llm=llm,
        expansions=checked_rewriters(expansions),
        node_postprocessors=tuple(node_postprocessors or ()),
        timeout=timeout,
        deadline=deadline,
        on_error=on_error,
        search_options=_given(
            embed_model=embed_model,
            vector_store_kwargs=dense.vector_store_kwargs or None,
            callback_manager=answer_options.get("callback_manager"),
            verbose=answer_options.get("verbose"),
        ),
    )
    prompt = citation_prompt(parts.language) if citations else None
    return HybridQueryEngine(parts, config, response_synthesizer, citation_prompt=prompt)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _keywords() -> list[str]:
    parameters = inspect.signature(hybrid_query_engine).parameters.values()
    return [each.name for each in parameters if each.default is not each.empty]


def _read_reranker(reranker: object, settings: dict[str, Any]) -> BaseRerank | None:
    """Put what `reranker=` implies into `settings`. Returns it if it is the user's own object."""
    if reranker == "auto":
        return None
    implied: dict[str, Any] = {"rerank": reranker is not None}
    if isinstance(reranker, str | os.PathLike):
        implied["reranker_model"] = os.fspath(reranker)
    elif reranker is not None and not isinstance(reranker, BaseNodePostprocessor):
        raise ConfigurationError(
            f"reranker= takes a reranker, a model's name or None, not {type(reranker).__name__}"
        )
    for name, value in implied.items():
        if settings.setdefault(name, value) != value:
            raise ConfigurationError(f"{name}={settings[name]!r} contradicts reranker=")
    if not isinstance(reranker, BaseNodePostprocessor):
        return None
    return reranker if isinstance(reranker, BaseRerank) else RerankAdapter(reranker)
