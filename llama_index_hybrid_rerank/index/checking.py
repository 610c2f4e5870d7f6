"""No hit of a lexical store is served unless the vector store holds it, and allows it, now."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Literal, NamedTuple
from uuid import uuid4

from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, TextNode
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.filters.ids import without_ids
from llama_index_hybrid_rerank.filters.meaning import (
    compile_filters,
    filter_fields,
    normalize_filters,
)
from llama_index_hybrid_rerank.filters.own_fields import same_value
from llama_index_hybrid_rerank.filters.refill import refill
from llama_index_hybrid_rerank.index.backends import own_search_of
from llama_index_hybrid_rerank.index.backends.base import BROKEN, NOT_OFFERED
from llama_index_hybrid_rerank.index.mirror import Mirror
from llama_index_hybrid_rerank.index.scope import Scope
from llama_index_hybrid_rerank.index.view import StoreView
from llama_index_hybrid_rerank.stores.base import LexicalStore, Query, same_content
from llama_index_hybrid_rerank.stores.remote.store import RemoteStore
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from llama_index_hybrid_rerank.support.forks import CopyableLock

logger = logging.getLogger(__name__)

Hits = list[NodeWithScore]
Verdicts = dict[str, BaseNode | None]  # by id, a node as it is now; None if it is gone


class Search(NamedTuple):
    query: str | tuple[str, ...] | Query  # a question, terms, or more than those
    top_k: int
    filters: MetadataFilters | None

    @property
    def key(self) -> Hashable:
        return self.query, self.top_k, id(self.filters)

    def on(self, store: LexicalStore) -> Hits:
        if isinstance(self.query, str):
            return store.search(self.query, top_k=self.top_k, filters=self.filters)
        if isinstance(self.query, tuple):
            return store.search_terms(self.query, top_k=self.top_k, filters=self.filters)
        return store._run(self.query, self.top_k, self.filters)


# The searches that a request is going to make, for the store that it is given.
Plan = Callable[[LexicalStore], Iterable[Search]]


@dataclass
class Memo:
    """What one request has learned of one store."""

    plan: Plan | None = None
    caught_up: bool = False
    is_behind: bool = False  # the lexical store gave a hit that could not be served
    hits: dict[Hashable, Hits | Exception] = field(default_factory=dict)
    verdicts: dict[int, Verdicts] = field(default_factory=dict)  # by the identity of the filters
    in_scope: dict[str, bool] = field(default_factory=dict)  # by id
    filters: list[object] = field(default_factory=list)  # kept, so that no identity is reused
    lock: CopyableLock = field(default_factory=CopyableLock)


@dataclass
class _RequestScope:
    plan: Plan | None
    memos: dict[int, Memo] = field(default_factory=dict)
    is_open: bool = True  # a task that was started inside can outlive it, with its context


_scope: ContextVar[_RequestScope | None] = ContextVar("request_scope", default=None)


@contextmanager
def one_request(plan: Plan | None = None) -> Iterator[None]:
    """Inside, a node is checked once, and the hits of all of `plan` are checked together."""
    outer, scope = _scope.get(), _RequestScope(plan)
    token = _scope.set(outer if outer and outer.is_open else scope)
    try:
        yield
    finally:
        scope.is_open = False
        _scope.reset(token)


def memo_of(store: LexicalStore) -> Memo:
    scope = _scope.get()
    if scope is None or not scope.is_open:
        return Memo()
    return scope.memos.get(id(store)) or scope.memos.setdefault(id(store), Memo(scope.plan))


class Checker:
    """Searches a lexical store, and serves each hit as the vector store has it.

    `mends` says what a search does to the lexical store about the faults that it finds.
    """

    def __init__(
        self,
        view: StoreView,
        mirror: Mirror,
        mends: Literal["nothing", "changes", "all"],
        scope: Scope | None = None,
    ) -> None:
        self.view, self._mirror, self._mends, self.scope = view, mirror, mends, scope
        self._can_ask, self._could_mend = True, True

    def probe(self, *, wrapped: bool, just_filled: bool = False) -> None:
        """Find out now, and say, if the store cannot be asked, or not as dense search asks it."""
        backend = self.view.backend
        name = type(backend.store).__name__
        if self.scope is None and (own_search := own_search_of(backend.store)):
            logger.warning(
                "BM25 does not go through this %s's own %s. If that restricts what may be read, "
                "pass the restriction as filters= too.",
                *(name, own_search),
            )
        if backend.is_known:
            return
        if not backend.store.stores_text:
            logger.warning(
                "%s cannot be asked what it holds. BM25's hits are checked against the index's "
                "docstore, so what is changed through the store's own API goes unnoticed.",
                name,
            )
            return
        sample = list(islice(self._mirror.store.iter_ids(), 10))
        try:
            found = self.view.current([TextNode(id_=key) for key in (*sample, str(uuid4()))])
            if just_filled and sample and not found:
                raise LookupError("it does not find the nodes that it lists")
        except NOT_OFFERED:
            self._give_up()
        except Exception as error:
            if wrapped and isinstance(error, BROKEN):
                self._give_up()
            elif isinstance(error, BROKEN) or (just_filled and sample and not wrapped):
                raise ConfigurationError(
                    f"{name} fails to fetch nodes by id ({error!r}), so BM25's hits cannot be "
                    "checked. Wrap it in a HybridVectorStore, and write only through that."
                ) from error
            else:
                logger.warning("%s did not answer (%r); BM25 fails until it does.", name, error)

    def search(self, search: Search, memo: Memo, *, mend: bool = False) -> Hits:
        passes = compile_filters(search.filters)
        mended: set[str] = set()

        def checked(depth: int) -> list[NodeWithScore | None]:
            while True:  # a repair changes the scores
                asked = search._replace(top_k=depth)
                hits = memo.hits.pop(asked.key, None)
                if isinstance(hits, Exception):
                    raise hits
                hits = self._unchecked(asked) if hits is None else hits
                stale = self._stale([hit.node for hit in hits], search.filters, memo)
                to_mend = self._to_mend(hits, stale) if mend and stale else {}
                if not self._mend(to_mend, mended, search.filters):
                    return [served(hit, stale) if hit.node_id in stale else hit for hit in hits]

        def served(hit: NodeWithScore, stale: Verdicts) -> NodeWithScore | None:
            now = stale[hit.node_id]
            if now is None or _text(now) != _text(hit.node) or not passes(filter_fields(now)):
                memo.is_behind = True
                return None
            return NodeWithScore(node=now.model_copy(deep=True), score=hit.score)

        def allowed(found: Sequence[NodeWithScore | None]) -> Hits:
            hits = [hit for hit in found if hit is not None]
            if not self.is_trusted_with(search.filters):
                hits = [hit for hit in hits if passes(filter_fields(hit.node))]
                held = self.in_scope([hit.node for hit in hits], memo)
                hits = [hit for hit in hits if hit.node_id in held]
            return hits

        return refill(checked, allowed, search.top_k)

    def is_trusted_with(self, filters: MetadataFilters | None) -> bool:
        """Whether the lexical store itself leaves out all that is not allowed."""
        return self.scope is None and self._understood(filters) is filters

    def in_scope(self, nodes: Sequence[BaseNode], memo: Memo) -> set[str]:
        """The ids of those that dense search could return too. The others are only hidden."""
        if self.scope is None:
            return {node.node_id for node in nodes}
        memo.in_scope.update(self.scope.holds([n for n in nodes if n.node_id not in memo.in_scope]))
        return {node.node_id for node in nodes if memo.in_scope[node.node_id]}

    def prepare(self, searches: Sequence[Search], memo: Memo) -> None:
        """Make several searches with the same filters, and check all their hits at once."""
        if len(searches) < 2:
            return
        try:
            found = {search.key: self._unchecked(search) for search in searches}
            nodes = [hit.node for hit in chain(*found.values())]
            self._stale(nodes, searches[0].filters, memo)
            memo.hits.update(found)
        except Exception as error:  # each search reports it, without waiting for it again
            memo.hits.update(dict.fromkeys((search.key for search in searches), error))

    def current(self, nodes: list[BaseNode]) -> list[BaseNode]:
        stale = self._stale(nodes, None, Memo())
        live = [now for node in nodes if (now := stale.get(node.node_id, node)) is not None]
        held = self.in_scope(live, Memo())
        return [node for node in live if node.node_id in held]

    def ask(self, nodes: Sequence[BaseNode], filters: MetadataFilters | None) -> Verdicts | None:
        """One request. None if the store cannot be asked."""
        check_deadline()
        if self._can_ask:
            try:
                found = self.view.current(nodes, normalize_filters(filters))
                return {node.node_id: found.get(node.node_id) for node in nodes}
            except NotImplementedError:
                if self.view.backend.is_known:
                    raise
                self._give_up()
        return None

    def _unchecked(self, search: Search) -> Hits:
        return search._replace(filters=self._understood(search.filters)).on(self._mirror.store)

    def _understood(self, filters: MetadataFilters | None) -> MetadataFilters | None:
        """A user's own lexical store would look for ids in the metadata."""
        if filters is None or self._mirror.store._filters_by_id:
            return filters
        return without_ids(filters)

    def _stale(
        self, nodes: list[BaseNode], filters: MetadataFilters | None, memo: Memo
    ) -> Verdicts:
        if self.view.backend.is_known:  # its own fields come back, and are filtered here
            filters = None
        memo.filters.append(filters)
        verdicts = memo.verdicts.setdefault(id(filters), {})
        if unchecked := {node.node_id: node for node in nodes if node.node_id not in verdicts}:
            if (answers := self.ask(list(unchecked.values()), filters)) is None:
                return {}
            verdicts.update(answers)
        return {
            node.node_id: now
            for node in nodes
            if (now := verdicts[node.node_id]) is not node
            and (now is None or not same_content(node, now))
        }

    def _to_mend(self, hits: Hits, stale: Verdicts) -> Verdicts:
        """What would change a search. A user's own store may not keep the rest of a node."""
        # On a server, a move is left to a refresh: if it is undone, no host's stamp shows it.
        takes_moves = not isinstance(self._mirror.store, RemoteStore)
        return {
            hit.node_id: now
            for hit in hits
            if (now := stale.get(hit.node_id, hit.node)) is None
            or _text(now) != _text(hit.node)
            or (takes_moves and not same_value(_fields(now), _fields(hit.node)))
        }

    def _mend(self, stale: Verdicts, mended: set[str], filters: MetadataFilters | None) -> bool:
        """Whether anything was written. No node is written twice, in case it keeps changing."""
        if not stale or self._mends == "nothing":
            return False
        # A store that filtered its answer may still hold what it left out.
        deletes = self._mends == "all" and (filters is None or self.view.backend.is_known)
        deleted = [key for key, node in stale.items() if node is None and deletes]
        changed = [node for key, node in stale.items() if node and key not in mended]
        try:
            self._mirror.delete(deleted)
            self._mirror.write(changed)
        except StoreError as error:  # a host may well be allowed only to read
            if self._could_mend:
                logger.warning("BM25 could not be brought up to date: %s", error)
            self._could_mend = False
            return False
        self._could_mend = True
        mended.update(node.node_id for node in changed)
        return bool(deleted or changed)

    def _give_up(self) -> None:
        self._can_ask = False
        logger.warning(
            "%s cannot fetch nodes by id, so BM25's hits are not checked against it. Make every "
            "write through a HybridVectorStore, with a lexical store that all hosts share.",
            type(self.view.backend.store).__name__,
        )


def _fields(node: BaseNode) -> list[object]:
    return [node.metadata, node.ref_doc_id]


def _text(node: BaseNode) -> str:
    return node.get_content(MetadataMode.NONE)
