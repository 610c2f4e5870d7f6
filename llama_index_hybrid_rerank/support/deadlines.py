"""When a piece of work stops being wanted. It travels in the context, so the work can ask."""

import math
from contextvars import ContextVar
from time import monotonic
from typing import Self

from llama_index_hybrid_rerank.errors import StageTimeoutError

current: ContextVar["Deadline | None"] = ContextVar("hybrid_rerank_deadline", default=None)


class Deadline:
    """`timeout` seconds from now, or sooner if it is cancelled or the one around it passes."""

    def __init__(self, name: str, timeout: float | None) -> None:
        self.name, self.started, self._outer = name, monotonic(), current.get()
        self.timeout = timeout or math.inf
        self.at = self.started + self.timeout
        if self._outer and self._outer.at < self.at:
            self.timeout, self.at = self._outer.timeout, self._outer.at
        self._cancelled_at = math.inf
        # How long the latest result lay ready before this work's thread or loop could take it.
        self.lag: float = self._outer.lag if self._outer else 0.0

    def left(self) -> float:
        own = min(self.at, self._cancelled_at) - monotonic()
        return min(own, self._outer.left()) if self._outer else own

    def cancel(self) -> None:
        self._cancelled_at = monotonic()

    def error(self) -> StageTimeoutError:
        ended = f"timed out after {self.timeout:g} s" if self.at <= monotonic() else "was cancelled"
        return StageTimeoutError(f"{self.name} {ended}")

    def __enter__(self) -> Self:
        self._entered = current.set(self)
        return self

    def __exit__(self, *_exception: object) -> None:
        current.reset(self._entered)
        self.lift()

    def lift(self) -> None:
        """The work has ended, but may have left tasks running with its context."""
        self.at, self._cancelled_at, self._outer = math.inf, math.inf, None


def check_deadline() -> float:
    """The seconds left. Raises if nobody waits for this work any more, so that it stops."""
    if (deadline := current.get()) is None:
        return math.inf
    if (left := deadline.left()) <= 0:
        raise deadline.error()
    return left
