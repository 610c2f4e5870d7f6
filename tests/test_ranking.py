from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llama_index_hybrid_rerank.ranking import Entry, Search, Traits, first, fused, pool, reranked
from tests.evaluation.support import OverlapRerank


def keys(entries):
    return [entry.key for entry in entries]


def entries(pins):
    return [Entry(at, 1 / (at + 2), count, lift=count / (at + 2)) for at, count in enumerate(pins)]


def order(given, scores, text=str, **settings):
    return reranked(given, dict(enumerate(scores)), OverlapRerank(**settings), text)


def listed(name, scores):
    return [(f"{name}{at}", score) for at, score in enumerate(scores)]


def test_ties_keep_their_order():
    assert keys(order(entries([0, 0, 0]), [1.0, 2.0, 1.0])) == [1, 0, 2]


def test_pinned_entries_lead_and_scores_still_descend():
    result = order(entries([0, 1, 2]), [0.9, 0.2, -3.0])
    assert [(entry.key, entry.pins) for entry in result] == [(2, 2), (1, 1), (0, 0)]
    assert result[0].score > result[1].score > result[2].score == 0.9


@pytest.mark.parametrize(
    ("pins", "count", "expected"),
    [
        ([1] * 6 + [0, 0], 5, [0, 1, 2, 3, 6]),
        ([1] * 4 + [0, 0], 5, [0, 1, 2, 3, 4]),
        ([1, 1, 0], 2, [0, 2]),
        ([1, 1, 0], 1, [0]),
        ([1] * 6, 5, [0, 1, 2, 3, 4]),
        ([1] * 10 + [0], 10, [*range(9), 10]),
        ([1, 1, 0], None, [0, 1, 2]),
    ],
)
def test_pins_leave_room_if_there_is_anything_to_fill_it(pins, count, expected):
    assert keys(first(entries(pins), count)) == expected


def test_pins_keep_the_places_that_they_earn():
    given = [Entry(0, 0.9, 1), Entry(1, 0.8, 1, lift=0.2), Entry(2, 0.5)]
    assert keys(first(given, 2)) == [0, 1]


def test_a_repeated_text_takes_no_place_in_the_pool():
    assert keys(pool(entries([0] * 7), 3, "aabacde".__getitem__)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("pinned", "read"), [(0, 12), (4, 12), (5, 13), (10, 18)])
def test_pins_take_a_third_of_the_pool_at_most(pinned, read):
    assert keys(pool(entries([1] * pinned + [0] * 20), 12, str)) == list(range(read))


def test_what_the_model_did_not_read_follows_what_it_did():
    assert keys(order(entries([0] * 4), [-9.0, 3.0], reranker_weight=1)) == [1, 0, 2, 3]


def test_a_clear_winner_beats_the_head_of_a_flat_list():
    clear = listed("clear", [0.9] + [0.3 - n / 1000 for n in range(99)])
    flat = listed("flat", [20 - n / 10 for n in range(100)])
    assert fused([Search(clear), Search(flat, 1.5)], {}, mode="adaptive")[0].key == "clear0"
    assert fused([Search(clear), Search(flat, 1.5)], {}, mode="relative_score")[0].key == "flat0"


def test_the_only_match_of_an_exhausted_list_is_a_clear_winner():
    flat = Search(listed("flat", [1 - n / 200 for n in range(100)]))
    lone = Search([("lone", 2.0)], traits=Traits(exhausted=True))
    assert fused([flat, lone], {}, mode="adaptive")[0].key == "lone"


SCORES = st.lists(st.integers(-1000, 1000), max_size=20).map(lambda some: sorted(some)[::-1])


@given(SCORES, SCORES, st.sampled_from([1e-4, 1, 1e4]), st.sampled_from([-5, 0, 0.8]))
def test_a_lists_scale_does_not_matter(dense, lexical, scale, shift):
    def scores(values):
        searches = [Search(listed("n", values)), Search(listed("n", lexical)[::2], 2)]
        return {entry.key: entry.score for entry in fused(searches, {}, mode="adaptive")}

    assert scores([shift + scale * value for value in dense]) == pytest.approx(scores(dense))


@given(SCORES, st.lists(st.floats(-1e9, 1e9), min_size=22, max_size=22), st.floats(0, 10))
def test_adaptive_scores_descend_between_0_and_1(dense, model, weight):
    found = fused([Search(listed("n", dense))], {"n3": 1, "other": 2}, mode="adaptive")
    scores = dict(zip(keys(found), model, strict=False))
    for result in (found, reranked(found, scores, OverlapRerank(reranker_weight=weight), str)):
        assert keys(result[:2]) == ["other", "n3"]
        assert all(1 >= above.score >= below.score >= 0 for above, below in pairwise(result))


@pytest.mark.parametrize("scores", [[0.5, 0.501, 0.502], [-7.0, -6.99, -6.98], [900, 900, 900.01]])
def test_a_models_indifference_leaves_the_order(scores):
    assert keys(order(entries([0] * 3), scores, reranker_weight=1)) == [0, 1, 2]


@pytest.mark.parametrize("scores", [[0.01, 0.02, 0.99], [-7, -6, 4], [0, 0, 9], [100, 110, 1000]])
def test_its_conviction_changes_it_on_any_scale(scores):
    assert order(entries([0] * 3), scores, reranker_weight=1)[0].key == 2
    assert order(entries([0] * 3), scores, reranker_weight=0)[0].key == 0


def test_a_model_that_uses_a_narrow_range_is_heard():
    given = [Entry(0, 0.6), Entry(1, 0.5), Entry(2, 0.45)]
    assert keys(order(given, [0.56, 0.7, 0.85], reranker_weight=1)) == [2, 1, 0]


def test_the_model_counts_for_more_on_long_passages():
    given, scores = entries([0, 0]), [-1.0, 2.0]
    assert keys(order(given, scores, lambda _: "x" * 500, reranker_weight=1)) == [0, 1]
    assert keys(order(given, scores, lambda _: "x" * 5000, reranker_weight=1)) == [1, 0]
