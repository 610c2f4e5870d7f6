"""In strict mode, Qdrant Cloud's default, a condition needs a payload index of its type."""

from random import Random

import pytest
from qdrant_client import models

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import PAYLOAD_INDEXES, TOKENS_PATH
from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import ids, where
from tests.stores.remote.qdrant.common import names, open_store, passage, share, write_dense


def test_every_filter_has_its_indexes(engine):
    random = Random(7)
    nodes, store = random_nodes(random, 20), open_store(engine)
    store.add(nodes)
    for _ in range(150):
        filters = random_filters(random)
        found = store.search("common", top_k=99, filters=filters)
        assert set(ids(found)) == passing_ids(nodes, filters), filters


@pytest.mark.parametrize("shared", [False, True])
def test_a_reader_never_meets_a_store_without_its_indexes(engine, monkeypatch, shared):
    nodes = [passage("a", tenant="A")]
    if shared:
        share(engine)
        write_dense(engine, nodes)
    create, seen = engine[0].create_payload_index, []

    def after_a_reader(**arguments):
        reader = open_store(engine)
        seen.append((reader.count(), reader.search("pump", top_k=1, filters=where(tenant="A"))))
        create(**arguments)

    monkeypatch.setattr(engine[0], "create_payload_index", after_a_reader)
    open_store(engine).add(nodes)
    assert seen == [(0, [])] * len(PAYLOAD_INDEXES)


@pytest.mark.parametrize("left", [{}, {TOKENS_PATH: models.PayloadSchemaType.TEXT}])
@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda store: store.add([passage("c")]), ["a", "b", "c"]),
        (lambda store: store.delete("a"), ["b"]),
        (lambda store: store.clear(), []),
        (lambda store: store.backfill(), ["a", "b"]),
    ],
)
def test_any_write_restores_lost_indexes_and_a_read_says_so(engine, left, write, expected):
    store = open_store(engine)
    store.add([passage("a"), passage("b")])
    engine[0].indexes = dict(left)
    with pytest.raises(StoreError, match=r"Index required.*backfill\(\)"):
        store.count()
    write(store)
    assert names(store.iter_nodes()) == expected
    assert engine[0].indexes == PAYLOAD_INDEXES
