"""The nodes of a wrapped vector store, which has their ids, and perhaps no text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from llama_index.core.schema import BaseNode

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.index.backends.base import (
    PAGE_SIZE,
    Listed,
    VectorBackend,
    listed,
    stamp_of,
)
from llama_index_hybrid_rerank.index.mirror import Mirror, Source
from llama_index_hybrid_rerank.index.view import IndexView, StoreView
from llama_index_hybrid_rerank.support.forks import CopyableLock


class WrappedNodes:
    """Where the vector store keeps no text, the lexical store stands in for a docstore."""

    def __init__(self, backend: VectorBackend, mirror: Mirror, writing: CopyableLock) -> None:
        self.backend, self.mirror, self._writing = backend, mirror, writing
        # Nodes that only a textless vector store took: nothing else could give them to `sync`.
        self.unwritten: dict[str, BaseNode] = {}
        # For a store such as Faiss, which answers with ids of its own.
        self._node_id_of: dict[str, str] = {}
        # The default store makes a new object of a node's fields at each write, which dates it.
        self.written: dict[str, object] = {}
        self._prune_at = PAGE_SIZE

    def note_written(self, node_ids: Iterable[str]) -> None:
        """A pipeline's upsert reaches both stores, and leaves the old text in the docstore."""
        pairs = ((key, self.backend.own_fields(key)) for key in node_ids)
        self.written.update(pair for pair in pairs if pair[1] is not None)
        if len(self.written) > self._prune_at:
            self.written = {k: v for k, v in self.written.items() if self.wrote_last(k)}
            self._prune_at = 2 * len(self.written) + PAGE_SIZE

    def wrote_last(self, node_id: str) -> bool:
        return self.written.get(node_id, self) is self.backend.own_fields(node_id)

    def remember_ids(self, pairs: Iterable[tuple[str, str]]) -> None:
        if not self.backend.store.stores_text:
            self._node_id_of.update(pair for pair in pairs if pair[0] != pair[1])

    def source(self, view: IndexView | None) -> Source:
        """All that the lexical store should hold, whichever index wrote it."""
        if self.backend.store.stores_text:
            return view or StoreView(self.backend)
        return _WithoutText(self, view)

    def lookup(self, vector_ids: Sequence[str]) -> dict[str, BaseNode]:
        """The nodes behind the ids that a store without text returns."""
        node_ids = {key: self._node_id_of.get(key, key) for key in vector_ids}
        nodes = self.kept(list(node_ids.values()))
        known = nodes.keys() | self.mirror.refused
        if missing := [key for key, node_id in node_ids.items() if node_id not in known]:
            with self._writing:  # they may be half way through a write
                nodes |= self.kept([node_ids[key] for key in missing])
                if self.backend.held([key for key in missing if node_ids[key] not in nodes]):
                    raise StoreError(
                        "The lexical store lacks nodes that the vector store has, and that store "
                        "keeps no text. Call sync(index) to read them from the index."
                    )
        return {
            key: node
            for key, node_id in node_ids.items()
            if node_id in nodes and (node := self.backend.as_held(key, nodes[node_id]))
        }

    def kept(self, node_ids: Sequence[str]) -> dict[str, BaseNode]:
        nodes = {node.node_id: node for node in self.mirror.store.get_nodes(node_ids)}
        return nodes | {key: node for key in node_ids if (node := self.unwritten.get(key))}


@dataclass(frozen=True)
class _WithoutText:
    nodes: WrappedNodes
    view: IndexView | None

    @property
    def name(self) -> str | None:
        return None if self.view is None else self.view.name

    def listing(self) -> Iterator[Listed]:
        if self.view is None:
            yield from listed(self.nodes.backend.all_nodes(self.nodes.lookup))
        else:
            yield from self.view.listing()
            for key in self.view.foreign_ids():  # their text changes only through the wrapper
                yield Listed(key, stamp_of(self.nodes.backend.own_fields(key)), None)

    def fetch(self, node_ids: Sequence[str]) -> dict[str, BaseNode]:
        found = self.view.fetch(node_ids) if self.view else {}
        if self.nodes.backend.has_own_ids:
            return found
        rest = [key for key in node_ids if key not in found or self.nodes.wrote_last(key)]
        return found | self._unlisted(rest)

    def _unlisted(self, node_ids: Sequence[str]) -> dict[str, BaseNode]:
        """Those that the vector store holds and the index does not, wherever their text is."""
        backend, found = self.nodes.backend, {}
        kept = self.nodes.kept(held := backend.held(node_ids))
        for key in held:
            node = kept.get(key)
            # A store that cannot delete by document holds what the index has deleted, too.
            if node is None and self.view is not None and backend.knows_documents:
                node = self.view.index.docstore.get_document(key, raise_error=False)
            if node is not None and (now := backend.as_held(key, node)) is not None:
                found[key] = now
        return found
