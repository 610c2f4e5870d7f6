import random

import pytest

from llama_index_hybrid_rerank.bm25 import (
    AnalyzedDocument,
    IndexSnapshot,
    Scoring,
    build_segments,
    merging,
)
from tests.bm25.corpora import build, corpus, ranking, upsert, words


@pytest.mark.parametrize("method", ["lucene", "okapi"])
@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_of_writes_ranks_exactly_as_a_fresh_build(seed, method, monkeypatch):
    monkeypatch.setattr(merging, "TINY_SIZE", 0)
    rng = random.Random(seed)
    documents = corpus(300, seed=seed, longest=8)
    index, most_segments = build(documents, method=method), 0
    for _ in range(60):
        keys = [f"d{rng.randrange(400)}" for _ in range(rng.choice([1, 1, 3, 10, 40]))]
        if rng.random() < 0.6:
            batch = {key: words(rng, rng.randint(0, 8), vocabulary=90) for key in keys}
            index, documents = upsert(index, batch), documents | batch
        else:
            index = index.changed(delete=index.locate(keys))
            documents = {key: terms for key, terms in documents.items() if key not in keys}
        fresh = build(documents, method=method)
        query, top_k = words(rng, rng.randint(1, 5), vocabulary=90), rng.choice([1, 5, 500])
        assert ranking(index, query, top_k) == ranking(fresh, query, top_k)
        assert index.count == len(documents)
        most_segments = max(most_segments, len(index.parts))
    assert most_segments >= 3


def test_ties_go_by_key_whatever_the_order_of_writes():
    for seed in range(5):
        keys = [f"k{number:03}" for number in range(60)]
        random.Random(seed).shuffle(keys)
        index = IndexSnapshot(Scoring())
        for key in keys:
            index = upsert(index, {key: ["same"] * 200})
        assert [key for key, _ in ranking(index, ["same"], 7)] == sorted(keys)[:7]


def test_a_snapshot_is_unchanged_by_later_writes():
    before = build(corpus(50))
    expected = ranking(before, ["w1", "w2"])
    after = upsert(before, {"d1": ["w2"] * 5})
    after = after.changed(delete=after.locate(["d2", "d3"]))
    assert ranking(before, ["w1", "w2"]) == expected != ranking(after, ["w1", "w2"])


def test_empty_and_blank_indexes_find_nothing():
    blank = build({"a": [], "b": []})
    assert ranking(IndexSnapshot(Scoring()), ["x"]) == ranking(blank, ["x"]) == []
    assert blank.changed(delete=blank.locate(["a"])).count == 1


def test_single_inserts_leave_few_segments():
    index = IndexSnapshot(Scoring())
    for key, terms in corpus(600, longest=200).items():
        index = upsert(index, {key: terms})
        assert len(index.parts) <= 5


def test_endless_upserts_keep_neither_dead_documents_nor_dead_terms():
    index = build(corpus(100))
    for turn in range(1000):
        index = upsert(index, {f"d{turn % 100}": [f"once{turn}-{n}" for n in range(10)]})
    assert sum(len(part.segment.keys) for part in index.parts) <= 140
    assert sum(len(part.segment.terms) for part in index.parts) <= 1400


def test_a_batch_past_the_size_limit_becomes_several_segments(monkeypatch):
    monkeypatch.setattr(merging, "MAX_SEGMENT_SIZE", 1000)
    documents = corpus(300)
    segments = list(
        build_segments((AnalyzedDocument(*item) for item in documents.items()), max_size=1000)
    )
    index = IndexSnapshot(Scoring()).changed(add=segments)
    assert len(index.parts) > 3
    assert ranking(index, ["w3", "w9"], 20) == ranking(build(documents), ["w3", "w9"], 20)
