import math

import pytest

from llama_index_hybrid_rerank.errors import ConfigurationError, RerankError
from llama_index_hybrid_rerank.inference.scorer import MAX_CHARACTERS, CrossEncoderScorer


class Lengths:
    """Scores a passage by its length, and notes what it was asked to read."""

    max_length, questions_at_once = 64, 2

    def __init__(self):
        self.read = []

    def logits(self, question, passages, **_):
        self.read += passages
        return [math.nan if text == "nan" else float(len(text)) for text in passages]


def make_scorer(cache_size=2, max_length=None):
    return CrossEncoderScorer(
        Lengths(), max_length=max_length, max_windows=1, cache_size=cache_size
    )


def test_the_least_recently_used_score_is_forgotten():
    scorer = make_scorer()
    for passage in ["a", "", "a", "ccc", "a", ""]:
        assert scorer.logits("q", [passage]) == [len(passage)]
    assert scorer.backend.read == ["a", "", "ccc", ""]


def test_another_question_is_another_score():
    scorer = make_scorer()
    scorer.logits("ab", ["c"])
    scorer.logits("a", ["c", "bc"])
    assert scorer.backend.read == ["c", "c", "bc"]


def test_without_a_cache_only_repeats_within_a_call_are_saved():
    scorer = make_scorer(cache_size=0)
    for _ in range(2):
        assert scorer.logits("q", ["a", "bb", "a"]) == [1, 2, 1]
    assert scorer.backend.read == ["a", "bb"] * 2


def test_text_is_cut_to_the_limit_and_repaired():
    scorer = make_scorer()
    assert scorer.logits("\udc80", ["x" * (MAX_CHARACTERS + 1), "a\ud800"]) == [MAX_CHARACTERS, 2]
    assert scorer.backend.read[1] == "a\ufffd"


def test_a_broken_score_is_an_error():
    with pytest.raises(RerankError, match="finite"):
        make_scorer().logits("q", ["nan"])


def test_a_length_past_the_model_is_refused():
    with pytest.raises(ConfigurationError, match="at most 64"):
        make_scorer(max_length=65)
