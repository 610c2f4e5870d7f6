"""Nodes on their way into an engine, and on their way out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llama_index.core.schema import BaseNode, Document, MetadataMode
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from llama_index_hybrid_rerank.errors import InputError, StoreError
from llama_index_hybrid_rerank.filters.meaning import fields_of
from llama_index_hybrid_rerank.stores.remote.facets import Facets, digest, document_token, facets_of

# The layout of LlamaIndex's vector stores, so that one reader serves a shared collection too.
CONTENT_KEY = "_node_content"
TYPE_KEY = "_node_type"

PAGE_NODES = 500
_PAGE_CHARS = 2_000_000

Key = str | int  # an engine's own id for a node


@dataclass(frozen=True)
class Entry:
    """A node ready to be written."""

    node_id: str
    record: dict[str, str]
    terms: list[str]
    facets: Facets
    revision: str  # changes with the text or the metadata, and not by being stored and read back


@dataclass(frozen=True)
class Hit:
    """A node as an engine returned it."""

    key: Key
    record: Mapping[str, Any]
    score: float = 0.0

    @cached_property
    def node(self) -> BaseNode:
        try:
            if self.record.get(TYPE_KEY) == Document.class_name():  # core would make it a TextNode
                return Document.from_json(self.record[CONTENT_KEY])
            return metadata_dict_to_node(dict(self.record))
        except (TypeError, ValueError) as error:
            raise StoreError(
                f"The record {self.key!r} is not a node that LlamaIndex wrote: {error}"
            ) from error


def entry_of(node: BaseNode, terms: list[str]) -> Entry:
    try:
        data = node.model_dump(mode="json", exclude={"embedding"})
    except (TypeError, ValueError) as error:
        raise InputError(f"Node {node.node_id!r} cannot be stored as JSON: {error}") from error
    # A lone surrogate has no UTF-8 form; as an escape in JSON it comes back unchanged.
    content = json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace").decode()
    # Hits are checked against the metadata as it is read back, so that is what gets indexed.
    facets = facets_of(fields_of(data["metadata"], node.ref_doc_id))
    if node.ref_doc_id is not None:
        facets.tokens.append(document_token(node.ref_doc_id))
    record = {CONTENT_KEY: content, TYPE_KEY: node.class_name()}
    revision = digest(node.node_id, node.get_content(MetadataMode.NONE), *facets.tokens)
    return Entry(node.node_id, record, terms, facets, revision)


def in_requests(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Batches small enough for the engines' default limits on a request's size and time."""
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        length = len(entry.record[CONTENT_KEY])
        if batch and (len(batch) == PAGE_NODES or size + length > _PAGE_CHARS):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += length
    if batch:
        yield batch
