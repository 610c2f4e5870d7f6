"""Merge ranked lists: each list gives each of its keys a share, and the shares make the score."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import compress, count
from numbers import Real
from typing import NamedTuple, TypeAlias

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.fusion.adaptive import above_the_rest
from llama_index_hybrid_rerank.fusion.normalization import (
    as_similarities,
    min_max,
    reciprocal_ranks,
    three_sigma,
)

MODES = ("reciprocal_rerank", "relative_score", "dist_based_score", "simple")  # LlamaIndex's
ADAPTIVE = "adaptive"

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
            tie_break = max([weights[n] / (place + 1) for n, place in held.items()])
            shares = {n: given[n][place] for n, place in held.items()}
            contenders.append((-total, -tie_break, key, Fused(key, total, shares)))
    fused = [contender[-1] for contender in sorted(contenders)]
    best = fused[:top_k]
    return best + [item for item in fused[len(best) :] if item.key in keep]


def checked_mode(mode: object) -> str:
    """The name of a mode, given as a string or as a member of LlamaIndex's `FUSION_MODES`."""
    name = getattr(mode, "value", mode)
    known = (*MODES, ADAPTIVE)
    if not isinstance(name, str) or name not in known:
        raise ConfigurationError(f"Unknown fusion mode {mode!r}. Use one of: {', '.join(known)}.")
    return name


def checked_rrf_k(rrf_k: float) -> float:
    """`rrf_k` itself, if it is a usable rank constant."""
    if not _is_amount(rrf_k):
        raise ConfigurationError(f"rrf_k must be a finite number of 0 or more, not {rrf_k!r}.")
    return rrf_k


def checked_weights(weights: Iterable[float] | None, lists: int) -> list[float]:
    """One weight for each of the lists: 1 unless given."""
    if weights is None:
        return [1.0] * lists
    given = list(weights) if isinstance(weights, Iterable) else [weights]
    if len(given) != lists:
        raise ConfigurationError(
            f"Expected {lists} weights, one for each retriever's list, but got {len(given)}."
        )
    if not all(map(_is_amount, given)):
        raise ConfigurationError(f"Weights must be finite numbers of 0 or more, not {given!r}.")
    if given and not any(given):
        raise ConfigurationError("All weights are 0; at least one must be positive.")
    return [float(weight) for weight in given]


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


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
