"""Any vector store, through LlamaIndex's interface alone."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast
from zlib import crc32

from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic_core import to_json

from llama_index_hybrid_rerank.compat.indexes import pickle_would_drop_a_part
from llama_index_hybrid_rerank.errors import ConfigurationError, NotCopyableError, StoreError
from llama_index_hybrid_rerank.filters.ids import Ids, required_ids
from llama_index_hybrid_rerank.filters.meaning import (
    compile_filters,
    field_values,
    filter_fields,
    normalize_filters,
)
from llama_index_hybrid_rerank.filters.pushdown import Dialect, Part, push_down
from llama_index_hybrid_rerank.filters.refill import refill
from llama_index_hybrid_rerank.results import rescored

# Finds the nodes of a store that keeps no text, by vector id. Ids it leaves out are dropped.
Lookup = Callable[[Sequence[str]], dict[str, BaseNode]]

MAX_OVERFETCH = 10_000
PAGE_SIZE = 500
# Stores overwrite these keys with the document's id, where our filters read the metadata first.
OVERWRITTEN_KEYS = ("doc_id", "document_id")
# How an integration says that it lacks a method, and how one fails that has it wrong.
NOT_OFFERED = (NotImplementedError, AssertionError)
BROKEN = (ValueError, TypeError, AttributeError, LookupError)

_PLAIN_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_PLAIN_TEXT = re.compile(r"[\w .@/+-]*")


class Listed(NamedTuple):
    """A node that a store holds."""

    node_id: str
    stamp: int | None  # changes with the node; None if only the node itself can tell
    read: Callable[[], BaseNode] | None  # None if it has to be fetched


class _CautiousDialect(Dialect[Part]):
    """The equality tests that every node must pass: all that an unknown store is told."""

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Part | None:
        # Some stores paste keys and operands into their queries unescaped.
        texts = [operand for operand in field_values(leaf.value) if isinstance(operand, str)]
        is_safe = has_plain_key(leaf) and all(map(_PLAIN_TEXT.fullmatch, texts))
        return leaf if is_safe and leaf.operator in (FilterOperator.EQ, FilterOperator.IN) else None

    def all_of(self, parts: Sequence[Part]) -> Part | None:
        # Few stores nest. Leaving a group out widens, which is safe since NOT is never said.
        leaves: list[Part] = [part for part in parts if isinstance(part, MetadataFilter)]
        return MetadataFilters(filters=leaves) if leaves else None

    def any_of(self, parts: Sequence[Part]) -> None:
        return None

    def none_of(self, parts: Sequence[Part]) -> None:
        return None


class VectorBackend:
    """A vector store whose filters are not trusted: every hit is checked again.

    A subclass overrides what its store does better, or worse, than the interface says.
    """

    dialect: Dialect[Part] = _CautiousDialect()
    runs_any_filter = False  # whether `query` alone gives filters our meaning
    is_known = False  # whether `fetch` is known to work, and to show the store's own fields
    survives_a_fork = False  # whether a forked child may use it without being asked to
    has_own_ids = True  # whether a store without text may call a node by another id, as Faiss does
    knows_documents = True  # whether `delete` finds the nodes of a document
    max_depth_for_ids: int | None = MAX_OVERFETCH  # how deep it is searched for listed nodes

    def __init__(self, store: BasePydanticVectorStore) -> None:
        self.store = store

    @property
    def name(self) -> str | None:
        """Tells this table or collection from others, in every process. None if nothing does."""
        return None

    @property
    def gives_distances(self) -> bool:
        """Whether the best hit has the lowest score."""
        return False

    @property
    def lock(self) -> AbstractContextManager[Any]:
        """Held around each call of a store that is not thread-safe."""
        return nullcontext()

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Insert nodes, replacing those with the same ids."""
        return self.store.add(nodes, **kwargs)

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        self.store.delete(ref_doc_id, **kwargs)

    def delete_nodes(self, node_ids: list[str], **kwargs: Any) -> None:
        self.store.delete_nodes(node_ids, **kwargs)

    def clear(self) -> None:
        self.store.clear()

    def search(self, query: VectorStoreQuery, lookup: Lookup, **kwargs: Any) -> list[NodeWithScore]:
        """The best hits that really pass `query.filters`. Asks for more until it has enough."""
        filters = normalize_filters(query.filters)
        passes, ids = compile_filters(filters), required_ids(filters)
        if ids.allows_nothing:
            return []
        self.recover_fields(filters, lookup)

        def nearest(depth: int) -> list[NodeWithScore | None]:
            result = self.query(replace(query, filters=filters, similarity_top_k=depth), **kwargs)
            return self._hits(result, lookup)

        def passing(hits: Sequence[NodeWithScore | None]) -> Iterable[NodeWithScore]:
            found: dict[str, NodeWithScore] = {}
            for hit in hits:
                if hit is not None and passes(filter_fields(hit.node)):
                    found.setdefault(hit.node_id, hit)
            return found.values()

        count = min(query.similarity_top_k, len(ids.nodes)) if ids.nodes else query.similarity_top_k
        limit = self.max_depth_for_ids if ids.restricts else MAX_OVERFETCH
        return refill(nearest, passing, count, max_depth=limit)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """One query, with as much of its normalised filter as the store can run."""
        pushed, ids = self._pushed_down(query.filters), required_ids(query.filters)
        if pushed is False:
            return VectorStoreQueryResult(nodes=[], ids=[], similarities=[])
        with self.lock:
            # That is how stores refuse an operator, or ids. Any other cause is raised again below.
            if ids.restricts:
                with suppress(NotImplementedError, ValueError):
                    narrowed = replace(query, filters=None if pushed is True else pushed)
                    return self.store.query(with_ids(narrowed, ids), **kwargs)
            if pushed is not True:
                with suppress(NotImplementedError, ValueError):
                    return self.store.query(replace(query, filters=pushed), **kwargs)
            return self.store.query(replace(query, filters=None), **kwargs)

    def stock_query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """The store's own answer to a query without filters, with its own fields if they show."""
        if self.is_known and self.store.stores_text:
            return self.query(query, **kwargs)
        with self.lock:
            return self.store.query(query, **kwargs)

    def best_highest(self, hits: list[NodeWithScore]) -> list[NodeWithScore]:
        """Scores as fusion needs them. For unit vectors, a squared distance becomes the cosine."""
        if not self.gives_distances:
            return hits
        return [rescored(hit, 1 - hit.get_score() / 2) for hit in hits]

    def recover_fields(self, filters: MetadataFilters | None, lookup: Lookup) -> None:
        """Before a query, read from the nodes what `filters` needs and the store has lost."""

    def fetch(
        self, node_ids: Sequence[str], filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """The stored nodes among these ids. NotImplementedError if the store cannot say.

        A store that does not show its own fields applies what it can of `filters` to them.
        """
        pushed = self._pushed_down(filters)
        if not node_ids or pushed is False:
            return []
        if pushed is not True:
            with suppress(NotImplementedError, ValueError):  # as in `query`
                return self.store.get_nodes(list(node_ids), pushed)
        return self.store.get_nodes(list(node_ids))

    def iter_nodes(self, filters: MetadataFilters | None = None) -> Iterator[BaseNode]:
        """Every node that may pass the filters. NotImplementedError if the store cannot say."""
        try:
            nodes = self.store.get_nodes(None)
        except (TypeError, ValueError) as error:  # how stores insist on ids or filters
            raise NotImplementedError(str(error)) from error
        yield from nodes

    def all_nodes(self, lookup: Lookup) -> Iterator[BaseNode]:
        """Every node in the store. ConfigurationError, with the remedy, if it cannot say."""
        try:
            yield from self.iter_nodes()
        except NOT_OFFERED as error:
            raise ConfigurationError(
                f"{type(self.store).__name__} cannot list its nodes, so BM25 cannot be built from "
                "it. Add the nodes to a BM25Store, and wrap both stores in a HybridVectorStore."
            ) from error

    def listing(self) -> Iterator[Listed]:
        """Every node of a store that keeps text, as cheaply as a change can be told."""
        return listed(self.all_nodes(lambda _: {}))

    def matching_ids(self, filters: MetadataFilters, lookup: Lookup) -> list[str]:
        passes = compile_filters(filters)
        return [node.node_id for node in self.iter_nodes(filters) if passes(filter_fields(node))]

    def check_copyable(self) -> None:
        """Refuse a pickle or a deep copy that would lose its connection."""
        if pickle_would_drop_a_part(self.store):
            raise lives_on_a_server(self.store)

    def __getstate__(self) -> dict[str, Any]:
        self.check_copyable()
        return vars(self)

    # For a store that keeps no text, whose nodes are in a docstore.

    def ids(self) -> list[str] | None:
        """All the vector ids in the store. None if it cannot say."""
        return None

    def held(self, vector_ids: Sequence[str]) -> list[str]:
        """Those of the ids that the store still holds, as far as it can say."""
        return list(vector_ids)

    def own_fields(self, vector_id: str) -> Mapping[str, Any] | None:
        """The fields that the store's filters read, if it shows them."""
        return None

    def as_held(self, vector_id: str, node: BaseNode) -> BaseNode | None:
        """The node with the store's own fields, or None if the store has let go of it."""
        return node if self.held([vector_id]) else None

    def _pushed_down(self, filters: MetadataFilters | None) -> MetadataFilters | bool:
        if filters is None:
            return True
        return cast(MetadataFilters | bool, push_down(filters, self.dialect))

    def _hits(self, result: VectorStoreQueryResult, lookup: Lookup) -> list[NodeWithScore | None]:
        """The hits, and then a None for each row of the result whose node is gone."""
        nodes: Sequence[BaseNode | None]
        if result.nodes:
            nodes = result.nodes
        elif result.ids:
            known = lookup(result.ids)
            nodes = [known.get(vector_id) for vector_id in result.ids]
        else:
            return []
        scores: Sequence[float | None] = result.similarities or [None for _ in nodes]
        if len(scores) != len(nodes):
            raise StoreError(
                f"{type(self.store).__name__} gave {len(scores)} scores for {len(nodes)} nodes"
            )
        hits: list[NodeWithScore | None] = [
            NodeWithScore(node=node, score=None if score is None else float(score))
            for node, score in zip(nodes, scores, strict=True)
            if node is not None
        ]
        return hits + [None] * (len(result.ids or nodes) - len(hits))


def with_ids(query: VectorStoreQuery, ids: Ids) -> VectorStoreQuery:
    """In the query's own fields, unless its sender has filled those."""
    return replace(
        query, doc_ids=query.doc_ids or ids.documents, node_ids=query.node_ids or ids.nodes
    )


def listed(nodes: Iterable[BaseNode]) -> Iterator[Listed]:
    return (Listed(node.node_id, None, partial(_same, node)) for node in nodes)


def _same(node: BaseNode) -> BaseNode:
    return node


def stamp_of(*stored: object) -> int:
    """Equal in every process. Stamps are compared only with those of the same node."""
    try:
        return crc32(to_json(stored, serialize_unknown=True))
    except ValueError:  # half a surrogate pair, or bytes that are not text
        return crc32(ascii(stored).encode())


def looked_up(vector_ids: Sequence[str], lookup: Lookup) -> Iterator[BaseNode]:
    """The nodes behind the ids, read in pages."""
    for start in range(0, len(vector_ids), PAGE_SIZE):
        yield from lookup(vector_ids[start : start + PAGE_SIZE]).values()


def has_plain_key(leaf: MetadataFilter) -> bool:
    return bool(_PLAIN_KEY.fullmatch(leaf.key)) and leaf.key not in OVERWRITTEN_KEYS


def lives_on_a_server(store: object) -> NotCopyableError:
    return NotCopyableError(
        f"An index over this {type(store).__name__} cannot be pickled or deep-copied: its nodes "
        "live in a database. Connect to it and build the index again where you need it."
    )
