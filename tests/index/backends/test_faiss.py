"""What is particular to Faiss."""

import faiss
import pytest
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.vector_stores import VectorStoreQuery
from llama_index.vector_stores.faiss import FaissMapVectorStore, FaissVectorStore

from llama_index_hybrid_rerank import BM25Store, HybridVectorStore
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.index.backends import backend_for
from llama_index_hybrid_rerank.retrievers.dense import DenseRetriever
from tests.helpers import HashEmbedding, ids, node
from tests.index.backends.reading import nearest
from tests.index.places import embedded

NODES = [node(name, name) for name in ("one", "two", "three")]


@pytest.mark.parametrize("kind", [faiss.IndexFlatL2, faiss.IndexFlatIP])
def test_the_best_hit_has_the_highest_score_and_the_plain_mode_keeps_the_stores(kind):
    store = HybridVectorStore(FaissVectorStore(kind(64)), BM25Store())
    index = VectorStoreIndex(
        NODES, storage_context=StorageContext.from_defaults(vector_store=store)
    )
    best, *others = DenseRetriever(index, similarity_top_k=10).retrieve("two")
    assert (best.node_id, len(others)) == ("two", 2)
    assert all(best.score > other.score for other in others)
    query = VectorStoreQuery(HashEmbedding().get_query_embedding("two"), 10)
    assert store.query(query) == store.vector_store.query(query)


def test_a_node_added_after_a_delete_takes_no_live_nodes_number():
    backend = backend_for(FaissMapVectorStore(faiss.IndexIDMap2(faiss.IndexFlatL2(64))))
    backend.add(embedded(NODES))
    backend.delete_nodes(["one"])
    backend.add(embedded([node("four", "four")]))
    assert sorted(nearest(backend).ids) == ["four", "three", "two"]


def test_an_index_that_cannot_delete_says_so_and_loses_nothing():
    backend = backend_for(FaissMapVectorStore(faiss.IndexIDMap2(faiss.IndexHNSWFlat(64, 8))))
    backend.add(embedded(NODES))
    with pytest.raises(NotImplementedError, match="cannot delete or replace"):
        backend.add(embedded(NODES[:1]))
    assert sorted(nearest(backend).ids) == sorted(ids(NODES))


def test_an_embedding_of_another_model_is_named():
    with pytest.raises(StoreError, match="64 dimensions, and the Faiss index has 8"):
        nearest(backend_for(FaissVectorStore(faiss.IndexFlatL2(8))))
