"""The order of results, as pure functions. The engine, `compare` and `tune` all go through them.

    fused -> pool -> reranked -> passing -> first

Under adaptive fusion a passage has a strength, in standard deviations: each search adds to it,
and then the reranker. Its score is that strength pressed into 0-1.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from functools import lru_cache
from itertools import islice
from operator import add
from pathlib import PurePath
from statistics import median
from typing import Any, NamedTuple, Protocol, TypeAlias

from llama_index_hybrid_rerank.fusion import ADAPTIVE, RankedList, fuse
from llama_index_hybrid_rerank.fusion.adaptive import above_the_rest, size_of
from llama_index_hybrid_rerank.fusion.normalization import min_max, standard_deviation

Scores: TypeAlias = Mapping[Any, float | None]  # the model's, by key; None drops a passage
Texts: TypeAlias = Callable[[Any], str]  # a key to its passage

# The strength that one logit adds, by the last part of a model's name or folder.
_LOGIT_WEIGHTS = {
    "ms-marco-MiniLM-L6-v2": 0.3,
    "ms-marco-MiniLM-L-6-v2": 0.3,
    "mmarco-mMiniLMv2-L12-H384-v1": 1.2,
}
_UNMEASURED_WEIGHT = 0.5

# Past this many bytes, both searches see a passage blurred, and the reranker counts for more.
LONG_PASSAGE, _LONGEST_COUNTED = 1600, 3

_WIDEST_SPREAD = 5.0  # of the logits in a pool; a wider one means other units, not more certainty
_USUAL_SPREAD, _MOST_WIDENED = 2.5, 5
_SUREST = 1e-4  # a reranker's 0 or 1 is rounding, and must not outweigh everything else
_MIDDLE_STRENGTH, _STRENGTH_SCALE = 3.0, 3.0  # these move scores, and never the order
_PLACES_PER_OPEN_ONE = 5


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
    """A passage in a list."""

    key: Any
    score: float | None
    pins: int = 0  # how many of the question's rare codes it holds
    lift: float = 0.0  # the part of its score that it owes to them
    shares: Mapping[int, float] = {}  # what each search, by position, gave it


class Reranker(Protocol):
    """How a reranker's scores count."""

    @property
    def blend(self) -> float: ...

    @property
    def reranker_weight(self) -> float | None: ...

    @property
    def model_name(self) -> str: ...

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
    entries = [Entry(key, score, pins.get(key, 0), shares=shares) for key, score, shares in items]
    for key in sorted(pins.keys() - {item.key for item in items}):
        entries.append(Entry(key, None, pins[key]))
        scores.append(min([0.0, *scores[-1:]]))
    return _ordered(entries, scores, strengths=mode == ADAPTIVE)


def spread(
    entries: Iterable[Entry], limit: int, document: Callable[[Any], Hashable]
) -> list[Entry]:
    """The first `limit` entries of each document."""
    taken: Counter[Hashable] = Counter()
    kept = []
    for entry in entries:
        taken[source := document(entry.key)] += 1
        if taken[source] <= limit:
            kept.append(entry)
    return kept


