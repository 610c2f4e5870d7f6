"""`FaissVectorStore` and `FaissMapVectorStore`, which keep vectors alone, in this process."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import VectorStoreQuery, VectorStoreQueryResult

from llama_index_hybrid_rerank.compat.faiss import id_maps
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.index.backends.base import VectorBackend
from llama_index_hybrid_rerank.index.backends.fields import latest
from llama_index_hybrid_rerank.support.forks import CopyableLock

_SIMILARITIES = (0, 23)  # faiss.METRIC_INNER_PRODUCT and faiss.METRIC_Jaccard

# A write may move the memory that a search is reading.
_locks: WeakKeyDictionary[Any, CopyableLock] = WeakKeyDictionary()


class FaissBackend(VectorBackend):
    """A vector's id is its position, so none can be replaced or deleted."""

    store: Any
    is_known = True
    max_depth_for_ids = None

    @property
    def lock(self) -> CopyableLock:
        return _locks.setdefault(self.store.client, CopyableLock())

    @property
    def gives_distances(self) -> bool:
        return self.store.client.metric_type not in _SIMILARITIES

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        self.delete_nodes([])

    def delete_nodes(self, node_ids: list[str], **kwargs: Any) -> None:
        raise NotImplementedError(
            "FaissVectorStore cannot delete. Use FaissMapVectorStore, or build the index again."
        )

    def clear(self) -> None:
        self.store.client.reset()

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        self._check_length(() if query.query_embedding is None else query.query_embedding)
        with self.lock:
            result: VectorStoreQueryResult = self.store.query(
                replace(query, filters=None), **kwargs
            )
        return result

    def held(self, vector_ids: Sequence[str]) -> list[str]:
        count = self.store.client.ntotal
        return [key for key in vector_ids if key.isdecimal() and int(key) < count]

    def _check_length(self, vector: Sequence[float]) -> None:
        if len(vector) != self.store.client.d:
            raise StoreError(
                f"An embedding has {len(vector)} dimensions, and the Faiss index has "
                f"{self.store.client.d}: they come from different models"
            )


class FaissMapBackend(FaissBackend):
    """Left alone, the store gives a new node the number of a live one after any delete."""

    knows_documents = has_own_ids = False

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        vectors = {key: node.get_embedding() for key, node in latest(nodes).items()}
        for vector in vectors.values():
            self._check_length(vector)
        if vectors:
            number_of, node_id_of = id_maps(self.store)
            first = max(node_id_of, default=-1) + 1
            numbers = range(first, first + len(vectors))
            self.delete_nodes(list(vectors))
            matrix = np.array(list(vectors.values()), dtype=np.float32)
            self.store.client.add_with_ids(matrix, np.array(numbers, dtype=np.int64))
            node_id_of.update(zip(numbers, vectors, strict=True))
            number_of.update(zip(vectors, numbers, strict=True))
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        self.delete_nodes([ref_doc_id])  # as the store does

    def delete_nodes(self, node_ids: list[str], **kwargs: Any) -> None:
        try:
            self.store.delete_nodes(node_ids)
        except RuntimeError as error:
            if "not implemented" not in str(error):
                raise
            raise NotImplementedError(
                "This kind of Faiss index cannot delete or replace a vector. A flat one can."
            ) from error

    def clear(self) -> None:
        super().clear()
        for mapping in id_maps(self.store):
            mapping.clear()

    def ids(self) -> list[str]:
        return list(id_maps(self.store)[0])

    def held(self, vector_ids: Sequence[str]) -> list[str]:
        number_of, _ = id_maps(self.store)
        return [key for key in vector_ids if key in number_of]
