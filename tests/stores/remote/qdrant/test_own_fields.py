"""In a shared collection, Qdrant's own API changes a point's fields and nothing of ours."""

import uuid

import pytest
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank import Analyzer
from tests.helpers import ids, node, uuid_for, where
from tests.stores.remote.qdrant.common import (
    delete_point,
    fused,
    names,
    open_store,
    passage,
    scores,
    share,
    write_dense,
)

MOVED = uuid_for("moved")
NODES = [
    passage("moved", "pump pump", tenant="A"),
    passage("stays", "pump valve", tenant="A"),
    passage("other", "pump hose", tenant="B"),
]


@pytest.fixture
def store(anywhere):
    share(anywhere)
    write_dense(anywhere, NODES)
    store = open_store(anywhere)
    store.add(NODES)
    return store


def move(place, key=MOVED, **fields):
    place[0].set_payload(place[1], fields or {"tenant": "B"}, [key])


def seen_by(store, filters):
    found = names(store.search("pump", top_k=9, filters=filters))
    assert names(fused(store, filters)) == found
    return found


@pytest.mark.parametrize("tenant", ["B", None])
def test_the_old_tenant_loses_the_passage_at_once(anywhere, store, tenant):
    if tenant:
        move(anywhere)
    else:
        anywhere[0].delete_payload(anywhere[1], ["tenant"], [MOVED])
    theirs = where(tenant="A")
    assert seen_by(store, theirs) == ["stays"]
    assert names(store.search("pump", top_k=1, filters=theirs)) == ["stays"]
    assert names(fused(store, theirs, top_k=1)) == ["stays"]
    reads = (store.get_nodes([MOVED]), store.iter_nodes(), store.search("pump", top_k=9))
    for found in (*reads, fused(store)):
        [moved] = [each for each in found if each.node_id == MOVED]
        assert moved.metadata == ({"tenant": tenant} if tenant else {})


def test_a_field_that_the_node_never_had_is_filtered_on(anywhere, store):
    move(anywhere, status="withdrawn")
    live = MetadataFilters(filters=[MetadataFilter(key="status", operator="!=", value="withdrawn")])
    assert seen_by(store, live) == ["other", "stays"]


def test_a_delete_by_filter_goes_by_the_own_fields(anywhere, store):
    move(anywhere)
    store.delete_nodes([MOVED], where(tenant="A"))
    store.delete_nodes(filters=where(tenant="A"))
    store.delete_nodes(filters=where())
    assert names(store.iter_nodes()) == ["moved", "other"]
    store.delete_nodes(filters=where(tenant="B"))
    assert store.count() == 0


@pytest.mark.parametrize("write", ["backfill", "rebuild"])
def test_points_are_indexed_by_their_own_fields(anywhere, store, write):
    if write == "backfill":
        store.clear()
    move(anywhere)
    getattr(store, write)()
    assert seen_by(store, where(tenant="A")) == ["stays"]
    assert seen_by(store, where(tenant="B")) == ["moved", "other"]


@pytest.mark.parametrize("indexed_again", [False, True])
def test_a_moved_point_s_weights_are_rewritten_too(anywhere, store, indexed_again):
    move(anywhere)
    if indexed_again:
        store.add(store.get_nodes([MOVED]))
    long = passage("long", "pump " + "filler " * 40)
    write_dense(anywhere, [long])
    store.add([long])
    rewritten = scores(store)
    store.rebuild()
    assert rewritten == pytest.approx(scores(store), rel=0.05)


def test_outdated_reports_a_move_until_it_is_indexed(anywhere, store, monkeypatch):
    def outdated(nodes):
        with monkeypatch.context() as patch:
            patch.setattr(Analyzer, "__call__", None)
            return store.outdated(nodes)

    assert outdated(NODES) == outdated([]) == []
    move(anywhere, tenant="B", floor=3, wing="east")
    now = store.get_nodes(ids(NODES))
    assert outdated(now) == now[:1]
    store.add(now[:1])
    assert outdated(now) == []
    assert seen_by(store, where(tenant="B")) == ["moved", "other"]
    # Over gRPC a payload's keys come in no fixed order.
    reordered = now[0].model_copy(update={"metadata": dict(reversed(now[0].metadata.items()))})
    assert outdated([reordered]) == []


def test_outdated_reports_other_text_and_points_that_we_have_not_indexed(anywhere, store):
    rewritten, new = passage("stays", "compressor", tenant="A"), passage("new")
    assert store.outdated([NODES[0], rewritten]) == [rewritten]
    write_dense(anywhere, [rewritten, new])
    assert store.outdated([new, NODES[0], rewritten]) == [new, rewritten]


def test_outdated_leaves_out_a_point_deleted_since_it_was_listed(anywhere, store):
    delete_point(anywhere, "moved")
    assert store.outdated(NODES) == []
    strays = [passage("stray"), passage("another")]
    assert store.outdated(strays) == strays  # so that `add` tells of the wrong collection


def test_outdated_before_the_first_write_and_in_a_collection_of_our_own(anywhere):
    store = open_store(anywhere)
    assert store.outdated(NODES) == NODES
    store.add(NODES[:2])
    changed = passage("moved", "pump pump", tenant="B")
    assert store.outdated([changed, *NODES[1:]]) == [changed, NODES[2]]


def test_the_fused_search_does_not_read_a_whole_tenant_for_a_move(anywhere, store, monkeypatch):
    move(anywhere)
    monkeypatch.setattr(anywhere[0], "scroll", None)
    assert names(fused(store, where(tenant="A"), top_k=1)) == ["stays"]


def test_a_point_whose_payload_lost_our_key_is_not_held(anywhere, store):
    anywhere[0].delete_payload(anywhere[1], ["_hybrid_rerank", "_node_content"], [MOVED])
    assert seen_by(store, None) == ["other", "stays"]


@pytest.mark.parametrize("shared", [False, True])
def test_ids_are_listed_as_the_nodes_spell_them(anywhere, shared):
    fourth = uuid.UUID(int=1, version=4)
    node_ids = [str(fourth), uuid.UUID(int=2, version=4).hex, str(uuid.uuid5(fourth, "a"))]
    nodes = [node(node_id, "pump") for node_id in node_ids + ["plain", "7"] * (not shared)]
    store = open_store(anywhere)
    assert list(store.iter_ids()) == []
    if shared:
        share(anywhere)
        write_dense(anywhere, [*nodes, passage("dense alone")])
    store.add(nodes)
    assert sorted(store.iter_ids()) == sorted(ids(nodes))


def test_our_own_collection_lists_random_uuids_without_any_payload(anywhere, monkeypatch):
    nodes = [node(str(uuid.UUID(int=n, version=4)), "pump") for n in range(3)]
    store, scroll = open_store(anywhere), anywhere[0].scroll
    store.add(nodes)
    monkeypatch.setattr(anywhere[0], "retrieve", None)
    monkeypatch.setattr(anywhere[0], "scroll", lambda **a: scroll(**a | {"with_payload": False}))
    assert sorted(store.iter_ids()) == ids(nodes)
