"""nDCG@10 of the default engine beside BM25, dense search, the textbook and fixed weights.

    python -m benchmarks.pipeline FOLDER[,every=N][,language=L][,embedding=NAME]... [--more]

Embeddings and scores are cached on disk. The textbook's pool is scored by our exact export,
truncating, which gives `SentenceTransformerRerank`'s scores.
"""

import argparse
from collections.abc import Callable, Mapping
from statistics import fmean

import Stemmer
from llama_index.core import VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.retrievers.bm25 import BM25Retriever as StockBM25Retriever

from benchmarks.collection import Collection, described_collection
from benchmarks.models import CachedRerank, cached_embedding, default_engine
from llama_index_hybrid_rerank.postprocessors.cross_encoder import default_model

Search = Callable[[QueryBundle], list[NodeWithScore]]
DEPTH, POOL, TOP_N = 100, 30, 10

AS_TYPED = {"typos": False, "phrases": False}
FIXED = {"mode": "relative_score", **AS_TYPED}  # the defaults of version 0.1
ENGINES = {
    "fixed weights": FIXED,
    "default": {},
    "fixed, no reranker": {**FIXED, "rerank": False},
    "default, no reranker": {"rerank": False},
    "no pins": {"exact_identifiers": False},
    "no diversity": {"diversity": False},
}
HEADLINE = ("BM25", "dense", "textbook", "fixed weights", "default")


def index_of(collection: Collection) -> VectorStoreIndex:
    model = cached_embedding(collection.language, collection.embedding)
    return VectorStoreIndex(collection.nodes(), embed_model=model)


def textbook(
    index: VectorStoreIndex, collection: Collection, reranker: BaseNodePostprocessor
) -> RetrieverQueryEngine:
    """Stock BM25 and dense search, RRF, and a reranker on the top 30."""
    bm25 = StockBM25Retriever.from_defaults(
        nodes=collection.nodes(),
        language=collection.language,
        stemmer=Stemmer.Stemmer(collection.language),
        similarity_top_k=min(DEPTH, len(collection.documents)),
    )
    fused = QueryFusionRetriever(
        [index.as_retriever(similarity_top_k=DEPTH), bm25],
        llm=MockLLM(),
        mode="reciprocal_rerank",
        num_queries=1,
        similarity_top_k=POOL,
        use_async=False,
    )
    return RetrieverQueryEngine.from_args(fused, llm=MockLLM(), node_postprocessors=[reranker])


def system(name: str, index: VectorStoreIndex, collection: Collection) -> Search:
    language = collection.language
    if name == "textbook":
        reranker = CachedRerank(model=default_model(language), max_windows=1, top_n=TOP_N)
        return textbook(index, collection, reranker).retrieve
    if name in ENGINES:
        return default_engine(index, language, top_n=TOP_N, **ENGINES[name]).retrieve
    dense, bm25 = default_engine(index, language, rerank=False, **AS_TYPED).retriever.retrievers
    return (dense if name == "dense" else bm25).retrieve


def ndcg(search: Search, collection: Collection) -> float:
    return collection.ndcg(
        {
            key: [hit.node_id for hit in search(QueryBundle(question))]
            for key, question in collection.queries.items()
        }
    )


def print_row(label: str, scores: Mapping[str, float]) -> None:
    print(f"| {label} | {' | '.join(f'{score:.4f}' for score in scores.values())} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", nargs="+", help="folders in BEIR's layout")
    parser.add_argument("--more", action="store_true", help="also leave out each stage in turn")
    parser.add_argument("--skip", nargs="+", default=[], choices=[*HEADLINE], help="columns")
    arguments = parser.parse_args()
    names = dict.fromkeys([*HEADLINE, *(ENGINES if arguments.more else ())])
    columns = [name for name in names if name not in arguments.skip]
    print(f"| (questions) | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    rows = []
    for collection in map(described_collection, arguments.collections):
        index = index_of(collection)
        rows.append({name: ndcg(system(name, index, collection), collection) for name in columns})
        print_row(f"{collection.name} ({len(collection.queries)})", rows[-1])
    print_row("mean", {name: fmean(row[name] for row in rows) for name in columns})


if __name__ == "__main__":
    main()
