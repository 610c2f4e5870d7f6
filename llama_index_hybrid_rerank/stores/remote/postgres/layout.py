"""The stored format: four tables, and a node's rows in them.

- `store` has one row: the settings and the totals. Writers take turns by locking it.
- `nodes` has each node's record, under a `key` that it keeps when it is replaced.
- `terms` has each node's sorted terms and its facets, under a `number` that is new at every write.
- `lists` has, for each term and each facet token, the numbers of its nodes, in ascending blocks.
  A block holds the numbers up to its `last`, and new numbers join the open block at the end.
"""

import json
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.stores.remote.facets import Facets, digest
from llama_index_hybrid_rerank.stores.remote.server import SETTINGS_KEY, ServerEntry, ServerHit

BLOCK_NODES = 128
OPEN_BLOCK = 2**63 - 1
LOWERED = "l"  # after a slot: its strings in lower case, where that changes one

_MAX_NAME_BYTES = 63  # PostgreSQL cuts longer names, and two stores would then share tables
_NAME = re.compile(r"[\w-]+")
# Prefixes of one length, so that no store's table has the name of another store's.
_PREFIXES = ("bm25_store_", "bm25_nodes_", "bm25_terms_", "bm25_lists_")


@dataclass(frozen=True)
class Tables:
    """The names of a store's tables, unquoted."""

    schema: str
    names: tuple[str, ...]

    @classmethod
    def named(cls, schema_name: str, table_name: str) -> Self:
        name = _checked_name("table_name", table_name, _MAX_NAME_BYTES - len(_PREFIXES[0]))
        schema = _checked_name("schema_name", schema_name, _MAX_NAME_BYTES)
        return cls(schema, tuple(prefix + name for prefix in _PREFIXES))

    @property
    def store(self) -> str:
        return self._quoted(0)

    @property
    def nodes(self) -> str:
        return self._quoted(1)

    @property
    def terms(self) -> str:
        return self._quoted(2)

    @property
    def lists(self) -> str:
        return self._quoted(3)

    def _quoted(self, position: int) -> str:
        return f'"{self.schema}"."{self.names[position]}"'


def _checked_name(option: str, name: str, max_bytes: int) -> str:
    """In lower case, as `PGVectorStore` takes its names."""
    if isinstance(name, str) and _NAME.fullmatch(name) and len(name.lower().encode()) <= max_bytes:
        return name.lower()
    raise ConfigurationError(
        f"{option} must be letters, digits, '_' and '-', at most {max_bytes} bytes, not {name!r}"
    )


def definition(tables: Tables) -> str:
    return f"""
        CREATE TABLE {tables.store} (
            {SETTINGS_KEY} text NOT NULL,
            only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
            nodes bigint NOT NULL DEFAULT 0,
            total_length bigint NOT NULL DEFAULT 0,
            next_number bigint NOT NULL DEFAULT 0
        );
        CREATE TABLE {tables.nodes} (
            key bigint PRIMARY KEY,
            number bigint NOT NULL,
            id_digest uuid NOT NULL UNIQUE,
            fingerprint uuid NOT NULL,
            id bytea NOT NULL,
            type bytea NOT NULL,
            content bytea NOT NULL
        );
        CREATE TABLE {tables.terms} (
            number bigint PRIMARY KEY,
            key bigint NOT NULL,
            length integer NOT NULL,
            tokens bigint[] NOT NULL,
            terms bigint[] NOT NULL,
            counts integer[] NOT NULL,
            ordered jsonb NOT NULL
        ) WITH (toast_tuple_target = 4080);
        CREATE TABLE {tables.lists} (
            term bigint NOT NULL,
            last bigint NOT NULL,
            numbers bigint[] NOT NULL,
            counts integer[] NOT NULL,
            lengths integer[] NOT NULL,
            PRIMARY KEY (term, last)
        ) WITH (fillfactor = 70, toast_tuple_target = 4080)
    """


def only_row(rows: Sequence[Any], tables: Tables) -> Any:
    """The row that a query on the `store` table gave."""
    if not rows:
        raise StoreError(
            f"PostgreSQL table {tables.store} has lost its row of settings. Drop the store's "
            f"tables ({', '.join(tables.names)}), open it anew and add the nodes again."
        )
    return rows[0]


def postings_of(block: str) -> str:
    """A query for a block's nodes, one to a row. In a select list, `unnest` stores nothing."""
    return f"""
        SELECT unnest({block}.numbers) AS number, unnest({block}.counts) AS count,
            unnest({block}.lengths) AS length
    """


def term_id(term: str) -> int:
    """64 bits of a hash, so that any string is a term, however long and in whatever encoding."""
    return _hashed(term, b"term")


def token_id(token: str) -> int:
    return _hashed(token, b"token")


def _hashed(text: str, kind: bytes) -> int:
    return int.from_bytes(blake2b(as_bytes(text), digest_size=8, person=kind).digest(), signed=True)


def id_digest(node_id: str) -> str:
    """An index cannot hold long ids themselves."""
    return digest("node", node_id, size=16)


def as_bytes(text: str) -> bytes:
    """A `text` column takes no NUL, no lone surrogate, and only the database's encoding."""
    return text.encode("utf-8", "surrogatepass")


def as_text(stored: memoryview) -> str:
    return str(stored, "utf-8", "surrogatepass")


def array(values: Iterable[float | str]) -> str:
    """Numbers or digests as one value to bind, which parses faster than a list of values."""
    return "{" + ",".join(map(str, values)) + "}"


def row_of(entry: ServerEntry) -> dict[str, Any]:
    """A node's columns in `nodes` and `terms` as JSON, less its key and number."""
    counts = Counter(sorted(map(term_id, entry.terms)))
    row = {
        "id_digest": id_digest(entry.node_id),
        "id": _base64(entry.node_id),
        "type": _base64(entry.record[TYPE_KEY]),
        "content": _base64(entry.record[CONTENT_KEY]),
        "length": len(entry.terms),
        "tokens": array(sorted(set(map(token_id, entry.facets.tokens)))),
        "terms": array(counts),
        "counts": array(counts.values()),
        "ordered": _ordered(entry.facets),
    }
    return row | {"fingerprint": digest(json.dumps(row), size=16)}


def hit_of(key: int, node_type: memoryview, content: memoryview, score: float = 0.0) -> ServerHit:
    return ServerHit(key, {TYPE_KEY: as_text(node_type), CONTENT_KEY: as_text(content)}, score)


def _ordered(facets: Facets) -> dict[str, list[str | float]]:
    slots: dict[str, list[str | float]] = {}
    for slot, value in facets.ordered:
        slots.setdefault(slot, []).append(_base64(value) if isinstance(value, str) else value)
        if isinstance(value, str):
            slots.setdefault(slot + LOWERED, []).append(_base64(value.lower()))
    return {
        slot: values
        for slot, values in slots.items()
        if not (slot.endswith(LOWERED) and values == slots[slot.removesuffix(LOWERED)])
    }


def _base64(text: str) -> str:
    return b64encode(as_bytes(text)).decode()
