"""Which passages are of like relevance, and their order under a boost, as pure functions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from llama_index_hybrid_rerank.ranking import Entry, own_score

# How far under the best a boost reaches: a share of the list's range or, since a short list may
# hold nothing irrelevant to measure by, of the best score. Words that agree widen the latter.
_REACH_OF_RANGE = 0.4
_REACH, _REACH_WITH_SAME_TERMS, _WIDEST_REACH = 0.1, 0.25, 0.6
_FEWEST_TERMS = 0.5  # a contender shares more than this of the question's terms in the best passage
_VERSION_OVERLAP = 0.6  # Dice's coefficient of two passages' words
_RANK_OFFSET = 10  # where only the order is known, a passage scores 1 / (this + its rank)


class Wording(NamedTuple):
    """What a passage's words say about its relevance."""

    asked: frozenset[str]  # the question's terms that it holds
    words: frozenset[str]  # its own, without the numbers, which change from version to version
    complete: bool  # it holds every term of the question
    named: frozenset[str]  # those of them that are names or numbers
    says_now: bool  # like the question, it has a word such as "current"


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


def _merits(entries: Sequence[Entry]) -> dict[Any, float]:
    """The own scores that are numbers. Ranks stand in if there are none, or they are distances."""
    scored = [entry for entry in entries if math.isfinite(own_score(entry))]
    scores = [entry.score or 0.0 for entry in scored]
    if not scores or (scores[0] < scores[-1] and scores == sorted(scores)):
        return {entry.key: 1 / (_RANK_OFFSET + rank) for rank, entry in enumerate(entries)}
    return {entry.key: own_score(entry) for entry in scored}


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
        if not own.named >= lead.named:  # it is about another city, or another year
            continue
        version = _is_version(own, lead)
        if (asks_now and own.complete) or (version and wanted):
            reach = widest
        elif version or (wanted and own.asked >= wanted):
            reach = max(by_range, _REACH_WITH_SAME_TERMS * abs(best))
        else:  # The range grows with any irrelevant passage, so it cannot outweigh a missing term.
            reach = max(0 if wanted else by_range, _REACH * abs(best))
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
