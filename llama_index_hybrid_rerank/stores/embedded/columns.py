"""Filters as masks of documents, from fields that are inverted so that none costs a scan."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import accumulate, chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)
from numpy.typing import NDArray

from llama_index_hybrid_rerank.bm25.segment import LiveSegment, Mask, Segment
from llama_index_hybrid_rerank.errors import FilterError
from llama_index_hybrid_rerank.filters.meaning import (
    COMPARISONS,
    EQUALITIES,
    TEXT_OPERATORS,
    compile_leaf,
    field_values,
)
from llama_index_hybrid_rerank.stores.embedded.node_codec import (
    Fetch,
    decode_filter_fields,
    live_pages,
)

CACHED_COLUMNS = 64
CACHED_MASKS = 16

_is_empty = compile_leaf(MetadataFilter(key="", value=None, operator=FilterOperator.IS_EMPTY))


class _SortedValues:
    """Values of one type in order, with their documents; a range of values is one slice."""

    def __init__(self, postings: dict[Any, list[int]]) -> None:
        self.values = sorted(postings)
        lists = [postings[value] for value in self.values]
        self.offsets = list(accumulate(map(len, lists), initial=0))
        self.documents = np.fromiter(chain.from_iterable(lists), dtype=np.intp)

    def compared(self, operator: FilterOperator, operand: Any) -> NDArray[np.intp]:
        low = self.offsets[bisect_left(self.values, operand)]
        high = self.offsets[bisect_right(self.values, operand)]
        if operator not in COMPARISONS:
            return self.documents[low:high]
        match operator:
            case FilterOperator.GT:
                return self.documents[high:]
            case FilterOperator.GTE:
                return self.documents[low:]
            case FilterOperator.LT:
                return self.documents[:low]
            case _:
                return self.documents[:high]

    def passing(self, passes: Callable[[Any], bool]) -> NDArray[np.intp]:
        passed = np.fromiter(map(passes, self.values), dtype=bool, count=len(self.values))
        return self.documents.compress(np.repeat(passed, np.diff(self.offsets)))


class Column:
    """One field of one segment: the answers of `compile_leaf` for all its documents at once."""

    def __init__(self, size: int, fields: Iterable[tuple[int, Any]]) -> None:
        """`fields` are the number and the field of each document in which it is not null."""
        self._present = np.zeros(size, dtype=bool)
        self._empty = np.ones(size, dtype=bool)
        self._irregular: list[tuple[int, Any]] = []  # left to `compile_leaf` itself
        strings, numbers = defaultdict(list), defaultdict(list)
        for document, field in fields:
            self._present[document] = True
            self._empty[document] = not field and _is_empty(field)
            values = field_values(field)
            for value in values:
                if type(value) is str:
                    strings[value].append(document)
                elif type(value) in (int, float, bool) and value == value:  # NaN has no order
                    numbers[value].append(document)
                else:
                    self._irregular.append((document, field))
                    break
        self._strings, self._numbers = _SortedValues(strings), _SortedValues(numbers)
        self._recent: dict[tuple[Any, ...], Mask] = {}

    def mask(self, leaf: MetadataFilter) -> Mask:
        """The documents that pass a normalised filter. Callers must not change the array."""
        operands = tuple(field_values(leaf.value))
        question = (leaf.operator, *operands)
        recent = self._recent
        if (mask := recent.get(question)) is None:
            mask = self._evaluate(leaf, operands)
            if self._irregular:
                passes = compile_leaf(leaf)
                for document, field in self._irregular:
                    mask[document] = passes(field)
            # Replaced and never changed, so that threads need no lock.
            self._recent = dict([*recent.items(), (question, mask)][-CACHED_MASKS:])
        return mask

    def _evaluate(self, leaf: MetadataFilter, operands: tuple[Any, ...]) -> Mask:
        operator = leaf.operator
        if operator is FilterOperator.IS_EMPTY:
            return self._empty.copy()
        if operator is FilterOperator.ALL:
            mask = self._present.copy()
            for operand in operands:
                mask &= self._holding(FilterOperator.EQ, [operand])
            return mask
        if operator in TEXT_OPERATORS:
            mask = np.zeros_like(self._present)
            mask[self._strings.passing(compile_leaf(leaf))] = True
            return mask
        if operator in (FilterOperator.NE, FilterOperator.NIN):
            return ~self._holding(FilterOperator.EQ, operands)
        if operator in COMPARISONS or operator in EQUALITIES:
            return self._holding(operator, operands)
        raise FilterError(f"BM25Store cannot evaluate the filter operator {operator.name}")

    def _holding(self, operator: FilterOperator, operands: Iterable[Any]) -> Mask:
        mask = np.zeros(len(self._present), dtype=bool)
        slices = [
            (self._strings if isinstance(each, str) else self._numbers).compared(operator, each)
            for each in operands
        ]
        if slices:
            mask[np.concatenate(slices)] = True
        return mask


class FilterMasks:
    """Reads a segment's column when a filter first names its key; it goes with the segment."""

    def __init__(self) -> None:
        # With each column, how many documents were alive when it was read.
        self._columns: WeakKeyDictionary[Segment, dict[str, tuple[int, Column]]] = (
            WeakKeyDictionary()
        )

    def passing(self, filters: MetadataFilters, fetch: Fetch, part: LiveSegment) -> Mask:
        """The documents that pass normalised filters. It means nothing for deleted ones."""
        known = self._columns.get(part.segment, {})
        keys = set(_keys(filters))
        # Documents are only ever deleted, so a column serves every later state of its segment,
        # but not the reader of an earlier one.
        columns = {key: known[key][1] for key in keys if known.get(key, (-1,))[0] >= part.count}
        if len(columns) < len(keys):
            fresh = _read_columns(keys - columns.keys(), part, fetch)
            known = known | {key: (part.count, column) for key, column in fresh.items()}
            self._columns[part.segment] = dict(list(known.items())[-CACHED_COLUMNS:])
            columns |= fresh
        return _mask(filters, columns, len(part.segment.keys))


def _keys(filters: MetadataFilters) -> Iterator[str]:
    for part in filters.filters:
        if isinstance(part, MetadataFilter):
            yield part.key
        else:
            yield from _keys(part)


def _read_columns(keys: set[str], part: LiveSegment, fetch: Fetch) -> dict[str, Column]:
    found: dict[str, list[tuple[int, Any]]] = {key: [] for key in keys}
    for numbers, records in live_pages(part, fetch):
        for number, fields in zip(numbers, decode_filter_fields(records), strict=True):
            for key in keys:
                if (field := fields.get(key)) is not None:
                    found[key].append((number, field))
    return {key: Column(len(part.segment.keys), fields) for key, fields in found.items()}


def _mask(filters: MetadataFilters, columns: Mapping[str, Column], size: int) -> Mask:
    if not filters.filters:
        return np.full(size, filters.condition is not FilterCondition.OR)
    masks = (
        columns[part.key].mask(part)
        if isinstance(part, MetadataFilter)
        else _mask(part, columns, size)
        for part in filters.filters
    )
    if filters.condition is FilterCondition.AND:
        return reduce(np.logical_and, masks)
    some = reduce(np.logical_or, masks)
    return ~some if filters.condition is FilterCondition.NOT else some
