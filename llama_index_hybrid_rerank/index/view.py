"""The user's index: list, fetch and search its live nodes, whatever its vector store."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import VectorStoreQuery

from llama_index_hybrid_rerank.compat.indexes import always_fills_docstore
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.backends import backend_for
from llama_index_hybrid_rerank.index.backends.base import looked_up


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
        vector_ids = self.backend.vector_ids(node_ids, self.index.index_struct.nodes_dict)
        nodes = self._from_docstore(self.backend.held(vector_ids))
        return {node.node_id: node for node in nodes.values()}

    def unchanged(self, node: BaseNode) -> bool:
        """True if the docstore's hash shows that `node` is current; False means "fetch it"."""
        key = node.node_id
        return (
            self.backend.holds(node)
            and key in self.index.index_struct.nodes_dict
            and self.index.docstore.get_document_hash(key) == node.hash
        )

    def iter_nodes(self) -> Iterator[BaseNode]:
        if self.backend.store.stores_text:
            try:
                yield from self.backend.all_nodes(self._from_docstore)
                return
            except ConfigurationError:
                if not always_fills_docstore(self.index):
                    raise
        vector_ids = self.backend.held(list(self.index.index_struct.nodes_dict))
        yield from looked_up(vector_ids, self._from_docstore)

    def foreign_ids(self) -> list[str]:
        """What another index, or an `IngestionPipeline`, wrote to the same textless store."""
        own = self.index.index_struct.nodes_dict
        return [vector_id for vector_id in self.backend.ids() or () if vector_id not in own]

    def __getstate__(self) -> dict[str, Any]:
        self.backend.check_copyable()  # before the index, whose store would drop its client
        return vars(self)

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
