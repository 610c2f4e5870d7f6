"""Changes to a store's rows, each of which keeps the four tables in agreement."""

import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.utils import iter_batch

from llama_index_hybrid_rerank.stores.remote.postgres.connection import Transaction
from llama_index_hybrid_rerank.stores.remote.postgres.layout import (
    BLOCK_NODES,
    OPEN_BLOCK,
    Tables,
    array,
    only_row,
    postings_of,
)
from llama_index_hybrid_rerank.stores.remote.server import SETTINGS_KEY, Key

Row = dict[str, Any]

_KEYS_PER_STATEMENT = 5000


class Writer:
    """Holds the store's lock until the transaction ends.

    Nearly any two nodes share a word, so writers would wait for each other's blocks in any case.
    With one lock, taken first, they cannot deadlock. Searches never wait for it.
    """

    def __init__(self, transaction: Transaction, tables: Tables) -> None:
        self._run = transaction.run
        self._tables = tables
        rows = self._run(f"SELECT next_number FROM {tables.store} FOR UPDATE")
        self._next_number: int = only_row(rows, tables).next_number

    def put(self, batches: Sequence[Sequence[Row]]) -> None:
        """Insert or replace nodes with distinct ids. One that is stored as given is left alone."""
        first = self._next_number
        replaced: list[Key] = []
        changed = [self._numbered(batch, replaced) for batch in batches]
        self.remove(replaced)
        for rows in filter(None, changed):
            self._insert(rows)
        if self._next_number > first:
            self._list_from(first)

    def remove(self, keys: Sequence[Key]) -> None:
        for batch in iter_batch(keys, _KEYS_PER_STATEMENT):
            gone = self._run(
                f"""
                DELETE FROM {self._tables.nodes} WHERE key = ANY(%(keys)s::bigint[])
                RETURNING number
                """,
                keys=array(batch),
            )
            if gone:
                self._unlist([number for (number,) in gone])

    def clear(self) -> None:
        # TRUNCATE would block searches, and show empty tables to one that had begun.
        tables = self._tables
        self._run(
            f"""
            DELETE FROM {tables.nodes}; DELETE FROM {tables.terms}; DELETE FROM {tables.lists};
            UPDATE {tables.store} SET nodes = 0, total_length = 0
            """
        )

    def set_settings(self, text: str) -> None:
        self._run(f"UPDATE {self._tables.store} SET {SETTINGS_KEY} = %(text)s", text=text)

    def _numbered(self, rows: Sequence[Row], replaced: list[Key]) -> list[Row]:
        """The rows that differ from the stored ones, whose keys are added to `replaced`."""
        stored = self._run(
            f"""
            SELECT encode(uuid_send(id_digest), 'hex'), encode(uuid_send(fingerprint), 'hex'), key
            FROM {self._tables.nodes} WHERE id_digest = ANY(%(digests)s::uuid[])
            """,
            digests=array(row["id_digest"] for row in rows),
        )
        held = {id_digest: (fingerprint, key) for id_digest, fingerprint, key in stored}
        numbered = []
        for row in rows:
            fingerprint, key = held.get(row["id_digest"], (None, self._next_number))
            if fingerprint == row["fingerprint"]:
                continue
            if fingerprint is not None:
                replaced.append(key)
            numbered.append(row | {"key": key, "number": self._next_number})
            self._next_number += 1
        return numbered

    def _insert(self, rows: Sequence[Row]) -> None:
        self._run(
            f"""
            WITH given AS (
                SELECT * FROM json_to_recordset(%(rows)s::json) AS given(
                    key bigint, number bigint, id_digest uuid, fingerprint uuid, id text,
                    type text, content text, length integer, tokens bigint[], terms bigint[],
                    counts integer[], ordered jsonb
                )
            ), records AS (
                INSERT INTO {self._tables.nodes}
                SELECT key, number, id_digest, fingerprint, decode(id, 'base64'),
                    decode(type, 'base64'), decode(content, 'base64')
                FROM given
            )
            INSERT INTO {self._tables.terms}
            SELECT number, key, length, tokens, terms, counts, ordered FROM given
            """,
            rows=json.dumps(rows),
        )

    def _list_from(self, first: int) -> None:
        """Append the nodes numbered from `first` to their lists, and count them."""
        tables = self._tables
        self._run(
            f"""
            WITH added AS (
                SELECT term, array_agg(number ORDER BY number) AS numbers,
                    array_agg(coalesce(count, 0) ORDER BY number) AS counts,
                    array_agg(length ORDER BY number) AS lengths
                FROM (
                    SELECT number, length, unnest(terms || tokens) AS term, unnest(counts) AS count
                    FROM {tables.terms} WHERE number >= %(first)s
                ) AS postings
                GROUP BY term
            ), joined AS (
                SELECT added.term, block.numbers || added.numbers AS numbers,
                    block.counts || added.counts AS counts,
                    block.lengths || added.lengths AS lengths
                FROM added LEFT JOIN LATERAL (
                    SELECT * FROM {tables.lists} WHERE term = added.term AND last = %(open)s
                    OFFSET 0
                ) AS block ON true
                OFFSET 0
            )
            INSERT INTO {tables.lists}
            SELECT term,
                CASE WHEN stop < cardinality(numbers) THEN numbers[stop] ELSE %(open)s END,
                numbers[stop - %(size)s + 1 : stop], counts[stop - %(size)s + 1 : stop],
                lengths[stop - %(size)s + 1 : stop]
            FROM (
                SELECT *,
                    generate_series(%(size)s, cardinality(numbers) + %(size)s - 1, %(size)s) AS stop
                FROM joined
            ) AS blocks
            ON CONFLICT (term, last) DO UPDATE
            SET numbers = excluded.numbers, counts = excluded.counts, lengths = excluded.lengths;

            UPDATE {tables.store} SET next_number = %(next)s, nodes = nodes + %(next)s - %(first)s,
                total_length = total_length
                    + (SELECT sum(length) FROM {tables.terms} WHERE number >= %(first)s)
            """,
            first=first,
            next=self._next_number,
            open=OPEN_BLOCK,
            size=BLOCK_NODES,
        )

    def _unlist(self, numbers: Sequence[int]) -> None:
        """Take nodes out of `terms`, their lists and the totals."""
        tables = self._tables
        self._run(
            f"""
            WITH gone AS (
                DELETE FROM {tables.terms} WHERE number = ANY(%(numbers)s::bigint[])
                RETURNING number, length, terms || tokens AS terms
            ), touched AS (
                SELECT term, array_agg(number) AS numbers, (
                    SELECT last FROM {tables.lists} WHERE term = postings.term AND last >= number
                    ORDER BY last LIMIT 1
                ) AS last
                FROM (SELECT number, unnest(terms) AS term FROM gone) AS postings
                GROUP BY 1, 3
            ), remaining AS (
                SELECT block.ctid AS place, block.term, block.last, kept.*
                FROM touched, LATERAL (
                    SELECT ctid, * FROM {tables.lists}
                    WHERE term = touched.term AND last = touched.last OFFSET 0
                ) AS block, LATERAL (
                    SELECT array_agg(number) AS numbers, array_agg(count) AS counts,
                        array_agg(length) AS lengths
                    FROM ({postings_of("block")}) AS postings
                    WHERE number <> ALL(touched.numbers)
                ) AS kept
            ), emptied AS (
                DELETE FROM {tables.lists}
                WHERE ctid = ANY(ARRAY(SELECT place FROM remaining WHERE numbers IS NULL))
            ), shortened AS (
                INSERT INTO {tables.lists}
                SELECT term, last, numbers, counts, lengths FROM remaining WHERE numbers IS NOT NULL
                ON CONFLICT (term, last) DO UPDATE
                SET numbers = excluded.numbers, counts = excluded.counts, lengths = excluded.lengths
            )
            UPDATE {tables.store} SET nodes = nodes - (SELECT count(*) FROM gone),
                total_length = total_length - (SELECT coalesce(sum(length), 0) FROM gone)
            """,
            numbers=array(numbers),
        )
