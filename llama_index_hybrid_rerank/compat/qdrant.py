"""The insides of `QdrantVectorStore` and of Qdrant's client."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.compat.indexes import is_named

_local_locks: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


def is_qdrant_store(store: object) -> bool:
    return is_named(store, "QdrantVectorStore")


def has_only_async_client(store: Any) -> bool:
    """Whether this is a Qdrant store that was given `aclient` and no `client`."""
    return is_qdrant_store(store) and store.client is None


def has_seen_its_collection(store: Any) -> bool:
    return bool(store._collection_initialized)


def qdrant_filter(store: Any, filters: MetadataFilters) -> Any:
    """The filter that the store would send with a query."""
    return store._build_subfilter(filters)


def is_in_memory(client: Any) -> bool:
    return _is_local(client) and not client._client.persistent


def client_lock(client: Any) -> AbstractContextManager[Any]:
    """A lock for a Qdrant client in local mode, which is not thread-safe. None for a server."""
    return (
        _local_locks.setdefault(client, threading.RLock()) if _is_local(client) else nullcontext()
    )


def _is_local(client: Any) -> bool:
    return is_named(getattr(client, "_client", None), "QdrantLocal")
