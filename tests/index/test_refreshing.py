"""`refresh_interval`: the thread's life, and what `Signals` says of it."""

import gc
import pickle
import threading
import time
from contextlib import closing

import pytest

from llama_index_hybrid_rerank import BM25Store, HybridFusionRetriever, Signals
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.backends.qdrant import QdrantBackend
from llama_index_hybrid_rerank.stores import text
from tests.helpers import succeeds_in_a_child, uuid_for
from tests.index.engines import bm25_of, engine_over, eventually, names, passage, writes_to_bm25
from tests.index.places import PLACES, Qdrant

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

OLD, NEW = passage("old", "pump"), passage("new", "gasket ZX-450B")


@pytest.fixture
def place(request, tmp_path):
    with closing(PLACES[getattr(request, "param", "qdrant")](tmp_path)) as place:
        place.add([OLD])
        yield place


@pytest.fixture
def engine(place):
    with closing(engine_over(place.index(), refresh_interval=0.02)) as engine:
        yield engine


def finds_the_new_one(engine):
    return names(bm25_of(engine).retrieve("ZX-450B")) == ["new"]


def refreshers():
    return [thread for thread in threading.enumerate() if thread.name == "hybrid-rerank-refresh"]


def test_views_share_one_thread_which_close_ends(place, engine):
    view = engine.with_config(engine.config).with_filters(None)
    assert len(refreshers()) == 1
    view.close()
    assert not refreshers()
    place.add([NEW])
    assert not finds_the_new_one(engine)
    assert not refreshers()
    assert names(engine.retrieve("pump"))[0] == "old"


def test_the_thread_ends_when_nobody_can_search_any_more(place):
    retriever = HybridFusionRetriever.from_index(place.index(), refresh_interval=0.02)
    assert refreshers()
    del retriever
    eventually(lambda: gc.collect() >= 0 and not refreshers())


def test_a_build_that_fails_leaves_no_thread(place):
    with pytest.raises(ConfigurationError) as kept:
        engine_over(place.index(), refresh_interval=0.02, min_score=0.5)
    assert not refreshers(), kept


def test_a_copy_refreshes_by_itself(engine):
    with closing(pickle.loads(pickle.dumps(engine))) as copy:
        engine.close()
        copy.index.insert_nodes([NEW])
        eventually(lambda: finds_the_new_one(copy))


@pytest.mark.parametrize("place", ["qdrant", "pgvector"], indirect=True)
def test_a_forked_child_goes_on_refreshing(place, engine):
    def in_the_child():
        place.add([NEW])
        eventually(lambda: finds_the_new_one(engine))

    engine.retrieve("pump")
    assert succeeds_in_a_child(in_the_child)
    assert names(engine.retrieve("pump"))[0] == "old"


def test_an_outage_is_told_once_shows_as_lag_and_is_made_up_for(place, engine, monkeypatch, caplog):
    attempts, alerts = [], []

    def down(_):
        attempts.append(1)
        raise ConnectionError("no route")

    with Signals(limits={"bm25_lag_seconds": 0.2}, on_alert=alerts.append) as signals:
        with monkeypatch.context() as outage:
            outage.setattr(QdrantBackend, "listing", down)
            eventually(lambda: attempts)
            place.add([NEW])
            eventually(lambda: len(attempts) > 2 and signals.snapshot().bm25_lag_seconds > 0.2)
            assert names(engine.retrieve("pump"))[0] == "old"
            assert [alert.signal for alert in alerts] == ["bm25_lag_seconds"]
        eventually(lambda: finds_the_new_one(engine))
        eventually(lambda: signals.snapshot().bm25_lag_seconds < 0.2)
        engine.close()
        assert signals.snapshot().bm25_lag_seconds is None
    assert (caplog.text.count("no route"), caplog.text.count("caught up again")) == (1, 1)


@pytest.mark.parametrize("wrapped", [False, True])
def test_queries_and_writes_do_not_wait_for_a_refresh(place, monkeypatch, wrapped):
    stuck, released, listing = threading.Event(), threading.Event(), QdrantBackend.listing

    def slow(backend):
        stuck.set()
        assert released.wait(60)
        return listing(backend)

    index = place.index(BM25Store() if wrapped else None)
    with closing(engine_over(index, refresh_interval=0.02)) as engine:
        monkeypatch.setattr(QdrantBackend, "listing", slow)
        assert stuck.wait(60)
        index.insert_nodes([NEW])
        place.set_field(OLD.node_id, "tenant", "B")
        assert bm25_of(engine).retrieve("pump")[0].metadata["tenant"] == "B"
        released.set()
        eventually(lambda: finds_the_new_one(engine))


def test_a_node_that_did_not_change_is_not_read_again(place, engine, monkeypatch):
    compared, _ = writes_to_bm25(monkeypatch)
    place.add([NEW])
    eventually(lambda: finds_the_new_one(engine))
    time.sleep(0.1)
    assert names(compared) == ["new"]


def test_a_store_of_the_users_loses_only_what_this_index_lost(place):
    store = BM25Store()
    store.add([OLD, passage("foreign", "pump")])
    with closing(engine_over(place.index(), store=store, refresh_interval=0.02)) as engine:
        place.add([NEW])
        eventually(lambda: finds_the_new_one(engine))
        place.delete(OLD.node_id)
        eventually(lambda: sorted(names(store.iter_nodes())) == ["foreign", "new"])


def test_a_wrong_collection_does_not_wipe_a_file(place, tmp_path):
    with BM25Store(tmp_path / "bm25.db") as lexical:
        engine_over(place.index(lexical))
    with BM25Store(tmp_path / "bm25.db") as lexical:
        assert engine_over(Qdrant(tmp_path).index(lexical)).retrieve("pump") == []
        assert lexical.count() == 1


@pytest.mark.parametrize("interval", [0, -1, "5", float("nan"), True])
def test_a_bad_interval_is_refused(place, interval):
    with pytest.raises(ConfigurationError, match="refresh_interval"):
        engine_over(place.index(), refresh_interval=interval)


@pytest.mark.parametrize("place", ["default", "qdrant"], indirect=True)
@pytest.mark.parametrize("early", [False, True])
def test_an_oversize_node_is_named_once_and_left_to_dense_search(place, monkeypatch, caplog, early):
    monkeypatch.setattr(text, "MAX_NODE_CHARS", 100)
    engine = None if early else engine_over(place.index())
    place.add([passage("huge", "valve " * 50), NEW])
    engine = engine or engine_over(place.index())
    for _ in range(2):
        engine.refresh()
        assert finds_the_new_one(engine)
        assert not bm25_of(engine).retrieve("valve")
        assert names(engine.retrieve("valve"))[0] == "huge"
    assert caplog.text.count(uuid_for("huge")) == 1


@pytest.mark.parametrize("place", ["default", "qdrant"], indirect=True)
def test_a_child_that_was_forked_during_a_write_can_write(place, tmp_path, monkeypatch):
    index, writing, forked = place.index(BM25Store()), threading.Event(), threading.Event()
    engine, add = engine_over(index), BM25Store.add

    def held(store, nodes):
        if not writing.is_set():
            writing.set()
            forked.wait(60)
        return add(store, nodes)

    def in_the_child():
        index.insert_nodes([NEW])
        assert finds_the_new_one(engine)

    monkeypatch.setattr(BM25Store, "add", held)
    writer = threading.Thread(target=index.insert_nodes, args=([passage("parent", "oil")],))
    writer.start()
    try:
        assert writing.wait(60)
        assert succeeds_in_a_child(in_the_child)
    finally:
        forked.set()
        writer.join()
