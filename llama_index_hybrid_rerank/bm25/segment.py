"""Immutable postings for a set of documents, and the record of which of them are still alive."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

# Bounds the memory and the pause of any one build or merge.
MAX_SEGMENT_SIZE = 1 << 24


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Segment:
    """An inverted index that never changes.

    Documents are numbered in the order of their keys, so the lower number wins a tie.

    A posting holds a document number and an *impact*: the number of its (term frequency, document
    length) pair. A corpus has few such pairs, so BM25's division is done once a pair instead of
    once a posting, and nothing is rounded.
    """

    keys: Sequence[str]  # sorted
    lengths: NDArray[np.uint32]  # by document
    payload: Mapping[str, NDArray[Any]]  # the caller's own arrays by document; merges carry them
    terms: Sequence[str]  # sorted
    offsets: NDArray[np.int64]  # term i owns the postings from offsets[i] to offsets[i + 1]
    documents: NDArray[np.uint32]  # by posting, ascending within a term
    impacts: NDArray[np.unsignedinteger[Any]]  # by posting
    impact_frequencies: NDArray[np.uint32]
    impact_lengths: NDArray[np.uint32]

    def __post_init__(self) -> None:
        for value in (*vars(self).values(), *self.payload.values()):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def posting_range(self, term: str) -> tuple[int, int] | None:
        """Where the term's postings start and end."""
        number = position(self.terms, term)
        if number is None:
            return None
        return self.offsets.item(number), self.offsets.item(number + 1)

    def posting_ranges(self, terms: Iterable[str]) -> dict[str, tuple[int, int]]:
        """`posting_range` for those of many terms that it has, without a call for each."""
        known, last = self.terms, len(self.terms) - 1
        held = (
            term for term in terms if last >= 0 and known[bisect_left(known, term, 0, last)] == term
        )
        return {term: postings for term in held if (postings := self.posting_range(term))}


class LiveSegment:
    """A segment less its deleted documents. Deleting more gives a new `LiveSegment`."""

    def __init__(self, segment: Segment, alive: Mask | None = None) -> None:
        self.segment = segment
        self.alive = alive
        lengths = segment.lengths if alive is None else segment.lengths[alive]
        self.count = len(lengths)
        self.total_length = int(lengths.sum(dtype=np.int64))
        self._deleted = np.flatnonzero(~alive).astype(np.uint32) if alive is not None else None
        self._document_frequencies: dict[int, int] = {}

    @property
    def size(self) -> int:
        """The work of merging the live documents; blank ones count too."""
        return self.total_length + self.count

    def numbers(self) -> NDArray[np.intp]:
        """The live documents."""
        return np.arange(self.count) if self.alive is None else np.flatnonzero(self.alive)

    def find(self, key: str) -> int | None:
        """The number of the live document with this key."""
        number = position(self.segment.keys, key)
        if number is None or (self.alive is not None and not self.alive[number]):
            return None
        return number

    def without(self, numbers: Sequence[int]) -> LiveSegment:
        """This segment after deleting these documents."""
        alive = np.ones(self.count, dtype=bool) if self.alive is None else self.alive.copy()
        alive[numbers] = False
        return LiveSegment(self.segment, alive)

    def document_frequency(self, start: int, end: int) -> int:
        """How many of one term's postings are alive.

        Counted when a query first asks, so that a delete needs no list of a document's terms.
        """
        if self.alive is None or self._deleted is None:
            return end - start
        if start not in self._document_frequencies:
            documents = self.segment.documents[start:end]
            if len(self._deleted) * 32 < len(documents):
                nearest = documents.take(documents.searchsorted(self._deleted), mode="clip")
                count = len(documents) - np.count_nonzero(nearest == self._deleted)
            else:
                count = np.count_nonzero(self.alive.take(documents))
            self._document_frequencies[start] = int(count)
        return self._document_frequencies[start]

    def holding(self, terms: Iterable[str]) -> Mask:
        """The documents that have all the terms."""
        segment = self.segment
        every = np.ones(len(segment.keys), dtype=bool)
        for term in terms:
            start, end = segment.posting_range(term) or (0, 0)
            held = np.zeros_like(every)
            held[segment.documents[start:end]] = True
            every &= held
        return every

    def document_frequencies(self) -> NDArray[np.int64]:
        """`document_frequency` for every term."""
        offsets = self.segment.offsets
        if self.alive is None or len(offsets) == 1:
            return np.diff(offsets)
        return np.add.reduceat(self.alive[self.segment.documents], offsets[:-1], dtype=np.int64)


def position(ordered: Sequence[str], value: str) -> int | None:
    """Binary search. A sorted list opens faster than a dict and takes half the memory."""
    index = bisect_left(ordered, value)
    return index if index < len(ordered) and ordered[index] == value else None
