"""LlamaIndex's default vector store, which cannot nest filters and scores row by row."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import (
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from numpy.typing import NDArray

from llama_index_hybrid_rerank.compat.indexes import has_stock_query, write_marks
from llama_index_hybrid_rerank.errors import FilterError, StoreError
from llama_index_hybrid_rerank.filters.meaning import DOCUMENT_ID_KEYS, compile_filters, fields_of
from llama_index_hybrid_rerank.filters.pushdown import Part
from llama_index_hybrid_rerank.index.backends.base import (
    OVERWRITTEN_KEYS,
    Lookup,
    VectorBackend,
    looked_up,
)


@dataclass(frozen=True)
class _Matrix:
    """The store's vectors at unit length, with the lists they came from."""

    embeddings: dict[str, list[float]]
    ids: list[str]
    rows: NDArray[np.float32]


@dataclass
class _Shared:
    lock: threading.RLock
    matrix: _Matrix | None = None
    # For each node, the store's metadata when it was read, and what the store overwrote in it.
    overwritten: dict[str, tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=dict)


# By the store's identity, since pydantic models cannot be hashed.
_shared: dict[int, _Shared] = {}


class SimpleBackend(VectorBackend):
    store: SimpleVectorStore
    runs_any_filter = has_versions = True

    def __init__(self, store: SimpleVectorStore) -> None:
        super().__init__(store)
        fresh = _Shared(threading.RLock())
        self._shared = _shared.setdefault(id(store), fresh)
        if self._shared is fresh:
            weakref.finalize(store, _shared.pop, id(store), None)

    @property
    def lock(self) -> threading.RLock:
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
        matrix = self._matrix()
        if not matrix.ids:
            return VectorStoreQueryResult(ids=[], similarities=[])
        vector = np.asarray(query.query_embedding, dtype=np.float32)
        if vector.shape != matrix.rows.shape[1:]:
            raise StoreError(
                f"The query's embedding has {vector.size} dimensions, and the index's have "
                f"{matrix.rows.shape[1]}: they come from different models"
            )
        # Not `@`: BLAS would start threads that spin beside the other searches.
        cosines = np.einsum("ij,j->i", matrix.rows, _unit(vector))
        rows, allowed = map(int, np.argsort(-cosines, kind="stable")), self._test(query)
        passing = (row for row in rows if allowed(matrix.ids[row]))
        best = list(islice(passing, query.similarity_top_k))
        return VectorStoreQueryResult(
            ids=[matrix.ids[row] for row in best], similarities=cosines[best].tolist()
        )

    def all_nodes(self, lookup: Lookup) -> Iterator[BaseNode]:
        return looked_up(self.ids(), lookup)

    def ids(self) -> list[str]:
        return list(self.store.data.embedding_dict)

    def vector_ids(self, node_ids: Sequence[str], node_id_of: Mapping[str, str]) -> list[str]:
        return list(node_ids)

    def versions(self) -> Mapping[str, object]:
        return write_marks(self.store)

    def holds(self, node: BaseNode) -> bool:
        return self.store.data.text_id_to_ref_doc_id.get(node.node_id) == str(node.ref_doc_id)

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
            and passes(self._fields(key, stored))
        )

    def _fields(self, key: str, stored: dict[str, Any]) -> dict[str, Any]:
        fields = fields_of(stored)
        if stored.get("ref_doc_id") == "None":  # how the store spells "no document"
            fields.update(dict.fromkeys(DOCUMENT_ID_KEYS))
        if (entry := self._shared.overwritten.get(key)) and entry[0] is stored:
            fields.update(entry[1])
        return fields

    def _matrix(self) -> _Matrix:
        with self.lock:
            # Unchanged lists compare by identity, so this costs a pointer a node.
            embeddings, old = dict(self.store.data.embedding_dict), self._shared.matrix
            if old is None or old.embeddings != embeddings:
                old = self._shared.matrix = _updated(old, embeddings)
            return old


def _reads_overwritten_key(part: Part) -> bool:
    if isinstance(part, MetadataFilter):
        return part.key in OVERWRITTEN_KEYS
    return any(map(_reads_overwritten_key, part.filters))


def _updated(old: _Matrix | None, embeddings: dict[str, list[float]]) -> _Matrix:
    """The matrix of `embeddings`, converting only the vectors that `old` lacks."""
    kept = {}
    if old is not None:
        kept = {
            key: old.rows[row]
            for row, key in enumerate(old.ids)
            if embeddings.get(key) is old.embeddings[key]
        }
    rows = [
        kept[key] if key in kept else _unit(np.asarray(vector, dtype=np.float32))
        for key, vector in embeddings.items()
    ]
    if len({len(row) for row in rows}) > 1:
        raise StoreError("The vector store holds embeddings of different lengths")
    return _Matrix(embeddings, list(embeddings), np.array(rows, dtype=np.float32))


def _unit(vector: NDArray[np.float32]) -> NDArray[np.float32]:
    return vector / (np.linalg.norm(vector) or np.float32(1))
