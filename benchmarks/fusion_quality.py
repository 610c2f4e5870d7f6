"""nDCG@10 of `from_index`, with and without `exact_identifiers`, on all of each set's questions.

python -m benchmarks.fusion_quality FOLDER [FOLDER ...]
"""

import argparse
from collections import defaultdict

from llama_index.core import VectorStoreIndex

from benchmarks.collection import Collection, load_collection
from benchmarks.models import cached_embedding
from llama_index_hybrid_rerank import HybridFusionRetriever
from llama_index_hybrid_rerank.results import merge_hits

FUSIONS = {
    "RRF": {"mode": "reciprocal_rerank"},
    "min-max, 0.7 lexical": {"mode": "relative_score", "weights": [0.3, 0.7]},
}


def measure(collection: Collection) -> dict[str, str]:
    """Each question is searched once, and its lists are fused in every way."""
    index = VectorStoreIndex(collection.nodes(), embed_model=cached_embedding(collection.language))
    retriever = HybridFusionRetriever.from_index(index, language=collection.language)
    runs: dict[str, dict[str, list[str]]] = defaultdict(dict)
    with_pins = 0
    for key, question in collection.queries.items():
        dense, lexical = lists = [part.retrieve(question) for part in retriever.retrievers]
        pinned = retriever.exact_matches(question)
        with_pins += bool(pinned)
        results = {"dense": dense, "BM25": lexical}
        for name, options in FUSIONS.items():
            results[name] = merge_hits(lists, top_k=10, **options).hits
            results[f"{name}, identifiers"] = merge_hits(
                lists, top_k=10, pinned=pinned, **options
            ).hits
        for name, hits in results.items():
            runs[name][key] = [hit.node_id for hit in hits]
    return {
        **{name: f"{collection.ndcg(run):.4f}" for name, run in runs.items()},
        "questions with a rare identifier": f"{with_pins} of {len(collection.queries)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", help="collections in BEIR's layout")
    collections = map(load_collection, parser.parse_args().folders)
    columns = {collection.name: measure(collection) for collection in collections}
    print(f"| | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


if __name__ == "__main__":
    main()
