"""A lexical store beside a plain index, whose writes do not reach it."""

import logging
import operator
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.index.backends.simple import SimpleBackend
from llama_index_hybrid_rerank.index.hybrid_store import HybridVectorStore
from llama_index_hybrid_rerank.index.mirror import mirror, same_content, upsert_changed
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.stores.base import LexicalStore

logger = logging.getLogger(__name__)


class FollowingStore(LexicalStore):
    """Checks every hit against the index, and never serves one that was deleted or changed.

    Changed nodes are written again. Deleted ones are removed from a store that is `owned`, and
    only hidden in the user's own, which may serve other indexes.
    """

    def __init__(self, view: IndexView, store: LexicalStore, *, owned: bool) -> None:
        self._view, self._store, self._owned = view, store, owned
        self._lock = threading.Lock()
        self._can_check = True
        self._versions: dict[str, Any] = {}

    @property
    def analyzer(self) -> Analyzer:  # type: ignore[override]
        return self._store.analyzer

    def node_terms(self, node: BaseNode) -> list[str]:
        return self._store.node_terms(node)

    def fill(self) -> None:
        """Give a new store the index's nodes."""
        if isinstance(self._view.backend, SimpleBackend):
            self._follow_default_store()
        elif self._store.count() == 0:
            upsert_changed(self._store, self._view.iter_nodes())

    def refresh(self) -> None:
        """Read the whole index again, to learn of new nodes."""
        with self._lock:
            (mirror if self._owned else upsert_changed)(self._store, self._view.iter_nodes())

    def search_terms(
        self, terms: Sequence[str], *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        self._follow_default_store()
        repaired: set[str] = set()
        depth = top_k
        while True:
            hits = self._store.search_terms(terms, top_k=depth, filters=filters)
            stale = self._stale([hit.node for hit in hits])
            changed = [node for key, node in stale.items() if node and key not in repaired]
            if self._owned and (deleted := [key for key, node in stale.items() if node is None]):
                self._store.delete_nodes(deleted)
            elif not changed:
                fresh = [hit for hit in hits if hit.node_id not in stale]
                if len(fresh) >= top_k or len(hits) < depth:
                    return fresh[:top_k]
                depth *= 4
            if changed:
                self._store.add(changed)
                repaired.update(node.node_id for node in changed)

    def _stale(self, nodes: list[BaseNode]) -> dict[str, BaseNode | None]:
        """For each node that is out of date, its current version, or None if it is gone."""
        doubtful = [node for node in nodes if not self._view.unchanged(node)]
        if not doubtful or not self._can_check:
            return {}
        try:
            current = self._view.fetch([node.node_id for node in doubtful])
        except NotImplementedError:
            self._can_check = False
            logger.warning(
                "%s cannot fetch nodes by id, so BM25 will not notice deletes or changes. Wrap it "
                "in a HybridVectorStore.",
                type(self._view.backend.store).__name__,
            )
            return {}
        return {
            node.node_id: current.get(node.node_id)
            for node in doubtful
            if node.node_id not in current or not same_content(node, current[node.node_id])
        }

    def _follow_default_store(self) -> None:
        """The default store makes a new metadata dict on each write, which serves as a version."""
        if not isinstance(backend := self._view.backend, SimpleBackend):
            return
        with self._lock:
            data, known = backend.store.data, self._versions
            now = dict(data.metadata_dict or data.embedding_dict)
            if len(now) == len(known) and all(map(operator.is_, now.values(), known.values())):
                return
            written = [key for key, version in now.items() if known.get(key) is not version]
            # An id that the docstore lacks is mid-insert, or another index's: it is tried again.
            unread = set(written) - upsert_changed(self._store, self._view.fetch(written).values())
            if self._owned and (deleted := sorted(known.keys() - now.keys())):
                self._store.delete_nodes(deleted)
            self._versions = {key: version for key, version in now.items() if key not in unread}

    def add(self, nodes: Sequence[BaseNode]) -> list[str]:
        return self._store.add(nodes)

    def delete(self, ref_doc_id: str) -> None:
        self._store.delete(ref_doc_id)

    def delete_nodes(
        self, node_ids: Sequence[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        self._store.delete_nodes(node_ids, filters)

    def clear(self) -> None:
        self._store.clear()

    def count(self) -> int:
        return self._store.count()

    def close(self) -> None:
        self._store.close()

    def get_nodes(self, node_ids: Sequence[str]) -> list[BaseNode]:
        return self._store.get_nodes(node_ids)

    def iter_nodes(self) -> Iterator[BaseNode]:
        return self._store.iter_nodes()


def store_of_wrapper(wrapper: HybridVectorStore, index: VectorStoreIndex) -> LexicalStore:
    """The wrapper's lexical store, with its hits checked if it holds other nodes than `index`.

    The default vector store can serve several indexes, and forgets what was not persisted.
    """
    wrapper.fill(index)
    view, lexical = IndexView(index), wrapper.lexical_store
    if not isinstance(view.backend, SimpleBackend):
        return lexical
    held = set(view.backend.store.data.embedding_dict)
    others = held.difference(index.index_struct.nodes_dict)
    is_shared = others and any(
        not others.isdisjoint(getattr(struct, "nodes_dict", ()))
        for struct in index.storage_context.index_store.index_structs()
    )
    if not is_shared and lexical.count() == len(held):
        return lexical
    following = FollowingStore(view, lexical, owned=False)
    following.fill()
    return following
