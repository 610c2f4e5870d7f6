"""Which text of a node is searched, and how much text is accepted."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from llama_index.core.schema import BaseNode, MetadataMode

from llama_index_hybrid_rerank.errors import InputError

# Raise this when `searchable_text` picks other text from the same node: stores then rebuild.
TEXT_RULES_VERSION = 1

MAX_QUERY_CHARS = 100_000
MAX_NODE_CHARS = 10_000_000

_HEADINGS_KEY = "header_path"  # it may look like a file's path, and is the section's title
_PATH_KEY = re.compile(r"(?:^|file_?|source_|doc_)(?:path|dir|directory|folder)$", re.IGNORECASE)
# Absolute, dot-relative or a URL; or relative with a file's extension. `10.024/2019` is neither.
_PATH_VALUE = re.compile(
    r"(?:~|\.{1,2})?/\S|[A-Za-z]:[\\/]|\\\\|[a-z][a-z0-9]{1,9}://"
    r"|[^\s\\/]{1,255}[\\/][^\n]{0,4096}\.[A-Za-z][A-Za-z0-9]{1,4}$"
)


def check_query(query: str) -> str:
    if not isinstance(query, str):
        raise InputError(f"A query must be a string, not {type(query).__name__}")
    if len(query) > MAX_QUERY_CHARS:
        raise InputError(
            f"The query has {len(query):,} characters; the limit is {MAX_QUERY_CHARS:,}"
        )
    return query


def check_node(node: BaseNode) -> BaseNode:
    if not isinstance(node, BaseNode):
        raise InputError(f"Expected a LlamaIndex node, not {type(node).__name__}")
    return node


def searchable_text(node: BaseNode, metadata_keys: Sequence[str] | None = None) -> str:
    """A node's text and metadata values, never its key names.

    Without `metadata_keys`, the values are those that the embedding model sees, less file paths.
    """
    check_node(node)
    parts = [node.get_content(MetadataMode.NONE)]
    if metadata_keys is not None:
        for key in metadata_keys:
            parts.extend(_strings(node.metadata.get(key)))
    else:
        for key, value in node.metadata.items():
            if key not in node.excluded_embed_metadata_keys:
                parts.extend(text for text in _strings(value) if not _is_path(key, text))
    text = "\n".join(parts)
    if len(text) > MAX_NODE_CHARS:
        raise InputError(
            f"Node {node.node_id!r} has {len(text):,} characters; the limit is "
            f"{MAX_NODE_CHARS:,}. Split it with a chunker."
        )
    return text


def _is_path(key: str, text: str) -> bool:
    return key != _HEADINGS_KEY and bool(_PATH_KEY.search(key) or _PATH_VALUE.match(text))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set):
        for item in value:
            yield from _strings(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
