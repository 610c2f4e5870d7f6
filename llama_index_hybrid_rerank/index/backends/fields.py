"""What Chroma, LanceDB and Milvus share: typed fields, which bend what is written to them."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    FilterOperator,
    MetadataFilter,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.filters.meaning import compile_leaf, field_values
from llama_index_hybrid_rerank.filters.own_fields import NO_DOCUMENT
from llama_index_hybrid_rerank.index.backends.base import OVERWRITTEN_KEYS, VectorBackend

SIGNS = {
    FilterOperator.GT: ">",
    FilterOperator.GTE: ">=",
    FilterOperator.LT: "<",
    FilterOperator.LTE: "<=",
}


def can_be_said(leaf: MetadataFilter, *, wide: bool) -> bool:
    """Whether the store's field is what the filter reads, and a request can carry its text."""
    operands = field_values(leaf.value)
    if leaf.key in (*OVERWRITTEN_KEYS, CONTENT_KEY, TYPE_KEY):
        return False
    if leaf.key == "ref_doc_id" and (  # where a node without a document has a word
        leaf.operator is FilterOperator.IS_EMPTY or (not wide and compile_leaf(leaf)(NO_DOCUMENT))
    ):
        return False
    return all(is_sendable(text) for text in (leaf.key, *operands) if isinstance(text, str))


def is_sendable(text: str) -> bool:
    """False for half a surrogate pair, which none of these stores can hold."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def sendable(texts: Iterable[str]) -> list[str]:
    return list(filter(is_sendable, texts))


def strings(leaf: MetadataFilter) -> list[str]:
    return [operand for operand in field_values(leaf.value) if isinstance(operand, str)]


def numbers(leaf: MetadataFilter) -> list[int | float]:
    return [operand for operand in field_values(leaf.value) if not isinstance(operand, str)]


def integers(leaf: MetadataFilter, bits: int = 64) -> list[int]:
    """The operands that an integer field can equal."""
    return [int(n) for n in numbers(leaf) if n == int(n) and fits(n, bits)]


def floats(leaf: MetadataFilter) -> list[float]:
    """The operands that a 64-bit float can equal."""
    return [float(n) for n in numbers(leaf) if abs(n) < 2**1023 and float(n) == n]


def flags(leaf: MetadataFilter) -> list[bool]:
    """The booleans that pass: for us they are 0 and 1, and for these stores they are not."""
    return list(filter(compile_leaf(leaf), (False, True)))


def fits(number: float, bits: int = 64) -> bool:
    return bool(-(2 ** (bits - 1)) <= number < 2 ** (bits - 1))


def integer_bound(leaf: MetadataFilter) -> int:
    """The integer that divides the integers as the comparison's operand does."""
    (operand,) = numbers(leaf)
    down = leaf.operator in (FilterOperator.GT, FilterOperator.LTE)
    return math.floor(operand) if down else math.ceil(operand)


def written_metadata(payload: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata as it was before the store bent it. Parsing it costs, so ask only in doubt."""
    return json.loads(payload.get(CONTENT_KEY) or "{}").get("metadata") or {}


def latest(nodes: Iterable[BaseNode]) -> dict[str, BaseNode]:
    return {node.node_id: node for node in nodes}


def result_of(nodes: Sequence[BaseNode], scores: Iterable[float] | None) -> VectorStoreQueryResult:
    return VectorStoreQueryResult(
        nodes=nodes,
        ids=[node.node_id for node in nodes],
        similarities=None if scores is None else list(scores),
    )


def read_again(backend: VectorBackend, result: VectorStoreQueryResult) -> VectorStoreQueryResult:
    """The result of the store's own query, whose nodes lack its own fields, with them."""
    node_ids = [str(key) for key in result.ids or ()] if result.nodes else []
    now = latest(backend.fetch(node_ids))
    places = [place for place, key in enumerate(node_ids) if key in now]
    scores = [result.similarities[place] for place in places] if result.similarities else None
    return result_of([now[node_ids[place]] for place in places], scores)
