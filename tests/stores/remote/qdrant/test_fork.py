import threading
from contextlib import closing, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from qdrant_client import QdrantClient

from llama_index_hybrid_rerank.stores.remote.qdrant import connection
from tests.helpers import succeeds_in_a_child
from tests.stores.places import qdrant_collection
from tests.stores.remote.qdrant.common import names, open_store, passage

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("as_on_a_server", [False, True])
def test_a_child_writes_although_a_thread_of_its_parent_was_writing(monkeypatch, as_on_a_server):
    if as_on_a_server:  # where the weights have a lock of their own
        monkeypatch.setattr(connection, "client_lock", lambda _: nullcontext())
        monkeypatch.setattr(QdrantClient, "create_payload_index", lambda *_, **__: None)
    with qdrant_collection() as place:
        store, facet = open_store(place), place[0].facet
        measuring, forked = threading.Event(), threading.Event()

        def held(**arguments):
            if not measuring.is_set():
                measuring.set()
                forked.wait()
            return facet(**arguments)

        def write():
            store.add([passage("child")])
            assert names(store.iter_nodes()) == ["child"]

        monkeypatch.setattr(place[0], "facet", held)
        writer = threading.Thread(target=store.add, args=([passage("parent")],))
        writer.start()
        try:
            assert measuring.wait(60)
            assert succeeds_in_a_child(write)
        finally:
            forked.set()
            writer.join()


def test_a_child_has_its_own_socket_and_the_parent_keeps_its_own():
    """The server is a stand-in that has no collections."""
    ports = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            ports.append(self.client_address[1])
            body = b'{"status": {"error": "Collection `docs` does not exist"}}'
            self.send_response(404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        # Without `limits`, the client keeps no connection to this machine alive.
        client = QdrantClient(url, timeout=60, check_compatibility=False, limits=httpx.Limits())
        with closing(client):
            store = open_store((client, "docs"))
            assert succeeds_in_a_child(store.count)
            store.count()
        server.shutdown()
    before, in_the_child, after = ports
    assert before == after != in_the_child
