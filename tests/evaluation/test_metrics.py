import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.evaluation import GoldenSet, compare, evaluate
from tests.evaluation.support import Canned, labelled, score

IDS = st.sampled_from([f"d{number}" for number in range(15)])


@pytest.mark.parametrize(
    ("metric", "retrieved", "labels", "expected"),
    [
        ("ndcg@2", "ab", dict.fromkeys("abcde", 1), 1),
        ("ndcg@10", "ba", {"a": 3, "b": 1}, 0.797),
        ("ndcg_exp@10", "ba", {"a": 3, "b": 1}, 0.710),
        ("precision@5", "a", {"a": 1}, 0.2),
        ("precision", "ax", {"a": 1}, 0.5),
        ("ndcg@10", "", {"a": 1}, 0),
        ("precision", "", {"a": 1}, 0),
        ("ndcg@10", "aa", {"a": 1}, 1),
        ("recall@10", "aa", {"a": 1, "b": 1}, 0.5),
        ("mrr@2", "xya", {"a": 1}, 0),
        ("mrr@10", "ba", {"a": 1, "b": 0}, 0.5),
        ("map@10", "axb", {"a": 1, "b": 1, "c": 1}, 0.556),
    ],
)
def test_hand_computed_values(metric, retrieved, labels, expected):
    assert score(metric, list(retrieved), relevant=labels) == pytest.approx(expected, abs=5e-4)


@settings(max_examples=100)
@given(
    st.lists(IDS, min_size=1, unique=True),
    st.dictionaries(IDS, st.integers(0, 4), min_size=1),
    st.integers(1, 20),
)
def test_metrics_equal_trec_eval(retrieved, labels, k):
    pytrec_eval = pytest.importorskip("pytrec_eval")

    def reference(measure, depth=None, gain=lambda grade: grade):
        run = {key: -float(rank) for rank, key in enumerate(retrieved[:depth])}
        qrels = {key: gain(grade) for key, grade in labels.items()}
        scores = pytrec_eval.RelevanceEvaluator({"q": qrels}, {measure}).evaluate({"q": run})
        return scores["q"][measure.replace(".", "_")]

    expected = {
        f"ndcg@{k}": reference(f"ndcg_cut.{k}"),
        f"ndcg_exp@{k}": reference(f"ndcg_cut.{k}", gain=lambda grade: 2**grade - 1),
        f"recall@{k}": reference(f"recall.{k}"),
        f"precision@{k}": reference(f"P.{k}"),
        f"hit_rate@{k}": reference(f"success.{k}"),
        f"map@{k}": reference(f"map_cut.{k}"),
        f"mrr@{k}": reference("recip_rank", depth=k),
        "ndcg": reference("ndcg"),
        "map": reference("map"),
        "recall": reference("set_recall"),
    }
    golden = GoldenSet.from_records([{"query": "q", "relevant": labels}])
    assert dict(evaluate(Canned({"q": retrieved}), golden, metrics=expected)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("name", ["ndcg@0", "ndcg@-1", "ndcg@ten", "f1@3", "not_found@5", ""])
def test_unknown_metrics_are_refused(name):
    with pytest.raises(ConfigurationError, match="ndcg@10"):
        score(name, ["a"], doc_id="a")


def difference(after, before):
    """Of the reciprocal ranks, given each question's rank of its right passage."""
    golden = labelled(**{f"q{number}": "a" for number in range(len(after))})
    systems = {
        name: Canned({f"q{n}": [*"bcdefghij"[: rank - 1], "a"] for n, rank in enumerate(ranks)})
        for name, ranks in {"before": before, "after": after}.items()
    }
    return compare(systems, golden, metrics="mrr").difference("after")


@pytest.mark.parametrize("count", [2, 3, 7, 8, 30, 500])
def test_intervals_equal_scipy(count):
    stats = pytest.importorskip("scipy.stats")
    rng = random.Random(count)
    after, before = ([rng.randint(1, 10) for _ in range(count)] for _ in range(2))
    change = difference(after, before)
    expected = stats.ttest_rel([1 / rank for rank in after], [1 / rank for rank in before])
    assert (change.low, change.high) == pytest.approx(
        tuple(expected.confidence_interval()), abs=2e-4
    )


def test_a_few_wins_prove_nothing():
    assert not difference([1] * 3, [2] * 3).significant
    assert difference([1] * 6, [2] * 6).significant
    assert difference([1], [2]).low is None
