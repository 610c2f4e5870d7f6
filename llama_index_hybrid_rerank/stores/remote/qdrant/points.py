"""What a point's payload says: its node, and which version of that node we have indexed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llama_index.core.schema import BaseNode, MetadataMode

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY
from llama_index_hybrid_rerank.filters.own_fields import with_own_fields
from llama_index_hybrid_rerank.stores.remote.facets import digest
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import PAYLOAD_KEY
from llama_index_hybrid_rerank.stores.remote.server import ServerHit, entry_of
from llama_index_hybrid_rerank.support.forks import cached_property


@dataclass(frozen=True)
class Point(ServerHit):
    """In a shared collection the payload has the dense store's own fields, which are the truth."""

    has_fields: bool = False

    @cached_property
    def node(self) -> BaseNode:
        if not self.has_fields:
            return self._as_written
        fields = {key: value for key, value in self.record.items() if key != PAYLOAD_KEY}
        return with_own_fields(self._as_written, fields)

    @property
    def node_id(self) -> str:
        """Without the cost of making the node."""
        try:
            return str(json.loads(self.record[CONTENT_KEY])["id_"])
        except (KeyError, TypeError, ValueError):
            return self.node.node_id  # which says what is wrong

    @property
    def has_moved(self) -> bool:
        """Whether its fields were changed after the dense store wrote it."""
        return self.node is not self._as_written

    @property
    def revision(self) -> str:
        """The one that is indexed. After a move it is not that of `node`."""
        return _marks(self.record)[0]

    def indexes(self, node: BaseNode) -> bool:
        """Whether the indexed revision is this node's, whatever the order of its metadata."""
        if PAYLOAD_KEY not in self.record:
            return False
        revision, *tokens = _marks(self.record)
        text = node.get_content(MetadataMode.NONE)
        return revision == digest(node.node_id, text, *tokens) and set(tokens) == set(
            entry_of(node, terms=[]).facets.tokens
        )

    @cached_property
    def _as_written(self) -> BaseNode:
        return ServerHit(self.key, self.record).node


def _marks(payload: Mapping[str, Any]) -> list[str]:
    """The revision and then the facets' tokens, as `layout.payload` lists them."""
    return list(payload[PAYLOAD_KEY]["tokens"][1:])
