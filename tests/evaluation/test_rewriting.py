"""`compare`, `tune` and `calibrate_threshold` rewrite questions as the engine does."""

import pytest
from llama_index.core import PromptTemplate, Settings

from llama_index_hybrid_rerank import HyDE, hybrid_query_engine
from llama_index_hybrid_rerank.evaluation import calibrate_threshold, compare, evaluate, tune
from tests.evaluation.support import OverlapRerank
from tests.helpers import ScriptedLLM

RUNS = pytest.mark.parametrize("run", [compare, tune, calibrate_threshold])
REPLY = "The filter of the ZX-401B is changed every year."


@pytest.fixture
def few(collection):
    return collection[0], collection[1].sample(3)


@RUNS
@pytest.mark.parametrize("given", [False, True], ids=["Settings.llm", "llm="])
def test_rewriters_call_the_users_llm_once_a_question(few, run, given):
    Settings.llm, own = ScriptedLLM(replies=[REPLY]), ScriptedLLM(replies=[REPLY])
    run(*few, reranker=OverlapRerank(), expansions=[HyDE()], **{"llm": own} if given else {})
    assert (len(own.prompts), len(Settings.llm.prompts)) == ((3, 0) if given else (0, 3))


def test_the_rewrites_count_in_the_figures(few):
    index, golden = few
    Settings.llm = ScriptedLLM(replies=[REPLY])
    options = {"reranker": None, "top_n": 20}
    plain = evaluate(hybrid_query_engine(index, **options), golden)
    rewritten = evaluate(hybrid_query_engine(index, expansions=[HyDE()], **options), golden)
    compared = compare(index, golden, expansions=[HyDE()], **options).final
    untuned = tune(index, golden, expansions=[HyDE()], **options).untuned
    for report in (compared, untuned):
        assert report.results[0].passages[:20] == rewritten.results[0].passages
    assert plain.results[0].passages != rewritten.results[0].passages


@pytest.mark.usefixtures("no_llm")
def test_without_a_rewriter_no_llm_is_needed(few):
    assert compare(*few, reranker=OverlapRerank()).final["ndcg@10"] > 0
    assert tune(*few, reranker=OverlapRerank()).untuned["ndcg@10"] > 0
    assert calibrate_threshold(*few, reranker=OverlapRerank()).min_score > 0


@RUNS
@pytest.mark.usefixtures("no_llm")
@pytest.mark.parametrize("on_error", ["raise", "degrade"])
def test_a_rewriter_without_an_llm_fails_loudly(few, run, on_error):
    with pytest.raises(ValueError, match="No API key"):
        run(*few, reranker=OverlapRerank(), expansions=[HyDE()], on_error=on_error)


def test_a_rewriter_that_degraded_shows_in_the_warnings(few):
    Settings.llm = ScriptedLLM(replies=[ConnectionError("down")])
    comparison = compare(*few, reranker=None, expansions=[HyDE()], on_error="degrade")
    (warning,) = (line for line in comparison.warnings if "down" in line)
    assert warning.startswith("fused: 3 of 3 questions went on after a failure, such as")
    assert "hyde" in warning


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_rewriter_that_wrote_nothing_shows_in_the_warnings(few, timeout):
    def options():
        llm = ScriptedLLM(replies=[REPLY, ""])
        return {"reranker": None, "expansions": [HyDE()], "llm": llm, "timeout": timeout}

    warning = "hyde found nothing to search in the LLM's reply for 2 of 3 questions."
    assert f"fused: {warning}" in compare(*few, **options()).warnings
    assert warning in tune(*few, **options()).untuned.warnings
    assert (
        warning in calibrate_threshold(*few, **options() | {"reranker": OverlapRerank()}).warnings
    )


@RUNS
def test_an_updated_prompt_is_the_one_sent(few, run):
    index, golden = few
    llm = ScriptedLLM(replies=["ZX-401B?"])
    engine = hybrid_query_engine(index, reranker=OverlapRerank(), num_queries=2, llm=llm)
    engine.update_prompts({"retriever:query_gen_prompt": PromptTemplate("Reword: {query}")})
    run(engine, golden)
    assert set(llm.prompts) == {f"Reword: {question.text}" for question in golden}
