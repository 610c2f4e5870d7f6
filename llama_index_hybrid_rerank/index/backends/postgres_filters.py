"""Filters as SQL on `PGVectorStore`'s metadata column. Keys and values are bound, never pasted."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)
from sqlalchemy import (
    Numeric,
    Text,
    and_,
    any_,
    case,
    cast,
    exists,
    false,
    func,
    literal,
    or_,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSON, JSONB

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.filters.meaning import (
    COMPARISONS,
    DOCUMENT_ID_KEYS,
    EQUALITIES,
    field_values,
)
from llama_index_hybrid_rerank.filters.pushdown import Dialect, push_down

_OVERWRITTEN_KEYS = (*DOCUMENT_ID_KEYS, CONTENT_KEY, TYPE_KEY)


def sql_condition(filters: MetadataFilters, column: Any) -> Any:
    """True for every row that passes a normalised filter, and never NULL."""
    condition = push_down(filters, _SqlDialect(column))
    if isinstance(condition, bool):
        return true() if condition else false()
    return condition


class _SqlDialect(Dialect[Any]):
    def __init__(self, column: Any) -> None:
        self._column = column

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Any:
        return _leaf(leaf, _field(leaf.key, self._column)) if _is_expressible(leaf) else None

    def all_of(self, parts: Sequence[Any]) -> Any:
        return and_(*parts)

    def any_of(self, parts: Sequence[Any]) -> Any:
        return or_(*parts)

    def none_of(self, parts: Sequence[Any]) -> Any:
        return ~or_(*parts)


def _is_expressible(leaf: MetadataFilter) -> bool:
    texts = [leaf.key, *(value for value in field_values(leaf.value) if isinstance(value, str))]
    return (
        leaf.operator is not FilterOperator.TEXT_MATCH_INSENSITIVE  # `lower` depends on the locale
        and leaf.key.count(".") <= 1  # more dots have several readings
        and all(
            "\0" not in text and text == text.encode(errors="ignore").decode() for text in texts
        )
    )


def _field(key: str, column: Any) -> Any:
    """The field as jsonb, with JSON's null for a missing one."""
    places = [_item(column, key)]
    if key in _OVERWRITTEN_KEYS:  # the store puts its own values there, so read the node's
        node = cast(column.op("->>")(cast(CONTENT_KEY, Text)), JSON)
        own = [_item(node, "metadata", key)]
        if key in DOCUMENT_ID_KEYS:
            own.append(_item(node, "relationships", "1", "node_id"))
        places = [*own, case((node.is_(None), places[0]))]
    elif "." in key:
        places.append(_item(column, *key.split(".")))
    return func.coalesce(*(cast(place, JSONB) for place in places), _json(None), type_=JSONB)


def _item(container: Any, *keys: str) -> Any:
    for key in keys:
        container = container.op("->")(cast(key, Text))
    return container


def _json(value: Any) -> Any:
    return cast(literal(value, JSONB), JSONB)


def _leaf(leaf: MetadataFilter, field: Any) -> Any:
    kind, operands = leaf.operator, field_values(leaf.value)
    if kind is FilterOperator.IS_EMPTY:
        return field.in_([_json(None), _json(""), _json([])])
    if kind is FilterOperator.ALL:
        return field != _json(None)
    if kind in EQUALITIES:
        return _holds(field, operands)

    [operand], value = operands, _values(field)
    compare: Any = COMPARISONS.get(kind)
    text = value.op("#>>", return_type=Text)(cast([], ARRAY(Text)))
    type_ = func.jsonb_typeof(value)
    if kind is FilterOperator.TEXT_MATCH:
        return exists().where(type_ == "string", func.strpos(text, operand) > 0)
    if isinstance(operand, str):
        return exists().where(type_ == "string", compare(text.collate("C"), operand))
    number = case(
        (type_ == "number", cast(text, Numeric)),
        (type_ == "boolean", case((text == "true", 1), else_=0)),
    )
    return exists().where(compare(number, cast(repr(operand + 0), Numeric)))


def _values(field: Any) -> Any:
    # Concatenation leaves a list as it is and makes a list of anything else.
    return func.jsonb_array_elements(_json([]).concat(field), type_=JSONB).column_valued()


def _holds(field: Any, operands: Any) -> Any:
    """Containment takes a scalar or a list of them, and 1 equals 1.0 in it, but not true."""
    numbers = [operand + 0 for operand in operands if not isinstance(operand, str)]
    spellings = [operand for operand in operands if isinstance(operand, str)] + numbers
    spellings += [bool(number) for number in numbers if number in (0, 1)]
    return field.op("@>", is_comparison=True)(any_(cast(spellings, ARRAY(JSONB, dimensions=1))))
