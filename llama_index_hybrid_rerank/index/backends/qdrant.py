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

from llama_index_hybrid_rerank.compat.qdrant import client_lock
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, field_values
from llama_index_hybrid_rerank.index.backends.base import PAGE_SIZE, VectorBackend
from llama_index_hybrid_rerank.index.backends.pushdown import (
    MEMBERSHIP,
    Part,
    group,
    leaf,
    pushed_down,
)


class QdrantBackend(VectorBackend):
    store: Any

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
            if self.store._collection_initialized or self._exists():
                raise
            return VectorStoreQueryResult(nodes=[], ids=[], similarities=[])

    def push_down(self, filters: MetadataFilters) -> MetadataFilters | None:
        return pushed_down(filters, _translate)

    def fetch(self, node_ids: Sequence[str]) -> list[BaseNode]:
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
        pushed = None if filters is None else self.push_down(filters)
        condition = None if pushed is None else self.store._build_subfilter(pushed)
        more, offset = self._exists(), None
        while more:
            with self.lock:
                points, offset = self.store.client.scroll(
                    self.store.collection_name, condition, limit=PAGE_SIZE, offset=offset
                )
            yield from self._nodes(points)
            more = offset is not None

    def _exists(self) -> bool:
        with self.lock:
            return bool(self.store.client.collection_exists(self.store.collection_name))

    def _nodes(self, points: list[Any]) -> list[BaseNode]:
        return list(self.store.parse_to_query_result(points).nodes)


def _translate(part: MetadataFilter) -> Part | None:
    operands = field_values(part.value)
    if part.operator in COMPARISONS and not isinstance(part.value, str):
        compare = COMPARISONS[part.operator]
        flags = [flag for flag in (False, True) if compare(flag, part.value)]
        return group(FilterCondition.OR, [part, *(_equals(part.key, flag) for flag in flags)])
    if part.operator in MEMBERSHIP and operands:
        return _among(part.key, operands)
    if part.operator is FilterOperator.ALL and operands:
        return group(FilterCondition.AND, [_among(part.key, [operand]) for operand in operands])
    return None


def _among(key: str, operands: Sequence[Any]) -> Part:
    """Qdrant tells 1, 1.0 and true apart, and matches a float only by a range."""
    exact = [o for o in operands if isinstance(o, str)]
    numbers = [o for o in operands if not isinstance(o, str)]
    parts: list[Part] = [leaf(key, FilterOperator.IN, exact)] if exact else []
    parts.extend(_equals(key, float(number)) for number in numbers)
    parts.extend(_equals(key, bool(number)) for number in numbers if number in (0, 1))
    return group(FilterCondition.OR, parts)


def _equals(key: str, value: Any) -> MetadataFilter:
    return leaf(key, FilterOperator.EQ, value)


def _point_id(node_id: str) -> str | int | None:
    """Points have UUIDs or, in a collection that another program filled, 64-bit numbers."""
    if node_id.isdecimal() and len(node_id) <= 20 and int(node_id) < 2**64:
        return int(node_id)
    try:
        UUID(node_id)
    except ValueError:
        return None
    return node_id
