"""A sick dependency harms only its own queries, and work that nobody waits for is dropped."""

import asyncio
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from llama_index_hybrid_rerank import (
    BM25Store,
    HybridFusionRetriever,
    HyDE,
    LLMListRerank,
    RerankAdapter,
    Signals,
    hybrid_query_engine,
)
from llama_index_hybrid_rerank.errors import ConfigurationError, RefusedError, StageTimeoutError
from llama_index_hybrid_rerank.evaluation import GoldenSet, compare, tune
from llama_index_hybrid_rerank.index.backends.simple import SimpleBackend
from llama_index_hybrid_rerank.inference import admission
from llama_index_hybrid_rerank.support import bulkhead
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from tests.helpers import ScriptedLLM, hits, node, where
from tests.index.engines import eventually
from tests.pipeline.sickness import (
    QUESTION,
    Gate,
    GatedEmbedding,
    GatedPostprocessor,
    GatedRerank,
    GatedStore,
    aquery,
    engine_with,
    failures,
    index_with,
    query,
)
from tests.retrievers.hybrid.parts import Fixed

TIMEOUT, PATIENCE = 2, 30  # the healthy stages have the same timeout, on a busy machine too
SICK = {
    "retrieve:dense": lambda gate: {"embed_model": GatedEmbedding(gate=gate)},
    "retrieve:bm25": lambda gate: {"store": GatedStore(gate)},
    "rewrite:hyde": lambda gate: {
        "expansions": [HyDE(llm=ScriptedLLM(replies=[gate]), cache_size=0)]
    },
    "rerank:GatedRerank": lambda gate: {"reranker": GatedRerank(gate=gate)},
    "rerank:RerankAdapter": lambda gate: {"reranker": GatedPostprocessor(gate=gate)},
    "rerank:LLMListRerank": lambda gate: {
        "reranker": LLMListRerank(llm=ScriptedLLM(replies=[lambda _: gate() and "[1, 2]"]))
    },
}


@pytest.fixture(params=[query, aquery])
def ask(request):
    return request.param


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.release()


def sick_engine(stage, gate):
    limit = "deadline" if stage.startswith("rerank") else "timeout"
    return engine_with(**SICK[stage](gate), **{limit: TIMEOUT}, on_error="degrade")


def ask_many(ask, engines):
    with ThreadPoolExecutor(bulkhead.HUNG_CALLS) as pool:
        return list(pool.map(ask, engines))


