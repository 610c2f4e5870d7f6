"""The dense side of an index: its live nodes, and searches whose filters hold."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import BasePydanticVectorStore, VectorStoreQuery

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.backends.base import PAGE_SIZE, VectorBackend
from llama_index_hybrid_rerank.index.backends.postgres import PostgresBackend
from llama_index_hybrid_rerank.index.backends.qdrant import QdrantBackend
from llama_index_hybrid_rerank.index.backends.simple import SimpleBackend


def backend_for(store: BasePydanticVectorStore) -> VectorBackend:
    # By name, since the stores' packages are optional.
    kinds = {kind.__name__ for kind in type(store).__mro__}
    if "HybridVectorStore" in kinds:
        return backend_for(store.vector_store)  # type: ignore[attr-defined]
    if isinstance(store, SimpleVectorStore):
        return SimpleBackend(store)
    if "QdrantVectorStore" in kinds:
        return QdrantBackend(store)
    if "PGVectorStore" in kinds:
        return PostgresBackend(store)
    return VectorBackend(store)


class IndexView:
    """The nodes that an index holds now.

    Its docstore alone cannot say: it keeps deleted nodes, may serve several indexes, and is empty
    over a store that keeps the text itself.
    """

    def __init__(self, index: VectorStoreIndex) -> None:
        if not isinstance(index, VectorStoreIndex):
            raise ConfigurationError(f"Expected a VectorStoreIndex, not {type(index).__name__}")
        self.index = index
        self.backend = backend_for(index.vector_store)

    def search(self, query: VectorStoreQuery, **kwargs: Any) -> list[NodeWithScore]:
        return self.backend.search(query, self._from_docstore, **kwargs)

    def fetch(self, node_ids: Sequence[str]) -> dict[str, BaseNode]:
        """The live nodes among these ids. NotImplementedError if the store cannot say."""
        if self.backend.store.stores_text:
            return {node.node_id: node for node in self.backend.fetch(node_ids)}
        nodes = self._from_docstore(self.backend.held(self._vector_ids(node_ids)))
        return {node.node_id: node for node in nodes.values()}

    def unchanged(self, node: BaseNode) -> bool:
        """True if the docstore's hash shows that `node` is current; False means "fetch it"."""
        key = node.node_id
        return (
            isinstance(self.backend, SimpleBackend)
            and key in self.index.index_struct.nodes_dict
            and self.backend.store.data.text_id_to_ref_doc_id.get(key) == str(node.ref_doc_id)
            and self.index.docstore.get_document_hash(key) == node.hash
        )

    def iter_nodes(self) -> Iterator[BaseNode]:
        if self.backend.store.stores_text:
            try:
                yield from self.backend.iter_nodes()
                return
            except (NotImplementedError, AssertionError) as error:
                if not self.index._store_nodes_override:
                    raise cannot_list(self.backend.store) from error
        vector_ids = self.backend.held(list(self.index.index_struct.nodes_dict))
        for start in range(0, len(vector_ids), PAGE_SIZE):
            yield from self._from_docstore(vector_ids[start : start + PAGE_SIZE]).values()

    def _vector_ids(self, node_ids: Sequence[str]) -> list[str]:
        if isinstance(self.backend, SimpleBackend):
            return list(node_ids)
        wanted = set(node_ids)  # a store such as Faiss has ids of its own
        pairs = list(self.index.index_struct.nodes_dict.items())
        return [vector_id for vector_id, node_id in pairs if node_id in wanted]

    def _from_docstore(self, vector_ids: Sequence[str]) -> dict[str, BaseNode]:
        node_id_of, docstore = self.index.index_struct.nodes_dict, self.index.docstore
        return {
            vector_id: _detached(node)
            for vector_id in vector_ids
            if (node_id := node_id_of.get(vector_id)) is not None
            and (node := docstore.get_document(node_id, raise_error=False)) is not None
        }


def _detached(node: BaseNode) -> BaseNode:
    """An in-memory docstore shares nested metadata with the nodes that it hands out."""
    for key, value in node.metadata.items():
        if isinstance(value, list | dict | set):
            node.metadata[key] = copy.deepcopy(value)
    return node


def iter_index_nodes(index: VectorStoreIndex) -> Iterator[BaseNode]:
    """Every live node of an index, read in pages."""
    return IndexView(index).iter_nodes()


def cannot_list(store: BasePydanticVectorStore) -> ConfigurationError:
    return ConfigurationError(
        f"{type(store).__name__} cannot list its nodes, so BM25 cannot be built from it. Add the "
        "nodes to a BM25Store, and wrap both stores in a HybridVectorStore."
    )
