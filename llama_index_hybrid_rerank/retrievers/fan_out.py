"""Run tasks side by side, each within its timeout, from sync or async code."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeAlias, TypeVar

from llama_index_hybrid_rerank.errors import StageTimeoutError
from llama_index_hybrid_rerank.support.concurrency import MAX_WORKERS, submit, timed_out

T = TypeVar("T")
AnyFuture: TypeAlias = "futures.Future[Any] | asyncio.Future[Any]"

MAX_OVERDUE_CALLS = MAX_WORKERS // 4


class Service:
    """Something that tasks call, and those of its calls that timed out but still hold a thread.

    A thread cannot be stopped, so a service that hangs would in time take the whole pool and
    starve the healthy ones. Past a share of the pool, its calls fail at once instead.
    """

    def __init__(self, name: str, timeout: float | None) -> None:
        self.name, self.timeout = name, timeout
        self._abandoned: dict[futures.Future[Any], float] = {}

    def submit(self, call: Callable[[], T]) -> futures.Future[T]:
        overdue = sum(deadline <= monotonic() for deadline in list(self._abandoned.values()))
        if overdue >= MAX_OVERDUE_CALLS:
            raise StageTimeoutError(f"{self.name} timed out: {overdue} earlier calls still hang")
        return submit(call)

    def abandon(self, future: futures.Future[Any], deadline: float | None) -> None:
        if not future.cancel() and deadline is not None:
            self._abandoned[future] = deadline
            future.add_done_callback(self._abandoned.pop)

    def __reduce__(self) -> tuple[type["Service"], tuple[str, float | None]]:
        return type(self), (self.name, self.timeout)  # a copy has no calls under way


def services_named(names: Iterable[str], timeout: float | None) -> list[Service]:
    """A service for each name, with repeats numbered so that traces and errors tell them apart."""
    seen: Counter[str] = Counter()
    services = []
    for name in names:
        seen[name] += 1
        services.append(Service(name if seen[name] == 1 else f"{name} #{seen[name]}", timeout))
    return services


@dataclass(frozen=True)
class Task(Generic[T]):
    """One call. Its two handlers run in the caller's thread, one at a time.

    Attributes:
        call: The blocking form.
        acall: The form for an event loop. Without it, `call` runs in a thread there too.
        on_result: Takes the result, and may return tasks that follow from it.
        on_error: Takes the failure. If it raises, everything else is given up.
        urgent: Other tasks wait on this one, so its result must be taken as soon as it is there.
    """

    service: Service
    call: Callable[[], T]
    acall: Callable[[], Awaitable[T]] | None
    on_result: Callable[[T], Iterable["Task[Any]"] | None]
    on_error: Callable[[Exception], None]
    urgent: bool = False


def run_tasks(tasks: Iterable[Task[Any]]) -> None:
    """Run the tasks, and those that follow from them, to the end."""
    with _Board(on_loop=False) as board:
        board.start(tasks)
        while board.running:
            if not board.help_out():
                futures.wait(board.waitables(), board.time_to_deadline(), futures.FIRST_COMPLETED)
            board.collect()


async def arun_tasks(tasks: Iterable[Task[Any]]) -> None:
    """The async twin of `run_tasks`."""
    with _Board(on_loop=True) as board:
        board.start(tasks)
        while board.running:
            await asyncio.wait(
                board.waitables(),
                timeout=board.time_to_deadline(),
                return_when=asyncio.FIRST_COMPLETED,
            )
            board.collect()


@dataclass(eq=False)
class _Running:
    task: Task[Any]
    future: AnyFuture
    in_thread: futures.Future[Any] | None
    deadline: float | None

    def give_up(self) -> None:
        if self.in_thread is not None:
            self.task.service.abandon(self.in_thread, self.deadline)
        self.future.cancel()
        self.future.add_done_callback(_ignore_outcome)


class _Board:
    """The tasks under way. Leaving it gives up those that remain."""

    def __init__(self, *, on_loop: bool) -> None:
        self._on_loop = on_loop
        self.running: list[_Running] = []

    def __enter__(self) -> "_Board":
        return self

    def __exit__(self, *_exception: object) -> None:
        for entry in self.running:
            entry.give_up()

    def start(self, tasks: Iterable[Task[Any]]) -> None:
        for task in tasks:
            try:
                self.running.append(self._started(task))
            except StageTimeoutError as error:
                task.on_error(error)

    def waitables(self) -> list[Any]:
        return [entry.future for entry in self.running]

    def time_to_deadline(self) -> float | None:
        deadlines = [entry.deadline for entry in self.running if entry.deadline is not None]
        return max(0.0, min(deadlines) - monotonic()) if deadlines else None

    def help_out(self) -> bool:
        """Run a task that no thread has taken yet, if nothing needs watching meanwhile.

        For a search of a fraction of a millisecond, that is quicker than waiting for a thread.
        """
        if _loop_is_running() or any(e.deadline or e.task.urgent for e in self.running):
            return False
        for entry in reversed(self.running):
            if entry.future.cancel():
                self.running.remove(entry)
                self._settle(entry.task, partial(contextvars.copy_context().run, entry.task.call))
                return True
        return False

    def collect(self) -> None:
        """Hand on each task that has finished or run out of time."""
        for entry in list(self.running):
            service = entry.task.service
            if entry.future.done():
                self.running.remove(entry)
                self._settle(entry.task, entry.future.result)
            elif service.timeout and entry.deadline and entry.deadline <= monotonic():
                self.running.remove(entry)
                entry.give_up()
                entry.task.on_error(timed_out(service.name, service.timeout))

    def _started(self, task: Task[Any]) -> _Running:
        timeout = task.service.timeout
        deadline = None if timeout is None else monotonic() + timeout
        if self._on_loop and task.acall is not None:
            return _Running(task, asyncio.ensure_future(task.acall()), None, deadline)
        in_thread = task.service.submit(task.call)
        future: AnyFuture = asyncio.wrap_future(in_thread) if self._on_loop else in_thread
        return _Running(task, future, in_thread, deadline)

    def _settle(self, task: Task[T], outcome: Callable[[], T]) -> None:
        try:
            result = outcome()
        except Exception as error:
            task.on_error(error)
        else:
            self.start(task.on_result(result) or ())


def _ignore_outcome(future: AnyFuture) -> None:
    # asyncio logs every failure that nobody looked at.
    if not future.cancelled():
        future.exception()


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
