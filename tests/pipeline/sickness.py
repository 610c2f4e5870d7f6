"""Dependencies that can be made to hang, and an engine that has one of each."""

import asyncio
import threading
from typing import Any

from llama_index.core import VectorStoreIndex
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from llama_index_hybrid_rerank import BM25Store, hybrid_query_engine
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from tests.helpers import HashEmbedding, node

QUESTION = "multa da ZX-450B"


class Gate:
    """Lets calls through, or holds them from `hang` on."""

    def __init__(self):
        self.calls, self.held, self._open = [], [], None

    def __call__(self, *_):
        self.calls.append(1)
        if gate := self._open:
            self.held.append(gate)
            gate.wait()
        return "uma multa"

    def hang(self):
        self._open = threading.Event()

    def serve_new_calls(self):
        """As when a server is replaced, and the old connections are never closed."""
        self._open = None

    def release(self):
        gates, self._open = [self._open, *self.held], None
        for gate in filter(None, gates):
            gate.set()


class GatedEmbedding(HashEmbedding):
    gate: Any

    def _get_query_embedding(self, query):
        self.gate()
        return self._get_text_embedding(query)


class GatedStore(BM25Store):
    def __init__(self, gate):
        super().__init__()
        self.gate = gate

    def search(self, query, **options):
        self.gate()
        return super().search(query, **options)


class GatedRerank(BaseRerank):
    gate: Any

    def score(self, query, nodes):
        self.gate()
        return [1.0] * len(nodes)


class GatedPostprocessor(BaseNodePostprocessor):
    gate: Any

    def _postprocess_nodes(self, nodes, query_bundle=None):
        self.gate()
        return nodes


def index_with(embed_model=None):
    nodes = [
        node(f"n{n}", f"multa {n} da ZX-45{n}B", tenant=tenant, file_name=f"{tenant}.md")
        for n, tenant in enumerate("ababab")
    ]
    return VectorStoreIndex(nodes, embed_model=embed_model or HashEmbedding())


def engine_with(embed_model=None, **options):
    return hybrid_query_engine(index_with(embed_model), **{"reranker": None, **options})


def query(engine):
    return engine.query(QUESTION)


def aquery(engine):
    return asyncio.run(engine.aquery(QUESTION))


def failures(response):
    return " ".join(response.metadata.get("degraded", ()))
