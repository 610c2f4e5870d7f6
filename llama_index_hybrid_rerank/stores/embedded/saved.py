"""A copy of a store in one file that never changes: writing it, and searching it."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from llama_index_hybrid_rerank.bm25 import Address, LiveSegment, Snapshot
from llama_index_hybrid_rerank.stores.embedded import tables
from llama_index_hybrid_rerank.stores.embedded.connections import ConnectionPool
from llama_index_hybrid_rerank.stores.embedded.memory import MemoryStorage
from llama_index_hybrid_rerank.stores.embedded.state import (
    State,
    read_settings,
    read_state,
    with_rows,
    write_settings,
    write_state,
)
from llama_index_hybrid_rerank.stores.embedded.storage import RECORD, Fetch, Storage, live_pages
from llama_index_hybrid_rerank.stores.embedded.tables import OPTIONS
from llama_index_hybrid_rerank.stores.settings import RequestedSettings, StoreSettings


def save(
    storage: Storage,
    settings: StoreSettings,
    path: Path,
    *,
    options: Any = None,
    write_ahead: bool = False,
) -> None:
    """Write the storage's latest state to a new file, with the JSON `options` of its retriever."""

    def write(snapshot: Snapshot, fetch: Fetch) -> None:
        with tables.new_file(path, write_ahead=write_ahead) as connection:
            write_settings(connection, settings)
            tables.write_json(connection, OPTIONS, options)
            parts, next_row = [], 1
            for part in snapshot.parts:
                for numbers, records in live_pages(part, fetch):
                    rows = (next_row + number for number in numbers)
                    tables.insert_records(connection, zip(rows, records, strict=True))
                parts.append(LiveSegment(with_rows(part.segment, next_row), part.alive))
                next_row += len(part.segment.keys)
            empty = State(Snapshot(settings.scoring))
            write_state(connection, settings, empty, Snapshot(settings.scoring, parts), next_row)

    storage.read(write)


class SavedStorage(MemoryStorage):
    """Memory storage that starts from a saved file, and never writes to it.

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

    def _open(self, request: RequestedSettings, connection: sqlite3.Connection) -> Snapshot:
        tables.check_format(connection, self._pool.path)
        self.options = tables.read_json(connection, OPTIONS)
        self.settings = read_settings(connection, self._pool.path, request)
        scoring = self.settings.scoring
        parts = []
        for part in read_state(connection, self.settings, State(Snapshot(scoring))).snapshot.parts:
            records = part.segment.payload[RECORD].astype(object)
            if os.name == "nt":
                numbers = part.numbers()
                loaded = tables.read_records(connection, records[numbers].tolist())
                records[numbers] = np.array(loaded, dtype=object)
            segment = replace(part.segment, payload={**part.segment.payload, RECORD: records})
            parts.append(LiveSegment(segment, part.alive))
        return Snapshot(scoring, parts)

    def _fetch(self, addresses: Sequence[Address]) -> list[bytes]:
        records: list[Any] = super()._fetch(addresses)
        rows = [record for record in records if type(record) is int]
        if not rows:
            return records
        saved = self._pool.use(partial(tables.read_records, rows=rows))
        if len(rows) == len(records):
            return saved
        remaining = iter(saved)
        return [next(remaining) if type(record) is int else record for record in records]


def read_options(path: Path) -> Any:
    """The retriever's options alone."""

    def read(connection: sqlite3.Connection) -> Any:
        tables.check_format(connection, path)
        return tables.read_json(connection, OPTIONS)

    with closing(ConnectionPool(path, frozen=True)) as pool:
        return pool.use(read)
