"""`HybridVectorStore` around `PGVectorStore`, on a real PostgreSQL."""

import copy
import pickle
from random import Random

import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
from llama_index.vector_stores.postgres import PGVectorStore
from sqlalchemy import create_engine, event, make_url, text

from llama_index_hybrid_rerank import (
    BM25Store,
    HybridVectorStore,
    PostgresBM25Store,
    hybrid_query_engine,
)
from llama_index_hybrid_rerank.errors import NotCopyableError
from llama_index_hybrid_rerank.filters.meaning import normalize_filters
from llama_index_hybrid_rerank.index.backends import backend_for
from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import HashEmbedding, ids, newer_pgvector, node, where
from tests.index.places import embedded
from tests.index.typed_filters import any_filters, only, typed_nodes
from tests.servers import server_url
from tests.stores.places import fresh_name

HNSW = {"hnsw_m": 8, "hnsw_ef_construction": 32, "hnsw_ef_search": 40}


class Table:
    def __init__(self):
        self.url, self.name = make_url(server_url("postgres")), fresh_name()
        self.engine = create_engine(self.url.set(drivername="postgresql+psycopg2"))
        self.stores = []

    def connect(self, **options):
        sync, async_ = (
            self.url.set(drivername=f"postgresql+{driver}").render_as_string(hide_password=False)
            for driver in ("psycopg2", "asyncpg")
        )
        self.stores.append(PGVectorStore(sync, async_, self.name, embed_dim=64, **options))
        return self.stores[-1]

    def texts(self):
        with self.engine.connect() as connection:
            return sorted(connection.scalars(text(f"select text from data_{self.name}")))

    def drop(self):
        for store in self.stores:
            if store.client is not None:
                store.client.dispose()
        with self.engine.begin() as connection:
            connection.execute(text(f"drop table if exists data_{self.name}"))
        self.engine.dispose()


@pytest.fixture
def table():
    table = Table()
    yield table
    table.drop()


def index_over(store, nodes=()):
    context = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex(list(nodes), storage_context=context)


def texts(index, question, mode="hybrid", **options):
    retriever = index.as_retriever(vector_store_query_mode=mode, similarity_top_k=5, **options)
    return [hit.text for hit in retriever.retrieve(question)]


def nearest(store, top_k, filters=None):
    embedding = HashEmbedding().get_query_embedding("common")
    query = VectorStoreQuery(query_embedding=embedding, similarity_top_k=top_k, filters=filters)
    return store.query(query).ids


async def test_from_insert_to_delete_to_restart(table, tmp_path):
    with BM25Store(tmp_path / "bm25.db", language="pt") as lexical:
        index = index_over(HybridVectorStore(table.connect(), lexical))
        index.insert(Document(id_="frota", text="Bomba ZX-450B", metadata={"tenant": "A"}))
        index.insert(Document(id_="rh", text="Rescisão do contrato", metadata={"tenant": "B"}))
        await index.ainsert(Document(id_="old", text="Multas antigas", metadata={"tenant": "A"}))
        assert texts(index, "zx450b")[0] == "Bomba ZX-450B"
        assert texts(index, "multa", "sparse") == ["Multas antigas"]
        index.delete_ref_doc("old")
        index.update_ref_doc(Document(id_="frota", text="Bomba XR-7000", metadata={"tenant": "A"}))

    with BM25Store(tmp_path / "bm25.db") as lexical:
        store = HybridVectorStore(table.connect(), lexical)
        index = VectorStoreIndex.from_vector_store(store)
        assert table.texts() == ["Bomba XR-7000", "Rescisão do contrato"]
        assert texts(index, "rescisoes", "sparse") == ["Rescisão do contrato"]
        assert texts(index, "multa zx450b", "sparse") == []
        engine = hybrid_query_engine(index, reranker=None).with_filters(where(None, tenant="A"))
        assert [hit.text for hit in await engine.aretrieve("rescisão")] == ["Bomba XR-7000"]
        store.delete_nodes(filters=where(tenant="A"))
        assert (table.texts(), lexical.count()) == (["Rescisão do contrato"], 1)
        store.clear()
        assert (table.texts(), lexical.count()) == ([], 0)


def test_adding_an_id_again_replaces_its_row(table):
    index = index_over(HybridVectorStore(table.connect(), BM25Store()), [node("a", "old", t="A")])
    index.insert_nodes([node("a", "newer", t="B"), node("a", "newest", t="B"), node("b", "other")])
    assert table.texts() == ["newest", "other"]
    assert texts(index, "old", "default", filters=where(t="A")) == []


def test_adopting_a_table_embeds_nothing_and_takes_each_node_s_newest_row(table, monkeypatch):
    plain = index_over(table.connect(), [node(f"n{n}", f"código X{n}Y") for n in range(520)])
    plain.insert_nodes([node("n0", "texto corrigido")])
    monkeypatch.setattr(HashEmbedding, "_get_text_embeddings", None)
    index, lexical = VectorStoreIndex.from_vector_store(table.connect()), BM25Store(language="pt")
    HybridVectorStore.adopt(index, lexical)
    assert lexical.count() == 520
    assert texts(index, "x519y", "sparse")[0] == "código X519Y"
    assert [each.text for each in lexical.get_nodes(["n0"])] == ["texto corrigido"]
    index.delete_nodes(["n0"])
    assert len(table.texts()) == lexical.count() == 519


