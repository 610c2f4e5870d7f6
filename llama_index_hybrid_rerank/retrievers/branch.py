"""One retriever of a fusion: how to call it, from any thread or loop, and leave it unchanged."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever, VectorIndexRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.compat.blocking import has_async_search
from llama_index_hybrid_rerank.compat.indexes import embed_model_of, index_of
from llama_index_hybrid_rerank.compat.qdrant import has_only_async_client
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.filters.meaning import compile_filters, filter_fields
from llama_index_hybrid_rerank.fusion import checked_weights
from llama_index_hybrid_rerank.fusion.adaptive import JUDGED_HITS, lexical_trust
from llama_index_hybrid_rerank.results import text_of
from llama_index_hybrid_rerank.retrievers.bm25 import BM25Retriever
from llama_index_hybrid_rerank.retrievers.dense import DenseRetriever
from llama_index_hybrid_rerank.retrievers.fan_out import Service, services_named
from llama_index_hybrid_rerank.retrievers.stock_filtering import guarded, narrowed
from llama_index_hybrid_rerank.support.checks import checked_list
from llama_index_hybrid_rerank.support.concurrency import in_thread
from llama_index_hybrid_rerank.tracing.stage import Stage, stage

Hits = list[NodeWithScore]


class Branch:
    """A retriever with its weight and timeout, and the filters that its hits must pass."""

    def __init__(self, retriever: BaseRetriever, weight: float, service: Service) -> None:
        self.retriever, self.weight, self.service = retriever, weight, service
        self._filters: tuple[MetadataFilters, ...] = ()

    def with_filters(self, filters: MetadataFilters) -> Self:
        view = copy.copy(self)
        view.retriever = narrowed(self.retriever, filters)
        view._filters = (*self._filters, filters)
        return view

    def signature(self, query: QueryBundle) -> Hashable:
        """Equal for queries that this retriever cannot tell apart, so that one search serves."""
        if isinstance(self.retriever, BM25Retriever):
            return query.query_str
        return query.query_str, tuple(query.embedding_strs)

    def trust(self, question: str, hits: Hits) -> float:
        """What adaptive fusion multiplies the weight by. Only BM25's hits tell how it fared."""
        if not isinstance(self.retriever, BM25Retriever):
            return 1.0
        store = self.retriever.store
        best = [(set(store.node_terms(hit.node)), text_of(hit.node)) for hit in hits[:JUDGED_HITS]]
        return lexical_trust(set(store.analyzer(question)), best)

    def is_exhausted(self, hits: Hits) -> bool:
        """Whether all that `hits` lacks is known to score 0."""
        retriever = self.retriever
        return isinstance(retriever, BM25Retriever) and len(hits) < retriever.similarity_top_k

    def calls(
        self, query: QueryBundle
    ) -> tuple[Callable[[], Hits], Callable[[], Awaitable[Hits]] | None]:
        """A blocking search for `query`, and an async one unless that would block or is no gain."""
        retriever = self.retriever
        search, asearch = partial(self._search, query), partial(self._asearch, query)
        if isinstance(retriever, VectorIndexRetriever):
            if has_only_async_client(index_of(retriever).vector_store):
                return lambda: asyncio.run(asearch()), partial(self._embed_then_search, query)
            return search, None
        if _works_in_threads(retriever) or not has_async_search(retriever):
            return search, None
        return search, asearch

    def _search(self, query: QueryBundle) -> Hits:
        with self._stage(query) as searching:
            retriever = guarded(self.retriever)
            try:
                hits = retriever.retrieve(_own_copy(query))
            except NotImplementedError:
                if not has_async_search(retriever):
                    raise
                hits = asyncio.run(retriever.aretrieve(_own_copy(query)))
            return self._checked(hits, searching)

    async def _asearch(self, query: QueryBundle) -> Hits:
        with self._stage(query) as searching:
            hits = await guarded(self.retriever).aretrieve(_own_copy(query))
            return self._checked(hits, searching)

    async def _embed_then_search(self, query: QueryBundle) -> Hits:
        """The store must be called on this loop, where a local model must not run."""
        retriever = self.retriever
        if isinstance(retriever, VectorIndexRetriever) and query.embedding is None:
            embed = embed_model_of(retriever).get_agg_embedding_from_queries
            if query.embedding_strs:
                with suppress(NotImplementedError):  # an async-only model embeds in the search
                    query = replace(query, embedding=await in_thread(embed, query.embedding_strs))
        return await self._asearch(query)

    def _stage(self, query: QueryBundle) -> AbstractContextManager[Stage | None]:
        if isinstance(self.retriever, BM25Retriever | DenseRetriever):
            return nullcontext()  # they report for themselves
        return stage("retrieve", self.service.name, query=query.query_str)

    def _checked(self, hits: Hits, searching: Stage | None) -> Hits:
        # An IndexNode can lead out of a filtered retriever into one that is not.
        for passes in map(compile_filters, self._filters):
            hits = [hit for hit in hits if passes(filter_fields(hit.node))]
        if searching is not None:
            searching.after = hits
        return hits


def branches_of(
    retrievers: Sequence[BaseRetriever], weights: Sequence[float] | None, timeout: float | None
) -> list[Branch]:
    parts = checked_list("retrievers", retrievers, BaseRetriever, "[dense, bm25]")
    if not parts:
        raise ConfigurationError("retrievers is empty; at least one is needed")
    services = services_named(map(_name, parts), timeout)
    return list(map(Branch, parts, checked_weights(weights, len(parts)), services))


def _name(retriever: BaseRetriever) -> str:
    """What traces and errors call a retriever."""
    if isinstance(retriever, DenseRetriever | VectorIndexRetriever):
        return "dense"
    return "bm25" if isinstance(retriever, BM25Retriever) else type(retriever).__name__


def _works_in_threads(retriever: BaseRetriever) -> bool:
    """Ours only hand their work to a thread, and the stock fusion awaits parts that may block."""
    if isinstance(retriever, QueryFusionRetriever):
        return not hasattr(retriever, "with_filters")
    return type(retriever) in (BM25Retriever, DenseRetriever)


def _own_copy(query: QueryBundle) -> QueryBundle:
    """A vector retriever writes its embedding into the bundle, where the next would find it."""
    own = copy.copy(query)
    own.custom_embedding_strs = copy.copy(query.custom_embedding_strs)
    own.embedding = copy.copy(query.embedding)
    return own
