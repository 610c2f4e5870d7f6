"""One call of a reranker: its input, its deadline, and the calls it makes side by side."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_hybrid_rerank.errors import RerankError
from llama_index_hybrid_rerank.support.concurrency import submit, timed_out

T = TypeVar("T")
R = TypeVar("R")


class IncompleteScoresError(RerankError):
    """The model judged only some passages. `scores` has None for those it failed on."""

    def __init__(self, message: str, scores: Sequence[float | None] = ()) -> None:
        super().__init__(message)
        self.scores = scores


@dataclass
class Run:
    """What a reranker's `score` may want beyond its arguments."""

    name: str
    query_bundle: QueryBundle
    hits: Sequence[NodeWithScore]
    timeout: float | None
    details: dict[str, Any] = field(default_factory=dict)  # these reach the trace
    started: float = field(default_factory=time.monotonic)

    def seconds_left(self) -> float:
        """Time until the timeout. Raises once it has passed, so abandoned work stops."""
        if self.timeout is None:
            return math.inf
        left = self.started + self.timeout - time.monotonic()
        if left <= 0:
            raise timed_out(self.name, self.timeout)
        return left


def call_each(function: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
    """`function` of each item, `workers` at a time. Nothing new starts after a failure."""
    if len(items) <= 1 or workers == 1:
        return [function(item) for item in items]
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}

    def work() -> None:
        while True:
            try:
                position, item = waiting.popleft()
            except IndexError:
                return
            results[position] = function(item)

    try:
        started = [submit(work) for _ in range(min(workers, len(items)))]
        for finished in wait(started, return_when=FIRST_EXCEPTION).done:
            finished.result()
    finally:
        waiting.clear()
    return [results[position] for position in range(len(items))]


async def await_each(
    function: Callable[[T], Awaitable[R]], items: Sequence[T], workers: int
) -> list[R]:
    """`function` of each item, `workers` at a time. A failure cancels the rest."""
    slots = asyncio.Semaphore(workers)

    async def work(item: T) -> R:
        async with slots:
            return await function(item)

    tasks = [asyncio.create_task(work(item)) for item in items]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
