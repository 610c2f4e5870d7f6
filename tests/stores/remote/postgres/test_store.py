import sys
import time
import traceback

import pytest
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.vector_stores.postgres import PGVectorStore
from sqlalchemy import create_engine, event, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from llama_index_hybrid_rerank import HybridVectorStore, PostgresBM25Store, hybrid_query_engine
from llama_index_hybrid_rerank.errors import ConfigurationError, MissingExtraError, StoreError
from llama_index_hybrid_rerank.stores.remote.postgres import tables
from llama_index_hybrid_rerank.stores.remote.server import ServerUnavailableError
from tests.helpers import ids, node, where
from tests.stores.places import run_sql
from tests.stores.remote.postgres.common import backends, dump

SECRET = "s3cret"


def shown(error):
    return "".join(traceback.format_exception(error))


def test_every_form_of_address_opens_the_same_store(open_store, new_engine, url):
    open_store().add([node("a", "pump")])
    rest = url.partition("://")[2]
    for given in (f"postgres://{rest}", f"postgresql+psycopg2://{rest}", make_url(url)):
        assert open_store(given).count() == 1
    assert open_store(new_engine(), table_name="LlamaIndex").count() == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda url: url.set(drivername="postgresql+asyncpg"), "not postgresql.asyncpg"),
        (lambda url: url.set(drivername="mysql"), "not mysql"),
        (lambda url: create_async_engine(url.set(drivername="postgresql+asyncpg")), "synchronous"),
        (lambda url: create_engine("sqlite://"), "not sqlite"),
        (lambda url: None, "not NoneType"),
        (lambda url: f"user=app password={SECRET}", "not a URL"),
        (lambda url: f"postgresql://app:{SECRET}/rag", "not a URL"),
        (lambda url: url.set(host=f"{SECRET}@{url.host}"), "%40"),
    ],
)
def test_another_kind_of_address_is_refused_without_its_password(url, change, message):
    with pytest.raises(ConfigurationError, match=message) as caught:
        PostgresBM25Store(change(make_url(url).set(password=SECRET)))
    assert SECRET not in shown(caught.value)


def test_a_wrong_database_is_an_error_at_once_and_no_outage(url, schema):
    wrong = make_url(url).set(database=schema, password=make_url(url).password or SECRET)
    with pytest.raises(StoreError, match="does not exist") as caught:
        PostgresBM25Store(wrong)
    assert not isinstance(caught.value, ServerUnavailableError)
    assert wrong.password not in shown(caught.value)


def test_a_missing_driver_names_the_extra(url, monkeypatch):
    with monkeypatch.context() as bare:
        bare.setitem(sys.modules, "psycopg2", None)
        with pytest.raises(MissingExtraError, match=r"psycopg2.*\[postgres\]"):
            PostgresBM25Store(url)


@pytest.mark.parametrize("option", ["table_name", "schema_name"])
@pytest.mark.parametrize("name", ["", 'a"b', "a.b", "a b", "a%", "a\n", "a\x00", "ç" * 32, None])
def test_a_name_that_is_not_plain_is_refused(url, option, name):
    with pytest.raises(ConfigurationError, match=f"^{option} must"):
        PostgresBM25Store(url, **{option: name})


def test_no_two_names_share_a_table(open_store):
    names = ["x" * 51 + "a", "x" * 51 + "b", "docs", "docs_nodes", "select", "my-ações", "1"]
    for name in names:
        open_store(table_name=name).add([node(name, "pump")])
    for name in names:
        assert ids(open_store(table_name=name).search("pump", top_k=5)) == [name]
    with pytest.raises(ConfigurationError, match="at most 52 bytes"):
        open_store(table_name="x" * 53)


