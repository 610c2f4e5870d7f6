"""The SQLite file: node records by row, and named blobs. Everything in it has a checksum."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.embedded.connections import DamageError, connect, explain
from llama_index_hybrid_rerank.stores.embedded.node_codec import PAGE_SIZE, dump_json, load_json
from llama_index_hybrid_rerank.support.files import check_format_version, replacing

APPLICATION_ID = int.from_bytes(b"BM25", "big")
FORMAT_VERSION = 1
MANIFEST, SETTINGS, OPTIONS = "manifest", "settings", "options"  # names of blobs
# A larger file opens without a full read; each of its nodes is checked when it is fetched.
FULL_CHECK_BYTES = 1 << 23

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE nodes (row INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, record BLOB NOT NULL);
CREATE TABLE blobs (name TEXT PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL);
"""
_COLUMNS = {"nodes": ["row", "checksum", "record"], "blobs": ["name", "checksum", "data"]}


@contextmanager
def new_file(path: Path, *, write_ahead: bool) -> Iterator[sqlite3.Connection]:
    """Fill a file beside `path`, and move it there in one step once it is safely on disk."""
    try:
        with replacing(path) as draft, closing(connect(draft, "mode=rwc")) as connection:
            connection.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {_SCHEMA}")
            yield connection
            connection.commit()
            if write_ahead:
                connection.execute("PRAGMA journal_mode = WAL")
    except (OSError, sqlite3.Error) as error:
        raise explain(path, error) from error


def check_format(connection: sqlite3.Connection, path: Path) -> None:
    """Refuse a file that is not ours, is from a later release, or is visibly damaged."""

    def pragma(name: str) -> Any:
        return connection.execute(f"PRAGMA {name}").fetchall()[0][0]

    if not pragma("page_count"):
        raise DamageError("the file is empty")
    if pragma("application_id") != APPLICATION_ID:
        raise StoreError(f"{path} is another program's SQLite database, not a BM25 store.")
    check_format_version(path, pragma("user_version"), FORMAT_VERSION, StoreError)
    for table, columns in _COLUMNS.items():
        if [row[1] for row in connection.execute(f"PRAGMA table_info({table})")] != columns:
            raise DamageError(f"its table of {table} is missing or altered")
    if pragma("page_count") * pragma("page_size") <= FULL_CHECK_BYTES:
        if pragma("quick_check(1)") != "ok":
            raise DamageError("SQLite's own check failed")
        held = _checked(connection.execute("SELECT row, checksum, record FROM nodes").fetchall())
        if len(held) != sum(line["alive"] for line in read_json(connection, MANIFEST)["segments"]):
            raise DamageError("it does not hold the nodes that it lists")


def read_blob(connection: sqlite3.Connection, name: str) -> bytes:
    query = "SELECT rowid, checksum FROM blobs WHERE name = ? AND typeof(data) = 'blob'"
    for rowid, checksum in connection.execute(query, (name,)).fetchall():
        with connection.blobopen("blobs", "data", rowid, readonly=True) as blob:
            data = blob.read()  # one copy, where a SELECT makes two
        if crc32(data) == checksum:
            return data
    raise DamageError(f"its part {name!r} is missing or fails its checksum")


def peek_blob(connection: sqlite3.Connection, name: str) -> object:
    """A small blob, unchecked: enough to tell whether it has changed."""
    return connection.execute("SELECT data FROM blobs WHERE name = ?", (name,)).fetchall()


def write_blob(connection: sqlite3.Connection, name: str, data: bytes | memoryview) -> None:
    connection.execute("REPLACE INTO blobs VALUES (?, ?, ?)", (name, crc32(data), data))


def delete_blobs(connection: sqlite3.Connection, prefix: str) -> None:
    connection.execute("DELETE FROM blobs WHERE name >= ? AND name < ?", (prefix, prefix + "~"))


def read_json(connection: sqlite3.Connection, name: str) -> Any:
    return load_json(read_blob(connection, name))


def write_json(connection: sqlite3.Connection, name: str, value: Any) -> None:
    write_blob(connection, name, dump_json(value))


def read_records(connection: sqlite3.Connection, rows: Sequence[int]) -> list[bytes]:
    found: dict[int, bytes] = {}
    for start in range(0, len(rows), PAGE_SIZE):
        page = rows[start : start + PAGE_SIZE]
        marks = ",".join("?" * len(page))
        query = f"SELECT row, checksum, record FROM nodes WHERE row IN ({marks})"
        found |= _checked(connection.execute(query, page).fetchall())
    try:
        return [found[row] for row in rows]
    except KeyError as error:
        raise DamageError(f"the node in row {error} is missing") from None


def insert_records(connection: sqlite3.Connection, rows: Iterable[tuple[int, bytes]]) -> None:
    connection.executemany(
        "INSERT INTO nodes VALUES (?, ?, ?)",
        ((row, crc32(record, row), record) for row, record in rows),
    )


def delete_records(connection: sqlite3.Connection, rows: Iterable[int]) -> None:
    connection.executemany("DELETE FROM nodes WHERE row = ?", ((row,) for row in rows))


def _checked(rows: Iterable[tuple[int, int, bytes]]) -> dict[int, bytes]:
    """A checksum starts from the row, so that an intact record in the wrong place fails too."""
    records = {}
    for row, checksum, record in rows:
        if type(record) is not bytes or crc32(record, row) != checksum:
            raise DamageError(f"the node in row {row} fails its checksum")
        records[row] = record
    return records
