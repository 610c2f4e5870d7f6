"""The best documents of one segment: the definition in NumPy, and the way to the compiled loop."""

from __future__ import annotations

import logging
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from llama_index_hybrid_rerank.bm25.building import AnalyzedDocument, build_segments
from llama_index_hybrid_rerank.bm25.segment import Mask, Segment

logger = logging.getLogger(__name__)

TopK = tuple[NDArray[Any], NDArray[np.float64]]

# A smaller index is searched in well under a millisecond anyway, and is spared loading numba.
MIN_COMPILED_LENGTH = 50_000
# Looking a document up in one term's postings costs about as much as walking this many.
LOOKUP_COST = 5

_NO_MASK: Mask = np.zeros(0, dtype=bool)


class SegmentQuery(NamedTuple):
    """A query as one segment sees it. Every scorer adds the terms up in the order given."""

    ranges: list[int]  # each term's first posting and its end, in turn
    weights: list[float]  # descending
    saturation: NDArray[np.float64]  # by impact
    allowed: Mask | None
    top_k: int
    floor: float  # documents under this score are of no interest


def numpy_top_k(segment: Segment, query: SegmentQuery) -> TopK:
    """The numbers and scores of the best documents that hold a query term, best first."""
    scores = np.zeros(len(segment.keys))
    matched = np.zeros(len(segment.keys), dtype=bool)
    for start, end, weight in zip(
        query.ranges[::2], query.ranges[1::2], query.weights, strict=True
    ):
        documents = segment.documents[start:end].astype(np.intp)
        np.add.at(scores, documents, (weight * query.saturation).take(segment.impacts[start:end]))
        matched[documents] = True
    if query.allowed is not None:
        matched &= query.allowed
    numbers = np.flatnonzero(matched)
    scores = scores[numbers]
    floor = query.floor
    if len(numbers) > query.top_k:
        floor = max(floor, np.partition(scores, -query.top_k)[-query.top_k])
    contenders = np.flatnonzero(scores >= floor)
    best = contenders[np.argsort(-scores[contenders], kind="stable")[: query.top_k]]
    return numbers[best], scores[best]


def compiled_top_k(segment: Segment, query: SegmentQuery) -> TopK:
    """The same as `numpy_top_k` to the last bit, by numba when it is installed."""
    kernel = load_kernel()
    # The kernel's pruning needs every term to raise a score, which Okapi's weights may not.
    if kernel is None or query.weights[-1] <= 0:
        return numpy_top_k(segment, query)
    return _run(kernel, segment, query)


@cache
def load_kernel() -> ModuleType | None:
    """The compiled scorer, or None without a working numba."""
    try:
        kernel = import_module(f"{__package__}.kernel")
        # Compile now, so that a numba release that cannot do so costs speed and not answers.
        (probe,) = build_segments([AnalyzedDocument("key", ["term"])])
        for allowed in (None, np.zeros(1, dtype=bool)):
            _run(kernel, probe, SegmentQuery([0, 1], [1.0], np.ones(1), allowed, 1, 0.0))
    except Exception as error:
        level = logging.DEBUG if isinstance(error, ModuleNotFoundError) else logging.WARNING
        logger.log(level, "BM25 is scored with NumPy, as numba did not work: %s", error)
        return None
    return kernel


def _run(kernel: ModuleType, segment: Segment, query: SegmentQuery) -> TopK:
    ranges, weights = np.array(query.ranges, dtype=np.int64), np.array(query.weights)
    postings = (segment.documents, segment.impacts, query.saturation, ranges, weights)
    allowed, size = query.allowed, len(segment.keys)
    top_k = min(query.top_k, size)
    if allowed is not None and _is_narrow(allowed, query):
        ranking = kernel.top_k_among(*postings, allowed.nonzero()[0], top_k, query.floor)
    else:
        mask = _NO_MASK if allowed is None else allowed
        ranking = kernel.top_k(*postings, mask, size, top_k, query.floor)
    return cast(TopK, ranking)


def _is_narrow(allowed: Mask, query: SegmentQuery) -> bool:
    """Whether looking up each allowed document costs less than walking the postings."""
    postings = sum(query.ranges[1::2]) - sum(query.ranges[::2])
    return int(np.count_nonzero(allowed)) * len(query.weights) * LOOKUP_COST < postings