def pool(entries: Sequence[Entry], size: int | None, text: Texts) -> list[Entry]:
    """What a reranker reads: the first `size` entries, and more where those would be wasted.

    A repeated text takes no place, and pins take a third of the places at most.
    """
    chosen = first(entries, size)
    while size and len(chosen) < len(entries):
        pinned = {text(entry.key) for entry in chosen if entry.pins}
        others = {text(entry.key) for entry in chosen} - pinned
        if len(others) + min(len(pinned), size // 3) >= size:
            break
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


def with_blanks_last(
    entries: Sequence[Entry], blank: Set[Any], scores: Scores, reranker: Reranker, text: Texts
) -> list[Entry]:
    """`reranked`. The `blank` keys take no part in a blend, so that no weight can lift them."""
    readable = [entry for entry in entries if entry.key not in blank]
    order = reranked(readable, scores, reranker, text)
    if len(order) < len(readable):  # They are no better than what the model dropped.
        return order
    lowest = min([0.0, *(entry.score or 0.0 for entry in order)])
    return order + [Entry(entry.key, lowest) for entry in entries if entry.key in blank]


def weighed(
    scores: Mapping[Any, float], reranker: Reranker, text: Texts
) -> tuple[float, dict[Any, float]]:
    """The strength that one logit adds in this pool, and the model's scores as logits.

    Logits are not stretched, so that a model's indifference does not become an opinion.
    """
    logits = reranker.as_logits(list(scores.values()))
    shrink = _WIDEST_SPREAD / max(standard_deviation(logits), _WIDEST_SPREAD)
    length = median(size_of(text(key)) for key in scores) / LONG_PASSAGE
    weight = (reranker.reranker_weight or 0) * logit_weight(reranker.model_name) * shrink
    return weight * min(max(length, 1), _LONGEST_COUNTED), dict(zip(scores, logits, strict=True))


@lru_cache
def logit_weight(model: str) -> float:
    return _LOGIT_WEIGHTS.get(PurePath(model).name, _UNMEASURED_WEIGHT)


def passing(entries: Sequence[Entry], scores: Scores, min_score: float | None) -> list[Entry]:
    """Drop what the model scored too low, or was not given. A failure is not "irrelevant"."""
    return [
        entry
        for entry in entries
        if min_score is None
        or (score := scores.get(entry.key, -math.inf)) is None
        or score >= min_score
    ]


def first(entries: Iterable[Entry], count: int | None) -> list[Entry]:
    """The first `count` entries, read lazily. One place in five is won on merit, not by a pin.

    A question can mention a code and be answered by a passage that does not.
    """
    rest = iter(entries)
    chosen = list(islice(rest, count))
    pinned = [entry for entry in chosen if entry.pins]
    held = max(len(chosen) - math.ceil(len(chosen) / _PLACES_PER_OPEN_ONE), 1)
    if not (surplus := pinned[held:]):
        return chosen
    others = list(islice((entry for entry in rest if not entry.pins), len(surplus)))
    by_merit = sorted([*surplus, *others], key=own_score, reverse=True)
    losers = by_merit[len(surplus) :]
    return [entry for entry in (*chosen, *others) if entry not in losers]


def led_by_first(entries: Sequence[Entry], count: int) -> list[Entry]:
    """All entries, led by those that a cut to `count` keeps: not the head, if pins fill that."""
    return list({entry.key: entry for entry in (*first(entries, count), *entries)}.values())


def guessed_logits(scores: Sequence[float]) -> list[float]:
    """Scores on an unknown scale: probabilities if all lie within 0-1, and otherwise logits."""
    if all(0 <= score <= 1 for score in scores):
        # Many models use only a part of that range, so it is widened; but not so far that
        # rounding noise would speak.
        logits = [logit(score, _SUREST) for score in scores]
        spread = max(standard_deviation(logits), _USUAL_SPREAD / _MOST_WIDENED)
        return [value * max(_USUAL_SPREAD / spread, 1) for value in logits]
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
    shown = _pressed if strengths else float
    tiers: dict[int, list[int]] = {}
    for at in sorted(range(len(entries)), key=scores.__getitem__, reverse=True):
        tiers.setdefault(entries[at].pins, []).append(at)
    result: list[Entry] = []
    best_below = -math.inf
    for pins, tier in sorted(tiers.items()):
        shortfall = best_below - scores[tier[-1]]
        lift = shortfall + 1e-6 * max(1.0, abs(best_below)) if shortfall >= 0 else 0.0
        best_below = scores[tier[0]] + lift
        result[:0] = [
            Entry(
                entries[at].key, score, pins, lift and score - shown(scores[at]), entries[at].shares
            )
            for at in tier
            for score in [shown(scores[at] + lift)]
        ]
    return result


def _pressed(strength: float) -> float:
    return sigmoid((strength - _MIDDLE_STRENGTH) / _STRENGTH_SCALE)


def own_score(entry: Entry) -> float:
    return -math.inf if entry.score is None else entry.score - entry.lift


def _fused_strengths(entries: Sequence[Entry]) -> list[float]:
    """Undo `_pressed`. Scores that cannot have come from it are scaled by their spread."""
    scores = list(map(own_score, entries))
    if all(0 <= score <= 1 for score in scores):
        return [logit(score) * _STRENGTH_SCALE + _MIDDLE_STRENGTH for score in scores]
    return above_the_rest(_first_stage(entries))


def _first_stage(entries: Sequence[Entry]) -> list[float]:
    scores = [entry.score for entry in entries if entry.score is not None]
    distances = len(set(scores)) > 1 and scores == sorted(scores)
    if len(scores) < len(entries) or distances:
        return [-float(rank) for rank in range(len(entries))]
    return scores
