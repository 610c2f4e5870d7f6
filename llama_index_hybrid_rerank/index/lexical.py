"""The one place that chooses how BM25 follows an index.

A `FollowingStore` checks what it reads from any lexical store. A `HybridVectorStore` also writes
through to its own.
"""

from collections.abc import Mapping

from llama_index.core import VectorStoreIndex

from llama_index_hybrid_rerank.analysis.detection import main_language, warn_unless_english
from llama_index_hybrid_rerank.analysis.languages import AUTO, check_same_language
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.following import FollowingStore
from llama_index_hybrid_rerank.index.hybrid_store import HybridVectorStore
from llama_index_hybrid_rerank.index.scope import Scope
from llama_index_hybrid_rerank.index.view import IndexView
from llama_index_hybrid_rerank.results import text_of
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.embedded.store import BM25Store
from llama_index_hybrid_rerank.stores.settings import check_same_weights
from llama_index_hybrid_rerank.support.checks import checked_timeout


def lexical_store_for(
    index: VectorStoreIndex,
    *,
    language: str | None = None,
    store: LexicalStore | None = None,
    metadata_weights: Mapping[str, float] | None = None,
    refresh_interval: float | None = None,
    degrade: bool = False,
    scope: Scope | None = None,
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
    held = store if wrapper is None else wrapper.lexical_store
    if held is not None and metadata_weights is not None:
        check_same_weights(metadata_weights, held._known_settings)
    if isinstance(store, FollowingStore):
        if scope is not None and (store.scope is None or store.scope.kwargs != scope.kwargs):
            raise ConfigurationError(
                "store= is that of a retriever with other vector_store_kwargs, so these would not "
                "hold for BM25. Pass a BM25Store, or leave store= out."
            )
        if language is not None:
            check_same_language(language, store.language, "the lexical store")
        if interval is not None:
            store.keep_up(interval)
        return store
    if wrapper is not None:
        view.takes_in_unlisted = not _serves_other_indexes(view)
        view.last_wrote_through = wrapper._held.wrote_last
        following = FollowingStore(
            view, wrapper.lexical_store, owned=False, wrapper=wrapper, scope=scope
        )
    else:
        if store is None:
            if language == AUTO:
                language = main_language(map(text_of, view.iter_nodes()))
            store = BM25Store(language=language, metadata_weights=metadata_weights)
        following = FollowingStore(view, store, owned=held is None, scope=scope)
    following.start(language, interval, degrade=degrade)
    if language in (None, AUTO) and following.language == "en":
        warn_unless_english(
            following.some_texts(), owner="" if held is None else "the lexical store"
        )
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
