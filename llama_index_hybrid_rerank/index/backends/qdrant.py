"""`QdrantVectorStore`, which ignores some filters, refuses others and lists 9,999 nodes at most."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast
from uuid import UUID
from weakref import WeakKeyDictionary

from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY
from llama_index_hybrid_rerank.compat.qdrant import (
    client_lock,
    client_of,
    has_seen_its_collection,
    is_in_memory,
    is_local,
    qdrant_filter,
    usable_client,
    working_copy,
)
from llama_index_hybrid_rerank.errors import FilterError
from llama_index_hybrid_rerank.filters.ids import Ids, required_ids
from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, EQUALITIES, field_values
from llama_index_hybrid_rerank.filters.own_fields import with_own_fields
from llama_index_hybrid_rerank.filters.pushdown import Dialect, Part, new_leaf, push_down
from llama_index_hybrid_rerank.index.backends import fields
from llama_index_hybrid_rerank.index.backends.base import (
    PAGE_SIZE,
    Listed,
    VectorBackend,
    has_plain_key,
    lives_on_a_server,
    stamp_of,
    with_ids,
)

T = TypeVar("T")

_LEXICAL_KEY = "_hybrid_rerank"  # what a `QdrantBM25Store` adds to a point that it shares
_LOCAL_PAGE_SIZE = 10_000  # local mode sorts all of its points for each page
_NODE_ID = re.compile(r'\{"id_": "([\w-]+)"')

# By client and collection, the type of each payload index, once strict mode has refused a filter.
_strict: WeakKeyDictionary[Any, dict[str, Mapping[str, str]]] = WeakKeyDictionary()


class _QdrantDialect(Dialect[Part]):
    """Filters that the store hands on correctly.

    Qdrant tells 1, 1.0 and true apart, and matches a float only by a range, so a number has
    several spellings. Strict mode takes only those that one of `indexes` serves.
    """

    def __init__(self, indexes: Mapping[str, str] | None) -> None:
        self._indexes = indexes
        self.unindexed: dict[str, str] = {}

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Part | None:
        if not has_plain_key(leaf):
            return None
        if leaf.operator in COMPARISONS and not isinstance(leaf.value, str):
            compare = COMPARISONS[leaf.operator]
            flags = [flag for flag in (False, True) if compare(flag, leaf.value)]
            parts = [leaf, *(_equals(leaf.key, flag) for flag in flags)]
        elif leaf.operator in EQUALITIES:
            parts = _spellings(leaf.key, field_values(leaf.value))
        else:
            return None
        if self._indexes is not None:
            parts = self._served(parts, self._indexes.get(leaf.key))
        return self.any_of(parts)

    def all_of(self, parts: Sequence[Part]) -> Part:
        return MetadataFilters(filters=list(parts), condition=FilterCondition.AND)

    def any_of(self, parts: Sequence[Part]) -> Part:
        return MetadataFilters(filters=list(parts), condition=FilterCondition.OR)

    def none_of(self, parts: Sequence[Part]) -> Part:
        return MetadataFilters(filters=list(parts), condition=FilterCondition.NOT)

    def _served(self, parts: list[MetadataFilter], index: str | None) -> list[MetadataFilter]:
        if index != "float":  # an integer index may have been made without ranges
            parts = list(map(_as_integer, parts))
        if served := [part for part in parts if index in _indexes_for(part)]:
            return served
        self.unindexed[parts[0].key] = _indexes_for(parts[0])[0]
        return [part for part in parts if not isinstance(part.value, bool)]


class QdrantBackend(VectorBackend):
    store: Any
    is_known = survives_a_fork = True

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        usable_client(client_of(store))  # notes the process, so that a fork can be told

    @property
    def name(self) -> str:
        return f"qdrant {self.store.collection_name}"

    @property
    def lock(self) -> AbstractContextManager[Any]:
        return client_lock(client_of(self.store))

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        with self._working() as store:
            return cast(list[str], store.add(nodes, **kwargs))

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        with self._working() as store:
            store.delete(ref_doc_id, **kwargs)

    def delete_nodes(self, node_ids: list[str], **kwargs: Any) -> None:
        with self._working() as store:
            store.delete_nodes(node_ids, **kwargs)

    def clear(self) -> None:
        with self._working() as store:
            store.clear()

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        documents, nodes = required_ids(query.filters)
        ids = Ids(documents and fields.sendable(documents), nodes and _point_ids(nodes))
        if ids.allows_nothing:
            return fields.result_of([], [])
        query = with_ids(query, ids)

        def ask(filters: MetadataFilters | None) -> VectorStoreQueryResult:
            with self._working() as store:
                return cast(
                    VectorStoreQueryResult, store.query(replace(query, filters=filters), **kwargs)
                )

        try:
            found = self._filtered(ask, query.filters)
        except Exception:
            # The collection is made by the first insert; until then the index is just empty.
            if has_seen_its_collection(self.store) or self._exists():
                raise
            found = None
        return found or VectorStoreQueryResult(nodes=[], ids=[], similarities=[])

    def fetch(
        self, node_ids: Sequence[str], filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        point_ids = [point_id for point_id in map(_point_id, node_ids) if point_id is not None]
        try:
            points = self._call("retrieve", point_ids) if point_ids else []
        except Exception:
            if self._exists():
                raise
            return []
        try:
            return list(self._parsed(points).nodes or ())
        except ValueError:
            return list(self._readable(points))

    def iter_nodes(self, filters: MetadataFilters | None = None) -> Iterator[BaseNode]:
        for page in self._pages(filters):
            yield from self._parsed(page).nodes or ()

    def listing(self) -> Iterator[Listed]:
        """Qdrant has no list of changes, and shows no version of a point: each payload is read."""
        for page in self._pages(None):
            for point in page:
                stamp = stamp_of(sorted(point.payload.items()))
                yield Listed(self._node_id(point), stamp, partial(self._node, point))

    def check_copyable(self) -> None:
        if not is_in_memory(client_of(self.store)):
            raise lives_on_a_server(self.store)

    @contextmanager
    def _working(self) -> Iterator[Any]:
        with self.lock, working_copy(self.store, self._parsed) as store:
            yield store

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        with self.lock:
            call = getattr(usable_client(client_of(self.store)), method)
            return call(self.store.collection_name, *args, **kwargs)

    def _exists(self) -> bool:
        return bool(self._call("collection_exists"))

    def _pages(self, filters: MetadataFilters | None) -> Iterator[list[Any]]:
        from qdrant_client.models import PayloadSelectorExclude

        def page(pushed: MetadataFilters | None) -> Any:
            return self._call(
                "scroll",
                pushed and qdrant_filter(self.store, pushed),
                limit=_LOCAL_PAGE_SIZE if is_local(client_of(self.store)) else size,
                offset=offset,
                with_payload=PayloadSelectorExclude(exclude=[_LEXICAL_KEY]),
            )

        more, offset, size = self._exists(), None, PAGE_SIZE
        while more:
            try:
                points, offset = self._filtered(page, filters) or ([], None)
            except Exception as error:
                if not _is_refusal(error) or size == 1:
                    raise
                size = max(1, size // 5)  # strict mode may limit a page
                continue
            yield points
            more = offset is not None

    def _filtered(
        self, ask: Callable[[MetadataFilters | None], T], filters: MetadataFilters | None
    ) -> T | None:
        """`ask` with what Qdrant can run of the filters. None if they pass nothing."""
        if filters is None:
            return ask(None)
        known = _strict.setdefault(client_of(self.store), {})

        def attempt(dialect: _QdrantDialect) -> T | None:
            pushed = cast(MetadataFilters | bool, push_down(filters, dialect))
            return None if pushed is False else ask(None if pushed is True else pushed)

        try:
            return attempt(_QdrantDialect(known.get(self.store.collection_name)))
        except Exception as error:
            if not _is_refusal(error):
                raise
        schema = self._call("get_collection").payload_schema
        indexes = {key: index.data_type.value for key, index in schema.items()}
        dialect = _QdrantDialect(indexes)
        try:
            result = attempt(dialect)
        except Exception as error:
            if _is_refusal(error) and dialect.unindexed and "index" in str(error).lower():
                raise self._needs(dialect.unindexed) from error
            raise
        known[self.store.collection_name] = indexes
        return result

    def _needs(self, indexes: Mapping[str, str]) -> FilterError:
        calls = " and ".join(
            f"client.create_payload_index({self.store.collection_name!r}, {key!r}, {kind!r})"
            for key, kind in indexes.items()
        )
        return FilterError(f"Qdrant's strict mode needs a payload index for this filter: {calls}")

    def _parsed(self, points: list[Any]) -> VectorStoreQueryResult:
        for point in points:
            point.payload = {k: v for k, v in point.payload.items() if k != _LEXICAL_KEY}
        result = self.store.parse_to_query_result(points)
        nodes = [
            with_own_fields(node, point.payload) if CONTENT_KEY in point.payload else node
            for node, point in zip(result.nodes, points, strict=True)
        ]
        return cast(VectorStoreQueryResult, replace(result, nodes=nodes))

    def _node(self, point: Any) -> BaseNode:
        (node,) = self._parsed([point]).nodes or ()
        return node

    def _readable(self, points: list[Any]) -> Iterator[BaseNode]:
        """A point whose payload was overwritten is a node no longer."""
        for point in points:
            with suppress(ValueError):
                yield self._node(point)

    def _node_id(self, point: Any) -> str:
        """Qdrant spells a UUID in its own way, and the node's JSON has it as it was given."""
        given = _NODE_ID.match(str(point.payload.get(CONTENT_KEY)))
        return given[1] if given else str(point.id)


