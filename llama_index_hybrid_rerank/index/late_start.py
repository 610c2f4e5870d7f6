"""Starting BM25 once its server is back, which may mean filling it, without holding queries up."""

import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from time import monotonic

from llama_index_hybrid_rerank.stores.remote.server import ServerUnavailableError
from llama_index_hybrid_rerank.support.forks import CopyableLock
from llama_index_hybrid_rerank.support.threads import spawn

PATIENCE_SECONDS = 2.0


class LateStart:
    """One attempt at a time, in a thread. Searches wait for its first seconds, and then fail."""

    def __init__(self) -> None:
        self._lock = CopyableLock()
        self._attempts: dict[int, tuple[Future[object], float]] = {}  # by process

    def finish(self, start: Callable[[], object]) -> None:
        with self._lock:
            attempt = self._attempts.get(os.getpid())
            if attempt is None or attempt[0].done():
                attempt = Future(), monotonic() + PATIENCE_SECONDS
                spawn(partial(_run, start, attempt[0]))  # it outlives this search and its deadline
                self._attempts[os.getpid()] = attempt
        outcome, deadline = attempt
        if not wait([outcome], max(0, deadline - monotonic())).done:
            raise ServerUnavailableError("BM25 is still starting, after an outage")
        outcome.result()

    def __reduce__(self) -> tuple[type["LateStart"], tuple[()]]:
        return type(self), ()


def _run(start: Callable[[], object], outcome: Future[object]) -> None:
    try:
        outcome.set_result(start())
    except Exception as error:
        outcome.set_exception(error)
