"""Daemon threads, started on demand and reused.

Not a `ThreadPoolExecutor`, which holds up the exit and takes no work once `main` has returned.
"""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from llama_index_hybrid_rerank.support.forks import in_each_child

Job = Callable[[], object]

IDLE_SECONDS = 10.0
EXIT_SECONDS = 2.0

_idle: list[SimpleQueue[Job]] = []  # a stack, so that threads that are not needed stay idle and end
_busy: set[SimpleQueue[Job]] = set()


def spawn(job: Job) -> None:
    """Start `job`, which must not raise. Nothing here bounds the threads: a bulkhead does."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="hybrid-rerank", daemon=True).start()
    _busy.add(inbox)
    inbox.put(job)


def _work(inbox: SimpleQueue[Job]) -> None:
    while True:
        try:
            inbox.get(timeout=IDLE_SECONDS)()
        except Empty:
            with suppress(ValueError):  # it has just been taken
                return _idle.remove(inbox)
        else:
            _busy.discard(inbox)
            _idle.append(inbox)


@atexit.register
def _let_jobs_end() -> None:
    """A thread that is inside a model's native code when Python ends can crash the process."""
    deadline = monotonic() + EXIT_SECONDS
    while _busy and monotonic() < deadline:
        sleep(0.005)


in_each_child(spawn, lambda _: _idle.clear())
in_each_child(_let_jobs_end, lambda _: _busy.clear())
