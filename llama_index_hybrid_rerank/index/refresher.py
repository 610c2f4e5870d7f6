"""A thread that refreshes BM25 at an interval, for as long as somebody can search it."""

import atexit
import logging
import os
import threading
import weakref
from collections.abc import Callable
from time import monotonic

from llama_index_hybrid_rerank.support.forks import in_each_child
from llama_index_hybrid_rerank.tracing import lag

logger = logging.getLogger(__name__)

Refresh = Callable[[Callable[[], bool]], None]  # it is given a way to ask whether to stop

_STOP_SECONDS = 5  # a store that hangs must not hold up the end of a program

_running: "weakref.WeakSet[Refresher]" = weakref.WeakSet()


class Refresher:
    """Calls a method every `interval` seconds, until `stop` or until its object is collected.

    In a forked child it goes on at once if the vector store `survives_a_fork`. Otherwise it
    waits for `resume`, since a child that never searches must not touch that store.
    """

    def __init__(
        self, refresh: Refresh, interval: float, *, survives_a_fork: bool, at_once: bool
    ) -> None:
        self.interval = interval
        self._refresh = weakref.WeakMethod(refresh)
        self._threads: dict[int, threading.Thread] = {}  # by process
        self._stop = threading.Event()
        lag.report_current(self, monotonic())
        _running.add(self)
        in_each_child(self, Refresher._go_on if survives_a_fork else Refresher._renew)
        self._start(0 if at_once else interval)

    def resume(self) -> None:
        if os.getpid() not in self._threads:
            self._start(0)

    def stop(self, *, wait: bool = True) -> None:
        self._stop.set()
        thread = self._threads.get(os.getpid())
        if wait and thread and thread.is_alive() and thread is not threading.current_thread():
            thread.join(_STOP_SECONDS)
        lag.withdraw(self)

    def _start(self, delay: float) -> None:
        thread = threading.Thread(
            target=self._run, args=(delay,), name="hybrid-rerank-refresh", daemon=True
        )
        if not self._stop.is_set() and self._threads.setdefault(os.getpid(), thread) is thread:
            thread.start()

    def _renew(self) -> None:
        """The event's lock may have been held by a thread that only the parent has."""
        stopped, self._stop = self._stop.is_set(), threading.Event()
        if stopped:
            self._stop.set()

    def _go_on(self) -> None:
        self._renew()
        self._start(max(self.interval / 2, 0.1))  # after the other handlers of the fork

    def _run(self, delay: float) -> None:
        failing = False
        while not self._stop.wait(min(delay, threading.TIMEOUT_MAX)):
            began = monotonic()
            failing = self._attempt(began, failing)
            took = monotonic() - began
            delay = max(self.interval - took, min(took, self.interval))  # queries need the core too

    def _attempt(self, began: float, was_failing: bool) -> bool:
        """Whether it failed. An outage is logged when it begins and when it ends."""
        try:
            if (refresh := self._refresh()) is not None:
                refresh(self._stop.is_set)
        except Exception as error:
            if not was_failing:
                logger.warning("BM25 could not be refreshed, and will try again: %s", repr(error))
            return True
        if not self._stop.is_set():
            lag.report_current(self, began)
        if was_failing:
            logger.warning("BM25 has caught up again.")
        return False


@atexit.register
def _stop_all() -> None:
    """A thread that is inside a store's native code when Python ends can crash the process."""
    for wait in (False, True):
        for refresher in list(_running):
            refresher.stop(wait=wait)
