"""The stored format: an index's definition and a node's document."""

from collections.abc import Mapping
from typing import Any

from llama_index_hybrid_rerank.stores.remote.facets import digest
from llama_index_hybrid_rerank.stores.remote.opensearch.syntax import (
    ORDERED_FIELD,
    TOKENS_FIELD,
    document_key,
    ordered_keywords,
)
from llama_index_hybrid_rerank.stores.remote.server import SETTINGS_KEY, ServerEntry, StoredSettings

KEY_FIELD = "key"
TERMS_FIELD = "terms"
RECORD_FIELD = "record"

_MAX_TERM_CHARS = 100  # the whitespace tokenizer cuts a term at 255 UTF-16 units
_MAX_FILTER_OPERANDS = 1_000_000


def index_definition(settings: StoredSettings, index_settings: Mapping[str, Any]) -> dict[str, Any]:
    lookup_only = {"type": "keyword", "doc_values": False}
    return {
        "settings": {
            "index.max_terms_count": _MAX_FILTER_OPERANDS,
            **index_settings,
            "index.similarity.hybrid_rerank.type": "BM25",
            "index.similarity.hybrid_rerank.k1": settings.indexed_k1,
            "index.similarity.hybrid_rerank.b": settings.b,
        },
        "mappings": {
            "dynamic": "strict",
            "_meta": {SETTINGS_KEY: settings.model_dump_json()},
            "properties": {
                KEY_FIELD: {"type": "keyword"},
                RECORD_FIELD: {"type": "object", "enabled": False},
                TERMS_FIELD: {
                    "type": "text",
                    "analyzer": "whitespace",
                    "index_options": "freqs",
                    "similarity": "hybrid_rerank",
                },
                TOKENS_FIELD: lookup_only,
                ORDERED_FIELD: lookup_only,
            },
        },
    }


def indexed_term(term: str) -> str:
    """The term itself, unless the server's tokenizer would split or drop it."""
    is_safe = 0 < len(term) <= _MAX_TERM_CHARS and term.isprintable() and " " not in term
    return term if is_safe else digest("term", term)


def document(entry: ServerEntry) -> dict[str, Any]:
    return {
        KEY_FIELD: document_key(entry.node_id),
        RECORD_FIELD: entry.record,
        TERMS_FIELD: " ".join(map(indexed_term, entry.terms)),
        TOKENS_FIELD: entry.facets.tokens,
        ORDERED_FIELD: list(ordered_keywords(entry.facets)),
    }
