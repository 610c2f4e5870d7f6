"""Another writer deletes a point between our reading it and our writing to it."""

import pytest
from qdrant_client import models

from llama_index_hybrid_rerank.errors import StoreError
from tests.stores.remote.qdrant.common import (
    delete_point,
    names,
    open_store,
    passage,
    scores,
    share,
    write_dense,
)

OLD = [passage(name) for name in "abcd"]
LONG = passage("long", "pump in a much longer passage that moves the average length")


@pytest.fixture
def before(anywhere, monkeypatch):
    """Runs one action before each of the next calls of a client's method."""

    def arrange(method, *actions):
        original, waiting = getattr(anywhere[0], method), list(actions)

        def interrupted(*arguments, **options):
            if waiting:
                waiting.pop(0)()
            return original(*arguments, **options)

        monkeypatch.setattr(anywhere[0], method, interrupted)
        return waiting

    return arrange


def deleting(place, doomed):
    return [lambda name=name: delete_point(place, name) for name in doomed]


@pytest.mark.parametrize("doomed", ["b", "bc", "abcd"])
@pytest.mark.parametrize("shared", [False, True])
def test_deletes_while_an_add_rewrites_the_weights(anywhere, before, shared, doomed):
    if shared:
        share(anywhere)
        write_dense(anywhere, [*OLD, LONG])
    store = open_store(anywhere)
    store.add(OLD)
    waiting = before("update_vectors", *deleting(anywhere, doomed))
    store.add([LONG])
    assert not waiting
    assert names(store.search("pump", top_k=9)) == sorted({*"abcd", "long"} - {*doomed})
    raced = scores(store)
    store.rebuild()
    assert raced == pytest.approx(scores(store))


def test_a_delete_while_another_delete_rewrites_the_weights(anywhere, before):
    store = open_store(anywhere)
    store.add([*OLD, LONG])
    before("update_vectors", *deleting(anywhere, "b"))
    store.delete("long")
    assert names(store.search("pump", top_k=9)) == ["a", "c", "d"]


@pytest.mark.parametrize("write", ["add", "backfill", "rebuild"])
def test_a_shared_point_is_deleted_before_we_attach_to_it(anywhere, before, write):
    share(anywhere)
    write_dense(anywhere, OLD)
    store = open_store(anywhere)
    if write == "rebuild":
        store.backfill()
    waiting = before("batch_update_points", *deleting(anywhere, "bc"))
    result = store.add(OLD) if write == "add" else getattr(store, write)()
    assert not waiting
    assert names(store.search("pump", top_k=9)) == names(store.iter_nodes()) == ["a", "d"]
    assert write != "backfill" or result == 2


def test_a_shared_point_is_deleted_between_its_vector_and_its_payload(engine, monkeypatch):
    share(engine)
    write_dense(engine, OLD)
    store, update = open_store(engine), engine[0].update_vectors

    def then_delete(*arguments):
        update(*arguments)
        delete_point(engine, "a")

    monkeypatch.setattr(engine[0], "update_vectors", then_delete)
    store.add(OLD)
    assert names(store.iter_nodes()) == ["b", "c", "d"]


def test_a_point_is_deleted_and_is_back_before_we_look_for_it(anywhere, before):
    store = open_store(anywhere)
    store.add(OLD)
    [point] = anywhere[0].retrieve(anywhere[1], [OLD[0].node_id], with_payload=True)
    back = models.PointStruct(id=point.id, vector={}, payload=point.payload)
    before("update_vectors", *deleting(anywhere, "a"))
    waiting = before("retrieve", lambda: anywhere[0].upsert(anywhere[1], [back]))
    store.add([LONG])
    assert not waiting
    assert store.count() == 5


@pytest.mark.parametrize("reason", ["No space left on device", "No point with id 1 found"])
def test_a_failure_that_no_delete_explains_is_raised(anywhere, monkeypatch, reason):
    store = open_store(anywhere)
    store.add(OLD)

    def refuse(**_):
        raise OSError(reason)

    monkeypatch.setattr(anywhere[0], "update_vectors", refuse)
    with pytest.raises(StoreError, match=reason):
        store.add([LONG])
