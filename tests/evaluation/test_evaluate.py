import json
import pickle
import time

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.evaluation import CorrectnessEvaluator, SemanticSimilarityEvaluator
from llama_index.core.query_engine import RetrieverQueryEngine

from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from llama_index_hybrid_rerank.evaluation import GoldenSet, evaluate
from tests.evaluation.support import Canned, OverlapRerank, labelled
from tests.helpers import HashEmbedding, ScriptedLLM, node

ANSWERED = GoldenSet.from_records(
    [
        {"query": "who pays", "passage": "driver pays", "answer": "the driver"},
        {"query": "tyres", "doc_id": "b"},
    ]
)


def engine_with(llm):
    index = VectorStoreIndex([node("a", "the driver pays"), node("b", "tyres wear")])
    return index.as_query_engine(llm=llm, similarity_top_k=1)


def test_means_per_question_scores_and_latency():
    class Slow(Canned):
        def _retrieve(self, query_bundle):
            time.sleep(0.01)
            return super()._retrieve(query_bundle)

    report = evaluate(Slow({"p": ["a"], "q": ["x", "b"]}), labelled(p="a", q="b"), metrics="MRR@10")
    assert report["mrr@10"] == report["MRR@10"] == 0.75
    assert type(report["mrr@10"]) is float
    assert report.per_query == {"p": {"mrr@10": 1}, "q": {"mrr@10": 0.5}}
    assert 10 <= report.latency_ms["p50"] <= report.latency_ms["p95"] <= report.latency_ms["p99"]
    assert "limits mrr@10" in report.warnings[-1]
    with pytest.raises(KeyError, match="has mrr@10"):
        report["ndcg@10"]


def test_an_engine_is_judged_after_its_postprocessors_without_its_llm():
    llm = ScriptedLLM()
    retriever = Canned({"b": ["a", "b"]})
    engine = RetrieverQueryEngine.from_args(retriever, llm, node_postprocessors=[OverlapRerank()])
    assert evaluate(retriever, labelled(b="b"))["mrr@10"] == 0.5
    assert evaluate(engine, labelled(b="b"))["mrr@10"] == 1
    assert llm.prompts == []


def test_unanswerable_questions_count_only_towards_not_found():
    retriever = Canned({"p": ["a"], "cake": [], "moon": ["a"]})
    golden = labelled(p="a", cake=None, moon=None)
    assert dict(evaluate(retriever, golden, metrics=["mrr", "not_found"])) == {
        "mrr": 1,
        "not_found": 0.5,
    }
    with pytest.raises(InputError, match="needs unanswerable"):
        evaluate(retriever, labelled(p="a"), metrics="not_found")


async def test_answers_are_scored_even_inside_an_event_loop():
    evaluators = {
        "correctness": CorrectnessEvaluator(llm=ScriptedLLM(replies=["4.0\nGood."])),
        "similarity": SemanticSimilarityEvaluator(embed_model=HashEmbedding()),
    }
    engine = engine_with(ScriptedLLM(replies=["the driver"]))
    report = evaluate(engine, ANSWERED, evaluators=evaluators)
    assert (report["mrr@10"], report["correctness"]) == (1, 4)
    assert report.scores("similarity") == {"q1": pytest.approx(1)}


async def test_a_retriever_that_is_async_only():
    class AsyncOnly(Canned):
        def _retrieve(self, query_bundle):
            raise NotImplementedError

        async def _aretrieve(self, query_bundle):
            return super()._retrieve(query_bundle)

    assert evaluate(AsyncOnly({"q": ["a"]}), labelled(q="a"))["mrr@10"] == 1


def test_ragas_records(tmp_path):
    report = evaluate(engine_with(ScriptedLLM(replies=["He does."])), ANSWERED, answers=True)
    report.save_ragas(tmp_path / "ragas.jsonl")
    assert json.loads((tmp_path / "ragas.jsonl").read_text().splitlines()[0]) == {
        "user_input": "who pays",
        "retrieved_contexts": ["the driver pays"],
        "response": "He does.",
        "reference": "the driver",
        "reference_contexts": ["driver pays"],
    }


def test_trec_eval_gives_the_same_figure_from_the_exported_files(tmp_path):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    chunks = [node(f"{doc}{n}", f"{doc} {n}", document=f"my {doc}") for doc in "xab" for n in "12"]
    golden = GoldenSet.from_records(
        [
            {"id": "q 1", "query": "p", "doc_id": ["my a", "my b", "gone"], "grade": [1, 3, 1]},
            {"id": "q2", "query": "q", "passage": "b 2"},
        ]
    )
    report = evaluate(Canned({"p": chunks, "q": chunks}), golden)
    report.save_trec(tmp_path / "run", tmp_path / "qrels")
    run = pytrec_eval.parse_run((tmp_path / "run").read_text().splitlines())
    qrels = pytrec_eval.parse_qrel((tmp_path / "qrels").read_text().splitlines())
    theirs = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(run)
    assert [scores["ndcg_cut_10"] for scores in theirs.values()] == pytest.approx(
        list(report.scores("ndcg@10").values())
    )


def test_a_report_pickled_under_its_earlier_class_names_opens():
    report = evaluate(Canned({"q": ["x", "a"]}), labelled(q="a"))
    now = pickle.dumps(report, protocol=0)
    earlier = now.replace(b"RetrievedPassage", b"Passage").replace(b"JudgedRanking", b"Ranking")
    assert earlier != now
    assert pickle.loads(earlier).results == report.results


def test_a_failure_is_raised_and_names_the_question():
    with pytest.raises(KeyError) as caught:
        evaluate(Canned({}), labelled(lost="a"))
    assert caught.value.__notes__ == ["While asking question lost: lost"]


def test_bad_arguments_are_refused():
    with pytest.raises(ConfigurationError, match="as_retriever"):
        evaluate(VectorStoreIndex([]), ANSWERED)
    with pytest.raises(ConfigurationError, match="gives no answers"):
        evaluate(Canned({}), ANSWERED, answers=True)
    evaluators = {"similarity": SemanticSimilarityEvaluator()}
    with pytest.raises(InputError, match="expected answers"):
        evaluate(engine_with(ScriptedLLM()), labelled(q="a"), evaluators=evaluators)
