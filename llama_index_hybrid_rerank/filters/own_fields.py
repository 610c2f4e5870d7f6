"""A vector store keeps a node's metadata twice: inside the node, and as fields of its own.

Its filters read the fields, and its API changes only those. So they are the truth.
"""

from collections.abc import Mapping
from typing import Any

from llama_index.core.schema import BaseNode
from pydantic_core import from_json, to_json

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.filters.meaning import DOCUMENT_ID_KEYS

NO_DOCUMENT = "None"  # how stores spell it
_BOOKKEEPING = frozenset({CONTENT_KEY, TYPE_KEY, *DOCUMENT_ID_KEYS})


def with_own_fields(node: BaseNode, fields: Mapping[str, Any]) -> BaseNode:
    """The node itself if it agrees with the store's fields, and otherwise a copy that does.

    A field that the node never had is there for filters alone: no model is shown it.
    """
    metadata, document = node.metadata, node.ref_doc_id or NO_DOCUMENT
    changed = {
        key: value
        for key, value in fields.items()
        if (
            key not in metadata or not same_value(metadata[key], value)
            if key not in _BOOKKEEPING
            else key in DOCUMENT_ID_KEYS and value != document and value != metadata.get(key)
        )
    }
    removed = [
        key
        for key, value in metadata.items()
        # Some stores leave a null out, and all of them make a key a string.
        if key not in fields and value is not None and str(key) not in fields
        if key not in _BOOKKEEPING
    ]
    if not changed and not removed:
        return node
    new = [key for key in changed if key not in metadata]
    update = {
        "metadata": {key: value for key, value in metadata.items() if key not in removed} | changed,
        "excluded_embed_metadata_keys": _with(node.excluded_embed_metadata_keys, new),
        "excluded_llm_metadata_keys": _with(node.excluded_llm_metadata_keys, new),
    }
    return node.model_copy(update=update)


def same_value(first: Any, second: Any) -> bool:
    """Equal as JSON is enough: a store may hand back a date or an enum as a string."""
    try:
        return bool(first == second or _same_json(_as_json(first), _as_json(second)))
    except ValueError:
        return False


def _as_json(value: Any) -> Any:
    return from_json(to_json(value, inf_nan_mode="null"))


def _same_json(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same_json(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same_json, first, second))
    if {type(first), type(second)} == {int, float}:  # jsonb writes 1e300 out in digits
        return float(str(first)) == float(str(second))
    return bool(first == second)


def _with(keys: list[str], more: list[str]) -> list[str]:
    return keys + sorted(set(more).difference(keys))
