"""What a recency boost costs where dates mean nothing, and what it gains where they tell versions.

    python -m benchmarks.boosts FOLDER[,every=N][,language=L][,embedding=NAME]...

Every passage gets a seeded date within five years, and the half-life is one year.
Harm is nDCG@10 on the collection as it is. For the gain, one right passage of each question is
replaced by four edited versions, a year apart, and the newest should come first.
"""

import argparse
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from statistics import fmean

from llama_index.core.schema import NodeWithScore

from benchmarks.collection import Collection, described_collection
from benchmarks.models import default_engine
from benchmarks.pipeline import index_of
from llama_index_hybrid_rerank.postprocessors.boost import MetadataBoost

YEAR, YEARS, VERSIONS, VERSIONED_QUESTIONS = 365, 5, 4, 40
EDITED_SHARE = 0.1
BOOST = MetadataBoost(key="updated", half_life_days=YEAR)
COLUMNS = ("nDCG@10", "boosted", "a version first", "boosted", "newest first", "boosted")

Lists = dict[str, list[NodeWithScore]]  # by question


@dataclass(frozen=True)
class Recording:
    """The engine's candidates, dated: on the collection as it is, and on the one with versions."""

    collection: Collection
    plain: Lists
    versioned: Lists
    targets: dict[str, str]  # by question, the passage that has versions


def edited(text: str, rng: random.Random) -> str:
    """With other numbers, and one word in ten swapped for another of the text's."""
    words = re.sub(r"\d", lambda _: str(rng.randrange(10)), text).split()
    return " ".join(rng.choice(words) if rng.random() < EDITED_SHARE else word for word in words)


def with_versions(collection: Collection) -> tuple[Collection, dict[str, str]]:
    """Version 0 of a passage is its newest."""
    sample = collection.sample(VERSIONED_QUESTIONS)
    targets = {key: max(grades, key=grades.__getitem__) for key, grades in sample.qrels.items()}
    documents = dict(sample.documents)
    for target in sorted(set(targets.values())):
        text, rng = documents.pop(target), random.Random(target)
        documents |= {f"{target}@{number}": edited(text, rng) for number in range(VERSIONS)}
    return replace(sample, documents=documents), targets


def date_of(node_id: str) -> str:
    passage, _, version = node_id.partition("@")
    rng = random.Random(f"date {passage}")
    if version:
        age = rng.randrange((YEARS - VERSIONS + 1) * YEAR) + int(version) * YEAR
    else:
        age = rng.randrange(YEARS * YEAR)
    return (date.today() - timedelta(days=age)).isoformat()


def candidates(collection: Collection) -> Iterator[Lists]:
    """With the reranker, and then without. Dates are added last, so that no model reads them."""
    index = index_of(collection)
    for rerank in (True, False):
        engine = default_engine(index, collection.language, rerank=rerank)
        lists = {}
        for key, question in collection.queries.items():
            hits = engine.retriever.retrieve(question)
            if engine.reranker:
                hits = engine.reranker.postprocess_nodes(hits, query_str=question)
            lists[key] = [dated(hit) for hit in hits]
        yield lists


def dated(hit: NodeWithScore) -> NodeWithScore:
    update = {
        "metadata": {"updated": date_of(hit.node_id)},
        "excluded_embed_metadata_keys": ["updated"],
    }
    return hit.model_copy(update={"node": hit.node.model_copy(update=update)})


def recordings(collection: Collection) -> Iterator[Recording]:
    changed, targets = with_versions(collection)
    for plain, versioned in zip(candidates(collection), candidates(changed), strict=True):
        yield Recording(collection, plain, versioned, targets)


def figures(recording: Recording) -> list[float]:
    """In the order of `COLUMNS`."""
    collection, targets = recording.collection, recording.targets

    def runs(lists: Lists) -> list[Mapping[str, list[str]]]:
        boosted = {
            key: BOOST.postprocess_nodes(hits, query_str=collection.queries[key])
            for key, hits in lists.items()
        }
        return [
            {key: [hit.node_id for hit in hits] for key, hits in run.items()}
            for run in (lists, boosted)
        ]

    both = runs(recording.versioned)
    return [
        *map(collection.ndcg, runs(recording.plain)),
        *(fmean(run[key][0].startswith(f"{targets[key]}@") for key in run) for run in both),
        *(fmean(run[key][0] == f"{targets[key]}@0" for key in run) for run in both),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", nargs="+", help="folders in BEIR's layout")
    arguments = parser.parse_args()
    print(f"| (questions) | reranker | {' | '.join(COLUMNS)} |\n|---|---{'|---' * len(COLUMNS)}|")
    for collection in map(described_collection, arguments.collections):
        for reranker, recording in zip(("yes", "no"), recordings(collection), strict=True):
            label = f"{collection.name} ({len(collection.queries)}) | {reranker}"
            row = " | ".join(f"{figure:.3f}" for figure in figures(recording))
            print(f"| {label} | {row} |", flush=True)


if __name__ == "__main__":
    main()
