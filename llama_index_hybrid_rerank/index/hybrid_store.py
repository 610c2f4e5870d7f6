"""A vector store that keeps a lexical store in step with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

import fsspec
from llama_index.core import VectorStoreIndex
from llama_index.core.bridge.pydantic import BaseModel, PrivateAttr
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.storage.docstore import BaseDocumentStore
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.compat.indexes import replace_vector_store
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.filters.meaning import (
    compile_filters,
    filter_fields,
    normalize_filters,
)
from llama_index_hybrid_rerank.index.backends import backend_for
from llama_index_hybrid_rerank.index.backends.base import NOT_OFFERED, PAGE_SIZE, VectorBackend
from llama_index_hybrid_rerank.index.checking import Checker, Memo, Search
from llama_index_hybrid_rerank.index.hybrid_query import BM25_MODES, hybrid_search
from llama_index_hybrid_rerank.index.mirror import Deletes, Mirror
from llama_index_hybrid_rerank.index.view import IndexView, StoreView
from llama_index_hybrid_rerank.index.wrapped_nodes import WrappedNodes
from llama_index_hybrid_rerank.parent_records import delete_parents, delete_parents_where
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.text import searchable_text
from llama_index_hybrid_rerank.support.calls import in_thread
from llama_index_hybrid_rerank.support.forks import CopyableLock


class HybridVectorStore(BasePydanticVectorStore):
    """Writes to a vector store and a lexical store, and answers hybrid queries from both.

    The vector store is written first and is the truth: `sync` makes the lexical store match it.
    `docstore` is where `ParentChildChunker` keeps parents, which then go with their document.

    Example:
        store = HybridVectorStore(SimpleVectorStore(), BM25Store("bm25.db", language="pt"))
        context = StorageContext.from_defaults(vector_store=store)
        index = VectorStoreIndex.from_documents(documents, storage_context=context)
        index.as_query_engine(vector_store_query_mode="hybrid", alpha=0.3)
    """

    _backend: VectorBackend = PrivateAttr()
    _lexical: LexicalStore = PrivateAttr()
    # Two writers of one node must reach both stores in the same order.
    _writing: CopyableLock = PrivateAttr(default_factory=CopyableLock)
    _mirror: Mirror = PrivateAttr()
    _held: WrappedNodes = PrivateAttr()
    _checker: Checker | None = PrivateAttr(default=None)
    _docstore: BaseDocumentStore | None = PrivateAttr()
    _filled: bool = PrivateAttr(default=False)
    # The lexical store was written to while it still lacked the vector store's earlier nodes.
    _fill_is_due: bool = PrivateAttr(default=False)

    def __init__(
        self,
        vector_store: BasePydanticVectorStore,
        lexical_store: LexicalStore,
        *,
        docstore: BaseDocumentStore | None = None,
    ) -> None:
        if not isinstance(vector_store, BasePydanticVectorStore) or not isinstance(
            lexical_store, LexicalStore
        ):
            raise ConfigurationError(
                "HybridVectorStore takes a LlamaIndex vector store and then a lexical store, not "
                f"{type(vector_store).__name__} and {type(lexical_store).__name__}"
            )
        if isinstance(vector_store, HybridVectorStore):
            raise ConfigurationError("This vector store already is a HybridVectorStore")
        super().__init__(
            stores_text=vector_store.stores_text, is_embedding_query=vector_store.is_embedding_query
        )
        self._backend = backend_for(vector_store)
        self._lexical = lexical_store
        self._docstore = docstore
        self._mirror = Mirror(lexical_store)
        self._held = WrappedNodes(self._backend, self._mirror, self._writing)

    @classmethod
    def class_name(cls) -> str:
        return "HybridVectorStore"

    @classmethod
    def adopt(cls, index: VectorStoreIndex, lexical_store: LexicalStore) -> Self:
        """Wrap the vector store of `index`, in place, and fill `lexical_store` from its nodes."""
        store = cls(index.vector_store, lexical_store, docstore=index.docstore)
        store.sync(index)
        replace_vector_store(index, store)
        return store

    @property
    def vector_store(self) -> BasePydanticVectorStore:
        return self._backend.store

    @property
    def lexical_store(self) -> LexicalStore:
        return self._lexical

    @property
    def client(self) -> Any:
        return self.vector_store.client

    def sync(self, index: VectorStoreIndex | None = None) -> None:
        """Make the lexical store hold exactly the vector store's nodes. Nothing is embedded.

        A vector store that keeps no text needs `index`, whose docstore has it.
        """
        with self._writing:
            self._mirror.distrust()
            self._held.written.clear()
            self._refresh(None if index is None else IndexView(index), "exactly")

    def fill(self, index: VectorStoreIndex | None = None) -> None:
        """`sync`, if the lexical store is empty: beside existing vectors it would find nothing."""
        with self._writing:
            if self._fill_is_due or self._lexical.count() == 0:
                self._fill_is_due = True  # after an outage, half a fill would pass for a whole one
                with suppress(ConfigurationError):  # a store that cannot list may well be new
                    self.sync(index)
                self._fill_is_due = False
            self._filled = True

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        for node in nodes:  # what the lexical store would refuse must reach neither store
            searchable_text(node, self._lexical.metadata_keys)
        self._fill_before_first_write()
        with self._both("add", lambda: self._add_lexical(nodes)):
            vector_ids = self._backend.add(nodes, **kwargs)
            self._held.remember_ids(zip(vector_ids, (node.node_id for node in nodes), strict=False))
        return vector_ids

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        with self._both("delete", lambda: self._lexical.delete(ref_doc_id)):
            self._backend.delete(ref_doc_id, **delete_kwargs)
            if not self._backend.knows_documents:
                kept = self._lexical.iter_nodes()
                self._backend.delete_nodes([n.node_id for n in kept if n.ref_doc_id == ref_doc_id])
            if self._docstore is not None:
                delete_parents(self._docstore, ref_doc_id)

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        """Delete the nodes that have one of the ids and pass the filters; with neither, none."""
        with self._writing:
            if selected := self._select(node_ids, normalize_filters(filters)):
                with self._both("delete", lambda: self._lexical.delete_nodes(selected)):
                    self._backend.delete_nodes(selected, **delete_kwargs)
                    if node_ids is None:
                        self._delete_parents(filters)

    def clear(self) -> None:
        with self._both("clear", self._lexical.clear):
            self._backend.clear()
            self._delete_parents(None)

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        passes = compile_filters(filters)
        return [node for node in self._nodes(node_ids) if passes(filter_fields(node))]

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Modes "hybrid", "sparse" and "text_search" use BM25; others go to the vector store."""
        query = replace(query, filters=normalize_filters(query.filters))
        if self.stores_text and not query.node_ids:
            query = replace(query, node_ids=None)  # an index passes [] when it tracks no ids
        if query.mode in BM25_MODES:
            self._fill_before_first_read()
        elif query.filters is None or self._backend.runs_any_filter:
            self._backend.recover_fields(query.filters, self._held.lookup)
            return self._backend.query(query, **kwargs)

        def dense_search(dense_query: VectorStoreQuery) -> list[NodeWithScore]:
            hits = self._backend.search(dense_query, self._held.lookup, **kwargs)
            return self._backend.best_highest(hits) if query.mode in BM25_MODES else hits

        hits = hybrid_search(query, dense_search, self._lexical_search, self.lexical_store)
        return VectorStoreQueryResult(
            nodes=[hit.node for hit in hits],
            similarities=[hit.score or 0.0 for hit in hits],
            ids=[hit.node_id for hit in hits],
        )

    def persist(self, persist_path: str, fs: fsspec.AbstractFileSystem | None = None) -> None:
        """Persist the vector store. A lexical store with a path has saved each write already."""
        with self._writing, self._backend.lock:
            self.vector_store.persist(persist_path, fs=fs)

    # LlamaIndex's own pair would drop a part that cannot be pickled, and leave a broken copy.
    __getstate__ = BaseModel.__getstate__
    __setstate__ = BaseModel.__setstate__

    # In threads, since many stores' async methods block, or need a second client.

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await in_thread(self, partial(self.add, nodes, **kwargs))

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        await in_thread(self, partial(self.delete, ref_doc_id, **delete_kwargs))

    async def adelete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        await in_thread(self, partial(self.delete_nodes, node_ids, filters, **delete_kwargs))

    async def aclear(self) -> None:
        await in_thread(self, self.clear)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await in_thread(self, self.get_nodes, node_ids, filters)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await in_thread(self, partial(self.query, query, **kwargs))

    @contextmanager
    def _both(self, action: str, write_lexical: Callable[[], object]) -> Iterator[None]:
        """Wraps the vector store's write, and follows it with the lexical store's."""
        with self._writing:
            try:
                with self._backend.lock:
                    yield
            except NotImplementedError:
                raise
            except Exception as error:
                raise StoreError(
                    f"The vector store failed to {action} ({error}), and the lexical store was "
                    "not changed. Try again, or call sync() in case part of the write went through."
                ) from error
            try:
                write_lexical()
            except Exception as error:
                raise StoreError(
                    f"The lexical store failed to {action} ({error}) after the vector store "
                    "succeeded, so the two differ. Call sync() to repair it."
                ) from error

    def _refresh(
        self, view: IndexView | None, deletes: Deletes, stopped: Callable[[], bool] = lambda: False
    ) -> None:
        unwritten = dict(self._held.unwritten)
        # Without text, nodes are read from the lexical store, and must not undo a later write.
        with nullcontext() if self.stores_text else self._writing:
            self._mirror.refresh(self._held.source(view), deletes, stopped)
        if stopped():
            return
        for key, node in unwritten.items():
            if self._held.unwritten.get(key) is node:
                self._held.unwritten.pop(key, None)
        self._fill_is_due = False
        if view is not None:
            self._held.remember_ids(list(view.index.index_struct.nodes_dict.items()))

    def _checked(self) -> Checker:
        if self._checker is None:
            checker = Checker(StoreView(self._backend), self._mirror, "nothing")
            checker.probe(wrapped=True)
            self._checker = checker
        return self._checker

    def _lexical_search(
        self, query: str, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        return self._checked().search(Search(query, top_k, filters), Memo())

    def _nodes(self, node_ids: list[str] | None) -> Iterable[BaseNode]:
        """From the vector store, which is the truth, as far as it can say."""
        if self.stores_text and (node_ids is not None or self._backend.is_known):
            if node_ids is None:
                return self._backend.iter_nodes()
            with suppress(NotImplementedError):
                found = {node.node_id: node for node in self._backend.fetch(node_ids)}
                return [found[key] for key in dict.fromkeys(node_ids) if key in found]
        self._fill_before_first_read()
        kept = self._lexical.iter_nodes() if node_ids is None else self._lexical.get_nodes(node_ids)
        return chain.from_iterable(map(self._checked().current, iter_batch(kept, PAGE_SIZE)))

    def _fill_before_first_read(self) -> None:
        if not self._filled:
            self.fill()

    def _fill_before_first_write(self) -> None:
        """Afterwards the lexical store is not empty, and `fill` would take it for complete."""
        with self._writing:
            if not (self._filled or self._fill_is_due):
                try:
                    self.fill()
                except Exception:  # the next search tries again, and reports the cause
                    self._fill_is_due = True

    def _delete_parents(self, filters: MetadataFilters | None) -> None:
        if self._docstore is not None:
            passes = compile_filters(filters)
            delete_parents_where(self._docstore, lambda parent: passes(filter_fields(parent)))

    def _add_lexical(self, nodes: Sequence[BaseNode]) -> None:
        try:
            self._lexical.add(nodes)
        except Exception:
            if not self.stores_text:
                self._held.unwritten.update({node.node_id: node for node in nodes})
            raise
        finally:
            self._mirror.doubt(node.node_id for node in nodes)
        for node in nodes:
            self._held.unwritten.pop(node.node_id, None)
        self._held.note_written(node.node_id for node in nodes)

    def _select(self, node_ids: list[str] | None, filters: MetadataFilters | None) -> list[str]:
        """The ids to delete, by our meaning of the filters, which other stores do not share."""
        if filters is None:
            return list(node_ids or ())
        try:
            matching = self._backend.matching_ids(filters, self._held.lookup)
        except NOT_OFFERED:
            matching = [node.node_id for node in self.get_nodes(node_ids, filters)]
        return matching if node_ids is None else sorted(set(matching).intersection(node_ids))
