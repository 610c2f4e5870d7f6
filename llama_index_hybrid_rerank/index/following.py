"""The lexical store that an engine searches: checked against its index, and kept up with it."""

import logging
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from llama_index.core.schema import BaseNode, NodeWithScore, TextNode
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.analysis.languages import check_same_language
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.backends.base import PAGE_SIZE
from llama_index_hybrid_rerank.index.backends.simple import SimpleBackend
from llama_index_hybrid_rerank.index.checking import Checker, Memo, Search, Verdicts, memo_of
from llama_index_hybrid_rerank.index.hybrid_store import HybridVectorStore
from llama_index_hybrid_rerank.index.late_start import LateStart
from llama_index_hybrid_rerank.index.local_writes import LocalWrites
from llama_index_hybrid_rerank.index.mirror import Deletes, Mirror
from llama_index_hybrid_rerank.index.refresher import Refresher
from llama_index_hybrid_rerank.index.scope import Scope
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.results import text_of
from llama_index_hybrid_rerank.stores.base import (
    LexicalStore,
    Query,
    ScoringAttributes,
    settings_of,
)
from llama_index_hybrid_rerank.stores.embedded.store import file_of
from llama_index_hybrid_rerank.stores.remote.server import ServerUnavailableError
from llama_index_hybrid_rerank.stores.settings import StoreSettings
from llama_index_hybrid_rerank.stores.text import check_query
from llama_index_hybrid_rerank.support.forks import CopyableLock

logger = logging.getLogger(__name__)

_TEXTS_SAMPLED = 200
_OUTAGES = (ServerUnavailableError, ConnectionError, TimeoutError)

# For each open file, the sources that it has caught up with: a second engine need not look again.
_restarted: "weakref.WeakKeyDictionary[object, set[str | None]]" = weakref.WeakKeyDictionary()


