from hypothesis import given
from hypothesis import strategies as st

from llama_index_hybrid_rerank.inference.pairs import Window, plan_windows

STOP = 0


def plan(question, passage, room=509, max_windows=1000):
    return plan_windows(question, passage, room=room, max_windows=max_windows, full_stops={STOP})


def test_a_pair_that_fits_is_read_whole():
    assert plan([1] * 9, [2] * 500) == [Window(9, 0, 500)]


def test_one_window_is_truncation():
    assert plan([1] * 9, [2] * 900, max_windows=1) == [Window(9, 0, 500)]


def test_a_sentence_opens_a_window():
    assert Window(1, 701, 713) in plan([1], [2] * 700 + [STOP] + [3] * 12)


def test_past_the_cap_the_windows_that_share_the_question_are_read():
    passage = [2, 3] * 5000
    passage[6000] = 7
    windows = plan([2, 7], passage, max_windows=2)
    assert len(windows) == 2
    assert windows[1].start <= 6000 < windows[1].end


@given(st.integers(0, 300), st.integers(0, 700), st.integers(28, 200), st.randoms())
def test_windows_fit_the_model_and_cover_the_passage(asked, length, room, rng):
    passage = [rng.randrange(25) for _ in range(min(length, 60))] * (length // 60 + 1)
    windows = plan([1] * asked, passage, room)
    assert all(question_end + end - start <= room for question_end, start, end in windows)
    assert {at for _, start, end in windows for at in range(start, end)} == set(range(len(passage)))
    assert len(plan([1] * asked, passage, room, max_windows=3)) <= 3
