"""LlamaIndex's default vector store, which cannot nest filters and scores row by row."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from llama_index.core.schema import NodeWithScore
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from numpy.typing import NDArray

from llama_index_hybrid_rerank.errors import FilterError, StoreError
from llama_index_hybrid_rerank.filters.meaning import DOCUMENT_ID_KEYS, compile_filters, fields_of
from llama_index_hybrid_rerank.index.backends.base import Lookup, VectorBackend
from llama_index_hybrid_rerank.index.backends.pushdown import (
    OVERWRITTEN_KEYS,
    reads_overwritten_key,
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

    def __init__(self, store: SimpleVectorStore) -> None:
        super().__init__(store)
        fresh = _Shared(threading.RLock())
        self._shared = _shared.setdefault(id(store), fresh)
        if self._shared is fresh:
            weakref.finalize(store, _shared.pop, id(store), None)

    @property
    def lock(self) -> threading.RLock:
        return self._shared.lock

    def search(self, query: VectorStoreQuery, lookup: Lookup, **kwargs: Any) -> list[NodeWithScore]:
        self.recover_overwritten(query.filters, lookup)
        return super().search(query, lookup, **kwargs)

    def recover_overwritten(self, filters: MetadataFilters | None, lookup: Lookup) -> None:
        """Read from the nodes, once each, the metadata that `filters` needs and the store lost."""
        if filters is None or not reads_overwritten_key(filters):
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
        if query.mode != VectorStoreQueryMode.DEFAULT or self._query_is_overridden():
            if query.filters is not None:
                allowed = self._allowed(list(self.store.data.embedding_dict), query)
                query = replace(query, node_ids=list(allowed), filters=None)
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
        row_of = {matrix.ids[row]: row for row in np.argsort(-cosines, kind="stable").tolist()}
        best = list(islice(self._allowed(row_of, query), query.similarity_top_k))
        return VectorStoreQueryResult(
            ids=best, similarities=[float(cosines[row_of[key]]) for key in best]
        )

    def held(self, vector_ids: Sequence[str]) -> list[str]:
        return [key for key in vector_ids if key in self.store.data.embedding_dict]

    def matching_ids(self, filters: MetadataFilters) -> list[str]:
        query = VectorStoreQuery(filters=filters)
        return list(self._allowed(list(self.store.data.embedding_dict), query))

    def _allowed(self, keys: Iterable[str], query: VectorStoreQuery) -> Iterable[str]:
        if query.node_ids is not None:
            keys = filter(set(query.node_ids).__contains__, keys)
        if query.filters is None:
            return keys
        data = self.store.data
        if data.embedding_dict and not data.metadata_dict:
            with self.lock:
                if data.embedding_dict and not data.metadata_dict:
                    raise FilterError("This vector store was saved without metadata to filter on")
        passes = compile_filters(query.filters)
        return (
            key
            for key in keys
            if (stored := data.metadata_dict.get(key)) is not None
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

    def _query_is_overridden(self) -> bool:
        return getattr(self.store.query, "__qualname__", "") != "SimpleVectorStore.query"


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
