"""A filter as a condition that a database can run. It may pass too much, never too little.

Callers check each hit again, so a dialect may leave out whatever it cannot say. To keep that safe
under NOT, each part is translated either *wide* (all that pass, maybe more) or narrow (only ones
that pass, maybe fewer), and every NOT swaps the two.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from llama_index_hybrid_rerank.filters.meaning import EQUALITIES, ID_KEYS, field_values

Condition = TypeVar("Condition")
Part = MetadataFilter | MetadataFilters

_POSITIVE = {FilterOperator.NE: FilterOperator.EQ, FilterOperator.NIN: FilterOperator.IN}


class Dialect(ABC, Generic[Condition]):
    """One database's way to write conditions. None means "cannot say"; no list is ever empty."""

    max_parts: float = math.inf

    @abstractmethod
    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Condition | None:
        """One test. It is never NE or NIN, never an ALL with operands, nor an IN without any."""

    @abstractmethod
    def all_of(self, parts: Sequence[Condition]) -> Condition | None: ...

    @abstractmethod
    def any_of(self, parts: Sequence[Condition]) -> Condition | None: ...

    @abstractmethod
    def none_of(self, parts: Sequence[Condition]) -> Condition | None: ...

    def any_equal(self, leaves: Sequence[MetadataFilter]) -> Condition | None:
        """Exactly the OR of these equalities, as one part of `max_parts`."""
        return None


def push_down(filters: MetadataFilters, dialect: Dialect[Condition]) -> Condition | bool:
    """The condition for normalised filters; True if it passes every node, and False if none."""
    return _Walk(dialect).group(filters, wide=True)


class _Walk(Generic[Condition]):
    """What cannot be said becomes the constant `wide`, and constants are folded away."""

    def __init__(self, dialect: Dialect[Condition]) -> None:
        self._dialect = dialect
        self._room = dialect.max_parts

    def group(self, group: MetadataFilters, *, wide: bool) -> Condition | bool:
        if group.condition is FilterCondition.NOT:
            return self._none_of(self._alternatives(group.filters, wide=not wide), wide=wide)
        either = group.condition is FilterCondition.OR
        parts = (self._alternatives if either else self._parts)(group.filters, wide=wide)
        if any(part is either for part in parts):  # a True settles an OR, and a False an AND
            return either
        if not (conditions := _conditions(parts)):
            return not either
        return _said((self._dialect.any_of if either else self._dialect.all_of)(conditions), wide)

    def _none_of(self, parts: list[Condition | bool], *, wide: bool) -> Condition | bool:
        if any(part is True for part in parts):
            return False
        conditions = _conditions(parts)
        return _said(self._dialect.none_of(conditions), wide) if conditions else True

    def _alternatives(self, parts: Sequence[Part], *, wide: bool) -> list[Condition | bool]:
        """Equalities share one part where they can, so a user may belong to thousands of groups."""
        equal = [part for part in parts if isinstance(part, MetadataFilter) and _is_equality(part)]
        if not equal or (merged := self._dialect.any_equal(equal)) is None:
            return self._parts(parts, wide=wide)
        return [merged, *self._parts([part for part in parts if not _is_equality(part)], wide=wide)]

    def _parts(self, parts: Sequence[Part], *, wide: bool) -> list[Condition | bool]:
        translated: list[Condition | bool] = []
        for part in parts:
            if self._room <= 0:
                return [*translated, wide]
            self._room -= 1
            if isinstance(part, MetadataFilter):
                translated.append(self._leaf(part, wide=wide))
            else:
                translated.append(self.group(part, wide=wide))
        return translated

    def _leaf(self, leaf: MetadataFilter, *, wide: bool) -> Condition | bool:
        operands = field_values(leaf.value)
        if leaf.operator in _POSITIVE:
            positive = leaf.model_copy(update={"operator": _POSITIVE[leaf.operator]})
            return self._none_of([self._leaf(positive, wide=not wide)], wide=wide)
        if leaf.operator is FilterOperator.ALL and operands:
            each = [new_leaf(leaf.key, FilterOperator.CONTAINS, operand) for operand in operands]
            return self.group(MetadataFilters(filters=[*each]), wide=wide)
        if leaf.operator in EQUALITIES and not operands:
            return False
        if leaf.key in ID_KEYS:  # no field holds it: a store asks `required_ids`
            return wide
        return _said(self._dialect.leaf(leaf, wide=wide), wide)


def new_leaf(key: str, operator: FilterOperator, value: object) -> MetadataFilter:
    # Not validated, because LlamaIndex's model has no place for a boolean.
    return MetadataFilter.model_construct(key=key, operator=operator, value=value)


def _is_equality(part: Part) -> bool:
    return (
        isinstance(part, MetadataFilter)
        and part.operator in EQUALITIES
        and part.key not in ID_KEYS
        and bool(field_values(part.value))
    )


def _conditions(parts: list[Condition | bool]) -> list[Condition]:
    return [part for part in parts if not isinstance(part, bool)]


def _said(condition: Condition | None, wide: bool) -> Condition | bool:
    return wide if condition is None else condition
