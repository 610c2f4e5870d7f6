import copy
import pickle

import pytest

from llama_index_hybrid_rerank.support.cache import LRUCache


def filled(size, keys):
    cache = LRUCache(size)
    for key in keys:
        cache.put(key, key.upper())
    return cache


def held(cache):
    return [value for key in "abc" if (value := cache.get(key))]


@pytest.mark.parametrize(
    ("size", "keys", "values"), [(2, "abc", ["B", "C"]), (2, "abac", ["A", "C"]), (0, "a", [])]
)
def test_it_forgets_what_was_put_longest_ago(size, keys, values):
    assert held(filled(size, keys)) == values


def test_reading_a_value_keeps_it():
    cache = filled(2, "ab")
    cache.get("a")
    cache.put("c", "C")
    assert held(cache) == ["A", "C"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_a_copy_has_the_size_and_none_of_the_values(duplicate):
    cache = filled(2, "ab")
    copied = duplicate(cache)
    assert (copied.size, held(copied), held(cache)) == (2, [], ["A", "B"])
