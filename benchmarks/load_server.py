"""The reference service over a collection, with dependencies that `benchmarks.load` can hang.

Under /main is the default engine, under /patient the same with no deadline, and under /unreranked
that with no reranker. /remote has a reranker that is a blocking call of 30 ms and, with ours, BM25
in PostgreSQL. /second is another default engine, with an index of its own.
"""

import argparse
import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

import uvicorn
from fastapi import FastAPI
from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import SentenceTransformerRerank
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores import MetadataFilters

from benchmarks.collection import Collection, described_collection
from benchmarks.models import cached_embedding
from examples.service.app import calm_the_collector, create_app
from llama_index_hybrid_rerank import (
    CrossEncoderRerank,
    HybridConfig,
    PostgresBM25Store,
    Signals,
    hybrid_query_engine,
)
from llama_index_hybrid_rerank.cli.models import load_embedding, locate_embedding
from llama_index_hybrid_rerank.postprocessors.cross_encoder import default_model

DEADLINE = 1.0
KEY = "dummy"
EMBEDDING_SECONDS, RERANK_SECONDS = 0.02, 0.03

EngineFor = Callable[[MetadataFilters], Any]
healthy = {"embedder": threading.Event(), "reranker": threading.Event()}


class RemoteEmbedding(BaseEmbedding):
    """The real model's vectors, made beforehand, after the wait of a hosted API."""

    vectors: Any
    can_hang: bool = False

    def _get_query_embedding(self, query: str) -> list[float]:
        if self.can_hang:
            healthy["embedder"].wait()
        time.sleep(EMBEDDING_SECONDS)
        return self.vectors[query]

    async def _aget_query_embedding(self, query: str) -> list[float]:
        while self.can_hang and not healthy["embedder"].is_set():
            await asyncio.sleep(0.1)
        await asyncio.sleep(EMBEDDING_SECONDS)
        return self.vectors[query]

    def _get_text_embedding(self, text: str) -> list[float]:
        raise NotImplementedError


class RemoteRerank(BaseNodePostprocessor):
    """Blocks, as the stock classes for Cohere, Jina and Voyage do."""

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        healthy["reranker"].wait()
        time.sleep(RERANK_SECONDS)
        return nodes[:5]


def indexes(collection: Collection, *, local_embedding: bool) -> dict[str, VectorStoreIndex]:
    cached, nodes = cached_embedding(collection.language), collection.nodes()
    for node, vector in zip(
        nodes, cached.get_text_embedding_batch([node.text for node in nodes]), strict=True
    ):
        node.embedding, node.metadata = vector, {"tenant": "a"}
        node.excluded_embed_metadata_keys = ["tenant"]
    vectors = {text: cached.get_query_embedding(text) for text in collection.queries.values()}
    models: dict[str, BaseEmbedding] = {
        name: RemoteEmbedding(vectors=vectors, can_hang=name == "remote")
        for name in ("main", "remote", "second")
    }
    if local_embedding:
        models["main"] = load_embedding(locate_embedding(None, collection.language))
    built = {name: VectorStoreIndex(nodes, embed_model=model) for name, model in models.items()}
    return {**built, "patient": built["main"], "unreranked": built["main"]}


def ours(name: str, index: VectorStoreIndex, language: str, store: Any) -> EngineFor:
    config = HybridConfig(language=language, rerank=name != "unreranked")
    local = CrossEncoderRerank(
        model=default_model(language),
        reading=config.reading,
        precision=config.precision,
        cache_size=0,
    )
    return hybrid_query_engine(
        index,
        config=HybridConfig(**config.model_dump()),
        reranker={"remote": RemoteRerank(), "unreranked": None}.get(name, local),
        store=store if name == "remote" else None,
        llm=MockLLM(max_tokens=8),
        streaming=True,
        on_error="degrade",
        **({} if name in ("patient", "unreranked") else {"deadline": DEADLINE}),
    ).with_filters


def stock(name: str, index: VectorStoreIndex, language: str) -> EngineFor:
    """Dense search and as many passages reranked as ours: the stock BM25 takes no new filter."""
    local = SentenceTransformerRerank(model=default_model(language), top_n=5)
    return lambda filters: index.as_query_engine(
        llm=MockLLM(max_tokens=8),
        streaming=True,
        filters=filters,
        similarity_top_k=HybridConfig(language=language).pool_size,
        node_postprocessors=[RemoteRerank() if name == "remote" else local],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collection")
    parser.add_argument("socket", type=int, help="the descriptor of a listening socket")
    parser.add_argument("engines", nargs="+")
    parser.add_argument("--postgres")
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--local-embedding", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("llama_index_hybrid_rerank").addHandler(logging.NullHandler())
    collection, app = described_collection(arguments.collection), FastAPI()
    language, signals, store = collection.language, Signals(), None
    for event in healthy.values():
        event.set()

    @app.post("/hang/{name}")
    async def hang(name: str) -> None:
        healthy[name].clear()

    @app.post("/heal/{name}")
    async def heal(name: str) -> None:
        healthy[name].set()

    with ExitStack() as stack:
        if not arguments.stock:
            signals.start()
            if arguments.postgres:
                table = f"load_{uuid4().hex[:8]}"
                store = PostgresBM25Store(arguments.postgres, table_name=table, language=language)
                stack.callback(store.clear)
        for name, index in indexes(collection, local_embedding=arguments.local_embedding).items():
            if name not in arguments.engines:
                continue
            engine_for = (
                stock(name, index, language)
                if arguments.stock
                else ours(name, index, language, store)
            )
            unlimited = {"max_searches": 1000} if name == "patient" else {}
            app.mount(f"/{name}", create_app(engine_for, {KEY: "a"}, signals, **unlimited))
        calm_the_collector()
        config = uvicorn.Config(
            app, log_level="warning", timeout_keep_alive=3600, timeout_graceful_shutdown=1
        )
        uvicorn.Server(config).run([socket.socket(fileno=arguments.socket)])


if __name__ == "__main__":
    main()
