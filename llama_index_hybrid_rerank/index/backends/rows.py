"""A vector store whose rows we read through its own client, to see its own fields."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.vector_stores.types import MetadataFilters
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from llama_index_hybrid_rerank.filters.own_fields import with_own_fields
from llama_index_hybrid_rerank.index.backends.base import Listed, VectorBackend, stamp_of


class Row(NamedTuple):
    """A node as it is stored, without its vector."""

    node_id: str
    payload: Mapping[str, Any]  # the store's own fields, and the node as JSON
    text: str | None = None  # if it is kept beside that JSON


class RowBackend(VectorBackend, ABC):
    """A subclass reads rows. Its `query` must make its nodes with `node_of` too."""

    store: Any
    is_known = True

    @abstractmethod
    def rows(self, node_ids: Sequence[str]) -> Iterable[Row]:
        """The rows with these ids, as they are now, in one request. There is at least one id."""

    @abstractmethod
    def all_rows(self, filters: MetadataFilters | None = None) -> Iterator[Row]:
        """Every row that may pass the filters, read in pages. None before the first insert."""

    def node_of(self, row: Row) -> BaseNode:
        try:
            node = metadata_dict_to_node(dict(row.payload), row.text)
        except ValueError:  # another program wrote it
            return TextNode(id_=row.node_id, text=row.text or "", metadata=dict(row.payload))
        return with_own_fields(node, row.payload)

    def fetch(
        self, node_ids: Sequence[str], filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return list(map(self.node_of, self.rows(node_ids))) if node_ids else []

    def iter_nodes(self, filters: MetadataFilters | None = None) -> Iterator[BaseNode]:
        return map(self.node_of, self.all_rows(filters))

    def listing(self) -> Iterator[Listed]:
        for row in self.all_rows():
            stamp = stamp_of(row.text, sorted(row.payload.items()))
            yield Listed(row.node_id, stamp, partial(self.node_of, row))
