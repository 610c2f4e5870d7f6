import asyncio
import contextvars
import threading

import pytest

from llama_index_hybrid_rerank.errors import StageTimeoutError
from llama_index_hybrid_rerank.support.concurrency import (
    MAX_WORKERS,
    await_with_timeout,
    call_with_timeout,
    submit,
)


def test_a_full_pool_can_still_run_subtasks():
    all_started = threading.Barrier(MAX_WORKERS // 2)

    def outer(number):
        all_started.wait(30)
        return submit(abs, -number).result(30)

    futures = [submit(outer, number) for number in range(MAX_WORKERS * 2)]
    assert [future.result(60) for future in futures] == list(range(MAX_WORKERS * 2))


def test_the_context_travels():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("a")
    assert submit(tenant.get).result() == "a"


def test_a_timeout_names_what_hung():
    release = threading.Event()
    with pytest.raises(StageTimeoutError, match="dense timed out"):
        call_with_timeout(release.wait, 0.01, "dense")
    release.set()


async def test_a_callees_own_timeout_is_not_taken_for_ours():
    async def fail():
        raise TimeoutError("the socket's")

    with pytest.raises(TimeoutError, match="the socket's"):
        await await_with_timeout(fail(), 30, "dense")
    with pytest.raises(StageTimeoutError):
        await await_with_timeout(asyncio.Event().wait(), 0.01, "dense")
