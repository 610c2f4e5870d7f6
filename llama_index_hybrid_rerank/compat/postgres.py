"""The insides of `PGVectorStore`: its table, its sessions and its hook into a query."""

from collections.abc import Callable
from typing import Any

from llama_index_hybrid_rerank.compat.indexes import is_named


def is_postgres_store(store: object) -> bool:
    return is_named(store, "PGVectorStore")


def table_of(store: Any) -> Any:
    """SQLAlchemy's model of the table, with `id`, `node_id`, `text` and `metadata_`."""
    store._initialize()
    return store._table_class


def session_of(store: Any) -> Any:
    store._initialize()
    return store._session()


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
