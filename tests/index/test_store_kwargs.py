"""`vector_store_kwargs` reach the vector store, and what they may restrict binds BM25 too."""

import copy
import pickle
from contextlib import closing
from dataclasses import replace

import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex
from llama_index.core.bridge.pydantic import Field
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import VectorStoreQueryResult

from llama_index_hybrid_rerank import (
    BM25Store,
    HybridFusionRetriever,
    HybridVectorStore,
    ParentChildChunker,
)
from llama_index_hybrid_rerank.errors import ConfigurationError, FilterError
from tests.helpers import ids, where
from tests.index.engines import bm25_of, dense_of, engine_over, names, passage
from tests.index.places import PLACES, kinds
from tests.index.test_ids import corrections
from tests.index.test_unknown_stores import Homemade

THEIRS = [passage(f"theirs {number}", "pump pump", tenant="B") for number in range(130)]
NODES = [
    passage("secret", "pump ERR-4021 carburetor north plant", tenant="B"),
    *THEIRS,
    passage("manual", "the pump manual for the long night shift"),
    passage("oil", "oil for each pump and valve"),
]
OURS, AS_A = ["manual", "oil"], {"vector_store_kwargs": {"customer": "A"}}


class Tenanted(Homemade):
    """Its own keyword restricts a query. It ignores `node_ids`."""

    asked: list = Field(default_factory=list)

    def query(self, query, **kwargs):
        self.asked.append(kwargs)
        if "customer" in kwargs:
            query = replace(query, filters=where(tenant=kwargs["customer"]))
        return super().query(query)


class TenantedDefault(SimpleVectorStore):
    def query(self, query, customer=None, **kwargs):
        return super().query(replace(query, filters=customer and where(tenant=customer)), **kwargs)


def index_over(store, nodes=NODES, **storage):
    storage = StorageContext.from_defaults(vector_store=store, **storage)
    return VectorStoreIndex(nodes, storage_context=storage)


@pytest.fixture(params=["unknown", "wrapped", "default", "cannot fetch"])
def index(request):
    store = TenantedDefault() if request.param == "default" else Tenanted()
    if request.param == "cannot fetch":
        store.fetching_error = NotImplementedError()
    return index_over(
        HybridVectorStore(store, BM25Store()) if request.param == "wrapped" else store
    )


async def test_an_unknown_key_binds_bm25(index):
    engine = engine_over(index, **AS_A)
    views = [
        *(engine, dense_of(engine), bm25_of(engine)),
        engine.with_filters(None).with_config(engine.config.replace(top_n=20)),
        *(copy.deepcopy(engine), pickle.loads(pickle.dumps(engine))),
        HybridFusionRetriever.from_index(index, similarity_top_k=9, **AS_A),
    ]
    for view in views:
        assert sorted(names(view.retrieve('pump ERR-4021 "north plant"'))) == OURS
        assert sorted(names(await view.aretrieve("pump"))) == OURS
    assert engine.retriever.exact_matches("ERR-4021") == []
    assert corrections(engine, "carbureter manuel") == {"manuel": "manual"}


def test_what_it_hides_stays_in_bm25_for_others(index):
    assert sorted(names(engine_over(index, **AS_A).retrieve("pump"))) == OURS
    assert names(bm25_of(engine_over(index)).retrieve("carburetor")) == ["secret"]


def test_it_holds_beside_ids(index):
    engine = engine_over(index, doc_ids=["secret", "oil"], **AS_A)
    assert names(engine.retrieve("pump")) == ["oil"]


def test_a_node_of_the_same_id_in_another_scope_confirms_nothing():
    class Spaces(Tenanted):
        def query(self, query, **kwargs):
            return VectorStoreQueryResult([passage("secret", "ours")], similarities=[1.0])

    engine = engine_over(index_over(Spaces()), **AS_A)
    assert [hit.text for hit in engine.retrieve("carburetor")] == ["ours"]


def test_hits_are_confirmed_near_the_question():
    class Near(SimpleVectorStore):
        def query(self, query, at_least=0):
            found = super().query(query)
            count = sum(score >= at_least for score in found.similarities)
            return replace(found, ids=found.ids[:count], similarities=found.similarities[:count])

    engine = engine_over(index_over(Near()), vector_store_kwargs={"at_least": 0.4})
    assert names(bm25_of(engine).retrieve("oil pump valve"))[0] == "oil"


