"""Filters as SQL on `PGVectorStore`'s metadata column. Keys and values are bound, never pasted."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

from llama_index.core.vector_stores.types import (
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)
from sqlalchemy import (
    Boolean,
    Float,
    Integer,
    Numeric,
    String,
    Text,
    Uuid,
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
from llama_index_hybrid_rerank.filters.ids import Ids
from llama_index_hybrid_rerank.filters.meaning import (
    COMPARISONS,
    DOCUMENT_ID_KEYS,
    EQUALITIES,
    field_values,
)
from llama_index_hybrid_rerank.filters.pushdown import Dialect, push_down

_OVERWRITTEN_KEYS = (*DOCUMENT_ID_KEYS, CONTENT_KEY, TYPE_KEY)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_NUMBER_TYPES: dict[str, Any] = {
    **dict.fromkeys(["int", "integer"], Integer),
    **dict.fromkeys(["float", "double precision"], Float),
    "numeric": Numeric,
}

# Whether any row meets a condition, given the indexed expression that it is about.
AnyRow = Callable[[Any, Any], bool]


def sql_condition(
    filters: MetadataFilters, column: Any, indexed: Mapping[str, str], any_row: AnyRow
) -> Any:
    """True for every row that passes a normalised filter.

    `indexed` has the store's `indexed_metadata_keys`, with their types.
    """
    condition = push_down(filters, _SqlDialect(column, indexed, any_row))
    if isinstance(condition, bool):
        return true() if condition else false()
    return condition


def id_conditions(ids: Ids, table: Any) -> list[Any]:
    """The store writes a node's document over any metadata called `ref_doc_id`, and indexes it."""
    document = table.metadata_.op("->>", return_type=Text)(literal("ref_doc_id", Text))
    return [
        column == any_(cast(list(filter(_is_storable, wanted)), ARRAY(Text)))
        for column, wanted in ((document, ids.documents), (table.node_id, ids.nodes))
        if wanted is not None
    ]


class _SqlDialect(Dialect[Any]):
    def __init__(self, column: Any, indexed: Mapping[str, str], any_row: AnyRow) -> None:
        self._column, self._indexed, self._any_row = column, indexed, any_row
        self._has_lists: dict[str, bool] = {}

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Any:
        if not _is_expressible(leaf):
            return None
        kind = self._indexed.get(leaf.key)
        if wide and kind and (condition := self._by_index(leaf, kind)) is not None:
            return condition
        return self._exact(leaf)

    def all_of(self, parts: Sequence[Any]) -> Any:
        return and_(*parts)

    def any_of(self, parts: Sequence[Any]) -> Any:
        return or_(*parts)

    def none_of(self, parts: Sequence[Any]) -> Any:
        return or_(*parts).is_not(True)  # a condition on an index is NULL for a missing field

    def _exact(self, leaf: MetadataFilter) -> Any:
        return _leaf(leaf, _field(leaf.key, self._column))

    def _by_index(self, leaf: MetadataFilter, kind: str) -> Any:
        """A wide condition on the very expression that the store has indexed, or None."""
        if leaf.key in _OVERWRITTEN_KEYS or "." in leaf.key:
            return None
        operands = field_values(leaf.value)
        text = self._column.op("->>", return_type=Text)(literal(leaf.key, Text))
        are_strings = [isinstance(operand, str) for operand in operands]
        if kind in _NUMBER_TYPES and not any(are_strings):
            return _by_number(leaf, cast(text, _NUMBER_TYPES[kind]))
        if leaf.operator not in EQUALITIES:
            return None
        if kind == "text":
            return self._by_text(leaf, cast(text, String))
        if kind == "text[]" and all(are_strings):
            return cast(_item(self._column, leaf.key), JSONB).has_any(cast(operands, ARRAY(Text)))
        if kind == "uuid" and all(are_strings) and all(map(_UUID.fullmatch, operands)):
            return cast(text, Uuid).in_([UUID(operand) for operand in operands])
        if kind == "boolean" and all(operand in (0, 1) for operand in operands):
            return cast(text, Boolean).in_([bool(operand) for operand in operands])
        return None

    def _by_text(self, leaf: MetadataFilter, text: Any) -> Any:
        equal = text.in_([each for o in field_values(leaf.value) for each in _spellings(o)])
        # The index holds a list as its JSON. An OR for that would cost every table its best plan.
        is_list = and_(text >= "[", text < "]")
        if leaf.key not in self._has_lists:
            self._has_lists[leaf.key] = self._any_row(is_list, text)
        return and_(equal | is_list, self._exact(leaf)) if self._has_lists[leaf.key] else equal


def _spellings(operand: str | float) -> list[str]:
    """The JSON texts of the values that equal it."""
    if isinstance(operand, str):
        return [operand]
    if isinstance(operand, float) and not operand.is_integer():
        return [repr(operand), format(Decimal(repr(operand)), "f")]
    whole = int(operand)
    flags = [str(bool(whole)).lower()] if whole in (0, 1) else []
    return [str(whole), f"{whole}.0", repr(operand), *flags]


def _by_number(leaf: MetadataFilter, number: Any) -> Any:
    operands = [operand + 0 for operand in field_values(leaf.value)]
    if any(abs(operand) >= 2**53 for operand in operands):
        return None
    if leaf.operator in EQUALITIES:
        return number.in_([literal(operand) for operand in operands])
    compare = COMPARISONS.get(leaf.operator)
    return compare(number, literal(operands[0])) if compare else None


def _is_expressible(leaf: MetadataFilter) -> bool:
    texts = [leaf.key, *(value for value in field_values(leaf.value) if isinstance(value, str))]
    return (
        leaf.operator is not FilterOperator.TEXT_MATCH_INSENSITIVE  # `lower` depends on the locale
        and leaf.key.count(".") <= 1  # more dots have several readings
        and all(map(_is_storable, texts))
    )


def _is_storable(text: str) -> bool:
    return "\0" not in text and text == text.encode(errors="ignore").decode()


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
