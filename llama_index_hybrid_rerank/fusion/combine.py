"""Merge ranked lists: each list gives each of its keys a share, and the shares make the score."""

import math
from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import compress, count
from typing import NamedTuple, TypeAlias

from llama_index_hybrid_rerank.fusion.adaptive import above_the_rest
from llama_index_hybrid_rerank.fusion.distribution import three_sigma
from llama_index_hybrid_rerank.fusion.min_max import min_max
from llama_index_hybrid_rerank.fusion.options import (
    ADAPTIVE,
    checked_mode,
    checked_rrf_k,
    checked_weights,
)
from llama_index_hybrid_rerank.fusion.reciprocal_rank import reciprocal_ranks
from llama_index_hybrid_rerank.fusion.similarities import as_similarities

RankedList: TypeAlias = Sequence[tuple[str, float | None]]


class Fused(NamedTuple):
    """One result. `shares` maps the position of each list that holds `key` to what it gave."""

    key: str
    score: float
    shares: dict[int, float]


def fuse(
    lists: Sequence[RankedList],
    *,
    mode: str,
    weights: Sequence[float] | None = None,
    rrf_k: float = 60,
    top_k: int | None = None,
    keep: Container[str] = (),
    exhausted: Container[int] = (),
) -> list[Fused]:
    """Fuse best-first lists of (key, score) into one, best first.

    A key repeated within a list counts once, at its first place. A list of weight 0 is left out.
    Ties go to the key with the best weight / rank in any list, then to the smaller key, so the
    order of the lists never matters.

    Args:
        lists: The ranked lists.
        mode: "reciprocal_rerank" sums weight / (rrf_k + rank). "relative_score",
            "dist_based_score" and "adaptive" take the weighted mean of normalised scores.
            "simple" takes the highest weighted raw score.
        weights: One for each list; 1 unless given.
        rrf_k: The rank constant of "reciprocal_rerank".
        top_k: How many results are wanted. Unset: all.
        keep: Keys that are wanted even if they fall below `top_k`.
        exhausted: The positions of the lists that hold all that scored above 0. "adaptive" pads
            them to the length of the longest.

    Example:
        >>> fuse([[("a", 9.0), ("b", 1.0)], [("b", 0.7)]], mode="reciprocal_rerank")[0].key
        'b'
    """
    mode, rrf_k = checked_mode(mode), checked_rrf_k(rrf_k)
    weights = checked_weights(weights, len(lists))
    total_weight = math.fsum(weights)

    places: list[dict[str, int]] = []
    given: list[list[float]] = []
    collected: dict[str, list[float]] = defaultdict(list)
    longest = max(map(len, compress(lists, weights)), default=0)
    for position, (ranked, weight) in enumerate(zip(lists, weights, strict=True)):
        scores = _first_of_each(ranked) if weight else {}
        places.append(dict(zip(scores, count())))
        zeros = longest - len(ranked) if position in exhausted else 0
        given.append(_shares(list(scores.values()), mode, weight, total_weight, rrf_k, zeros))
        for key, share in zip(scores, given[-1], strict=True):
            collected[key].append(share)

    # fsum is exact, so rounding cannot make a score depend on the order of the lists.
    totals = list(map(max if mode == "simple" else math.fsum, collected.values()))
    lowest = min(sorted(totals, reverse=True)[:top_k], default=math.inf)
    contenders = []
    for key, total in zip(collected, totals, strict=True):
        if total >= lowest or key in keep:
            held = {n: place[key] for n, place in enumerate(places) if key in place}
            standing = max([weights[n] / (place + 1) for n, place in held.items()])
            shares = {n: given[n][place] for n, place in held.items()}
            contenders.append((-total, -standing, key, Fused(key, total, shares)))
    fused = [contender[-1] for contender in sorted(contenders)]
    best = fused[:top_k]
    return best + [item for item in fused[len(best) :] if item.key in keep]


def _first_of_each(ranked: RankedList) -> dict[str, float | None]:
    scores = dict(ranked)
    if len(scores) < len(ranked):
        scores.update(reversed(ranked))
    return scores


def _shares(
    scores: Sequence[float | None],
    mode: str,
    weight: float,
    total_weight: float,
    rrf_k: float,
    zeros: int,
) -> list[float]:
    if mode == "reciprocal_rerank":
        return reciprocal_ranks(len(scores), weight, rrf_k)
    similarities = as_similarities(scores)
    if mode == "simple":
        # Dividing a negative score makes more weight a gain there too.
        return [score * weight if score >= 0 else score / weight for score in similarities]
    if mode == ADAPTIVE:
        scaled = above_the_rest(similarities, zeros)
    else:
        scaled = (min_max if mode == "relative_score" else three_sigma)(similarities)
    return [score * weight / total_weight for score in scaled]
