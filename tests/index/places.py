"""Where the contract keeps its nodes: each kind of vector store, and its own API.

A place is only an address, so that another process can be handed one.
"""

import atexit
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.vector_stores import SimpleVectorStore

from llama_index_hybrid_rerank import HybridVectorStore
from llama_index_hybrid_rerank.support.io_loop import on_io_loop
from tests.helpers import HashEmbedding
from tests.servers import server_url
from tests.stores.places import fresh_name

DIMENSIONS = 64
# .ci/lowest.py installs none of the `dev` group. Anywhere else a missing store is a failure.
HAS_DEV_GROUP = os.environ.get("HYBRID_RERANK_TEST_LOWEST") != "1"


def embedded(nodes):
    model = HashEmbedding()
    return [n.model_copy(update={"embedding": model.get_text_embedding(n.text)}) for n in nodes]


class Place:
    # What the store can do. The contract asks nothing else of it.
    has_fields = True  # it keeps fields of its own, and filters on them
    has_text = True
    deletes = True
    has_sync_client = True
    second_process = True  # else a second store or index object in this process is the other host

    in_dev_group = False

    def __init__(self, folder):
        self.folder, self.name = Path(folder), fresh_name()

    def open(self):
        """A new vector store object over this place."""
        raise NotImplementedError

    def index(self, lexical=None, **options):
        """An index over what is there, through a `HybridVectorStore` if `lexical` is given."""
        return VectorStoreIndex.from_vector_store(_wrapped(self.open(), lexical), **options)

    def add(self, nodes):
        """As an ingestion job does, with nothing of ours."""
        self.open().add(embedded(nodes))

    def set_field(self, node_id, key, value):
        """By the store's own API, like the next two. None removes the field."""
        raise NotImplementedError

    def set_text(self, node_id, text):
        raise NotImplementedError

    def delete(self, node_id):
        raise NotImplementedError

    def elsewhere(self, method, *arguments):
        """Call one of these methods in another process, where the store allows one."""
        call = getattr(self, method)
        return in_another_process(call, *arguments) if self.second_process else call(*arguments)

    def restart(self):
        """Forget all that a process would lose."""

    def close(self):
        pass


def _wrapped(store, lexical):
    return store if lexical is None else HybridVectorStore(store, lexical)


def in_another_process(function, *arguments):
    return _other_process().submit(function, *arguments).result(timeout=120)


@cache
def _other_process():
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


