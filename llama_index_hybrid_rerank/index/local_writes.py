"""Following the default vector store, whose writes can be seen before each request."""

from typing import cast

from llama_index_hybrid_rerank.compat.indexes import last_write_of
from llama_index_hybrid_rerank.index.backends.simple import SimpleBackend
from llama_index_hybrid_rerank.index.backends.simple_contents import Contents
from llama_index_hybrid_rerank.index.mirror import Deletes, Mirror
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.support.forks import CopyableLock


class LocalWrites:
    """While nothing is written, a look costs the same however many nodes there are."""

    def __init__(self, view: IndexView, mirror: Mirror, *, deletes: bool) -> None:
        self._view, self._mirror, self._deletes = view, mirror, deletes
        self._lock = CopyableLock()
        self._seen = Contents()
        self._last_write: object = None
        # An index writes its docstore last, so these are read again when that write has ended.
        self._unsettled: set[str] = set()

    @property
    def _backend(self) -> SimpleBackend:
        return cast(SimpleBackend, self._view.backend)

    def start(self, deletes: Deletes) -> None:
        with self._lock:
            last_write, contents = last_write_of(self._view.index), self._backend.contents()
            self._mirror.refresh(self._view, deletes)
            self._unsettled = {key for key in contents.ids if not self._mirror.knows(key)}
            self._last_write, self._seen = last_write, contents

    def take_in(self) -> None:
        with self._lock:
            last_write = last_write_of(self._view.index)
            has_ended = last_write is None or last_write is not self._last_write
            if not has_ended and self._backend.seems_to_hold(self._seen):
                return
            contents = self._backend.contents()
            written, deleted = contents.changes_since(self._seen)
            self._unsettled.update(written)
            self._unsettled.difference_update(deleted)
            self._mirror.update(self._view.listing(list(self._unsettled)), self._view)
            if self._deletes:
                self._mirror.delete(deleted)
            if has_ended:  # what the index does not list is still being written, or is another's
                unlisted = {key for key in self._unsettled if not self._mirror.knows(key)}
                self._unsettled = unlisted.union(written)
            self._last_write, self._seen = last_write, contents
