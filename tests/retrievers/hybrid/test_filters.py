import asyncio

import pytest
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.retrievers import QueryFusionRetriever, VectorIndexRetriever
from llama_index.core.schema import IndexNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, SimpleVectorStore
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import AsyncQdrantClient, QdrantClient

from llama_index_hybrid_rerank import (
    BM25Retriever,
    BM25Store,
    HybridFusionRetriever,
    HybridVectorStore,
)
from llama_index_hybrid_rerank.errors import FilterError
from tests.helpers import HashEmbedding, hits, node, uuid_for, where
from tests.retrievers.hybrid.parts import Fixed

QUESTION = "férias ZX-450B"


def nodes():
    return [
        node(uuid_for(tenant + area), f"{QUESTION} {area}", tenant=tenant, area=area)
        for tenant in "ab"
        for area in ("rh", "frota", "ti")
    ]


def seen(results):
    return sorted(f"{hit.metadata['tenant']}/{hit.metadata['area']}" for hit in results)


def areas(*names):
    return MetadataFilters(
        filters=[MetadataFilter(key="area", value=name) for name in names], condition="or"
    )


def fusion(*retrievers, **options):
    return HybridFusionRetriever(retrievers, similarity_top_k=10, **options)


STORES = {
    "default": SimpleVectorStore,
    "qdrant": lambda: QdrantVectorStore("kb", client=QdrantClient(":memory:")),
    "hybrid": lambda: HybridVectorStore(STORES["qdrant"](), BM25Store(language="pt")),
}
BUILDS = {
    "from_index": lambda index, filters: HybridFusionRetriever.from_index(
        index, filters=filters, similarity_top_k=10
    ),
    "stock dense": lambda index, filters: fusion(
        index.as_retriever(similarity_top_k=10, filters=filters)
    ),
    "nested": lambda index, filters: fusion(
        BUILDS["from_index"](index, filters), BUILDS["stock dense"](index, filters)
    ),
    "stock fusion": lambda index, filters: fusion(
        QueryFusionRetriever(
            [index.as_retriever(similarity_top_k=10, filters=filters)],
            num_queries=1,
            similarity_top_k=10,
        )
    ),
}


@pytest.fixture(params=STORES)
def index(request):
    storage = StorageContext.from_defaults(vector_store=STORES[request.param]())
    return VectorStoreIndex(nodes(), storage_context=storage)


@pytest.mark.parametrize("build", BUILDS)
def test_a_filter_without_a_condition_holds(index, build, ask):
    retriever = BUILDS[build](index, where(None, tenant="a"))
    assert seen(ask(retriever, QUESTION)) == ["a/frota", "a/rh", "a/ti"]


@pytest.mark.parametrize("build", BUILDS)
def test_views_only_narrow(index, build, ask):
    retriever = BUILDS[build](index, areas("rh", "ti"))
    view = retriever.with_filters(where(tenant="b"))
    assert seen(ask(view, QUESTION)) == seen(ask(view.with_filters(None), QUESTION))
    assert seen(ask(view, QUESTION)) == ["b/rh", "b/ti"]
    assert seen(ask(view.with_filters(areas("ti", "frota")), QUESTION)) == ["b/ti"]
    assert ask(view.with_filters(where(tenant="a")), QUESTION) == []
    assert seen(ask(retriever, QUESTION)) == ["a/rh", "a/ti", "b/rh", "b/ti"]


def test_a_stock_retriever_is_filtered_before_its_cut_and_left_unchanged(index):
    dense = index.as_retriever(similarity_top_k=1)
    before = dict(vars(dense))
    view = fusion(dense).with_filters(where(tenant="b", area="ti"))
    assert seen(view.retrieve(f"{QUESTION} rh")) == ["b/ti"]
    assert vars(dense) == before


def test_a_subclass_keeps_its_own_search(index):
    class NoFleet(VectorIndexRetriever):
        def _retrieve(self, query_bundle):
            return [h for h in super()._retrieve(query_bundle) if h.metadata["area"] != "frota"]

    view = fusion(NoFleet(index, similarity_top_k=10)).with_filters(where(tenant="a"))
    assert seen(view.retrieve(QUESTION)) == ["a/rh", "a/ti"]


def test_qdrant_with_only_an_async_client(ask):
    store = QdrantVectorStore("kb", aclient=AsyncQdrantClient(":memory:"))
    index = VectorStoreIndex.from_vector_store(store)
    asyncio.run(index.ainsert_nodes(nodes()))
    retriever = fusion(index.as_retriever(similarity_top_k=10, filters=where(None, tenant="a")))
    assert seen(ask(retriever.with_filters(areas("rh", "ti")), QUESTION)) == ["a/rh", "a/ti"]


async def test_qdrant_and_an_embedding_model_that_are_both_async_only():
    class AsyncOnly(HashEmbedding):
        def _get_query_embedding(self, query):
            raise NotImplementedError

        async def _aget_query_embedding(self, query):
            return self._get_text_embedding(query)

    store = QdrantVectorStore("kb", aclient=AsyncQdrantClient(":memory:"))
    index = VectorStoreIndex.from_vector_store(store, embed_model=AsyncOnly())
    await index.ainsert_nodes(nodes())
    view = fusion(index.as_retriever()).with_filters(where(tenant="a", area="rh"))
    assert seen(await view.aretrieve(QUESTION)) == ["a/rh"]


def test_changing_a_filter_later_does_not_change_the_view(index):
    filters = where(tenant="a", area="rh")
    view = BUILDS["nested"](index, None).with_filters(filters)
    filters.filters.clear()
    assert seen(view.retrieve(QUESTION)) == ["a/rh"]


def test_a_retriever_that_cannot_filter_is_refused():
    retriever = fusion(BM25Retriever(nodes()), fusion(Fixed("a")), on_error="degrade")
    with pytest.raises(FilterError, match="Fixed cannot be filtered"):
        retriever.with_filters(where(tenant="a"))


def test_a_retrievers_own_with_filters_is_used_and_checked():
    class Careless(Fixed):
        def with_filters(self, filters):
            return Fixed(hits(*nodes()))

    view = fusion(Careless("")).with_filters(where(area="rh"))
    assert seen(view.retrieve("q")) == ["a/rh", "b/rh"]


def test_an_index_node_is_no_way_round_a_filter():
    link = IndexNode(text="férias", index_id="all", metadata={"tenant": "a"})
    objects = {"all": Fixed(hits(*nodes()))}
    view = fusion(BM25Retriever([link], object_map=objects)).with_filters(where(tenant="a"))
    assert seen(view.retrieve("férias")) == ["a/frota", "a/rh", "a/ti"]
    with pytest.raises(FilterError, match="IndexNode"):
        fusion(BM25Retriever([link]), object_map=objects).with_filters(where(tenant="a"))
