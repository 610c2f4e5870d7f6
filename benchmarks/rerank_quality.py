"""What `precision="fast"` and windows do to nDCG@10, on BM25's candidates.

    python -m benchmarks.rerank_quality BEIR_FOLDER

Scores are kept on disk, so an interrupted run goes on where it stopped.
"""

import argparse
from collections.abc import Callable, Sequence
from statistics import fmean, stdev

import numpy as np
from llama_index.core.schema import BaseNode, TextNode
from scipy.special import logit
from scipy.stats import spearmanr

from benchmarks.candidates import bm25_candidates
from benchmarks.collection import load_collection
from benchmarks.models import CachedRerank, remembered
from llama_index_hybrid_rerank.postprocessors.cross_encoder import CrossEncoderRerank, default_model

REFERENCE = "exact, truncated"
Scorer = Callable[[str, Sequence[BaseNode]], Sequence[float]]


def cached_fast(model: str) -> Scorer:
    reranker = CrossEncoderRerank(model=model, precision="fast", max_windows=1)

    def score(query: str, nodes: Sequence[BaseNode]) -> list[float]:
        return remembered(
            f"{model}\0fast\0{query}",
            [node.get_content() for node in nodes],
            lambda texts: reranker.score(query, [TextNode(text=text) for text in texts]),
        )

    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--model", help="by default, by language")
    parser.add_argument("--queries", type=int, default=80)
    parser.add_argument("--candidates", type=int, default=10)
    options = parser.parse_args()

    collection = load_collection(options.folder).sample(options.queries)
    model = options.model or default_model(collection.language)
    candidates = bm25_candidates(collection, options.candidates)
    scorers: dict[str, Scorer] = {
        REFERENCE: CachedRerank(model=model, max_windows=1).score,
        "fast, truncated": cached_fast(model),
        "exact, windows": CachedRerank(model=model).score,
    }
    logits: dict[str, list[np.ndarray]] = {name: [] for name in scorers}
    runs: dict[str, dict[str, list[str]]] = {name: {} for name in scorers}
    for query, hits in candidates.items():
        for name, score in scorers.items():
            row = logit(score(collection.queries[query], [hit.node for hit in hits]))
            logits[name].append(row)
            runs[name][query] = [hits[at].node_id for at in np.argsort(-row, kind="stable")]

    print(f"{collection.name}, {model}: {len(candidates)} x {options.candidates} candidates")
    print("| Setting | nDCG@10 | Change ± s.e. | Spearman | Mean logit change |")
    print("|---|---|---|---|---|")
    baseline = collection.per_query(runs[REFERENCE])
    for name, run in runs.items():
        ndcg = collection.per_query(run)
        changes = [ndcg[query] - baseline[query] for query in baseline]
        rows = zip(logits[name], logits[REFERENCE], strict=True)
        print(
            f"| {name} | {fmean(ndcg.values()):.4f} "
            f"| {fmean(changes):+.4f} ± {stdev(changes) / len(changes) ** 0.5:.4f} "
            f"| {fmean(spearmanr(*pair).statistic for pair in rows):.3f} "
            f"| {np.abs(np.subtract(logits[name], logits[REFERENCE])).mean():.2f} |"
        )


if __name__ == "__main__":
    main()
