"""The interface of a lexical store."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple, Protocol, Self, TypeVar

from llama_index.core.schema import BaseNode, MetadataMode, NodeRelationship, NodeWithScore
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.compat.blocking import overrides
from llama_index_hybrid_rerank.errors import InputError
from llama_index_hybrid_rerank.filters.own_fields import same_value
from llama_index_hybrid_rerank.stores.settings import StoreSettings, weighted_terms
from llama_index_hybrid_rerank.stores.text import check_node, check_query
from llama_index_hybrid_rerank.support.calls import in_thread
from llama_index_hybrid_rerank.support.checks import checked_count

Store = TypeVar("Store", bound="LexicalStore")

_OFFSETS = ("start_char_idx", "end_char_idx")
_LINKS = (
    NodeRelationship.SOURCE,
    NodeRelationship.PARENT,
    NodeRelationship.PREVIOUS,
    NodeRelationship.NEXT,
)

_TERMS_PER_SEARCH = 500  # OpenSearch takes 1,024
_HOLDERS_READ, _NODES_SAMPLED = 20, 100


class TermStatistics(NamedTuple):
    """BM25's weight of each term that some node holds, and the nodes' mean number of terms."""

    weights: Mapping[str, float]
    mean_length: float


class Query(Hashable, Protocol):
    """A search that is made of a store's plain ones."""

    def on(
        self, store: "LexicalStore", top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]: ...


