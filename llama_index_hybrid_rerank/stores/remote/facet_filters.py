"""Metadata filters as an engine's conditions on facets.

The condition passes every node that the filters pass. It is exact wherever the engine can be;
elsewhere it passes more, and the store checks each hit. To keep that true under NOT, a part is
translated either *wide* (all that pass, maybe more) or narrow (only ones that pass, maybe fewer).
"""

from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, TEXT_OPERATORS, field_values
from llama_index_hybrid_rerank.stores.remote.facets import (
    Mark,
    is_orderable,
    mark_token,
    orderable,
    slot,
    value_token,
)

Condition = TypeVar("Condition")

# Lucene refuses a query of more than 1,024 clauses, the question's terms included, and a range or
# a pattern of more than 1,000 bytes.
MAX_LEAVES = 128
MAX_OPERAND_CHARS = 200

_NO_NODE_HAS = "-"
_EQUALITIES = (FilterOperator.EQ, FilterOperator.CONTAINS, FilterOperator.IN, FilterOperator.ANY)


class Dialect(Protocol[Condition]):
    """An engine's way to write conditions. No list of parts or tokens is ever empty."""

    def all_of(self, parts: Sequence[Condition]) -> Condition: ...

    def any_of(self, parts: Sequence[Condition]) -> Condition: ...

    def none_of(self, parts: Sequence[Condition]) -> Condition: ...

    def any_token(self, tokens: Sequence[str]) -> Condition: ...

    def compare(self, slot: str, kind: str, operand: str | float, *, wide: bool) -> Condition:
        """Some value in the slot is `kind` ("gt", "gte", "lt" or "lte") the operand."""

    def substring(self, slot: str, text: str, *, ignore_case: bool) -> Condition | None:
        """Some string in the slot holds the text. None if the engine cannot tell."""


def push_down(filters: MetadataFilters, dialect: Dialect[Condition]) -> Condition:
    """The condition for normalised filters."""
    return _Translation(dialect).group(filters, wide=True)


class _Translation(Generic[Condition]):
    def __init__(self, dialect: Dialect[Condition]) -> None:
        self._dialect = dialect
        self._leaves_left = MAX_LEAVES

    def group(self, group: MetadataFilters, *, wide: bool) -> Condition:
        if group.condition is FilterCondition.AND:
            parts = self._parts(group.filters, wide=wide)
            if not parts or (not wide and len(parts) < len(group.filters)):
                return self._constant(wide or not group.filters)
            return self._dialect.all_of(parts)
        if group.condition is FilterCondition.OR:
            return self._alternatives(group.filters, wide=wide)
        return self._dialect.none_of([self._alternatives(group.filters, wide=not wide)])

    def _alternatives(
        self, filters: Sequence[MetadataFilter | MetadataFilters], *, wide: bool
    ) -> Condition:
        """Equalities share one clause, so a user may belong to thousands of groups."""
        tokens: list[str] = []
        others: list[MetadataFilter | MetadataFilters] = []
        for part in filters:
            if isinstance(part, MetadataFilter) and part.operator in _EQUALITIES:
                tokens.extend(_operand_tokens(part))
            else:
                others.append(part)
        parts = self._parts(others, wide=wide)
        if wide and len(parts) < len(others):
            return self._constant(True)
        if tokens or not parts:
            parts.append(self._any_token(tokens))
        return self._dialect.any_of(parts)

    def _parts(
        self, filters: Sequence[MetadataFilter | MetadataFilters], *, wide: bool
    ) -> list[Condition]:
        """As many of the filters as there is room for."""
        parts: list[Condition] = []
        for part in filters:
            if self._leaves_left <= 0:
                break
            self._leaves_left -= 1
            parts.append(
                self._leaf(part, wide=wide)
                if isinstance(part, MetadataFilter)
                else self.group(part, wide=wide)
            )
        return parts

    def _leaf(self, leaf: MetadataFilter, *, wide: bool) -> Condition:
        if leaf.operator in COMPARISONS or leaf.operator in TEXT_OPERATORS:
            return self._ordered_leaf(leaf, wide=wide)
        if leaf.operator is FilterOperator.IS_EMPTY:
            return self._dialect.none_of([self._marked(leaf.key, Mark.FILLED)])
        if leaf.operator is FilterOperator.ALL:
            if not leaf.value:
                return self._marked(leaf.key, Mark.FILLED, Mark.BLANK)
            each = [
                leaf.model_copy(update={"operator": FilterOperator.EQ, "value": operand})
                for operand in field_values(leaf.value)
            ]
            return self.group(MetadataFilters(filters=[*each]), wide=wide)
        equal = self._any_token(_operand_tokens(leaf))
        return equal if leaf.operator in _EQUALITIES else self._dialect.none_of([equal])

    def _ordered_leaf(self, leaf: MetadataFilter, *, wide: bool) -> Condition:
        operand: Any = leaf.value
        values = slot(leaf.key, operand)
        condition = None
        if is_orderable(operand) and len(str(operand)) <= MAX_OPERAND_CHARS:
            if leaf.operator in COMPARISONS:
                kind = leaf.operator.name.lower()
                condition = self._dialect.compare(values, kind, orderable(operand), wide=wide)
            else:
                ignore_case = leaf.operator is FilterOperator.TEXT_MATCH_INSENSITIVE
                condition = self._dialect.substring(values, operand, ignore_case=ignore_case)
        if condition is None:
            return (
                self._marked(leaf.key, Mark.FILLED, Mark.BLANK) if wide else self._constant(False)
            )
        if wide:
            return self._dialect.any_of([condition, self._marked(leaf.key, Mark.UNORDERED)])
        return condition

    def _marked(self, key: str, *marks: Mark) -> Condition:
        return self._any_token([mark_token(key, mark) for mark in marks])

    def _any_token(self, tokens: Sequence[str]) -> Condition:
        # Engines disagree on whether an empty list passes everything or nothing.
        return self._dialect.any_token(tokens or [_NO_NODE_HAS])

    def _constant(self, passes: bool) -> Condition:
        nothing = self._any_token([])
        return self._dialect.none_of([nothing]) if passes else nothing


def _operand_tokens(leaf: MetadataFilter) -> list[str]:
    return [value_token(leaf.key, operand) for operand in field_values(leaf.value)]
