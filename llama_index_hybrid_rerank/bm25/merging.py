"""Keeps segments few and mostly alive."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, compress

import numpy as np

from llama_index_hybrid_rerank.bm25.building import assemble, pack_pairs, sort_strings
from llama_index_hybrid_rerank.bm25.segment import MAX_SEGMENT_SIZE, LiveSegment, Segment

# A segment is merged with all smaller ones once they reach this share of its size, so sizes grow
# geometrically: a search visits O(log n) segments and a document is rewritten O(log n) times.
MERGE_SHARE = 0.25
# Below this size a merge costs less than keeping one more segment.
TINY_SIZE = 1000
MAX_DELETED_SHARE = 0.25


def compact(parts: Iterable[LiveSegment]) -> list[LiveSegment]:
    """The same live documents after any merges that are due, largest segment first."""
    ascending = sorted((part for part in parts if part.count), key=lambda part: part.size)
    merged = smaller = 0
    for index, part in enumerate(ascending):
        if smaller + part.size > MAX_SEGMENT_SIZE:
            break
        if index and (smaller >= part.size * MERGE_SHARE or part.size < TINY_SIZE):
            merged = index + 1
        smaller += part.size
    if merged:
        ascending[:merged] = [LiveSegment(merge(ascending[:merged]))]
    kept = [LiveSegment(merge([part])) if _is_wasteful(part) else part for part in ascending]
    return sorted(kept, key=lambda part: -part.size)


def _is_wasteful(part: LiveSegment) -> bool:
    if part.alive is None:
        return False
    stored = int(part.segment.lengths.sum(dtype=np.int64)) + len(part.segment.keys)
    return part.size < stored * (1 - MAX_DELETED_SHARE)


def merge(parts: Sequence[LiveSegment]) -> Segment:
    """One segment of the parts' live documents, less the terms that only deleted ones had."""
    survivors = [part.numbers() for part in parts]
    keys, key_order, key_ranks = sort_strings(
        [
            part.segment.keys[number]
            for part, numbers in zip(parts, survivors, strict=True)
            for number in numbers.tolist()
        ]
    )
    document_frequencies = [part.document_frequencies() for part in parts]
    live_terms = [
        list(compress(part.segment.terms, counts.tolist()))
        for part, counts in zip(parts, document_frequencies, strict=True)
    ]
    terms = sorted(dict.fromkeys(chain.from_iterable(live_terms)))
    term_numbers = {term: number for number, term in enumerate(terms)}

    pairs, frequencies, first = [], [], 0
    for part, numbers, counts, own_terms in zip(
        parts, survivors, document_frequencies, live_terms, strict=True
    ):
        segment = part.segment
        renumbered = np.zeros(len(segment.keys), dtype=np.uint32)
        renumbered[numbers] = key_ranks[first : first + part.count]
        first += part.count
        kept = slice(None) if part.alive is None else part.alive[segment.documents]
        new_terms = np.array([term_numbers[term] for term in own_terms], dtype=np.uint32)
        by_posting = np.repeat(new_terms, counts[counts > 0])
        pairs.append(pack_pairs(by_posting, renumbered[segment.documents[kept]]))
        frequencies.append(segment.impact_frequencies[segment.impacts[kept]])

    all_pairs = np.concatenate(pairs)
    del pairs
    # Each part is still in order, and the stable sort merges such runs in linear time.
    order = np.argsort(all_pairs, kind="stable")
    all_pairs = all_pairs[order]
    sources = [(part.segment, numbers) for part, numbers in zip(parts, survivors, strict=True)]
    return assemble(
        keys=keys,
        lengths=np.concatenate([source.lengths[live] for source, live in sources])[key_order],
        payload={
            name: np.concatenate([source.payload[name][live] for source, live in sources])[
                key_order
            ]
            for name in parts[0].segment.payload
        },
        terms=terms,
        pairs=all_pairs,
        frequencies=np.concatenate(frequencies)[order],
    )
