"""The private methods of `QueryFusionRetriever`, which its subclasses call and override."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.retrievers.fusion_retriever import FUSION_MODES
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_hybrid_rerank.compat.blocking import overrides

Hits = list[NodeWithScore]
Results = dict[tuple[str, int], Hits]  # by the query's text and the retriever's position

STOCK_NUM_QUERIES = 4

_FUSIONS: dict[str, tuple[str, dict[str, bool]]] = {
    FUSION_MODES.RECIPROCAL_RANK: ("_reciprocal_rerank_fusion", {}),
    FUSION_MODES.RELATIVE_SCORE: ("_relative_score_fusion", {}),
    FUSION_MODES.DIST_BASED_SCORE: ("_relative_score_fusion", {"dist_based": True}),
    FUSION_MODES.SIMPLE: ("_simple_fusion", {}),
}
_RUNNERS = ("_run_sync_queries", "_run_async_queries", "_run_nested_async_queries")


class FusionHooks(QueryFusionRetriever):
    """Leads the stock methods to methods of our own, and finds a subclass's overrides."""

    def _get_queries(self, original_query: str) -> list[QueryBundle]:
        return self._rephrasings(original_query)

    async def _aget_queries(self, original_query: str) -> list[QueryBundle]:
        return await self._arephrasings(original_query)

    def _run_sync_queries(self, queries: list[QueryBundle]) -> Results:
        return self._results_for(queries)

    def _run_nested_async_queries(self, queries: list[QueryBundle]) -> Results:
        return self._results_for(queries)

    async def _run_async_queries(self, queries: list[QueryBundle]) -> Results:
        return await self._aresults_for(queries)

    def _handle_recursive_retrieval(self, query_bundle: QueryBundle, nodes: Hits) -> Hits:
        return self._finished(nodes, query_bundle)

    async def _ahandle_recursive_retrieval(self, query_bundle: QueryBundle, nodes: Hits) -> Hits:
        return await self._afinished(nodes, query_bundle)

    # Not marked abstract, since LlamaIndex would open a span for each call.

    def _rephrasings(self, question: str) -> list[QueryBundle]:
        raise NotImplementedError

    async def _arephrasings(self, question: str) -> list[QueryBundle]:
        raise NotImplementedError

    def _results_for(self, queries: list[QueryBundle]) -> Results:
        raise NotImplementedError

    async def _aresults_for(self, queries: list[QueryBundle]) -> Results:
        raise NotImplementedError

    def _finished(self, hits: Hits, question: QueryBundle) -> Hits:
        raise NotImplementedError

    async def _afinished(self, hits: Hits, question: QueryBundle) -> Hits:
        raise NotImplementedError


def own_query_writers(retriever: FusionHooks) -> list[Callable[[str], Any]]:
    """The subclass's `_get_queries` and `_aget_queries`, in that order, less those it inherits."""
    methods = (_own(retriever, name) for name in ("_get_queries", "_aget_queries"))
    return [method for method in methods if method is not None]


def own_fusion(retriever: FusionHooks) -> Callable[[Results], Hits] | None:
    """The subclass's method for the retriever's mode, to be called as the stock class calls it."""
    if retriever.mode not in _FUSIONS:
        return None
    name, options = _FUSIONS[retriever.mode]
    method = _own(retriever, name)
    return None if method is None else partial(method, **options)


def own_runners(retriever: FusionHooks) -> list[str]:
    """The names of the subclass's methods that run the searches."""
    return [name for name in _RUNNERS if _own(retriever, name)]


def _own(retriever: FusionHooks, name: str) -> Callable[..., Any] | None:
    is_own = name in vars(retriever) or overrides(retriever, FusionHooks, name)
    return getattr(retriever, name) if is_own else None
