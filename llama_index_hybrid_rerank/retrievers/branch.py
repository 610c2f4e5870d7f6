"""One retriever of a fusion: how to call it, from any thread or loop, and leave it unchanged."""

import asyncio
import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever, VectorIndexRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.compat.blocking import has_async_search
from llama_index_hybrid_rerank.compat.indexes import embed_model_of, index_of, store_of
from llama_index_hybrid_rerank.compat.qdrant import has_only_async_client
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.filters.meaning import compile_filters, filter_fields
from llama_index_hybrid_rerank.filters.refill import GROWTH
from llama_index_hybrid_rerank.fusion import checked_weights
from llama_index_hybrid_rerank.fusion.adaptive import JUDGED_HITS, lexical_trust
from llama_index_hybrid_rerank.index.following import FollowingStore
from llama_index_hybrid_rerank.results import (
    document_of,
    interpretation_of,
    pin_count,
    text_of,
    without_pins,
)
from llama_index_hybrid_rerank.retrievers.bm25 import BM25Retriever
from llama_index_hybrid_rerank.retrievers.dense import DenseRetriever, embedded
from llama_index_hybrid_rerank.retrievers.objects import leaving_closed
from llama_index_hybrid_rerank.retrievers.stock_filtering import GuardedStore, guarded, narrowed
from llama_index_hybrid_rerank.support.calls import Call, Calls, Dependency, in_thread
from llama_index_hybrid_rerank.support.checks import checked_list
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from llama_index_hybrid_rerank.tracing.stage import Stage, stage

Hits = list[NodeWithScore]

MAX_SPREAD_DEPTH = 1600


class Spread(NamedTuple):
    """An engine returns `wanted` passages, and at most `per_document` of one document."""

    per_document: int
    wanted: int

    @property
    def candidates_per_document(self) -> int:
        """With some to spare, so that a reranker still has a choice."""
        return self.per_document + 2

    def is_met_by(self, hits: Hits) -> bool:
        counts = Counter(document_of(hit.node) for hit in hits).values()
        return sum(min(count, self.per_document) for count in counts) >= self.wanted


