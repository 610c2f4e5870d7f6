"""One list's scores, or its ranks, on a scale that other lists share."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean


def as_similarities(scores: Sequence[float | None]) -> list[float]:
    """The scores of a best-first list, made fit for score fusion.

    Scores that only rise down the list are distances, and are mirrored within their own range.
    When any score is missing or not finite, the places stand in for all of them.
    """
    known = [float(score) for score in scores if score is not None and math.isfinite(score)]
    if len(known) < len(scores):
        return [1 - place / len(scores) for place in range(len(scores))]
    if known and known[0] < known[-1] and all(a <= b for a, b in pairwise(known)):
        return [known[0] + known[-1] - distance for distance in known]
    return known


def reciprocal_ranks(count: int, weight: float, k: float) -> list[float]:
    """What each place of a list contributes: weight / (k + rank), with ranks from 1.

    Cormack, Clarke and Büttcher, "Reciprocal Rank Fusion outperforms Condorcet and individual Rank
    Learning Methods", SIGIR 2009.
    """
    return [weight / (k + rank) for rank in range(1, count + 1)]


def min_max(scores: Sequence[float]) -> list[float]:
    """Scale scores so that the best is 1 and the worst 0. Equal scores are all the best.

    LlamaIndex's "relative_score". Lee, "Analyses of Multiple Evidence Combination", SIGIR 1997.
    """
    low, high = min(scores, default=0.0), max(scores, default=0.0)
    if low == high:
        return [1.0] * len(scores)
    return [(score - low) / (high - low) for score in scores]


def three_sigma(scores: Sequence[float]) -> list[float]:
    """Scale scores so that three standard deviations around their mean span 0 to 1.

    An outstanding hit may pass 1. None falls below 0, since being found must not count against it.
    LlamaIndex's "dist_based_score". Mazzeschi, "Distribution-Based Score Fusion (DBSF), a new
    approach to Vector Search Ranking", 2023.
    """
    if min(scores, default=0.0) == max(scores, default=0.0):
        return [1.0] * len(scores)
    mean, deviation = fmean(scores), standard_deviation(scores)
    return [max(0.0, 0.5 + (score - mean) / (6 * deviation)) for score in scores]


def standard_deviation(scores: Sequence[float]) -> float:
    mean = fmean(scores)
    return math.hypot(*(score - mean for score in scores)) / math.sqrt(len(scores))
