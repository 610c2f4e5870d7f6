import gc
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from zlib import crc32

import pytest
from llama_index.core.vector_stores import MetadataFilters

from llama_index_hybrid_rerank import Analyzer, BM25Store
from llama_index_hybrid_rerank.bm25 import merging
from llama_index_hybrid_rerank.errors import ConfigurationError, FilterError, InputError, StoreError
from llama_index_hybrid_rerank.stores.text import MAX_NODE_CHARS, MAX_QUERY_CHARS
from tests.helpers import ids, node, where
from tests.stores.embedded.common import fresh, scores, stored_ids

WORDS = ["fleet", "fine", "tyre", "route", "cargo", "depot", "driver", "toll", "diesel", "axle"]


@pytest.mark.parametrize(("seed", "method"), [(0, "lucene"), (1, "lucene"), (2, "okapi")])
def test_any_sequence_of_writes_scores_as_a_fresh_build(new_store, seed, method, monkeypatch):
    monkeypatch.setattr(merging, "TINY_SIZE", 0)
    rng, store, truth = random.Random(seed), new_store(method=method), {}
    for _ in range(80):
        keys = [f"n{rng.randrange(120)}" for _ in range(rng.choice([1, 2, 5, 40]))]
        document, tenant, action = f"doc{rng.randrange(15)}", rng.randrange(8), rng.random()
        gone = []
        if action < 0.55:
            batch = [
                node(
                    key,
                    " ".join(rng.choices(WORDS, k=rng.randrange(9))),
                    document=f"doc{rng.randrange(15)}",
                    tenant=rng.randrange(8),
                )
                for key in keys
            ]
            assert store.add(batch) == keys
            truth |= {item.node_id: item for item in batch}
        elif action < 0.65:
            store.delete(document)
            gone = [key for key, item in truth.items() if item.ref_doc_id == document]
        elif action < 0.75:
            store.delete_nodes(gone := keys)
        elif action < 0.9:
            chosen = rng.choice([keys, None])
            store.delete_nodes(chosen, where(tenant=tenant))
            gone = [k for k, n in truth.items() if n.metadata["tenant"] == tenant]
            gone = [key for key in gone if chosen is None or key in chosen]
        elif action < 0.92:
            store.clear()
            gone = list(truth)
        elif store.path:
            store.close()
            store = new_store()
        truth = {key: item for key, item in truth.items() if key not in gone}
        question = (" ".join(rng.sample(WORDS, 3)), 8, rng.choice([None, where(tenant=tenant)]))
        assert scores(store, *question) == scores(fresh(truth.values(), method=method), *question)
        assert store.count() == len(truth)
    assert stored_ids(store) == sorted(truth)


@pytest.mark.parametrize("query", ["zebra", "the of and", "", "  \n", "?!"])
def test_nothing_pads_the_results(store, query):
    assert scores(store, "fleet") == []
    store.add([node("a", "the fleet"), node("blank", ""), node("space", " ")])
    assert scores(store, query) == []
    assert ids(store.search("fleet", top_k=10**12)) == ["a"]


def test_an_empty_store_is_truthy(store):
    assert store


def test_the_last_of_a_repeated_id_wins(store):
    store.add([node("a", "old"), node("a", "new")])
    assert (store.count(), scores(store, "old")) == (1, [])


def test_deleting_with_no_condition_deletes_nothing(store):
    store.add([node("a", "fleet", tenant="A")])
    store.delete_nodes()
    store.delete_nodes([], where(tenant="A"))
    store.delete_nodes(filters=MetadataFilters(filters=[]))
    store.delete_nodes(["unknown"])
    store.delete("")
    assert store.count() == 1


def test_documents_whose_checksums_collide_are_told_apart(store):
    assert crc32(b"plumless") == crc32(b"buckeroo")
    store.add([node("a", "x", document="plumless"), node("b", "x", document="buckeroo")])
    store.delete("plumless")
    assert stored_ids(store) == ["b"]


def test_nodes_come_in_the_order_asked(store):
    store.add([node(f"n{number}", "fleet") for number in range(1200)])
    wanted = [f"n{number}" for number in range(1199, -1, -1)]
    assert ids(store.get_nodes(["unknown", *wanted])) == wanted


