from faiss import IndexFlatL2, IndexIDMap2
from llama_index.core.vector_stores import VectorStoreQuery
from llama_index.vector_stores.faiss import FaissMapVectorStore

from llama_index_hybrid_rerank.compat.faiss import id_maps
from tests.helpers import node
from tests.index.places import embedded


def test_the_map_store_numbers_its_nodes_in_two_dicts_that_it_reads_at_each_query():
    store = FaissMapVectorStore(IndexIDMap2(IndexFlatL2(64)))
    store.add(embedded([node("a", "text")]))
    assert id_maps(store) == ({"a": 0}, {0: "a"})
    id_maps(store)[1][0] = "renamed"
    assert store.query(VectorStoreQuery([1.0] * 64)).ids == ["renamed"]
