from random import Random

import pytest

from llama_index_hybrid_rerank import BM25Store, OpenSearchBM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError, StoreError
from llama_index_hybrid_rerank.stores.remote.opensearch.index import BulkWriteError
from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import ids, node
from tests.stores.places import opensearch_index


@pytest.fixture
def place():
    with opensearch_index() as place:
        yield place


def open_store(place, **index_settings):
    return OpenSearchBM25Store(client=place[0], index_name=place[1], index_settings=index_settings)


def test_statistics_cover_all_shards(place):
    nodes = [node(f"n{n}", "pump " * (n % 4) + "valve " * (n % 7 + 1)) for n in range(20)]
    store, reference = open_store(place, number_of_shards=3), BM25Store()
    store.add(nodes)
    reference.add(nodes)
    ours, expected = (
        {hit.node_id: hit.score for hit in each.search("pump valve", top_k=20)}
        for each in (store, reference)
    )
    assert place[0].count(index=place[1])["_shards"]["total"] == 3
    assert ours == pytest.approx(expected, rel=1e-4)


def test_the_server_alone_filters_exactly(place, monkeypatch):
    random = Random(6)
    nodes = [each for each in random_nodes(random, 150) if not is_extreme(each.metadata)]
    store = open_store(place)
    store.add(nodes)
    search, sent = place[0].search, []

    def counting(**arguments):
        response = search(**arguments)
        sent.extend(response["hits"]["hits"])
        return response

    monkeypatch.setattr(place[0], "search", counting)
    for _ in range(120):
        filters = random_filters(random)
        if not is_extreme(filters):
            sent.clear()
            passed = set(ids(store.search("common", top_k=1000, filters=filters)))
            assert (passed, len(sent)) == (passing_ids(nodes, filters), len(passed)), filters


def is_extreme(value):
    """Very long strings and huge integers are left to the check on each hit."""
    return any(mark in repr(value) for mark in ("z" * 300, "9007199254", "1000000000"))


def test_each_refused_node_is_reported_and_the_rest_are_written(place):
    client, name = place
    store = open_store(place)
    store.add([node("a", "pump")])
    script = "if (ctx.terms.contains('valv')) { throw new IllegalArgumentException('no valves') }"
    client.ingest.put_pipeline(id=name, body={"processors": [{"script": {"source": script}}]})
    client.indices.put_settings(index=name, body={"index.default_pipeline": name})
    with pytest.raises(BulkWriteError, match="refused 2 of 3 nodes") as caught:
        store.add([node("b", "valve"), node("c", "pump"), node("d", "valves")])
    client.indices.put_settings(index=name, body={"index.default_pipeline": None})
    client.ingest.delete_pipeline(id=name)
    assert caught.value.failures == dict.fromkeys("bd", "illegal_argument_exception: no valves")
    assert ids(store.search("pump valve", top_k=5)) == ["a", "c"]


def test_a_refused_delete_is_an_error(place):
    store = open_store(place)
    store.add([node("a", "pump")])
    place[0].indices.put_settings(index=place[1], body={"index.blocks.write": True})
    with pytest.raises(StoreError, match="cluster_block_exception"):
        store.delete_nodes(["a"])


def test_a_missing_shard_is_an_error_and_never_a_shorter_list(place):
    client, name = place
    open_store(place).add([node("a", "pump")])
    definition = client.indices.get_mapping(index=name)[name]
    client.indices.delete(index=name)
    one_has_no_node = {"number_of_shards": 2, "routing.allocation.total_shards_per_node": 1}
    similarity = {"similarity.hybrid_rerank.type": "BM25"}
    body = {**definition, "settings": {**one_has_no_node, **similarity}}
    client.indices.create(index=name, body=body, wait_for_active_shards=0)
    store = open_store(place)
    for read in (lambda: store.search("pump", top_k=5), store.count, lambda: store.delete("d")):
        with pytest.raises(StoreError, match="shard"):
            read()


def test_a_deleted_index_is_an_error(place):
    store = open_store(place)
    store.add([node("a", "pump")])
    place[0].indices.delete(index=place[1])
    with pytest.raises(StoreError, match="index_not_found"):
        store.search("pump", top_k=1)


def test_too_many_distinct_terms_are_refused(place):
    store = open_store(place)
    store.add([node("a", "pump")])
    assert ids(store.search_terms(["pump", *map(str, range(800))], top_k=1)) == ["a"]
    with pytest.raises(InputError, match="distinct terms"):
        store.search_terms([str(n) for n in range(2000)], top_k=1)


def test_an_alias_works_but_somebody_else_s_index_is_left_alone(place):
    client, name = place
    open_store(place).add([node("a", "pump")])
    client.indices.put_alias(index=name, name=f"{name}_alias")
    assert open_store((client, f"{name}_alias")).count() == 1
    client.indices.delete(index=name)
    client.indices.create(index=name)
    with pytest.raises(ConfigurationError, match="not an OpenSearchBM25Store"):
        open_store(place)
