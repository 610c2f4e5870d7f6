"""PostgresBM25Store beside PostgreSQL's own text search, as PGVectorStore runs it.

    python -m benchmarks.postgres_bm25 URL [--size 200000] [--steps STEP...]

The tables stay in the schema `benchmark_bm25` until the step `drop`, so a run can reuse them, and
`load` goes on from where it was stopped. Autovacuum is off for them: a search before the step
`vacuum` meets tables that have no statistics. The rival's table is always vacuumed and analysed,
and has an index on the tenant.
"""

import argparse
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from statistics import median, quantiles
from typing import Any

import numpy as np
import psycopg2
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
from llama_index.vector_stores.postgres import PGVectorStore
from sqlalchemy import make_url

from benchmarks import zipf
from benchmarks.timing import interleaved, seconds_of
from llama_index_hybrid_rerank import PostgresBM25Store

SCHEMA = "benchmark_bm25"
OUR_TABLES = [f"{SCHEMA}.bm25_{part}_zipf" for part in ("store", "nodes", "terms", "lists")]
RIVAL_TABLE = f"{SCHEMA}.data_zipf"
BATCH = 2000
TENANT = "tenant-7"
# Each filter on the tenant: an operator and its operand, in LlamaIndex's terms and in SQL.
FILTERS = {
    "none": (None, "true"),
    "1 tenant in 100": (("==", TENANT), f"metadata_ ->> 'tenant' = '{TENANT}'"),
    "a range, 1 in 100": ((">", "tenant-98"), "metadata_ ->> 'tenant' > 'tenant-98'"),
}
RARE_FROM = 10_000  # the rank of the commonest rare word
BARE_SQL = f"""
    SELECT id, node_id, text, metadata_, ts_rank(text_search_tsv, to_tsquery('english', %(words)s))
    FROM {RIVAL_TABLE} WHERE text_search_tsv @@ to_tsquery('english', %(words)s)
        AND {{test}}
    ORDER BY 5 DESC LIMIT 10
"""


def connect(url: str) -> Any:
    connection = psycopg2.connect(url)
    connection.autocommit = True
    return closing(connection)


def run(connection: Any, statement: str, **values: Any) -> Any:
    cursor = connection.cursor()
    cursor.execute(statement, values)
    return cursor.fetchall() if cursor.description else None


def drop_schema(url: str, name: str) -> None:
    with connect(url) as connection:
        run(connection, f'DROP SCHEMA IF EXISTS "{name}" CASCADE')


def pgvector_store(url: str, schema: str, **options: Any) -> PGVectorStore:
    return PGVectorStore(
        make_url(url).set(drivername="postgresql+psycopg2").render_as_string(False),
        make_url(url).set(drivername="postgresql+asyncpg").render_as_string(False),
        table_name="zipf",
        schema_name=schema,
        use_jsonb=True,
        **options,
    )