@pytest.mark.parametrize("stage", SICK)
def test_a_hung_dependency_is_named_spared_and_used_again(stage, gate, ask, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    engine, name = sick_engine(stage, gate), stage.partition(":")[2]
    assert not failures(ask(engine))
    gate.hang()
    # Views and reconfigured engines wait on the same things, so they share the bound.
    copies = [engine.with_filters(where(tenant="a")).with_config(engine.config) for _ in range(80)]
    with Signals() as signals:
        responses = ask_many(ask, copies)
    for response in responses:
        assert {hit.metadata["tenant"] for hit in response.source_nodes} == {"a"}
        assert name in failures(response)
    assert len(gate.held) <= 2 * bulkhead.HUNG_CALLS
    counted = asdict(signals.snapshot())
    assert counted["shed"][stage] >= bulkhead.HUNG_CALLS
    assert counted["shed"][stage] + counted["refused"][stage] == 80
    assert counted["refused"][stage] >= 80 - 3 * bulkhead.HUNG_CALLS
    assert not failures(ask(sick_engine(stage, Gate())))
    gate.release()
    eventually(lambda: not failures(ask(engine)))


@pytest.mark.parametrize("stage", ["retrieve:dense", "rerank:GatedRerank"])
def test_a_dependency_is_used_again_even_if_its_hung_calls_never_end(stage, gate, ask):
    engine = sick_engine(stage, gate)
    gate.hang()
    assert "RefusedError" in "".join(map(failures, ask_many(ask, [engine] * 30)))
    gate.serve_new_calls()
    eventually(lambda: not failures(ask(engine)))
    assert not any(map(failures, ask_many(ask, [engine] * 16)))


def test_without_degrade_the_refusal_is_raised_and_counted(gate, ask, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    gate.hang()
    reranker = GatedRerank(gate=gate, timeout=0.03)
    ask_many(ask, [engine_with(reranker=reranker, on_error="degrade")] * 16)
    with Signals() as signals, pytest.raises(RefusedError, match="GatedRerank hangs"):
        ask(engine_with(reranker=reranker))
    assert signals.snapshot().refused == {"rerank:GatedRerank": 1}


def test_indexes_that_share_a_hung_embedder_share_its_bound(gate, ask, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    model = GatedEmbedding(gate=gate)
    engines = [engine_with(model, timeout=TIMEOUT, on_error="degrade") for _ in range(40)]
    gate.hang()
    assert "the embedding model (GatedEmbedding) hangs" in failures(ask_many(ask, engines)[-1])
    assert len(gate.held) <= 2 * bulkhead.HUNG_CALLS


def test_engines_built_for_each_request_share_their_lexical_stores_bound(gate, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    options = {"store": GatedStore(gate), "timeout": TIMEOUT, "on_error": "degrade"}
    index = index_with()
    engines = [hybrid_query_engine(index, reranker=None, **options) for _ in range(40)]
    gate.hang()
    assert "bm25 hangs" in failures(ask_many(query, engines)[-1])
    assert len(gate.held) <= 2 * bulkhead.HUNG_CALLS


@pytest.mark.parametrize("timeout", [None, 0.05])
async def test_a_task_that_a_given_up_search_shielded_still_writes(timeout):
    store, tasks, given_up = BM25Store(), [], asyncio.Event()

    async def write():
        await given_up.wait()
        await store.async_add([node("n", "multa")])

    class Shielding(Fixed):
        async def _aretrieve(self, query_bundle):
            tasks.extend([asyncio.current_task(), asyncio.create_task(write())])
            return await asyncio.shield(tasks[1])

    fusion = HybridFusionRetriever([Shielding([])], timeout=timeout)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(fusion.aretrieve("multa"), 0.5)
    await asyncio.wait(tasks[:1])
    given_up.set()
    await tasks[1]
    assert store.count() == 1


@pytest.mark.parametrize(
    ("deadline", "was_busy", "is_shed"), [(None, True, False), (5, False, False), (5, True, True)]
)
async def test_only_a_busy_model_under_a_deadline_gives_way_to_a_late_loop(
    deadline, was_busy, is_shed, gate, monkeypatch
):
    monkeypatch.setattr(admission, "_FRESH_SECONDS", 3600 if was_busy else 0)
    model = admission.Admission(1)

    class Admitted(GatedRerank):
        def score(self, query, nodes):
            with model.turn(1, "whole"):
                return super().score(query, nodes)

    reranker = Admitted(gate=Gate(), timeout=5, on_error="degrade")
    engine = engine_with(GatedEmbedding(gate=gate), reranker=reranker, deadline=deadline)
    reranker.score(QUESTION, [])
    engine.retrieve(QUESTION)
    gate.hang()
    answering = asyncio.create_task(engine.aquery(QUESTION))
    await asyncio.to_thread(eventually, lambda: gate.held)
    gate.release()
    time.sleep(1)
    failure = failures(await answering)
    assert "the event loop runs" in failure if is_shed else not failure


def test_stock_retrievers_built_for_each_request_share_one_bound(gate, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    index = index_with(GatedEmbedding(gate=gate))
    gate.hang()
    for _ in range(30):
        with pytest.raises(StageTimeoutError):
            HybridFusionRetriever([index.as_retriever()], timeout=0.05).retrieve("q")
    assert len(gate.held) <= bulkhead.HUNG_CALLS


async def cancel_when_held(gate, calls, count):
    tasks = list(map(asyncio.create_task, calls))
    async with asyncio.timeout(PATIENCE):
        while len(gate.held) < count:
            await asyncio.sleep(0.01)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


@pytest.mark.parametrize("stage", [*SICK, "postprocessor"])
async def test_callers_that_cancel_with_no_timeout_leave_other_engines_alone(stage, gate):
    parts = SICK.get(stage, lambda gate: {"node_postprocessors": [GatedPostprocessor(gate=gate)]})
    engine, other = engine_with(**parts(gate)), engine_with(**parts(Gate()))
    gate.hang()
    await cancel_when_held(gate, (engine.aquery(QUESTION) for _ in range(70)), 70)
    async with asyncio.timeout(PATIENCE):
        assert (await other.aquery(QUESTION)).source_nodes
        assert await asyncio.to_thread(int) == 0
        gate.serve_new_calls()  # cancelling is not a sign of sickness
        assert (await engine.aquery(QUESTION)).source_nodes


@pytest.mark.parametrize("stock", [False, True])
async def test_a_cancelled_query_starts_nothing_more(gate, monkeypatch, stock):
    method = "stock_query" if stock else "query"
    searched, reranking, search = [], Gate(), getattr(SimpleBackend, method)
    engine = engine_with(GatedEmbedding(gate=gate), reranker=GatedRerank(gate=reranking))
    monkeypatch.setattr(SimpleBackend, method, lambda *given: searched.append(1) or search(*given))
    asker = HybridFusionRetriever([engine.index.as_retriever()]) if stock else engine
    gate.hang()
    await cancel_when_held(gate, [asker.aretrieve(QUESTION)], 1)
    gate.release()
    await asyncio.sleep(0.3)
    assert (searched, reranking.calls) == ([], [])
    await asker.aretrieve(QUESTION)
    assert searched == [1]


async def test_a_cancelled_llm_reranker_asks_no_further_prompt(gate):
    llm = ScriptedLLM(replies=[lambda _: gate() and "[1, 2]"])
    reranker = LLMListRerank(llm=llm, window_size=2)
    gate.hang()
    await cancel_when_held(gate, [reranker.apostprocess_nodes(hits(*"abcdef"), query_str="q")], 1)
    gate.release()
    await asyncio.sleep(0.3)
    assert len(llm.prompts) == 1


def test_a_fusion_inside_one_that_timed_out_does_not_search_its_rewrites(gate):
    searched = Fixed("a")
    inner = HybridFusionRetriever([searched], expansions=[HyDE(llm=ScriptedLLM(replies=[gate]))])
    gate.hang()
    with pytest.raises(StageTimeoutError):
        HybridFusionRetriever([inner], timeout=TIMEOUT).retrieve("q")
    gate.release()
    threading.Event().wait(0.3)
    assert len(searched.queries) == 1


@pytest.mark.parametrize("timeout", [None, PATIENCE])
async def test_a_healthy_dependency_serves_hundreds_at_once(timeout):
    model = GatedEmbedding(gate=threading.Barrier(200, timeout=PATIENCE).wait)
    reranker = GatedRerank(gate=threading.Barrier(200, timeout=PATIENCE).wait, timeout=timeout)
    engine = engine_with(model, reranker=reranker, timeout=timeout)
    results = await asyncio.gather(*(engine.aretrieve(QUESTION) for _ in range(600)))
    assert {len(result) for result in results} == {5}


async def test_with_no_timeout_the_queue_is_still_bounded(gate):
    reranker, count = RerankAdapter(GatedPostprocessor(gate=gate)), bulkhead.MAX_CALLS
    gate.hang()
    calls = [reranker.apostprocess_nodes(hits("a"), query_str="q") for _ in range(count + 1)]
    *admitted, refused = map(asyncio.create_task, calls)
    with pytest.raises(RefusedError, match="RerankAdapter is full: 1,024 calls"):
        await refused
    assert len(gate.held) <= bulkhead.MAX_THREADS
    gate.release()
    assert all(await asyncio.gather(*admitted))


def test_the_engines_timeout_is_not_the_rerankers(ask):
    slow = GatedRerank(gate=lambda: threading.Event().wait(TIMEOUT + 0.2))
    assert not failures(ask(engine_with(reranker=slow, timeout=TIMEOUT)))


def test_the_reranker_gets_what_the_searches_leave_of_the_deadline(ask):
    left = []
    model = GatedEmbedding(gate=lambda: threading.Event().wait(0.5))
    reranker = GatedRerank(gate=lambda: left.append(check_deadline()), timeout=100)
    engine = engine_with(model, reranker=reranker, deadline=PATIENCE)
    ask(engine.with_filters(where(tenant="a")).with_config(engine.config))
    assert 0 < left[0] <= PATIENCE - 0.5
    with pytest.raises(ConfigurationError, match="deadline"):
        engine_with(deadline=0)


def test_past_the_deadline_nothing_is_reranked_but_the_last_stages_still_run(gate, ask):
    reranking, guard = Gate(), Gate()
    options = {
        "embed_model": GatedEmbedding(gate=gate),
        "reranker": GatedRerank(gate=reranking),
        "node_postprocessors": [GatedPostprocessor(gate=guard)],
        "deadline": TIMEOUT,
        "top_n": 2,
    }
    gate.hang()
    response = ask(engine_with(**options, on_error="degrade"))
    assert (len(response.source_nodes), reranking.calls, guard.calls) == (2, [], [1])
    assert "dense timed out after 2 s" in failures(response)
    assert "GatedRerank timed out" in failures(response)
    with pytest.raises(StageTimeoutError, match="dense timed out"):
        ask(engine_with(**options))


def test_cached_rewrites_are_served_while_the_llm_hangs_and_do_not_hide_it(gate, ask, monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    hyde = HyDE(llm=ScriptedLLM(replies=[gate]))
    engine = engine_with(expansions=[hyde], timeout=TIMEOUT, on_error="degrade")
    ask(engine)
    gate.hang()
    ask_many(engine.query, [f"multa {number}" for number in range(bulkhead.HUNG_CALLS)])
    assert not failures(ask(engine))
    assert "hyde hangs" in failures(engine.query("outra multa"))


def test_a_rerankers_copy_that_calls_something_else_has_its_own_bound(gate, ask):
    gate.hang()
    primary = GatedRerank(gate=gate, timeout=0.5)
    engine = engine_with(reranker=primary, on_error="degrade")
    backup = engine_with(reranker=primary.model_copy(update={"gate": Gate()}))
    assert "hangs" in failures(ask_many(ask, [engine] * 16)[-1])
    assert not failures(ask(backup))


@pytest.mark.parametrize("failing", [None, "reranker", "embedder"])
def test_a_query_frees_its_hits_without_the_garbage_collector(ask, failing):
    read = []

    def work(part):
        if part == failing:
            raise StageTimeoutError("overloaded")

    class Remembering(GatedRerank):
        def score(self, query, nodes):
            read.extend(map(weakref.ref, nodes))
            return super().score(query, nodes)

    reranker = Remembering(gate=lambda: work("reranker"))
    embedder = GatedEmbedding(gate=lambda: work("embedder"))
    engine = engine_with(embedder, reranker=reranker, on_error="degrade")
    gc.disable()
    try:
        assert bool(failures(ask(engine))) == bool(failing)
        assert read
        eventually(lambda: not any(reference() for reference in read))
    finally:
        gc.enable()


def test_compare_and_tune_take_an_engine_with_a_deadline():
    engine = engine_with(reranker=GatedRerank(gate=Gate()), deadline=PATIENCE, on_error="degrade")
    records = [{"query": f"multa ZX-45{n % 6}B {n}", "node_id": f"n{n % 6}"} for n in range(30)]
    golden = GoldenSet.from_records(records)
    with Signals() as signals:
        compare(engine, golden)
        tuned = engine.with_config(tune(engine, golden).config)
    assert (signals.snapshot().shed, signals.snapshot().refused) == ({}, {})
    assert query(tuned).source_nodes[0].node_id == "n0"
