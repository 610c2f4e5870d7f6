"""The one place that chooses how BM25 follows an index."""

from llama_index.core import VectorStoreIndex

from llama_index_hybrid_rerank.analysis import resolve_language
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.following import FollowingStore, store_of_wrapper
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
    if isinstance(store, FollowingStore):
        _check_language(store, language)
        return store
    if isinstance(wrapper := index.vector_store, HybridVectorStore):
        if store is not None and store is not wrapper.lexical_store:
            raise ConfigurationError(
                "The index's HybridVectorStore writes to another lexical store than store=: "
                "leave store= out"
            )
        _check_language(wrapper.lexical_store, language)
        return store_of_wrapper(wrapper, index)
    following = FollowingStore(view, store or BM25Store(language=language), owned=store is None)
    _check_language(following, language)
    following.fill()
    return following


def _check_language(store: LexicalStore, language: str | None) -> None:
    if language is not None and resolve_language(language) != store.analyzer.language:
        raise ConfigurationError(
            f"language={language!r} contradicts the lexical store, whose language is "
            f"{store.analyzer.language!r}"
        )
