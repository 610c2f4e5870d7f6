"""Many processes, one set of tables."""

import gc
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from sqlalchemy import event, make_url

from llama_index_hybrid_rerank import PostgresBM25Store
from llama_index_hybrid_rerank.errors import StoreError
from tests.helpers import ids, node, where
from tests.stores.places import run_sql
from tests.stores.remote.postgres.common import (
    assert_lists_hold_exactly_the_nodes,
    assert_scores_as_a_fresh_build,
    backends,
    dump,
    passage,
    words,
)

FORK = multiprocessing.get_context("fork")


def in_children(*works):
    children = [FORK.Process(target=work, daemon=True) for work in works]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
    assert [child.exitcode for child in children] == [0] * len(works)


def cut_connections(schema):
    """What a restart does to clients, done to this test's connections alone."""
    cut = backends(schema)
    assert cut
    run_sql("SELECT pg_terminate_backend(pid) FROM unnest(%s) AS pid", [list(cut)])
    while cut & backends(schema):
        time.sleep(0.01)


def before_statement(engine, holding, action):
    """Run `action` once, before the engine's first statement that holds the text."""
    waiting = [action]

    @event.listens_for(engine, "before_cursor_execute")
    def hook(connection, cursor, statement, *_):
        if holding in statement and waiting:
            waiting.pop()()

    return waiting


def test_processes_create_it_and_write_the_same_nodes_at_once(url, schema, open_store):
    start = FORK.Barrier(4)

    def work(seed):
        random = Random(seed)
        store = PostgresBM25Store(url, schema_name=schema)
        start.wait(60)
        for turn in range(8):
            same_for_all = Random(turn)
            nodes = [passage(same_for_all, number) for number in range(40)]
            store.add(random.sample(nodes, len(nodes)))
            store.search(words(random, 5), top_k=5, filters=where(half=1))
            store.delete_nodes([f"n{number}" for number in random.sample(range(40), 15)])
            store.add([passage(random, 100 + 10 * seed + turn), passage(random, turn)])
            if turn == seed:
                store.rebuild()

    in_children(*(lambda seed=seed: work(seed) for seed in range(4)))
    store = open_store()
    own = {f"n{100 + 10 * seed + turn}" for seed in range(4) for turn in range(8)}
    assert own <= set(store.iter_ids())
    assert_scores_as_a_fresh_build(store)
    assert_lists_hold_exactly_the_nodes(schema)


@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "SERIALIZABLE"])
def test_threads_share_one_connection_of_any_isolation_level(open_store, new_engine, isolation):
    options = {"isolation_level": isolation, "pool_size": 1, "max_overflow": 0}
    engines = [new_engine(**options) for _ in range(2)]
    stores = [open_store(engine) for engine in engines]

    def work(seed):
        stores[seed % 2].add([passage(Random(seed), number) for number in range(20)])
        stores[seed % 2].delete(f"d{seed % 7}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert_scores_as_a_fresh_build(stores[0])
    with engines[0].connect() as connection:
        assert connection.connection.dbapi_connection.autocommit == (isolation == "AUTOCOMMIT")


def test_adding_what_is_stored_writes_nothing(open_store, schema):
    nodes = [passage(Random(0), number) for number in range(10)]
    open_store().add(nodes)
    before = dump(schema)
    open_store().add(nodes)
    assert dump(schema) == before


@pytest.mark.parametrize("options", [{}, {"isolation_level": "AUTOCOMMIT"}])
def test_a_write_that_fails_at_its_end_changes_nothing(open_store, new_engine, schema, options):
    store = open_store(new_engine(**options))
    store.add([node("n1", "pump")])
    run_sql(f"ALTER TABLE {schema}.bm25_store_llamaindex ADD CHECK (nodes < 600)")
    before = dump(schema)
    with pytest.raises(StoreError, match="check constraint") as caught:
        store.add([node(f"n{number}", "confidential") for number in range(600)])
    assert dump(schema) == before
    assert len(str(caught.value.__cause__)) < 2000
    assert ids(store.search("pump", top_k=1)) == ["n1"]


def test_a_search_sees_one_snapshot(open_store, new_engine):
    engine, writer = new_engine(), open_store()
    writer.add([node("a", "pump valve"), node("b", "pump")])
    expected = writer.search("pump", top_k=5)
    waiting = before_statement(engine, "AS score", writer.clear)
    assert open_store(engine).search("pump", top_k=5) == expected
    assert (waiting, writer.count()) == ([], 0)


def test_a_search_neither_waits_for_a_write_nor_sees_part_of_it(open_store, new_engine):
    engine, reader, seen = new_engine(), open_store(), []
    reader.add([node("a", "pump")])
    before_statement(engine, "WITH added", lambda: seen.extend(reader.search("pump", top_k=5)))
    open_store(engine).add([node("a", "valve"), node("b", "pump")])
    assert (ids(seen), ids(reader.search("pump", top_k=5))) == (["a"], ["b"])


@pytest.mark.parametrize("own_engine", [False, True])
def test_connections_that_a_restart_cut_are_replaced(
    open_store, new_engine, url, schema, own_engine
):
    store = open_store(new_engine() if own_engine else url)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: store.add([node(name, "pump")]), "abcd"))
    cut_connections(schema)
    assert len(store.search("pump", top_k=5)) == 4
    cut_connections(schema)
    store.delete_nodes(["a"])
    assert store.count() == 3


