"""The part of a filter that a vector store can run. It may pass too much, never too little."""

import re
from collections.abc import Callable
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from llama_index_hybrid_rerank.filters.meaning import field_values

Part = MetadataFilter | MetadataFilters
Translate = Callable[[MetadataFilter], Part | None]

MEMBERSHIP = frozenset(
    {FilterOperator.EQ, FilterOperator.CONTAINS, FilterOperator.IN, FilterOperator.ANY}
)
_OPPOSITE = {FilterOperator.NE: FilterOperator.EQ, FilterOperator.NIN: FilterOperator.IN}
_PLAIN_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_PLAIN_TEXT = re.compile(r"[\w .@/+-]*")
# Stores overwrite these keys with the document's id, where our filters read the metadata first.
OVERWRITTEN_KEYS = ("doc_id", "document_id")


def pushed_down(filters: MetadataFilters, translate: Translate) -> MetadataFilters | None:
    """A filter in the store's dialect that passes all that `filters` passes, or None.

    `translate` gives None for what the store cannot run. A translation may end up under a NOT,
    so it must pass exactly what its source passes.
    """

    def convert(part: Part, exact: bool) -> Part | None:
        if isinstance(part, MetadataFilter):
            if part.operator in _OPPOSITE:
                positive = part.model_copy(update={"operator": _OPPOSITE[part.operator]})
                return convert(group(FilterCondition.NOT, [positive]), exact)
            return translate(part) if has_plain_key(part) else None
        condition = part.condition or FilterCondition.AND
        negated = condition is FilterCondition.NOT
        children = [convert(child, exact or negated) for child in part.filters]
        kept = [child for child in children if child is not None]
        if not kept or (len(kept) < len(children) and (exact or condition is FilterCondition.OR)):
            return None
        return group(condition, kept)

    converted = convert(filters, False)
    return converted if isinstance(converted, MetadataFilters) else None


def group(condition: FilterCondition, parts: list[Part]) -> MetadataFilters:
    return MetadataFilters(filters=parts, condition=condition)


def leaf(key: str, operator: FilterOperator, value: Any) -> MetadataFilter:
    # Not validated, because LlamaIndex's model has no place for a boolean.
    return MetadataFilter.model_construct(key=key, operator=operator, value=value)


def has_plain_key(part: MetadataFilter) -> bool:
    return bool(_PLAIN_KEY.fullmatch(part.key)) and part.key not in OVERWRITTEN_KEYS


def reads_overwritten_key(part: Part) -> bool:
    if isinstance(part, MetadataFilter):
        return part.key in OVERWRITTEN_KEYS
    return any(map(reads_overwritten_key, part.filters))


def has_plain_operands(part: MetadataFilter) -> bool:
    """Whether the operands are safe for stores that paste them into a query unescaped."""
    operands = field_values(part.value)
    return bool(operands) and all(is_plain(o) for o in operands if isinstance(o, str))


def is_plain(text: str) -> bool:
    return bool(_PLAIN_TEXT.fullmatch(text))
