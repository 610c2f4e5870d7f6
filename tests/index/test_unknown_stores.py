"""A vector store that has no back end works through LlamaIndex's interface, or is refused early."""

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.bridge.pydantic import Field
from llama_index.core.vector_stores.types import BasePydanticVectorStore, VectorStoreQueryResult

from llama_index_hybrid_rerank import BM25Store, HybridVectorStore
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.helpers import where
from tests.index.engines import bm25_of, engine_over, names, passage

PASSAGES = [passage("a", "pump pump"), passage("b", "pump oil"), passage("c", "pump and valve")]


class Homemade(BasePydanticVectorStore):
    """It keeps a node's tenant beside the node, and filters on that."""

    stores_text: bool = True
    rows: dict = Field(default_factory=dict)
    tenants: dict = Field(default_factory=dict)
    listing_error: object = None
    fetching_error: object = None

    @property
    def client(self):
        return None

    def add(self, nodes, **kwargs):
        self.rows.update({each.node_id: each for each in nodes})
        self.tenants.update({each.node_id: each.metadata["tenant"] for each in nodes})
        return [each.node_id for each in nodes]

    def delete(self, ref_doc_id, **kwargs):
        self.rows = {key: row for key, row in self.rows.items() if row.ref_doc_id != ref_doc_id}

    def query(self, query, **kwargs):
        nodes = self._passing(self.rows, query.filters)[: query.similarity_top_k]
        return VectorStoreQueryResult(nodes=nodes, similarities=[1.0] * len(nodes))

    def get_nodes(self, node_ids=None, filters=None):
        if error := self.listing_error if node_ids is None else self.fetching_error:
            raise error
        return self._passing(self.rows if node_ids is None else node_ids, filters)

    def _passing(self, node_ids, filters):
        wanted = [leaf.value for leaf in filters.filters] if filters else []
        held = [key for key in node_ids if key in self.rows]
        return [self.rows[key] for key in held if all(self.tenants[key] == w for w in wanted)]


def index_over(store):
    index = VectorStoreIndex.from_vector_store(store)
    index.insert_nodes(PASSAGES)
    return index


@pytest.mark.parametrize("wrapped", [False, True])
def test_its_own_filters_and_deletes_decide(caplog, wrapped):
    store = Homemade()
    engine = engine_over(index_over(HybridVectorStore(store, BM25Store()) if wrapped else store))
    store.tenants[PASSAGES[0].node_id] = "B"
    store.delete("b")
    assert names(engine.with_filters(where(tenant="A")).retrieve("pump")) == ["c"]
    assert sorted(names(bm25_of(engine).retrieve("pump"))) == ["a", "c"]
    assert not caplog.records


@pytest.mark.parametrize("error", [NotImplementedError(), ValueError("give ids or filters")])
def test_one_that_cannot_list_is_refused_with_a_remedy_that_works(error):
    store = Homemade(listing_error=error)
    index = index_over(store)
    with pytest.raises(ConfigurationError, match=r"Homemade cannot list.*HybridVectorStore"):
        engine_over(index)
    lexical = BM25Store()
    lexical.add(PASSAGES)
    index = VectorStoreIndex.from_vector_store(HybridVectorStore(store, lexical))
    with pytest.raises(ConfigurationError, match="refresh_interval= needs"):
        engine_over(index, refresh_interval=1)
    store.delete("a")
    assert sorted(names(bm25_of(engine_over(index)).retrieve("pump"))) == ["b", "c"]


def test_one_that_cannot_fetch_is_named_as_the_engine_is_built(caplog):
    engine = engine_over(index_over(Homemade(fetching_error=NotImplementedError())))
    assert "Homemade cannot fetch nodes by id" in caplog.text
    assert names(bm25_of(engine).retrieve("pump"))[0] == "a"
    assert len(caplog.records) == 1


def test_one_whose_fetch_is_broken_is_refused_with_a_remedy_that_works(caplog):
    store = Homemade(fetching_error=ValueError("no column named a"))
    index = index_over(store)
    with pytest.raises(ConfigurationError, match=r"no column named a.*HybridVectorStore"):
        engine_over(index)
    HybridVectorStore.adopt(index, BM25Store())
    engine = engine_over(index)
    assert "not checked" in caplog.text
    assert names(bm25_of(engine).retrieve("pump"))[0] == "a"


def test_no_hit_is_served_unchecked_while_the_store_is_down():
    store = Homemade()
    index = index_over(store)
    strict, lenient = engine_over(index), engine_over(index, on_error="degrade")
    store.delete("a")
    store.fetching_error = ConnectionError("no route")
    with pytest.raises(ConnectionError):
        strict.retrieve("pump")
    assert names(lenient.retrieve("pump")) == ["b", "c"]
