"""A lexical store that other indexes, hosts or threads write too loses nothing to an engine."""

import threading
from contextlib import closing

import pytest

from llama_index_hybrid_rerank import BM25Store, PostgresBM25Store
from llama_index_hybrid_rerank.index import late_start, mirror
from llama_index_hybrid_rerank.stores.remote.server import ServerUnavailableError
from tests.helpers import where
from tests.index.engines import bm25_of, engine_over, eventually, names, passage, writes_to_bm25
from tests.index.places import PLACES, Default, Pgvector, Qdrant, embedded

PUMP, VALVE = passage("pump", "pump"), passage("valve", "pump valve")


@pytest.mark.parametrize("kind", ["default", "qdrant"])
def test_building_an_engine_spares_the_nodes_of_another_index(tmp_path, kind):
    with BM25Store(tmp_path / "bm25.db") as lexical:
        first, second = (PLACES[kind](tmp_path).index(lexical) for _ in range(2))
        first.insert_nodes([PUMP])
        second.insert_nodes([VALVE])
        engines = [engine_over(first), engine_over(second)]
        assert [names(bm25_of(each).retrieve("pump")) for each in engines] == [["pump"], ["valve"]]


def test_a_restart_deletes_what_the_store_lost_unless_it_lost_everything(tmp_path):
    place = Qdrant(tmp_path)
    place.add([PUMP, VALVE])

    def restarted():
        with BM25Store(tmp_path / "bm25.db") as lexical:
            engine_over(place.index(lexical))
            return sorted(names(lexical.iter_nodes()))

    assert restarted() == ["pump", "valve"]
    place.delete(PUMP.node_id)
    assert restarted() == ["valve"]
    place.client.delete_collection(place.name)
    assert restarted() == ["valve"]


def test_a_refresh_does_not_undo_an_upsert_that_only_bm25_has_the_text_of(tmp_path, monkeypatch):
    index = Default(tmp_path).index(lexical := BM25Store())
    engine, wrapper, outdated = engine_over(index), index.vector_store, BM25Store.outdated
    wrapper.add(embedded([passage("a", "old words")]))
    upsert = threading.Thread(target=wrapper.add, args=(embedded([passage("a", "new words")]),))

    def in_between(store, nodes):
        upsert.start()
        upsert.join(0.3)
        return outdated(store, nodes)

    monkeypatch.setattr(BM25Store, "outdated", in_between)
    engine.refresh()
    upsert.join()
    assert [each.text for each in lexical.iter_nodes()] == ["new words"]


def test_an_upsert_that_passes_the_docstore_by_is_searched(tmp_path):
    place = Default(tmp_path)
    place.add([PUMP])
    engine = engine_over(index := place.index(BM25Store()))
    index.vector_store.add(embedded([passage("pump", "zebra")]))
    for _ in range(2):
        assert [hit.text for hit in bm25_of(engine).retrieve("zebra")] == ["zebra"]
        engine.refresh()
    place.add([passage("pump", "withdrawn")])
    assert not bm25_of(engine).retrieve("zebra")


def test_a_move_that_is_undone_leaves_a_shared_store_right(tmp_path):
    with (
        closing(Pgvector(tmp_path)) as database,
        PostgresBM25Store(database.url, schema_name=database.name) as shared,
    ):
        place = Qdrant(tmp_path)
        place.add([PUMP])
        first, second = (
            engine_over(place.index(), store=shared, filters=where(tenant="A")) for _ in range(2)
        )
        place.set_field(PUMP.node_id, "tenant", "B")
        assert not second.retrieve("pump")
        place.set_field(PUMP.node_id, "tenant", "A")
        first.refresh()
        assert names(bm25_of(first).retrieve("pump")) == ["pump"]
        database._run(f"drop schema {database.name} cascade")


def test_beside_a_refresher_a_query_writes_nothing(tmp_path, monkeypatch):
    place = Qdrant(tmp_path)
    place.add([PUMP])
    with closing(engine_over(place.index(), refresh_interval=3600)) as engine:
        _, added = writes_to_bm25(monkeypatch)
        place.set_text(PUMP.node_id, "withdrawn")
        assert not bm25_of(engine).retrieve("pump")
        assert not added


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_fill_that_an_outage_cut_is_finished_beside_the_queries(tmp_path, monkeypatch, wrapped):
    calls, released = [], threading.Event()

    class Flaky(BM25Store):
        def add(self, nodes):
            calls.append(1)
            if len(calls) == 2:
                raise ServerUnavailableError("down")
            assert len(calls) == 1 or released.wait(60)
            return super().add(nodes)

    monkeypatch.setattr(mirror, "_BATCH_SIZE", 1)
    monkeypatch.setattr(late_start, "PATIENCE_SECONDS", 0.01)
    place, lexical = Qdrant(tmp_path), Flaky()
    place.add([PUMP, VALVE])
    index = place.index(lexical if wrapped else None)
    engine = engine_over(index, store=lexical, on_error="degrade")
    assert engine.query("pump").metadata["degraded"]
    released.set()
    eventually(lambda: not engine.query("pump").metadata.get("degraded"))
    assert lexical.count() == 2
