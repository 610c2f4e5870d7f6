"""For each node in a live file, the stamp that it had in the vector store it was copied from.

With them a restart reads only what differs. They are a cache, in a table that a file may lack. A
stamp belongs to a row, and rows are never used again, so any later write of the node voids it.
"""

import sqlite3
from collections.abc import Mapping
from zlib import crc32

from llama_index_hybrid_rerank.bm25 import IndexSnapshot
from llama_index_hybrid_rerank.stores.embedded.node_codec import RECORD

# A new name whenever stamps, or the nodes that they stand for, are made in another way.
_TABLE = "stamps_v1"
_SCHEMA = (
    f"CREATE TABLE IF NOT EXISTS {_TABLE} "
    "(row INTEGER PRIMARY KEY, source INTEGER NOT NULL, stamp INTEGER NOT NULL)",
    f"CREATE TRIGGER IF NOT EXISTS {_TABLE}_void AFTER DELETE ON nodes "
    f"BEGIN DELETE FROM {_TABLE} WHERE row = old.row; END",
)


def read_stamps(
    connection: sqlite3.Connection, snapshot: IndexSnapshot, source: str
) -> dict[str, int]:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_TABLE,)).fetchall():
        return {}
    query = f"SELECT row, stamp FROM {_TABLE} WHERE source = ?"
    by_row = dict(connection.execute(query, (_number(source),)))
    return {
        part.segment.keys[number]: by_row[row]
        for part in snapshot.parts
        for number, row in enumerate(part.segment.payload[RECORD].tolist())
        if row in by_row
    }


def write_stamps(
    connection: sqlite3.Connection, snapshot: IndexSnapshot, source: str, stamps: Mapping[str, int]
) -> None:
    for statement in _SCHEMA:
        connection.execute(statement)
    connection.executemany(
        f"REPLACE INTO {_TABLE} VALUES (?, ?, ?)",
        (
            (segment.payload[RECORD].item(number), _number(source), stamps[segment.keys[number]])
            for segment, number in snapshot.locate(stamps)
        ),
    )


def _number(source: str) -> int:
    return crc32(source.encode(errors="surrogatepass"))
