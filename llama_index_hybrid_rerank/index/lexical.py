"""The one place that chooses how BM25 follows an index.

A `FollowingStore` checks what it reads from any lexical store. A `HybridVectorStore` also writes
through to its own.
"""

from llama_index.core import VectorStoreIndex

from llama_index_hybrid_rerank.analysis.languages import check_same_language
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.following import FollowingStore
from llama_index_hybrid_rerank.index.hybrid_store import HybridVectorStore
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.embedded.store import BM25Store
from llama_index_hybrid_rerank.support.checks import checked_timeout


def lexical_store_for(
    index: VectorStoreIndex,
    *,
    language: str | None = None,
    store: LexicalStore | None = None,
    refresh_interval: float | None = None,
    degrade: bool = False,
) -> FollowingStore:
    """The store of the index's wrapper, or `store`, or a new one, made to follow the index."""
    interval = checked_timeout("refresh_interval", refresh_interval)
    view = IndexView(index)
    if store is not None and not isinstance(store, LexicalStore):
        raise ConfigurationError(f"store= takes a lexical store, not {type(store).__name__}")
    wrapper = None if isinstance(store, FollowingStore) else _wrapper_of(index)
    if wrapper is not None and store is not None and store is not wrapper.lexical_store:
        raise ConfigurationError(
            "The index's HybridVectorStore writes to another lexical store than store=: "
            "leave store= out"
        )
    if isinstance(store, FollowingStore):
        if language is not None:
            check_same_language(language, store.language, "the lexical store")
        if interval is not None:
            store.keep_up(interval)
        return store
    if wrapper is not None:
        view.takes_in_unlisted = not _serves_other_indexes(view)
        view.last_wrote_through = wrapper._held.wrote_last
        following = FollowingStore(view, wrapper.lexical_store, owned=False, wrapper=wrapper)
    else:
        given = BM25Store(language=language) if store is None else store
        following = FollowingStore(view, given, owned=store is None)
    following.start(language, interval, degrade=degrade)
    return following


def writes_through(index: VectorStoreIndex) -> bool:
    """Whether the index keeps a lexical store of its own up to date."""
    return _wrapper_of(index) is not None


def refresh(index: VectorStoreIndex, store: FollowingStore) -> None:
    """Bring the store that `lexical_store_for` gave in line with the index."""
    wrapper = _wrapper_of(index)
    if wrapper is not None and wrapper is not store.wrapper:  # it was adopted since
        wrapper.sync(index)
    store.refresh()


def _wrapper_of(index: VectorStoreIndex) -> HybridVectorStore | None:
    return index.vector_store if isinstance(index.vector_store, HybridVectorStore) else None


def _serves_other_indexes(view: IndexView) -> bool:
    """The default vector store can."""
    foreign = set(view.foreign_ids())
    return bool(foreign) and any(
        not foreign.isdisjoint(getattr(struct, "nodes_dict", ()))
        for struct in view.index.storage_context.index_store.index_structs()
    )
