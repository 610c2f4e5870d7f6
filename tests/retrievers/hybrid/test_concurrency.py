"""Overlap is shown with barriers, which only open when all parties wait at once."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever

from llama_index_hybrid_rerank import HybridFusionRetriever, HyDE, trace
from llama_index_hybrid_rerank.errors import StageTimeoutError
from llama_index_hybrid_rerank.support import bulkhead
from tests.helpers import HashEmbedding, ScriptedLLM, hits, ids, node
from tests.retrievers.hybrid.parts import Fixed, failing

PATIENCE = 20


class AsyncOnly(BaseRetriever):
    def __init__(self, seconds=0):
        super().__init__()
        self.seconds, self.threads, self.cancelled = seconds, [], False

    def _retrieve(self, query_bundle):
        raise NotImplementedError

    async def _aretrieve(self, query_bundle):
        self.threads.append(threading.current_thread())
        try:
            await asyncio.sleep(self.seconds)
        except asyncio.CancelledError:
            self.cancelled = True
            raise
        return hits("native")


class Both(Fixed):
    async def _aretrieve(self, query_bundle):
        return await asyncio.to_thread(self._retrieve, query_bundle)


@pytest.mark.parametrize("options", [{}, {"use_async": False}, {"timeout": PATIENCE}])
def test_blocking_retrievers_overlap(ask, options):
    all_three = threading.Barrier(3, timeout=PATIENCE).wait
    parts = [Fixed("a", all_three), Fixed("b", all_three), Both("c", all_three)]
    assert ids(ask(HybridFusionRetriever(parts, similarity_top_k=3, **options))) == list("abc")


def waiting_embedding(wait):
    class Waiting(HashEmbedding):
        def _get_query_embedding(self, query):
            wait()
            return self._get_text_embedding(query)

        async def _aget_query_embedding(self, query):
            return self._get_query_embedding(query)

    return VectorStoreIndex([node("a", "a")], embed_model=Waiting())


def waiting_llm(wait):
    llm = ScriptedLLM(replies=[lambda prompt: (wait(), "answer")[1]])
    return HybridFusionRetriever([Fixed("a")], expansions=[HyDE(llm=llm)])


@pytest.mark.parametrize(
    "build",
    [
        lambda wait: Fixed("a", wait),
        lambda wait: waiting_embedding(wait).as_retriever(),
        lambda wait: HybridFusionRetriever.from_index(waiting_embedding(wait)),
        lambda wait: QueryFusionRetriever([Fixed("a", wait)], num_queries=1),
        waiting_llm,
    ],
    ids=["sync", "stock dense", "from_index", "stock fusion", "llm"],
)
def test_the_event_loop_stays_free(build):
    entered, released = threading.Event(), threading.Event()

    def wait():
        entered.set()
        assert released.wait(PATIENCE), "the loop was blocked"

    async def main():
        search = asyncio.create_task(HybridFusionRetriever([build(wait)]).aretrieve("q"))
        while not entered.is_set() and not search.done():
            await asyncio.sleep(0.001)
        released.set()
        return await search

    assert ids(asyncio.run(main())) == ["a"]


def test_an_async_retriever_runs_on_the_callers_loop():
    native = AsyncOnly()
    assert ids(asyncio.run(HybridFusionRetriever([native]).aretrieve("q"))) == ["native"]
    assert native.threads == [threading.current_thread()]


def test_a_sync_call_works_inside_a_loop_as_in_a_notebook():
    async def cell():
        return HybridFusionRetriever([AsyncOnly(), Fixed("a")]).retrieve("q")

    assert ids(asyncio.run(cell())) == ["a", "native"]


def test_context_reaches_the_retrievers_and_does_not_come_back(ask):
    tenant, seen = contextvars.ContextVar("tenant"), []

    def note():
        seen.append(tenant.get())
        tenant.set("changed")

    tenant.set("a")
    ask(HybridFusionRetriever([Fixed("a", note), Fixed("b", note), Both("c", note)]))
    assert (seen, tenant.get()) == (["a"] * 3, "a")


def test_hundreds_of_nested_fusions_finish(ask):
    full = threading.Barrier(300, timeout=PATIENCE).wait

    class Outer(Fixed):
        def _retrieve(self, query_bundle):
            full()
            return HybridFusionRetriever([Fixed("a"), Fixed("b")], timeout=PATIENCE).retrieve("q")

    parts = [Outer("") for _ in range(300)]
    assert ids(ask(HybridFusionRetriever(parts, timeout=2 * PATIENCE))) == ["a", "b"]


def test_threads_share_one_retriever():
    index = VectorStoreIndex([node(f"n{n}", f"peça ZX-{n}B") for n in range(40)])
    retriever = HybridFusionRetriever.from_index(index, similarity_top_k=1)
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(retriever.retrieve, [f"ZX-{n}B" for n in range(40)])
    assert [ids(result) for result in found] == [[f"n{n}"] for n in range(40)]


def test_the_retrievers_own_error_reaches_the_caller(ask):
    error = ConnectionError("vector store down")
    with pytest.raises(ConnectionError) as caught:
        ask(HybridFusionRetriever([failing(error), Fixed("a")]))
    assert caught.value is error


def test_degrade_goes_on_and_says_so(ask, caplog):
    parts = [failing(ConnectionError("vector store down")), Fixed("ab")]
    with trace() as traced:
        assert ids(ask(HybridFusionRetriever(parts, on_error="degrade"))) == ["a", "b"]
    assert traced.queries[0].degraded
    assert "Fixed (ConnectionError: vector store down)" in caplog.text


def test_when_everything_fails_the_first_error_is_raised(ask):
    parts = [failing(KeyError("first")), failing(OSError("second"))]
    with pytest.raises(KeyError, match="first"):
        ask(HybridFusionRetriever(parts, on_error="degrade"))


def test_a_slow_retriever_times_out(ask, hang):
    parts = [Fixed("a"), Fixed("b", hang)]
    with pytest.raises(StageTimeoutError, match=r"timed out after 0\.05 s"):
        ask(HybridFusionRetriever(parts, timeout=0.05))
    assert ids(ask(HybridFusionRetriever(parts, timeout=0.5, on_error="degrade"))) == ["a"]


def test_async_searches_are_cancelled_with_their_request():
    async def main(**options):
        slow = AsyncOnly(seconds=PATIENCE)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.2):
                await HybridFusionRetriever([slow], **options).aretrieve("q")
        await asyncio.sleep(0.01)
        return slow.cancelled

    assert asyncio.run(main())
    assert asyncio.run(main(timeout=0.05))


def test_a_hanging_retriever_takes_few_threads_and_is_asked_once_it_is_back(ask, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    back = threading.Event()
    stuck = Fixed("a", back.wait)
    retriever = HybridFusionRetriever([stuck], timeout=0.01)
    try:
        for _ in range(65):
            with pytest.raises(StageTimeoutError):
                ask(retriever)
        assert len(stuck.queries) <= 16
    finally:
        back.set()
    for _ in range(PATIENCE * 100):
        try:
            assert ids(ask(retriever)) == ["a"]
            return
        except StageTimeoutError:
            threading.Event().wait(0.01)
    pytest.fail("the retriever was never tried again")
