"""Storage that is written through to a SQLite file, which several processes can share."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from llama_index_hybrid_rerank.bm25 import Address, LiveSegment, Segment, Snapshot
from llama_index_hybrid_rerank.stores.embedded import tables
from llama_index_hybrid_rerank.stores.embedded.connections import (
    BUSY_SECONDS,
    ConnectionPool,
    explain,
)
from llama_index_hybrid_rerank.stores.embedded.memory import MemoryStorage
from llama_index_hybrid_rerank.stores.embedded.saved import SavedStorage, save
from llama_index_hybrid_rerank.stores.embedded.state import (
    State,
    analysis_of,
    current_marker,
    fetch_records,
    read_settings,
    read_state,
    with_rows,
    write_state,
)
from llama_index_hybrid_rerank.stores.embedded.storage import RECORD, Reading, T
from llama_index_hybrid_rerank.stores.settings import RequestedSettings, StoreSettings


class DurableStorage:
    """Postings are held in memory and nodes are read from the file.

    Every read runs in a transaction of SQLite's write-ahead log and uses the postings of the very
    commit that the transaction sees. So it is consistent and current, and it blocks no writer.
    """

    settings: StoreSettings
    _state: State

    def __init__(self, path: Path, request: RequestedSettings, *, seed: Path | None = None) -> None:
        """Open the file, or create it: empty, or as a copy of the saved store `seed`."""
        try:
            if not path.exists():
                _create(path, request, seed)
            elif path.with_name(f"{path.name}-wal").exists():
                # A writable connection would fold this log into the file, even one that we refuse.
                with closing(ConnectionPool(path, read_only=True)) as probe:
                    probe.use(partial(self._check_format, path))
        except OSError as error:
            raise explain(path, error) from error
        self._pool = ConnectionPool(path)
        # Both are taken only with a borrowed connection, so neither is held at a fork.
        self._write_lock = threading.Lock()
        self._state_lock = threading.Lock()
        try:
            self._pool.use(partial(self._open, request))
        except BaseException:
            self._pool.close()
            raise

    def read(self, reading: Reading[T]) -> T:
        def read_with(connection: sqlite3.Connection) -> T:
            state = self._state
            connection.execute("BEGIN")
            if current_marker(connection) != state.marker:
                # Begin again under the lock, or this could replace a later state with an earlier.
                connection.rollback()
                with self._state_lock:
                    connection.execute("BEGIN")
                    state = self._state = read_state(connection, self.settings, self._state)
            return reading(state.snapshot, partial(fetch_records, connection))

        return self._pool.use(read_with)

    def write(self, doomed: Reading[Sequence[Address]], added: Sequence[Segment] = ()) -> None:
        def write_with(connection: sqlite3.Connection) -> None:
            with self._write_lock:
                before = self._begin_write(connection)
                deleted = doomed(before.snapshot, partial(fetch_records, connection))
                if not deleted and not added:
                    return
                rows = (segment.payload[RECORD].item(number) for segment, number in deleted)
                tables.delete_records(connection, rows)
                stored, next_row = [], before.next_row
                for segment in added:
                    tables.insert_records(connection, enumerate(segment.payload[RECORD], next_row))
                    stored.append(with_rows(segment, next_row))
                    next_row += len(segment.keys)
                snapshot = before.snapshot.changed(delete=deleted, add=stored)
                self._commit(connection, before, snapshot, next_row)

        self._pool.use(write_with)

    def close(self) -> None:
        self._pool.close()
        self._state = State(Snapshot(self.settings.scoring))

    @staticmethod
    def _check_format(path: Path, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN")
        tables.check_format(connection, path)

    def _open(self, request: RequestedSettings, connection: sqlite3.Connection) -> None:
        self._check_format(self._pool.path, connection)
        self.settings = read_settings(connection, self._pool.path, request)
        self._state = read_state(connection, self.settings, State(Snapshot(self.settings.scoring)))
        connection.rollback()
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        if self._reindexed(self._state):
            with suppress(sqlite3.OperationalError):  # a full or read-only disk: search anyway
                self._store_reindexed(connection)

    def _reindexed(self, state: State) -> set[Segment]:
        ours = analysis_of(self.settings)
        return {segment for segment, line in state.listings.items() if line.analysis != ours}

    def _store_reindexed(self, connection: sqlite3.Connection) -> None:
        """Keep the postings that had to be made again, so that the next process opens quickly."""
        before = self._begin_write(connection)
        reindexed = self._reindexed(before)
        # A copy of a segment is not listed yet, so it is written and the original is dropped.
        parts = [
            LiveSegment(replace(part.segment), part.alive) if part.segment in reindexed else part
            for part in before.snapshot.parts
        ]
        self._commit(connection, before, Snapshot(self.settings.scoring, parts), before.next_row)

    def _begin_write(self, connection: sqlite3.Connection) -> State:
        connection.execute("BEGIN IMMEDIATE")
        with self._state_lock:
            self._state = read_state(connection, self.settings, self._state)
            return self._state

    def _commit(
        self, connection: sqlite3.Connection, before: State, snapshot: Snapshot, next_row: int
    ) -> None:
        after = write_state(connection, self.settings, before, snapshot, next_row)
        with self._state_lock:
            connection.commit()
            self._state = after


def _create(path: Path, request: RequestedSettings, seed: Path | None) -> None:
    """The file appears whole or not at all, however many processes start at once."""
    source = SavedStorage(seed, request) if seed else None
    settings = source.settings if source else request.for_new_store()
    storage = source or MemoryStorage(Snapshot(settings.scoring))
    lock = path.with_name(f"{path.name}.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(storage), FileLock(lock, timeout=BUSY_SECONDS):
        if not path.exists():
            # The log of a deleted store would be replayed into the new one.
            for suffix in ("-wal", "-shm"):
                path.with_name(path.name + suffix).unlink(missing_ok=True)
            save(storage, settings, path, write_ahead=True)
    with suppress(OSError):
        lock.unlink()
