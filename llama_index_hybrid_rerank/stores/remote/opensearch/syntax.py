"""Facets and conditions in OpenSearch's terms."""

import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from llama_index_hybrid_rerank.stores.remote.facets import Facets, digest

Query = dict[str, Any]

TOKENS_FIELD = "tokens"
ORDERED_FIELD = "ordered"

# After its slot, each keyword in the ordered field says whether it was lowered.
_AS_WRITTEN, _AFTER_AS_WRITTEN, _LOWERED = "a", "b", "l"


def document_key(node_id: str) -> str:
    """OpenSearch's own ids cannot be empty or longer than 512 bytes."""
    return digest("node", node_id, size=16)


def ordered_keywords(facets: Facets) -> Iterator[str]:
    for slot, value in facets.ordered:
        yield slot + _AS_WRITTEN + _sortable(value)
        if isinstance(value, str):
            yield slot + _LOWERED + value.lower()


def _sortable(value: str | float) -> str:
    """Text whose order of bytes is the order of the values."""
    if isinstance(value, str):
        return value
    bits: int = struct.unpack(">Q", struct.pack(">d", value))[0]
    return f"{bits ^ (2**64 - 1 if value < 0 else 2**63):016x}"


class OpenSearchSyntax:
    """Every operator is exact."""

    def all_of(self, parts: Sequence[Query]) -> Query:
        return parts[0] if len(parts) == 1 else {"bool": {"filter": list(parts)}}

    def any_of(self, parts: Sequence[Query]) -> Query:
        return parts[0] if len(parts) == 1 else {"bool": {"should": list(parts)}}

    def none_of(self, parts: Sequence[Query]) -> Query:
        return {"bool": {"must_not": list(parts)}}

    def any_token(self, tokens: Sequence[str]) -> Query:
        return {"terms": {TOKENS_FIELD: list(tokens)}}

    def any_node(self, node_ids: Sequence[str]) -> Query:
        return {"ids": {"values": list(map(document_key, node_ids))}}

    def compare(self, slot: str, kind: str, operand: str | float, *, wide: bool) -> Query:
        start = slot + _AS_WRITTEN
        other_end = {"lt": slot + _AFTER_AS_WRITTEN} if kind in ("gt", "gte") else {"gte": start}
        return {"range": {ORDERED_FIELD: {kind: start + _sortable(operand), **other_end}}}

    def substring(self, slot: str, text: str, *, ignore_case: bool) -> Query:
        start, text = (slot + _LOWERED, text.lower()) if ignore_case else (slot + _AS_WRITTEN, text)
        literal = re.sub(r"[*?\\]", r"\\\g<0>", text)
        return {"wildcard": {ORDERED_FIELD: {"value": f"{start}*{literal}*"}}}