def test_iterating_sees_one_moment_and_allows_writes(store):
    store.add([node(f"n{number}", "fleet") for number in range(1200)])
    nodes = store.iter_nodes()
    next(nodes)
    store.clear()
    assert len(list(nodes)) == 1199


def test_metadata_values_are_searched_but_not_keys_or_paths(new_store):
    store = new_store(language="pt")
    menu = node("menu", "feijoada", file_path="/srv/contratos/menu.txt", autor="Joana")
    store.add([menu, node("real", "contrato de frete")])
    assert ids(store.search("contrato", top_k=5)) == ["real"]
    assert ids(store.search("joana", top_k=5)) == ["menu"]
    assert scores(store, "file_path autor") == []


def test_metadata_keys_picks_what_is_searched(new_store):
    store = new_store(metadata_keys=["title"])
    store.add([node("a", "text", title="diesel", author="axle")])
    assert (len(scores(store, "diesel")), scores(store, "axle")) == (1, [])


@pytest.mark.parametrize(
    "bad", ["text", node("big", "x" * (MAX_NODE_CHARS + 1)), node("odd", "x", lock=object())]
)
def test_one_bad_node_refuses_the_whole_batch(store, bad):
    store.add([node("a", "old")])
    with pytest.raises(InputError):
        store.add([node("a", "new"), bad])
    assert [item.text for item in store.iter_nodes()] == ["old"]


def test_bad_arguments_are_refused(store):
    for error, call in [
        (InputError, lambda: store.add(node("a", "x"))),
        (InputError, lambda: store.delete_nodes("abc")),
        (InputError, lambda: store.delete(None)),
        (InputError, lambda: store.search_terms("fleet", top_k=1)),
        (InputError, lambda: store.search("x" * (MAX_QUERY_CHARS + 1), top_k=1)),
        (ConfigurationError, lambda: store.search("x", top_k=0)),
        (FilterError, lambda: store.search("", top_k=1, filters={"tenant": "A"})),
    ]:
        with pytest.raises(error):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {"language": "klingon"},
        {"language": "pt", "analyzer": Analyzer("en")},
        {"analyzer": str.split},
        {"k1": -1},
        {"method": "atire"},
        {"metadata_keys": "title"},
    ],
)
def test_bad_settings_create_nothing(tmp_path, options):
    with pytest.raises(ConfigurationError):
        BM25Store(tmp_path / "store.db", **options)
    assert not list(tmp_path.iterdir())


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StoreError, match="closed"):
        store.search("fleet", top_k=1)
    with pytest.raises(StoreError, match="closed"):
        store.add([node("a", "fleet")])


def test_readers_see_whole_batches_of_their_own_tenant_while_threads_write(store):
    def batch(tenant, version):
        return [node(f"{tenant}{n}", "fleet", tenant=tenant, version=version) for n in range(10)]

    def write(tenant):
        for version in range(1, 30):
            store.add(batch(tenant, version))

    def read(tenant):
        versions = []
        while not versions or not done.is_set():
            hits = store.search("fleet", top_k=50, filters=where(tenant=tenant))
            assert ids(hits) == ids(batch(tenant, 0))
            (version,) = {hit.metadata["version"] for hit in hits}
            versions.append(version)
            done.wait(0.001)
        assert versions == sorted(versions)

    store.add(batch("A", 0) + batch("B", 0))
    done = threading.Event()
    with ThreadPoolExecutor(5) as pool:
        readers = [pool.submit(read, tenant) for tenant in "ABA"]
        try:
            list(pool.map(write, "AB"))
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert {item.metadata["version"] for item in store.iter_nodes()} == {29}


def test_memory_is_flat_under_endless_writes(new_store):
    store = new_store(analyzer=Analyzer(tokenizer=str.split, stemmer=None))

    def held_after(turns):
        for turn in turns:
            store.add([node(f"{turn}-{n}", "fleet toll " * 20, tenant=turn % 7) for n in range(20)])
            store.search("fleet", top_k=3, filters=where(tenant=turn))
            store.delete_nodes([f"{turn - 3}-{n}" for n in range(20)])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_after(range(20)), held_after(range(20, 100))
    finally:
        tracemalloc.stop()
    assert late - early < 100_000  # the records written in between take 500,000
