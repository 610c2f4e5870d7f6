"""What `tune` gains, cross-validated, and what it costs beside one evaluation.

    python -m benchmarks.tuning FOLDER[,every=N]... [--sample N] [--max-pool-size N] [--timed N]

Quality comes from model outputs that are cached on disk. The timing runs the real cross-encoder
with no cache. Questions are embedded from the cache on both sides, which shortens the evaluation
and so counts against `tune`.
"""

import argparse
from collections.abc import Callable
from statistics import fmean
from time import perf_counter

from llama_index.core import VectorStoreIndex
from rich.console import Console
from rich.table import Table

from benchmarks.collection import Collection, described_collection
from benchmarks.models import cached_embedding, default_engine
from llama_index_hybrid_rerank.evaluation import GoldenSet, Label, Question, evaluate, tune
from llama_index_hybrid_rerank.pipeline import HybridQueryEngine

METRIC, DEPTH = "ndcg@10", 10


def golden_set(collection: Collection) -> GoldenSet:
    return GoldenSet(
        Question(
            id=key,
            text=text,
            labels=tuple(Label(source=doc, grade=g) for doc, g in collection.qrels[key].items()),
        )
        for key, text in collection.queries.items()
    )


def quality(index: VectorStoreIndex, collection: Collection, largest: int) -> list[str]:
    engine = default_engine(index, collection.language, top_n=DEPTH)
    tuning = tune(engine, golden_set(collection), metric=METRIC, max_pool_size=largest)
    return [
        collection.name,
        str(len(collection.queries)),
        str(tuning.settings_tried),
        f"{tuning.untuned[METRIC]:.4f}",
        f"{tuning.cross_validated[METRIC]:.4f}",
        str(tuning.gain),
        ", ".join(f"{name}={new}" for name, (_, new) in tuning.changes.items()) or "none",
    ]


def cost(index: VectorStoreIndex, collection: Collection, largest: int) -> str:
    engine = default_engine(index, collection.language, cached=False, top_n=DEPTH)
    golden = golden_set(collection)
    widest = engine.with_config(engine.config.replace(pool_size=largest))
    widest.retrieve(golden.questions[0].text)

    def seconds(run: Callable[..., object], system: HybridQueryEngine, **options: object) -> float:
        started = perf_counter()
        run(system, golden, **options)
        return perf_counter() - started

    before = seconds(evaluate, widest, metrics=METRIC)
    tuning = seconds(tune, engine, metric=METRIC, max_pool_size=largest)
    after = seconds(evaluate, widest, metrics=METRIC)
    return (
        f"{collection.name}, {len(golden)} questions: tune {tuning:.1f} s, between evaluations of "
        f"{before:.1f} s and {after:.1f} s at a pool of {largest}: "
        f"{tuning / fmean([before, after]):.2f}×"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--sample", type=int, help="questions for quality (default all; 0 none)")
    parser.add_argument("--timed", type=int, default=0, help="questions for the timing")
    parser.add_argument("--max-pool-size", type=int, default=50)
    arguments = parser.parse_args()
    table = Table("", "questions", "settings", "untuned", "cross-validated", "gain", "adopted")
    for folder in arguments.folders:
        collection = described_collection(folder)
        embedding = cached_embedding(collection.language, collection.embedding)
        index = VectorStoreIndex(collection.nodes(), embed_model=embedding)
        if (judged := collection.sample(arguments.sample)).queries:
            table.add_row(*quality(index, judged, arguments.max_pool_size))
        if (timed := collection.sample(arguments.timed)).queries:
            embedding.get_text_embedding_batch(list(timed.queries.values()))
            print(cost(index, timed, arguments.max_pool_size))
    if table.rows:
        Console(width=160).print(table)


if __name__ == "__main__":
    main()