def test_a_write_that_is_cut_half_way_is_done_once(open_store, new_engine, schema):
    engine = new_engine()
    waiting = before_statement(engine, "WITH added", lambda: cut_connections(schema))
    store = open_store(engine)
    store.add([passage(Random(number), number) for number in range(5)])
    assert (waiting, store.count()) == ([], 5)
    assert_scores_as_a_fresh_build(store)


@pytest.mark.parametrize("own_engine", [False, True])
def test_a_forked_child_has_connections_of_its_own(open_store, new_engine, url, schema, own_engine):
    store = open_store(new_engine() if own_engine else url)
    store.add([node("a", "pump")])
    parents = backends(schema)

    def write():
        store.add([node("b", "pump")])
        assert backends(schema) > parents

    in_children(write, store.close)
    assert ids(store.search("pump", top_k=5)) == ["a", "b"]
    assert parents <= backends(schema)


def test_a_fork_during_another_thread_s_write_leaves_it_whole(open_store, new_engine):
    engine, half_way, forked = new_engine(), threading.Event(), threading.Event()
    store = open_store(engine)
    store.add([node("a", "pump")])

    def read():
        gc.collect()
        assert ids(store.search("pump", top_k=5)) == ["a"]

    before_statement(engine, "WITH added", lambda: half_way.set() or forked.wait(120))
    writer = threading.Thread(target=store.add, args=([node("b", "pump")],))
    writer.start()
    try:
        assert half_way.wait(60)
        in_children(read)
    finally:
        forked.set()
        writer.join()
    assert ids(store.search("pump", top_k=5)) == ["a", "b"]
    assert_scores_as_a_fresh_build(store)


def test_nothing_is_left_in_the_session(open_store, new_engine):
    """A pooler in transaction mode hands the session to another client."""
    engine = new_engine(pool_size=1, max_overflow=0)

    def session():
        with engine.connect() as connection:
            return connection.exec_driver_sql(
                """
                SELECT pg_backend_pid(), pg_my_temp_schema(),
                    ARRAY(SELECT name || setting FROM pg_settings WHERE source = 'session'),
                    ARRAY(SELECT name FROM pg_prepared_statements),
                    ARRAY(SELECT name FROM pg_cursors),
                    ARRAY(SELECT objid FROM pg_locks WHERE pid = pg_backend_pid() AND objid > 0)
                """
            ).one()

    before = session()
    store = open_store(engine)
    store.add([node("a", "pump"), node("b", "pump")])
    store.search("pump", top_k=1)
    half_read = store.iter_nodes()
    next(half_read)
    assert session() == before


@pytest.fixture
def role_url(url, schema):
    run_sql(f"CREATE ROLE {schema} LOGIN PASSWORD 'test'")
    yield make_url(url).set(username=schema, password="test")
    run_sql(f"DROP OWNED BY {schema} CASCADE; DROP ROLE {schema}")


def test_a_role_that_can_only_read_searches(role_url, open_store, schema):
    open_store().add([node("a", "pump", tenant="A")])
    run_sql(f"GRANT USAGE ON SCHEMA {schema} TO {schema}")
    with pytest.raises(StoreError, match="permission denied"):
        open_store(role_url)
    run_sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {schema}")
    reader = open_store(role_url)
    assert ids(reader.search("pump", top_k=1, filters=where(tenant="A"))) == ["a"]
    assert (reader.count(), list(reader.iter_ids())) == (1, ["a"])
    with pytest.raises(StoreError, match="permission denied"):
        reader.add([node("b", "pump")])


def test_a_role_that_has_only_its_schema_creates_the_store(role_url, open_store, schema):
    run_sql(f"CREATE SCHEMA {schema} AUTHORIZATION {schema}")
    open_store(role_url).add([node("a", "pump")])
    assert open_store().count() == 1
