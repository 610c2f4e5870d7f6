"""The insides of `QdrantVectorStore` and of Qdrant's client."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from llama_index.core.vector_stores.types import MetadataFilters, VectorStoreQueryResult

from llama_index_hybrid_rerank.compat.indexes import is_named
from llama_index_hybrid_rerank.support.forks import CopyableLock
from llama_index_hybrid_rerank.support.io_loop import on_io_loop

# What the store finds out about its collection as it is used.
_LEARNED = (
    *("_collection_initialized", "_legacy_vector_format", "_sparse_doc_fn", "_sparse_query_fn"),
    *("dense_vector_name", "sparse_vector_name"),
)

_local_locks: WeakKeyDictionary[Any, CopyableLock] = WeakKeyDictionary()
_first_used_in: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_clones: WeakKeyDictionary[Any, dict[int, Any]] = WeakKeyDictionary()  # by process


def has_only_async_client(store: Any) -> bool:
    """Whether this is a Qdrant store that was given `aclient` and no `client`."""
    return is_named(store, "QdrantVectorStore") and store.client is None


def client_of(store: Any) -> Any:
    return store._aclient if store.client is None else store.client


def usable_client(client: Any) -> Any:
    """A blocking client for any thread of this process, from a blocking or an async one.

    Connections belong to one process, and an async client's to one event loop. Where they may be
    another's, the client is made again from its options.
    """
    is_async, process = is_named(client, "AsyncQdrantClient"), os.getpid()
    if not is_local(client) and (is_async or _first_used_in.setdefault(client, process) != process):
        clones = _clones.setdefault(client, {})
        client = clones.get(process) or clones.setdefault(process, _clone(client))
    return _Blocking(client) if is_async else client


@contextmanager
def working_copy(store: Any, parse: Callable[[list[Any]], VectorStoreQueryResult]) -> Iterator[Any]:
    """A copy of the store that has a usable client, and hands the points it finds to `parse`."""
    view = store.model_copy()
    view._client = usable_client(client_of(store))
    vars(view)["parse_to_query_result"] = parse
    before = {name: getattr(view, name, None) for name in _LEARNED}
    try:
        if view._legacy_vector_format is None and store.client is None and _exists(view):
            view._collection_initialized = True  # as the constructor does with a blocking client
            view._detect_vector_format(view.collection_name)
        yield view
    finally:
        for name, value in before.items():
            if (now := getattr(view, name, None)) is not value:
                setattr(store, name, now)


def has_seen_its_collection(store: Any) -> bool:
    return bool(store._collection_initialized)


def qdrant_filter(store: Any, filters: MetadataFilters) -> Any:
    """The filter that the store would send with a query."""
    return store._build_subfilter(filters)


def is_local(client: Any) -> bool:
    inner = getattr(client, "_client", None)
    return is_named(inner, "QdrantLocal") or is_named(inner, "AsyncQdrantLocal")


def is_in_memory(client: Any) -> bool:
    return is_local(client) and not client._client.persistent


def client_lock(client: Any) -> AbstractContextManager[Any]:
    """A lock for a Qdrant client in local mode, which is not thread-safe. None for a server."""
    if not is_local(client):
        return nullcontext()
    return _local_locks.get(client) or _local_locks.setdefault(client, CopyableLock())


def _exists(store: Any) -> bool:
    return bool(store._collection_initialized or store._collection_exists(store.collection_name))


def _clone(client: Any) -> Any:
    from qdrant_client import AsyncQdrantClient, QdrantClient

    options = {**client.init_options, "check_compatibility": False}
    return (AsyncQdrantClient if isinstance(client, AsyncQdrantClient) else QdrantClient)(**options)


class _Blocking:
    """An async client's methods as blocking ones."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.client, name)

        async def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return lambda *args, **kwargs: on_io_loop(call(*args, **kwargs)).result()
