"""BM25 vectors beside a `QdrantVectorStore`'s dense ones."""

import copy
import inspect
import pickle
import socket
from collections import Counter
from unittest.mock import Mock

import pytest
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.schema import QueryBundle
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import QdrantClient, models

from llama_index_hybrid_rerank import HybridVectorStore, QdrantBM25Store, hybrid_query_engine
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.stores.remote.qdrant import connection
from tests.helpers import HashEmbedding, node, uuid_for, where
from tests.stores.places import QDRANT_KINDS, qdrant_collection

TEXTS = {
    "bomba": ("A bomba ZX-450B exige troca de óleo", "A"),
    "multa": ("Prazo para contestar a multa de trânsito do carro da frota", "A"),
    "salário": ("O salário é pago no quinto dia", "B"),
}


@pytest.fixture(params=QDRANT_KINDS)
def place(request):
    with qdrant_collection(request.param) as place:
        yield place


@pytest.fixture
def as_server():
    """Gives a client for a server, whose methods another client answers."""

    def stand_in(client):
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        remote = QdrantClient(url, check_compatibility=False)
        for name, _ in inspect.getmembers(QdrantClient, inspect.isfunction):
            if not name.startswith("_") and name != "close":
                setattr(remote, name, getattr(client, name))
        remote.create_payload_index = lambda **_: None  # local mode warns that it has none
        return remote

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield stand_in


def nodes():
    return [
        node(uuid_for(name), text, document=name, tenant=tenant)
        for name, (text, tenant) in TEXTS.items()
    ]


def index_over(store, nodes):
    return VectorStoreIndex(nodes, storage_context=StorageContext.from_defaults(vector_store=store))


def dense_store(place):
    return QdrantVectorStore(place[1], client=place[0], index_doc_id=False)


def lexical_store(place):
    return QdrantBM25Store(client=place[0], collection_name=place[1], language="pt")


def documents(hits):
    return [hit.node.ref_doc_id for hit in hits]


def dense_vector(vector):
    return vector[""] if isinstance(vector, dict) else vector


def points(place):
    found, _ = place[0].scroll(place[1], limit=1000, with_vectors=True)
    return {point.id: (point.payload, dense_vector(point.vector)) for point in found}


async def test_the_wrapper_on_a_fresh_collection_with_only_a_sync_client(place):
    lexical = lexical_store(place)
    store = HybridVectorStore(dense_store(place), lexical)
    index = index_over(store, nodes())
    engine = hybrid_query_engine(index, reranker=None)
    assert [each.name for each in place[0].get_collections().collections].count(place[1]) == 1
    assert place[0].count(place[1]).count == lexical.count() == 3
    assert documents(engine.retrieve("zx450b"))[0] == "bomba"
    assert "salário" not in documents(
        await engine.with_filters(where(None, tenant="A")).aretrieve("salário")
    )

    await index.ainsert_nodes([node(uuid_for("bomba"), "Compressor XR-7000", document="bomba")])
    index.delete_ref_doc("multa")
    assert documents(lexical.search("zx450b contestando xr7000", top_k=5)) == ["bomba"]
    assert lexical.search("zx450b", top_k=5) == []

    store.clear()
    assert (lexical.count(), lexical.search("xr7000", top_k=5)) == (0, [])
    index.insert_nodes(nodes())
    assert documents(lexical_store(place).search("contestando", top_k=5)) == ["multa"]


def test_our_deletes_leave_the_dense_store_as_it_was(place):
    index_over(dense_store(place), nodes())
    before = points(place)
    lexical = lexical_store(place)
    lexical.add(nodes())
    lexical.delete("bomba")
    lexical.delete_nodes(filters=where(tenant="B"))
    assert documents(lexical.search("bomba multa salário", top_k=5)) == ["multa"]
    assert lexical.get_nodes([uuid_for("bomba")]) == []
    lexical.clear()
    assert lexical.count() == 0
    assert points(place) == before


def test_a_reader_sees_an_empty_store_once_the_dense_store_is_cleared(place):
    dense, lexical = dense_store(place), lexical_store(place)
    index_over(HybridVectorStore(dense, lexical), nodes())
    dense.clear()
    assert (lexical.search("multa", top_k=5), lexical.count()) == ([], 0)


def test_a_node_that_the_dense_store_lacks_is_refused(place):
    index_over(dense_store(place), nodes())
    lexical = lexical_store(place)
    with pytest.raises(StoreError, match=r"lacks 1 .* 'stray'"):
        lexical.add([*nodes(), node("stray", "multa")])
    assert lexical.count() == 0