def test_a_parent_with_a_chunk_out_of_scope_is_not_served():
    store, docstore = Tenanted(), StorageContext.from_defaults().docstore
    text = "The pump hums. Its code is 9911. Oil runs out."
    chunker = ParentChildChunker(docstore=docstore, chunk_size=4, tokenizer=str.split)
    children = chunker([Document(text=text, metadata={"tenant": "A"})])
    index = index_over(store, children, docstore=docstore)
    engine = engine_over(index, parents=True, diversity=False, **AS_A)
    assert ids(engine.retrieve("pump")) == [children[0].parent_node.node_id]
    store.tenants[children[0].node_id] = "B"
    assert set(ids(engine.retrieve("pump"))) == set(ids(children[1:]))


def test_a_search_setting_is_passed_on_and_costs_no_second_query():
    store, settings = Tenanted(), {"hnsw_ef_search": 300}
    engine = engine_over(index_over(store), vector_store_kwargs=settings)
    settings["customer"] = "A"
    assert names(engine.retrieve("carburetor"))[0] == "secret"
    assert store.asked == [{"hnsw_ef_search": 300}]


SETTINGS = {
    "qdrant": {"search_params": {"exact": True}},
    "pgvector": {"hnsw_ef_search": 300},
    "milvus": {"milvus_search_config": {"metric_type": "L2"}},
    "lancedb": {"query_type": "vector"},
}


@pytest.mark.filterwarnings("ignore:Local mode")
@pytest.mark.parametrize("kind", [kind for kind in kinds() if kind in SETTINGS])
def test_real_stores_take_their_settings(kind, tmp_path):
    with closing(PLACES[kind](tmp_path)) as place:
        place.add(NODES[-2:])
        for kwargs in (SETTINGS[kind], {**SETTINGS[kind], "unheard_of": 1}):
            engine = engine_over(place.index(), vector_store_kwargs=kwargs)
            for search in (dense_of(engine), bm25_of(engine)):
                assert sorted(names(search.retrieve("pump"))) == OURS


@pytest.mark.parametrize(
    "key",
    [
        *("qdrant_filters", "shard_identifier", "where", "where_document", "ids", "namespace"),
        *("string_expr", "milvus_scalar_filters", "milvus_partition_names"),
    ],
)
def test_a_stores_own_filter_is_refused(key):
    for build in (engine_over, HybridFusionRetriever.from_index):
        with pytest.raises(FilterError, match=rf"{key}.*filters="):
            build(VectorStoreIndex([]), vector_store_kwargs={key: ""})


@pytest.mark.parametrize("bad", ["where", [("a", 1)], {1: 2}])
def test_what_is_no_dict_of_keywords_is_refused(bad):
    with pytest.raises(ConfigurationError, match="vector_store_kwargs takes a dict"):
        engine_over(VectorStoreIndex([]), vector_store_kwargs=bad)


def test_the_checked_store_of_another_scope_is_refused():
    index = index_over(Tenanted())
    for other in ({}, {"vector_store_kwargs": {"customer": "B"}}):
        with pytest.raises(ConfigurationError, match="other vector_store_kwargs"):
            engine_over(index, store=bm25_of(engine_over(index, **other)).store, **AS_A)


def test_a_subclass_may_restrict_by_the_name_of_a_setting():
    class ByType(TenantedDefault):
        def query(self, query, query_type=None):
            return super().query(query, **dict.fromkeys(AS_A["vector_store_kwargs"], query_type))

    index = index_over(ByType())
    found = engine_over(index, vector_store_kwargs={"query_type": "A"}).retrieve("pump")
    assert {hit.metadata["tenant"] for hit in found} == {"A"}


def test_keywords_that_only_aquery_would_read_are_refused():
    class AsyncOnly(SimpleVectorStore):
        async def aquery(self, query, **kwargs):
            raise AssertionError

    with pytest.raises(FilterError, match="aquery"):
        engine_over(index_over(AsyncOnly()), **AS_A)


def test_a_scope_is_not_saved_as_if_it_were_the_store(index, tmp_path):
    with pytest.raises(ConfigurationError, match="filters="):
        bm25_of(engine_over(index, **AS_A)).persist(tmp_path)


async def test_parents_are_confirmed_near_the_question():
    class Asked(SimpleVectorStore):
        def query(self, query, only=None):
            found = super().query(query)
            return found if query.query_str == only else replace(found, ids=[], similarities=[])

    docstore = StorageContext.from_defaults().docstore
    chunker = ParentChildChunker(docstore=docstore, chunk_size=4, tokenizer=str.split)
    children = chunker([Document(text="The pump hums. Its code is 9911. Oil runs out.")])
    index = index_over(Asked(), children, docstore=docstore)
    engine = engine_over(index, parents=True, vector_store_kwargs={"only": "pump"})
    for hits in (engine.retrieve("pump"), await engine.aretrieve("pump")):
        assert ids(hits) == [children[0].parent_node.node_id]
