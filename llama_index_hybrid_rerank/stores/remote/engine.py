"""What a store asks of its search engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from llama_index.core.schema import BaseNode

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.remote.entries import Entry, Hit, Key
from llama_index_hybrid_rerank.stores.remote.facet_filters import Condition, Dialect
from llama_index_hybrid_rerank.stores.remote.settings import StoredSettings


class EngineUnavailableError(StoreError):
    """The engine refused the connection, or did not answer within the client's timeout."""


class EmptiedError(StoreError):
    """The store is gone in a way that means it was cleared, not that it broke."""


@dataclass(frozen=True)
class Indexer:
    """What an engine needs of its store to write stored nodes again."""

    settings: StoredSettings
    entry: Callable[[BaseNode], Entry]


class Engine(Protocol[Condition]):
    """One collection or index. A call does all that it was asked or raises `StoreError`."""

    name: str  # for messages
    dialect: Dialect[Condition]

    def read_settings(self) -> str | None:
        """The stored settings, or None if there is no store yet."""

    def create(self, settings: StoredSettings) -> None:
        """Make the store, unless another writer just did."""

    def write(self, entries: Sequence[Entry], indexer: Indexer) -> None: ...

    def remove(self, pages: Iterator[list[Key]], indexer: Indexer) -> None: ...

    def clear(self) -> None: ...

    def rebuild(self, indexer: Indexer) -> None:
        """Derive every node's terms again, then store the indexer's settings."""

    def count(self) -> int: ...

    def fetch(self, node_ids: Sequence[str]) -> list[Hit]:
        """The stored nodes among at most one page of ids."""

    def scan(self, condition: Condition | None) -> Iterator[list[Hit]]: ...

    def best(
        self, terms: Mapping[str, int], condition: Condition | None, limit: int, skip: Sequence[Key]
    ) -> list[Hit]:
        """The highest BM25 scores for terms and their counts, leaving out `skip`."""


NodeTest = Callable[[BaseNode], bool]
