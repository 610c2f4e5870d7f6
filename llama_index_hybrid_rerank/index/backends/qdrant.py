"""`QdrantVectorStore`, which ignores some filters, refuses others and lists 9,999 nodes at most."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any
from uuid import UUID

from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.compat.qdrant import (
    client_lock,
    has_seen_its_collection,
    is_in_memory,
    qdrant_filter,
)
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, EQUALITIES, field_values
from llama_index_hybrid_rerank.filters.pushdown import Dialect, Part, new_leaf
from llama_index_hybrid_rerank.index.backends.base import (
    PAGE_SIZE,
    VectorBackend,
    has_plain_key,
    lives_on_a_server,
)


class _QdrantDialect(Dialect[Part]):
    """Filters that the store hands on correctly. Each passes exactly what its source passes."""

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Part | None:
        if not has_plain_key(leaf):
            return None
        if leaf.operator in COMPARISONS and not isinstance(leaf.value, str):
            compare = COMPARISONS[leaf.operator]
            flags = [flag for flag in (False, True) if compare(flag, leaf.value)]
            return self.any_of([leaf, *(_equals(leaf.key, flag) for flag in flags)])
        if leaf.operator in EQUALITIES:
            return self.any_of(_spellings(leaf.key, field_values(leaf.value)))
        return None

    def all_of(self, parts: Sequence[Part]) -> Part:
        return MetadataFilters(filters=list(parts), condition=FilterCondition.AND)

    def any_of(self, parts: Sequence[Part]) -> Part:
        return MetadataFilters(filters=list(parts), condition=FilterCondition.OR)

    def none_of(self, parts: Sequence[Part]) -> Part:
        return MetadataFilters(filters=list(parts), condition=FilterCondition.NOT)


class QdrantBackend(VectorBackend):
    store: Any
    dialect = _QdrantDialect()

    def __init__(self, store: Any) -> None:
        if store.client is None:
            raise ConfigurationError(
                "This QdrantVectorStore has only an async client: pass client= beside aclient="
            )
        super().__init__(store)

    @property
    def lock(self) -> AbstractContextManager[Any]:
        return client_lock(self.store.client)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        try:
            return super().query(query, **kwargs)
        except Exception:
            # The collection is made by the first insert; until then the index is just empty.
            if has_seen_its_collection(self.store) or self._exists():
                raise
            return VectorStoreQueryResult(nodes=[], ids=[], similarities=[])

    def fetch(
        self, node_ids: Sequence[str], filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        point_ids = [point_id for point_id in map(_point_id, node_ids) if point_id is not None]
        try:
            with self.lock:
                points = self.store.client.retrieve(self.store.collection_name, point_ids)
        except Exception:
            if self._exists():
                raise
            return []
        return self._nodes(points)

    def iter_nodes(self, filters: MetadataFilters | None = None) -> Iterator[BaseNode]:
        pushed = self._pushed_down(filters)
        condition = None if isinstance(pushed, bool) else qdrant_filter(self.store, pushed)
        more, offset = pushed is not False and self._exists(), None
        while more:
            with self.lock:
                points, offset = self.store.client.scroll(
                    self.store.collection_name, condition, limit=PAGE_SIZE, offset=offset
                )
            yield from self._nodes(points)
            more = offset is not None

    def check_copyable(self) -> None:
        if not is_in_memory(self.store.client):
            raise lives_on_a_server(self.store)

    def _exists(self) -> bool:
        with self.lock:
            return bool(self.store.client.collection_exists(self.store.collection_name))

    def _nodes(self, points: list[Any]) -> list[BaseNode]:
        return list(self.store.parse_to_query_result(points).nodes)


def _spellings(key: str, operands: Sequence[Any]) -> list[Part]:
    """Qdrant tells 1, 1.0 and true apart, and matches a float only by a range."""
    exact = [o for o in operands if isinstance(o, str)]
    numbers = [o for o in operands if not isinstance(o, str)]
    parts: list[Part] = [new_leaf(key, FilterOperator.IN, exact)] if exact else []
    parts.extend(_equals(key, float(number)) for number in numbers)
    parts.extend(_equals(key, bool(number)) for number in numbers if number in (0, 1))
    return parts


def _equals(key: str, value: Any) -> MetadataFilter:
    return new_leaf(key, FilterOperator.EQ, value)


def _point_id(node_id: str) -> str | int | None:
    """Points have UUIDs or, in a collection that another program filled, 64-bit numbers."""
    if node_id.isdecimal() and len(node_id) <= 20 and int(node_id) < 2**64:
        return int(node_id)
    try:
        UUID(node_id)
    except ValueError:
        return None
    return node_id