@pytest.mark.parametrize("table", ["bm25_store_docs", "bm25_lists_docs"])
def test_somebody_else_s_table_is_refused_untouched(open_store, schema, table):
    early = open_store(table_name="docs")
    run_sql(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.{table} AS SELECT 1 AS nodes")
    before = dump(schema)
    for use in (lambda: open_store(table_name="docs"), lambda: early.add([node("a", "pump")])):
        with pytest.raises(ConfigurationError, match=f"{table}' exists but is not"):
            use()
    assert dump(schema) == before


def test_a_store_whose_tables_were_emptied_or_dropped_says_so(open_store, schema):
    store = open_store()
    store.add([node("a", "pump")])
    uses = (store.count, lambda: store.search("pump", top_k=1))
    run_sql(f"TRUNCATE {schema}.bm25_store_llamaindex")
    for use in (*uses, store.clear):
        with pytest.raises(StoreError, match="lost its row"):
            use()
    run_sql(f"DROP SCHEMA {schema} CASCADE")
    for use in uses:
        with pytest.raises(StoreError, match="does not exist"):
            use()
    store.add([node("b", "pump")])
    assert ids(store.search("pump", top_k=5)) == ["b"]


def test_close_ends_only_the_store_s_own_connections(open_store, new_engine, schema):
    borrowing = open_store(new_engine())
    callers = backends(schema)
    owning = open_store()
    assert backends(schema) > callers
    borrowing.close()
    owning.close()
    for _ in range(3000):  # a backend ends a moment after its client has left
        if backends(schema) <= callers:
            break
        time.sleep(0.01)
    assert backends(schema) == callers


@pytest.mark.parametrize("moment", ["connect", "checkout", "begin"])
def test_an_engine_s_hooks_may_run_queries(open_store, new_engine, moment):
    def hook(connection, *_):
        driver = connection.connection if moment == "begin" else connection
        driver.cursor().execute("SELECT set_config('search_path', 'elsewhere', false)")

    engine = new_engine()
    event.listen(engine, moment, hook)
    store = open_store(engine)
    store.add([node("a", "pump")])
    assert ids(store.search("pump", top_k=1)) == ["a"]


def test_ids_are_listed_in_pages_without_the_nodes(open_store, new_engine, monkeypatch):
    engine, statements = new_engine(), []
    store = open_store(engine)
    assert list(store.iter_ids()) == []
    node_ids = ["", "a\x00", "ação", "x" * 20_000, "e"]
    store.add([node(node_id, "pump") for node_id in node_ids])
    monkeypatch.setattr(tables, "_PAGE_IDS", 2)
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert list(store.iter_ids()) == node_ids
    assert not any("content" in statement for statement in statements)


def test_a_node_that_is_replaced_during_a_listing_is_listed_once(open_store, monkeypatch):
    store = open_store()
    store.add([node(name, "pump") for name in "abc"])
    monkeypatch.setattr(tables, "_PAGE_IDS", 1)
    listing = store.iter_ids()
    first = next(listing)
    store.add([node(name, "valve") for name in "cba"])
    assert [first, *listing] == ["a", "b", "c"]


def test_it_shares_a_table_name_and_an_engine_with_pgvector(open_store, new_engine, url, schema):
    engine = new_engine()
    unused = create_async_engine(make_url(url).set(drivername="postgresql+asyncpg"))
    dense = PGVectorStore(
        table_name="docs", schema_name=schema, embed_dim=64, engine=engine, async_engine=unused
    )
    both = HybridVectorStore(dense, open_store(engine, table_name="docs"))
    nodes = [node("a", "pump ZX-450B", tenant="A"), node("b", "pump ZX-450B", tenant="B")]
    index = VectorStoreIndex(nodes, storage_context=StorageContext.from_defaults(vector_store=both))
    retriever = hybrid_query_engine(index, reranker=None).with_filters(where(tenant="A")).retriever
    assert ids(retriever.retrieve("ZX-450B")) == ["a"]
    assert open_store(table_name="docs").count() == len(dense.get_nodes(["a", "b"])) == 2
