"""What a metadata filter means, in every store.

A field has *values*: none when it is missing or null, its items when it is a list, else itself.
Numbers equal numbers (`1 == 1.0 == True`) and strings equal strings; `"1"` is not `1`. A date,
UUID or decimal is the string that JSON holds for it.

docs/filters.md has the table of operators, which `compile_leaf` implements.

AND (also `condition=None`) needs all of its filters, OR at least one, NOT none. An OR of no
filters therefore passes nothing: a user who belongs to no group sees no group's nodes.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)
from pydantic_core import to_jsonable_python

from llama_index_hybrid_rerank.errors import FilterError


class Fields(Protocol):
    def get(self, key: str, /) -> Any: ...


Predicate = Callable[[Fields], bool]

_SCALARS = frozenset({str, int, float, bool})

MAX_FILTER_DEPTH = 32
DOCUMENT_ID_KEYS = ("ref_doc_id", "doc_id", "document_id")
# A node's own id and its document's, which no metadata can stand in for. Saved filters hold them.
ID_KEYS = NODE_ID_KEY, SOURCE_ID_KEY = "_hybrid_rerank_node_id", "_hybrid_rerank_ref_doc_id"
EQUALITIES = frozenset(
    {FilterOperator.EQ, FilterOperator.CONTAINS, FilterOperator.IN, FilterOperator.ANY}
)
LIST_OPERATORS = frozenset(
    {FilterOperator.IN, FilterOperator.NIN, FilterOperator.ANY, FilterOperator.ALL}
)
TEXT_OPERATORS = frozenset({FilterOperator.TEXT_MATCH, FilterOperator.TEXT_MATCH_INSENSITIVE})
COMPARISONS: dict[FilterOperator, Callable[[Any, Any], bool]] = {
    FilterOperator.GT: operator.gt,
    FilterOperator.GTE: operator.ge,
    FilterOperator.LT: operator.lt,
    FilterOperator.LTE: operator.le,
}


class NodeFields(NamedTuple):
    """`fields_of`, read key by key: a filter costs nothing for the metadata that it ignores."""

    metadata: Mapping[str, Any]
    ref_doc_id: str | None = None
    node_id: str | None = None

    def get(self, key: str, /) -> Any:
        if key in ID_KEYS:
            return self.node_id if key == NODE_ID_KEY else self.ref_doc_id
        if key in self.metadata:
            return _as_stored(self.metadata[key])
        if "." in key:
            return fields_of({k: v for k, v in self.metadata.items() if isinstance(v, dict)}).get(
                key
            )
        return self.ref_doc_id if key in DOCUMENT_ID_KEYS else None


def filter_fields(node: BaseNode) -> NodeFields:
    """What filters see of a node: its metadata and, as in vector stores, its document's id."""
    return NodeFields(node.metadata, node.ref_doc_id, node.node_id)


def fields_of(metadata: Mapping[str, Any], ref_doc_id: str | None = None) -> dict[str, Any]:
    """All of a node's fields, from its parts. Nested mappings are also reachable by dotted key."""
    fields = {} if ref_doc_id is None else dict.fromkeys(DOCUMENT_ID_KEYS, ref_doc_id)
    for key, value in metadata.items():
        if isinstance(value, dict):
            fields.update({f"{key}.{inner}": item for inner, item in fields_of(value).items()})
    return {**fields, **{key: _as_stored(value) for key, value in metadata.items()}}


def _as_stored(field: Any) -> Any:
    """A date, UUID or the like as its JSON form, which is all that a server's store holds."""
    if field is None or type(field) in (str, int, float, bool, dict):
        return field
    if isinstance(field, list | tuple | set | frozenset):
        is_plain = _SCALARS.issuperset(map(type, field))
        return list(field) if is_plain else [_as_stored(item) for item in field]
    if isinstance(field, np.generic | np.ndarray):
        return _as_stored(field.tolist())
    try:
        return to_jsonable_python(field)
    except ValueError:
        return field


def field_values(field: Any) -> Sequence[Any]:
    if isinstance(field, list | tuple | set | frozenset):
        return list(field)
    return () if field is None else (field,)


def normalize_filters(filters: MetadataFilters | None) -> MetadataFilters | None:
    """A validated copy with explicit conditions and list operands; None if nothing is excluded."""
    if filters is None:
        return None
    if not isinstance(filters, MetadataFilters):
        raise FilterError(f"filters must be a MetadataFilters, not {type(filters).__name__}")
    group = _normalize_group(filters, depth=1)
    return group if group.filters or group.condition is FilterCondition.OR else None


def filters_as_json(filters: MetadataFilters) -> dict[str, Any]:
    return filters.model_dump(mode="json", warnings=False)


def filters_from_json(saved: Mapping[str, Any]) -> Any:
    if "filters" in saved:
        parts = [filters_from_json(part) for part in saved["filters"]]
        return MetadataFilters(filters=parts, condition=saved.get("condition"))
    # The value is set past validation, which would refuse a boolean or a list of mixed types.
    leaf = MetadataFilter(key=saved["key"], operator=saved.get("operator", "=="), value=None)
    return leaf.model_copy(update={"value": saved["value"]})


