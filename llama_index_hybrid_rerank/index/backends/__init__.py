"""What we know about the vector stores of LlamaIndex: how to filter, list and fetch in each."""

from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import BasePydanticVectorStore

from llama_index_hybrid_rerank.compat.indexes import is_named, overrides
from llama_index_hybrid_rerank.compat.postgres import has_query_hook
from llama_index_hybrid_rerank.index.backends.base import VectorBackend
from llama_index_hybrid_rerank.index.backends.chroma import ChromaBackend
from llama_index_hybrid_rerank.index.backends.faiss import FaissBackend, FaissMapBackend
from llama_index_hybrid_rerank.index.backends.lancedb import LanceDBBackend
from llama_index_hybrid_rerank.index.backends.milvus import MilvusBackend
from llama_index_hybrid_rerank.index.backends.postgres import PostgresBackend
from llama_index_hybrid_rerank.index.backends.qdrant import QdrantBackend
from llama_index_hybrid_rerank.index.backends.simple import SimpleBackend

# By name, since an integration may not be installed.
_BACKENDS: dict[str, type[VectorBackend]] = {
    "ChromaVectorStore": ChromaBackend,
    "FaissMapVectorStore": FaissMapBackend,  # before its base class
    "FaissVectorStore": FaissBackend,
    "LanceDBVectorStore": LanceDBBackend,
    "MilvusVectorStore": MilvusBackend,
    "PGVectorStore": PostgresBackend,
    "QdrantVectorStore": QdrantBackend,
}
# These back ends ask the client. A subclass may keep permissions in the methods that they skip.
_READ_PAST_THE_STORE = ("ChromaVectorStore", "LanceDBVectorStore", "MilvusVectorStore")
_READS = ("query", "get_nodes")


def backend_for(store: BasePydanticVectorStore) -> VectorBackend:
    """The back end that knows this vector store, or the one that a `HybridVectorStore` wraps."""
    if is_named(store, "HybridVectorStore"):  # by name, since it imports this module
        return store._backend  # type: ignore[attr-defined, no-any-return]
    if isinstance(store, SimpleVectorStore):
        return SimpleBackend(store)
    name = next((name for name in _BACKENDS if is_named(store, name)), None)
    if name is None or (
        name in _READ_PAST_THE_STORE and any(overrides(store, name, each) for each in _READS)
    ):
        return VectorBackend(store)
    return _BACKENDS[name](store)


def own_search_of(store: BasePydanticVectorStore) -> str | None:
    """What its user has put into the store's search that the check of a hit does not go through."""
    if is_named(store, "PGVectorStore") and has_query_hook(store):
        return "customize_query_fn"
    name = next((name for name in (*_BACKENDS, "SimpleVectorStore") if is_named(store, name)), None)
    if name in _READ_PAST_THE_STORE and overrides(store, name, "get_nodes"):
        return None
    return "query method" if name and overrides(store, name, "query") else None
