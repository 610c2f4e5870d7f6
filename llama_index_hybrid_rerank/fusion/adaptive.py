"""Adaptive fusion: lists scaled by their spread, and BM25 trusted as far as its hits match.

docs/benchmarks.md says how the constants were fitted.
"""

import math
from collections.abc import Sequence, Set
from statistics import fmean

from llama_index_hybrid_rerank.fusion.normalization import standard_deviation

SPREAD_DEPTH = 100
JUDGED_HITS = 3

# BM25 and dense search weigh the same at this coverage, on passages of this many bytes.
EVEN_COVERAGE, _USUAL_SIZE = 0.5, 800
_ONE_SENTENCE = 200  # bytes; a vector tells no more of a text for its being shorter still
COVERAGE_SLOPE, SIZE_SLOPE = 2.2, 0.35
_CHANCE_SLOPE = 2.8


def above_the_rest(scores: Sequence[float], zeros: int = 0) -> list[float]:
    """How many standard deviations each score stands above the list's lowest.

    A clear winner thus counts for more than the head of a flat list, on any model's scale.
    `zeros` is the number of passages that the list lacks because they scored nothing.
    """
    padded = [*scores, *[min([0.0, *scores])] * zeros]
    lowest, best = min(padded, default=0.0), sorted(padded)[-SPREAD_DEPTH:]
    if not best or best[0] == best[-1]:
        return [float(score > lowest) for score in scores]
    deviation = standard_deviation(best)
    return [(score - lowest) / deviation for score in scores]


def lexical_trust(asked: Set[str], best_hits: Sequence[tuple[Set[str], str]]) -> float:
    """BM25's weight where any other search has 1, from the terms and texts of its best hits.

    Hits that hold few of the question's terms show that it was asked in other words than the
    documents use. And the longer a passage, the less of it one vector can tell; but also the
    likelier it is to hold a few of the terms by chance.
    """
    coverage = size = 0.0
    if asked and best_hits:
        coverage = fmean(len(asked & terms) for terms, _ in best_hits) / len(asked)
        sizes = [max(size_of(text), _ONE_SENTENCE) for _, text in best_hits]
        size = fmean(math.log(one / _USUAL_SIZE) for one in sizes)
    surplus = coverage - EVEN_COVERAGE
    by_chance = _CHANCE_SLOPE * max(-surplus, 0) * max(size, 0)
    return math.exp(COVERAGE_SLOPE * surplus + SIZE_SLOPE * size - by_chance)


def size_of(text: str) -> int:
    """A text's bytes, which compare better between scripts than its characters."""
    return len(text.encode(errors="replace"))
