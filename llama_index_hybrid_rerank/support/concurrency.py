"""Bounded thread pools that keep the caller's context, and timeouts on top of them."""

import asyncio
import contextvars
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from llama_index_hybrid_rerank.errors import StageTimeoutError

T = TypeVar("T")

MAX_WORKERS = 64

# One pool for each level of nesting: a task that waits for its own subtasks in a full pool
# would wait for ever.
_pools: dict[int, ThreadPoolExecutor] = {}
_worker = threading.local()

_after_a_fork: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process


class CopyableLock:
    """A reentrant lock. In a pickle, a deep copy or a forked child, no other thread holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        in_each_child(self, CopyableLock._free)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["CopyableLock"], tuple[()]]:
        return type(self), ()

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):  # nobody held it, or the thread that forked
            self._lock.release()
        else:
            self._lock = threading.RLock()


def in_each_child(owner: T, action: Callable[[T], object]) -> None:
    """Call `action(owner)` in each forked child, for as long as `owner` lives."""
    _after_a_fork[owner] = action


def _after_fork() -> None:
    _pools.clear()  # a forked child inherits no threads
    for owner, action in list(_after_a_fork.items()):
        action(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def submit(function: Callable[..., T], *args: Any) -> Future[T]:
    """Start `function(*args)` in a worker thread, in a copy of the current context."""
    depth = getattr(_worker, "depth", 0)
    pool = _pools.get(depth) or _pools.setdefault(depth, _new_pool(depth))
    return pool.submit(contextvars.copy_context().run, function, *args)


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Await a blocking call without blocking the event loop."""
    return await asyncio.wrap_future(submit(function, *args))


def wait_for(call: Coroutine[Any, Any, T]) -> T:
    """Run an async call from blocking code, always on one loop, to which clients bind."""
    if (loop := _loops.get(os.getpid())) is None:
        fresh = asyncio.new_event_loop()
        if (loop := _loops.setdefault(os.getpid(), fresh)) is fresh:
            threading.Thread(target=loop.run_forever, name="hybrid-rerank-io", daemon=True).start()
        else:
            fresh.close()
    return asyncio.run_coroutine_threadsafe(call, loop).result()


def call_with_timeout(function: Callable[[], T], timeout: float | None, what: str) -> T:
    """Call `function`, and stop waiting after `timeout` seconds. Its thread runs on unheard."""
    if timeout is None:
        return function()
    future = submit(function)
    if not wait([future], timeout).done:
        future.cancel()
        raise timed_out(what, timeout)
    return future.result()


async def await_with_timeout(awaitable: Awaitable[T], timeout: float | None, what: str) -> T:
    """Await `awaitable`, and cancel it after `timeout` seconds."""
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await awaitable
    except TimeoutError:
        if timeout is not None and deadline.expired():
            raise timed_out(what, timeout) from None
        raise


def timed_out(what: str, timeout: float) -> StageTimeoutError:
    return StageTimeoutError(f"{what} timed out after {timeout:g} s")


def _new_pool(depth: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(
        MAX_WORKERS,
        thread_name_prefix=f"hybrid-rerank-{depth}",
        initializer=setattr,
        initargs=(_worker, "depth", depth + 1),
    )
