"""`BM25Store`: live BM25 over nodes, in memory or in a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any, Self
from zlib import crc32

from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.bm25 import (
    Address,
    AnalyzedDocument,
    IndexSnapshot,
    Segment,
    build_segments,
)
from llama_index_hybrid_rerank.bm25.segment import LiveSegment, Mask
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.filters.meaning import normalize_filters
from llama_index_hybrid_rerank.stores.base import (
    LexicalStore,
    ScoringAttributes,
    TermStatistics,
    searches_as,
    shallow_copy,
)
from llama_index_hybrid_rerank.stores.embedded import node_codec
from llama_index_hybrid_rerank.stores.embedded.backends import (
    FileBackend,
    MemoryBackend,
    SavedBackend,
    StoreBackend,
    save,
)
from llama_index_hybrid_rerank.stores.embedded.columns import FilterMasks
from llama_index_hybrid_rerank.stores.embedded.node_codec import (
    PAYLOAD_TYPES,
    SOURCE,
    Fetch,
    live_pages,
)
from llama_index_hybrid_rerank.stores.settings import RequestedSettings, StoreSettings
from llama_index_hybrid_rerank.support.checks import checked_path
from llama_index_hybrid_rerank.support.files import check_format_version

# Two names, so that saving a retriever never replaces a file that other processes are writing to.
STORE_FILE = "bm25-store.sqlite"
SAVED_FILE = "bm25-retriever.sqlite"

PICKLE_VERSION = 1


class BM25Store(ScoringAttributes, LexicalStore):
    """A BM25 index that takes inserts and deletes, and always scores as a fresh build would.

    Threads can share a store, and processes can share its file. Settings that are left out come
    from the file; one that contradicts the file is an error.

    A pickle or a deep copy holds the nodes as they are then, and is a store of its own in memory,
    even if this one has a file. To share a file, open its path.

    Args:
        path: A SQLite file, or an existing folder to keep one in. A write is on disk when it
            returns. Without a path, the store lives in memory.
        language: A code, locale or name; "en" for a new store.
        analyzer: Your own `Analyzer`, in place of the language's.
        k1: How slowly repeats of a term stop adding to the score; 1.5 for a new store.
        b: How much long nodes are held back, from 0 to 1; 0.75 for a new store.
        method: "lucene" (the default, equal to bm25s) or "okapi" (equal to rank_bm25).
        metadata_keys: The metadata whose values are searched. By default, all that the
            embedding model sees, less file paths, and the file's name.
        metadata_weights: How many times a word counts in these keys, as in `{"title": 3}`; in
            the text it counts once. A file that has no weights takes them, and is rebuilt.

    Example:
        >>> store = BM25Store(language="pt")
        >>> store.add([TextNode(id_="a", text="Prazo para contestar multas")])
        ['a']
        >>> [hit.node_id for hit in store.search("contestando a multa", top_k=5)]
        ['a']
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        language: str | None = None,
        analyzer: Analyzer | None = None,
        k1: float | None = None,
        b: float | None = None,
        method: str | None = None,
        metadata_keys: Sequence[str] | None = None,
        metadata_weights: Mapping[str, float] | None = None,
    ) -> None:
        request = RequestedSettings(
            language=language,
            analyzer=analyzer,
            metadata_keys=metadata_keys,
            metadata_weights=metadata_weights,
            k1=k1,
            b=b,
            method=method,
        )
        if path is None:
            settings = request.for_new_store()
            self._attach(MemoryBackend(IndexSnapshot(settings.scoring)), settings, None)
        else:
            file, seed = _locate(path)
            backend = FileBackend(file, request, seed=seed)
            self._attach(backend, backend.settings, file)

    def _attach(self, backend: StoreBackend, settings: StoreSettings, path: Path | None) -> None:
        self._backend, self._settings, self._path = backend, settings, path
        self.analyzer, self.metadata_keys = settings.analyzer, settings.metadata_keys
        self.metadata_weights, self.settings = settings.metadata_weights, settings
        self._masks = FilterMasks()

    @property
    def path(self) -> Path | None:
        """The file that writes go to, or None in memory."""
        return self._path

    @property
    def method(self) -> str:
        return self._settings.method

    def add(self, nodes: Iterable[BaseNode]) -> list[str]:
        nodes = self._checked_nodes(nodes)
        latest = {node.node_id: node for node in nodes}
        # The slow part, and all that can refuse a node, comes before any lock is taken.
        segments = list(build_segments(map(self._analyzed, latest.values()), PAYLOAD_TYPES))
        self._backend.write(lambda snapshot, _: snapshot.locate(latest), segments)
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str) -> None:
        self._check_ref_doc_id(ref_doc_id)

        def of_document(snapshot: IndexSnapshot, fetch: Fetch) -> list[Address]:
            checksum = _source_checksum(ref_doc_id)
            candidates = _live(snapshot, lambda segment: segment.payload[SOURCE] == checksum)
            pairs = zip(candidates, node_codec.decode(fetch(candidates)), strict=True)
            return [address for address, node in pairs if node.ref_doc_id == ref_doc_id]

        self._backend.write(of_document)

    def delete_nodes(
        self, node_ids: Sequence[str] | None = None, filters: MetadataFilters | None = None
    ) -> None:
        keys = None if node_ids is None else self._checked_ids(node_ids)
        group = normalize_filters(filters)

        def chosen(snapshot: IndexSnapshot, fetch: Fetch) -> list[Address]:
            if group is None:
                return snapshot.locate(keys or ())
            passing = {
                part.segment: self._masks.passing(group, fetch, part) for part in snapshot.parts
            }
            if keys is None:
                return _live(snapshot, lambda segment: passing[segment])
            return [(segment, n) for segment, n in snapshot.locate(keys) if passing[segment][n]]

        self._backend.write(chosen)

    def clear(self) -> None:
        self._backend.write(lambda snapshot, _: _live(snapshot))

    def count(self) -> int:
        return self._backend.read(lambda snapshot, _: snapshot.count)

    def close(self) -> None:
        self._backend.close()

    def get_nodes(self, node_ids: Sequence[str]) -> list[BaseNode]:
        keys = self._checked_ids(node_ids)
        return node_codec.decode(self._backend.read(lambda index, fetch: fetch(index.locate(keys))))

    def iter_nodes(self) -> Iterator[BaseNode]:
        """Copies of all nodes, as they were when this was called."""
        return (node for page in self._backend.read(_all_pages) for node in node_codec.decode(page))

    def iter_ids(self) -> Iterator[str]:
        parts = self._backend.read(lambda snapshot, _: snapshot.parts)
        return (part.segment.keys[number] for part in parts for number in part.numbers().tolist())

    def search_terms(
        self, terms: Sequence[str], *, top_k: int, filters: MetadataFilters | None = None
    ) -> list[NodeWithScore]:
        return self._best(terms, self._checked_search(terms, top_k), filters)

    def _best(
        self, terms: Sequence[str], top_k: int, filters: MetadataFilters | None, every: bool = False
    ) -> list[NodeWithScore]:
        group = normalize_filters(filters)

        def search(snapshot: IndexSnapshot, fetch: Fetch) -> tuple[list[bytes], list[float]]:
            passing = self._passing(group, fetch)

            def holding(part: LiveSegment) -> Mask:
                return part.holding(terms) & (passing is None or passing(part))

            hits = snapshot.search(terms, top_k=top_k, allow=holding if every else passing)
            return fetch([hit[1:] for hit in hits]), [hit[0] for hit in hits]

        return node_codec.decode_hits(*self._backend.read(search))

    def _passing(
        self, group: MetadataFilters | None, fetch: Fetch
    ) -> Callable[[LiveSegment], Mask] | None:
        return None if group is None else partial(self._masks.passing, group, fetch)

    @property
    def _takes_factors(self) -> bool:
        return searches_as(self, BM25Store)

    @property
    def _filters_by_id(self) -> bool:
        return self._takes_factors

    def _search_all(
        self, words: str, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        if not self._takes_factors:
            return super()._search_all(words, top_k, filters)
        return self._best(self.analyzer(words), top_k, filters, every=True)

    def _lacking(
        self,
        terms: Collection[str],
        filters: MetadataFilters | None,
        hits: Callable[[], Sequence[NodeWithScore]],
    ) -> set[str]:
        if not self._takes_factors:
            return super()._lacking(terms, filters, hits)
        group = normalize_filters(filters)
        return self._backend.read(
            lambda held, fetch: held.lacking(terms, self._passing(group, fetch))
        )

    def _holders(self, terms: Collection[str], filters: MetadataFilters | None) -> dict[str, int]:
        if not self._takes_factors:
            return super()._holders(terms, filters)
        group = normalize_filters(filters)
        return self._backend.read(
            lambda held, fetch: held.holders(terms, self._passing(group, fetch))
        )

    def _statistics(self, terms: Collection[str]) -> TermStatistics:
        return self._backend.read(
            lambda held, _: TermStatistics(held.weights(terms), held.mean_length)
        )

    def __repr__(self) -> str:
        place = "" if self._path is None else f"{str(self._path)!r}, "
        return f"BM25Store({place}language={self.analyzer.language!r}, method={self.method!r})"

    def __copy__(self) -> Self:
        return shallow_copy(self)

    def __getstate__(self) -> dict[str, Any]:
        """Records and no postings, so that it opens in a release with other terms."""
        ours = (self._backend, self._settings, self._masks)
        attributes = {
            name: value for name, value in vars(self).items() if not any(value is o for o in ours)
        }
        return {
            "version": PICKLE_VERSION,
            "settings": vars(self._settings),
            "records": self._backend.read(_all_pages),
            "attributes": attributes,  # a subclass may have its own
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format_version("The pickled BM25Store", state["version"], PICKLE_VERSION, StoreError)
        settings = StoreSettings(**state["settings"])
        self._attach(MemoryBackend(IndexSnapshot(settings.scoring)), settings, None)
        vars(self).update(state["attributes"], _path=None)
        pairs = (
            pair
            for page in state["records"]
            for pair in zip(node_codec.decode(page), page, strict=True)
        )
        segments = list(build_segments(starmap(self._analyzed, pairs), PAYLOAD_TYPES))
        self._backend.write(lambda *_: (), segments)

    def _analyzed(self, node: BaseNode, record: bytes | None = None) -> AnalyzedDocument:
        terms, record = self.node_terms(node), record or node_codec.encode(node)
        return AnalyzedDocument(node.node_id, terms, (record, _source_checksum(node.ref_doc_id)))

    def _save(self, file: Path, options: Any) -> None:
        """For `BM25Retriever.persist`: a copy in one file, with the retriever's own options."""
        save(self._backend, self._settings, file, options=options)

    @classmethod
    def _load(cls, file: Path, request: RequestedSettings) -> tuple[Self, Any]:
        """The reverse of `_save`: a store whose writes stay in memory, and those options."""
        backend = SavedBackend(file, request)
        store = cls.__new__(cls)
        store._attach(backend, backend.settings, None)
        return store, backend.options


def file_of(store: LexicalStore) -> FileBackend | None:
    """The live file of a `BM25Store` that has one."""
    backend = store._backend if isinstance(store, BM25Store) else None
    return backend if isinstance(backend, FileBackend) else None


def _locate(path: str | os.PathLike[str]) -> tuple[Path, Path | None]:
    """The store's file, and the saved retriever, if any, that a new one starts as a copy of."""
    place = checked_path(path)
    if not (os.path.isdir(place) or os.fspath(path).endswith(("/", os.sep))):
        return place, None
    return place / STORE_FILE, place / SAVED_FILE if os.path.isfile(place / SAVED_FILE) else None


def _all_pages(snapshot: IndexSnapshot, fetch: Fetch) -> list[list[bytes]]:
    return [page for part in snapshot.parts for _, page in live_pages(part, fetch)]


def _live(
    snapshot: IndexSnapshot, choose: Callable[[Segment], Mask] | None = None
) -> list[Address]:
    addresses: list[Address] = []
    for part in snapshot.parts:
        numbers = part.numbers()
        if choose is not None:
            numbers = numbers[choose(part.segment)[numbers]]
        addresses += ((part.segment, number) for number in numbers.tolist())
    return addresses


def _source_checksum(ref_doc_id: str | None) -> int:
    return 0 if ref_doc_id is None else crc32(ref_doc_id.encode(errors="surrogatepass"))
