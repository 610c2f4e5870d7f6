"""A real model whose every pair takes a known time, asked more than it can answer."""

import asyncio
import math
import threading
import time
from types import SimpleNamespace

import pytest

from llama_index_hybrid_rerank import CrossEncoderRerank, Signals
from llama_index_hybrid_rerank.errors import StageTimeoutError
from llama_index_hybrid_rerank.inference.onnx_backend import usable_cores
from llama_index_hybrid_rerank.postprocessors import cross_encoder
from tests.helpers import hits
from tests.inference.tiny_models import save_tiny_model
from tests.pipeline.sickness import QUESTION, GatedEmbedding, engine_with, failures

pytestmark = pytest.mark.usefixtures("cache")

PAIRS = 4 * usable_cores()
PAIR_SECONDS = 0.04
QUESTION_SECONDS = 4 * PAIR_SECONDS
PASSAGES = hits(*(f"passage {number}" for number in range(PAIRS)))


@pytest.fixture
def model(tmp_path):
    """Its `reranker(**options)`, the pairs that it has `read`, and its `pair_seconds`."""
    folder = save_tiny_model(tmp_path / "model")
    backend = CrossEncoderRerank(model=folder)._scorer.backend
    session = backend._session

    def run(*arguments):
        model.read.append(1)
        model.free.wait()
        time.sleep(model.pair_seconds)
        return session.run(*arguments)

    def reranker(**options):
        return CrossEncoderRerank(**{"model": folder, "cache_size": 0, **options})

    backend._session = SimpleNamespace(run=run)
    model = SimpleNamespace(read=[], pair_seconds=PAIR_SECONDS, reranker=reranker, kept=backend)
    model.free = threading.Event()
    model.free.set()
    yield model
    model.free.set()


def ask(reranker, question="q"):
    return asyncio.create_task(reranker.apostprocess_nodes(PASSAGES, query_str=question))


async def reranked_of(count, reranker, gap):
    with Signals() as signals:
        asked = []
        for _ in range(count):
            asked.append(ask(reranker))
            await asyncio.sleep(gap)
        assert all(await asyncio.gather(*asked))
    now = signals.snapshot()
    assert (now.queries, now.refused) == (count, {})
    shed = now.shed.get("rerank:CrossEncoderRerank", 0)
    assert now.degraded_rate == shed / count
    return count - shed


@pytest.mark.parametrize(("load", "fewest"), [(0.5, 20), (2, 14), (5, 7), (1000, 3)])
async def test_overload_costs_some_questions_their_scores_and_wastes_little(model, load, fewest):
    reranker = model.reranker(timeout=1, on_error="degrade")
    reranked = await reranked_of(20 if load < 1 else 40, reranker, QUESTION_SECONDS / load)
    assert reranked >= fewest
    assert len(model.read) <= (reranked + 3) * PAIRS


async def test_the_estimate_follows_a_model_that_slows_down_and_speeds_up(model):
    reranker = model.reranker(timeout=0.6, on_error="degrade")
    await ask(reranker)
    model.pair_seconds = 0.3
    assert await reranked_of(4, reranker, 0.7) == 0
    model.pair_seconds = 0.005
    assert await reranked_of(20, reranker, 0.05) >= 15


async def test_an_idle_model_tests_an_estimate_by_which_nothing_would_fit(model):
    slow_search = GatedEmbedding(gate=lambda: time.sleep(1.2))
    engine = engine_with(slow_search, reranker=model.reranker(), deadline=2, on_error="degrade")
    model.pair_seconds = 1.2 / math.ceil(6 / usable_cores())
    await engine_with(reranker=model.reranker()).aquery(QUESTION)
    model.pair_seconds = 0
    assert not failures(await engine.aquery(QUESTION))


async def test_the_model_gives_way_to_an_event_loop_that_is_behind(model):
    loop, stalls = asyncio.get_running_loop(), []

    def stall():
        for seconds in stalls:
            loop.call_soon_threadsafe(time.sleep, seconds)

    options = {"reranker": model.reranker(), "deadline": 4, "on_error": "degrade"}
    engine = engine_with(GatedEmbedding(gate=stall), **options)
    await engine.aquery(QUESTION)
    assert not failures(await engine.aquery(QUESTION))
    stalls.append(1)
    assert "overloaded" in failures(await engine.aquery(QUESTION))


async def until_reading(model):
    while not model.read:
        await asyncio.sleep(0.005)


async def test_the_pairs_of_cancelled_questions_are_dropped(model):
    reranker = model.reranker()
    model.free.clear()
    asked = [ask(reranker) for _ in range(90)]
    await until_reading(model)
    for task in asked:
        task.cancel()
    await asyncio.wait(asked)
    model.free.set()
    assert await ask(reranker)
    assert len(model.read) <= PAIRS + usable_cores()


async def test_a_shed_question_costs_no_excerpt_and_a_remembered_one_is_never_shed(
    model, monkeypatch
):
    reranker = model.reranker(reading="focused", cache_size=100)
    expected = await ask(reranker, "known")
    model.free.clear()
    model.read.clear()
    busy = ask(reranker, "other")
    await until_reading(model)
    monkeypatch.setattr(cross_encoder, "Focus", None)
    hurried = reranker.model_copy(update={"timeout": QUESTION_SECONDS})
    with pytest.raises(StageTimeoutError, match=r"overloaded: it would need about .* s"):
        await ask(hurried, "fresh")
    assert await ask(hurried, "known") == expected
    model.free.set()
    await busy


async def test_with_no_timeout_hundreds_of_questions_wait_their_turn(model):
    model.pair_seconds, reranker = 0, model.reranker()
    first, *others = await asyncio.gather(*(ask(reranker) for _ in range(400)))
    assert others == [first] * 399
