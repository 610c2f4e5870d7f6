"""The scoring loop, compiled by numba. `top_k.numpy_top_k` defines what it must return.

Documents are scored a window at a time, so that the running sums stay in the CPU's cache. Once k
documents are known, the lightest terms cannot together lift a document into the result, and they
are only added to documents that the heavier terms found (MaxScore: Turtle and Flood, 1995).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

FIRST_WINDOW = 1024  # small, because nothing can be pruned before it ends
WINDOW = 16384
# A binary search costs about as much as walking this many postings.
SEARCH_COST = 16
# How many times k postings a term is given to show k allowed documents.
SEED_POSTINGS_PER_HIT = 4
# Widens the bounds by far more than rounding can move a sum, so pruning never changes a result.
SLACK = 1 + 1e-9
# For a literal 0, numba would compile each function that is given it a second time.
ZERO = cast(int, np.int64(0))


def _compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(nogil=True, cache=True)(function))
    except RuntimeError:  # no folder that numba may write its cache to
        return cast(Function, numba.njit(nogil=True)(function))


@_compiled
def _lower_bound(documents: Array, start: int, end: int, target: int) -> int:
    """The first posting at or past the target document, found without unpredictable branches."""
    size = end - start
    while size > 1:
        half = size >> 1
        start += half * (documents[np.uint64(start + half - 1)] < target)
        size -= half
    return start + (1 if size == 1 and documents[start] < target else 0)


@_compiled
def _add_to_all(
    documents: Array, impacts: Array, saturation: Array, weight: float,
    base: int, sums: Array, found: Array, count: int,
) -> int:  # fmt: skip
    """Add a term to every document that has it, and list the ones seen for the first time."""
    for posting in range(len(documents)):
        slot = np.uint32(documents[posting] - base)
        before = sums[slot]
        found[np.uint64(count)] = slot
        count += before == 0
        sums[slot] = before + weight * saturation[impacts[posting]]
    return count


@_compiled
def _add_to_found(
    documents: Array, impacts: Array, saturation: Array, weight: float,
    base: int, sums: Array, found: Array,
) -> None:  # fmt: skip
    """Add a term only to the documents that are still in the running."""
    if len(found) * SEARCH_COST < len(documents):
        for slot in found:
            posting = _lower_bound(documents, ZERO, len(documents), base + slot)
            if posting < len(documents) and documents[posting] == base + slot:
                sums[slot] += weight * saturation[impacts[posting]]
    else:
        for posting in range(len(documents)):
            slot = np.uint32(documents[posting] - base)
            sums[slot] += weight * saturation[impacts[posting]] * (sums[slot] > 0)


@_compiled
def _keep_reaching(needed: float, sums: Array, found: Array, count: int) -> int:
    kept = 0
    for index in range(count):
        slot = found[index]
        stays = sums[slot] >= needed
        found[np.uint64(kept)] = slot
        sums[slot] *= stays
        kept += stays
    return kept


@_compiled
def _keep_allowed(allowed: Array, sums: Array, found: Array, count: int) -> int:
    kept = 0
    for index in range(count):
        slot = found[index]
        stays = allowed[slot]
        found[np.uint64(kept)] = slot
        sums[slot] *= stays
        kept += stays
    return kept


@_compiled
def _is_worse(score: float, number: int, other_score: float, other_number: int) -> bool:
    return (score < other_score) | ((score == other_score) & (number > other_number))


@_compiled
def _replace_worst(scores: Array, numbers: Array, size: int, score: float, number: int) -> None:
    """Sift a document down a heap that has the worst one at its root."""
    at = 0
    while 2 * at + 1 < size:
        left = 2 * at + 1
        right = min(left + 1, size - 1)
        child = left + _is_worse(scores[right], numbers[right], scores[left], numbers[left])
        if not _is_worse(scores[child], numbers[child], score, number):
            break
        scores[at], numbers[at] = scores[child], numbers[child]
        at = child
    scores[at], numbers[at] = score, number


@_compiled
def _drain(scores: Array, numbers: Array) -> tuple[Array, Array]:
    """Sort the heap, best first, and drop the places that no document took."""
    for last in range(len(scores) - 1, 0, -1):
        worst_score, worst_number = scores[0], numbers[0]
        _replace_worst(scores, numbers, last, scores[last], numbers[last])
        scores[last], numbers[last] = worst_score, worst_number
    taken = len(scores)
    while taken and scores[taken - 1] == 0:
        taken -= 1
    return numbers[:taken], scores[:taken]


@_compiled
def _least_of_first(
    documents: Array, impacts: Array, saturation: Array, allowed: Array, k: int
) -> float:
    """The lowest saturation among a term's first k allowed documents, or 0 if it has fewer."""
    least, seen = 1.0, 0
    for posting in range(min(len(documents), k * SEED_POSTINGS_PER_HIT)):
        if len(allowed) == 0 or allowed[documents[posting]]:
            least, seen = min(least, saturation[impacts[posting]]), seen + 1
            if seen == k:
                return least
    return 0.0


