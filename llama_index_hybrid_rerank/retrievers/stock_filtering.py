"""Make filters hold on retrievers that are not ours, without changing those retrievers."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever, VectorIndexRetriever
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.compat.indexes import (
    index_of,
    parts_of,
    store_of,
    with_parts,
    with_store,
)
from llama_index_hybrid_rerank.errors import FilterError
from llama_index_hybrid_rerank.filters.meaning import combine_filters
from llama_index_hybrid_rerank.index.hybrid_store import HybridVectorStore
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.support.calls import in_thread
from llama_index_hybrid_rerank.support.deadlines import check_deadline


def narrowed(retriever: BaseRetriever, filters: MetadataFilters) -> BaseRetriever:
    """A view of `retriever` that also applies `filters`. FilterError if it cannot filter."""
    if callable(with_filters := getattr(retriever, "with_filters", None)):
        return cast(BaseRetriever, with_filters(filters))
    if isinstance(retriever, VectorIndexRetriever):
        return with_store(retriever, GuardedStore(retriever, filters))
    if isinstance(retriever, QueryFusionRetriever):
        return with_parts(retriever, [narrowed(part, filters) for part in parts_of(retriever)])
    raise FilterError(
        f"{type(retriever).__name__} cannot be filtered, so it could return nodes that the filter "
        "forbids. Give it a with_filters(filters) method that returns a filtered copy."
    )


def guarded(retriever: BaseRetriever) -> BaseRetriever:
    """`retriever`, or a view of it in which the filters that it carries cannot fail open."""
    if isinstance(retriever, VectorIndexRetriever):
        return with_store(retriever, GuardedStore(retriever, None))
    if isinstance(retriever, QueryFusionRetriever) and not hasattr(retriever, "with_filters"):
        return with_parts(retriever, [guarded(part) for part in parts_of(retriever)])
    return retriever


class GuardedStore:
    """Stands in for the vector store of a `VectorIndexRetriever`, and checks every hit again.

    Swapping the store keeps all else about the retriever, a subclass's overrides included.
    """

    def __init__(self, retriever: VectorIndexRetriever, filters: MetadataFilters | None) -> None:
        store = store_of(retriever)
        if isinstance(store, GuardedStore):
            store, filters = store.store, combine_filters(store.filters, filters)
        self.store: Any = store
        self.filters: MetadataFilters | None = filters
        self._index = index_of(retriever)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the store's own `__deepcopy__` would leave the guard behind
            raise AttributeError(name)
        return getattr(object.__getattribute__(self, "store"), name)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        check_deadline()  # embedding may have used it up
        query = self._filtered(query)
        if isinstance(self.store, HybridVectorStore):
            return self.store.query(query, **kwargs)
        view = IndexView(self._index)
        if query.filters is None:
            if view.backend.store is self.store:
                return view.backend.stock_query(query, **kwargs)
            with view.backend.lock:
                return cast(VectorStoreQueryResult, self.store.query(query, **kwargs))
        hits = view.search(query, **kwargs)
        scores = [hit.score for hit in hits if hit.score is not None]
        return VectorStoreQueryResult(
            nodes=[hit.node for hit in hits],
            similarities=scores if len(scores) == len(hits) else None,
        )

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await in_thread(self.store, partial(self.query, query, **kwargs))

    def _filtered(self, query: VectorStoreQuery) -> VectorStoreQuery:
        return replace(query, filters=combine_filters(query.filters, self.filters))
