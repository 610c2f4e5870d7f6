"""Seeded documents, and an index of them that is written as a store would write it."""

import random

from llama_index_hybrid_rerank.bm25 import AnalyzedDocument, IndexSnapshot, Scoring, build_segments


def words(rng, count, vocabulary=60):
    """From w1, the commonest, by Zipf's law."""
    return [f"w{int((vocabulary + 1) ** rng.random())}" for _ in range(count)]


def corpus(size, *, seed=0, longest=30, vocabulary=60):
    rng = random.Random(seed)
    return {f"d{n}": words(rng, rng.randint(1, longest), vocabulary) for n in range(size)}


def upsert(index, documents):
    segments = list(
        build_segments(AnalyzedDocument(key, terms) for key, terms in documents.items())
    )
    return index.changed(delete=index.locate(documents), add=segments)


def build(documents, **scoring):
    return upsert(IndexSnapshot(Scoring(**scoring)), documents)


def ranking(index, terms, top_k=1000, allow=None):
    hits = index.search(terms, top_k=top_k, allow=allow)
    return [(segment.keys[number], score) for score, segment, number in hits]