def combine_filters(
    first: MetadataFilters | None, second: MetadataFilters | None
) -> MetadataFilters | None:
    """The filter that passes only what both pass."""
    groups = [group for group in map(normalize_filters, (first, second)) if group is not None]
    if len(groups) < 2:
        return groups[0] if groups else None
    parts: list[MetadataFilter | MetadataFilters] = []
    for group in groups:
        parts.extend(group.filters if group.condition is FilterCondition.AND else [group])
    return MetadataFilters(filters=parts)


def compile_filters(filters: MetadataFilters | None) -> Predicate:
    """A function from a node's `filter_fields` to whether the node passes."""
    group = normalize_filters(filters)
    return (lambda fields: True) if group is None else _compile(group)


def compile_leaf(leaf: MetadataFilter) -> Callable[[Any], bool]:
    """A function from one field to whether it passes one normalised filter."""
    kind = leaf.operator
    operand: Any = leaf.value
    if kind is FilterOperator.IS_EMPTY:
        return lambda field: field_values(field) in ((), []) or field == ""
    if kind is FilterOperator.ALL:
        return lambda field: field is not None and all(o in field_values(field) for o in operand)
    accepts = _value_test(kind, operand)
    negated = kind in (FilterOperator.NE, FilterOperator.NIN)
    if kind in COMPARISONS or kind in TEXT_OPERATORS:
        return lambda field: any(map(accepts, field_values(field)))
    wanted = frozenset(field_values(operand))

    def equals(field: Any) -> bool:
        try:
            found = not wanted.isdisjoint(field) if type(field) is list else field in wanted
        except TypeError:  # it has no hash
            return any(map(accepts, field_values(field))) != negated
        if not found and isinstance(field, tuple | frozenset):
            found = any(map(accepts, field))
        return found != negated

    return equals


def _value_test(kind: FilterOperator, operand: Any) -> Callable[[Any], bool]:
    if kind in COMPARISONS:
        compare = COMPARISONS[kind]
        comparable = str if isinstance(operand, str) else (int, float)
        return lambda value: isinstance(value, comparable) and compare(value, operand)
    if kind is FilterOperator.TEXT_MATCH:
        return lambda value: isinstance(value, str) and operand in value
    if kind is FilterOperator.TEXT_MATCH_INSENSITIVE:
        lowered = operand.lower()
        return lambda value: isinstance(value, str) and lowered in value.lower()
    wanted = frozenset(operand if kind in LIST_OPERATORS else [operand])
    return lambda value: isinstance(value, str | int | float) and value in wanted


def _compile(part: MetadataFilter | MetadataFilters) -> Predicate:
    if isinstance(part, MetadataFilter):
        passes, key = compile_leaf(part), part.key
        return lambda fields: passes(fields.get(key))
    tests = [_compile(child) for child in part.filters]
    if part.condition is FilterCondition.AND:
        return tests[0] if len(tests) == 1 else lambda fields: all(test(fields) for test in tests)
    negated = part.condition is FilterCondition.NOT
    return lambda fields: any(test(fields) for test in tests) != negated


def _normalize_group(group: MetadataFilters, depth: int) -> MetadataFilters:
    if depth > MAX_FILTER_DEPTH:
        raise FilterError(f"Filters are nested more than {MAX_FILTER_DEPTH} deep")
    try:
        condition = FilterCondition("and" if group.condition is None else group.condition)
    except ValueError:
        raise FilterError(f"Unknown filter condition {group.condition!r}") from None
    parts = [
        _normalize_group(part, depth + 1)
        if isinstance(part, MetadataFilters)
        else _normalize_leaf(part)
        for part in group.filters
    ]
    return MetadataFilters(filters=parts, condition=condition)


def _normalize_leaf(leaf: MetadataFilter) -> MetadataFilter:
    if not isinstance(leaf, MetadataFilter):
        raise FilterError(f"Expected a MetadataFilter, not {type(leaf).__name__}")
    try:
        kind = FilterOperator(leaf.operator)
    except ValueError:
        raise FilterError(f"Unknown filter operator {leaf.operator!r} on {leaf.key!r}") from None
    if kind is FilterOperator.IS_EMPTY:
        return leaf.model_copy(update={"operator": kind, "value": None})
    subject = f"The {kind.name} filter on {leaf.key!r}"
    is_list = isinstance(leaf.value, list | tuple)
    if is_list and kind not in LIST_OPERATORS:
        raise FilterError(f"{subject} takes one value; for a list use IN, NIN, ANY or ALL")
    operands = list(field_values(leaf.value)) if is_list else [leaf.value]
    are_strings = {str}.issuperset(map(type, operands))  # spares a loop over thousands of ids
    for operand in () if are_strings else operands:
        if kind in TEXT_OPERATORS and not isinstance(operand, str):
            raise FilterError(f"{subject} needs a string, not {operand!r}")
        if not isinstance(operand, str | int | float) or (
            isinstance(operand, float) and not math.isfinite(operand)
        ):
            raise FilterError(f"{subject} needs a string or a finite number, not {operand!r}")
    value = operands if kind in LIST_OPERATORS else operands[0]
    return leaf.model_copy(update={"operator": kind, "value": value})
