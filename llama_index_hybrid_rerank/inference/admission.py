"""Which questions a model takes on, so that overload costs some of them their scores, not all."""

import math
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from llama_index_hybrid_rerank.errors import StageTimeoutError
from llama_index_hybrid_rerank.support.deadlines import Deadline, check_deadline
from llama_index_hybrid_rerank.support.forks import in_each_child

_HEADROOM = 0.8  # the share of its time that a question may be expected to need
# An answer takes many more turns of its event loop. If those are slow, the loop needs the cores.
_LAGS_TO_COME = 10
_MEMORY, _FRESH_SECONDS = 0.85, 1.0
_WORST_SURPRISE = 3  # a pause of the whole process says little about the next question


@dataclass
class _Pace:
    """Wall time for each character lately, so it takes in whatever else the cores are doing."""

    seconds: float = 0.0
    characters: float = 0.0

    def estimate(self, characters: int) -> float:
        return self.characters and self.seconds * characters / self.characters

    def learn(self, characters: int, seconds: float) -> None:
        seconds = min(seconds, _WORST_SURPRISE * self.estimate(characters) or math.inf)
        self.seconds = _MEMORY * self.seconds + seconds
        self.characters = _MEMORY * self.characters + characters


@dataclass(eq=False)
class _Job:
    deadline: Deadline
    pace: _Pace
    characters: int

    @property
    def seconds(self) -> float:
        return self.pace.estimate(self.characters)


class Admission:
    """A model's queue of questions. `at_once` are read together, and the others only wait."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._paces: dict[Hashable, _Pace] = defaultdict(_Pace)
        self._empty()
        in_each_child(self, Admission._empty)

    def _empty(self) -> None:
        self._lock, self._turns = threading.Lock(), threading.Semaphore(self._at_once)
        self._admitted: set[_Job] = set()
        self._reading: set[_Job] = set()
        self._since = 0.0  # when the model last finished a question, or woke

    @contextmanager
    def turn(self, characters: int, way_of_reading: Hashable) -> Iterator[None]:
        """Wait to read that much. Raises at once if that would not end by the deadline."""
        with self._lock:
            job = _Job(Deadline("the cross-encoder", None), self._paces[way_of_reading], characters)
            if ahead := [other for other in self._admitted if other.deadline.left() > 0]:
                _shed_if_late(job, self._wait_behind(ahead) + job.seconds, _HEADROOM)
            else:  # An idle model tests a doubtful estimate, or a wrong one would stay.
                idle = monotonic() - self._since
                if idle - job.deadline.lag >= _FRESH_SECONDS:  # it did not hold up the loop
                    job.deadline.lag = 0.0
                is_sure = idle < _FRESH_SECONDS and job.seconds < _HEADROOM * job.deadline.timeout
                _shed_if_late(job, job.seconds if is_sure else 0.0, 1.0)
            self._admitted.add(job)
        try:
            while not self._turns.acquire(timeout=min(check_deadline(), threading.TIMEOUT_MAX)):
                pass
            try:
                with self._timed(job, has_waited=bool(ahead)):
                    yield
            finally:
                self._turns.release()
        finally:
            with self._lock:
                self._admitted.remove(job)

    @contextmanager
    def _timed(self, job: _Job, *, has_waited: bool) -> Iterator[None]:
        with self._lock:
            if not self._reading:
                self._since = monotonic()
            if has_waited:  # those ahead may have taken longer than they were expected to
                _shed_if_late(job, self._wait_behind(self._reading) + job.seconds, 1.0)
            self._reading.add(job)
        is_whole = False
        try:
            yield
            is_whole = True
        finally:
            with self._lock:
                self._reading.remove(job)
                took, self._since = monotonic() - self._since, monotonic()
                if is_whole or took > job.seconds > 0:
                    job.pace.learn(job.characters, took)

    def _wait_behind(self, ahead: Iterable[_Job]) -> float:
        under_way = max((other.seconds for other in self._reading), default=0.0)
        done = min(monotonic() - self._since, under_way)
        return max(sum(other.seconds for other in ahead) - done, 0.0)


def _shed_if_late(job: _Job, seconds: float, headroom: float) -> None:
    needed = seconds + _LAGS_TO_COME * job.deadline.lag
    if needed > headroom * (left := check_deadline()):
        is_the_loops = seconds <= headroom * left
        cause = f", as the event loop runs {job.deadline.lag:.2g} s late" if is_the_loops else ""
        raise StageTimeoutError(
            f"The cross-encoder is overloaded: it would need about {needed:.2g} s for this "
            f"question, which has {left:.2g} s left{cause}"
        )
