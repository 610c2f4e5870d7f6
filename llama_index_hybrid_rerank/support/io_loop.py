"""One event loop in the background of each process, for async clients, which bind to a loop."""

import asyncio
import os
import socket
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from llama_index_hybrid_rerank.support.calls import in_thread

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, *args: Any, **options: Any) -> Any:
        """Not in the default executor, which ends with `main`."""
        return await in_thread(self, partial(socket.getaddrinfo, *args, **options))


def on_io_loop(call: Coroutine[Any, Any, T]) -> Future[T]:
    """Start `call` there, in a copy of the caller's context. Cancelling the future cancels it."""
    if (loop := _loops.get(os.getpid())) is None:
        fresh = _Loop()
        threading.Thread(target=fresh.run_forever, name="hybrid-rerank-io", daemon=True).start()
        if (loop := _loops.setdefault(os.getpid(), fresh)) is not fresh:
            fresh.call_soon_threadsafe(fresh.stop)
    return asyncio.run_coroutine_threadsafe(call, loop)
