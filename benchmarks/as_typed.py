"""What correcting typos and weighing titles do to nDCG@10, and what questions as typed cost.

python -m benchmarks.as_typed typos FOLDER[,every=N]... [--engine]
python -m benchmarks.as_typed titles FOLDER...
python -m benchmarks.as_typed speed FOLDER... [--passages 100000]
"""

import argparse
import json
import random
import re
import string
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from benchmarks.collection import Collection, described_collection
from benchmarks.misspelling import misspelt
from benchmarks.models import default_engine
from benchmarks.pipeline import TOP_N, index_of, ndcg
from benchmarks.timing import interleaved, report, settle
from llama_index_hybrid_rerank import BM25Retriever, BM25Store

Retrieve = Callable[..., list[NodeWithScore]]
WEIGHTS = (0, 1, 2, 3, 5)
TENANTS = 10


def with_typos(collection: Collection, seed: int) -> Collection:
    queries = {key: misspelt(text, f"{seed} {key}") for key, text in collection.queries.items()}
    return replace(collection, queries=queries)


def typos(descriptions: Sequence[str], *, engine: bool, seeds: int) -> None:
    print("| (questions) | Clean, off | Clean, on | Typos, off | Typos, on | Recovered |")
    for collection in map(described_collection, descriptions):
        language, searches = collection.language, list[Retrieve]()
        if engine:
            index = index_of(collection)
            for on in (False, True):
                searches.append(default_engine(index, language, top_n=TOP_N, typos=on).retrieve)
        else:
            store = BM25Store(language=language)
            store.add(collection.nodes())
            for on in (False, True):
                searches.append(BM25Retriever(store=store, similarity_top_k=10, typos=on).retrieve)
        typed = [with_typos(collection, seed) for seed in range(seeds)]
        clean = [ndcg(search, collection) for search in searches]
        off, on_ = (fmean(ndcg(search, one) for one in typed) for search in searches)
        cells = " | ".join(f"{score:.4f}" for score in (*clean, off, on_))
        recovered = (on_ - off) / (clean[0] - off)
        print(f"| {collection.name} ({len(typed[0].queries)}) | {cells} | {recovered:.0%} |")


def titled_nodes(folder: Path, collection: Collection) -> list[TextNode]:
    """A document with no title takes the heading of the question that it answers, if any."""

    def rows(name: str) -> list[dict[str, str]]:
        return list(map(json.loads, (folder / name).read_text("utf-8").splitlines()))

    headings = {
        document: dict(row.get("metadata") or {}).get("heading", "")
        for row in rows("queries.jsonl")
        for document in collection.qrels.get(row["_id"], ())
    }
    return [
        TextNode(
            id_=row["_id"],
            text=row["text"],
            metadata={"title": row.get("title") or headings.get(row["_id"], "")},
        )
        for row in rows("corpus.jsonl")
    ]


def titles(descriptions: Sequence[str]) -> None:
    print(f"| Weight of the title | {' | '.join(map(str, WEIGHTS))} |")
    for description in descriptions:
        collection = described_collection(description)
        nodes, scores = titled_nodes(Path(description.split(",")[0]), collection), []
        for weight in WEIGHTS:
            retriever = BM25Retriever(
                nodes,
                language=collection.language,
                metadata_weights={"title": weight},
                similarity_top_k=10,
            )
            scores.append(ndcg(retriever.retrieve, collection))
        print(f"| {collection.name} | {' | '.join(f'{score:.4f}' for score in scores)} |")


def large_corpus(collection: Collection, size: int) -> list[TextNode]:
    """Real sentences in new company, and two made-up words each, for a vocabulary to match."""
    rng = random.Random(0)
    sentences = [s[:300] for text in collection.documents.values() for s in text.split(". ")]

    def rare_word() -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(6, 11)))

    return [
        TextNode(
            id_=str(number),
            text=". ".join([*rng.sample(sentences, 4), rare_word(), rare_word()]),
            metadata={"tenant": number % TENANTS},
        )
        for number in range(size)
    ]


def speed(descriptions: Sequence[str], passages: int) -> None:
    one_tenant = MetadataFilters(filters=[MetadataFilter(key="tenant", value=3)])
    for collection in map(described_collection, descriptions):
        store = BM25Store(language=collection.language)
        store.add(large_corpus(collection, passages))
        questions = list(collection.sample(300).queries.values())
        for top_k, filters in ((10, None), (100, None), (100, one_tenant)):
            title = f"{collection.name}, top {top_k}{', filtered' if filters else ''}"
            time_typos(title, questions, store=store, similarity_top_k=top_k, filters=filters)
        time_the_rest(collection.name, questions, store)
        retriever = BM25Retriever(store=store, typos=True)
        tracemalloc.start()
        for question in questions:
            retriever.retrieve(misspelt(question, "memory"))
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"After {len(questions)} more: {kept / 1e6:.1f} MB kept, {peak / 1e6:.1f} MB at most")


def time_typos(title: str, questions: Sequence[str], **options: object) -> None:
    off, on = (BM25Retriever(typos=typos, **options).retrieve for typos in (False, True))
    clean = [one for one in questions if not _lacks_a_word(one, **options)]
    settle(lambda: list(map(on, clean)))
    report(f"{title}: {len(clean)} clean", interleaved({"off": off, "on": on}, clean, rounds=5))
    pairs = [(one, misspelt(one, f"{title} {one}", count=1)) for one in clean]
    rivals = {"clean": lambda pair: on(pair[0]), "one typo": lambda pair: on(pair[1])}
    report(f"{title}: correcting", interleaved(rivals, pairs))


def _lacks_a_word(
    question: str, *, store: BM25Store, filters: MetadataFilters, **_: object
) -> bool:
    terms = store.analyzer(question)
    return not all(store.search_terms([term], top_k=1, filters=filters) for term in terms)


def time_the_rest(name: str, questions: Sequence[str], store: BM25Store) -> None:
    """Each question's longest word gets the next one's as a synonym, or goes into quotes."""
    longest = [max(re.findall(r"[^\W\d]+", question), key=len) for question in questions]
    groups = list(zip(longest[::2], longest[1::2], strict=False))
    plain = BM25Retriever(store=store, similarity_top_k=100).retrieve
    listed = BM25Retriever(store=store, similarity_top_k=100, synonyms=groups).retrieve
    rivals = {
        "plain": lambda at: plain(questions[at]),
        "synonyms": lambda at: listed(questions[at]),
        "a phrase": lambda at: plain(re.sub(rf"{longest[at]}( \w+)?", r'"\g<0>"', questions[at])),
    }
    report(f"{name}, top 100", interleaved(rivals, range(len(groups) * 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["typos", "titles", "speed"])
    parser.add_argument("collections", nargs="+", help="folders in BEIR's layout")
    parser.add_argument("--engine", action="store_true", help="the default engine, not BM25 alone")
    parser.add_argument("--seeds", type=int, default=5, help="how many draws of typos")
    parser.add_argument("--passages", type=int, default=100_000)
    arguments = parser.parse_args()
    if arguments.measure == "typos":
        typos(arguments.collections, engine=arguments.engine, seeds=arguments.seeds)
    elif arguments.measure == "titles":
        titles(arguments.collections)
    else:
        speed(arguments.collections, arguments.passages)


if __name__ == "__main__":
    main()
