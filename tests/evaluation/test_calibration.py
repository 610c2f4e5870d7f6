from statistics import fmean

import pytest

from llama_index_hybrid_rerank import HybridConfig, hybrid_query_engine
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from llama_index_hybrid_rerank.evaluation import GoldenSet, Question, calibrate_threshold, evaluate
from tests.evaluation.support import OverlapRerank


@pytest.fixture
def mixed(collection):
    """Unanswerable questions with one, two or three words of a passage: the last look real."""
    index, golden = collection
    unanswerable = [
        Question(
            id=f"u{n}",
            text=" ".join([*asked.text.split()[: 1 + n % 3], *"vwxyz"][:5]),
            unanswerable=True,
        )
        for n, asked in enumerate(golden.questions[:21])
    ]
    return index, GoldenSet([*golden, *unanswerable])


def errors_of(engine, golden):
    report = evaluate(engine, golden, metrics="not_found")
    refused = fmean(not r.passages for r in report.results if not r.question.unanswerable)
    return refused, 1 - report["not_found"]


def test_each_target_is_met_at_the_cost_of_the_other(mixed):
    index, golden = mixed
    engine = hybrid_query_engine(index, reranker=OverlapRerank(noise=0.1))
    lenient = calibrate_threshold(engine, golden, max_wrong_refusals=0.05)
    strict = calibrate_threshold(engine, golden, max_wrong_answers=0.1)
    assert errors_of(engine.with_config(lenient.config), golden)[0] <= 0.05
    assert errors_of(engine.with_config(strict.config), golden)[1] <= 0.1
    assert lenient.min_score < strict.min_score
    assert lenient.wrong_refusals < strict.wrong_refusals <= strict.lost_passages
    assert strict.wrong_answers < lenient.wrong_answers < 0.5
    assert engine.config.min_score is None


def test_errors_are_measured_on_held_out_questions(collection):
    index, golden = collection
    calibration = calibrate_threshold(index, golden, max_wrong_refusals=0, reranker=OverlapRerank())
    engine = hybrid_query_engine(index, reranker=OverlapRerank(), config=calibration.config)
    assert all(engine.retrieve(question.text) for question in golden)
    assert calibration.wrong_refusals > 0
    assert calibration.wrong_answers is None
    assert "too few to promise" in calibration.warnings[-1]


def test_the_threshold_is_the_conformal_one(collection):
    """A new score falls under the 4th lowest of 39 with a chance of 4 in 40."""
    index, golden = collection[0], collection[1].sample(39)
    engine = hybrid_query_engine(
        index, reranker=OverlapRerank(), blend=0.0, exact_identifiers=False
    )
    best = sorted(engine.retrieve(question.text)[0].score for question in golden)
    min_score = calibrate_threshold(engine, golden, max_wrong_refusals=0.1).min_score
    assert best[2] < min_score < best[3]
    assert min_score == pytest.approx(best[3], rel=1e-3)


def test_the_threshold_refuses_another_model(mixed, tmp_path):
    index, golden = mixed
    calibrate_threshold(index, golden, reranker=OverlapRerank()).save(tmp_path / "hybrid.json")
    config = HybridConfig.load(tmp_path / "hybrid.json")
    with pytest.raises(ConfigurationError, match="calibrated for overlap"):
        hybrid_query_engine(index, config=config, reranker=OverlapRerank(model="other"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reranker": None}, ConfigurationError, "there is none"),
        ({"max_wrong_refusals": 5}, ConfigurationError, "such as 0.05"),
        ({"max_wrong_refusals": 0.1, "max_wrong_answers": 0.1}, ConfigurationError, "not both"),
        ({"max_wrong_answers": 0.1}, InputError, "marked unanswerable"),
        ({"reranker": OverlapRerank(sign=0, noise=0)}, InputError, "same best score"),
    ],
)
def test_bad_arguments_are_refused(collection, options, error, message):
    with pytest.raises(error, match=message):
        calibrate_threshold(*collection, **options)
