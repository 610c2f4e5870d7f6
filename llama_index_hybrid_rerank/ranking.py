"""The order of results, as pure functions. The engine, `compare` and `tune` all go through them.

    fused -> pool -> reranked -> passing -> first

Under adaptive fusion a passage has a strength, in standard deviations: each search adds to it,
and then the reranker. Its score is that strength pressed into 0-1.
"""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from operator import add, attrgetter
from statistics import median
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from llama_index_hybrid_rerank.fusion import ADAPTIVE, RankedList, fuse
from llama_index_hybrid_rerank.fusion.adaptive import above_the_rest, size_of
from llama_index_hybrid_rerank.fusion.distribution import standard_deviation
from llama_index_hybrid_rerank.fusion.min_max import min_max

T = TypeVar("T")
Scores: TypeAlias = Mapping[Any, float | None]  # the model's, by key; None drops a passage
Texts: TypeAlias = Callable[[Any], str]  # a key to its passage

UNMEASURED_WEIGHT = 0.5
"""The strength that one logit adds, for a model that we have not measured."""

# Past this many bytes, both searches see a passage blurred, and the reranker counts for more.
LONG_PASSAGE, _LONGEST_COUNTED = 1600, 3

_WIDEST_SPREAD = 5.0  # of the logits in a pool; a wider one means other units, not more certainty
_SUREST = 1e-4  # a reranker's 0 or 1 is rounding, and must not outweigh everything else
_MIDDLE_STRENGTH, _STRENGTH_SCALE = 3.0, 3.0  # these move scores, and never the order
_PLACES_PER_UNPINNED = 5


class Traits(NamedTuple):
    """What adaptive fusion knows of a list beside its scores."""

    trust: float = 1.0  # multiplies its weight
    exhausted: bool = False  # whatever it lacks scored 0


class Search(NamedTuple):
    """One retriever's list for one query."""

    scores: RankedList
    weight: float = 1.0
    traits: Traits = Traits()


class Entry(NamedTuple):
    """A passage in a list. `pins` counts the question's rare codes that it holds."""

    key: Any
    score: float | None
    pins: int = 0
    shares: Mapping[int, float] = {}  # what each search, by position, gave it


class Reranker(Protocol):
    """How a reranker's scores count."""

    @property
    def blend(self) -> float: ...

    @property
    def reranker_weight(self) -> float | None: ...

    @property
    def logit_weight(self) -> float: ...

    def for_blending(self, scores: Sequence[float]) -> Sequence[float]: ...

    def as_logits(self, scores: Sequence[float]) -> Sequence[float]: ...


def search_weights(searches: Sequence[Search], mode: str) -> list[float]:
    """The weights that fusion uses. Adaptive ones add up to 1, over the lists that have hits."""
    if mode != ADAPTIVE:
        return [search.weight for search in searches]
    trusted = [one.weight * one.traits.trust if one.scores else 0.0 for one in searches]
    return [weight / (math.fsum(trusted) or 1) for weight in trusted]


def fused(
    searches: Sequence[Search],
    pins: Mapping[str, int],
    *,
    mode: str,
    rrf_k: float = 60,
    depth: int | None = None,
) -> list[Entry]:
    """One list: the pinned keys, even if no search found them, and the `depth` best others."""
    weights = search_weights(searches, mode)
    items = []
    if any(weights):
        items = fuse(
            [search.scores for search in searches],
            mode=mode,
            weights=weights,
            rrf_k=rrf_k,
            top_k=None if depth is None else depth + len(pins),
            keep=pins,
            exhausted=[at for at, search in enumerate(searches) if search.traits.exhausted],
        )
    scores = [item.score for item in items]
    entries = [Entry(key, score, pins.get(key, 0), shares) for key, score, shares in items]
    for key in sorted(pins.keys() - {item.key for item in items}):
        entries.append(Entry(key, None, pins[key]))
        scores.append(min([0.0, *scores[-1:]]))
    return _ordered(entries, scores, strengths=mode == ADAPTIVE)


def pool(entries: Sequence[Entry], size: int | None, text: Texts) -> list[Entry]:
    """What a reranker reads: the first `size` entries, and one more for each repeated text."""
    chosen = first(entries, size)
    while size and len(chosen) < len(entries) and len({text(one.key) for one in chosen}) < size:
        chosen = first(entries, len(chosen) + 1)
    return chosen


def reranked(
    entries: Sequence[Entry], scores: Scores, reranker: Reranker, text: Texts
) -> list[Entry]:
    """The entries in their final order. One that the model did not read counts as its worst."""
    kept = [entry for entry in entries if scores.get(entry.key, 0) is not None]
    read = {key: score for key, score in scores.items() if score is not None}
    if not read:
        return []
    if reranker.reranker_weight is not None:
        weight, logits = weighed(read, reranker, text)
        lowest = min(logits.values())
        added = [weight * logits.get(entry.key, lowest) for entry in kept]
        return _ordered(kept, list(map(add, _fused_strengths(kept), added)), strengths=True)
    lowest = min(read.values())
    model = [read.get(entry.key, lowest) for entry in kept]
    if blend := reranker.blend:
        sides = zip(min_max(_first_stage(kept)), min_max(reranker.for_blending(model)), strict=True)
        model = [blend * found + (1 - blend) * judged for found, judged in sides]
    return _ordered(kept, model, strengths=False)


