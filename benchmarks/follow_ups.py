"""What a conversation's earlier turns do to a question's ranking, and to its time.

    python -m benchmarks.follow_ups FOLDER[,every=N]... [--speed | --condense N]

A collection whose queries have `metadata.history` is asked with those turns. Every collection is
also asked after a change of subject: the turns of another question, with no passage in common.
"""

import argparse
import json
import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean

from llama_index.core import VectorStoreIndex

from benchmarks.collection import Collection, described_collection
from benchmarks.models import CachedEmbedding, default_engine
from benchmarks.pipeline import TOP_N, index_of
from benchmarks.rewriting import RememberedLLM
from benchmarks.timing import interleaved, settle
from llama_index_hybrid_rerank import CondenseQuestion
from llama_index_hybrid_rerank.follow_ups import History
from llama_index_hybrid_rerank.pipeline import HybridQueryEngine

Histories = Mapping[str, History]
TIMED_QUESTIONS, ROUNDS = 40, 5


def own_histories(folder: str) -> Histories:
    with Path(folder, "queries.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file if line.strip()]
    return {row["_id"]: (row.get("metadata") or {}).get("history", []) for row in rows}


def unrelated_histories(collection: Collection, own: Histories) -> Histories:
    """Each ends with a question, and the start of one of its passages as the answer."""
    chance, qrels = random.Random(0), collection.qrels
    histories = {}
    for key in collection.queries:
        other = chance.choice([one for one in qrels if qrels[one].keys().isdisjoint(qrels[key])])
        answer = collection.documents.get(next(iter(qrels[other])), "")[:400]
        histories[key] = [
            *own[other],
            {"role": "user", "content": collection.queries[other]},
            {"role": "assistant", "content": answer},
        ]
    return histories


def conversations(description: str, collection: Collection) -> Iterator[tuple[str, Histories]]:
    own = own_histories(description.split(",")[0])
    if any(own.values()):
        yield "its own turns", own
    yield "unrelated turns", unrelated_histories(collection, own)


def ndcgs(engine: HybridQueryEngine, collection: Collection, given: Histories) -> dict[str, float]:
    return collection.per_query(
        {
            key: [hit.node_id for hit in engine.retrieve(question, history=given.get(key))]
            for key, question in collection.queries.items()
        }
    )


def is_held_out(key: str) -> bool:
    """By conversation. The constants were chosen on the other half."""
    return bool(zlib.crc32(key.split("-")[0].encode()) % 2)


def print_change(label: str, before: dict[str, float], after: dict[str, float]) -> None:
    gains = {key: after[key] - before[key] for key in before}
    held_out = [gain for key, gain in gains.items() if is_held_out(key)]
    better, worse = (sum(sign * gain > 0 for gain in gains.values()) for sign in (1, -1))
    print(
        f"| {label} | {fmean(before.values()):.3f} | {fmean(after.values()):.3f} "
        f"| {fmean(gains.values()):+.3f} | {fmean(held_out):+.3f} | {better} / {worse} |",
        flush=True,
    )


def quality(description: str, collection: Collection, index: VectorStoreIndex) -> None:
    for rerank in (False, True):
        engine = default_engine(index, collection.language, top_n=TOP_N, rerank=rerank)
        alone = ndcgs(engine, collection, {})
        for name, histories in conversations(description, collection):
            label = f"{collection.name} ({len(alone)}), {name} | {'yes' if rerank else 'no'}"
            print_change(label, alone, ndcgs(engine, collection, histories))


class _Rehearsing(RememberedLLM):
    """Notes the prompts, since a batch is many times faster than one after another."""

    prompts: list[str]

    def replies(self, prompts: list[str]) -> list[str]:
        self.prompts += prompts
        return ["none"] * len(prompts)


def condensing(
    description: str, collection: Collection, index: VectorStoreIndex, size: int, model: str
) -> None:
    histories = own_histories(description.split(",")[0])
    sample, rehearsal = collection.sample(size), _Rehearsing(model=model, prompts=[])
    llm = RememberedLLM(model=model)

    def run(rerank: bool, *rewriters: CondenseQuestion) -> dict[str, float]:
        options = {"top_n": TOP_N, "rerank": rerank}
        engine = default_engine(index, collection.language, expansions=rewriters, **options)
        return ndcgs(engine, sample, histories)

    run(False, CondenseQuestion(llm=rehearsal))
    llm.replies(rehearsal.prompts)
    for rerank in (False, True):
        label = f"{collection.name} ({size}), rewritten | {'yes' if rerank else 'no'}"
        print_change(label, run(rerank), run(rerank, CondenseQuestion(llm=llm)))


class _InstantEmbedding(CachedEmbedding):
    """Keeps the questions' vectors in memory, which leaves the embedding out of the time."""

    known: dict[str, list[float]]

    def _get_query_embedding(self, query: str) -> list[float]:
        with suppress(KeyError):
            return self.known[query]
        return self.known.setdefault(query, super()._get_query_embedding(query))


def speed(description: str, collection: Collection, index: VectorStoreIndex) -> None:
    instant = _InstantEmbedding(model_name=index._embed_model.model_name, known={})
    questions = collection.sample(TIMED_QUESTIONS).queries
    name, histories = next(conversations(description, collection))
    sides: dict[str, Histories] = {"without": {}, "with": histories}

    def ask(engine: HybridQueryEngine, given: Histories, key: str) -> None:
        engine.retrieve(questions[key], history=given.get(key))

    for rerank in (False, True):
        engine = default_engine(
            index, collection.language, cached=False, embed_model=instant, rerank=rerank
        )
        rivals = {side: partial(ask, engine, given) for side, given in sides.items()}
        settle(partial(interleaved, rivals, list(questions)))  # embeds them
        seconds = interleaved(rivals, list(questions), rounds=ROUNDS).values()
        plain, followed = (fmean(side) * 1000 for side in seconds)
        print(
            f"| {collection.name}, {name} | {'yes' if rerank else 'no'} | {plain:.1f} ms "
            f"| {followed:.1f} ms | {followed / plain:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", nargs="+", help="folders in BEIR's layout")
    parser.add_argument("--speed", action="store_true", help="time it instead")
    parser.add_argument("--condense", type=int, metavar="N", help="add an LLM, on N questions")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments = parser.parse_args()
    figures = "ratio" if arguments.speed else "change | on the held-out half | better / worse"
    header = f"| | reranker | without | with | {figures} |"
    print(f"{header}\n{'|---' * (header.count('|') - 1)}|")
    for description in arguments.collections:
        collection = described_collection(description)
        given = description, collection, index_of(collection)
        if arguments.condense:
            condensing(*given, arguments.condense, arguments.model)
        else:
            (speed if arguments.speed else quality)(*given)


if __name__ == "__main__":
    main()
