"""What it costs to check each hit against the vector store, and to filter in it.

    python -m benchmarks.checking_cost default lists
    python -m benchmarks.checking_cost pgvector --postgres URL

Vectors are random, and each question comes with its own, so no model runs.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from llama_index.core import MockEmbedding, QueryBundle, VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from benchmarks import zipf
from benchmarks.postgres_bm25 import connect, drop_schema, pgvector_store, run
from benchmarks.timing import interleaved, report, seconds_of, settle
from llama_index_hybrid_rerank import BM25Store, hybrid_query_engine

DIMENSIONS = 384
MODEL = MockEmbedding(embed_dim=DIMENSIONS)
SCHEMA = "benchmark_checking"
DEPTH = 100  # of each of the engine's searches

_random = np.random.default_rng(0)


def vector() -> list[float]:
    return _random.standard_normal(DIMENSIONS).astype(np.float32).tolist()


def passages(size: int) -> list[TextNode]:
    nodes = zipf.nodes(size)
    for number, node in enumerate(nodes):
        node.embedding = vector()
        node.metadata["team"] = f"team-{number % 1000}"
        node.excluded_embed_metadata_keys = list(node.metadata)
    return nodes


def questions(how_many: int) -> list[QueryBundle]:
    texts = zipf.queries(how_many, stop_words=False)
    return [QueryBundle(text, embedding=vector()) for text in texts]


def only(key: str, value: object) -> MetadataFilters:
    return MetadataFilters(filters=[MetadataFilter(key=key, value=value)])


def default(_: argparse.Namespace, size: int = 50_000) -> None:
    nodes, asked = passages(size + 100), questions(100)
    index, bare = VectorStoreIndex(nodes[:size], embed_model=MODEL), BM25Store()
    bare.add(nodes[:size])
    engine = hybrid_query_engine(index, reranker=None)
    bm25, narrow = engine.retriever.retrievers[1], engine.with_filters(only("team", "team-7"))
    settle(partial(engine.retrieve, asked[0]), partial(narrow.retrieve, asked[0]))
    searches = {
        "the bare store": lambda question: bare.search(question.query_str, top_k=DEPTH),
        "the engine's store": lambda question: bm25.store.search(question.query_str, top_k=DEPTH),
        "its retrieve()": bm25.retrieve,
    }
    report(f"BM25, top {DEPTH} of {size:,}", interleaved(searches, asked, rounds=3))
    seconds: dict[str, list[float]] = {"plain": [], "1 in 1,000": [], "after an insert": []}
    for question, node in zip(asked, nodes[size:], strict=True):
        seconds["plain"].append(seconds_of(partial(engine.retrieve, question)))
        seconds["1 in 1,000"].append(seconds_of(partial(narrow.retrieve, question)))
        index.insert_nodes([node])
        seconds["after an insert"].append(seconds_of(partial(engine.retrieve, question)))
    report("The engine's retrieve(), with no reranker", seconds)


def lists(_: argparse.Namespace) -> None:
    nodes = passages(1000)
    for number, node in enumerate(nodes):
        node.metadata |= {"tenant": number % 10, "readers": [f"u{i}" for i in range(2000)]}
        node.excluded_embed_metadata_keys = list(node.metadata)
    index = VectorStoreIndex(nodes, embed_model=MODEL)
    beside_stock("1,000 nodes, each with 2,000 ids that no filter reads", index, only("tenant", 3))


def pgvector(arguments: argparse.Namespace, size: int = 100_000) -> None:
    url, table = arguments.postgres, f"{SCHEMA}.data_zipf"
    keys = {("tenant", "text"), ("team", "text")}
    store = pgvector_store(url, SCHEMA, embed_dim=DIMENSIONS, indexed_metadata_keys=keys)
    index = VectorStoreIndex.from_vector_store(store, embed_model=MODEL)
    steps = {
        "no vector index": f"VACUUM ANALYZE {table}",
        "HNSW": "SET maintenance_work_mem = '1GB'; "
        f"CREATE INDEX ON {table} USING hnsw (embedding vector_cosine_ops)",
    }
    try:
        for batch in iter_batch(passages(size), 5000):
            store.add(batch)
        for label, statement in steps.items():
            with connect(url) as connection:
                run(connection, statement)
            for share, filters in (("100", ("tenant", "tenant-7")), ("1,000", ("team", "team-7"))):
                beside_stock(f"{size:,} rows, {label}, 1 in {share}", index, only(*filters))
    finally:
        drop_schema(url, SCHEMA)


def beside_stock(title: str, index: VectorStoreIndex, filters: MetadataFilters) -> None:
    engine, asked = hybrid_query_engine(index, reranker=None, filters=filters), questions(50)
    for depth in (10, DEPTH):
        view = engine.with_config(engine.config.replace(retriever_top_k=depth, pool_size=depth))
        rivals: dict[str, Callable[[QueryBundle], list]] = {
            "stock": index.as_retriever(filters=filters, similarity_top_k=depth).retrieve,
            "our dense search": view.retriever.retrievers[0].retrieve,
            "our BM25": view.retriever.retrievers[1].retrieve,
            "the engine": view.retrieve,
        }
        settle(*(partial(rival, asked[0]) for rival in rivals.values()))
        report(f"{title}, top {depth}", interleaved(rivals, asked))
        print("  hits:", *(len(rival(asked[0])) for rival in rivals.values()))


def main() -> None:
    parts = {"default": default, "lists": lists, "pgvector": pgvector}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--postgres")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
