"""The one way to run calls that block or wait: docs/load.md#how-a-call-runs."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar, cast

from llama_index_hybrid_rerank.errors import StageTimeoutError
from llama_index_hybrid_rerank.support.bulkhead import MAX_THREADS, Bulkhead, bulkhead_of
from llama_index_hybrid_rerank.support.deadlines import Deadline, check_deadline, current

T = TypeVar("T")
R = TypeVar("R")
Calls = Iterable["Call"]

_STOPPING_SECONDS = 0.25  # how long healthy work may go between two checks of its deadline
_STALL = 0.1  # the share of its timeout by which a call is given up late on a blocked loop

_inside: contextvars.ContextVar[tuple[Bulkhead, ...]] = contextvars.ContextVar("calls", default=())


@dataclass(frozen=True, eq=False)
class Dependency:
    """What is called. Those with the same `owners`, by identity, share a bulkhead."""

    name: str
    owners: tuple[object, ...]
    timeout: float | None = None
    threads: int = MAX_THREADS
    refuses: bool = True  # a write, or a part of a call that was admitted, only waits its turn


class Call(Future[Any]):
    """`function` in a thread, or on the caller's event loop if it `awaits`.

    `then` gets the ended call in the caller's thread, and may return calls that follow from it.
    If it raises, the caller's other calls are given up.
    """

    def __init__(
        self,
        dependency: Dependency,
        function: Callable[[], Any],
        then: Callable[["Call"], Calls | None] = lambda _: None,
        *,
        awaits: bool = False,
    ) -> None:
        super().__init__()
        self.dependency, self._function, self.then = dependency, function, then
        self._bulkhead = bulkhead_of(dependency.owners, dependency.threads)
        while self._bulkhead in _inside.get():  # or its callers could hold all the threads
            self._bulkhead = bulkhead_of((self._bulkhead,), dependency.threads)
        self._awaits, self.ended_at = awaits, math.inf
        self._task: asyncio.Task[Any] | None = None

    def start(self, *, here: bool = False) -> None:
        self.deadline = Deadline(self.dependency.name, self.dependency.timeout)
        context = contextvars.copy_context()
        context.run(current.set, self.deadline)
        context.run(_inside.set, (*_inside.get(), self._bulkhead))
        try:
            context.run(check_deadline)
            if self.dependency.refuses:
                self._bulkhead.admit(self.deadline)
            if self._awaits:
                self._task = asyncio.create_task(self._awaited(), context=context)
                self._task.add_done_callback(lambda task: self._end(task.result))
            elif here:
                context.run(self._end, self._function)
            else:
                self._bulkhead.run(self.deadline, partial(context.run, self._end, self._if_wanted))
        except StageTimeoutError as error:
            self.set_exception(error)

    def give_up(self) -> None:
        if not self.done():
            self.deadline.cancel()
            self._bulkhead.abandon(self.deadline)
            if self._task:
                # If we come late, the loop was blocked, and the dependency had no chance.
                stalled = monotonic() - self.deadline.at > _STALL * self.deadline.timeout
                self._bulkhead.release(self.deadline, answered=None if stalled else False)
                self._task.cancel()
            with suppress(InvalidStateError):  # it has just ended
                self.set_exception(self.deadline.error())

    async def _awaited(self) -> Any:
        return await self._if_wanted()

    def _if_wanted(self) -> Any:
        check_deadline()
        return self._function()

    def _end(self, outcome: Callable[[], Any]) -> None:
        try:
            report, answered = partial(self.set_result, outcome()), True
        except BaseException as error:
            # Stopped by our check well past its deadline, it must have got its reply. Any other
            # failure by then is the client's own timeout.
            left = self.deadline.left()
            was_stopped = isinstance(error, StageTimeoutError)
            answered = left < -_STOPPING_SECONDS if was_stopped else left > 0
            report = partial(self.set_exception, error)
        self._bulkhead.release(self.deadline, answered=answered)
        self.ended_at = monotonic()
        with suppress(InvalidStateError):  # it was given up
            report()
            self.deadline.lift()
        if self._task:  # even if given up: a task that it shielded may serve others, or write
            self.deadline.lift()


def run_all(calls: Calls) -> None:
    """Run the calls side by side, and those that follow from them, to the end."""
    woken: SimpleQueue[None] = SimpleQueue()  # holding the calls, it would make a cycle with them
    with closing(_waits(calls, lambda _: woken.put(None))) as waits:
        for seconds in waits:
            with suppress(Empty):
                woken.get(timeout=seconds)


async def arun_all(calls: Calls) -> None:
    """The async twin of `run_all`."""
    woken, loop = asyncio.Event(), asyncio.get_running_loop()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(woken.set)

    with closing(_waits(calls, wake)) as waits:
        for seconds in waits:
            timer = loop.call_later(seconds, woken.set)
            try:
                await woken.wait()
            finally:
                timer.cancel()
            woken.clear()


def _waits(calls: Calls, wake: Callable[[object], None]) -> Generator[float, None, None]:
    """All that a caller does but wait: it yields for how long, unless a call's end wakes it."""
    pending: list[Call] = []

    def start(new: Calls) -> None:
        for one in new:
            one.start()
            pending.append(one)
            one.add_done_callback(wake)

    try:
        start(calls)
        while pending:
            yield min(max(min(one.deadline.at for one in pending) - monotonic(), 0), 60)
            for one in list(pending):
                if one.deadline.at <= monotonic():
                    one.give_up()
                if one.done():
                    pending.remove(one)
                    if (waiter := current.get()) and waiter.at < math.inf:
                        waiter.lag = max(monotonic() - one.ended_at, 0)
                    start(one.then(one) or ())
    finally:
        for one in pending:
            one.give_up()


