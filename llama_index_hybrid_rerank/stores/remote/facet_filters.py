"""The push-down dialect of the lexical stores on servers: filters as conditions on facets."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from llama_index.core.vector_stores.types import (
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from llama_index_hybrid_rerank.filters.ids import required_ids
from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, EQUALITIES, field_values
from llama_index_hybrid_rerank.filters.pushdown import Dialect, push_down
from llama_index_hybrid_rerank.stores.remote.facets import (
    Mark,
    document_token,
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


class FacetSyntax(Protocol[Condition]):
    """A server's way to write conditions. No list of parts or tokens is ever empty."""

    def all_of(self, parts: Sequence[Condition]) -> Condition: ...

    def any_of(self, parts: Sequence[Condition]) -> Condition: ...

    def none_of(self, parts: Sequence[Condition]) -> Condition: ...

    def any_token(self, tokens: Sequence[str]) -> Condition: ...

    def any_node(self, node_ids: Sequence[str]) -> Condition: ...

    def compare(self, slot: str, kind: str, operand: str | float, *, wide: bool) -> Condition:
        """Some value in the slot is `kind` ("gt", "gte", "lt" or "lte") the operand."""

    def substring(self, slot: str, text: str, *, ignore_case: bool) -> Condition | None:
        """Some string in the slot holds the text. None if the server cannot tell."""


def facet_condition(filters: MetadataFilters, syntax: FacetSyntax[Condition]) -> Condition:
    """The condition for normalised filters."""
    condition = push_down(filters, _FacetDialect(syntax))
    parts = [] if isinstance(condition, bool) else [condition]
    if condition is not False:
        documents, nodes = required_ids(filters)
        parts += [syntax.any_token(list(map(document_token, documents)))] if documents else []
        parts += [syntax.any_node(nodes)] if nodes else []
    if parts:
        return parts[0] if len(parts) == 1 else syntax.all_of(parts)
    # Servers disagree on whether an empty condition passes everything or nothing.
    nothing = syntax.any_token([_NO_NODE_HAS])
    return syntax.none_of([nothing]) if condition else nothing


class _FacetDialect(Dialect[Condition]):
    max_parts = MAX_LEAVES

    def __init__(self, syntax: FacetSyntax[Condition]) -> None:
        self._syntax = syntax

    def all_of(self, parts: Sequence[Condition]) -> Condition:
        return self._syntax.all_of(parts)

    def any_of(self, parts: Sequence[Condition]) -> Condition:
        return self._syntax.any_of(parts)

    def none_of(self, parts: Sequence[Condition]) -> Condition:
        return self._syntax.none_of(parts)

    def any_equal(self, leaves: Sequence[MetadataFilter]) -> Condition:
        return self._syntax.any_token(
            [value_token(leaf.key, value) for leaf in leaves for value in field_values(leaf.value)]
        )

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Condition | None:
        if leaf.operator in EQUALITIES:
            return self.any_equal([leaf])
        if leaf.operator is FilterOperator.IS_EMPTY:
            return self.none_of([self._marked(leaf.key, Mark.FILLED)])
        if leaf.operator is FilterOperator.ALL:
            return self._not_null(leaf.key)
        condition = self._ordered(leaf, wide=wide)
        if not wide:
            return condition
        if condition is None:
            return self._not_null(leaf.key)
        return self.any_of([condition, self._marked(leaf.key, Mark.UNORDERED)])

    def _ordered(self, leaf: MetadataFilter, *, wide: bool) -> Condition | None:
        """A comparison or a text match, on the values that the server can order."""
        operand: Any = leaf.value
        if not is_orderable(operand) or len(str(operand)) > MAX_OPERAND_CHARS:
            return None
        values = slot(leaf.key, operand)
        if leaf.operator in COMPARISONS:
            kind = leaf.operator.name.lower()
            return self._syntax.compare(values, kind, orderable(operand), wide=wide)
        ignore_case = leaf.operator is FilterOperator.TEXT_MATCH_INSENSITIVE
        return self._syntax.substring(values, operand, ignore_case=ignore_case)

    def _not_null(self, key: str) -> Condition:
        return self._marked(key, Mark.FILLED, Mark.BLANK)

    def _marked(self, key: str, *marks: Mark) -> Condition:
        return self._syntax.any_token([mark_token(key, mark) for mark in marks])