class Branch:
    """A retriever with its weight and timeout, and the filters that its hits must pass."""

    _leaves_objects_closed = True

    def __init__(self, retriever: BaseRetriever, weight: float, dependency: Dependency) -> None:
        self.retriever, self.weight, self.dependency = retriever, weight, dependency
        self._filters: tuple[MetadataFilters, ...] = ()
        self.spread: Spread | None = None

    def with_filters(self, filters: MetadataFilters) -> Self:
        view = copy.copy(self)
        view.retriever = narrowed(self.retriever, filters)
        view._filters = (*self._filters, filters)
        return view

    def for_rewrites(self) -> Self:
        view = copy.copy(self)
        if isinstance(self.retriever, BM25Retriever):
            view.retriever = self.retriever._for_rewrites()
        return view

    def opening_objects(self) -> Self:
        view = copy.copy(self)
        view._leaves_objects_closed = False
        return view

    @property
    def is_lexical(self) -> bool:
        return isinstance(self.retriever, BM25Retriever)

    def by_merit(self, hits: Hits) -> Hits:
        """The list to fuse. BM25's scores would pass the lift of a phrase off as their spread."""
        return without_pins(hits) if self.is_lexical and any(map(pin_count, hits[:1])) else hits

    def passing(self, hits: Hits) -> Hits:
        for passes in map(compile_filters, self._filters):
            hits = [hit for hit in hits if passes(filter_fields(hit.node))]
        return hits

    def signature(self, query: QueryBundle) -> Hashable:
        """Equal for queries that this retriever cannot tell apart, so that one search serves."""
        if isinstance(self.retriever, BM25Retriever):
            return query.query_str
        vector = () if query.embedding is None else tuple(query.embedding)
        return query.query_str, tuple(query.embedding_strs), vector, query.image_path

    def trust(self, question: str, hits: Hits) -> float:
        """What adaptive fusion multiplies the weight by. Only BM25's hits tell how it fared."""
        if not isinstance(self.retriever, BM25Retriever):
            return 1.0
        best = [hit.node for hit in self.by_merit(hits)[:JUDGED_HITS]]
        searched = interpretation_of(hits[:1], question).corrected
        asked, held = self.retriever._lexical_search().coverage(searched, best)
        return lexical_trust(asked, list(zip(held, map(text_of, best), strict=True)))

    def is_exhausted(self, hits: Hits) -> bool:
        """Whether all that `hits` lacks is known to score 0."""
        retriever = self.retriever
        return isinstance(retriever, BM25Retriever) and len(hits) < retriever.similarity_top_k

    def call(
        self, query: QueryBundle, then: Callable[[Call], Calls | None], *, on_loop: bool
    ) -> Call:
        """A search in a thread; or `on_loop`, unless that would block the loop or is no gain."""
        retriever, call = self.retriever, partial(Call, self.dependency, then=then)
        if isinstance(retriever, VectorIndexRetriever):
            if has_only_async_client(index_of(retriever).vector_store):
                if on_loop:
                    return call(partial(self._embed_then_search, query), awaits=True)
                return call(lambda: asyncio.run(self._asearch(query)))
        elif on_loop and has_async_search(retriever) and not _works_in_threads(retriever):
            return call(partial(self._asearch, query), awaits=True)
        return call(partial(self._search, query))

    def _search(self, query: QueryBundle) -> Hits:
        with self._stage(query) as searching:
            retriever = guarded(self.retriever)
            try:
                hits = self._leaving_closed(retriever).retrieve(own_copy(query))
            except NotImplementedError:
                if not has_async_search(retriever):
                    raise
                hits = asyncio.run(retriever.aretrieve(own_copy(query)))
            return self._checked(self._deeper(query, hits), searching)

    def _deeper(self, query: QueryBundle, hits: Hits) -> Hits:
        """Search again while a few long documents fill the whole list."""
        if self.spread is None or not isinstance(self.retriever, BM25Retriever | DenseRetriever):
            return hits
        retriever = copy.copy(self.retriever)
        while len(hits) >= retriever.similarity_top_k < MAX_SPREAD_DEPTH:
            if self.spread.is_met_by(hits):
                break
            check_deadline()
            retriever.similarity_top_k = min(GROWTH * len(hits), MAX_SPREAD_DEPTH)
            hits = self._leaving_closed(retriever).retrieve(own_copy(query))
        return hits

    def _leaving_closed(self, retriever: BaseRetriever) -> BaseRetriever:
        """Any other class opens its own objects, since it may check what comes out of them."""
        known = type(retriever) in (BM25Retriever, DenseRetriever, VectorIndexRetriever)
        if not (known and self._leaves_objects_closed):
            return retriever
        return leaving_closed(retriever, self.dependency.timeout, self.passing)

    async def _asearch(self, query: QueryBundle) -> Hits:
        with self._stage(query) as searching:
            hits = await guarded(self.retriever).aretrieve(own_copy(query))
            return self._checked(hits, searching)

    async def _embed_then_search(self, query: QueryBundle) -> Hits:
        """The store must be called on this loop, where a local model must not run."""
        retriever = self.retriever
        if isinstance(retriever, VectorIndexRetriever) and query.embedding is None:
            model = embed_model_of(retriever)
            if texts := query.embedding_strs:
                with suppress(NotImplementedError):  # an async-only model embeds in the search
                    query = replace(query, embedding=await in_thread(model, embedded, model, texts))
        return await self._asearch(query)

    def _stage(self, query: QueryBundle) -> AbstractContextManager[Stage | None]:
        if isinstance(self.retriever, BM25Retriever | DenseRetriever):
            return nullcontext()  # they report for themselves
        return stage("retrieve", self.dependency.name, query=query.query_str)

    def _checked(self, hits: Hits, searching: Stage | None) -> Hits:
        # An IndexNode can lead out of a filtered retriever into one that is not.
        hits = self.passing(hits)
        if searching is not None:
            searching.after = hits
        return hits


def branches_of(
    retrievers: Sequence[BaseRetriever], weights: Sequence[float] | None, timeout: float | None
) -> list[Branch]:
    parts = checked_list("retrievers", retrievers, BaseRetriever, "[dense, bm25]")
    if not parts:
        raise ConfigurationError("retrievers is empty; at least one is needed")
    dependencies = [
        Dependency(name, _backing(part), timeout)
        for name, part in zip(numbered(map(_name, parts)), parts, strict=True)
    ]
    return list(map(Branch, parts, checked_weights(weights, len(parts)), dependencies))


def numbered(names: Iterable[str]) -> Iterator[str]:
    """The names, with repeats numbered so that traces and errors tell them apart."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}"


def _backing(retriever: BaseRetriever) -> tuple[object, ...]:
    """What it waits on, so that retrievers that are built for each request share one bound."""
    if type(retriever) is BM25Retriever:
        lexical = retriever._store  # each engine has a `FollowingStore` of its own
        return lexical.backing if isinstance(lexical, FollowingStore) else (lexical,)
    if type(retriever) is DenseRetriever:
        return retriever.backing
    if type(retriever) is VectorIndexRetriever:
        store = store_of(retriever)
        return store.store if isinstance(store, GuardedStore) else store, embed_model_of(retriever)
    return (retriever,)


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


def own_copy(query: QueryBundle) -> QueryBundle:
    """A vector retriever writes its embedding into the bundle, where the next would find it."""
    own = copy.copy(query)
    own.custom_embedding_strs = copy.copy(query.custom_embedding_strs)
    own.embedding = copy.copy(query.embedding)
    return own
