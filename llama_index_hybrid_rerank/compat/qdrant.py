"""The insides of `QdrantVectorStore` and of Qdrant's client."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

_local_locks: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


def client_lock(client: Any) -> AbstractContextManager[Any]:
    """A lock for a Qdrant client in local mode, which is not thread-safe. None for a server."""
    if type(getattr(client, "_client", None)).__name__ != "QdrantLocal":
        return nullcontext()
    return _local_locks.setdefault(client, threading.RLock())
