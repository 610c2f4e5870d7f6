"""The user's index: list, fetch and search its live nodes, whatever its vector store."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode, NodeRelationship, NodeWithScore, TextNode
from llama_index.core.vector_stores.types import MetadataFilters, VectorStoreQuery

from llama_index_hybrid_rerank.compat.indexes import always_fills_docstore, stored_record
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.filters.ids import required_ids
from llama_index_hybrid_rerank.index.backends import backend_for
from llama_index_hybrid_rerank.index.backends.base import (
    Listed,
    VectorBackend,
    listed,
    looked_up,
    stamp_of,
)

_compared = itemgetter(
    *("text", "metadata", "excluded_embed_metadata_keys", "excluded_llm_metadata_keys"),
    *("start_char_idx", "end_char_idx"),
)
_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


class StoreView:
    """The nodes that a vector store holds now, with its own fields."""

    def __init__(self, backend: VectorBackend) -> None:
        self.backend = backend

    @property
    def name(self) -> str | None:
        """Tells these nodes from those of other stores and indexes, in every process."""
        return self.backend.name

    def fetch(self, node_ids: Sequence[str]) -> dict[str, BaseNode]:
        """The live nodes among these ids. NotImplementedError if the store cannot say."""
        return _by_id(self.backend.fetch(node_ids))

    def current(
        self, nodes: Sequence[BaseNode], filters: MetadataFilters | None = None
    ) -> dict[str, BaseNode]:
        """Copies of the store's nodes, as it has them now, by id. One request.

        Those that it has let go of are left out, and those that fail `filters` may be.
        """
        if self.backend.store.stores_text:
            return _by_id(self.backend.fetch([node.node_id for node in nodes], filters))
        if self.backend.has_own_ids:  # only an index knows what the store calls them
            return _by_id(nodes)
        return _by_id(self.backend.as_held(node.node_id, node) for node in nodes)

    def listing(self) -> Iterator[Listed]:
        return self.backend.listing()

    def __getstate__(self) -> dict[str, Any]:
        self.backend.check_copyable()  # before an index, whose store would drop its client
        return vars(self)


class IndexView(StoreView):
    """The nodes that an index holds now.

    Its docstore alone cannot say: it keeps deleted nodes, may serve several indexes, and is empty
    over a store that keeps the text itself.
    """

    # Whether what an `IngestionPipeline` wrote to a store without text counts as the index's.
    takes_in_unlisted = False
    # For such a store: whether a node's last write went to BM25, and perhaps not to the docstore.
    last_wrote_through: Callable[[str], bool] | None = None

    def __init__(self, index: VectorStoreIndex) -> None:
        if not isinstance(index, VectorStoreIndex):
            raise ConfigurationError(f"Expected a VectorStoreIndex, not {type(index).__name__}")
        super().__init__(backend_for(index.vector_store))
        self.index = index
        self._vector_id_of: dict[str, str] = {}

    @property
    def name(self) -> str | None:
        return super().name if self.backend.store.stores_text else f"index {self.index.index_id}"

    def search(self, query: VectorStoreQuery, **kwargs: Any) -> list[NodeWithScore]:
        ids = required_ids(query.filters)
        if ids.restricts and not self.backend.runs_any_filter:
            documents, node_ids = (None if one is None else set(one) for one in ids)
            return self.backend.search(query, partial(self._among, documents, node_ids), **kwargs)
        return self.backend.search(query, self._from_docstore, **kwargs)

    def fetch(self, node_ids: Sequence[str]) -> dict[str, BaseNode]:
        if self.backend.store.stores_text:
            return super().fetch(node_ids)
        return _by_id(self._from_docstore(list(self._vector_ids(node_ids).values())).values())

    def current(
        self, nodes: Sequence[BaseNode], filters: MetadataFilters | None = None
    ) -> dict[str, BaseNode]:
        if self.backend.store.stores_text:
            return super().current(nodes, filters)
        vector_ids, docstore = self._vector_ids([n.node_id for n in nodes]), self.index.docstore
        found: list[BaseNode | None] = []
        for node in nodes:
            if (vector_id := vector_ids.get(node.node_id)) is None:
                if self.takes_in_unlisted:
                    found.append(self.backend.as_held(node.node_id, node))
            elif _is_recorded(node, stored_record(docstore, node.node_id)) or (
                self.last_wrote_through and self.last_wrote_through(node.node_id)
            ):
                found.append(self.backend.as_held(vector_id, node))
            else:
                found += self._from_docstore([vector_id]).values()
        return _by_id(found)

    def listing(self, only: Sequence[str] | None = None) -> Iterator[Listed]:
        """Every live node; or, in a store without text, those among `only`."""
        if self.backend.store.stores_text:
            try:
                yield from super().listing()
            except ConfigurationError:
                if not always_fills_docstore(self.index):
                    raise
                yield from listed(self.iter_nodes())
            return
        node_id_of, docstore = self.index.index_struct.nodes_dict, self.index.docstore
        for key in self.backend.held(list(node_id_of if only is None else only)):
            if (node_id := node_id_of.get(key)) is not None:
                record = stored_record(docstore, node_id)
                stamp = None if record is None else stamp_of(record, self.backend.own_fields(key))
                yield Listed(node_id, stamp, None)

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

    def _vector_ids(self, node_ids: Sequence[str]) -> dict[str, str]:
        """What the store calls those of the nodes that the index lists."""
        node_id_of = self.index.index_struct.nodes_dict

        def known() -> dict[str, str]:
            pairs = ((key, self._vector_id_of.get(key, key)) for key in node_ids)
            return {key: vector_id for key, vector_id in pairs if node_id_of.get(vector_id) == key}

        found = known()
        if len(found) < len(node_ids) and self.backend.has_own_ids:
            self._vector_id_of = {node_id: key for key, node_id in list(node_id_of.items())}
            return known()
        return found

    def _among(
        self, documents: set[str] | None, node_ids: set[str] | None, vector_ids: Sequence[str]
    ) -> dict[str, BaseNode]:
        """`_from_docstore`, without parsing the many nodes that the lists rule out."""
        node_id_of, docstore = self.index.index_struct.nodes_dict, self.index.docstore

        def may_pass(vector_id: str) -> bool:
            node_id = node_id_of.get(vector_id)
            if node_id is None or (node_ids is not None and node_id not in node_ids):
                return False
            if documents is None:
                return True
            links = (stored_record(docstore, node_id) or {}).get("relationships", {})
            source = links.get(NodeRelationship.SOURCE.value)
            return not isinstance(source, dict) or source.get("node_id") in documents

        return self._from_docstore(list(filter(may_pass, vector_ids)))

    def _from_docstore(self, vector_ids: Sequence[str]) -> dict[str, BaseNode]:
        node_id_of, docstore = self.index.index_struct.nodes_dict, self.index.docstore
        return {
            vector_id: _detached(node)
            for vector_id in vector_ids
            if (node_id := node_id_of.get(vector_id)) is not None
            and (stored := docstore.get_document(node_id, raise_error=False)) is not None
            and (node := self.backend.as_held(vector_id, stored)) is not None
        }


def _by_id(nodes: Iterable[BaseNode | None]) -> dict[str, BaseNode]:
    return {node.node_id: node for node in nodes if node is not None}


def _is_recorded(node: BaseNode, record: Any) -> bool:
    """True if the docstore's record is this node, which spares parsing it; False means "fetch"."""
    if record is None or type(node) is not TextNode:
        return False
    try:
        if _compared(record) != _compared(vars(node)):
            return False
        links = record["relationships"]
        return len(links) == len(node.relationships) and all(
            isinstance(link, list) or links[kind.value]["node_id"] == link.node_id
            for kind, link in node.relationships.items()
        )
    except (KeyError, TypeError, ValueError):  # another layout, or an array among the metadata
        return False


def _detached(node: BaseNode) -> BaseNode:
    """An in-memory docstore shares nested metadata with the nodes that it hands out."""
    for key, value in node.metadata.items():
        if isinstance(value, list | dict | set):
            is_flat = type(value) is list and _IMMUTABLE.issuperset(map(type, value))
            node.metadata[key] = value.copy() if is_flat else copy.deepcopy(value)
    return node


def iter_index_nodes(index: VectorStoreIndex) -> Iterator[BaseNode]:
    """Every live node of an index, read in pages."""
    return IndexView(index).iter_nodes()
