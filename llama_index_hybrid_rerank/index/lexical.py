"""The one place that chooses how BM25 follows an index.

A `HybridVectorStore` writes through to its lexical store. Beside any other index, a
`FollowingStore` checks what it reads.
"""

from llama_index.core import VectorStoreIndex

from llama_index_hybrid_rerank.analysis.languages import check_same_language
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.following import FollowingStore
from llama_index_hybrid_rerank.index.hybrid_store import HybridVectorStore
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.embedded.store import BM25Store


def lexical_store_for(
    index: VectorStoreIndex, *, language: str | None = None, store: LexicalStore | None = None
) -> LexicalStore:
    """The store of the index's wrapper; or `store`, or a new one, made to follow the index."""
    view = IndexView(index)
    if store is not None and not isinstance(store, LexicalStore):
        raise ConfigurationError(f"store= takes a lexical store, not {type(store).__name__}")
    wrapper = None if isinstance(store, FollowingStore) else _wrapper_of(index)
    if wrapper is not None and store is not None and store is not wrapper.lexical_store:
        raise ConfigurationError(
            "The index's HybridVectorStore writes to another lexical store than store=: "
            "leave store= out"
        )
    given = store if wrapper is None else wrapper.lexical_store
    if given is None:
        return _following(view, BM25Store(language=language), owned=True)
    if language is not None:  # a store on a server that is down cannot say yet
        check_same_language(language, given.analyzer.language, "the lexical store")
    if isinstance(given, FollowingStore):
        return given
    if wrapper is not None:
        wrapper.fill(index)
        if _holds_just_this_index(given, view):
            return given
    return _following(view, given, owned=False)


def writes_through(index: VectorStoreIndex) -> bool:
    """Whether the index keeps a lexical store of its own up to date."""
    return _wrapper_of(index) is not None


def refresh(index: VectorStoreIndex, store: LexicalStore) -> None:
    """Read the whole index again into the store that `lexical_store_for` gave."""
    if (wrapper := _wrapper_of(index)) is not None:
        wrapper.sync(index)
    if isinstance(store, FollowingStore):
        store.refresh()


def _wrapper_of(index: VectorStoreIndex) -> HybridVectorStore | None:
    return index.vector_store if isinstance(index.vector_store, HybridVectorStore) else None


def _following(view: IndexView, store: LexicalStore, *, owned: bool) -> FollowingStore:
    following = FollowingStore(view, store, owned=owned)
    following.fill()
    return following


def _holds_just_this_index(store: LexicalStore, view: IndexView) -> bool:
    """The default vector store can serve several indexes, and forgets what was not persisted."""
    if (held := view.backend.ids()) is None:
        return True
    foreign = set(view.foreign_ids())
    is_shared = foreign and any(
        not foreign.isdisjoint(getattr(struct, "nodes_dict", ()))
        for struct in view.index.storage_context.index_store.index_structs()
    )
    return not is_shared and store.count() == len(held)
