import multiprocessing
import os
import random
import signal
import threading
import time

import pytest

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.embedded import backends
from tests.helpers import ids, node, where
from tests.stores.embedded.common import fresh, scores, stored_ids

resource = pytest.importorskip("resource", reason="needs fork and POSIX limits")
forking = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def start(function, *args):
    process = forking.Process(target=function, args=args, daemon=True)
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


def batch(name, size=20):
    return [node(f"{name}-{n}", f"fleet {'toll ' * n}", batch=name) for n in range(size)]


def assert_consistent(store):
    assert scores(store, "fleet toll") == scores(fresh(store.iter_nodes()), "fleet toll")


def test_two_stores_on_one_file_see_each_others_commits(tmp_path):
    with BM25Store(tmp_path) as first, BM25Store(tmp_path) as second:
        first.add(batch("a"))
        assert len(scores(second, "fleet", filters=where(batch="a"))) == 20
        second.add([node("a-1", "diesel")])
        first.delete_nodes(["a-2"])
        assert len(scores(second, "fleet", filters=where(batch="a"))) == 18
        assert ids(first.search("diesel", top_k=5)) == ["a-1"]
        second.clear()
        assert first.count() == 0


def test_workers_create_and_write_one_store_at_once(tmp_path):
    def work(name):
        together.wait()
        with BM25Store(tmp_path / "store.db") as store:
            for turn in range(8):
                store.add(batch(f"{name}{turn}", 5))
                assert store.count() % 5 == 0

    together = forking.Barrier(4)
    assert finish(*(start(work, name) for name in "abcd")) == [0] * 4
    with BM25Store(tmp_path / "store.db") as store:
        assert store.count() == 4 * 8 * 5
        assert_consistent(store)


def test_a_forked_child_keeps_its_writes_after_the_parent_closes(tmp_path):
    def child():
        store.add(batch("before"))
        step.wait(60)
        step.wait(60)
        store.add(batch("after"))

    store, step = BM25Store(tmp_path), forking.Barrier(2)
    store.add(batch("parent"))
    process = start(child)
    step.wait(60)
    assert store.count() == 40
    store.close()
    step.wait(60)
    assert finish(process) == [0]
    with BM25Store(tmp_path) as reopened:
        assert reopened.count() == 60


def test_a_fork_while_a_thread_writes_leaves_the_child_a_working_store(store):
    def write():
        while not done.is_set():
            store.add(batch("thread"))

    def child():
        store.add(batch("child"))
        assert len(scores(store, "fleet", filters=where(batch="child"))) == 20

    store.add(batch("thread") + batch("child"))
    done, writer = threading.Event(), threading.Thread(target=write)
    writer.start()
    try:
        assert finish(*(start(child) for _ in range(4))) == [0] * 4
    finally:
        done.set()
        writer.join()


def test_a_kill_loses_no_acknowledged_write_and_leaves_no_half_batch(tmp_path):
    def write_for_ever(prefix):
        store = BM25Store(tmp_path)
        for turn in range(10**6):
            store.add(batch(f"{prefix}.{turn}"))
            sender.send(f"{prefix}.{turn}")

    rng, acknowledged = random.Random(0), []
    for prefix in range(6):
        receiver, sender = forking.Pipe(duplex=False)
        process = start(write_for_ever, prefix)
        assert receiver.poll(60)
        time.sleep(rng.random() / 30)
        process.kill()
        process.join()
        while receiver.poll():
            acknowledged.append(receiver.recv())
        with BM25Store(tmp_path) as store:
            batches = [item.metadata["batch"] for item in store.iter_nodes()]
            assert set(batches) >= set(acknowledged)
            assert len(batches) == 20 * len(set(batches))
            assert_consistent(store)


def test_a_kill_between_the_nodes_and_their_postings_undoes_the_batch(tmp_path):
    def child():
        backends.write_state = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        store.add([node("a-0", "replaced"), node("large", "x" * 3_000_000)])

    with BM25Store(tmp_path) as store:
        store.add(batch("a"))
        assert finish(start(child)) == [-signal.SIGKILL]
        assert store.get_nodes(["a-0", "large"]) == batch("a", 1)


def limit_files(size):
    """Past `size` bytes a write fails, as it does on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_refuses_the_batch_and_the_store_goes_on(tmp_path):
    def child():
        store = BM25Store(tmp_path)
        store.add(batch("a"))
        before = scores(store, "fleet toll")
        limit_files(200_000)
        with pytest.raises(StoreError, match="free space"):
            store.add([node("a-0", "replaced"), *batch("b", 400)])
        assert scores(store, "fleet toll") == before
        limit_files(resource.RLIM_INFINITY)
        store.add(batch("c"))

    assert finish(start(child)) == [0]
    with BM25Store(tmp_path) as store:
        assert stored_ids(store) == sorted(ids(batch("a") + batch("c")))
        assert_consistent(store)


def test_a_persist_that_fails_leaves_the_last_one(tmp_path):
    def child():
        limit_files(200_000)
        with pytest.raises(StoreError, match="free space"):
            BM25Retriever(batch("b", 400)).persist(tmp_path)

    BM25Retriever(batch("a")).persist(tmp_path)
    assert finish(start(child)) == [0]
    assert stored_ids(BM25Retriever.from_persist_dir(tmp_path).store) == sorted(ids(batch("a")))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_store_with_old_terms_opens_on_a_full_disk(tmp_path, monkeypatch):
    def child():
        limit_files(40_000)
        assert ids(BM25Store(tmp_path).search("word77x", top_k=1)) == ["77"]

    with monkeypatch.context() as earlier:
        earlier.setattr(Analyzer, "version", "0")
        with BM25Store(tmp_path) as store:
            store.add([node(str(n), f"word{n}x") for n in range(2000)])
    assert finish(start(child)) == [0]
