import pytest

from llama_index_hybrid_rerank.filters.refill import refill


def refilled(count, *, every, size=10_000, **options):
    """The hits and the depths searched, when one in `every` of `size` numbers is kept."""
    depths = []

    def search(depth):
        depths.append(depth)
        return range(size)[:depth]

    def keep(found):
        return (number for number in found if number % every == 0)

    return refill(search, keep, count, **options), depths


def test_one_search_is_enough_when_every_hit_passes():
    assert refilled(3, every=1) == ([0, 1, 2], [3])


def test_it_searches_deeper_until_enough_pass_and_returns_only_the_best():
    assert refilled(3, every=10) == ([0, 10, 20], [3, 12, 48])


@pytest.mark.parametrize(
    ("size", "kept", "depths"), [(0, [], [3]), (11, [0, 10], [3, 12]), (12, [0, 10], [3, 12, 48])]
)
def test_it_stops_quietly_when_the_search_has_no_more(size, kept, depths, caplog):
    assert refilled(3, every=10, size=size, max_depth=48) == (kept, depths)
    assert caplog.messages == []


def test_it_stops_at_the_greatest_depth_with_a_warning(caplog):
    assert refilled(3, every=10, max_depth=20) == ([0, 10], [3, 12, 20])
    (warning,) = caplog.messages
    assert "Only 2 of the 20 nearest" in warning


def test_enough_hits_at_the_greatest_depth_are_no_cause_for_a_warning(caplog):
    assert refilled(3, every=10, max_depth=21) == ([0, 10, 20], [3, 12, 21])
    assert caplog.messages == []


def test_the_greatest_depth_does_not_cut_a_larger_count():
    assert refilled(4, every=1, max_depth=2) == ([0, 1, 2, 3], [4])
    assert refilled(4, every=2, max_depth=2) == ([0, 2], [4])
