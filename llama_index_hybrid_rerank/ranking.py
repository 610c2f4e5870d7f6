"""The order of results, as pure functions. The engine, `compare` and `tune` all go through them.

    fused -> pool -> reranked -> passing -> first

Under adaptive fusion a passage has a strength, in standard deviations: each search adds to it,
and then the reranker. Its score is that strength pressed into 0-1.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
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

# How far under the best a boost reaches: a share of the list's range or, since a short list may
# hold nothing irrelevant to measure by, of the best score. Words that agree widen the latter.
_REACH_OF_RANGE = 0.4
_REACH, _REACH_WITH_SAME_TERMS, _WIDEST_REACH = 0.1, 0.25, 0.6
_FEWEST_TERMS = 0.5  # a contender shares more than this of the question's terms in the best passage
_VERSION_OVERLAP = 0.6  # Dice's coefficient of two passages' words
_RANK_OFFSET = 10  # where only the order is known, a passage scores 1 / (this + its rank)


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


class Wording(NamedTuple):
    """What a passage's words say about its relevance."""

    asked: frozenset[str]  # the question's terms that it holds
    words: frozenset[str]  # its own, without the numbers, which change from version to version
    complete: bool  # it holds every term of the question
    says_now: bool  # like the question, it has a word such as "current"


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


def contenders(
    entries: Sequence[Entry], wording: Callable[[Any], Wording], *, asks_now: bool
) -> dict[Any, float]:
    """The entries that are about as relevant as the best, each with a claim above 0 and up to 1.

    Scores alone cannot tell: 0.75 beside 0.85 is unrelated for one model and as good for another.
    A question that `asks_now`, for what is current, leaves more to the dates.
    """
    merit = _merits(entries)
    ranked = sorted((one for one in entries if one.key in merit), key=lambda one: -merit[one.key])
    claims: dict[Any, float] = {}
    for pins in {entry.pins for entry in ranked}:
        # The best of a lower tier can be irrelevant, so it is measured against those above it too.
        rivals = {entry.key: merit[entry.key] for entry in ranked if entry.pins >= pins}
        found = _claims(rivals, min(merit.values()), wording, asks_now)
        claims |= {
            one.key: found[one.key] for one in ranked if one.pins == pins and one.key in found
        }
    return claims


def combined_factors(
    keys: Iterable[int], opinions: Sequence[Sequence[float | None]]
) -> dict[int, float]:
    """The sum of each key's log factors, less the largest sum. A row has None for "unknown".

    That counts as the row's median. A key that every row leaves unknown gets no factor.
    """
    keys = list(keys)
    sums = {key: 0.0 for key in keys if any(row[key] is not None for row in opinions)}
    for row in opinions:
        known = {key: factor for key in keys if (factor := row[key]) is not None}
        usual = median(known.values()) if known else 0.0
        for key in sums:
            sums[key] += known.get(key, usual)
    largest = max(sums.values(), default=0.0)
    return {key: value - largest for key, value in sums.items()}


def boosted(
    entries: Sequence[Entry], claims: Mapping[Any, float], log_factors: Mapping[Any, float]
) -> list[Entry]:
    """The entries that have a factor trade places by claim times factor, within a tier of pins.

    Each takes the score of its new place, so the scores stay sorted and on their scale.
    """
    merit, order = _merits(entries), list(entries)
    tiers: dict[int, list[int]] = {}
    for at, entry in enumerate(entries):
        if entry.key in log_factors:
            tiers.setdefault(entry.pins, []).append(at)
    for places in tiers.values():
        places.sort(key=lambda at: -merit[entries[at].key])
        movers = [entries[at] for at in places]
        worth: dict[Any, float] = {}
        for key in (entry.key for entry in movers):
            # Only a larger factor passes an entry, never a larger claim alone.
            limits = (worth[above] for above in worth if log_factors[above] >= log_factors[key])
            worth[key] = min([math.log(claims[key]) + log_factors[key], *limits])
        movers.sort(key=lambda entry: -worth[entry.key])
        for at, entry in zip(places, movers, strict=True):
            order[at] = entry._replace(score=entries[at].score, lift=entries[at].lift)
    return order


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
    by_merit = sorted([*surplus, *others], key=_own_score, reverse=True)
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


def _own_score(entry: Entry) -> float:
    return -math.inf if entry.score is None else entry.score - entry.lift


def _merits(entries: Sequence[Entry]) -> dict[Any, float]:
    """The own scores that are numbers. Ranks stand in if there are none, or they are distances."""
    scored = [entry for entry in entries if math.isfinite(_own_score(entry))]
    scores = [entry.score or 0.0 for entry in scored]
    if not scores or (scores[0] < scores[-1] and scores == sorted(scores)):
        return {entry.key: 1 / (_RANK_OFFSET + rank) for rank, entry in enumerate(entries)}
    return {entry.key: _own_score(entry) for entry in scored}


def _claims(
    merit: Mapping[Any, float], worst: float, wording: Callable[[Any], Wording], asks_now: bool
) -> dict[Any, float]:
    """The claims of the contenders among these passages, which come best first."""
    leader = next(iter(merit))
    best, lead = merit[leader], wording(leader)
    if lead.says_now:  # It owes its lead to that word, so a version without it sets the measure.
        plain = (key for key in merit if not wording(key).says_now)
        best = merit[next((key for key in plain if _is_version(wording(key), lead)), leader)]
    by_range = _REACH_OF_RANGE * (best - worst)
    widest = max(by_range, _WIDEST_REACH * abs(best))
    near = {key: wording(key) for key, score in merit.items() if best - score <= widest}
    wanted = lead.asked or next((own.asked for own in near.values() if own.complete), lead.asked)
    claims = {leader: 1.0}
    for key, own in near.items():
        if wanted and len(own.asked & wanted) <= _FEWEST_TERMS * len(wanted):
            continue
        version = _is_version(own, lead)
        if (asks_now and own.complete) or (version and wanted):
            reach = widest
        elif version or (wanted and own.asked >= wanted):
            reach = max(by_range, _REACH_WITH_SAME_TERMS * abs(best))
        else:
            reach = max(by_range, _REACH * abs(best))
        gap = best - merit[key]
        if gap <= 0 or (version and gap < reach):
            claims[key] = 1.0
        elif gap < reach:
            claims[key] = 1 - (gap / reach) ** (2 if asks_now else 1)
    return claims


def _is_version(one: Wording, other: Wording) -> bool:
    """Whether it says much the same as `other`, and differs in nothing that was asked for."""
    shared, total = len(one.words & other.words), len(one.words) + len(other.words)
    return one.asked >= other.asked and 2 * shared > _VERSION_OVERLAP * total


def _fused_strengths(entries: Sequence[Entry]) -> list[float]:
    """Undo `_pressed`. Scores that cannot have come from it are scaled by their spread."""
    scores = list(map(_own_score, entries))
    if all(0 <= score <= 1 for score in scores):
        return [logit(score) * _STRENGTH_SCALE + _MIDDLE_STRENGTH for score in scores]
    return above_the_rest(_first_stage(entries))


def _first_stage(entries: Sequence[Entry]) -> list[float]:
    scores = [entry.score for entry in entries if entry.score is not None]
    distances = len(set(scores)) > 1 and scores == sorted(scores)
    if len(scores) < len(entries) or distances:
        return [-float(rank) for rank in range(len(entries))]
    return scores
