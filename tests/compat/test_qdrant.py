import socket
from contextlib import closing, nullcontext

import pytest
from llama_index.core.vector_stores import MetadataFilters, SimpleVectorStore, VectorStoreQuery
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import AsyncQdrantClient, QdrantClient

from llama_index_hybrid_rerank.compat.qdrant import (
    client_lock,
    has_only_async_client,
    has_seen_its_collection,
    is_in_memory,
    qdrant_filter,
    usable_client,
    working_copy,
)
from llama_index_hybrid_rerank.index.backends import backend_for
from llama_index_hybrid_rerank.index.backends.qdrant import QdrantBackend
from tests.helpers import ids, node, uuid_for, where
from tests.indexes import vector_store


def point(tenant):
    return node(uuid_for(tenant), "", tenant=tenant).model_copy(update={"embedding": [1.0, 0.0]})


@pytest.fixture
def store():
    return vector_store("qdrant")


@pytest.fixture
def server_client():
    """For a port that this test holds. It is never called."""
    with socket.create_server(("127.0.0.1", 0)) as held:
        host, port = held.getsockname()
        with closing(QdrantClient(host=host, port=port, check_compatibility=False)) as client:
            yield client


def test_the_store_and_its_subclasses_are_known_by_the_name_of_its_class(store):
    class Users(QdrantVectorStore):
        pass

    assert isinstance(backend_for(store), QdrantBackend)
    assert isinstance(backend_for(Users("passages", client=store.client)), QdrantBackend)
    assert not isinstance(backend_for(SimpleVectorStore()), QdrantBackend)


def test_a_store_that_is_given_only_an_async_client_makes_no_sync_one(store):
    aclient = AsyncQdrantClient(":memory:")
    assert has_only_async_client(QdrantVectorStore("passages", aclient=aclient))
    assert not has_only_async_client(QdrantVectorStore("passages", store.client, aclient))
    assert not has_only_async_client(SimpleVectorStore())


def test_a_store_records_that_it_made_its_collection_or_found_it_at_the_start(store):
    assert not has_seen_its_collection(store)
    store.add([point("a")])
    assert has_seen_its_collection(store)
    assert has_seen_its_collection(QdrantVectorStore("passages", client=store.client))


def test_a_store_builds_the_filter_of_a_query_in_a_method_of_its_own(store):
    store.add([point("a"), point("b"), point("c")])
    filters = MetadataFilters(filters=[where(tenant="a"), where(tenant="b")], condition="not")
    scrolled, _ = store.client.scroll("passages", qdrant_filter(store, filters))
    queried = store.query(VectorStoreQuery([1.0, 0.0], similarity_top_k=3, filters=filters))
    assert [each.id for each in scrolled] == ids(queried.nodes) == [uuid_for("c")]


def test_a_local_client_records_whether_it_has_a_folder(tmp_path, server_client):
    assert is_in_memory(QdrantClient(":memory:"))
    assert not is_in_memory(server_client)
    with closing(QdrantClient(path=str(tmp_path))) as on_disk:
        assert not is_in_memory(on_disk)


def test_a_local_client_is_known_by_the_class_that_it_wraps_and_can_key_a_lock(server_client):
    first, second = QdrantClient(":memory:"), QdrantClient(":memory:")
    assert client_lock(first) is client_lock(first)
    assert client_lock(first) is not client_lock(second)
    assert isinstance(client_lock(server_client), nullcontext)


def test_a_copy_of_a_store_parses_points_in_a_method_that_can_be_replaced(store):
    store.add([point("a")])
    with working_copy(store, lambda points: [each.payload["tenant"] for each in points]) as view:
        assert view.query(VectorStoreQuery([1.0, 0.0])) == ["a"]
    assert store.query(VectorStoreQuery([1.0, 0.0])).ids == [uuid_for("a")]


async def test_the_blocking_methods_of_a_copy_use_its_client_and_what_it_learns_is_kept():
    store = QdrantVectorStore("passages", aclient=AsyncQdrantClient(":memory:"))
    with working_copy(store, store.parse_to_query_result) as view:
        view.add([point("a")])
    assert store.client is None
    assert has_seen_its_collection(store)
    assert (await store.aquery(VectorStoreQuery([1.0, 0.0]))).ids == [uuid_for("a")]


def test_a_client_keeps_the_options_that_make_it_again(server_client, monkeypatch):
    assert usable_client(server_client) is server_client
    monkeypatch.setattr("os.getpid", lambda: -1)
    again = usable_client(server_client)
    assert again is not server_client
    assert again is usable_client(server_client)
    assert again.init_options == server_client.init_options