@cache
def _port_of(program, command, folder_option):
    """Starts a server on loopback, which lasts as long as this process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    options = [folder_option, folder, "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(
        [Path(sys.executable).with_name(program), command, *options],
        cwd=folder,
        stdout=subprocess.DEVNULL,
    )
    atexit.register(lambda: (server.kill(), server.wait()))
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return port
        time.sleep(0.05)
    raise RuntimeError(f"{program} did not start")


class InMemory(Place):
    """A store without text, which lives in one process beside a docstore."""

    has_text = second_process = False

    def __init__(self, folder):
        super().__init__(folder)
        self.storage = StorageContext.from_defaults(vector_store=self.new())
        self.struct = VectorStoreIndex(
            [], storage_context=self.storage, embed_model=HashEmbedding()
        ).index_struct

    def open(self):
        return self.storage.vector_store

    def index(self, lexical=None, **options):
        storage = StorageContext.from_defaults(
            docstore=self.storage.docstore,
            index_store=self.storage.index_store,
            vector_store=_wrapped(self.open(), lexical),
        )
        return VectorStoreIndex(index_struct=self.struct, storage_context=storage, **options)

    def add(self, nodes):
        self.index(embed_model=HashEmbedding()).insert_nodes(embedded(nodes))

    def delete(self, node_id):
        self.open().delete_nodes([node_id])

    def restart(self):
        saved = str(self.folder / self.name)
        self.storage.persist(saved)
        store = type(self.open()).from_persist_dir(saved)
        self.storage = StorageContext.from_defaults(persist_dir=saved, vector_store=store)
        self.struct = self.storage.index_store.get_index_struct()


class Default(InMemory):
    def new(self):
        return SimpleVectorStore()

    def set_field(self, node_id, key, value):
        fields = self.open().data.metadata_dict
        fields[node_id] = _with(fields[node_id], key, value)


def _with(fields, key, value):
    others = {name: item for name, item in fields.items() if name != key}
    return others if value is None else {**others, key: value}


class Faiss(InMemory):
    has_fields = deletes = False
    in_dev_group = True

    def new(self):
        from faiss import IndexFlatL2
        from llama_index.vector_stores.faiss import FaissVectorStore

        return FaissVectorStore(IndexFlatL2(DIMENSIONS))


class FaissMap(InMemory):
    has_fields = False
    in_dev_group = True

    def new(self):
        from faiss import IndexFlatL2, IndexIDMap2
        from llama_index.vector_stores.faiss import FaissMapVectorStore

        return FaissMapVectorStore(IndexIDMap2(IndexFlatL2(DIMENSIONS)))


class Qdrant(Place):
    second_process = False  # local mode allows one client

    def __init__(self, folder):
        from qdrant_client import AsyncQdrantClient, QdrantClient

        super().__init__(folder)
        self.client = (QdrantClient if self.has_sync_client else AsyncQdrantClient)(":memory:")

    def open(self):
        from llama_index.vector_stores.qdrant import QdrantVectorStore

        given = {"client" if self.has_sync_client else "aclient": self.client}
        return QdrantVectorStore(self.name, **given)

    def set_field(self, node_id, key, value):
        if value is None:
            self._call("delete_payload", [key], [node_id])
        else:
            self._call("set_payload", {key: value}, [node_id])

    def set_text(self, node_id, text):
        (point,) = self._call("retrieve", [node_id])
        content = point.payload["_node_content"]
        node = {**json.loads(content), "text": text}
        self.set_field(node_id, "_node_content", json.dumps(node))

    def delete(self, node_id):
        self._call("delete", [node_id])

    def _call(self, method, *arguments):
        result = getattr(self.client, method)(self.name, *arguments)
        return result if self.has_sync_client else on_io_loop(result).result()


class AsyncQdrant(Qdrant):
    has_sync_client = False

    def add(self, nodes):
        on_io_loop(self.open().async_add(embedded(nodes))).result()


class Pgvector(Place):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = server_url("postgres")

    def open(self):
        from llama_index.vector_stores.postgres import PGVectorStore
        from sqlalchemy import NullPool

        urls = self._url("psycopg2"), self._url("asyncpg")
        unpooled = {"poolclass": NullPool}  # so that no store has to be closed
        return PGVectorStore(*urls, self.name, embed_dim=DIMENSIONS, create_engine_kwargs=unpooled)

    def set_field(self, node_id, key, value):
        added = json.dumps(_with({}, key, value))
        change = "metadata_ = (metadata_::jsonb - :key) || cast(:added as jsonb)"
        self._update(node_id, change, key=key, added=added)

    def set_text(self, node_id, text):
        self._update(node_id, "text = :text", text=text)

    def delete(self, node_id):
        self._run(f"delete from data_{self.name} where node_id = :id", id=node_id)

    def close(self):
        self._run(f"drop table if exists data_{self.name}")

    def _update(self, node_id, change, **values):
        self._run(f"update data_{self.name} set {change} where node_id = :id", id=node_id, **values)

    def _run(self, statement, **values):
        from sqlalchemy import NullPool, create_engine, text

        with create_engine(self._url("psycopg2"), poolclass=NullPool).begin() as connection:
            connection.execute(text(statement), values)

    def _url(self, driver):
        return f"postgresql+{driver}://{self.url.partition('://')[2]}"


class Chroma(Place):
    """On a `chroma run` server: an embedded client is not safe beside another process."""

    in_dev_group = True

    def __init__(self, folder):
        super().__init__(folder)
        self.port = _port_of("chroma", "run", "--path")

    def collection(self):
        # With the default 16 links, about one random graph in 75 leaves a node out of all reach.
        return _chroma_client(self.port).get_or_create_collection(
            self.name, metadata={"hnsw:M": 200}
        )

    def open(self):
        from llama_index.vector_stores.chroma import ChromaVectorStore

        store = ChromaVectorStore(self.collection())
        store.flat_metadata = False
        return store

    def set_field(self, node_id, key, value):
        self.collection().update(node_id, metadatas={key: value})

    def set_text(self, node_id, text):
        vector = HashEmbedding().get_text_embedding(text)  # or Chroma would fetch its own model
        self.collection().update(node_id, embeddings=vector, documents=text)

    def delete(self, node_id):
        self.collection().delete([node_id])


@cache
def _chroma_client(port):
    from chromadb import HttpClient

    return HttpClient("127.0.0.1", port)


class LanceDB(Place):
    in_dev_group = True

    def open(self, **options):
        from llama_index.vector_stores.lancedb import LanceDBVectorStore

        return LanceDBVectorStore(str(self.folder), self.name, flat_metadata=False, **options)

    def set_field(self, node_id, key, value):
        table = self.open().table
        rows = table.search().where(f"id = '{node_id}'").to_list()
        rows[0]["metadata"][key] = value
        table.merge_insert("id").when_matched_update_all().execute(rows)

    def set_text(self, node_id, text):
        self.open().table.update(f"id = '{node_id}'", {"text": text})

    def delete(self, node_id):
        self.open().table.delete(f"id = '{node_id}'")


class Milvus(Place):
    """On a `milvus-lite server`: a file can be opened by only one process."""

    in_dev_group = True

    def __init__(self, folder):
        super().__init__(folder)
        self.uri = f"http://127.0.0.1:{_port_of('milvus-lite', 'server', '--data-dir')}"

    def open(self, **options):
        from llama_index.vector_stores.milvus import MilvusVectorStore

        # The client pings every 10 s when idle, and this server hangs up on so many pings.
        quiet = {"grpc.keepalive_time_ms": 24 * 3600 * 1000}
        options = {"dim": DIMENSIONS, "similarity_metric": "L2", "grpc_options": quiet, **options}
        return MilvusVectorStore(
            self.uri, collection_name=self.name, use_async_client=False, **options
        )

    def set_field(self, node_id, key, value):
        client = self.open().client
        (row,) = client.get(self.name, [node_id])
        client.upsert(self.name, [{**row, key: value}])

    def set_text(self, node_id, text):
        self.set_field(node_id, "text", text)

    def delete(self, node_id):
        self.open().client.delete(self.name, [node_id])


PLACES = {
    "default": Default,
    "qdrant": Qdrant,
    "qdrant-async": AsyncQdrant,
    "pgvector": Pgvector,
    "chroma": Chroma,
    "lancedb": LanceDB,
    "milvus": Milvus,
    "faiss": Faiss,
    "faiss-map": FaissMap,
}


def kinds(**capabilities):
    """The names of the places that declare these capabilities."""
    return [
        name
        for name, place in PLACES.items()
        if HAS_DEV_GROUP or not place.in_dev_group
        if all(getattr(place, key) == value for key, value in capabilities.items())
    ]
