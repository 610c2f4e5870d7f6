"""The query engine that `hybrid_query_engine` returns."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

from llama_index.core import VectorStoreIndex
from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.prompts.mixin import PromptMixin, PromptMixinType
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.compat.blocking import apostprocess
from llama_index_hybrid_rerank.config import HybridConfig
from llama_index_hybrid_rerank.filters.meaning import combine_filters
from llama_index_hybrid_rerank.index.lexical import refresh
from llama_index_hybrid_rerank.pipeline.answering import not_found_message, not_found_response
from llama_index_hybrid_rerank.pipeline.parts import Parts
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from llama_index_hybrid_rerank.retrievers.hybrid import HybridFusionRetriever
from llama_index_hybrid_rerank.support.deadlines import Deadline
from llama_index_hybrid_rerank.tracing.stage import stage

_NAME = "HybridQueryEngine"


class HybridQueryEngine(RetrieverQueryEngine):
    """Hybrid search, reranking and an answer. One instance serves many threads.

    When no passage is left, the LLM is not called, and the response has the "not found" message
    and `metadata["not_found"]`. Failures that `on_error="degrade"` went past are listed in
    `metadata["degraded"]`.
    """

    _retriever: HybridFusionRetriever

    def __init__(
        self,
        parts: Parts,
        config: HybridConfig,
        synthesizer: BaseSynthesizer,
        loaded: BaseRerank | None = None,
    ) -> None:
        self._parts = parts
        self._config = config = parts.settled(config)
        self._reranker = parts.reranker_for(config, loaded)
        super().__init__(parts.retriever(config), synthesizer, self._stages())

    @property
    def config(self) -> HybridConfig:
        """The settings in force."""
        return self._config

    @property
    def index(self) -> VectorStoreIndex:
        return self._parts.view.index

    @property
    def retriever(self) -> HybridFusionRetriever:
        return self._retriever

    @property
    def reranker(self) -> BaseRerank | None:
        return self._reranker

    @property
    def node_postprocessors(self) -> list[BaseNodePostprocessor]:
        """The stages after fusion, in order."""
        return list(self._node_postprocessors)

    def with_filters(self, filters: MetadataFilters | None) -> Self:
        """A cheap view for one request, which also applies `filters`."""
        view = copy.copy(self)
        view._parts = replace(self._parts, filters=combine_filters(self._parts.filters, filters))
        view._retriever = self._retriever.with_filters(filters)
        view._node_postprocessors = view._stages()
        for part in view._node_postprocessors:
            part.callback_manager = self.callback_manager
        return view

    def with_config(self, config: HybridConfig) -> Self:
        """An engine with other settings over the same stores, models, prompts and filters."""
        parts = self._parts.with_prompts_of(self._retriever, self._reranker)
        return type(self)(parts, config, self._response_synthesizer, self._reranker)

    def refresh(self) -> None:
        """Give BM25 what others added to the index, changed or deleted. It reads what differs."""
        refresh(self.index, self._parts.store)

    def close(self) -> None:
        """End the refreshing in the background, for all views too. The stores stay open."""
        self._parts.store.stop()

    def retrieve(self, query_bundle: QueryBundle | str) -> list[NodeWithScore]:
        """The passages that the LLM would read."""
        question = _bundle(query_bundle)
        with stage("query", _NAME, query=question.query_str) as whole:
            whole.after = hits = self._passages(question)
            whole.details["not_found"] = not hits
        return hits

    async def aretrieve(self, query_bundle: QueryBundle | str) -> list[NodeWithScore]:
        question = _bundle(query_bundle)
        with stage("query", _NAME, query=question.query_str) as whole:
            whole.after = hits = await self._apassages(question)
            whole.details["not_found"] = not hits
        return hits

    def synthesize(
        self,
        query_bundle: QueryBundle,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
    ) -> RESPONSE_TYPE:
        if not nodes:
            return self._not_found(asynchronous=False)
        with stage("answer", _NAME, query=query_bundle.query_str, before=nodes) as answering:
            answering.after = nodes
            return super().synthesize(query_bundle, nodes, additional_source_nodes)

    async def asynthesize(
        self,
        query_bundle: QueryBundle,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
    ) -> RESPONSE_TYPE:
        if not nodes:
            return self._not_found(asynchronous=True)
        with stage("answer", _NAME, query=query_bundle.query_str, before=nodes) as answering:
            answering.after = nodes
            return await super().asynthesize(query_bundle, nodes, additional_source_nodes)

    def _query(self, query_bundle: QueryBundle) -> RESPONSE_TYPE:
        with self._whole_query(query_bundle) as finish:
            return finish(self.synthesize(query_bundle, self._passages(query_bundle)))

    async def _aquery(self, query_bundle: QueryBundle) -> RESPONSE_TYPE:
        with self._whole_query(query_bundle) as finish:
            hits = await self._apassages(query_bundle)
            return finish(await self.asynthesize(query_bundle, hits))

    def _passages(self, question: QueryBundle) -> list[NodeWithScore]:
        timed, later = self._split_stages()
        with Deadline(_NAME, self._parts.deadline):
            hits = self._retriever.retrieve(question)
            for part in timed:
                hits = part.postprocess_nodes(hits, query_bundle=question)
        for part in later:
            hits = part.postprocess_nodes(hits, query_bundle=question)
        return hits

    async def _apassages(self, question: QueryBundle) -> list[NodeWithScore]:
        timed, later = self._split_stages()
        with Deadline(_NAME, self._parts.deadline):
            hits = await self._retriever.aretrieve(question)
            for part in timed:
                hits = await apostprocess(part, hits, question)
        for part in later:
            hits = await apostprocess(part, hits, question)
        return hits

    def _split_stages(self) -> tuple[list[BaseNodePostprocessor], list[BaseNodePostprocessor]]:
        """The reranker, and those that run even past the deadline: they cut, and may guard."""
        stages = self._node_postprocessors
        count = int(bool(stages) and stages[0] is self._reranker)
        return stages[:count], stages[count:]

    @contextmanager
    def _whole_query(
        self, question: QueryBundle
    ) -> Iterator[Callable[[RESPONSE_TYPE], RESPONSE_TYPE]]:
        """The events around a query. Yields the function that marks and reports its response."""
        payload: dict[str, Any] = {EventPayload.QUERY_STR: question.query_str}
        with (
            self.callback_manager.event(CBEventType.QUERY, payload=payload) as callback,
            stage("query", _NAME, query=question.query_str) as whole,
        ):

            def finish(response: RESPONSE_TYPE) -> RESPONSE_TYPE:
                if whole.failures:
                    response.metadata = {**(response.metadata or {}), "degraded": whole.failures}
                whole.after = response.source_nodes
                whole.details["not_found"] = "not_found" in (response.metadata or {})
                callback.on_end(payload={EventPayload.RESPONSE: response})
                return response

            yield finish

    def _not_found(self, *, asynchronous: bool) -> RESPONSE_TYPE:
        message = self._config.not_found_message
        return not_found_response(
            not_found_message(self._parts.language) if message is None else message,
            self._response_synthesizer,
            asynchronous=asynchronous,
        )

    def _stages(self) -> list[BaseNodePostprocessor]:
        reranking = [] if self._reranker is None else [self._reranker]
        return [*reranking, *self._parts.after_reranking(self._config)]

    def _get_prompt_modules(self) -> PromptMixinType:
        modules: dict[str, Any] = {"retriever": self._retriever, **super()._get_prompt_modules()}
        if isinstance(self._reranker, PromptMixin):
            modules["reranker"] = self._reranker
        return modules


def _bundle(question: QueryBundle | str) -> QueryBundle:
    return question if isinstance(question, QueryBundle) else QueryBundle(question)
