"""Engines without models, and ways to watch what they read and write."""

import time

from llama_index.core.bridge.pydantic import Field

from llama_index_hybrid_rerank import BM25Store, hybrid_query_engine
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from tests.helpers import node, uuid_for


def passage(name, text, tenant="A"):
    made = node(uuid_for(name), text, document=name, name=name, tenant=tenant)
    made.excluded_embed_metadata_keys = ["name", "tenant"]
    return made


def names(hits):
    return [hit.metadata["name"] for hit in hits]


def engine_over(index, **options):
    return hybrid_query_engine(index, **{"reranker": None, "top_n": 10, **options})


def dense_of(engine):
    return engine.retriever.retrievers[0]


def bm25_of(engine):
    return engine.retriever.retrievers[1]


class Witness(BaseRerank):
    texts: list = Field(default_factory=list)

    def score(self, query, nodes):
        self.texts.extend(each.text for each in nodes)
        return [1.0] * len(nodes)


def writes_to_bm25(monkeypatch):
    """From now on: the nodes that were read for a `BM25Store`, and those that it was given."""
    compared, added = [], []
    outdated, add = BM25Store.outdated, BM25Store.add
    monkeypatch.setattr(BM25Store, "outdated", lambda s, n: compared.extend(n) or outdated(s, n))
    monkeypatch.setattr(BM25Store, "add", lambda s, n: added.extend(n) or add(s, n))
    return compared, added


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.01)