@pytest.mark.parametrize("server_requests", [False, True])
def test_backfill_goes_on_where_it_stopped(place, monkeypatch, as_server, server_requests):
    many = [node(uuid_for(str(n)), f"código X{n}Y", document=f"d{n}") for n in range(25)]
    dense = dense_store(place)
    index_over(dense, many)
    vectors = {key: vector for key, (_, vector) in points(place).items()}
    monkeypatch.setattr(connection, "PAGE_NODES", 10)
    monkeypatch.setattr(HashEmbedding, "_get_text_embedding", None)
    write, calls = place[0].batch_update_points, []

    def fail_once(**arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError("connection reset")
        return write(**arguments)

    monkeypatch.setattr(place[0], "batch_update_points", fail_once)
    with pytest.raises(StoreError, match="connection reset"):
        lexical_store(place).backfill()
    lexical = lexical_store((as_server(place[0]), place[1]) if server_requests else place)
    assert (lexical.count(), lexical.backfill(), lexical.backfill()) == (10, 15, 0)
    assert [documents(lexical.search(f"x{n}y", top_k=1)) for n in range(25)] == [
        [f"d{n}"] for n in range(25)
    ]
    assert {key: vector for key, (_, vector) in points(place).items()} == vectors
    by_filter = calls[-1]["update_operations"][-1].set_payload.filter is not None
    assert by_filter == (server_requests or place[0].init_options["location"] != ":memory:")


def test_backfill_restores_what_a_dense_write_wiped(place):
    index, lexical = index_over(dense_store(place), nodes()), lexical_store(place)
    lexical.backfill()
    index.insert_nodes([node(uuid_for("bomba"), "Compressor", document="bomba")])
    assert lexical.search("bomba compressor", top_k=5) == []
    assert lexical.backfill() == 1
    assert documents(lexical.search("compressor", top_k=5)) == ["bomba"]


def test_backfill_names_what_it_cannot_read(place):
    client, name = place
    with pytest.raises(StoreError, match="does not exist"):
        lexical_store(place).backfill()
    client.create_collection(name, models.VectorParams(size=2, distance="Cosine"))
    client.upsert(name, [models.PointStruct(id=7, vector=[1, 0], payload={"body": "multa"})])
    with pytest.raises(StoreError, match="7 is not a node that LlamaIndex wrote"):
        lexical_store(place).backfill()


async def test_hybrid_search_is_textbook_rrf_in_one_request(place, monkeypatch):
    index, lexical = index_over(dense_store(place), nodes()), lexical_store(place)
    retriever = lexical.as_hybrid_retriever(similarity_top_k=3)
    with pytest.raises(StoreError, match="backfill"):
        retriever.retrieve("multa")
    lexical.backfill()
    question = "contestando multas da frota e o salário"
    expected = dict.fromkeys(TEXTS, 0.0)
    for hits in (
        index.as_retriever(similarity_top_k=3).retrieve(question),
        lexical.search(question, top_k=3),
    ):
        for rank, name in enumerate(documents(hits), start=1):
            expected[name] += 1 / (60 + rank)

    client = lexical.client
    for name, method in inspect.getmembers(type(client), inspect.isfunction):
        if not name.startswith("_"):
            monkeypatch.setattr(client, name, Mock(wraps=method.__get__(client)))
    bundle = QueryBundle(question)
    hits = await retriever.aretrieve(bundle)
    assert {hit.node.ref_doc_id: hit.score for hit in hits} == pytest.approx(expected)
    calls = {name: mock.call_count for name, mock in vars(client).items() if isinstance(mock, Mock)}
    assert (+Counter(calls), bundle.embedding) == ({"query_points": 1}, None)
    assert len(retriever.retrieve("de a o")) == 3
    assert retriever.retrieve(" ") == []


def test_hybrid_search_filters_both_lists(place):
    lexical = lexical_store(place)
    index_over(HybridVectorStore(dense_store(place), lexical), nodes())
    retriever = lexical.as_hybrid_retriever(similarity_top_k=1, filters=where(None, tenant="A"))
    substring = MetadataFilter(key="ref_doc_id", operator="text_match", value="omb")
    narrowed = retriever.with_filters(MetadataFilters(filters=[substring]))
    assert documents(retriever.retrieve("o salário pago e a multa")) == ["multa"]
    assert documents(narrowed.retrieve("multa de trânsito")) == ["bomba"]
    assert retriever.with_filters(where(tenant="B")).retrieve("salário") == []


def test_the_hybrid_retriever_is_copied_but_not_pickled(place):
    lexical = lexical_store(place)
    index_over(HybridVectorStore(dense_store(place), lexical), nodes())
    retriever = lexical.as_hybrid_retriever(similarity_top_k=1)
    assert documents(copy.deepcopy(retriever).retrieve("multa")) == ["multa"]
    with pytest.raises(TypeError, match="QdrantBM25Store cannot be pickled"):
        pickle.dumps(retriever)


def test_hybrid_search_needs_to_know_the_dense_vector(place):
    client, name = place
    size = models.VectorParams(size=64, distance="Cosine")
    client.create_collection(name, {"title": size, "body": size})
    dense = QdrantVectorStore(name, client=client, dense_vector_name="body")
    lexical = lexical_store(place)
    index_over(HybridVectorStore(dense, lexical), nodes())
    with pytest.raises(ConfigurationError, match="dense_vector_name"):
        lexical.as_hybrid_retriever().retrieve("multa")
    named = lexical.as_hybrid_retriever(dense_vector_name="body")
    assert documents(named.retrieve("multa"))[0] == "multa"