class FollowingStore(ScoringAttributes, LexicalStore):
    """Checks every node that it reads against the index, so none is deleted or out of date.

    Deleted nodes are removed from a store that is `owned`, or a `wrapper`'s. The user's own may
    serve other indexes, so there they are only hidden, unless it refreshes by itself.
    """

    def __init__(
        self,
        view: IndexView,
        store: LexicalStore,
        *,
        owned: bool,
        wrapper: HybridVectorStore | None = None,
        scope: Scope | None = None,
    ) -> None:
        self.view, self.wrapper, self._store, self._owned = view, wrapper, store, owned
        self._mirror = Mirror(store) if wrapper is None else wrapper._mirror
        # Beside a store without text, the wrapper's lexical store is ahead of the docstore.
        is_ahead = wrapper is not None and not wrapper.stores_text
        is_local = wrapper is None and isinstance(view.backend, SimpleBackend)
        # `LocalWrites` deletes in order. A search could delete a node that has just come back.
        deletes = owned and not is_local
        self._checker = Checker(
            view, self._mirror, "nothing" if is_ahead else "all" if deletes else "changes", scope
        )
        self._local = LocalWrites(view, self._mirror, deletes=owned) if is_local else None
        self._language: str | None = None
        self._start_is_due = self._is_filling = False
        self._starting, self._late_start = CopyableLock(), LateStart()
        self._interval: float | None = None
        self._refresher: Refresher | None = None

    # Asked each time: a store on a server learns its settings from whoever wrote first.

    @property  # type: ignore[misc]
    def settings(self) -> StoreSettings:
        return settings_of(self._store)

    _settings = settings

    @property
    def analyzer(self) -> Analyzer:  # type: ignore[override]
        return self._store.analyzer

    @property
    def metadata_keys(self) -> Sequence[str] | None:  # type: ignore[override]
        return self._store.metadata_keys

    @property
    def metadata_weights(self) -> Mapping[str, float] | None:  # type: ignore[override]
        return self._store.metadata_weights

    @property
    def method(self) -> str:
        return self.settings.method

    @property
    def language(self) -> str:
        """While its server is down, the one that the store was opened with."""
        return (self._known_settings if self._start_is_due else self).analyzer.language

    @property
    def _known_settings(self) -> StoreSettings:
        return self._store._known_settings

    @property
    def backing(self) -> tuple[object, ...]:
        """What a search waits on: the lexical store, and the one that checks its hits."""
        return self._store, self.view.index.vector_store

    @property
    def scope(self) -> Scope | None:
        """What `vector_store_kwargs` allow, if they may restrict."""
        return self._checker.scope

    def node_terms(self, node: BaseNode) -> list[str]:
        return self._store.node_terms(node)

    def start(self, language: str | None, interval: float | None, *, degrade: bool) -> None:
        """Fill a new store, or catch an old file up. With `degrade`, an outage only delays it."""
        self._language, self._interval, is_current = language, interval, False
        if interval is not None:
            self._check_listing()
        try:
            is_current = self._start()
        except _OUTAGES as error:
            if not degrade:
                raise
            self._start_is_due = True
            logger.warning(
                "%s. Searches go on without BM25 until it answers, in the language %r.",
                *(error, language or self.language),
            )
        if interval is not None:
            self.keep_up(interval, at_once=not is_current)

    def keep_up(self, interval: float, *, at_once: bool = True) -> None:
        self.stop()
        self._interval = interval
        self._refresher = Refresher(
            self._refresh_in_background,
            interval,
            survives_a_fork=self.view.backend.survives_a_fork,
            at_once=at_once,
        )
        weakref.finalize(self, partial(self._refresher.stop, wait=False))

    def stop(self) -> None:
        """End the refreshing. Searches go on."""
        if self._refresher is not None:
            self._refresher.stop()
        self._refresher = self._interval = None

    def refresh(self) -> None:
        """Take in all that was written since the last refresh."""
        if self.wrapper is not None:
            self.wrapper._refresh(self.view, "exactly")
        else:
            self._mirror.refresh(self.view, "exactly" if self._owned else self._deletes)

    def search(
        self, query: str, *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        return self._search(Search(check_query(query), self._checked_search((), top_k), filters))

    def search_terms(
        self, terms: Sequence[str], *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        top_k = self._checked_search(terms, top_k)
        return self._search(Search(tuple(terms), top_k, filters))

    def _run(
        self, query: Query, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        return self._search(Search(query, top_k, filters))

    def _lacking(
        self,
        terms: Collection[str],
        filters: MetadataFilters | None,
        hits: Callable[[], Sequence[NodeWithScore]],
    ) -> set[str]:
        """The lexical store's word is taken, unless this request has seen it to be wrong."""
        hits()
        if memo_of(self).is_behind or not self._checker.is_trusted_with(filters):
            return super()._lacking(terms, filters, hits)
        return self._store._lacking(terms, filters, hits)

    def _holders(self, terms: Collection[str], filters: MetadataFilters | None) -> dict[str, int]:
        """Seldom checked: only a hit proves that a term is held."""
        if not self._checker.is_trusted_with(filters):
            return super()._holders(terms, filters)
        return self._store._holders(terms, filters)

    def some_texts(self) -> list[str]:
        """To tell the language by. None while the server is down."""
        if self._start_is_due:
            return []
        keys = list(islice(self._store.iter_ids(), _TEXTS_SAMPLED))
        return list(map(text_of, self._store.get_nodes(keys)))

    def live_nodes(
        self, node_ids: Sequence[str], filters: MetadataFilters | None
    ) -> Verdicts | None:
        """These nodes as the index has them, whether or not BM25 does. None if it cannot say."""
        live = self._live_nodes(node_ids, filters)
        if self.scope is None:
            return live
        if live is None:
            live = {node.node_id: node for node in self._store.get_nodes(node_ids)}
        held = self._checker.in_scope([node for node in live.values() if node], Memo())
        return {key: live[key] if key in held else None for key in node_ids}

    def _live_nodes(
        self, node_ids: Sequence[str], filters: MetadataFilters | None
    ) -> Verdicts | None:
        if self.view.backend.store.stores_text:
            return self._checker.ask([TextNode(id_=key) for key in node_ids], filters)
        found = self.view.fetch(node_ids)
        if self.view.takes_in_unlisted and (rest := [k for k in node_ids if k not in found]):
            found |= self.view.current(self._store.get_nodes(rest))
        return {key: found.get(key) for key in node_ids}

    def get_nodes(self, node_ids: Sequence[str]) -> list[BaseNode]:
        self._catch_up(memo_of(self))
        return self._checker.current(self._store.get_nodes(node_ids))

    def iter_nodes(self) -> Iterator[BaseNode]:
        self._catch_up(memo_of(self))
        for page in iter_batch(self._store.iter_nodes(), PAGE_SIZE):
            yield from self._checker.current(page)

    def count(self) -> int:
        """The number of nodes that a search could return. Each is checked against the index."""
        return sum(1 for _ in self.iter_nodes())

    def add(self, nodes: Sequence[BaseNode]) -> list[str]:
        node_ids = self._store.add(nodes)
        self._mirror.doubt(node_ids)
        return node_ids

    def delete(self, ref_doc_id: str) -> None:
        self._store.delete(ref_doc_id)

    def delete_nodes(
        self, node_ids: Sequence[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        self._store.delete_nodes(node_ids, filters)

    def clear(self) -> None:
        self._store.clear()

    def close(self) -> None:
        self.stop()
        self._store.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_refresher": None}  # a copy starts its own, at its first search

    @property
    def _deletes(self) -> Deletes:
        """Unasked, nothing goes that could be another index's."""
        if self._owned:
            return "all"
        # Beside a store without text, a wrapper's lexical store may have the only copy of a node.
        if self.wrapper is not None and self.wrapper.stores_text:
            return "seen" if self._interval is None else "all"
        return "none" if self._interval is None else "seen"

    def _start(self) -> bool:
        """Whether the store is now known to be current."""
        if self._language is not None:
            check_same_language(self._language, self.analyzer.language, "the lexical store")
        with self._starting:
            is_empty = self._is_filling = self._is_filling or self._store.count() == 0
            if self.wrapper is not None:
                self.wrapper.fill(self.view.index)
            elif self._local is not None:
                self._local.start(self._deletes)
            elif is_empty:
                self._mirror.refresh(self.view, self._deletes)
            is_current = is_empty or self._local is not None
            if (file := file_of(self._store)) is not None:
                is_current = is_current or self._restart(_restarted.setdefault(file, set()))
                if is_current:
                    _restarted.setdefault(file, set()).add(self.view.name)
            self._checker.probe(wrapped=self.wrapper is not None, just_filled=is_empty)
            self._start_is_due = self._is_filling = False
        return is_current

    def _restart(self, done: set[str | None]) -> bool:
        """Read what was written while the file was closed. Without that it is still safe."""
        if self.view.name in done:
            return False
        try:
            self._refresh_unasked()
        except ConfigurationError:  # a store that cannot list
            return False
        except Exception as error:
            logger.warning("BM25 could not catch up with the index: %r", error)
            return False
        return True

    def _check_listing(self) -> None:
        if not self.view.backend.is_known:
            try:
                next(iter(self.view.listing()), None)
            except ConfigurationError as error:
                raise ConfigurationError(
                    f"refresh_interval= needs a vector store that can list its nodes, and "
                    f"{type(self.view.backend.store).__name__} cannot. Leave it out, and have all "
                    "hosts write through a HybridVectorStore, with a lexical store on a server."
                ) from error

    def _refresh_in_background(self, stopped: Callable[[], bool]) -> None:
        if self._start_is_due:
            self._start()
        self._refresh_unasked(stopped)

    def _refresh_unasked(self, stopped: Callable[[], bool] = lambda: False) -> None:
        if self.wrapper is not None:
            self.wrapper._refresh(self.view, self._deletes, stopped)
        else:
            self._mirror.refresh(self.view, self._deletes, stopped)

    def _search(self, search: Search) -> list[NodeWithScore]:
        memo = memo_of(self)
        self._catch_up(memo)
        # A repair would wait for the refresh's write, and the refresh makes it anyway.
        return self._checker.search(search, memo, mend=self._refresher is None)

    def _catch_up(self, memo: Memo) -> None:
        """What is done once for each request, before its first read."""
        with memo.lock:
            if memo.caught_up:
                return
            if self._start_is_due:
                self._late_start.finish(self._start)
            if self._refresher is not None:
                self._refresher.resume()
            elif self._interval is not None:
                with self._starting:
                    if self._refresher is None:
                        self.keep_up(self._interval)
            if self._local is not None:
                self._local.take_in()
            if memo.plan is not None and self.view.backend.store.stores_text:
                self._checker.prepare(list(memo.plan(self)), memo)
            memo.caught_up = True
