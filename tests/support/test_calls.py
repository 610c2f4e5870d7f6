import asyncio
import contextvars
import gc
import threading
import time
from functools import partial

import pytest

from llama_index_hybrid_rerank.errors import RefusedError, StageTimeoutError
from llama_index_hybrid_rerank.support import bulkhead, threads
from llama_index_hybrid_rerank.support.calls import (
    Call,
    Dependency,
    acall,
    await_each,
    call,
    call_each,
    in_thread,
    run_all,
)
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from tests.index.engines import eventually

PATIENCE = 30


class Owner:
    pass


def dependency(timeout=None, owner=None, **options):
    return Dependency("dense", (owner or Owner(),), timeout, **options)


def test_the_context_travels_and_only_a_timeout_takes_another_thread():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("a")
    assert call(dependency(PATIENCE), tenant.get) == "a"
    assert call(dependency(), threading.current_thread) is threading.current_thread()
    assert call(dependency(1e300), threading.current_thread).daemon


def test_a_timeout_names_what_hung(hang):
    with pytest.raises(StageTimeoutError, match=r"^dense timed out after 0\.01 s$"):
        call(dependency(0.01), hang)


async def test_a_callees_own_timeout_is_not_taken_for_ours():
    async def fail():
        raise TimeoutError("the socket's")

    with pytest.raises(TimeoutError, match="the socket's"):
        await acall(dependency(PATIENCE), fail, awaits=True)
    with pytest.raises(StageTimeoutError):
        await acall(dependency(0.01), asyncio.Event().wait, awaits=True)


async def test_a_coroutine_that_ignores_its_cancellation_does_not_hold_the_caller():
    released = asyncio.Event()

    async def stubborn():
        try:
            await released.wait()
        finally:
            await released.wait()

    with pytest.raises(StageTimeoutError):
        await acall(dependency(0.01), stubborn, awaits=True)
    released.set()


def test_the_deadline_reaches_calls_inside_a_call():
    resumed, inner = threading.Event(), []

    def outer():
        assert 0 < call(dependency(PATIENCE), check_deadline) <= 0.5
        resumed.wait(PATIENCE)
        try:
            call(dependency(), partial(inner.append, "started"))
        except StageTimeoutError as error:
            inner.append(str(error))

    with pytest.raises(StageTimeoutError):
        call(dependency(0.5), outer)
    resumed.set()
    eventually(lambda: inner)
    assert inner == ["dense timed out after 0.5 s"]


async def test_a_task_that_a_call_leaves_running_has_no_deadline():
    async def later():
        await asyncio.sleep(0.3)
        return await in_thread(Owner(), int, "7")

    async def leave_a_task():
        return asyncio.create_task(later())

    assert await (await acall(dependency(0.2), leave_a_task, awaits=True)) == 7


async def test_a_waiting_call_that_is_cancelled_never_starts_and_frees_its_place(monkeypatch):
    monkeypatch.setattr(bulkhead, "MAX_CALLS", 3)
    released, started, narrow = threading.Event(), [], dependency(threads=1)

    def ask(name):
        work = lambda: (started.append(name), released.wait(PATIENCE))  # noqa: E731
        return asyncio.create_task(acall(narrow, work, awaits=False))

    first, second, third = map(ask, "abc")
    with pytest.raises(RefusedError, match="dense is full: 3 calls"):
        await ask("d")
    second.cancel()
    await asyncio.wait([second])
    last = ask("e")
    await asyncio.sleep(0)
    released.set()
    await asyncio.gather(first, third, last)
    assert started == list("ace")


async def test_writes_wait_and_are_never_refused():
    owner, count = Owner(), 2 * bulkhead.MAX_CALLS
    written = await asyncio.gather(*(in_thread(owner, abs, -n) for n in range(count)))
    assert written == list(range(count))


def time_out(sick, function, count=bulkhead.HUNG_CALLS):
    run_all([Call(sick, function) for _ in range(count)])


def test_an_impatient_caller_does_not_shut_out_a_patient_one(hang):
    owner = Owner()
    time_out(dependency(0.1, owner), hang)
    with pytest.raises(RefusedError, match="dense hangs"):
        call(dependency(0.1, owner), int)
    assert call(dependency(PATIENCE, owner), int) == 0
    assert call(dependency(None, owner), int) == 0


def test_some_calls_that_hang_do_not_stop_a_dependency_that_answers_others(hang):
    flaky = dependency(0.2)
    for _ in range(3):
        time_out(flaky, hang, bulkhead.HUNG_CALLS - 1)
        assert call(flaky, int) == 0


def test_threads_and_bulkheads_go_when_they_are_not_needed(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    together, owner = threading.Barrier(50, timeout=PATIENCE), Owner()

    def meet(_):
        together.wait()
        return threading.current_thread()

    used = call_each(dependency(owner=owner), meet, range(50), 50)
    eventually(lambda: not any(thread.is_alive() for thread in used))
    key = (id(owner),)
    assert key in bulkhead._bulkheads
    del owner
    gc.collect()
    assert key not in bulkhead._bulkheads


def test_a_process_that_can_start_no_thread_refuses_the_call_and_recovers(monkeypatch):
    def exhausted(job):
        raise RuntimeError("can't start new thread")

    narrow = dependency(PATIENCE, threads=1)
    with monkeypatch.context() as patch:
        patch.setattr(bulkhead, "spawn", exhausted)
        with pytest.raises(RefusedError, match="dense got no thread"):
            call(narrow, int)
    assert call(narrow, int) == 0


def test_side_by_side_calls_keep_their_order_and_their_limit():
    together, running, most = threading.Barrier(3), set(), []

    def double(number):
        running.add(number)
        together.wait(PATIENCE)
        most.append(len(running))
        running.remove(number)
        return number * 2

    assert call_each(dependency(), double, range(9), 3) == list(range(0, 18, 2))
    assert max(most) == 3


async def test_nothing_new_starts_after_a_failure():
    started = []

    def fail_first(number):
        started.append(number)
        time.sleep(0.02 * bool(number))
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        call_each(dependency(), fail_first, range(100), 2)
    with pytest.raises(ZeroDivisionError):
        await await_each(dependency(), partial(asyncio.to_thread, fail_first), range(100), 2)
    await asyncio.sleep(0.1)
    assert len(started) < 40


def test_a_call_inside_a_call_to_the_same_dependency_does_not_wait_for_its_thread():
    narrow = dependency(PATIENCE, threads=1)
    assert call(narrow, lambda: call(narrow, lambda: call(narrow, int))) == 0


def test_a_clients_own_timeout_does_not_end_a_hang(monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    sick, expired = dependency(0.1), threading.Event()

    def client():
        expired.wait(PATIENCE)
        raise TimeoutError("the socket's")

    time_out(sick, client)
    time.sleep(0.3)
    expired.set()
    time.sleep(0.1)
    with pytest.raises(RefusedError):
        call(sick, int)


async def test_a_blocked_loop_is_not_held_against_the_dependency():
    healthy = dependency(0.3)
    ask = partial(acall, healthy, partial(asyncio.sleep, 0.1, "ok"), awaits=True)
    slow = partial(acall, healthy, asyncio.Event().wait, awaits=True)
    asyncio.get_running_loop().call_later(0.01, time.sleep, 0.5)
    await asyncio.gather(*(slow() for _ in range(10)), return_exceptions=True)
    assert await ask() == "ok"
