"""From documents' terms to segments."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from llama_index_hybrid_rerank.bm25.segment import MAX_SEGMENT_SIZE, Segment


class AnalyzedDocument(NamedTuple):
    """A document to index: a unique key, its terms, and one value for each payload array."""

    key: str
    terms: Sequence[str]
    payload: Sequence[Any] = ()


def build_segments(
    documents: Iterable[AnalyzedDocument],
    payload_types: Mapping[str, DTypeLike] | None = None,
    *,
    max_size: int = MAX_SEGMENT_SIZE,
) -> Iterator[Segment]:
    """Index the documents in as few segments as the size limit allows."""
    remaining = iter(documents)
    while segment := _build_next(remaining, payload_types or {}, max_size):
        yield segment


def _build_next(
    documents: Iterator[AnalyzedDocument], payload_types: Mapping[str, DTypeLike], max_size: int
) -> Segment | None:
    vocabulary: defaultdict[str, int] = defaultdict(count().__next__)
    number_of = vocabulary.__getitem__
    tokens, lengths = array("I"), array("I")
    keys: list[str] = []
    values: list[Any] = []
    for key, terms, payload in documents:
        keys.append(key)
        values.extend(payload)
        lengths.append(len(terms))
        tokens.fromlist(list(map(number_of, terms)))
        if len(tokens) + len(keys) >= max_size:
            break
    if not keys:
        return None

    sorted_terms, _, term_ranks = sort_strings(list(vocabulary))
    sorted_keys, key_order, key_ranks = sort_strings(keys)
    pairs = pack_pairs(term_ranks[np.asarray(tokens)], np.repeat(key_ranks, lengths))
    del tokens
    pairs.sort()
    is_first = np.ones(len(pairs) + 1, dtype=bool)
    np.not_equal(pairs[1:], pairs[:-1], out=is_first[1:-1])
    pairs = pairs[is_first[:-1]]
    return assemble(
        keys=sorted_keys,
        lengths=np.asarray(lengths)[key_order],
        payload={
            name: np.array(values[column :: len(payload_types)], dtype=dtype)[key_order]
            for column, (name, dtype) in enumerate(payload_types.items())
        },
        terms=sorted_terms,
        pairs=pairs,
        frequencies=np.diff(np.flatnonzero(is_first)).astype(np.uint32),
    )


def sort_strings(strings: list[str]) -> tuple[list[str], NDArray[np.intp], NDArray[np.uint32]]:
    """The strings in order, where each came from, and where each went."""
    order = sorted(range(len(strings)), key=strings.__getitem__)
    origins = np.array(order, dtype=np.intp)
    ranks = np.empty(len(order), dtype=np.uint32)
    ranks[origins] = np.arange(len(order))
    return [strings[index] for index in order], origins, ranks


def pack_pairs(terms: NDArray[Any], documents: NDArray[np.uint32]) -> NDArray[np.uint64]:
    """One integer a posting, which sorts by term and then by document."""
    pairs = terms.astype(np.uint64)
    pairs <<= np.uint64(32)
    pairs |= documents
    return pairs


def assemble(
    *,
    keys: list[str],
    lengths: NDArray[np.uint32],
    payload: Mapping[str, NDArray[Any]],
    terms: list[str],
    pairs: NDArray[np.uint64],
    frequencies: NDArray[np.uint32],
) -> Segment:
    """A segment from its sorted (term, document) pairs and the frequency of each."""
    documents = pairs.astype(np.uint32)
    first_pairs = np.arange(len(terms) + 1, dtype=np.uint64) << np.uint64(32)
    distinct_lengths, length_codes = _number_distinct(lengths)
    distinct_frequencies, combined = _number_distinct(frequencies)
    combined *= np.uint32(len(distinct_lengths))
    combined += length_codes[documents]
    distinct_impacts, impacts = _number_distinct(combined)
    return Segment(
        keys=keys,
        lengths=lengths,
        payload=payload,
        terms=terms,
        offsets=pairs.searchsorted(first_pairs).astype(np.int64),
        documents=documents,
        impacts=impacts.astype(np.uint16) if len(distinct_impacts) <= 1 << 16 else impacts,
        impact_frequencies=distinct_frequencies[distinct_impacts // len(distinct_lengths)],
        impact_lengths=distinct_lengths[distinct_impacts % len(distinct_lengths)],
    )


def _number_distinct(values: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """`np.unique(values, return_inverse=True)` for small integers, without its sort."""
    present = np.zeros(int(values.max(initial=0)) + 1, dtype=bool)
    present[values] = True
    codes = np.cumsum(present, dtype=np.uint32) - np.uint32(1)
    return np.flatnonzero(present).astype(np.uint32), codes[values]
