import random
import sys

import numpy as np
import pytest

from llama_index_hybrid_rerank.bm25 import top_k
from tests.bm25.corpora import build, corpus, ranking, upsert, words


@pytest.fixture(scope="module")
def documents():
    """Enough for several windows, and so short that scores often tie."""
    return corpus(40_000, longest=6, vocabulary=3000)


def both_ways(monkeypatch, search):
    compiled = search()
    with monkeypatch.context() as patch:
        patch.setattr(top_k, "load_kernel", lambda: None)
        return compiled, search()


@pytest.mark.parametrize("scoring", [{}, {"method": "okapi"}, {"k1": 0}])
def test_the_kernel_equals_numpy_to_the_last_bit(documents, scoring, monkeypatch):
    assert top_k.load_kernel() is not None
    rng = random.Random(0)
    index = upsert(build(documents, **scoring), corpus(2000, seed=1, vocabulary=3000))
    index = index.changed(delete=index.locate(rng.sample(sorted(documents), 500)))
    assert len(index.parts) == 2
    for turn in range(150):
        query = words(rng, rng.choice([1, 2, 4, 8, 40]), vocabulary=3000)
        k, share = rng.choice([1, 10, 100, 3000]), rng.choice([None, None, 0, 0.001, 0.02, 0.5])

        def allow(part, turn=turn, share=share):
            return np.random.default_rng(turn).random(len(part.segment.keys)) < share

        def search(query=query, k=k, allow=None if share is None else allow):
            return ranking(index, query, k, allow)

        compiled, plain = both_ways(monkeypatch, search)
        assert compiled == plain


def test_more_impacts_than_sixteen_bits_hold(monkeypatch):
    terms = [f"t{n}" for n in range(100) for _ in range(n + 1)]
    index = build({f"d{extra}": terms + ["pad"] * extra for extra in range(700)})
    assert index.parts[0].segment.impacts.dtype == np.uint32
    compiled, plain = both_ways(monkeypatch, lambda: ranking(index, ["t99", "t3"], 3))
    assert compiled == plain
    assert [key for key, _ in plain] == ["d0", "d1", "d2"]


def test_the_kernel_releases_the_gil_and_is_cached():
    kernel = top_k.load_kernel()
    for function in (kernel.top_k, kernel.top_k_among):
        assert function.targetoptions["nogil"]
        assert function.stats.cache_path


def test_without_numba_there_is_no_kernel(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "llama_index_hybrid_rerank.bm25.kernel", raising=False)
    assert top_k.load_kernel.__wrapped__() is None


def test_a_kernel_that_does_not_compile_is_reported_and_left_out(monkeypatch, caplog):
    monkeypatch.setattr("llama_index_hybrid_rerank.bm25.kernel.top_k", lambda *_: 1 / 0)
    assert top_k.load_kernel.__wrapped__() is None
    assert "numba did not work" in caplog.text
