"""Hosts in processes of their own, beside a writer that knows nothing of them.

    python -m benchmarks.soak_hosts pgvector|chroma|lancedb|milvus [--seconds 120] [--interval 2]

The writer inserts through LlamaIndex's stock store, and deletes and moves passages by the store's
own API. Afterwards each result is held against its log. The control is a copy of BM25 that checks
nothing, and must be caught. pgvector needs `eval "$(.ci/servers start)"`.
"""

import argparse
import math
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from multiprocessing import get_context
from random import Random
from statistics import median
from time import monotonic, sleep  # one clock for all processes
from typing import Any, NamedTuple

from llama_index.core.schema import TextNode

from benchmarks import zipf
from benchmarks.postgres_bm25 import drop_schema
from llama_index_hybrid_rerank import (
    BM25Retriever,
    BM25Store,
    PostgresBM25Store,
    hybrid_query_engine,
)
from tests.helpers import HashEmbedding, ids, node, uuid_for, where
from tests.index.places import PLACES, Place, kinds

SIZE, TENANTS = 2000, ("a", "b", "c", "d")
BUSY = 300  # the passages that are moved and deleted, and that questions are about
CONTROL = "control, unchecked"


class Write(NamedTuple):
    began: float
    ended: float
    node_id: str
    tenant: str | None  # None if it was deleted


class Query(NamedTuple):
    began: float
    ended: float
    tenant: str
    node_ids: list[str]


def passage(number: int, text: str) -> TextNode:
    made = node(uuid_for(str(number)), text, tenant=TENANTS[number % len(TENANTS)])
    made.excluded_embed_metadata_keys = ["tenant"]
    return made


@dataclass
class Soak:
    place: Place
    seconds: float
    interval: float
    ready: Any  # a barrier

    def write(self) -> tuple[list[Write], list[float]]:
        """The log, and when each passage with a new code was in the store."""
        chance, log, coded = Random(0), [], []
        busy = {each.node_id: each for each in map(passage, range(BUSY), zipf.texts(BUSY))}
        self.ready.wait()
        end, deleted = monotonic() + self.seconds, set[str]()
        while (began := monotonic()) < end:
            key, action = chance.choice(list(busy)), chance.random()
            tenant: str | None = chance.choice(TENANTS)
            if action < 0.1:
                new = passage(SIZE + len(coded), f"gasket{len(coded)}")
                key, tenant = new.node_id, new.metadata["tenant"]
                self.place.add([new])
                coded.append(monotonic())
            elif key in deleted:
                self.place.add([busy[key].model_copy(update={"metadata": {"tenant": tenant}})])
                deleted.remove(key)
            elif action < 0.4:
                self.place.delete(key)
                deleted.add(key)
                tenant = None
            else:
                self.place.set_field(key, "tenant", tenant)
            log.append(Write(began, monotonic(), key, tenant))
            sleep(0.05)
        return log, coded

    def read(self, host: str) -> tuple[list[Query], list[float]]:
        """The queries, and when BM25 first found each new code."""
        engine, texts = self._engine(host), list(zipf.texts(BUSY))
        self.ready.wait()
        end, found = monotonic() + self.seconds + 3 * self.interval, []

        def ask(seed: int) -> list[Query]:
            chance, queries = Random(seed), []
            while (began := monotonic()) < end:
                tenant, words = chance.choice(TENANTS), chance.choice(texts).split()
                view = engine.with_filters(where(tenant=tenant))
                hits = view.retrieve(" ".join(chance.sample(words, 6)))
                queries.append(Query(began, monotonic(), tenant, [hit.node_id for hit in hits]))
                sleep(0.15)
            return queries

        with ThreadPoolExecutor(2) as threads:
            asking = threads.map(ask, range(2))
            while host != CONTROL and monotonic() < end:
                hits = engine.retriever.retrievers[1].retrieve(f"gasket{len(found)}")
                if uuid_for(str(SIZE + len(found))) in ids(hits):
                    found.append(monotonic())
                else:
                    sleep(0.05)
            return [query for queries in asking for query in queries], found

    def _engine(self, host: str) -> Any:
        place, model = self.place, HashEmbedding()
        wrapped = BM25Store(place.folder / "bm25.db") if host == "wrapped, a file" else None
        index = place.index(wrapped, embed_model=model)
        if host == CONTROL:
            return BM25Retriever.from_defaults(index=index, similarity_top_k=10)
        is_shared = host.startswith("PostgresBM25Store")
        store = PostgresBM25Store(place.url, schema_name=place.name) if is_shared else None
        options = {"reranker": None, "top_n": 10, "refresh_interval": self.interval}
        return hybrid_query_engine(index, store=store, **options)


def denied(queries: list[Query], log: list[Write]) -> int:
    """How many results were not their tenant's at any moment of their query."""
    history = defaultdict(list)
    for write in log:
        history[write.node_id].append(write)

    def is_allowed(query: Query, writes: list[Write]) -> bool:
        untils = [*(write.ended for write in writes[1:]), math.inf]
        return any(
            write.tenant == query.tenant and write.began < query.ended and query.began < until
            for write, until in zip(writes, untils, strict=True)
        )

    return sum(not is_allowed(query, history[key]) for query in queries for key in query.node_ids)


def run(place: Place, hosts: list[str], seconds: float, interval: float) -> bool:
    place.add(nodes := list(map(passage, count(), zipf.texts(SIZE))))
    first = [Write(-math.inf, -math.inf, each.node_id, each.metadata["tenant"]) for each in nodes]
    spawn, has_passed = get_context("spawn"), True
    with spawn.Manager() as manager, ProcessPoolExecutor(len(hosts) + 1, spawn) as processes:
        soak = Soak(place, seconds, interval, manager.Barrier(len(hosts) + 1, timeout=300))
        writing, reading = processes.submit(soak.write), processes.map(soak.read, hosts)
        log, coded = writing.result()
        print(f"{len(log)} writes, {len(coded)} of them new passages")
        print("| Host | Queries | Results | Denied | New ones found | After: median, longest |")
        for host, (queries, found) in zip(hosts, reading, strict=True):
            wrong = denied(queries, first + log)
            delays = [seen - written for seen, written in zip(found, coded, strict=False)] or [0]
            results = sum(len(query.node_ids) for query in queries)
            after = f"{median(delays):.1f} s, {max(delays):.1f} s"
            print(f"| {host} | {len(queries)} | {results} | {wrong} | {len(found)} | {after} |")
            is_prompt = len(found) == len(coded) and max(delays) <= 2 * interval
            has_passed &= wrong > 0 if host == CONTROL else wrong == 0 and is_prompt
    return has_passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=kinds(second_process=True))
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--interval", type=float, default=2)
    arguments = parser.parse_args()
    is_postgres = arguments.store == "pgvector"
    shared = ["PostgresBM25Store 1", "PostgresBM25Store 2"] if is_postgres else []
    hosts = ["plain", "wrapped, a file", *shared, CONTROL]
    with tempfile.TemporaryDirectory() as folder, closing(PLACES[arguments.store](folder)) as place:
        try:
            sys.exit(not run(place, hosts, arguments.seconds, arguments.interval))
        finally:
            if is_postgres:
                drop_schema(place.url, place.name)


if __name__ == "__main__":
    main()
