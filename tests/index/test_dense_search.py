import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.schema import QueryBundle
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank.filters.meaning import compile_filters, filter_fields
from llama_index_hybrid_rerank.index.view import iter_index_nodes
from llama_index_hybrid_rerank.retrievers.dense import DenseRetriever
from tests.helpers import HashEmbedding, ids, node, uuid_for, where
from tests.indexes import KINDS, document, index_over, sources, staff_handbook, vector_store

FIELDS = [None, "", "a", "b", "a b", 0, 1, 1.0, 2, 2.5, True, [], ["a"], ["a", "b"], [1, 2]]
keys = st.sampled_from(["x", "y", "missing"])
leaves = st.one_of(
    st.builds(
        MetadataFilter,
        key=keys,
        operator=st.sampled_from(["==", "!=", ">", "<=", "contains", "is_empty"]),
        value=st.sampled_from(["a", "b", 0, 1, 2.5]),
    ),
    st.builds(
        MetadataFilter,
        key=keys,
        operator=st.sampled_from(["in", "nin", "any", "all"]),
        value=st.sampled_from([[], ["a"], ["a", "b"], [1, 2]]),
    ),
    st.builds(MetadataFilter, key=keys, operator=st.just("text_match"), value=st.just("b")),
)


def groups(parts):
    conditions = st.sampled_from(["and", "or", "not", None])
    return st.builds(MetadataFilters, filters=st.lists(parts, max_size=3), condition=conditions)


@pytest.fixture(scope="module", params=KINDS)
def mixed_index(request):
    chance = random.Random(0)
    nodes = [
        node(uuid_for(str(n)), f"text {n}", x=chance.choice(FIELDS), y=chance.choice(FIELDS))
        for n in range(50)
    ]
    for item in nodes:
        item.embedding = [chance.random() for _ in range(64)]
    context = StorageContext.from_defaults(vector_store=vector_store(request.param))
    return VectorStoreIndex(nodes, storage_context=context, embed_model=HashEmbedding())


@settings(max_examples=150)
@given(filters=groups(st.recursive(leaves, groups, max_leaves=4)))
def test_any_filter_gives_the_best_nodes_that_pass(mixed_index, filters):
    everything = DenseRetriever(mixed_index, similarity_top_k=50).retrieve("text")
    passes = compile_filters(filters)
    expected = [hit for hit in everything if passes(filter_fields(hit.node))][:4]
    found = DenseRetriever(mixed_index, similarity_top_k=4, filters=filters).retrieve("text")
    assert ids(found) == ids(expected)


def test_scores_equal_the_stock_retrievers(mixed_index):
    ours = DenseRetriever(mixed_index, similarity_top_k=10).retrieve("text")
    stock = mixed_index.as_retriever(similarity_top_k=10).retrieve("text")
    assert ids(ours) == ids(stock)
    assert [hit.score for hit in ours] == pytest.approx([hit.score for hit in stock], abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
async def test_it_starts_empty_and_sees_later_writes(kind):
    index = index_over(vector_store(kind))
    retriever = DenseRetriever(index)
    assert retriever.retrieve("seguro") == []
    index.insert(document("frota", "seguro da frota"))
    index.insert(document("rh", "férias"))
    question = QueryBundle("seguro")
    assert sources(await retriever.aretrieve(question)) == ["frota", "rh"]
    assert question.embedding is None
    index.delete_ref_doc("frota")
    assert sources(retriever.retrieve("seguro")) == ["rh"]


def test_two_indexes_on_one_storage_context_stay_apart():
    context = StorageContext.from_defaults()
    first = VectorStoreIndex.from_documents(staff_handbook(), storage_context=context)
    second = VectorStoreIndex.from_documents([document("own", "seguro")], storage_context=context)
    assert sources(DenseRetriever(second, similarity_top_k=1).retrieve("férias")) == ["own"]
    assert "own" not in [item.ref_doc_id for item in iter_index_nodes(first)]


@pytest.mark.filterwarnings("ignore:Local mode")
def test_qdrant_is_listed_past_its_own_limit():
    nodes = [node(uuid_for(str(n)), "x") for n in range(12_000)]
    for item in nodes:
        item.embedding = [1.0, 0.0]
    store = vector_store("qdrant")
    store.batch_size = 4_000
    store.add(nodes)
    listed = iter_index_nodes(VectorStoreIndex.from_vector_store(store))
    assert {item.node_id for item in listed} == set(ids(nodes))


def test_a_filter_on_the_nodes_own_doc_id_follows_changes():
    index = VectorStoreIndex([node("a", "fee", doc_id="x"), node("b", "fee", document="x")])
    retriever = DenseRetriever(index, filters=where(doc_id="x"))
    assert sorted(ids(retriever.retrieve("fee"))) == ["a", "b"]
    index.insert_nodes([node("a", "fee", doc_id="y"), node("c", "fee", doc_id="x")])
    assert sorted(ids(retriever.retrieve("fee"))) == ["b", "c"]


def test_changing_a_result_leaves_the_index_as_it_was():
    retriever = DenseRetriever(VectorStoreIndex([node("a", "fee", groups=["staff"])]))
    retriever.retrieve("fee")[0].metadata["groups"].append("guests")
    assert retriever.retrieve("fee")[0].metadata == {"groups": ["staff"]}