@pytest.mark.parametrize("use_jsonb", [False, True])
def test_random_filters_mean_what_the_evaluator_says(table, use_jsonb):
    random = Random(3)
    nodes = [each for each in random_nodes(random, 120) if len(str(each.metadata)) < 5000][:40]
    store = HybridVectorStore(table.connect(use_jsonb=use_jsonb), BM25Store())
    index_over(store, nodes)
    backend = backend_for(store)
    exact = 0
    for _ in range(100):
        filters = random_filters(random)
        expected = passing_ids(nodes, filters)
        assert set(nearest(store, 100, filters)) == expected, filters
        in_sql = set(ids(backend.iter_nodes(normalize_filters(filters))))
        assert in_sql >= expected, filters
        exact += in_sql == expected
    assert exact > 85


def test_filter_text_stays_text(table):
    odd = ["d'Ávila", "x' or '1'='1", "100%", ":name", "São João"]
    store = HybridVectorStore(table.connect(), BM25Store())
    index_over(store, [node(each, "common", **{each: each}) for each in odd])
    assert [nearest(store, 5, where(**{each: each})) for each in odd] == [[each] for each in odd]
    assert nearest(store, 5, where(tenant="a\0b")) == []


def test_an_hnsw_index_gives_a_full_list(table):
    random = Random(4)
    words = [f"w{n}" for n in range(200)]
    nodes = [node(f"n{n}", "common " + " ".join(random.sample(words, 5)), n=n) for n in range(400)]
    far = node("far", "nothing alike", n=-1)
    # A table this small would otherwise be read whole.
    planner = {"connect_args": {"options": "-c enable_seqscan=off"}}
    dense = table.connect(hnsw_kwargs=dict(HNSW), create_engine_kwargs=planner)
    store = HybridVectorStore(dense, BM25Store())
    index_over(store, [*nodes, far])
    negative = MetadataFilters(filters=[MetadataFilter(key="n", operator="<", value=0)])
    assert len(nearest(dense, 100)) < 100
    assert nearest(dense, 5, negative) == []
    assert len(nearest(store, 100)) == 100
    assert nearest(store, 5, negative) == ["far"]


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_an_engine_refuses_to_be_copied_and_goes_on_working(table, duplicate):
    engine = hybrid_query_engine(index_over(table.connect(), [node("a", "fee")]), reranker=None)
    with pytest.raises(NotCopyableError, match="PGVectorStore cannot be pickled"):
        duplicate(engine)
    assert ids(engine.retrieve("fee")) == ["a"]


INDEXED = {"tenant": "text", "year": "int", "price": "float", "public": "boolean"}


@pytest.mark.parametrize("use_jsonb", [False, True])
@pytest.mark.parametrize("groups", ["text", newer_pgvector("text[]")])
def test_an_indexed_key_keeps_the_meaning_of_a_filter(table, use_jsonb, groups):
    random = Random(8)
    nodes = [n for n in typed_nodes(random, 80) if (n.metadata.get("year") or 0) < 2**31]
    keys = {*INDEXED.items(), ("groups", groups)}
    store = table.connect(indexed_metadata_keys=keys, use_jsonb=use_jsonb)
    store.add(embedded(nodes))
    backend = backend_for(store)
    for _ in range(150):
        filters = any_filters(random)
        query = VectorStoreQuery([1.0] * 64, 100, filters=filters)
        assert set(ids(backend.search(query, None))) == passing_ids(nodes, filters), filters


@pytest.mark.parametrize(
    "leaf", [("tenant", "==", "t7"), ("tenant", "in", ["t7", "t8"]), ("year", "<", 3)]
)
def test_a_filter_on_an_indexed_key_uses_the_index(table, leaf):
    store = table.connect(indexed_metadata_keys=set(INDEXED.items()))
    store.add(embedded([node(str(n), "pump", tenant=f"t{n}", year=n) for n in range(500)]))
    with table.engine.begin() as connection:
        connection.execute(text(f"analyze data_{table.name}"))
    plans = []

    @event.listens_for(store.client, "before_cursor_execute")
    def explain(connection, cursor, statement, values, *_):
        if "metadata_" in statement:
            cursor.execute(f"explain {statement}", values)
            plans.append(str(cursor.fetchall()))

    assert backend_for(store).search(VectorStoreQuery([1.0] * 64, 5, filters=only(leaf)), None)
    assert plans
    assert not [plan for plan in plans if "Seq Scan" in plan]


def test_a_node_is_checked_wherever_its_newest_row_is(table):
    store = table.connect()
    store.add(embedded([node("a", "first"), node("b", "other")]))
    backend = backend_for(store)

    def now():
        return {each.node_id: each.text for each in backend.fetch(["a", "b"])}

    assert now() == now() == {"a": "first", "b": "other"}
    store.add(embedded([node("a", "second")]))
    assert now() == {"a": "second", "b": "other"}
    with table.engine.begin() as connection:
        connection.execute(text(f"delete from data_{table.name} where text != 'first'"))
    assert now() == {"a": "first"}


def test_two_hosts_keep_dense_and_lexical_data_in_one_database(table):
    def host():
        lexical = PostgresBM25Store(table.engine, schema_name=table.name, language="pt")
        return index_over(HybridVectorStore(table.connect(), lexical))

    try:
        writer, reader = host(), hybrid_query_engine(host(), reranker=None)
        writer.insert_nodes([node("a", "multas ERR-4021", tenant="A"), node("b", "férias")])
        lexical = reader.with_filters(where(tenant="A")).retriever.retrievers[1]
        assert ids(lexical.retrieve("multa")) == ["a"]
        with table.engine.begin() as connection:
            moved = "metadata_ = jsonb_set(metadata_::jsonb, '{tenant}', '\"B\"')"
            connection.execute(text(f"update data_{table.name} set {moved}"))
        assert not lexical.retrieve("multa")
    finally:
        with table.engine.begin() as connection:
            connection.execute(text(f"drop schema if exists {table.name} cascade"))
