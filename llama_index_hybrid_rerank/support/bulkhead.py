"""One dependency's share of the process: its calls in flight, and whether it hangs."""

import math
import threading
import weakref
from collections import deque
from functools import partial
from time import monotonic

from llama_index_hybrid_rerank.errors import RefusedError
from llama_index_hybrid_rerank.support.deadlines import Deadline
from llama_index_hybrid_rerank.support.forks import in_each_child
from llama_index_hybrid_rerank.support.threads import Job, spawn

MAX_CALLS = 1024  # running or waiting
MAX_THREADS = 256
HUNG_CALLS = 8
PROBE_SECONDS = 1.0
PATIENCE_SECONDS = 10.0  # of a call without a timeout, towards calls that others gave up
_MOST = 0.8  # of a call's time, since that of earlier calls may have been a little shorter

_bulkheads: dict[tuple[int, ...], "Bulkhead"] = {}


class Bulkhead:
    """Admits calls, each known by its deadline, and gives them threads in turn."""

    def __init__(self, threads: int, owners: list[weakref.ref[object]]) -> None:
        self._owners = owners  # a reference that is dropped never calls back
        self._lock = threading.RLock()
        self._free_threads = threads
        self._calls: set[Deadline] = set()
        self._waiting: dict[Deadline, Job] = {}
        self._silences: deque[float] = deque(maxlen=HUNG_CALLS)  # of calls that were cut short
        self._answered = self._next_probe = -math.inf

    def admit(self, call: Deadline) -> None:
        with self._lock:
            if len(self._calls) >= MAX_CALLS:
                raise RefusedError(f"{call.name} is full: {MAX_CALLS:,} calls run or wait")
            if call.started < self._next_probe and self._hangs(call):
                raise RefusedError(f"{call.name} hangs: its latest calls all timed out")
            if call.started > self._next_probe + _patience(call) + 2 * PROBE_SECONDS:
                self._silences.clear()  # after a pause they say nothing of the present
            self._next_probe = call.started + PROBE_SECONDS
            self._calls.add(call)

    def release(self, call: Deadline, *, answered: bool | None) -> None:
        """With None, the call says nothing about the dependency."""
        with self._lock:
            if call in self._calls:
                self._calls.remove(call)
                if answered:
                    self._answered = monotonic()
                    self._silences.clear()
                elif answered is not None:
                    self._silences.append(monotonic() - max(call.started, self._answered))

    def run(self, call: Deadline, job: Job) -> None:
        with self._lock:
            if not self._free_threads:
                self._waiting[call] = job
                return None
            self._free_threads -= 1
        try:
            spawn(partial(self._drain, job))
        except RuntimeError as error:
            if not threading.main_thread().is_alive():  # Python 3.12 starts no thread by then
                return self._drain(job)
            with self._lock:
                self._free_threads += 1
                self._calls.discard(call)
            raise RefusedError(f"{call.name} got no thread: {error}") from error

    def abandon(self, call: Deadline) -> None:
        """A call that still waits is dropped. One that runs keeps its place until it ends."""
        with self._lock:
            if self._waiting.pop(call, None):
                self._calls.discard(call)
            if all(other.left() <= 0 for other in self._calls):  # or a lone caller always probes
                self._next_probe = max(self._next_probe, monotonic() + PROBE_SECONDS / 2)

    def _drain(self, job: Job | None) -> None:
        while job is not None:
            job()
            with self._lock:
                job = self._waiting.pop(next(iter(self._waiting))) if self._waiting else None
                self._free_threads += job is None

    def _hangs(self, call: Deadline) -> bool:
        """Judged by this caller's timeout, so that an impatient engine cannot shut others out."""
        patience = _patience(call)
        if call.started - self._answered < patience:
            return False
        stuck = (c for c in self._calls if c.started > self._answered and c.left() <= 0)
        silences = (*self._silences, *(call.started - other.started for other in stuck))
        return sum(seconds >= patience for seconds in silences) >= HUNG_CALLS


def _patience(call: Deadline) -> float:
    """How long others must have waited in vain for this call not to try."""
    return PATIENCE_SECONDS if call.at == math.inf else _MOST * (call.at - call.started)


def bulkhead_of(owners: tuple[object, ...], threads: int) -> Bulkhead:
    """The same for the same objects, whichever engine, view or copy of a stage calls them."""
    key = tuple(map(id, owners))
    if (bulkhead := _bulkheads.get(key)) is None:
        forget = partial(_bulkheads.pop, key)
        bulkhead = Bulkhead(threads, [weakref.ref(owner, forget) for owner in owners])
    return _bulkheads.setdefault(key, bulkhead)


in_each_child(Bulkhead, lambda _: _bulkheads.clear())