class LexicalStore(ABC):
    """Nodes, searched by BM25 over an analyzer's terms. Safe to share between threads.

    There is no `__len__`, because LlamaIndex takes an empty, and so falsy, store for a missing one.
    """

    analyzer: Analyzer
    metadata_keys: Sequence[str] | None = None
    metadata_weights: Mapping[str, float] | None = None

    @property
    def settings(self) -> StoreSettings:
        """What decides this store's terms and scores."""
        held = vars(self)
        return held["settings"] if "settings" in held else _settings_from_attributes(self)

    @settings.setter
    def settings(self, value: StoreSettings) -> None:
        vars(self)["settings"] = value

    @abstractmethod
    def add(self, nodes: Sequence[BaseNode]) -> list[str]:
        """Insert nodes, replacing those with the same ids, and return the ids."""

    @abstractmethod
    def delete(self, ref_doc_id: str) -> None:
        """Delete the nodes of one document."""

    @abstractmethod
    def delete_nodes(
        self, node_ids: Sequence[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        """Delete the nodes that have one of the ids and pass the filters.

        With neither, or with filters that hold no condition, nothing is deleted: use `clear`.
        """

    @abstractmethod
    def clear(self) -> None:
        """Delete every node, and keep the settings."""

    @abstractmethod
    def count(self) -> int:
        """The number of nodes."""

    @abstractmethod
    def close(self) -> None:
        """Release what the store opened. A client that was passed in stays open."""

    @abstractmethod
    def get_nodes(self, node_ids: Sequence[str]) -> list[BaseNode]:
        """Copies of the nodes with these ids, in that order. Unknown ids are left out."""

    @abstractmethod
    def iter_nodes(self) -> Iterator[BaseNode]:
        """Copies of all nodes, read in pages."""

    @abstractmethod
    def search_terms(
        self, terms: Sequence[str], *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        """The best nodes that pass the filters and hold a term. A repeated term counts again."""

    def search(
        self, query: str, *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        """The best nodes for a question, among those that pass the filters."""
        return self.search_terms(self.analyzer(check_query(query)), top_k=top_k, filters=filters)

    def iter_ids(self) -> Iterator[str]:
        """The ids of all nodes."""
        return (node.node_id for node in self.iter_nodes())

    def outdated(self, nodes: Sequence[BaseNode]) -> list[BaseNode]:
        """Those of the nodes that the store lacks, or has indexed in another version."""
        held = {node.node_id: node for node in self.get_nodes([node.node_id for node in nodes])}
        return [
            node
            for node in nodes
            if node.node_id not in held or not same_content(node, held[node.node_id])
        ]

    def node_terms(self, node: BaseNode) -> list[str]:
        """The terms under which a node is indexed."""
        return weighted_terms(node, self.analyzer, self.metadata_keys, self.metadata_weights)

    def matched_terms(self, query: str, node: BaseNode) -> list[str]:
        """The query's terms that the node holds, in the query's order."""
        held = set(self.node_terms(node))
        return [term for term in dict.fromkeys(self.analyzer(check_query(query))) if term in held]

    async def asearch(
        self, query: str, *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        return await in_thread(self, partial(self.search, query, top_k=top_k, filters=filters))

    async def async_add(self, nodes: Sequence[BaseNode]) -> list[str]:
        return await in_thread(self, self.add, nodes)

    async def adelete(self, ref_doc_id: str) -> None:
        await in_thread(self, self.delete, ref_doc_id)

    async def adelete_nodes(
        self, node_ids: Sequence[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        await in_thread(self, self.delete_nodes, node_ids, filters)

    async def aclear(self) -> None:
        await in_thread(self, self.clear)

    async def acount(self) -> int:
        return await in_thread(self, self.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    # What typos, synonyms and phrases need. Each is worked out here from plain searches, so that
    # it holds for any store, and a store that has a shorter way overrides it.

    @property
    def _known_settings(self) -> StoreSettings:
        """`settings`, or those that were asked for while a server cannot say."""
        return settings_of(self)

    @property
    def _takes_factors(self) -> bool:
        """Whether `search_terms` may stand in for `search`, and takes a factor for each term."""
        return False

    @property
    def _filters_by_id(self) -> bool:
        """Whether its filters know the keys of `filters/ids.py`."""
        return False

    def _run(
        self, query: Query, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        return query.on(self, top_k, filters)

    def _search_all(
        self, words: str, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        """`search`, which may leave out the nodes that lack one of the words."""
        return self.search(words, top_k=top_k, filters=filters)

    def _lacking(
        self,
        terms: Collection[str],
        filters: MetadataFilters | None,
        hits: Callable[[], Sequence[NodeWithScore]],
    ) -> set[str]:
        """The terms that no node which passes holds. `hits` gives some that do pass."""
        left = set(terms)
        for hit in hits()[:_HOLDERS_READ]:
            if left:
                left.difference_update(self.node_terms(hit.node))
        return left - LexicalStore._holders(self, left, filters).keys()

    def _holders(self, terms: Collection[str], filters: MetadataFilters | None) -> dict[str, int]:
        """For each term that is held, by how many nodes that pass, or by at least how many."""
        counts: Counter[str] = Counter()
        for batch in iter_batch(sorted(terms), _TERMS_PER_SEARCH):
            left = set(batch)
            while left:
                hits = self.search_terms(sorted(left), top_k=_HOLDERS_READ, filters=filters)
                found = [t for hit in hits for t in left.intersection(self.node_terms(hit.node))]
                counts.update(found)
                left = left.difference(found) if found and len(hits) == _HOLDERS_READ else set()
        return counts

    def _statistics(self, terms: Collection[str]) -> TermStatistics:
        """A term's best hit scores its weight times a saturation that the node's text gives."""
        scoring, mean_length, weights = settings_of(self).scoring, self._mean_length() or 1.0, {}
        for term in terms:
            for hit in self.search_terms([term], top_k=1):
                if count := (held := self.node_terms(hit.node)).count(term):
                    saturation = scoring.saturation(count, len(held), mean_length)
                    weights[term] = (hit.score or 0) / float(saturation)
        return TermStatistics(weights, mean_length)

    def _mean_length(self) -> float:
        sample = islice(self.iter_nodes(), _NODES_SAMPLED)
        return fmean([len(self.node_terms(node)) for node in sample] or [0])

    @staticmethod
    def _checked_nodes(nodes: Iterable[BaseNode]) -> list[BaseNode]:
        if isinstance(nodes, BaseNode | str) or not isinstance(nodes, Iterable):
            raise InputError(f"add() takes a list of nodes, not {type(nodes).__name__}.")
        return [check_node(node) for node in nodes]

    @staticmethod
    def _checked_ids(node_ids: Iterable[str]) -> list[str]:
        if isinstance(node_ids, Iterable) and not isinstance(node_ids, str):
            checked = list(node_ids)
            if all(isinstance(node_id, str) for node_id in checked):
                return checked
        raise InputError("node_ids must be a list of strings.")

    @staticmethod
    def _check_ref_doc_id(ref_doc_id: str) -> None:
        if not isinstance(ref_doc_id, str):
            raise InputError(f"ref_doc_id must be a string, not {type(ref_doc_id).__name__}.")

    @staticmethod
    def _checked_search(terms: Sequence[str], top_k: int) -> int:
        """Check the arguments of `search_terms`, and return `top_k`."""
        if isinstance(terms, str):
            raise InputError("search_terms() takes a list of terms; for a question use search().")
        return checked_count("top_k", top_k)


class ScoringAttributes:
    """`k1` and `b` of our own stores. Not on `LexicalStore`, whose subclasses may assign them."""

    _settings: StoreSettings

    @property
    def k1(self) -> float:
        return self._settings.k1

    @property
    def b(self) -> float:
        return self._settings.b


def searches_as(store: LexicalStore, kind: type[LexicalStore]) -> bool:
    """False for a subclass with a search of its own, which may be hiding nodes."""
    return not any(overrides(store, kind, method) for method in ("search", "search_terms"))


def same_content(first: BaseNode, second: BaseNode) -> bool:
    return (
        first.get_content(MetadataMode.NONE) == second.get_content(MetadataMode.NONE)
        and same_value(first.metadata, second.metadata)
        and _place(first) == _place(second)
        and first.excluded_embed_metadata_keys == second.excluded_embed_metadata_keys
        and first.excluded_llm_metadata_keys == second.excluded_llm_metadata_keys
    )


def _place(node: BaseNode) -> list[object]:
    """An edit elsewhere in its document can move a chunk, and give it another parent."""
    fields, links = vars(node), node.relationships
    return [*map(fields.get, _OFFSETS), *(getattr(links.get(k), "node_id", None) for k in _LINKS)]


def settings_of(store: LexicalStore) -> StoreSettings:
    """A user's own class may keep something else under the name `settings`."""
    settings: object = store.settings
    return settings if isinstance(settings, StoreSettings) else _settings_from_attributes(store)


def _settings_from_attributes(store: LexicalStore) -> StoreSettings:
    """Those of a user's own class, which need not have `k1`, `b` or `method`."""
    names = ("k1", "b", "method", "metadata_keys", "metadata_weights")
    held = {name: value for name in names if (value := getattr(store, name, None)) is not None}
    return StoreSettings(analyzer=store.analyzer, **held)


def shallow_copy(store: Store) -> Store:
    """`copy.copy` for a store that pickles in a way of its own: another name for the same data."""
    copy = object.__new__(type(store))
    vars(copy).update(vars(store))
    return copy
