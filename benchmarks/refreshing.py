"""A refresh that finds ten changes, beside building BM25 again from the same vector store.

    python -m benchmarks.refreshing STORE... [--size 100000]

The stores are those of the tests' contract, and pgvector needs `eval "$(.ci/servers start)"`.
"""

import argparse
import tempfile
import tracemalloc
from contextlib import closing
from functools import partial
from statistics import median

import psutil
from llama_index.core.utils import iter_batch

from benchmarks import zipf
from benchmarks.timing import seconds_of
from llama_index_hybrid_rerank import BM25Store, hybrid_query_engine
from tests.helpers import HashEmbedding, ids, node, uuid_for
from tests.index.places import PLACES, Place

ROUNDS = 5


def change_ten(place: Place, turn: int) -> None:
    """Four new passages, three deleted and three moved; more new ones where a store cannot."""
    old = (uuid_for(f"node-{turn * 10 + number}") for number in range(6))
    deleted, moved = 3 * place.deletes, 3 * place.has_fields
    for _ in range(deleted):
        place.delete(next(old))
    for _ in range(moved):
        place.set_field(next(old), "tenant", "moved")
    names = [f"new-{turn}-{number}" for number in range(10 - deleted - moved)]
    place.add([node(uuid_for(name), "gasket", tenant="new", half=0) for name in names])


def measure(place: Place, size: int) -> str:
    for batch in iter_batch(zipf.nodes(size), 5000):
        place.add([each.model_copy(update={"id_": uuid_for(each.id_)}) for each in batch])
    build = partial(hybrid_query_engine, place.index(embed_model=HashEmbedding()), reranker=None)
    engine, refreshes, resident = build(), [], []
    for turn in range(ROUNDS):
        change_ten(place, turn)
        refreshes.append(seconds_of(engine.refresh))
        resident.append(psutil.Process().memory_info().rss / 1e6)
        if uuid_for(f"new-{turn}-0") not in ids(engine.retriever.retrievers[1].retrieve("gasket")):
            raise RuntimeError("The refresh missed the new passages")
    rebuild = seconds_of(build)

    def over_the_file() -> None:
        with BM25Store(place.folder / "bm25.db") as store:
            build(store=store)

    over_the_file()
    change_ten(place, ROUNDS)
    restart = seconds_of(over_the_file)
    tracemalloc.start()
    engine.refresh()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    refresh = median(refreshes)
    return (
        f"{rebuild:.1f} s | {refresh:.2f} s | {refresh / rebuild:.1%} | {restart:.1f} s | "
        f"{peak:.0f} MB | {resident[-1] - resident[0]:+.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="+", choices=PLACES)
    parser.add_argument("--size", type=int, default=100_000)
    arguments = parser.parse_args()
    print("| Store | Rebuild | Refresh | Share | Restart over a file | Peak | Growth |")
    for name in arguments.stores:
        with tempfile.TemporaryDirectory() as folder, closing(PLACES[name](folder)) as place:
            print(f"| {name} | {measure(place, arguments.size)} |", flush=True)


if __name__ == "__main__":
    main()
