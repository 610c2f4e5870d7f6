"""The insides of `PGVectorStore`: its table, its sessions and its hook into a query."""

from collections.abc import Callable
from typing import Any

from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import VectorStoreQueryResult


def table_of(store: Any) -> Any:
    """SQLAlchemy's model of the table, with `id`, `node_id`, `text` and `metadata_`."""
    store._initialize()
    return store._table_class


def session_of(store: Any) -> Any:
    store._initialize()
    return store._session()


def has_query_hook(store: Any) -> bool:
    return store._customize_query_fn is not None


def with_query_hook(store: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the store whose statements go through `change`, and then the user's own hook."""
    users_hook = store._customize_query_fn

    def customize(statement: Any, table: Any, **options: Any) -> Any:
        statement = change(statement)
        return users_hook(statement, table, **options) if users_hook else statement

    store._initialize()  # first, so that the copy shares its connections
    view = store.model_copy()
    view._customize_query_fn = customize
    return view


def read_rows_with(view: Any, node_of: Callable[[Any], BaseNode]) -> None:
    """Have a copy of the store make each hit with `node_of`, from its row."""

    def result(rows: list[Any]) -> VectorStoreQueryResult:
        nodes = list(map(node_of, rows))
        for node, row in zip(nodes, rows, strict=True):
            if row.custom_fields:  # what the user's hook selected
                node.metadata["custom_fields"] = row.custom_fields
        return VectorStoreQueryResult(
            nodes=nodes,
            similarities=[row.similarity for row in rows],
            ids=[row.node_id for row in rows],
        )

    vars(view)["_db_rows_to_query_result"] = result
