"""`PGVectorStore`, with its traps taken out.

Left alone, it pastes filter values into its SQL, keeps the old row when an id is added again,
returns too few rows from an approximate index, and cannot list its rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.compat.postgres import (
    read_rows_with,
    session_of,
    table_of,
    with_query_hook,
)
from llama_index_hybrid_rerank.filters.ids import required_ids
from llama_index_hybrid_rerank.index.backends.base import PAGE_SIZE, Listed, lives_on_a_server
from llama_index_hybrid_rerank.index.backends.rows import Row, RowBackend
from llama_index_hybrid_rerank.support.forks import in_each_child

_MAX_EF_SEARCH = 1000  # pgvector's limit
_LISTING_PAGE_SIZE = 10_000
_HAS_APPROXIMATE_INDEX = """
    select count(*) > 0 from pg_indexes
    where schemaname = :schema and tablename = :table and indexdef ~ 'USING (hnsw|ivfflat)'
"""


class PostgresBackend(RowBackend):
    survives_a_fork = True

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        # The table has no index on `node_id`, so a node is looked for under the key it last had.
        self._row_ids: dict[str, int] = {}
        self._last_row_id: int | None = None

    @property
    def name(self) -> str:
        return f"postgres {self.store.schema_name}.{self.store.table_name}"

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        from sqlalchemy import delete, func, select

        node_ids: list[str] = self.store.add(nodes, **kwargs)
        # Afterwards, so that a failed insert loses nothing.
        table = self._table
        added = table.node_id.in_(node_ids)
        newest = select(func.max(table.id)).where(added).group_by(table.node_id)
        with session_of(self.store) as session, session.begin():
            session.execute(delete(table).where(added, table.id.not_in(newest)))
        return node_ids

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        if self.store.hnsw_kwargs and not kwargs.get("hnsw_ef_search"):
            depth = max(self.store.hnsw_kwargs["hnsw_ef_search"], query.similarity_top_k)
            kwargs["hnsw_ef_search"] = min(depth, _MAX_EF_SEARCH)
        table, conditions = self._table, self._conditions(query.filters)
        if query.node_ids:
            conditions.append(table.node_id.in_(query.node_ids))
        query = replace(query, filters=None)
        result = self._query(query, conditions, kwargs, exact=False)
        # An approximate index offers a fixed number of rows, and the filter comes after that.
        if len(result.ids or ()) < query.similarity_top_k and self._has_approximate_index():
            return self._query(query, conditions, kwargs, exact=True)
        return result

    def stock_query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        # The store ignores them, and an index passes the few that its docstore has.
        return self.query(replace(query, node_ids=None), **kwargs)

    def rows(self, node_ids: Sequence[str]) -> list[Row]:
        """One statement, which reads the whole table only if a node is not where it last was."""
        from sqlalchemy import BigInteger, Text, any_, bindparam, func, select, union_all
        from sqlalchemy.dialects.postgresql import ARRAY

        table, wanted = self._table, [key for key in set(node_ids) if "\0" not in key]
        places = [place for key in wanted if (place := self._row_ids.get(key)) is not None]
        statement = anywhere = self._select().where(
            table.node_id == any_(bindparam(None, wanted, ARRAY(Text)))
        )
        if self._last_row_id is not None and len(places) == len(wanted):
            is_known = table.id == any_(bindparam(None, places, ARRAY(BigInteger)))
            near = anywhere.where(is_known | (table.id > self._last_row_id)).cte()
            found = select(func.count(near.c.node_id.distinct())).scalar_subquery()
            statement = union_all(select(near), anywhere.where(found < len(wanted)))
        with session_of(self.store) as session:
            if self._last_row_id is None:
                self._last_row_id = session.scalar(select(func.max(table.id))) or 0
            rows = session.execute(statement).all()
        newest = {row.node_id: row for row in sorted(rows, key=lambda row: row.id)}
        for key in wanted:
            if key in newest:
                self._row_ids[key] = newest[key].id
            else:
                self._row_ids.pop(key, None)
        return list(map(_row, newest.values()))

    def all_rows(self, filters: MetadataFilters | None = None) -> Iterator[Row]:
        statement = self._select().where(*self._conditions(filters))
        return map(_row, self._newest(statement, PAGE_SIZE))

    def listing(self) -> Iterator[Listed]:
        """No text or metadata is read: `xmin` is the transaction that last wrote a row."""
        from sqlalchemy import literal_column, select

        table = self._table
        stamp: Any = literal_column("hashtext(concat_ws(' ', tableoid, id, xmin))")
        row_ids, last = self._row_ids, None
        for row_id, node_id, version in self._newest(
            select(table.id, table.node_id, stamp), _LISTING_PAGE_SIZE
        ):
            row_ids[node_id], last = row_id, last or row_id
            yield Listed(node_id, version, None)
        self._last_row_id = last or 0

    def check_copyable(self) -> None:
        raise lives_on_a_server(self.store)

    @property
    def _table(self) -> Any:
        table = table_of(self.store)
        # The pooled connections are the parent's.
        in_each_child(self.store.client, lambda engine: engine.dispose(close=False))
        return table

    def _select(self) -> Any:
        from sqlalchemy import select

        table = self._table
        return select(table.id, table.node_id, table.text, table.metadata_)

    def _conditions(self, filters: MetadataFilters | None) -> list[Any]:
        from llama_index_hybrid_rerank.index.backends.postgres_filters import (
            id_conditions,
            sql_condition,
        )

        if filters is None:
            return []
        indexed = dict(sorted(self.store.indexed_metadata_keys or ()))
        table = self._table
        return [
            *id_conditions(required_ids(filters), table),
            sql_condition(filters, table.metadata_, indexed, self._any_row),
        ]

    def _any_row(self, condition: Any, order: Any) -> bool:
        from sqlalchemy import select

        # Ordered, or the planner would hope for an early find and read the table.
        statement = select(self._table.id).where(condition).order_by(order).limit(1)
        with session_of(self.store) as session:
            return session.scalar(statement) is not None

    def _query(
        self, query: VectorStoreQuery, conditions: list[Any], kwargs: dict[str, Any], *, exact: bool
    ) -> VectorStoreQueryResult:
        """The store's own query, on a copy of the store whose hook adds our conditions."""

        def customize(statement: Any) -> Any:
            if exact and "distance" in statement.selected_columns:
                # No index serves this expression.
                statement = statement.order_by(None).order_by(
                    statement.selected_columns.distance + 0
                )
            return statement.where(*conditions)

        view = with_query_hook(self.store, customize)
        read_rows_with(
            view, lambda hit: self.node_of(Row(hit.node_id, hit.metadata or {}, hit.text))
        )
        result: VectorStoreQueryResult = view.query(query, **kwargs)
        return result

    def _has_approximate_index(self) -> bool:
        from sqlalchemy import text

        names = {"schema": self.store.schema_name, "table": self._table.__tablename__}
        with session_of(self.store) as session:
            return bool(session.scalar(text(_HAS_APPROXIMATE_INDEX), names))

    def _newest(self, statement: Any, size: int) -> Iterator[Any]:
        """Each node's newest row, because a table may hold older ones under the same node id."""
        table = self._table
        statement = page = statement.order_by(table.id.desc()).limit(size)
        seen: set[str] = set()
        while True:
            with session_of(self.store) as session:
                rows = session.connection().execute(statement).all()
            for row in rows:
                if (node_id := row[1]) not in seen and node_id is not None:
                    seen.add(node_id)
                    yield row
            if len(rows) < size:
                return
            statement = page.where(table.id < rows[-1].id)


def _row(row: Any) -> Row:
    return Row(row.node_id, row.metadata_ or {}, row.text)
