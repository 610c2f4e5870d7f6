"""Servers that are down, hang or answer in part, played by sockets on loopback."""

import json
import socket
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from llama_index.core import StorageContext, VectorStoreIndex
from opensearchpy import AsyncOpenSearch, OpenSearch
from qdrant_client import QdrantClient
from sqlalchemy import NullPool, create_engine, event, make_url

from llama_index_hybrid_rerank import (
    BM25Retriever,
    HybridFusionRetriever,
    HybridVectorStore,
    OpenSearchBM25Store,
    PostgresBM25Store,
    QdrantBM25Store,
    hybrid_query_engine,
    trace,
)
from llama_index_hybrid_rerank.errors import ConfigurationError, StageTimeoutError, StoreError
from tests.helpers import ids, node
from tests.servers import server_url
from tests.stores.places import fresh_name
from tests.stores.remote.test_format import FIXTURE


def qdrant(port, timeout=1):
    client = QdrantClient(f"http://127.0.0.1:{port}", timeout=timeout, check_compatibility=False)
    return QdrantBM25Store(client=client, collection_name="docs")


def opensearch(port, timeout=0.2):
    client = OpenSearch(f"http://127.0.0.1:{port}", timeout=timeout)
    return OpenSearchBM25Store(client=client, index_name="docs")


def postgres(port, timeout=2):
    url = f"postgresql://app:s3cret@127.0.0.1:{port}/rag?connect_timeout={timeout}"
    return PostgresBM25Store(url, table_name="docs")


@pytest.fixture
def server():
    """Refuses connections; after `listen()` it takes them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@contextmanager
def answering(reply):
    """A server that gives `reply(path)`, a status and JSON, to every request."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = reply(self.path)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = answer  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def fused(store, **options):
    dense = VectorStoreIndex([node("dense", "pump")]).as_retriever()
    return HybridFusionRetriever([BM25Retriever.from_defaults(store=store), dense], **options)


@pytest.mark.parametrize("connect", [qdrant, opensearch, postgres])
async def test_a_server_that_is_down_fails_with_the_cause_or_degrades(server, connect, caplog):
    store = connect(server.getsockname()[1])
    assert "will be checked on first use" in caplog.text
    name = "'public.bm25_store_docs'" if connect is postgres else "'docs'"
    for use in (store.count, store.clear, lambda: store.add([node("a", "pump")])):
        with pytest.raises(StoreError, match=rf"{name} did not answer.*refused") as caught:
            use()
        assert caught.value.__cause__ is not None
    with pytest.raises(StoreError, match="refused"):
        await fused(store).aretrieve("pump")
    with trace() as traced:
        assert ids(fused(store, on_error="degrade").retrieve("pump")) == ["dense"]
    assert "refused" in traced._repr_html_()


@pytest.mark.parametrize("connect", [qdrant, opensearch, postgres])
@pytest.mark.parametrize("wrapped", [False, True])
async def test_an_engine_that_degrades_is_built_while_the_server_is_down(server, connect, wrapped):
    store, index = connect(server.getsockname()[1]), VectorStoreIndex([node("dense", "pump")])
    if wrapped:
        storage = StorageContext.from_defaults(
            vector_store=HybridVectorStore(index.vector_store, store), docstore=index.docstore
        )
        index = VectorStoreIndex(index_struct=index.index_struct, storage_context=storage)
    options = {"store": store, "reranker": None, "language": "pt"}
    with pytest.raises(StoreError, match="refused"):
        hybrid_query_engine(index, **options)
    with closing(
        hybrid_query_engine(index, on_error="degrade", refresh_interval=9, **options)
    ) as e:
        assert ids(e.with_config(e.config).retrieve("pump ERR-4021")) == ["dense"]
        assert ids((await e.aquery("pump ERR-4021")).source_nodes) == ["dense"]


def test_bm25_is_filled_and_joins_in_when_its_server_comes_up(server):
    database = make_url(server_url("postgres"))
    real = create_engine(database.set(drivername="postgresql+psycopg2"), poolclass=NullPool)
    port, schema = [server.getsockname()[1]], fresh_name()
    event.listen(real, "do_connect", lambda *call: call[-1].update(port=port[-1]))
    store = PostgresBM25Store(real, schema_name=schema)
    index = VectorStoreIndex([node("a", "pumps")])
    engine = hybrid_query_engine(index, store=store, reranker=None, on_error="degrade")
    assert ids(engine.retrieve("pump")) == ["a"]
    port.append(database.port)
    try:
        assert ids(engine.retriever.retrievers[1].retrieve("pump")) == ["a"]
    finally:
        with real.begin() as connection:
            connection.exec_driver_sql(f"drop schema if exists {schema} cascade")


@pytest.mark.parametrize("connect", [qdrant, opensearch])
def test_a_server_that_hangs_fails_at_the_client_s_timeout(server, connect):
    store = connect(server.getsockname()[1])
    server.listen()
    with pytest.raises(StoreError, match=r"did not answer.*timed out"):
        store.search("pump", top_k=1)


def test_a_postgres_that_hangs_is_given_up_unasked_and_no_password_shows(server, caplog):
    server.listen()
    store = PostgresBM25Store(f"postgresql://app:s3cret@127.0.0.1:{server.getsockname()[1]}/rag")
    assert "timeout expired" in caplog.text
    assert "s3cret" not in caplog.text + repr(store) + repr(vars(store))


@pytest.mark.parametrize("connect", [qdrant, opensearch, postgres])
def test_the_retriever_s_timeout_cuts_a_longer_one_short(server, connect):
    store = connect(server.getsockname()[1], timeout=600)
    strict, lenient = fused(store, timeout=1), fused(store, timeout=1, on_error="degrade")
    server.listen()
    with pytest.raises(StageTimeoutError):
        strict.retrieve("pump")
    assert ids(lenient.retrieve("pump")) == ["dense"]


@pytest.mark.parametrize("connect", [qdrant, opensearch])
@pytest.mark.parametrize("status", [401, 404])
def test_a_wrong_key_or_address_is_no_empty_store(connect, status):
    with answering(lambda _: (status, {})) as port, pytest.raises(StoreError, match=str(status)):
        connect(port, timeout=60)


@pytest.mark.parametrize(
    "flaw",
    [
        {"timed_out": True},
        {"_shards": {"total": 2, "successful": 1, "failed": 0}},
        {"_shards": {"total": 2, "successful": 1, "failed": 1, "failures": [{"reason": "gone"}]}},
    ],
)
def test_a_partial_answer_with_status_200_is_an_error(flaw):
    mapping = {"docs": FIXTURE["opensearch"]["index"]}
    whole = {"_shards": {"total": 2, "successful": 2, "failed": 0}, "hits": {"hits": []}}
    with answering(lambda path: (200, mapping if "_mapping" in path else whole | flaw)) as port:
        store = opensearch(port, timeout=60)
        with pytest.raises(StoreError, match="discarded"):
            store.search("pump", top_k=1)


def test_opensearch_arguments_are_checked_before_any_request(server):
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    for name in ("", "docs*", "a,b", "_all", None):
        with pytest.raises(ConfigurationError, match="one index"):
            OpenSearchBM25Store(client=OpenSearch(url), index_name=name)
    with pytest.raises(ConfigurationError, match="synchronous"):
        OpenSearchBM25Store(client=AsyncOpenSearch(url), index_name="docs")