def _is_refusal(error: Exception) -> bool:
    """A 400, over HTTP or gRPC."""
    return getattr(error, "status_code", None) == 400 or "INVALID_ARGUMENT" in str(error)


def _spellings(key: str, operands: Sequence[Any]) -> list[MetadataFilter]:
    exact = [o for o in operands if isinstance(o, str)]
    numbers = [o for o in operands if not isinstance(o, str)]
    parts = [new_leaf(key, FilterOperator.IN, exact)] if exact else []
    parts.extend(_equals(key, float(number)) for number in numbers)
    parts.extend(_equals(key, bool(number)) for number in numbers if number in (0, 1))
    return parts


def _as_integer(part: MetadataFilter) -> MetadataFilter:
    value = part.value
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    is_equality = part.operator is FilterOperator.EQ
    return _equals(part.key, int(cast(float, value))) if is_whole and is_equality else part


def _indexes_for(part: MetadataFilter) -> tuple[str, ...]:
    """The types of index that serve a condition, the likeliest first."""
    if isinstance(part.value, list):
        return "keyword", "uuid"
    if isinstance(part.value, bool):
        return ("bool",)
    return ("integer", "float") if isinstance(part.value, int) else ("float", "integer")


def _equals(key: str, value: Any) -> MetadataFilter:
    return new_leaf(key, FilterOperator.EQ, value)


def _point_ids(node_ids: Sequence[str]) -> list[Any]:
    """Local mode compares a UUID as text, so it also comes as Qdrant spells it."""
    given = [point_id for point_id in map(_point_id, node_ids) if point_id is not None]
    return list({*given, *(str(UUID(each)) for each in given if isinstance(each, str))})


def _point_id(node_id: str) -> str | int | None:
    """Points have UUIDs or, in a collection that another program filled, 64-bit numbers."""
    if node_id.isdecimal() and len(node_id) <= 20 and int(node_id) < 2**64:
        return int(node_id)
    try:
        UUID(node_id)
    except ValueError:
        return None
    return node_id
