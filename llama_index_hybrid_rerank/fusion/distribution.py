"""Distribution-based score fusion, LlamaIndex's "dist_based_score".

Mazzeschi, "Distribution-Based Score Fusion (DBSF), a new approach to Vector Search Ranking", 2023.
"""

import math
from collections.abc import Sequence
from statistics import fmean


def three_sigma(scores: Sequence[float]) -> list[float]:
    """Scale scores so that three standard deviations around their mean span 0 to 1.

    An outstanding hit may pass 1. None falls below 0, since being found must not count against it.
    """
    if min(scores, default=0.0) == max(scores, default=0.0):
        return [1.0] * len(scores)
    mean, deviation = fmean(scores), standard_deviation(scores)
    return [max(0.0, 0.5 + (score - mean) / (6 * deviation)) for score in scores]


def standard_deviation(scores: Sequence[float]) -> float:
    mean = fmean(scores)
    return math.hypot(*(score - mean for score in scores)) / math.sqrt(len(scores))
