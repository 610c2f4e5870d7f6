"""`doc_ids=` and `node_ids=` as filters, so that whatever holds for a filter holds for them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from llama_index_hybrid_rerank.errors import FilterError
from llama_index_hybrid_rerank.filters.meaning import (
    ID_KEYS,
    NODE_ID_KEY,
    SOURCE_ID_KEY,
    combine_filters,
    field_values,
)
from llama_index_hybrid_rerank.filters.pushdown import Part, new_leaf


class Ids(NamedTuple):
    """Every node that passes a filter is among these. None stands for any."""

    documents: list[str] | None = None
    nodes: list[str] | None = None

    @property
    def restricts(self) -> bool:
        return self.documents is not None or self.nodes is not None

    @property
    def allows_nothing(self) -> bool:
        return self.documents == [] or self.nodes == []


def within_ids(
    filters: MetadataFilters | None,
    *,
    doc_ids: Iterable[str] | None = None,
    node_ids: Iterable[str] | None = None,
) -> MetadataFilters | None:
    """`filters`, narrowed to the nodes that are in each list that is given."""
    lists = (("doc_ids", SOURCE_ID_KEY, doc_ids), ("node_ids", NODE_ID_KEY, node_ids))
    leaves: list[Part] = [
        new_leaf(key, FilterOperator.IN, _checked(name, ids))
        for name, key, ids in lists
        if ids is not None
    ]
    return combine_filters(MetadataFilters(filters=leaves), filters)


def required_ids(filters: MetadataFilters | None) -> Ids:
    """What `within_ids` put into normalised filters. Stores look ids up apart from metadata."""
    found: dict[str, list[str]] = {}
    for part in _conjuncts(filters):
        if isinstance(part, MetadataFilter) and _lists_ids(part):
            ids = list(field_values(part.value))
            found[part.key] = sorted(set(ids) & set(found[part.key])) if part.key in found else ids
    return Ids(found.get(SOURCE_ID_KEY), found.get(NODE_ID_KEY))


def without_ids(filters: MetadataFilters | None) -> MetadataFilters | None:
    """The rest of normalised filters, for a store that knows only metadata."""
    parts = _conjuncts(filters)
    rest = [part for part in parts if not (isinstance(part, MetadataFilter) and _lists_ids(part))]
    if len(rest) == len(parts):
        return filters
    return MetadataFilters(filters=rest) if rest else None


def _conjuncts(filters: MetadataFilters | None) -> list[Part]:
    return [] if filters is None or filters.condition != FilterCondition.AND else filters.filters


def _lists_ids(leaf: MetadataFilter) -> bool:
    return leaf.key in ID_KEYS and leaf.operator == FilterOperator.IN


def _checked(name: str, ids: object) -> list[str]:
    if isinstance(ids, str):
        raise FilterError(f"{name} takes a list of ids, not one string; pass [{ids!r}]")
    if isinstance(ids, bytes | Mapping) or not isinstance(ids, Iterable):
        raise FilterError(f"{name} takes a list of ids, not {type(ids).__name__}")
    listed = list(ids)
    for each in listed:
        if not isinstance(each, str):
            raise FilterError(f"Each of {name} must be a string, not {type(each).__name__}")
    return list(dict.fromkeys(map(str.__str__, listed)))  # plain, where NumPy's were given
