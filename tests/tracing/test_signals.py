import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest
from llama_index.core import QueryBundle, VectorStoreIndex
from llama_index.core.query_engine import CitationQueryEngine

from llama_index_hybrid_rerank import Signals, hybrid_query_engine, trace
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.tracing import Alert
from llama_index_hybrid_rerank.tracing.stage import stage
from tests.helpers import ScriptedLLM, hits, node
from tests.tracing.pipelines import QUESTION, WordRerank, engine_over


def ask(*questions):
    """ "a" is found, and anything else is not."""
    for question in questions:
        WordRerank(min_score=1).postprocess_nodes(hits("a"), query_str=question)


def test_rates_and_latency_from_many_threads(index):
    engine = engine_over(index, on_error="degrade")
    with Signals() as signals, ThreadPoolExecutor(8) as pool:
        list(pool.map(engine.query, [QUESTION] * 4 + ["bolo"] * 3 + ["boom"] * 2))
        with pytest.raises(RuntimeError):
            engine_over(index).query("boom")
    engine.query("bolo")
    now = signals.snapshot()
    assert (now.queries, now.not_found_rate, now.degraded_rate, now.error_rate) == (
        10,
        0.3,
        0.2,
        0.1,
    )
    assert now.mean_cited_position is None
    assert now.latency["retrieve:bm25"].count == now.latency["query"].count == 10
    assert 0 < now.latency["rerank:WordRerank"].p50 <= now.latency["query"].p95
    assert json.loads(json.dumps(asdict(now)))["queries"] == 10


def test_our_engines_verdicts_and_citations(index):
    llm = ScriptedLLM(replies=["O condutor [2]."])
    engine = hybrid_query_engine(index, language="pt", llm=llm, reranker=WordRerank(min_score=1))
    with Signals() as signals:
        engine.query(QUESTION)
        engine.query("bolo")
    now = signals.snapshot()
    assert (now.queries, now.not_found_rate, now.mean_cited_position) == (2, 0.5, 2)


def test_a_bare_retrieval_counts_once(index):
    with Signals() as signals:
        engine_over(index).retrieve(QueryBundle("bolo"))
    assert (signals.snapshot().queries, signals.snapshot().not_found_rate) == (1, 1)


def test_only_the_window_counts():
    with Signals(window=4) as signals:
        assert signals.snapshot().not_found_rate == 0
        ask(*"xxxxaaa")
    assert (signals.snapshot().queries, signals.snapshot().not_found_rate) == (4, 0.25)


def test_memory_stays_flat():
    def held_after(count):
        ask(*(f"a {i}" for i in range(count)))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        with Signals(window=10):
            warm = held_after(20)
            assert held_after(300) - warm < 30_000  # 300 samples would take four times that
    finally:
        tracemalloc.stop()


def test_one_alert_for_each_rise_above_the_limit():
    alerts = []
    with Signals(window=4, limits={"not_found_rate": 0.5}, on_alert=alerts.append):
        ask(*"xxx")
        assert alerts == []
        ask(*"axxxx")
        assert alerts == [Alert("not_found_rate", 0.75, 0.5, 4)]
        ask(*"aaaaxxx")
    assert len(alerts) == 2


def test_a_failing_callback_never_breaks_a_query(index, caplog):
    def broken(alert):
        raise OSError(f"no pager for {signals.snapshot().queries} queries")

    with Signals(limits={"not_found_rate": 0}, on_alert=broken, min_queries=1) as signals:
        assert engine_over(index).query("bolo").source_nodes == []
    assert "no pager for 1 queries" in caplog.text


def test_starting_twice_counts_once_and_alerts_are_logged_by_default(caplog):
    signals = Signals(limits={"not_found_rate": 0.1}, min_queries=1).start().start()
    ask("x")
    signals.stop()
    signals.stop()
    ask("x")
    assert signals.snapshot().queries == 1
    assert "not_found_rate is 1.000" in caplog.text


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_stock_citation_engines_citations(index, streaming, asynchronous):
    answer = "O condutor paga [1], salvo pedágio [2][1]. Veja [9]."
    engine = CitationQueryEngine.from_args(
        index, llm=ScriptedLLM(replies=[answer]), similarity_top_k=3, streaming=streaming
    )
    with Signals() as signals, trace() as t:
        response = await engine.aquery(QUESTION) if asynchronous else engine.query(QUESTION)
    if streaming:
        response = await response.get_response() if asynchronous else response.get_response()
    assert str(response) == answer
    assert (signals.snapshot().queries, signals.snapshot().mean_cited_position) == (1, 1.5)
    assert "and cited" in t.explain(t.queries[0].final_ids[1])


def test_a_citation_of_a_piece_counts_for_its_passage():
    long = " ".join(f"Frase {i} sobre quem paga multa." for i in range(12))
    index = VectorStoreIndex([node("long", long), node("short", "Crachá perdido.")])
    llm = ScriptedLLM(replies=["Sim [3]."])
    engine = CitationQueryEngine.from_args(
        index, llm=llm, citation_chunk_size=50, citation_chunk_overlap=0
    )
    with trace() as t:
        sources = len(engine.query(QUESTION).source_nodes)
        llm.replies[:] = [f"Sim [{sources}]."]
        engine.query(QUESTION)
    assert [query.cited_positions for query in t.queries] == [(1,), (2,)]


@pytest.mark.parametrize(
    ("answer", "positions"),
    [
        ("a [2] b [1, 3; 2]", [2, 1, 3]),
        ("[2-4] [Fonte 5]", [2, 3, 4, 5]),
        ("em [2024], [0], [1-999999999], [3.5], [a]", []),
    ],
)
def test_citation_marks(index, answer, positions):
    with trace() as t:
        index.as_query_engine(llm=ScriptedLLM(replies=[answer]), similarity_top_k=5).query(QUESTION)
    assert list(t.queries[0].cited_positions) == positions


async def coroutine(alert):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window"),
        ({"limits": {"notfound": 0.1}}, "choose from"),
        ({"limits": {"error_rate": 20}}, "error_rate"),
        ({"on_alert": print}, "without limits"),
        ({"on_alert": coroutine, "limits": {"error_rate": 0.1}}, "async"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Signals(**options)


def test_signals_alone_ask_for_no_costly_details():
    with Signals():
        assert not stage("retrieve", "any", query="q").listening
        with trace():
            assert stage("retrieve", "any", query="q").listening
