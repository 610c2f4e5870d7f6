import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload, LlamaDebugHandler

from llama_index_hybrid_rerank import DiversityFilter, ParentExpander, trace
from llama_index_hybrid_rerank.errors import (
    ConfigurationError,
    InputError,
    RerankError,
    StageTimeoutError,
)
from llama_index_hybrid_rerank.results import PinnedNode, pin_count
from tests.helpers import hits, ids, node
from tests.postprocessors.reranking import TableRerank
from tests.tracing.listening import dispatched

SCORES = {"a": 0.1, "b": 0.9, "c": 0.5}


def test_orders_by_the_model_and_cuts(rerank):
    result = rerank(TableRerank(table=SCORES, top_n=2), hits("a", "b", "c"))
    assert [(hit.node_id, hit.score) for hit in result] == [("b", 0.9), ("c", 0.5)]


def test_ties_keep_the_first_stage_order_and_none_drops(rerank):
    reranker = TableRerank(table={"c": 1, "a": 1, "b": None, "d": 1})
    assert ids(rerank(reranker, hits("c", "a", "b", "d"))) == ["c", "a", "d"]


def test_scores_are_plain_floats(rerank):
    (hit,) = rerank(TableRerank(table={"a": np.float32(0.5)}), hits("a"))
    assert type(hit.score) is float
    assert json.loads(hit.to_json())["score"] == 0.5


@pytest.mark.parametrize("table", [SCORES, {}], ids=["scored", "degraded"])
def test_the_input_is_untouched(rerank, table):
    given = hits("a", "b", "c")
    result = rerank(TableRerank(table=table, blend=0.5, on_error="degrade"), given)
    result[0].score = 99
    assert given == hits("a", "b", "c")


def test_blend_mixes_both_scores_scaled(rerank):
    # First stage 1, 1/2, 1/3 scales to 1, 1/4, 0; the model's to 0, 1, 1/2.
    result = rerank(TableRerank(table=SCORES, blend=0.6), hits("a", "b", "c"))
    assert ids(result) == ["a", "b", "c"]
    assert [hit.score for hit in result] == pytest.approx([0.6, 0.55, 0.2])


def test_a_subclass_chooses_the_scale_for_blending_only(rerank):
    class Cubed(TableRerank):
        def for_blending(self, scores):
            return [score**3 for score in scores]

    assert rerank(Cubed(table=SCORES), hits("a", "b", "c"))[1].score == 0.5
    blended = rerank(Cubed(table=SCORES, blend=0.5), hits("a", "b", "c"))
    assert blended[2].score == pytest.approx(0.5 * (0.125 - 0.001) / (0.729 - 0.001))


@pytest.mark.parametrize("blend", [0, 0.5, 1])
def test_min_score_is_on_the_models_scale_and_precedes_the_cut(rerank, blend):
    reranker = TableRerank(table=SCORES, min_score=0.5, blend=blend, top_n=2)
    assert ids(rerank(reranker, hits("a", "b", "c"))) == ["b", "c"]


def test_the_threshold_tells_apart_nodes_that_share_an_id(rerank):
    result = rerank(TableRerank(table=SCORES, min_score=0.5), hits(node("x", "a"), node("x", "b")))
    assert [hit.text for hit in result] == ["b"]


def test_a_pinned_hit_stays_ahead_but_must_pass_the_threshold(rerank):
    given = [PinnedNode(node=node("a", "a"), score=2.0), *hits("b")]
    first, second = rerank(TableRerank(table=SCORES), given)
    assert (first.node_id, pin_count(first)) == ("a", 1)
    assert first.score > second.score
    assert ids(rerank(TableRerank(table=SCORES, min_score=0.5), given)) == ["b"]


def test_no_passages_need_no_model_but_a_question_is_needed(rerank):
    assert rerank(TableRerank(table={}, delay=60), []) == []
    with pytest.raises(InputError, match="query"):
        TableRerank(table=SCORES).postprocess_nodes(hits("a"))


def test_a_failure_reaches_the_caller_as_it_is(rerank):
    with pytest.raises(KeyError):
        rerank(TableRerank(table={}), hits("a"))


@pytest.mark.parametrize("score", [float("nan"), float("inf")])
def test_a_score_that_is_no_number_is_an_error(rerank, score):
    with pytest.raises(RerankError, match="finite"):
        rerank(TableRerank(table={"a": score}), hits("a"))


def test_degrading_keeps_the_order_and_never_looks_like_not_found(rerank, caplog):
    reranker = TableRerank(table={}, on_error="degrade", min_score=5, top_n=2)
    with trace() as t:
        assert ids(rerank(reranker, hits("a", "b", "c"))) == ["a", "b"]
    assert t.queries[0].degraded == ("KeyError: 'a'",)
    assert not t.queries[0].not_found
    assert "KeyError" in caplog.text


def test_timeout(rerank):
    with pytest.raises(StageTimeoutError, match=r"0\.02 s"):
        rerank(TableRerank(table=SCORES, delay=1, timeout=0.02), hits("a", "b"))
    patient = TableRerank(table=SCORES, delay=1, timeout=0.02, on_error="degrade")
    assert ids(rerank(patient, hits("a", "b"))) == ["a", "b"]


async def test_the_loop_stays_free_and_cancelling_is_not_degraded():
    reranker = TableRerank(table=SCORES, delay=1, on_error="degrade")
    task = asyncio.create_task(reranker.apostprocess_nodes(hits("a"), query_str="q"))
    await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_eight_threads_get_what_one_gets():
    reranker = TableRerank(table={str(i): i % 7 for i in range(40)}, delay=0.001, min_score=2)
    inputs = [hits(*map(str, range(start, start + 8))) for start in range(32)]

    def run(given):
        return reranker.postprocess_nodes(given, query_str="q")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, inputs)) == list(map(run, inputs))


def test_llamaindex_events_and_callbacks(rerank):
    debug = LlamaDebugHandler(print_trace_on_end=False)
    reranker = TableRerank(table=SCORES, top_n=1, callback_manager=CallbackManager([debug]))
    with dispatched() as events:
        rerank(reranker, hits("a", "b"))
    assert [e.class_name() for e in events] == ["ReRankStartEvent", "StageEvent", "ReRankEndEvent"]
    assert (ids(events[0].nodes), ids(events[-1].nodes)) == (["a", "b"], ["b"])
    ((start, end),) = debug.get_event_pairs(CBEventType.RERANKING)
    assert start.payload[EventPayload.TOP_K] == 1
    assert ids(end.payload[EventPayload.NODES]) == ["b"]


@pytest.mark.parametrize(
    "option",
    [
        {"top_n": 0},
        {"blend": 1.5},
        {"blend": float("nan")},
        {"timeout": 0},
        {"timeout": float("inf")},
        {"on_error": "ignore"},
        {"min_score": float("nan")},
        {"topn": 3},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        TableRerank(table={}, **option)


@pytest.mark.parametrize("kind", [TableRerank, DiversityFilter, ParentExpander])
def test_a_mistaken_option_is_told_its_near_name_or_none(kind):
    with pytest.raises(ConfigurationError, match=r"topn: unknown option \(use top_n\)"):
        kind(topn=3)
    with pytest.raises(ConfigurationError, match=r"embed_modle: unknown option$"):
        kind(embed_modle=3)
