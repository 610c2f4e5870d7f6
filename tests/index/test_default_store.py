"""The default vector store is searched from a matrix and filtered by columns, which are copies."""

from random import Random

import pytest
from llama_index.core import VectorStoreIndex

from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import ids, node, where
from tests.index.engines import bm25_of, dense_of, engine_over


def test_a_selective_filter_finds_the_best_of_those_that_pass():
    random = Random(5)
    nodes = random_nodes(random, 120)
    index = VectorStoreIndex(nodes)
    everything = ids(dense_of(engine_over(index, retriever_top_k=120)).retrieve("common"))
    engine = engine_over(index, retriever_top_k=3, top_n=3)
    for _ in range(150):
        filters = random_filters(random)
        if "_node_type" in repr(filters):  # the store's own key
            continue
        passing = passing_ids(nodes, filters)
        expected = [key for key in everything if key in passing][:3]
        assert ids(dense_of(engine.with_filters(filters)).retrieve("common")) == expected, filters


def test_both_searches_follow_any_run_of_writes():
    random, index, held = Random(6), VectorStoreIndex([]), {}
    engine = engine_over(index)
    for turn in range(300):
        key = str(random.randrange(90))
        if key in held and random.random() < 0.4:
            index.delete_nodes([key], delete_from_docstore=random.random() < 0.5)
            del held[key]
        else:
            held[key] = f"common w{turn}"
            index.insert_nodes([node(key, held[key])])
        if random.random() < 0.4:
            dense, lexical = (each(engine).retrieve("common w7") for each in (dense_of, bm25_of))
            assert {hit.node_id: hit.text for hit in lexical} == held
            stock = index.as_retriever(similarity_top_k=100).retrieve("common w7")
            scores = {hit.node_id: hit.score for hit in stock}
            assert {hit.node_id: hit.score for hit in dense} == pytest.approx(scores)


def test_a_field_that_is_edited_in_place_decides_at_once():
    index = VectorStoreIndex([node(str(n), f"pump w{n}", tenant="A") for n in range(50)])
    engine = engine_over(index, retriever_top_k=2, top_n=2)
    assert not engine.with_filters(where(tenant="B")).retrieve("pump")
    for key in ("0", "49"):
        index.vector_store.data.metadata_dict[key]["tenant"] = "B"
    assert "0" not in ids(engine.with_filters(where(tenant="A")).retrieve("pump"))
    assert sorted(ids(engine.with_filters(where(tenant="B")).retrieve("pump"))) == ["0", "49"]


def test_a_filter_reads_no_key_but_its_own():
    class Watched(list):
        reads = 0

        def __iter__(self):
            Watched.reads += 1
            return super().__iter__()

    index = VectorStoreIndex([node(str(n), "pump", tenant=n, acl=[1, 2]) for n in range(50)])
    for key, fields in index.vector_store.data.metadata_dict.items():
        if key != "3":
            fields["acl"] = Watched(fields["acl"])
    engine = engine_over(index, retriever_top_k=2, top_n=2).with_filters(where(tenant=3))
    Watched.reads = 0
    assert ids(engine.retrieve("pump")) == ["3"]
    assert not Watched.reads
