"""`vector_store_kwargs`, which BM25 cannot read, and which may restrict what a search returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from llama_index.core.schema import BaseNode
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import VectorStoreQuery

from llama_index_hybrid_rerank.errors import ConfigurationError, FilterError
from llama_index_hybrid_rerank.filters.ids import within_ids
from llama_index_hybrid_rerank.index.backends import own_search_of
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.results import text_of

# They say how to search, and never what may be found.
_SETTINGS = frozenset(
    {
        *("hnsw_ef_search", "ivfflat_probes", "search_params", "milvus_search_config"),
        *("query_type", "mmr_threshold", "mmr_prefetch_factor", "mmr_prefetch_k"),
    }
)
# These take the place of a query's filters, or lead to nodes that BM25 was not built from.
_RESTRICTIONS = frozenset(
    {
        *("qdrant_filters", "shard_identifier", "where", "where_document", "ids", "namespace"),
        *("string_expr", "milvus_scalar_filters", "milvus_partition_names"),
    }
)
_IDS_PER_QUERY = 1_000


@dataclass
class _Question:
    text: str = "passage"  # a query needs some vector, also where nothing was asked
    embedding: list[float] | None = None


_asked: ContextVar[_Question | None] = ContextVar("question_in_scope", default=None)


@contextmanager
def asking(question: str) -> Iterator[None]:
    """Inside, a `Scope` asks with this question, since a store may answer only near it."""
    token = _asked.set(_Question(question) if str(question).strip() else None)
    try:
        yield
    finally:
        _asked.reset(token)


class Scope:
    """The nodes that the vector store's own query can return, given these keyword arguments."""

    def __init__(
        self, view: IndexView, kwargs: dict[str, Any], embed: Callable[[list[str]], list[float]]
    ) -> None:
        self.kwargs, self._view, self._embed = kwargs, view, embed
        self._unasked = _Question()

    def holds(self, nodes: Sequence[BaseNode]) -> dict[str, bool]:
        """By id. The text must agree, since two tenants may use one id."""
        texts: dict[str, str] = {}
        for page in iter_batch([node.node_id for node in nodes], _IDS_PER_QUERY):
            hits = self._view.search(self._query(page), **self.kwargs)
            texts.update((hit.node_id, text_of(hit.node)) for hit in hits)
        return {node.node_id: texts.get(node.node_id) == text_of(node) for node in nodes}

    def _query(self, node_ids: list[str]) -> VectorStoreQuery:
        question = _asked.get() or self._unasked
        if question.embedding is None and self._view.backend.store.is_embedding_query:
            question.embedding = self._embed([question.text])
        return VectorStoreQuery(
            query_embedding=question.embedding,
            query_str=question.text,
            similarity_top_k=len(node_ids),
            filters=within_ids(None, node_ids=node_ids),
        )


def checked_store_kwargs(kwargs: object) -> dict[str, Any]:
    """A copy of `vector_store_kwargs`. FilterError for a restriction that `filters=` must make."""
    if kwargs is None:
        return {}
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise ConfigurationError(
            f"vector_store_kwargs takes a dict of keyword arguments, not {type(kwargs).__name__}"
        )
    for key in sorted(_RESTRICTIONS.intersection(kwargs)):
        if kwargs[key] is not None:
            raise FilterError(
                f"vector_store_kwargs[{key!r}] would restrict dense search and not BM25. Pass the "
                "restriction as filters=, or open the vector store on that part of the data alone."
            )
    return dict(kwargs)


def may_restrict(view: IndexView, kwargs: Mapping[str, Any]) -> bool:
    """A search of the user's own can make anything of any key, as others' can of a nested one."""
    store = view.backend.store
    if kwargs and _has_only_own_aquery(store):
        raise FilterError(
            f"{type(store).__name__} may read vector_store_kwargs in its aquery, and both searches "
            "call query. Override that too, or pass the restriction as filters=."
        )
    return any(
        key not in _SETTINGS
        or own_search_of(store)
        or (isinstance(value, Mapping) and not view.backend.is_known)
        for key, value in kwargs.items()
    )


def _has_only_own_aquery(store: object) -> bool:
    defining = (vars(kind).keys() & {"query", "aquery"} for kind in type(store).__mro__)
    return next(filter(None, defining)) == {"aquery"}
