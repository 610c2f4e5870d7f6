"""The insides of `LanceDBVectorStore` and of LanceDB's table."""

from typing import Any


def table_name(store: Any) -> str:
    return str(store._table_name)


def opened_table(store: Any) -> Any | None:
    """The store's table, even if another process made it later. None while there is none.

    Left alone, the store would never see such a table, and its first `add` would overwrite it.
    """
    if store._table is None and store._table_exists():
        store._table = store.client.open_table(store._table_name)
    return store._table


def is_pinned(table: Any) -> bool:
    """Whether its user has checked out one version of the table."""
    return getattr(table, "_checkout_version", None) is not None
