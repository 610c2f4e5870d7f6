"""The default ranking on each collection, with its constants fitted on the others.

    python -m benchmarks.held_out FOLDER[,every=N][,language=L][,embedding=NAME]...

A folder that is named again, with another embedding model, is left out as one. The weight of a
logit is fitted for each model. The pool's size and the excerpts' lengths are not fitted again.
"""

import argparse
from functools import cache
from itertools import product
from statistics import fmean
from unittest.mock import patch

from llama_index.core.schema import QueryBundle

from benchmarks.collection import Collection, described_collection
from benchmarks.models import default_engine
from benchmarks.pipeline import AS_TYPED, TOP_N, index_of
from benchmarks.tuning import golden_set
from llama_index_hybrid_rerank import ranking
from llama_index_hybrid_rerank.evaluation.tuning.grid import Fusion
from llama_index_hybrid_rerank.evaluation.tuning.recording import Recording
from llama_index_hybrid_rerank.fusion import adaptive

NAMES = ("EVEN_COVERAGE", "COVERAGE_SLOPE", "SIZE_SLOPE")
TRUSTS = list(product((0.4, 0.5, 0.6), (1.0, 2.2, 3.5), (0.0, 0.35, 0.7)))
WEIGHTS = (0.15, 0.3, 0.6, 1.2, 2.4)

Table = dict[tuple[tuple[float, ...], float], float]


def measure(collection: Collection) -> tuple[str, Table]:
    """The model's name, and nDCG@10 under each set of constants. Weight 0 is no reranker."""
    engine = default_engine(index_of(collection), collection.language, top_n=TOP_N, **AS_TYPED)
    retriever, model = engine.retriever, engine.reranker
    count, search = retriever.similarity_top_k, retriever.search
    searched = cache(lambda text: search(QueryBundle(text)))
    retriever.search = lambda question: searched(question.query_str)
    rerankers = {
        weight: model.model_copy(
            update={"reranker_weight": weight / ranking.logit_weight(model.model_name)}
        )
        for weight in WEIGHTS
    }
    runs = {setting: {} for setting in product(TRUSTS, (0, *WEIGHTS))}
    for question in golden_set(collection):
        scores = {}
        for trust in TRUSTS:
            with patch.multiple(adaptive, **dict(zip(NAMES, trust, strict=True))):
                recording = Recording(question, retriever)
            recording.scores = scores
            entries = ranking.first(recording.fused(Fusion.of(engine.config), count), count)
            pool = recording.pool(entries, model)
            orders = {w: recording.reranked(entries, pool, one) for w, one in rerankers.items()}
            for weight, order in {0: entries, **orders}.items():
                runs[trust, weight][question.id] = [
                    entry.key for entry in ranking.first(order, TOP_N)
                ]
    return model.model_name, {setting: collection.ndcg(run) for setting, run in runs.items()}


def fitted(sets: list[tuple[str, Table]], model: str) -> tuple[tuple[float, ...], float]:
    """The best constants with and without a reranker, and the best weight for `model`."""

    def weight_for(name: str, trust: tuple[float, ...]) -> float:
        tables = [table for own, table in sets if own == name] or [table for _, table in sets]
        return max(WEIGHTS, key=lambda weight: fmean(table[trust, weight] for table in tables))

    def quality(trust: tuple[float, ...]) -> float:
        return fmean(
            table[trust, weight_for(name, trust)] + table[trust, 0] for name, table in sets
        )

    trust = max(TRUSTS, key=quality)
    return trust, weight_for(model, trust)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", nargs="+", help="two or more folders in BEIR's layout")
    collections = list(map(described_collection, parser.parse_args().collections))
    results = [(one.name, *measure(one)) for one in collections]
    print("| | held out | held out, no reranker | constants | logit |\n|---|---|---|---|---|")
    for name, model, table in results:
        others = [rest for other, *rest in results if other.split(",")[0] != name.split(",")[0]]
        trust, weight = fitted(others, model)
        print(
            f"| {name} | {table[trust, weight]:.4f} | {table[trust, 0]:.4f} | {trust} | {weight} |"
        )
    for model in dict.fromkeys(model for _, model, _ in results):
        print(f"On all, for {model}:", *fitted([rest for _, *rest in results], model))


if __name__ == "__main__":
    main()
