import pytest
from llama_index.core import Document
from qdrant_client import AsyncQdrantClient, QdrantClient

from llama_index_hybrid_rerank import BM25Store, QdrantBM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from tests.helpers import ids, node
from tests.servers import server_url
from tests.stores.places import QDRANT_KINDS, qdrant_collection


@pytest.fixture(params=QDRANT_KINDS)
def store(request):
    with qdrant_collection(request.param) as (client, name):
        yield QdrantBM25Store(client=client, collection_name=name)


def scores(store, query):
    return {hit.node_id: hit.score for hit in store.search(query, top_k=1000)}


def passages(prefix, count, length):
    return [node(f"{prefix}{n}", "pump " + "filler " * (length + n % 3)) for n in range(count)]


def test_the_suite_ran_against_a_server():
    assert QdrantClient(server_url("qdrant")).info().version


def test_weights_follow_the_average_length_through_adds_and_deletes(store):
    reference = BM25Store()
    short, long = passages("s", 120, 1), passages("l", 120, 40)
    for batch in (short, long[:60], long[60:]):
        store.add(batch)
        reference.add(batch)
        assert scores(store, "pump") == pytest.approx(scores(reference, "pump"), rel=0.04)
    if store.client.init_options["location"] == ":memory:":  # a server's IDF lags behind deletes
        store.delete_nodes(ids(short))
        reference.delete_nodes(ids(short))
        assert scores(store, "pump") == pytest.approx(scores(reference, "pump"), rel=1e-4)


def test_a_small_store_has_exact_weights_whatever_its_kinds_of_node(store):
    reference = BM25Store()
    for each in (Document(id_="d", text="pump", metadata={"n": (1, 2)}), *passages("p", 3, 9)):
        store.add([each])
        reference.add([each])
    assert scores(store, "pump") == pytest.approx(scores(reference, "pump"), rel=1e-4)
    assert isinstance(store.get_nodes(["d"])[0], Document)


def test_a_blank_node_gets_a_vector_that_a_server_accepts(store):
    store.add([node("blank", "of the")])
    store.add([node("a", "pump")])
    points, _ = store.client.scroll(store.collection_name, with_vectors=True)
    assert [len(vector.indices) for point in points for vector in point.vector.values()] == [1, 1]
    assert list(scores(store, "pump of the")) == ["a"]


def test_a_steady_average_rewrites_nothing(store, monkeypatch):
    store.add(passages("a", 150, 10))
    monkeypatch.setattr(store.client, "update_vectors", None)
    for batch in range(5):
        store.add(passages(f"b{batch}-", 10, 10))
    assert store.count() == 200


def test_rewriting_weights_spares_a_node_replaced_meanwhile(store, monkeypatch):
    store.add([node("a", "old words")])
    other = QdrantBM25Store(client=store.client, collection_name=store.collection_name)
    update = store.client.update_vectors

    def after_another_writer(**arguments):
        monkeypatch.setattr(store.client, "update_vectors", update)
        other.add([node("a", "fresh words")])
        return update(**arguments)

    monkeypatch.setattr(store.client, "update_vectors", after_another_writer)
    store.add([node("b", "a much longer passage that moves the average")])
    assert (list(scores(store, "fresh")), scores(store, "old")) == (["a"], {})


def test_a_collection_of_our_own_that_vanishes_is_an_error(store):
    store.add([node("a", "pump")])
    store.client.delete_collection(store.collection_name)
    with pytest.raises(StoreError, match=store.collection_name):
        store.search("pump", top_k=1)


def test_a_local_folder_survives_a_restart(tmp_path):
    client = QdrantClient(path=str(tmp_path))
    store = QdrantBM25Store(client=client, collection_name="c", language="pt")
    store.add([node("a", "contestar multas"), node("b", "multa")])
    before = scores(store, "contestando a multa")
    client.close()
    client = QdrantClient(path=str(tmp_path))
    reopened = QdrantBM25Store(client=client, collection_name="c")
    assert scores(reopened, "contestando a multa") == pytest.approx(before)
    client.close()


def test_only_a_synchronous_client_is_taken():
    for client in (AsyncQdrantClient(":memory:"), "http://127.0.0.1:6333"):
        with pytest.raises(ConfigurationError, match="synchronous QdrantClient"):
            QdrantBM25Store(client=client, collection_name="c")
