"""Where a `BM25Store` keeps its nodes: in memory, over a saved file, or in a live file."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from filelock import FileLock

from llama_index_hybrid_rerank.bm25 import Address, IndexSnapshot, LiveSegment, Segment
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.embedded import sqlite_file
from llama_index_hybrid_rerank.stores.embedded.connections import (
    BUSY_SECONDS,
    ConnectionPool,
    explain,
)
from llama_index_hybrid_rerank.stores.embedded.manifest import (
    FileState,
    analysis_of,
    current_marker,
    fetch_records,
    read_settings,
    read_state,
    with_rows,
    write_settings,
    write_state,
)
from llama_index_hybrid_rerank.stores.embedded.node_codec import RECORD, Fetch, live_pages
from llama_index_hybrid_rerank.stores.embedded.sqlite_file import OPTIONS, SETTINGS
from llama_index_hybrid_rerank.stores.embedded.stamps import read_stamps, write_stamps
from llama_index_hybrid_rerank.stores.settings import RequestedSettings, StoreSettings

T = TypeVar("T")

Reading = Callable[[IndexSnapshot, Fetch], T]


class StoreBackend(Protocol):
    def read(self, reading: Reading[T]) -> T:
        """Run `reading` on the latest state, which does not change under it."""

    def write(
        self, choose_deleted: Reading[Sequence[Address]], added: Sequence[Segment] = ()
    ) -> None:
        """Delete the documents that `choose_deleted` picks and add the segments, all or nothing."""

    def close(self) -> None: ...


class MemoryBackend:
    """Records ride in their segments, so a snapshot is all that a reader needs."""

    def __init__(self, snapshot: IndexSnapshot) -> None:
        self._snapshot: IndexSnapshot | None = snapshot
        # By process: a forked child must not wait for a thread that only its parent has.
        self._write_locks: dict[int, threading.Lock] = {}

    def read(self, reading: Reading[T]) -> T:
        return reading(self._latest(), self._fetch)

    def write(
        self, choose_deleted: Reading[Sequence[Address]], added: Sequence[Segment] = ()
    ) -> None:
        with self._write_lock():
            snapshot = self._latest()
            self._snapshot = snapshot.changed(
                delete=choose_deleted(snapshot, self._fetch), add=added
            )

    def close(self) -> None:
        with self._write_lock():
            self._snapshot = None

    def _write_lock(self) -> threading.Lock:
        return self._write_locks.setdefault(os.getpid(), threading.Lock())

    def _latest(self) -> IndexSnapshot:
        if (snapshot := self._snapshot) is None:
            raise StoreError("The BM25 store is closed.")
        return snapshot

    def _fetch(self, addresses: Sequence[Address]) -> list[bytes]:
        return [segment.payload[RECORD][number] for segment, number in addresses]


class SavedBackend(MemoryBackend):
    """Memory that starts from a saved file, and never writes to it.

    The saved nodes stay in the file until they are hit, so opening costs only the postings.
    """

    def __init__(self, path: Path, request: RequestedSettings) -> None:
        self._pool = ConnectionPool(path, frozen=True)
        try:
            super().__init__(self._pool.use(partial(self._open, request)))
        except BaseException:
            self._pool.close()
            raise
        if os.name == "nt":  # Windows could not replace or delete the file while it was open
            self._pool.close()

    def close(self) -> None:
        super().close()
        self._pool.close()

    def _open(self, request: RequestedSettings, connection: sqlite3.Connection) -> IndexSnapshot:
        sqlite_file.check_format(connection, self._pool.path)
        self.options = sqlite_file.read_json(connection, OPTIONS)
        self.settings = read_settings(connection, self._pool.path, request)
        scoring = self.settings.scoring
        saved = read_state(connection, self.settings, FileState(IndexSnapshot(scoring)))
        parts = []
        for part in saved.snapshot.parts:
            records = part.segment.payload[RECORD].astype(object)
            if os.name == "nt":
                numbers = part.numbers()
                loaded = sqlite_file.read_records(connection, records[numbers].tolist())
                records[numbers] = np.array(loaded, dtype=object)
            segment = replace(part.segment, payload={**part.segment.payload, RECORD: records})
            parts.append(LiveSegment(segment, part.alive))
        return IndexSnapshot(scoring, parts)

    def _fetch(self, addresses: Sequence[Address]) -> list[bytes]:
        records: list[Any] = super()._fetch(addresses)
        rows = [record for record in records if type(record) is int]
        if not rows:
            return records
        saved = self._pool.use(partial(sqlite_file.read_records, rows=rows))
        if len(rows) == len(records):
            return saved
        remaining = iter(saved)
        return [next(remaining) if type(record) is int else record for record in records]


class FileBackend:
    """A SQLite file that processes can share. Postings are held in memory, and nodes are not.

    Every read runs in a transaction of SQLite's write-ahead log and uses the postings of the very
    commit that the transaction sees. So it is consistent and current, and it blocks no writer.
    """

    settings: StoreSettings
    _state: FileState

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
            return reading(
                self._begin_read(connection).snapshot, partial(fetch_records, connection)
            )

        return self._pool.use(read_with)

    def write(
        self, choose_deleted: Reading[Sequence[Address]], added: Sequence[Segment] = ()
    ) -> None:
        def write_with(connection: sqlite3.Connection) -> None:
            with self._write_lock:
                before = self._begin_write(connection)
                deleted = choose_deleted(before.snapshot, partial(fetch_records, connection))
                if not deleted and not added:
                    return
                rows = (segment.payload[RECORD].item(number) for segment, number in deleted)
                sqlite_file.delete_records(connection, rows)
                stored, next_row = [], before.next_row
                for segment in added:
                    sqlite_file.insert_records(
                        connection, enumerate(segment.payload[RECORD], next_row)
                    )
                    stored.append(with_rows(segment, next_row))
                    next_row += len(segment.keys)
                snapshot = before.snapshot.changed(delete=deleted, add=stored)
                self._commit(connection, before, snapshot, next_row)

        self._pool.use(write_with)

    def stamps(self, source: str) -> dict[str, int]:
        def read_with(connection: sqlite3.Connection) -> dict[str, int]:
            return read_stamps(connection, self._begin_read(connection).snapshot, source)

        return self._pool.use(read_with)

    def keep_stamps(self, source: str, stamps: Mapping[str, int]) -> None:
        def write_with(connection: sqlite3.Connection) -> None:
            with self._write_lock:
                write_stamps(connection, self._begin_write(connection).snapshot, source, stamps)
                connection.commit()

        self._pool.use(write_with)

    def close(self) -> None:
        self._pool.close()
        self._state = FileState(IndexSnapshot(self.settings.scoring))

    @staticmethod
    def _check_format(path: Path, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN")
        sqlite_file.check_format(connection, path)

    def _open(self, request: RequestedSettings, connection: sqlite3.Connection) -> None:
        self._check_format(self._pool.path, connection)
        self.settings = read_settings(connection, self._pool.path, request)
        self._state = read_state(
            connection, self.settings, FileState(IndexSnapshot(self.settings.scoring))
        )
        takes_weights = self._takes_weights(connection)
        connection.rollback()
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        if takes_weights or self._reindexed(self._state):
            with suppress(sqlite3.OperationalError):  # a full or read-only disk: search anyway
                self._store_reindexed(connection)

    def _takes_weights(self, connection: sqlite3.Connection) -> bool:
        stored = sqlite_file.read_json(connection, SETTINGS)
        return bool(self.settings.metadata_weights) and "metadata_weights" not in stored

    def _reindexed(self, state: FileState) -> set[Segment]:
        ours = analysis_of(self.settings)
        return {segment for segment, entry in state.manifest.items() if entry.analysis != ours}

    def _store_reindexed(self, connection: sqlite3.Connection) -> None:
        """Keep the postings that had to be made again, so that the next process opens quickly."""
        before = self._begin_write(connection)
        if self._takes_weights(connection):
            write_settings(connection, self.settings)
        reindexed = self._reindexed(before)
        # A copy of a segment is not listed yet, so it is written and the original is dropped.
        parts = [
            LiveSegment(replace(part.segment), part.alive) if part.segment in reindexed else part
            for part in before.snapshot.parts
        ]
        self._commit(
            connection, before, IndexSnapshot(self.settings.scoring, parts), before.next_row
        )

    def _begin_read(self, connection: sqlite3.Connection) -> FileState:
        state = self._state
        connection.execute("BEGIN")
        if current_marker(connection) != state.marker:
            # Begin again under the lock, or this could replace a later state with an earlier.
            connection.rollback()
            with self._state_lock:
                connection.execute("BEGIN")
                state = self._state = read_state(connection, self.settings, self._state)
        return state

    def _begin_write(self, connection: sqlite3.Connection) -> FileState:
        connection.execute("BEGIN IMMEDIATE")
        with self._state_lock:
            self._state = read_state(connection, self.settings, self._state)
            return self._state

    def _commit(
        self,
        connection: sqlite3.Connection,
        before: FileState,
        snapshot: IndexSnapshot,
        next_row: int,
    ) -> None:
        after = write_state(connection, self.settings, before, snapshot, next_row)
        with self._state_lock:
            connection.commit()
            self._state = after


def save(
    backend: StoreBackend,
    settings: StoreSettings,
    path: Path,
    *,
    options: Any = None,
    write_ahead: bool = False,
) -> None:
    """Write the backend's latest state to a new file, with the JSON `options` of its retriever."""

    def write(snapshot: IndexSnapshot, fetch: Fetch) -> None:
        with sqlite_file.new_file(path, write_ahead=write_ahead) as connection:
            write_settings(connection, settings)
            sqlite_file.write_json(connection, OPTIONS, options)
            parts, next_row = [], 1
            for part in snapshot.parts:
                for numbers, records in live_pages(part, fetch):
                    rows = (next_row + number for number in numbers)
                    sqlite_file.insert_records(connection, zip(rows, records, strict=True))
                parts.append(LiveSegment(with_rows(part.segment, next_row), part.alive))
                next_row += len(part.segment.keys)
            empty = FileState(IndexSnapshot(settings.scoring))
            write_state(
                connection, settings, empty, IndexSnapshot(settings.scoring, parts), next_row
            )

    backend.read(write)


def read_options(path: Path) -> Any:
    """The retriever's options alone."""

    def read(connection: sqlite3.Connection) -> Any:
        sqlite_file.check_format(connection, path)
        return sqlite_file.read_json(connection, OPTIONS)

    with closing(ConnectionPool(path, frozen=True)) as pool:
        return pool.use(read)


def _create(path: Path, request: RequestedSettings, seed: Path | None) -> None:
    """The file appears whole or not at all, however many processes start at once."""
    source = SavedBackend(seed, request) if seed else None
    settings = source.settings if source else request.for_new_store()
    backend = source or MemoryBackend(IndexSnapshot(settings.scoring))
    lock = path.with_name(f"{path.name}.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(backend), FileLock(lock, timeout=BUSY_SECONDS):
        if not path.exists():
            # The log of a deleted store would be replayed into the new one.
            for suffix in ("-wal", "-shm"):
                path.with_name(path.name + suffix).unlink(missing_ok=True)
            save(backend, settings, path, write_ahead=True)
    with suppress(OSError):
        lock.unlink()