def call(dependency: Dependency, function: Callable[[], T], *, here: bool = False) -> T:
    """One call. The caller's own thread makes it if asked to, or if no deadline needs watching."""
    one = Call(dependency, function)
    if here or Deadline(dependency.name, dependency.timeout).at == math.inf:
        one.start(here=True)
    else:
        run_all([one])
    return cast(T, one.result())


async def acall(dependency: Dependency, function: Callable[[], Any], *, awaits: bool) -> Any:
    await arun_all([one := Call(dependency, function, awaits=awaits)])
    return one.result()


async def in_thread(owner: object, function: Callable[..., T], *args: Any) -> T:
    """Await a blocking call, in threads that are `owner`'s alone. It is never refused."""
    dependency = Dependency(type(owner).__name__, (owner, in_thread), refuses=False)
    return cast(T, await acall(dependency, partial(function, *args), awaits=False))


def call_each(
    dependency: Dependency, function: Callable[[T], R], items: Iterable[T], at_once: int
) -> list[R]:
    """`function` of each item, `at_once` at a time. Nothing new starts after a failure."""
    if at_once == 1:
        return [call(dependency, partial(function, item), here=True) for item in items]
    results: list[R] = []
    calls = (Call(dependency, partial(function, item)) for item in items)
    run_all(_in_turn(calls, at_once, results))
    return results


async def await_each(
    dependency: Dependency, function: Callable[[T], Awaitable[R]], items: Iterable[T], at_once: int
) -> list[R]:
    """The async twin of `call_each`."""
    results: list[R] = []
    calls = (Call(dependency, partial(function, item), awaits=True) for item in items)
    await arun_all(_in_turn(calls, at_once, results))
    return results


def _in_turn(calls: Iterator[Call], count: int, results: list[Any]) -> Calls:
    """The next `count` calls. Each fills its place in `results`, and leads to one more."""

    def keep(position: int, ended: Call) -> Calls:
        results[position] = ended.result()
        return _in_turn(calls, 1, results)

    for one in islice(calls, count):
        one.then = partial(keep, len(results))
        results.append(None)
        yield one
