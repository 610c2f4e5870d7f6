"""The half of a store in a search server that is the same for every server."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, Self

from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.errors import ConfigurationError, NotCopyableError
from llama_index_hybrid_rerank.filters.meaning import (
    compile_filters,
    filter_fields,
    normalize_filters,
)
from llama_index_hybrid_rerank.stores.base import (
    LexicalStore,
    ScoringAttributes,
    searches_as,
    shallow_copy,
)
from llama_index_hybrid_rerank.stores.remote.facet_filters import facet_condition
from llama_index_hybrid_rerank.stores.remote.facets import document_token
from llama_index_hybrid_rerank.stores.remote.server import (
    PAGE_NODES,
    Indexer,
    Key,
    NodeTest,
    Server,
    ServerEntry,
    ServerHit,
    ServerUnavailableError,
    StoreClearedError,
    StoredSettings,
    entry_of,
)
from llama_index_hybrid_rerank.stores.settings import RequestedSettings, StoreSettings
from llama_index_hybrid_rerank.stores.text import check_query

logger = logging.getLogger(__name__)

_MAX_HITS_PER_REQUEST = 1000


class RemoteStore(ScoringAttributes, LexicalStore):
    """Settings kept with the data, and filters that run in the server and are checked again.

    Nothing is created before the first `add`. If the server is unreachable at first, the store
    still opens, so that an application can start and degrade; every use then tries again.
    """

    def __init__(self, server: Server[Any], request: RequestedSettings) -> None:
        self._server = server
        self._request = request
        self._opened: tuple[StoredSettings, StoreSettings] | None = None
        self._exists = False
        try:
            self._reload()
        except ServerUnavailableError as error:
            logger.warning("%s. The store's settings will be checked on first use.", error)

    @property  # type: ignore[misc]
    def settings(self) -> StoreSettings:
        return (self._opened or self._reload())[1]

    _settings = settings

    @property
    def analyzer(self) -> Analyzer:  # type: ignore[override]
        return self.settings.analyzer

    @property
    def metadata_keys(self) -> Sequence[str] | None:  # type: ignore[override]
        return self.settings.metadata_keys

    @property
    def metadata_weights(self) -> Mapping[str, float] | None:  # type: ignore[override]
        return self.settings.metadata_weights

    def add(self, nodes: Iterable[BaseNode]) -> list[str]:
        nodes = self._checked_nodes(nodes)
        if not nodes:
            return []
        settings, _ = self._reload()
        entries = [self._entry(node) for node in nodes]
        if not self._exists and self._create() != settings:
            entries = [self._entry(node) for node in nodes]  # another writer's settings came first
        self._server.write(
            list({entry.node_id: entry for entry in entries}.values()), self._indexer
        )
        return [entry.node_id for entry in entries]

    def delete(self, ref_doc_id: str) -> None:
        self._check_ref_doc_id(ref_doc_id)
        pages = self._server.scan(self._server.syntax.any_token([document_token(ref_doc_id)]))
        self._remove(pages, lambda node: node.ref_doc_id == ref_doc_id)

    def delete_nodes(
        self, node_ids: Sequence[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        condition, passes = self._plan(filters)
        if node_ids is not None:
            self._remove(self._fetch(self._checked_ids(node_ids)), passes)
        elif condition is not None:
            self._remove(self._server.scan(condition), passes)

    def clear(self) -> None:
        self._reload()
        if self._exists:
            self._server.clear()

    def rebuild(self) -> None:
        """Index every node again from its stored text, after an upgrade that changed the terms.

        Searches go on meanwhile. If it is interrupted, call it again.
        """
        self._reload()
        if self._exists:
            self._server.rebuild(Indexer(StoredSettings.of(self.settings), self._entry))

    def count(self) -> int:
        if self._is_there():
            with suppress(StoreClearedError):
                return self._server.count()
        return 0

    def close(self) -> None:
        """Nothing to release: the client belongs to the caller."""

    def get_nodes(self, node_ids: Sequence[str]) -> list[BaseNode]:
        node_ids = self._checked_ids(node_ids)
        found: dict[str, BaseNode] = {}
        if self._is_there():
            with suppress(StoreClearedError):
                found = {h.node.node_id: h.node for page in self._fetch(node_ids) for h in page}
        return [found[node_id] for node_id in node_ids if node_id in found]

    def iter_nodes(self) -> Iterator[BaseNode]:
        self._reload()
        if self._exists:
            for page in self._server.scan(None):
                yield from (hit.node for hit in page)

    def search(
        self, query: str, *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        check_query(query)
        self._is_there()  # a store that another process has made since brings its own analyzer
        return super().search(query, top_k=top_k, filters=filters)

    def search_terms(
        self, terms: Sequence[str], *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        top_k = self._checked_search(terms, top_k)
        condition, passes = self._plan(filters)
        if terms and self._is_there():
            with suppress(StoreClearedError):
                return scored(self._best(Counter(terms), condition, passes, top_k), top_k)
        return []

    def __copy__(self) -> Self:
        return shallow_copy(self)

    def __reduce__(self) -> NoReturn:
        raise NotCopyableError(
            f"{type(self).__name__} cannot be pickled or deep-copied: its nodes live in "
            f"{self._server.name}. Open the store again with a client where you need it."
        )

    @property
    def _known_settings(self) -> StoreSettings:
        return self._opened[1] if self._opened else self._request.for_new_store()

    @property
    def _takes_factors(self) -> bool:
        return searches_as(self, RemoteStore)

    @property
    def _filters_by_id(self) -> bool:
        return self._takes_factors

    def _mean_length(self) -> float:
        if self._is_there():
            with suppress(StoreClearedError):
                return self._server.mean_length()
        return 0.0

    @property
    def _stored(self) -> StoredSettings:
        return (self._opened or self._reload())[0]

    @property
    def _indexer(self) -> Indexer:
        return Indexer(self._stored, self._entry)

    def _entry(self, node: BaseNode) -> ServerEntry:
        return entry_of(node, self.node_terms(node))

    def _best(
        self, terms: Counter[str], condition: Any, passes: NodeTest, top_k: int
    ) -> list[ServerHit]:
        """Asks until enough hits pass or the server has no more.

        A later page excludes what was seen. An offset would lose hits among tied scores, or when
        a write shifts the ranks between two requests.
        """
        kept: list[ServerHit] = []
        seen: list[Key] = []
        limit = min(top_k, _MAX_HITS_PER_REQUEST)
        while True:
            page = self._server.best(terms, condition, limit, seen)
            kept.extend(hit for hit in page if passes(hit.node))
            if len(kept) >= top_k or len(page) < limit:
                return kept
            seen.extend(hit.key for hit in page)
            limit = min(limit * 8, _MAX_HITS_PER_REQUEST)

    def _plan(self, filters: MetadataFilters | None) -> tuple[Any, NodeTest]:
        """The server's condition, and the check that has the last word."""
        filters = normalize_filters(filters)
        if filters is None:
            return None, lambda node: True
        passes = compile_filters(filters)
        return facet_condition(filters, self._server.syntax), lambda node: passes(
            filter_fields(node)
        )

    def _fetch(self, node_ids: list[str]) -> Iterator[list[ServerHit]]:
        for batch in iter_batch(dict.fromkeys(node_ids), PAGE_NODES):
            wanted = set(batch)
            yield [hit for hit in self._server.fetch(batch) if hit.node.node_id in wanted]

    def _remove(self, pages: Iterator[list[ServerHit]], passes: NodeTest) -> None:
        self._reload()
        if self._exists:
            keys = ([hit.key for hit in page if passes(hit.node)] for page in pages)
            self._server.remove(filter(None, keys), self._indexer)

    def _is_there(self) -> bool:
        """Once the store has been seen, a read costs no second request."""
        if not self._exists:
            self._reload()
        return self._exists

    def _create(self) -> StoredSettings:
        self._server.create(self._stored)
        return self._reload()[0]

    def _reload(self) -> tuple[StoredSettings, StoreSettings]:
        """Read and check the stored settings. Every write begins here."""
        text = self._server.read_settings()
        opened = self._opened
        if text is None:
            if opened is None:
                settings = self._request.for_new_store()
                opened = StoredSettings.of(settings), settings
        else:
            stored = StoredSettings.parse(text, self._server.name)
            if opened is None or opened[0] != stored:
                opened = stored, self._settings_for(stored)
        self._opened, self._exists = opened, text is not None
        return opened

    def _settings_for(self, stored: StoredSettings) -> StoreSettings:
        options = stored.model_dump(exclude={"format", "analyzer_version"})
        settings = self._request.for_existing_store(self._server.name, **options)
        if settings.scoring.k1 != stored.indexed_k1:  # which is fixed when the store is made
            raise ConfigurationError(
                f"{self._server.name} was built without metadata_weights, and can take only whole "
                "ones. For fractions, add the nodes to a new store."
            )
        takes_weights = stored.metadata_weights != settings.metadata_weights
        if takes_weights or stored.analyzer_version != settings.terms_version:
            logger.warning(
                "%s was indexed under other rules for terms, so some words may not be found. "
                "Call rebuild() once every writer is upgraded.",
                self._server.name,
            )
        return settings


def scored(hits: Sequence[ServerHit], top_k: int) -> list[NodeWithScore]:
    ordered = sorted(hits, key=lambda hit: (-hit.score, hit.node.node_id))
    return [NodeWithScore(node=hit.node, score=hit.score) for hit in ordered[:top_k]]
