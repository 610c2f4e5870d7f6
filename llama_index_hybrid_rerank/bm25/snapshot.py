"""The whole index at one moment."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from llama_index_hybrid_rerank.bm25 import top_k as scorers
from llama_index_hybrid_rerank.bm25.merging import compact
from llama_index_hybrid_rerank.bm25.scoring import Scoring, okapi_idf
from llama_index_hybrid_rerank.bm25.segment import LiveSegment, Mask, Segment

Address = tuple[Segment, int]  # a document: its segment and its number there
Hit = tuple[float, Segment, int]
PostingRanges = list[tuple[int, int] | None]  # a term's postings in each segment

CACHED_TERMS = 20_000
_FIRST_POSTINGS = 64


class IndexSnapshot:
    """An immutable BM25 index; each write returns a new one that shares most of its memory.

    Example:
        >>> red = AnalyzedDocument("a", ["red", "fox"])
        >>> index = IndexSnapshot(Scoring()).changed(add=list(build_segments([red])))
        >>> [segment.keys[number] for _, segment, number in index.search(["red"], top_k=5)]
        ['a']
    """

    def __init__(self, scoring: Scoring, parts: Iterable[LiveSegment] = ()) -> None:
        self.scoring = scoring
        self.parts = tuple(parts)
        self.count = sum(part.count for part in self.parts)
        self._total_length = sum(part.total_length for part in self.parts)
        self._saturations: dict[Segment, NDArray[np.float64]] = {}
        self._terms: dict[str, tuple[float, PostingRanges]] = {}
        self._okapi_mean: float | None = None

    def find(self, key: str) -> Address | None:
        """The live document with this key."""
        for part in self.parts:
            if (number := part.find(key)) is not None:
                return part.segment, number
        return None

    def locate(self, keys: Iterable[str]) -> list[Address]:
        """The live documents among these keys, in the order given."""
        return [address for address in map(self.find, keys) if address] if self.parts else []

    def changed(
        self, *, delete: Iterable[Address] = (), add: Sequence[Segment] = ()
    ) -> IndexSnapshot:
        """The index after a write. The caller deletes the documents whose keys it adds again."""
        deleted = defaultdict(list)
        for segment, number in delete:
            deleted[segment].append(number)
        parts = [
            part.without(deleted[part.segment]) if part.segment in deleted else part
            for part in self.parts
        ]
        return IndexSnapshot(self.scoring, compact([*parts, *map(LiveSegment, add)]))

    def search(
        self,
        terms: Iterable[str],
        *,
        top_k: int,
        allow: Callable[[LiveSegment], Mask] | None = None,
    ) -> list[Hit]:
        """The best documents that hold any of the terms; equal scores go in the order of keys.

        `allow` gives a segment's documents that may be returned. It does not affect scores.
        """
        weighted = self._weigh(terms)
        compiled = self._total_length >= scorers.MIN_COMPILED_LENGTH
        scorer = scorers.compiled_top_k if compiled else scorers.numpy_top_k
        hits: list[Hit] = []
        for index, part in enumerate(self.parts):
            ranges: list[int] = []
            weights = []
            for weight, _, term_ranges in weighted:
                if postings := term_ranges[index]:
                    ranges += postings
                    weights.append(weight)
            if not weights or top_k < 1:
                continue
            segment, allowed = part.segment, part.alive if allow is None else _allowed(part, allow)
            floor = hits[-1][0] if len(hits) == top_k else -math.inf
            saturation = self._saturation(segment)
            query = scorers.SegmentQuery(ranges, weights, saturation, allowed, top_k, floor)
            numbers, scores = scorer(segment, query)
            needs_sorting = bool(hits) and len(numbers) > 0
            hits += zip(scores.tolist(), repeat(segment), numbers.tolist())
            if needs_sorting:
                hits.sort(key=lambda hit: (-hit[0], hit[1].keys[hit[2]]))
                del hits[top_k:]
        return hits

    @property
    def mean_length(self) -> float:
        return self._total_length / max(self.count, 1)

    def weights(self, terms: Iterable[str]) -> dict[str, float]:
        """The weight of each term that a live document holds."""
        return {term: weight for weight, term, _ in self._weigh(set(terms))}

    def lacking(
        self, terms: Iterable[str], allow: Callable[[LiveSegment], Mask] | None = None
    ) -> set[str]:
        """The terms that no allowed document holds."""
        known = {term: self._terms.get(term) or self._look_up(term) for term in terms}
        if allow is None:
            return {term for term, found in known.items() if not found}
        left = set(known)
        for index, part in enumerate(self.parts):
            if not left:
                break
            allowed, documents = _allowed(part, allow), part.segment.documents
            for term in tuple(left):
                if (found := known[term]) and (postings := found[1][index]):
                    holders = documents[slice(*postings)]
                    # As bytes, since NumPy's `any` costs more than the look-ups.
                    early = allowed.take(holders[:_FIRST_POSTINGS]).tobytes()
                    if 1 in early or allowed.take(holders).any():
                        left.remove(term)
        return left

    def holders(
        self, terms: Collection[str], allow: Callable[[LiveSegment], Mask] | None = None
    ) -> dict[str, int]:
        """For each of the terms that is held, by how many allowed documents."""
        counts: Counter[str] = Counter()
        for part in self.parts:
            for term, postings in part.segment.posting_ranges(terms).items():
                if allow is None:
                    counts[term] += part.document_frequency(*postings)
                else:
                    holders = part.segment.documents[slice(*postings)]
                    counts[term] += int(np.count_nonzero(_allowed(part, allow).take(holders)))
        return +counts

    def _weigh(self, terms: Iterable[str]) -> list[tuple[float, str, PostingRanges]]:
        """Each known term's weight and its postings' range in every segment, heaviest first.

        Floating-point sums depend on their order, so it must not depend on the segments.
        """
        weighted = []
        for term, repeats in Counter(terms).items():
            if known := self._terms.get(term) or self._look_up(term):
                weighted.append((repeats * known[0], term, known[1]))
        weighted.sort(reverse=True)
        return weighted

    def _look_up(self, term: str) -> tuple[float, PostingRanges] | None:
        ranges, document_frequency = [], 0
        for part in self.parts:
            ranges.append(postings := part.segment.posting_range(term))
            if postings:
                document_frequency += part.document_frequency(*postings)
        if not document_frequency:
            return None
        if len(self._terms) >= CACHED_TERMS:
            self._terms.clear()
        weight = self.scoring.weight(document_frequency, self.count, self._mean_okapi_idf)
        self._terms[term] = known = weight, ranges
        return known

    def _saturation(self, segment: Segment) -> NDArray[np.float64]:
        if segment not in self._saturations:
            self._saturations[segment] = self.scoring.saturation(
                segment.impact_frequencies, segment.impact_lengths, self.mean_length
            )
        return self._saturations[segment]

    def _mean_okapi_idf(self) -> float:
        if self._okapi_mean is None:
            frequencies: Counter[str] = Counter()
            for part in self.parts:
                counts = part.document_frequencies().tolist()
                frequencies.update(dict(zip(part.segment.terms, counts, strict=True)))
            spread = Counter(filter(None, frequencies.values()))
            total = math.fsum(terms * okapi_idf(df, self.count) for df, terms in spread.items())
            self._okapi_mean = total / spread.total()
        return self._okapi_mean


def _allowed(part: LiveSegment, allow: Callable[[LiveSegment], Mask]) -> Mask:
    return allow(part) if part.alive is None else allow(part) & part.alive
