"""A lexical store beside a plain index, whose writes do not reach it."""

import logging
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice

from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.filters.refill import refill
from llama_index_hybrid_rerank.index.backends.base import PAGE_SIZE
from llama_index_hybrid_rerank.index.mirror import mirror, same_content, upsert_changed
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.stores.base import LexicalStore, ScoringAttributes, settings_of
from llama_index_hybrid_rerank.stores.settings import StoreSettings
from llama_index_hybrid_rerank.support.concurrency import CopyableLock

logger = logging.getLogger(__name__)


@dataclass
class _RequestScope:
    caught_up: list["FollowingStore"] = field(default_factory=list)
    is_open: bool = True  # a task that was started inside can outlive it, with its context


_scope: ContextVar[_RequestScope | None] = ContextVar("request_scope", default=None)


@contextmanager
def one_request() -> Iterator[None]:
    """Inside, each following store looks for the index's new nodes only at its first search."""
    outer, scope = _scope.get(), _RequestScope()
    token = _scope.set(outer if outer and outer.is_open else scope)
    try:
        yield
    finally:
        scope.is_open = False
        _scope.reset(token)


class FollowingStore(ScoringAttributes, LexicalStore):
    """Checks every node that it reads against the index, so none is deleted or out of date.

    Changed nodes are written again. Deleted ones are removed from a store that is `owned`, and
    only hidden in the user's own, which may serve other indexes. New ones are found at each
    request if the back end has `versions`, and otherwise by `refresh`.
    """

    def __init__(self, view: IndexView, store: LexicalStore, *, owned: bool) -> None:
        self._view, self._store, self._owned = view, store, owned
        self._lock = CopyableLock()
        self._can_check = True
        self._versions: dict[str, object] = {}

    # Asked each time: a store on a server learns its settings from whoever wrote first.

    @property  # type: ignore[misc]
    def settings(self) -> StoreSettings:
        return settings_of(self._store)

    _settings = settings

    @property
    def analyzer(self) -> Analyzer:  # type: ignore[override]
        return self._store.analyzer

    @property
    def metadata_keys(self) -> Sequence[str] | None:  # type: ignore[override]
        return self._store.metadata_keys

    @property
    def method(self) -> str:
        return self.settings.method

    def node_terms(self, node: BaseNode) -> list[str]:
        return self._store.node_terms(node)

    def fill(self) -> None:
        """Give a new store the index's nodes."""
        if self._view.backend.has_versions:
            self._catch_up()
        elif self._store.count() == 0:
            upsert_changed(self._store, self._view.iter_nodes())

    def refresh(self) -> None:
        """Read the whole index again, to learn of new nodes."""
        with self._lock:
            (mirror if self._owned else upsert_changed)(self._store, self._view.iter_nodes())

    def search_terms(
        self, terms: Sequence[str], *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        self._catch_up()
        repaired: set[str] = set()
        stale: dict[str, BaseNode | None] = {}

        def search(depth: int) -> list[NodeWithScore]:
            nonlocal stale
            while True:  # a repair changes the scores
                hits = self._store.search_terms(terms, top_k=depth, filters=filters)
                stale = self._stale([hit.node for hit in hits])
                if not self._repair(stale, repaired):
                    return hits

        return refill(search, lambda hits: (h for h in hits if h.node_id not in stale), top_k)

    def get_nodes(self, node_ids: Sequence[str]) -> list[BaseNode]:
        self._catch_up()
        return self._current(self._store.get_nodes(node_ids))

    def iter_nodes(self) -> Iterator[BaseNode]:
        self._catch_up()
        stored = iter(self._store.iter_nodes())
        while page := list(islice(stored, PAGE_SIZE)):
            yield from self._current(page)

    def count(self) -> int:
        """The number of nodes that a search could return. Each is checked against the index."""
        return sum(1 for _ in self.iter_nodes())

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

    def close(self) -> None:
        self._store.close()

    def _catch_up(self) -> None:
        """Take in what was written since the last look, where the back end can tell."""
        if not self._view.backend.has_versions:
            return
        with self._lock:
            scope = _scope.get()
            caught_up = scope.caught_up if scope and scope.is_open else []
            if self not in caught_up:
                self._apply_writes()
                caught_up.append(self)

    def _apply_writes(self) -> None:
        known, now = self._versions, self._view.backend.versions()
        if len(now) == len(known) and all(map(operator.is_, now.values(), known.values())):
            return
        written = [key for key, version in now.items() if known.get(key) is not version]
        # An id that the docstore lacks is mid-insert, or another index's: it is tried again.
        unread = set(written) - upsert_changed(self._store, self._view.fetch(written).values())
        if self._owned and (deleted := sorted(known.keys() - now.keys())):
            self._store.delete_nodes(deleted)
        self._versions = {key: version for key, version in now.items() if key not in unread}

    def _current(self, nodes: list[BaseNode]) -> list[BaseNode]:
        stale = self._stale(nodes)
        return [now for node in nodes if (now := stale.get(node.node_id, node)) is not None]

    def _repair(self, stale: dict[str, BaseNode | None], repaired: set[str]) -> bool:
        """Whether anything was written. No node is written twice, in case it keeps changing."""
        deleted = [key for key, node in stale.items() if node is None and self._owned]
        changed = [node for key, node in stale.items() if node and key not in repaired]
        if deleted:
            self._store.delete_nodes(deleted)
        if changed:
            self._store.add(changed)
            repaired.update(node.node_id for node in changed)
        return bool(deleted or changed)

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
