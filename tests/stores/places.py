"""A fresh place for each kind of lexical store, which can be opened any number of times."""

import os
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from llama_index.core import VectorStoreIndex

from llama_index_hybrid_rerank import (
    BM25Store,
    OpenSearchBM25Store,
    PostgresBM25Store,
    QdrantBM25Store,
)
from llama_index_hybrid_rerank.index.following import FollowingStore
from llama_index_hybrid_rerank.index.view import IndexView
from tests.helpers import ids
from tests.servers import server_url

# One test says that no Qdrant server was given, so that a hundred skips do not hide other ones.
QDRANT_KINDS = ["qdrant-local"] + ["qdrant-server"] * bool(os.getenv("HYBRID_RERANK_TEST_QDRANT"))
KINDS = ["embedded", *QDRANT_KINDS, "opensearch", "postgres"]


def fresh_name():
    return f"test_{uuid.uuid4().hex}"


@contextmanager
def qdrant_collection(kind="qdrant-local"):
    from qdrant_client import QdrantClient

    local = kind == "qdrant-local"
    client = QdrantClient(":memory:") if local else QdrantClient(server_url("qdrant"), timeout=60)
    name = fresh_name()
    try:
        yield client, name
    finally:
        client.delete_collection(name)
        client.close()


@contextmanager
def opensearch_index():
    from opensearchpy import OpenSearch

    client, name = OpenSearch(server_url("opensearch"), timeout=120), fresh_name()
    try:
        yield client, name
    finally:
        client.indices.delete(index=name, ignore_unavailable=True)
        client.close()


def run_sql(statement, parameters=None):
    """The rows of a statement, run and committed on a connection of its own."""
    import psycopg2

    with closing(psycopg2.connect(server_url("postgres"))) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def postgres_schema():
    """The server's URL, and the name of a schema that does not exist yet."""
    url, name = server_url("postgres"), fresh_name()
    try:
        yield url, name
    finally:
        run_sql(f"DROP SCHEMA IF EXISTS {name} CASCADE")


class WrittenThroughIndex(FollowingStore):
    """Writes go to the index alone, as an application's do, and every read must show them.

    `ledger` checks a write's arguments, and tells which nodes a delete takes.
    """

    writing = threading.Lock()  # an index takes one writer at a time

    def __init__(self, index, ledger, path, **options):
        super().__init__(IndexView(index), BM25Store(path, **options), owned=False)
        self.index, self.ledger = index, ledger

    def add(self, nodes):
        with self.writing:
            node_ids = self.ledger.add(nodes)
            self.index.insert_nodes([n.model_copy(update={"embedding": [1.0]}) for n in nodes])
        return node_ids

    def delete(self, ref_doc_id):
        self._delete_as(self.ledger.delete, ref_doc_id)

    def delete_nodes(self, node_ids=None, filters=None):
        self._delete_as(self.ledger.delete_nodes, node_ids, filters)

    def clear(self):
        self._delete_as(self.ledger.clear)

    def _delete_as(self, delete, *arguments):
        before = set(ids(self.ledger.iter_nodes()))
        delete(*arguments)
        if deleted := before - set(ids(self.ledger.iter_nodes())):
            self.index.delete_nodes(list(deleted))


@contextmanager
def store_opener(kind, folder):
    """A function from options to a store. Every store that it opens has the same data."""
    with ExitStack() as stack:
        if kind == "embedded":
            make = partial(BM25Store, folder / "bm25.db")
        elif kind == "following":
            make = partial(
                WrittenThroughIndex, VectorStoreIndex([]), BM25Store(), folder / "bm25.db"
            )
        elif kind == "opensearch":
            client, name = stack.enter_context(opensearch_index())
            make = partial(OpenSearchBM25Store, client=client, index_name=name)
        elif kind == "postgres":
            url, name = stack.enter_context(postgres_schema())
            make = partial(PostgresBM25Store, url, schema_name=name)
        else:
            client, name = stack.enter_context(qdrant_collection(kind))
            make = partial(QdrantBM25Store, client=client, collection_name=name)
        yield lambda **options: stack.enter_context(make(**options))
