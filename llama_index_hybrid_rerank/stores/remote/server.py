"""What a store asks of its search server, and the nodes and settings that pass between them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, Protocol, Self

from llama_index.core.schema import BaseNode, MetadataMode
from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY, node_from_payload
from llama_index_hybrid_rerank.errors import InputError, StoreError
from llama_index_hybrid_rerank.filters.meaning import fields_of
from llama_index_hybrid_rerank.stores.remote.facet_filters import Condition, FacetSyntax
from llama_index_hybrid_rerank.stores.remote.facets import Facets, digest, document_token, facets_of
from llama_index_hybrid_rerank.stores.settings import StoreSettings, repeats_per_word
from llama_index_hybrid_rerank.support.files import check_format_version
from llama_index_hybrid_rerank.support.forks import cached_property

SETTINGS_KEY = "hybrid_rerank"
# Covers these settings, the facets and every server's layout.
FORMAT_VERSION: Final = 1

PAGE_NODES = 500
_PAGE_CHARS = 2_000_000

Key = str | int  # a server's own id for a node
NodeTest = Callable[[BaseNode], bool]


class ServerUnavailableError(StoreError):
    """The server refused the connection, or did not answer within the client's timeout."""


class StoreClearedError(StoreError):
    """The store is gone in a way that means it was cleared, not that it broke."""


@dataclass(frozen=True)
class ServerEntry:
    """A node ready to be written."""

    node_id: str
    record: dict[str, str]  # as a vector store's payload, so one reader serves a shared collection
    terms: list[str]
    facets: Facets
    revision: str  # changes with the text or the metadata, and not by being stored and read back


@dataclass(frozen=True)
class ServerHit:
    """A node as a server returned it."""

    key: Key
    record: Mapping[str, Any]
    score: float = 0.0

    @cached_property
    def node(self) -> BaseNode:
        try:
            return node_from_payload(self.record)
        except (TypeError, ValueError) as error:
            raise StoreError(
                f"The record {self.key!r} is not a node that LlamaIndex wrote: {error}"
            ) from error


def entry_of(node: BaseNode, terms: list[str]) -> ServerEntry:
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
    return ServerEntry(node.node_id, record, terms, facets, revision)


def in_requests(entries: Sequence[ServerEntry]) -> Iterator[list[ServerEntry]]:
    """Batches small enough for the servers' default limits on a request's size and time."""
    batch: list[ServerEntry] = []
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


class StoredSettings(BaseModel):
    """Stored as one JSON string, since servers merge nested objects."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = FORMAT_VERSION
    analyzer: dict[str, Any]
    analyzer_version: str  # the `terms_version` that the nodes were indexed under
    k1: float = 1.5
    b: float = 0.75
    metadata_keys: tuple[str, ...] | None = None
    metadata_weights: dict[str, float] | None = None

    @model_serializer(mode="wrap")
    def _dumped(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = dump(self)
        if self.metadata_weights is None:  # so that 0.1 can share the store
            fields.pop("metadata_weights", None)
        return fields

    @property
    def indexed_k1(self) -> float:
        """For the terms as they are indexed."""
        return self.k1 * repeats_per_word(self.metadata_weights)

    @classmethod
    def of(cls, settings: StoreSettings) -> Self:
        return cls(
            analyzer=settings.analyzer.settings(),
            analyzer_version=settings.terms_version,
            k1=settings.k1,
            b=settings.b,
            metadata_keys=settings.metadata_keys,
            metadata_weights=dict(settings.metadata_weights or {}) or None,
        )

    @classmethod
    def parse(cls, text: str, name: str) -> Self:
        try:
            data = json.loads(text)
            check_format_version(name, data["format"], FORMAT_VERSION, StoreError)
            return cls.model_validate(data)
        except (KeyError, TypeError, ValueError) as error:
            raise StoreError(f"The settings stored in {name} are damaged: {error!r}") from error


@dataclass(frozen=True)
class Indexer:
    """What a server needs of its store to write stored nodes again."""

    settings: StoredSettings
    entry: Callable[[BaseNode], ServerEntry]


class Server(Protocol[Condition]):
    """One store's place on a server. A call does all that it was asked or raises `StoreError`."""

    name: str  # for messages
    syntax: FacetSyntax[Condition]

    def read_settings(self) -> str | None:
        """The stored settings, or None if there is no store yet."""

    def create(self, settings: StoredSettings) -> None:
        """Make the store, unless another writer just did."""

    def write(self, entries: Sequence[ServerEntry], indexer: Indexer) -> None: ...

    def remove(self, pages: Iterator[list[Key]], indexer: Indexer) -> None: ...

    def clear(self) -> None: ...

    def rebuild(self, indexer: Indexer) -> None:
        """Derive every node's terms again, then store the indexer's settings."""

    def count(self) -> int: ...

    def mean_length(self) -> float:
        """The mean number of terms in a node, as scores have it."""

    def fetch(self, node_ids: Sequence[str]) -> list[ServerHit]:
        """The stored nodes among at most one page of ids."""

    def scan(self, condition: Condition | None) -> Iterator[list[ServerHit]]: ...

    def best(
        self, terms: Mapping[str, int], condition: Condition | None, limit: int, skip: Sequence[Key]
    ) -> list[ServerHit]:
        """The highest BM25 scores for terms and their counts, leaving out `skip`."""
