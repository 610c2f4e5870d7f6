"""What we know about the vector stores of LlamaIndex: how to filter, list and fetch in each."""

from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import BasePydanticVectorStore

from llama_index_hybrid_rerank.compat.indexes import is_named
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


def backend_for(store: BasePydanticVectorStore) -> VectorBackend:
    """The back end that knows this vector store, or the one that a `HybridVectorStore` wraps."""
    if is_named(store, "HybridVectorStore"):  # by name, since it imports this module
        return store._backend  # type: ignore[attr-defined, no-any-return]
    if isinstance(store, SimpleVectorStore):
        return SimpleBackend(store)
    kinds = (kind for name, kind in _BACKENDS.items() if is_named(store, name))
    return next(kinds, VectorBackend)(store)
