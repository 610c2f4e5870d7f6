"""LlamaIndex's default vector store, which cannot nest filters and scores row by row."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import (
    FilterCondition,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from numpy.typing import NDArray

from llama_index_hybrid_rerank.compat.indexes import has_stock_query
from llama_index_hybrid_rerank.errors import FilterError, StoreError
from llama_index_hybrid_rerank.filters.meaning import (
    DOCUMENT_ID_KEYS,
    ID_KEYS,
    NODE_ID_KEY,
    SOURCE_ID_KEY,
    NodeFields,
    compile_filters,
    compile_leaf,
    fields_of,
)
from llama_index_hybrid_rerank.filters.own_fields import NO_DOCUMENT, with_own_fields
from llama_index_hybrid_rerank.filters.pushdown import Part
from llama_index_hybrid_rerank.index.backends.base import (
    OVERWRITTEN_KEYS,
    Lookup,
    VectorBackend,
    looked_up,
)
from llama_index_hybrid_rerank.index.backends.simple_contents import Contents, Matrix, unit
from llama_index_hybrid_rerank.support.forks import CopyableLock

# A filter is tried on this many times the wanted rows, before it is run on whole columns.
_FIRST_LOOK = 4


@dataclass
class _Shared:
    lock: CopyableLock = field(default_factory=CopyableLock)
    contents: Contents = field(default_factory=Contents)
    matrix: Matrix = field(default_factory=Matrix)
    # For each node, the store's metadata when it was read, and what the store overwrote in it.
    overwritten: dict[str, tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=dict)


# By the store's identity, since pydantic models cannot be hashed.
_shared: dict[int, _Shared] = {}


class SimpleBackend(VectorBackend):
    store: SimpleVectorStore
    runs_any_filter = is_known = survives_a_fork = True
    has_own_ids = False
    max_depth_for_ids = None

    def __init__(self, store: SimpleVectorStore) -> None:
        super().__init__(store)
        fresh = _Shared()
        self._shared = _shared.setdefault(id(store), fresh)
        if self._shared is fresh:
            weakref.finalize(store, _shared.pop, id(store), None)

    @property
    def lock(self) -> CopyableLock:
        return self._shared.lock

    def check_copyable(self) -> None:
        """It is plain data."""

    def recover_fields(self, filters: MetadataFilters | None, lookup: Lookup) -> None:
        if filters is None or not _reads_overwritten_key(filters):
            return
        stored = dict(self.store.data.metadata_dict)
        known = {
            key: entry
            for key, entry in self._shared.overwritten.items()
            if entry[0] is stored.get(key)
        }
        for key, node in lookup([key for key in stored if key not in known]).items():
            own = {name: node.metadata[name] for name in OVERWRITTEN_KEYS if name in node.metadata}
            known[key] = stored[key], fields_of(own)
        self._shared.overwritten = known

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        if query.mode != VectorStoreQueryMode.DEFAULT or not has_stock_query(self.store):
            if query.filters is not None:
                node_ids = list(filter(self._test(query), self.ids()))
                query = replace(query, node_ids=node_ids, filters=None)
            with self.lock:
                return self.store.query(query, **kwargs)
        with self.lock:
            matrix = self._shared.matrix = self._shared.matrix.of(self.contents())
        ids = matrix.contents.ids
        if not ids:
            return VectorStoreQueryResult(ids=[], similarities=[])
        vector = unit(query.query_embedding if query.query_embedding is not None else ())
        if vector.shape != matrix.rows.shape[1:]:
            raise StoreError(
                f"The query's embedding has {vector.size} dimensions, and the index's have "
                f"{matrix.rows.shape[1]}: they come from different models"
            )
        # Not `@`: BLAS would start threads that spin beside the other searches.
        cosines = np.einsum("ij,j->i", matrix.rows, vector)
        best = self._best(cosines, matrix.contents, query)
        return VectorStoreQueryResult(
            ids=[ids[row] for row in best], similarities=cosines[best].tolist()
        )

    def contents(self) -> Contents:
        """It costs a few pointers a node."""
        with self.lock:
            self._shared.contents = self._shared.contents.now(self.store)
            return self._shared.contents

    def seems_to_hold(self, contents: Contents) -> bool:
        """At no cost, False after any insert or delete, and after what `contents()` has seen."""
        data = self.store.data
        try:
            last = next(reversed(data.metadata_dict.values()), None)
        except RuntimeError:  # it is being written
            return False
        return (
            contents is self._shared.contents
            and len(data.embedding_dict) == len(contents.ids)
            and last is (contents.metadata[-1] if contents.ids else None)
        )

    def all_nodes(self, lookup: Lookup) -> Iterator[BaseNode]:
        return looked_up(self.ids(), lookup)

    def ids(self) -> list[str]:
        return list(self.store.data.embedding_dict)

    def own_fields(self, vector_id: str) -> Mapping[str, Any] | None:
        return self.store.data.metadata_dict.get(vector_id)

    def as_held(self, vector_id: str, node: BaseNode) -> BaseNode | None:
        data = self.store.data
        if vector_id not in data.embedding_dict:
            return None
        stored = data.metadata_dict.get(vector_id)
        return node if stored is None else with_own_fields(node, stored)

    def held(self, vector_ids: Sequence[str]) -> list[str]:
        return [key for key in vector_ids if key in self.store.data.embedding_dict]

    def matching_ids(self, filters: MetadataFilters, lookup: Lookup) -> list[str]:
        self.recover_fields(filters, lookup)
        return list(filter(self._test(VectorStoreQuery(filters=filters)), self.ids()))

    def __reduce__(self) -> tuple[type["SimpleBackend"], tuple[SimpleVectorStore]]:
        return type(self), (self.store,)  # the lock and the matrix belong to one store object

    def _test(self, query: VectorStoreQuery) -> Callable[[str], bool]:
        """Whether the query may return the node with this id."""
        wanted = None if query.node_ids is None else set(query.node_ids)
        if query.filters is None:
            return lambda key: wanted is None or key in wanted
        data = self.store.data
        if data.embedding_dict and not data.metadata_dict:
            with self.lock:
                if data.embedding_dict and not data.metadata_dict:
                    raise FilterError("This vector store was saved without metadata to filter on")
        passes = compile_filters(query.filters)
        return lambda key: (
            (wanted is None or key in wanted)
            and (stored := data.metadata_dict.get(key)) is not None
            and passes(_StoredFields(partial(self._field, key, stored)))
        )

    def _field(self, node_id: str, stored: dict[str, Any] | None, key: str) -> Any:
        if key == NODE_ID_KEY:
            return node_id
        if key == SOURCE_ID_KEY:
            return self.store.data.text_id_to_ref_doc_id.get(node_id)
        if stored is not None and key in DOCUMENT_ID_KEYS:
            entry = self._shared.overwritten.get(node_id)
            if entry and entry[0] is stored and key in entry[1]:
                return entry[1][key]
            if stored.get("ref_doc_id") == NO_DOCUMENT:
                return None
        return NodeFields(stored or {}).get(key)

    def _best(
        self, cosines: NDArray[np.float32], contents: Contents, query: VectorStoreQuery
    ) -> list[int]:
        allowed, count = self._test(query), query.similarity_top_k

        def passing(rows: NDArray[np.intp]) -> list[int]:
            return list(islice((r for r in rows.tolist() if allowed(contents.ids[r])), count))

        best = passing(_highest(cosines, count * _FIRST_LOOK))
        if len(best) == count or len(cosines) <= count * _FIRST_LOOK:
            return best
        rows = np.arange(len(cosines))
        if query.filters is not None:
            rows = rows[self._mask(query.filters, contents)]
        return passing(rows[np.argsort(-cosines[rows], kind="stable")])

    def _mask(self, part: Part, contents: Contents) -> NDArray[np.bool_]:
        """Read afresh for each query, since the metadata can be edited in place."""
        count = len(contents.ids)
        if isinstance(part, MetadataFilter):
            test, column = compile_leaf(part), self._column(part.key, contents)
            with suppress(TypeError):  # a list has no hash
                test = set(filter(test, set(column))).__contains__
            return np.frombuffer(bytes(map(test, column)), np.bool_)
        masks = [self._mask(child, contents) for child in part.filters]
        if part.condition is FilterCondition.AND:
            return reduce(np.logical_and, masks, np.ones(count, np.bool_))
        either: NDArray[np.bool_] = reduce(np.logical_or, masks, np.zeros(count, np.bool_))
        return ~either if part.condition is FilterCondition.NOT else either

    def _column(self, key: str, contents: Contents) -> list[Any]:
        if key not in (*DOCUMENT_ID_KEYS, *ID_KEYS) and "." not in key:
            with suppress(TypeError):  # a node that is half written has no metadata yet
                return list(map(dict.get, contents.metadata, repeat(key)))  # type: ignore[arg-type]
        return list(map(self._field, contents.ids, contents.metadata, repeat(key)))


class _StoredFields(NamedTuple):
    get: Callable[[str], Any]


def _highest(scores: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """The rows of the highest scores, in order; a tie goes to the earlier row."""
    rows = np.arange(len(scores))
    if 0 < count < len(scores):
        rows = np.flatnonzero(~(scores < -np.partition(-scores, count - 1)[count - 1]))
    return rows[np.argsort(-scores[rows], kind="stable")][:count]


def _reads_overwritten_key(part: Part) -> bool:
    if isinstance(part, MetadataFilter):
        return part.key in OVERWRITTEN_KEYS
    return any(map(_reads_overwritten_key, part.filters))