def weighed(
    scores: Mapping[Any, float], reranker: Reranker, text: Texts
) -> tuple[float, dict[Any, float]]:
    """The strength that one logit adds in this pool, and the model's scores as logits.

    Logits are never stretched, so that a model's indifference does not become an opinion.
    """
    logits = reranker.as_logits(list(scores.values()))
    shrink = _WIDEST_SPREAD / max(standard_deviation(logits), _WIDEST_SPREAD)
    length = median(size_of(text(key)) for key in scores) / LONG_PASSAGE
    weight = (reranker.reranker_weight or 0) * reranker.logit_weight * shrink
    return weight * min(max(length, 1), _LONGEST_COUNTED), dict(zip(scores, logits, strict=True))


def passing(entries: Sequence[Entry], scores: Scores, min_score: float | None) -> list[Entry]:
    """Drop what the model scored too low, or was not given. A failure is not "irrelevant"."""
    return [
        entry
        for entry in entries
        if min_score is None
        or (score := scores.get(entry.key, -math.inf)) is None
        or score >= min_score
    ]


def first(
    items: Iterable[T], count: int | None, pins: Callable[[T], int] = attrgetter("pins")
) -> list[T]:
    """The first `count` items, read lazily. Pinned ones leave one place in five to the others.

    A question can mention a code and be answered by a passage that does not.
    """
    rest = iter(items)
    chosen = list(islice(rest, count))
    pinned = [at for at, item in enumerate(chosen) if pins(item)]
    allowed = max(len(chosen) - math.ceil(len(chosen) / _PLACES_PER_UNPINNED), 1)
    if not (surplus := pinned[allowed:]):
        return chosen
    others = list(islice((item for item in rest if not pins(item)), len(surplus)))
    displaced = surplus[len(surplus) - len(others) :]
    return [item for at, item in enumerate(chosen) if at not in displaced] + others


def guessed_logits(scores: Sequence[float]) -> list[float]:
    """Scores on an unknown scale: probabilities if all lie within 0-1, and otherwise logits."""
    if all(0 <= score <= 1 for score in scores):
        return [logit(score, _SUREST) for score in scores]
    # Moved to where logits lie, or a scale such as 900 to 1000 would press every score to 1.
    excess = max(max(scores) - logit(1, _SUREST), 0) + min(max(scores) - logit(0, _SUREST), 0)
    return [score - excess for score in scores]


def sigmoid(value: float) -> float:
    odds = math.exp(-abs(value))  # never overflows
    return (1 if value >= 0 else odds) / (1 + odds)


def logit(probability: float, margin: float = sys.float_info.epsilon) -> float:
    probability = min(max(probability, margin), 1 - margin)
    return math.log(probability / (1 - probability))


def _ordered(entries: Sequence[Entry], scores: Sequence[float], *, strengths: bool) -> list[Entry]:
    """The entries with these scores, best first. Ties keep their order.

    Pinned entries lead. Their scores are lifted where needed, so that code which sorts by score
    arrives at the same order.
    """
    tiers: dict[int, list[int]] = {}
    for at in sorted(range(len(entries)), key=scores.__getitem__, reverse=True):
        tiers.setdefault(entries[at].pins, []).append(at)
    result: list[Entry] = []
    best_below = -math.inf
    for pins, tier in sorted(tiers.items()):
        shortfall = best_below - scores[tier[-1]]
        lift = shortfall + 1e-6 * max(1.0, abs(best_below)) if shortfall >= 0 else 0.0
        lifted = [scores[at] + lift for at in tier]
        best_below = lifted[0]
        if strengths:
            lifted = [sigmoid((one - _MIDDLE_STRENGTH) / _STRENGTH_SCALE) for one in lifted]
        result[:0] = [
            Entry(entries[at].key, score, pins, entries[at].shares)
            for at, score in zip(tier, lifted, strict=True)
        ]
    return result


def _fused_strengths(entries: Sequence[Entry]) -> list[float]:
    """The strengths behind adaptive fusion's scores. Another retriever's are scaled to match."""
    scores = _first_stage(entries)
    if all(0 < score <= 1 for score in scores):
        return [logit(score) * _STRENGTH_SCALE + _MIDDLE_STRENGTH for score in scores]
    return above_the_rest(scores)


def _first_stage(entries: Sequence[Entry]) -> list[float]:
    scores = [entry.score for entry in entries if entry.score is not None]
    distances = len(set(scores)) > 1 and scores == sorted(scores)
    if len(scores) < len(entries) or distances:
        return [-float(rank) for rank in range(len(entries))]
    return scores
