"""`PGVectorStore`, with its traps taken out.

Left alone, it pastes filter values into its SQL, keeps the old row when an id is added again,
returns too few rows from an approximate index, and cannot list its rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY
from llama_index_hybrid_rerank.compat.postgres import session_of, table_of, with_query_hook
from llama_index_hybrid_rerank.index.backends.base import (
    PAGE_SIZE,
    VectorBackend,
    lives_on_a_server,
)

_MAX_EF_SEARCH = 1000  # pgvector's limit
_HAS_APPROXIMATE_INDEX = """
    select count(*) > 0 from pg_indexes
    where schemaname = :schema and tablename = :table and indexdef ~ 'USING (hnsw|ivfflat)'
"""


class PostgresBackend(VectorBackend):
    store: Any

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        from sqlalchemy import delete, func, select

        node_ids: list[str] = self.store.add(nodes, **kwargs)
        # Afterwards, so that a failed insert loses nothing.
        table = table_of(self.store)
        added = table.node_id.in_(node_ids)
        newest = select(func.max(table.id)).where(added).group_by(table.node_id)
        with session_of(self.store) as session, session.begin():
            session.execute(delete(table).where(added, table.id.not_in(newest)))
        return node_ids

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        if self.store.hnsw_kwargs and not kwargs.get("hnsw_ef_search"):
            depth = max(self.store.hnsw_kwargs["hnsw_ef_search"], query.similarity_top_k)
            kwargs["hnsw_ef_search"] = min(depth, _MAX_EF_SEARCH)
        result = self._query(query, kwargs, exact=False)
        # An approximate index offers a fixed number of rows, and the filter comes after that.
        if len(result.ids or ()) < query.similarity_top_k and self._has_approximate_index():
            return self._query(query, kwargs, exact=True)
        return result

    def fetch(
        self, node_ids: Sequence[str], filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return list(self._nodes(table_of(self.store).node_id.in_(node_ids))) if node_ids else []

    def iter_nodes(self, filters: MetadataFilters | None = None) -> Iterator[BaseNode]:
        return self._nodes(*self._conditions(filters))

    def check_copyable(self) -> None:
        raise lives_on_a_server(self.store)

    def _conditions(self, filters: MetadataFilters | None) -> list[Any]:
        from llama_index_hybrid_rerank.index.backends.postgres_filters import sql_condition

        return [] if filters is None else [sql_condition(filters, table_of(self.store).metadata_)]

    def _query(
        self, query: VectorStoreQuery, kwargs: dict[str, Any], *, exact: bool
    ) -> VectorStoreQueryResult:
        """The store's own query, on a copy of the store whose hook adds our conditions."""
        conditions = self._conditions(query.filters)
        if query.node_ids:
            conditions.append(table_of(self.store).node_id.in_(query.node_ids))

        def customize(statement: Any) -> Any:
            if exact and "distance" in statement.selected_columns:
                # No index serves this expression.
                statement = statement.order_by(None).order_by(
                    statement.selected_columns.distance + 0
                )
            return statement.where(*conditions)

        view = with_query_hook(self.store, customize)
        result: VectorStoreQueryResult = view.query(replace(query, filters=None), **kwargs)
        return result

    def _has_approximate_index(self) -> bool:
        from sqlalchemy import text

        names = {"schema": self.store.schema_name, "table": table_of(self.store).__tablename__}
        with session_of(self.store) as session:
            return bool(session.scalar(text(_HAS_APPROXIMATE_INDEX), names))

    def _nodes(self, *conditions: Any) -> Iterator[BaseNode]:
        """Newest first, because a table may hold older rows under the same node id."""
        from sqlalchemy import select

        table = table_of(self.store)
        columns = table.id, table.node_id, table.text, table.metadata_
        statement = page = (
            select(*columns).where(*conditions).order_by(table.id.desc()).limit(PAGE_SIZE)
        )
        seen: set[str] = set()
        while True:
            with session_of(self.store) as session:
                rows = session.execute(statement).all()
            for row in rows:
                if row.node_id not in seen:
                    seen.add(row.node_id)
                    yield _node_of(row)
            if len(rows) < PAGE_SIZE:
                return
            statement = page.where(table.id < rows[-1].id)


def _node_of(row: Any) -> BaseNode:
    metadata = row.metadata_ or {}
    if CONTENT_KEY in metadata:
        return metadata_dict_to_node(metadata, row.text)
    return TextNode(id_=row.node_id, text=row.text, metadata=metadata)
