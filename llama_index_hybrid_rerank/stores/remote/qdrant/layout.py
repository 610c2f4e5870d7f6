"""The stored format: a node's point id, sparse vector and part of the payload."""

import re
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from qdrant_client import models

from llama_index_hybrid_rerank.stores.remote.facets import digest
from llama_index_hybrid_rerank.stores.remote.server import Key, ServerEntry

VECTOR_NAME = "hybrid-rerank-bm25"
AVERAGE_KEY = "hybrid_rerank_average_length"  # in the collection's metadata

# All that we add to a point's payload is under one key.
PAYLOAD_KEY = "_hybrid_rerank"
LENGTH_PATH = f"{PAYLOAD_KEY}.length"
TOKENS_PATH = f"{PAYLOAD_KEY}.tokens"
ORDERED_PATH = f"{PAYLOAD_KEY}.ordered"
PAYLOAD_INDEXES = {
    LENGTH_PATH: models.PayloadSchemaType.INTEGER,
    TOKENS_PATH: models.PayloadSchemaType.KEYWORD,
    f"{ORDERED_PATH}[].slot": models.PayloadSchemaType.KEYWORD,
    f"{ORDERED_PATH}[].head": models.PayloadSchemaType.FLOAT,
    f"{ORDERED_PATH}[].tail": models.PayloadSchemaType.FLOAT,
}
INDEXED_TOKEN = "indexed"  # on every point that the store holds

# Qdrant compares only numbers, so the start of a string is kept as two: enough for an ISO date.
_BYTES_PER_NUMBER = 6
ORDERED_BYTES = 2 * _BYTES_PER_NUMBER

_NAMESPACE = uuid.UUID("3f0c8a52-7d1e-4b69-9c35-6e2b1d84a7f0")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def point_id(node_id: str, *, shared: bool) -> Key:
    """Qdrant takes only UUIDs and integers. In a shared collection the dense store chose them."""
    if _UUID.fullmatch(node_id):
        return node_id
    if shared:
        try:
            return str(uuid.UUID(node_id))
        except ValueError:
            if re.fullmatch(r"[0-9]{1,19}", node_id):
                return int(node_id)
    return str(uuid.uuid5(_NAMESPACE, digest(node_id, size=16)))


def spelled_node_id(key: Key) -> str | None:
    """In a collection of our own, the node's id if the point's id cannot be a hash of another."""
    return key if isinstance(key, str) and uuid.UUID(key).version != 5 else None


@lru_cache(maxsize=2**16)
def term_id(term: str) -> int:
    """The same 32 bits in every process, so writers need no shared vocabulary."""
    return int(digest(term, size=4), 16)


def document_vector(
    terms: Sequence[str], *, k1: float, b: float, average_length: float
) -> models.SparseVector:
    """BM25's term weights. Qdrant multiplies them by the IDF when it searches."""
    norm = k1 * (1 - b + b * len(terms) / (average_length or 1.0))
    # A blank node gets a term that no word has, since a server refuses to set an empty vector.
    counts = Counter(map(term_id, terms)) or Counter([0])
    return models.SparseVector(
        indices=list(counts), values=[count / (count + norm) for count in counts.values()]
    )


def query_vector(terms: Mapping[str, int]) -> models.SparseVector:
    counts: Counter[int] = Counter()
    for term, count in terms.items():
        counts[term_id(term)] += count
    return models.SparseVector(indices=list(counts), values=list(map(float, counts.values())))


def head_and_tail(value: str | float) -> tuple[float, float]:
    """Two numbers that sort as the value does, as far as `ORDERED_BYTES` of a string tell."""
    if not isinstance(value, str):
        return value, 0.0
    # Base 257, with 0 for "no byte", so that a string sorts before its extensions.
    digits = [byte + 1 for byte in value.encode()[:ORDERED_BYTES]]
    number = sum(digit * 257 ** (ORDERED_BYTES - 1 - place) for place, digit in enumerate(digits))
    head, tail = divmod(number, 257**_BYTES_PER_NUMBER)
    return float(head), float(tail)


def payload(entry: ServerEntry) -> dict[str, Any]:
    ordered = [(slot, *head_and_tail(value)) for slot, value in entry.facets.ordered]
    return {
        PAYLOAD_KEY: {
            "length": len(entry.terms),
            "tokens": [INDEXED_TOKEN, entry.revision, *entry.facets.tokens],
            "ordered": [{"slot": slot, "head": head, "tail": tail} for slot, head, tail in ordered],
        }
    }