def load(connection: Any, ours: PostgresBM25Store, rival: PGVectorStore, size: int) -> None:
    nodes = zipf.nodes(size)[ours.count() :]
    seconds = {"ours": 0.0, "PGVectorStore": 0.0}
    for turn, batch in enumerate(iter_batch(nodes, BATCH)):
        embedded = [node.model_copy(update={"embedding": [1.0]}) for node in batch]
        seconds["PGVectorStore"] += seconds_of(partial(rival.add, embedded))
        seconds["ours"] += seconds_of(partial(ours.add, batch))
        for table in [] if turn else OUR_TABLES:
            run(connection, f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    run(connection, f"VACUUM ANALYZE {RIVAL_TABLE}")
    for name, total in seconds.items():
        print(f"{name}: {len(nodes):,} nodes, {BATCH:,} a call, in {total:.1f} s")
    for table in [*OUR_TABLES, RIVAL_TABLE]:
        [(held,)] = run(connection, "SELECT pg_total_relation_size(%(table)s)", table=table)
        print(f"{table}: {held / 1e6:.0f} MB")


def write(ours: PostgresBM25Store) -> None:
    """Small writes to the loaded store, which ends with the nodes that it had."""
    print(
        "| Nodes a call | Add, ms | Add again unchanged | Replace | Delete |\n|---|---|---|---|---|"
    )
    for size, rounds in ((1, 20), (100, 5), (BATCH, 1)):
        timings = []
        for batch in iter_batch(zipf.nodes(size * rounds), size):
            nodes = [node.model_copy(update={"id_": f"new-{node.id_}"}) for node in batch]
            changed = [node.model_copy(update={"text": f"{node.text} more"}) for node in nodes]
            adds = [seconds_of(partial(ours.add, each)) for each in (nodes, nodes, changed)]
            timings.append([*adds, seconds_of(partial(ours.delete_nodes, [n.id_ for n in nodes]))])
        cells = " | ".join(f"{median(each) * 1000:.1f}" for each in zip(*timings, strict=True))
        print(f"| {size:,} | {cells} |")
    print(f"count: {seconds_of(ours.count) * 1000:.1f} ms")
    print(f"iter_ids: {seconds_of(lambda: sum(1 for _ in ours.iter_ids())):.2f} s")


def questions(count: int) -> dict[str, list[str]]:
    random = np.random.default_rng(2)
    return {
        "3 rare words": [" ".join(zipf.draw(random, 3, skip=RARE_FROM)) for _ in range(count)],
        "3–8 words, no stop words": zipf.queries(count, stop_words=False),
        "3–8 words, stop words too": zipf.queries(count // 2, stop_words=True),
        "1 of the 50 commonest": list(zipf.vocabulary()[: zipf.STOP_WORDS : 5]),
        "40 words, no stop words": [
            " ".join(zipf.draw(random, 40, skip=zipf.STOP_WORDS)) for _ in range(count // 4)
        ],
        "40 words, stop words too": [" ".join(zipf.draw(random, 40)) for _ in range(count // 10)],
    }


def search(connection: Any, ours: PostgresBM25Store, rival: PGVectorStore, count: int) -> None:
    def stock(filters: MetadataFilters | None, question: str) -> object:
        options = {"query_str": question, "similarity_top_k": 10, "filters": filters}
        return rival.query(VectorStoreQuery(mode="text_search", **options))

    def bare(test: str, question: str) -> object:
        return run(connection, BARE_SQL.format(test=test), words=question.replace(" ", "|"))

    print(f"Top 10 of {ours.count():,} passages: median ms (95th percentile)")
    print("| Questions | Filter | Ours | PGVectorStore | Its SQL alone |\n|---|---|---|---|---|")
    for kind, asked in questions(count).items():
        for label, (leaf, test) in FILTERS.items():
            filters = leaf and MetadataFilters(
                filters=[MetadataFilter(key="tenant", operator=leaf[0], value=leaf[1])]
            )
            rivals = {
                "ours": partial(ours.search, top_k=10, filters=filters),
                "stock": partial(stock, filters),
                "bare": partial(bare, test),
            }
            cells = " | ".join(map(summary, interleaved(rivals, asked).values()))
            print(f"| {kind} ({len(asked)}) | {label} | {cells} |", flush=True)


def summary(seconds: Sequence[float]) -> str:
    slow = quantiles(seconds, n=20, method="inclusive")[-1]
    return f"{median(seconds) * 1000:.1f} ({slow * 1000:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--size", type=int, default=200_000)
    parser.add_argument("--questions", type=int, default=40)
    parser.add_argument(
        "--steps",
        nargs="+",
        choices=["load", "search", "vacuum", "write", "drop"],
        default=["load", "search", "vacuum", "search", "write", "drop"],
    )
    arguments = parser.parse_args()
    url, keys = arguments.url, {("tenant", "text")}
    rival = pgvector_store(url, SCHEMA, hybrid_search=True, embed_dim=1, indexed_metadata_keys=keys)
    ours = PostgresBM25Store(url, table_name="zipf", schema_name=SCHEMA)
    with connect(url) as connection, ours:
        steps = {
            "load": partial(load, connection, ours, rival, arguments.size),
            "search": partial(search, connection, ours, rival, arguments.questions),
            "vacuum": partial(run, connection, f"VACUUM ANALYZE {', '.join(OUR_TABLES)}"),
            "write": partial(write, ours),
            "drop": partial(drop_schema, url, SCHEMA),
        }
        for step in arguments.steps:
            steps[step]()


if __name__ == "__main__":
    main()