@_compiled
def _reach(saturation: Array, weights: Array) -> Array:
    """For each term, the most that it and all later ones can add to a score."""
    peak = 0.0
    for value in saturation:
        peak = max(peak, value)
    reach = np.zeros(len(weights) + 1)
    for term in range(len(weights) - 1, -1, -1):
        reach[term] = reach[term + 1] + weights[term] * peak * SLACK
    return reach


@_compiled
def top_k_among(
    documents: Array, impacts: Array, saturation: Array, ranges: Array, weights: Array,
    candidates: Array, k: int, floor: float,
) -> tuple[Array, Array]:  # fmt: skip
    """`top_k` under a narrow filter: each allowed document is looked up in the postings."""
    reach = _reach(saturation, weights)
    scores, numbers = np.zeros(k), np.zeros(k, dtype=np.int64)
    for number in candidates:
        threshold, score = max(floor, scores[0]) / SLACK, 0.0
        for term in range(len(weights)):
            if score + reach[term] < threshold:
                break
            at, last = ranges[2 * term], ranges[2 * term + 1]
            if at < last and documents[at] < number:
                at = _lower_bound(documents, at, min(last, at + number - documents[at]), number)
                ranges[2 * term] = at
            if at < last and documents[at] == number:
                score += weights[term] * saturation[impacts[at]]
        if score >= floor and _is_worse(scores[0], numbers[0], score, number):
            _replace_worst(scores, numbers, k, score, number)
    return _drain(scores, numbers)


@_compiled
def top_k(
    documents: Array, impacts: Array, saturation: Array, ranges: Array, weights: Array,
    allowed: Array, size: int, k: int, floor: float,
) -> tuple[Array, Array]:  # fmt: skip
    """The best k of `size` documents. Weights are positive; an empty `allowed` allows all."""
    terms = len(weights)
    reach = _reach(saturation, weights)
    # Any k documents of one term prove a score that the result reaches, before any is scored.
    for term in range(terms):
        if reach[term] - reach[term + 1] > floor:
            own = slice(ranges[2 * term], ranges[2 * term + 1])
            least = _least_of_first(documents[own], impacts[own], saturation, allowed, k)
            floor = max(floor, weights[term] * least)

    scores, numbers = np.zeros(k), np.zeros(k, dtype=np.int64)
    sums = np.zeros(min(size, WINDOW))
    found = np.empty(len(sums) + 1, dtype=np.uint32)
    base, width = ZERO, FIRST_WINDOW
    while base < size:
        threshold = max(floor, scores[0]) / SLACK
        count, screened = ZERO, len(allowed) == 0
        for term in range(terms):
            is_essential = reach[term] >= threshold
            if not is_essential:
                if not screened:
                    count, screened = _keep_allowed(allowed[base:], sums, found, count), True
                count = _keep_reaching(threshold - reach[term], sums, found, count)
                if count == 0:
                    break
            start, last = ranges[2 * term], ranges[2 * term + 1]
            if start < last and documents[start] < base:  # earlier windows skipped this term
                start = _lower_bound(documents, start, last, base)
            end = _lower_bound(documents, start, min(last, start + width), base + width)
            ranges[2 * term] = end
            held, held_impacts, weight = documents[start:end], impacts[start:end], weights[term]
            if is_essential:
                count = _add_to_all(
                    held, held_impacts, saturation, weight, base, sums, found, count
                )
            else:
                _add_to_found(held, held_impacts, saturation, weight, base, sums, found[:count])
        for slot in found[:count]:
            score, number = sums[slot], base + slot
            sums[slot] = 0
            if score >= floor and _is_worse(scores[0], numbers[0], score, number):  # noqa: SIM102
                if screened or allowed[number]:
                    _replace_worst(scores, numbers, k, score, number)
        base += width
        width = min(2 * width, WINDOW)
    return _drain(scores, numbers)
