from pathlib import Path

import pytest
from llama_index.core.query_engine import RetrieverQueryEngine

from llama_index_hybrid_rerank.errors import ConfigurationError, HybridRerankError, InputError
from llama_index_hybrid_rerank.evaluation import (
    GoldenSetWarning,
    RegressionError,
    assert_no_regression,
    compare,
    evaluate,
)
from tests.evaluation.support import Canned, OverlapRerank, labelled

BASELINE = Path(__file__).parent / "fixtures" / "baseline_v1.json"
GOLDEN = labelled(**{"multa": "a", "férias": "b"})


def system(multa="a", ferias="xb"):
    return Canned({"multa": list(multa), "férias": list(ferias), "nova": []})


def report(golden=GOLDEN, **lists):
    return evaluate(system(**lists), golden, metrics="mrr@10")


def test_the_saved_format_is_the_committed_one(tmp_path):
    report().save_baseline(tmp_path / "baseline.json")
    assert (tmp_path / "baseline.json").read_text("utf-8") == BASELINE.read_text("utf-8")


def test_a_drop_fails_and_names_only_the_questions_that_got_worse():
    assert_no_regression(report(), baseline=BASELINE, tolerance=0)
    assert_no_regression(report(ferias="b"), baseline=BASELINE)
    assert_no_regression(report(multa="xa"), baseline=BASELINE, tolerance=0.25)
    with pytest.raises(
        AssertionError, match=r"0.7500 to 0.5000.*\n  1.00 -> 0.50  multa$"
    ) as caught:
        assert_no_regression(report(multa="xa"), baseline=BASELINE)
    assert caught.value.questions == ("multa",)


def test_floors():
    assert_no_regression(report(), floors={"mrr@10": 0.75})
    with pytest.raises(RegressionError, match=r"under the floor of 0.8.*\n  0.50  férias$"):
        assert_no_regression(report(), floors={"mrr@10": 0.8})


def test_reports_and_comparisons_serve_as_baselines(tmp_path):
    comparison = compare({"old": system("x", "x"), "new": system()}, GOLDEN, metrics="mrr@10")
    comparison.save(tmp_path / "comparison.json")
    report().save(tmp_path / "report.json")
    for baseline in (report(), tmp_path / "comparison.json", tmp_path / "report.json"):
        assert_no_regression(comparison, baseline=baseline)
        with pytest.raises(RegressionError):
            assert_no_regression(report(multa="x"), baseline=baseline)


def test_editing_the_set_is_no_regression():
    grown = labelled(**{"nova": "c", "férias": "b", "multa": "a"})
    assert_no_regression(report(grown), baseline=BASELINE)
    relabelled = report(labelled(**{"multa": "z", "férias": "b"}))
    with pytest.warns(GoldenSetWarning, match="Not compared: 1"):
        assert_no_regression(relabelled, baseline=BASELINE)
    with pytest.raises(InputError, match="shares no question"):
        assert_no_regression(report(labelled(nova="c")), baseline=BASELINE)


def test_a_degraded_run_is_a_failure_but_no_regression():
    broken = OverlapRerank(noise=float("nan"), on_error="degrade")
    degraded = evaluate(RetrieverQueryEngine(system(), node_postprocessors=[broken]), GOLDEN)
    assert any("2 of 2 questions went on after a failure" in line for line in degraded.warnings)
    with pytest.raises(HybridRerankError, match="failed 2 times") as caught:
        assert_no_regression(degraded, floors={"mrr@10": 0.9})
    assert not isinstance(caught.value, AssertionError)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"floors": {"ndcg@10": 0.1}},
        {"floors": {"mrr@10": float("nan")}},
        {"baseline": BASELINE, "tolerance": float("nan")},
    ],
)
def test_a_gate_that_could_never_fail_is_refused(options):
    with pytest.raises(ConfigurationError):
        assert_no_regression(report(), **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not a baseline"),
        ("[]", "not a baseline"),
        ('{"format_version": 2}', "upgrade"),
        pytest.param("[" * 100_000 + "]" * 100_000, "not a baseline", id="deep"),
        pytest.param("9" * 5000, "not a baseline", id="long number"),
    ],
)
def test_bad_baselines(tmp_path, content, message):
    (tmp_path / "b.json").write_text(content)
    with pytest.raises(InputError, match=message):
        assert_no_regression(report(), baseline=tmp_path / "b.json")
