"""What is particular to Milvus, on Milvus Lite."""

from random import Random

import pytest
from llama_index.core.schema import MetadataMode
from llama_index.core.vector_stores import VectorStoreQuery
from pymilvus import DataType

from llama_index_hybrid_rerank.index.backends import backend_for, milvus
from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import HashEmbedding, ids, node
from tests.index.backends.reading import as_written, nearest
from tests.index.engines import engine_over, names, passage
from tests.index.places import Milvus, embedded
from tests.index.typed_filters import TEXTS, any_filters, only, typed_nodes


@pytest.fixture
def place(tmp_path):
    return Milvus(tmp_path)


def test_fields_of_any_shape_lose_nothing(place):
    random = Random(3)
    nodes = random_nodes(random, 25)
    for each in nodes:
        each.metadata = {key: value for key, value in each.metadata.items() if len(str(value)) < 99}
    place.add(nodes)
    backend = backend_for(place.open())
    for _ in range(80):
        filters = random_filters(random)
        assert passing_ids(nodes, filters) <= set(nearest(backend, filters).ids), filters


def test_typed_fields_read_back_and_lose_nothing(place):
    types = {
        "tenant": DataType.VARCHAR,
        "year": DataType.INT64,
        "price": DataType.FLOAT,
        "public": DataType.BOOL,
    }
    random = Random(4)
    nodes = [n for n in typed_nodes(random, 99) if None not in map(n.metadata.get, types)]
    store = place.open(scalar_field_names=list(types), scalar_field_types=list(types.values()))
    backend = backend_for(store)
    backend.add(embedded(nodes))
    assert as_written(backend.iter_nodes()) == as_written(nodes)
    recent = only(("year", ">", 0.5), ("tenant", "!=", "a"))
    assert set(nearest(backend, recent).ids) == passing_ids(nodes, recent)
    for _ in range(80):
        filters = any_filters(random)
        assert passing_ids(nodes, filters) <= set(nearest(backend, filters).ids), filters


def test_metadata_that_a_field_displaces_reads_back(place):
    nodes = [node("a", "common", id=7, embedding="small")]
    place.add(nodes)
    assert as_written(
        nearest(backend_for(place.open()), only(("id", "==", 7))).nodes
    ) == as_written(nodes)


def test_pages_may_end_on_any_id(place, monkeypatch):
    monkeypatch.setattr(milvus, "_PAGE_SIZE", 1)
    place.add([node(text, "common") for text in TEXTS])
    assert ids(backend_for(place.open()).iter_nodes()) == sorted(TEXTS)


def test_a_collection_that_the_stock_store_dropped_is_empty(place):
    place.add([node("a", "common")])
    backend = backend_for(place.open())
    assert backend.fetch(["a"])
    backend.store.clear()
    assert backend.fetch(["a"]) == nearest(backend).nodes == list(backend.listing()) == []


@pytest.mark.parametrize("metric", ["L2", "IP", "COSINE"])
def test_the_index_says_which_way_scores_run(place, metric):
    place.open(similarity_metric=metric).add(embedded([node("a", "near"), node("b", "far")]))
    backend = backend_for(place.open(similarity_metric="IP"))
    query = VectorStoreQuery(HashEmbedding().get_query_embedding("near"), 2)
    near, far = backend.best_highest(backend.search(query, None))
    assert near.node_id == "a"
    assert near.score > far.score


def test_a_collection_of_another_program_shows_a_model_only_the_output_fields(place):
    client = Milvus(place.folder).open().client
    client.create_collection(place.name, 64, primary_field_name="pk", vector_field_name="v")
    client.insert(place.name, [{"pk": 7, "v": [1.0] * 64, "body": "common", "a": "x", "b": "y"}])
    backend = backend_for(place.open(text_key="body", embedding_field="v", output_fields=["a"]))
    (found,) = nearest(backend, only(("b", "==", "y"))).nodes
    assert (found.node_id, found.get_content(MetadataMode.LLM)) == ("7", "a: x\n\ncommon")
    assert backend.fetch(["7", "other"]) == [found]


def test_a_collection_that_is_not_loaded_is_loaded(place):
    place.add([passage("a", "pump")])
    index = place.index()
    index.vector_store.client.release_collection(place.name)
    assert names(engine_over(index).retrieve("pump")) == ["a"]
