"""Bringing a lexical store in line with the nodes of a vector store."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, Protocol

from llama_index.core.schema import BaseNode
from llama_index.core.utils import iter_batch

from llama_index_hybrid_rerank.errors import InputError, StoreError
from llama_index_hybrid_rerank.index.backends.base import BROKEN, NOT_OFFERED, PAGE_SIZE, Listed
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.embedded.store import file_of
from llama_index_hybrid_rerank.support.forks import CopyableLock

logger = logging.getLogger(__name__)

_BATCH_SIZE = 5_000

# Which nodes go when the vector store lacks them. "seen" are those that it once had. "all" spares
# the others if it has none at all, as a wrong or new collection would; "exactly" does not.
Deletes = Literal["none", "seen", "all", "exactly"]


class Source(Protocol):
    @property
    def name(self) -> str | None: ...

    def listing(self) -> Iterable[Listed]: ...

    def fetch(self, node_ids: Sequence[str]) -> Mapping[str, BaseNode]: ...


class Mirror:
    """Remembers each node's stamp, so that only what differs is read, and analysed.

    Writers do not wait for a refresh, nor hosts for each other. A node that such a race leaves
    in an older version has an older stamp, or none, and the next refresh mends it.
    """

    def __init__(self, store: LexicalStore) -> None:
        self.store = store
        self.refused: set[str] = set()
        self._stamps: dict[str, int | None] = {}
        self._written_around: set[str] | None = None  # None before the first refresh
        self._others: int | None = None  # how many more nodes the store held than have stamps
        self._has_listed = False  # a file's stamps may come from another server of the same name
        self._refreshing = CopyableLock()

    def refresh(
        self, source: Source, deletes: Deletes, stopped: Callable[[], bool] = lambda: False
    ) -> None:
        with self._refreshing:
            # Taken first, so that a node which somebody inserts meanwhile is not among them.
            others = self._take_stock(source.name, exact=deletes in ("all", "exactly"))
            unseen, is_empty = others.union(self._stamps), True

            def listing() -> Iterable[Listed]:
                nonlocal is_empty
                for entry in source.listing():
                    if stopped():
                        return
                    unseen.discard(entry.node_id)
                    is_empty = False
                    yield entry

            self.update(listing(), source)
            if stopped():
                return
            self._has_listed = self._has_listed or not is_empty
            if is_empty and deletes != "exactly":
                unseen = unseen - others if self._has_listed else set()
            if deletes == "none":
                self._forget(unseen)
            else:
                self._delete_unless_back(sorted(unseen), source)

    def update(self, listing: Iterable[Listed], source: Source) -> None:
        """Write those of the listed nodes that the store lacks, or has in another version."""
        stamps = self._stamps
        changed = (e for e in listing if e.stamp is None or stamps.get(e.node_id) != e.stamp)
        for batch in iter_batch(changed, _BATCH_SIZE):
            nodes = self._read(batch, source)
            self._add(self.store.outdated(list(nodes.values())))
            read = {entry.node_id: entry.stamp for entry in batch if entry.node_id in nodes}
            stamps.update(read)
            if source.name and (file := file_of(self.store)):
                with suppress(StoreError):  # a read-only file: they are only a cache
                    file.keep_stamps(source.name, {k: s for k, s in read.items() if s is not None})

    def knows(self, node_id: str) -> bool:
        return node_id in self._stamps

    def write(self, nodes: Sequence[BaseNode]) -> None:
        """Write nodes whose stamps are not known."""
        try:
            self._add(nodes)
        finally:
            self.doubt(node.node_id for node in nodes)

    def delete(self, node_ids: Sequence[str]) -> None:
        if node_ids:
            self.store.delete_nodes(node_ids)
            self._forget(node_ids)

    def doubt(self, node_ids: Iterable[str]) -> None:
        """Have the next refresh compare these nodes, which were written without a stamp."""
        if self._written_around is not None:
            self._written_around.update(list(node_ids))

    def distrust(self) -> None:
        """Have the next refresh rely on nothing but the store itself."""
        with self._refreshing:
            self._stamps.clear()
            self._written_around = self._others = None

    def _take_stock(self, name: str | None, *, exact: bool) -> set[str]:
        """Void the stamps of what others wrote or deleted. If `exact`, returns what has none."""
        if self._written_around is None:
            self._written_around = set()
            if name and (file := file_of(self.store)):
                self._stamps.update(file.stamps(name))
        while self._written_around:
            self._stamps[self._written_around.pop()] = None
        expected = len(self._stamps) - sum(map(self.knows, list(self.refused)))
        if self.store.count() - expected == self._others and not (exact and self._others):
            return set()
        held = set(self.store.iter_ids())
        for key in list(self._stamps):
            if key in held:
                held.remove(key)
            elif key not in self.refused:
                self._stamps.pop(key, None)
        self._others = len(held)
        return held if exact else set()

    def _read(self, batch: Sequence[Listed], source: Source) -> dict[str, BaseNode]:
        nodes: dict[str, BaseNode] = {}
        for entry in batch:
            if entry.read is not None:
                try:
                    nodes[entry.node_id] = entry.read()
                except ValueError as error:  # a row that is not a node
                    self._refuse(entry.node_id, f"Node {entry.node_id!r} is unreadable: {error}")
        for page in iter_batch([e.node_id for e in batch if e.read is None], PAGE_SIZE):
            nodes.update(source.fetch(page))
        return nodes

    def _add(self, nodes: Sequence[BaseNode]) -> None:
        """One node that the store refuses does not keep the others out."""
        try:
            if nodes:
                self.store.add(nodes)
                self.refused.difference_update(node.node_id for node in nodes)
        except InputError as error:
            if len(nodes) == 1:
                self._refuse(nodes[0].node_id, str(error))
            else:
                self._add(nodes[: len(nodes) // 2])
                self._add(nodes[len(nodes) // 2 :])

    def _refuse(self, node_id: str, reason: str) -> None:
        if node_id not in self.refused:
            self.store.delete_nodes([node_id])  # an earlier version
            self.refused.add(node_id)
            logger.warning("%s It is left to dense search.", reason)

    def _delete_unless_back(self, node_ids: list[str], source: Source) -> None:
        """A listing in pages can pass over a node, when others are written meanwhile."""
        for page in iter_batch(node_ids, _BATCH_SIZE):
            try:
                back = {key for ids in iter_batch(page, PAGE_SIZE) for key in source.fetch(ids)}
            except (*NOT_OFFERED, *BROKEN):
                back = set()
            self.delete([key for key in page if key not in back])

    def _forget(self, node_ids: Iterable[str]) -> None:
        for key in node_ids:
            self._stamps.pop(key, None)
            self.refused.discard(key)
