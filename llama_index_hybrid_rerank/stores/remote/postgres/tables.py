"""What a store asks of PostgreSQL, each as a transaction."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from llama_index.core.utils import iter_batch

from llama_index_hybrid_rerank.bm25 import Scoring
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.stores.remote.facet_filters import FacetSyntax
from llama_index_hybrid_rerank.stores.remote.postgres.connection import Database, Transaction
from llama_index_hybrid_rerank.stores.remote.postgres.layout import (
    Tables,
    array,
    as_text,
    definition,
    hit_of,
    id_digest,
    only_row,
    row_of,
)
from llama_index_hybrid_rerank.stores.remote.postgres.search import Search, members
from llama_index_hybrid_rerank.stores.remote.postgres.syntax import PostgresSyntax, Where
from llama_index_hybrid_rerank.stores.remote.postgres.writing import Row, Writer
from llama_index_hybrid_rerank.stores.remote.server import (
    PAGE_NODES,
    SETTINGS_KEY,
    Indexer,
    Key,
    ServerEntry,
    ServerHit,
    StoredSettings,
    in_requests,
)

_PAGE_IDS = 5000
_RECORD = "key, type, content"
# One for all stores, since two of them may be about to make the same schema.
_CREATION_LOCK = int.from_bytes(b"hybridbm")


class PostgresTables:
    def __init__(self, url_or_engine: Any, tables: Tables, scoring: Callable[[], Scoring]) -> None:
        self.name = f"PostgreSQL table {f'{tables.schema}.{tables.names[0]}'!r}"
        self._syntax = PostgresSyntax(tables)
        self.syntax: FacetSyntax[Where] = self._syntax
        self._database = Database(url_or_engine, self.name)
        self._tables = tables
        self._scoring = scoring

    def read_settings(self) -> str | None:
        return self._database.read(self._settings)

    def create(self, settings: StoredSettings) -> None:
        def work(transaction: Transaction) -> None:
            run, tables = transaction.run, self._tables
            run("SELECT pg_advisory_xact_lock(%(lock)s)", lock=_CREATION_LOCK)
            if self._settings(transaction) is not None:
                return
            # IF NOT EXISTS would ask for the right to make schemas even where there is one.
            if not run("SELECT 1 FROM pg_namespace WHERE nspname = %(name)s", name=tables.schema):
                run(f'CREATE SCHEMA "{tables.schema}"')
            run(definition(tables))
            run(f"INSERT INTO {tables.store} VALUES (%(text)s)", text=_as_ascii(settings))

        self._database.write(work)

    def write(self, entries: Sequence[ServerEntry], indexer: Indexer) -> None:
        batches = _batches(entries)
        self._change(lambda writer: writer.put(batches))

    def remove(self, pages: Iterator[list[Key]], indexer: Indexer) -> None:
        # Read first: a writer that waits for a second connection could exhaust the pool.
        if keys := [key for page in pages for key in page]:
            self._change(lambda writer: writer.remove(keys))

    def clear(self) -> None:
        self._change(Writer.clear)

    def rebuild(self, indexer: Indexer) -> None:
        def rewrite(after: int, transaction: Transaction) -> int | None:
            writer = Writer(transaction, self._tables)  # first, so that the page cannot go stale
            rows = self._page(_RECORD, PAGE_NODES, after, transaction)
            writer.put(_batches([indexer.entry(hit_of(*row).node) for row in rows]))
            return rows[-1].key if rows else None

        after: int | None = -1
        while after is not None:
            after = self._database.write(partial(rewrite, after))
        self._change(lambda writer: writer.set_settings(_as_ascii(indexer.settings)))

    def count(self) -> int:
        rows = self._read(f"SELECT nodes FROM {self._tables.store}")
        return int(only_row(rows, self._tables).nodes)

    def mean_length(self) -> float:
        rows = self._read(f"SELECT nodes, total_length FROM {self._tables.store}")
        nodes, total_length = only_row(rows, self._tables)
        return float(total_length / max(nodes, 1))

    def fetch(self, node_ids: Sequence[str]) -> list[ServerHit]:
        return self._records("id_digest = ANY(%(among)s::uuid[])", array(map(id_digest, node_ids)))

    def scan(self, condition: Where | None) -> Iterator[list[ServerHit]]:
        if condition is None:
            for rows in self._pages(_RECORD, PAGE_NODES):
                yield [hit_of(*row) for row in rows]
        else:
            for keys in iter_batch(self._keys_passing(condition), PAGE_NODES):
                yield self._records("key = ANY(%(among)s::bigint[])", array(keys))

    def ids(self) -> Iterator[str]:
        for rows in self._pages("key, id", _PAGE_IDS):
            yield from (as_text(node_id) for _, node_id in rows)

    def best(
        self, terms: Mapping[str, int], condition: Where | None, limit: int, skip: Sequence[Key]
    ) -> list[ServerHit]:
        if skip:
            condition = self._syntax.all_of(
                [*filter(None, [condition]), self._syntax.none_with_key(skip)]
            )
        scoring = self._scoring()
        return self._database.read(
            lambda reading: Search(reading, self._tables, scoring, terms, condition, limit).best()
        )

    def close(self) -> None:
        self._database.close()

    def _settings(self, transaction: Transaction) -> str | None:
        tables = self._tables
        found = transaction.run(
            """
            SELECT relname, EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = pg_class.oid AND attname = %(column)s
            )
            FROM pg_class
            WHERE relname = ANY(%(names)s::name[])
                AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = %(schema)s)
            """,
            column=SETTINGS_KEY,
            names=list(tables.names),
            schema=tables.schema,
        )
        if not found:
            return None
        if (tables.names[0], True) not in found:
            raise ConfigurationError(
                f"PostgreSQL table '{tables.schema}.{found[0].relname}' exists but is not part of "
                "a PostgresBM25Store. Choose another table_name."
            )
        rows = transaction.run(f"SELECT {SETTINGS_KEY} FROM {tables.store}")
        return str(only_row(rows, tables)[0])

    def _keys_passing(self, condition: Where) -> list[int]:
        test, values = condition.bound()
        if condition.covers:
            test += f" AND number = ANY(ARRAY({members(self._tables)}))"
            values["cover"] = array(condition.covers[0])
        rows = self._read(f"SELECT key FROM {self._tables.terms} AS node WHERE {test}", **values)
        return [key for (key,) in rows]

    def _records(self, test: str, among: str) -> list[ServerHit]:
        rows = self._read(f"SELECT {_RECORD} FROM {self._tables.nodes} WHERE {test}", among=among)
        return [hit_of(*row) for row in rows]

    def _pages(self, columns: str, size: int) -> Iterator[list[Any]]:
        """No transaction stays open while the caller works on a page."""
        after = -1
        while rows := self._database.read(partial(self._page, columns, size, after)):
            yield rows
            after = rows[-1].key

    def _page(self, columns: str, size: int, after: int, transaction: Transaction) -> list[Any]:
        return transaction.run(
            f"""
            SELECT {columns} FROM {self._tables.nodes} WHERE key > %(after)s
            ORDER BY key LIMIT %(size)s
            """,
            after=after,
            size=size,
        )

    def _read(self, statement: str, **values: Any) -> list[Any]:
        return self._database.read(lambda transaction: transaction.run(statement, **values))

    def _change(self, change: Callable[[Writer], None]) -> None:
        self._database.write(lambda transaction: change(Writer(transaction, self._tables)))


def _batches(entries: Sequence[ServerEntry]) -> list[list[Row]]:
    return [[row_of(entry) for entry in batch] for batch in in_requests(entries)]


def _as_ascii(settings: StoredSettings) -> str:
    """Whatever the database's encoding, it holds this."""
    return json.dumps(settings.model_dump(mode="json"))
