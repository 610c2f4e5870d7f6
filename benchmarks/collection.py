"""A test collection in BEIR's layout, scored by trec_eval."""

import csv
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import pytrec_eval
from llama_index.core.schema import TextNode

from llama_index_hybrid_rerank.analysis import detect_language

Run = Mapping[str, Sequence[str]]  # query id to document ids, best first


@dataclass(frozen=True)
class Collection:
    name: str
    language: str
    documents: dict[str, str]  # the title, if any, and the text
    queries: dict[str, str]
    qrels: dict[str, dict[str, int]]
    embedding: str | None = None  # unset: the language's default model

    def nodes(self) -> list[TextNode]:
        return [TextNode(id_=key, text=text) for key, text in self.documents.items()]

    def sample(self, size: int | None) -> "Collection":
        """A seeded sample of the queries. A smaller one is the start of a larger one."""
        keys = sorted(self.queries)
        random.Random(0).shuffle(keys)
        return self._only(keys[:size])

    def every(self, step: int) -> "Collection":
        """Every `step`-th query, in the file's order."""
        return self._only(list(self.queries)[::step])

    def _only(self, keys: Sequence[str]) -> "Collection":
        return replace(
            self,
            queries={key: self.queries[key] for key in keys},
            qrels={key: self.qrels[key] for key in keys},
        )

    def per_query(self, run: Run, measure: str = "ndcg_cut_10") -> dict[str, float]:
        scored = {
            query: {key: -float(rank) for rank, key in enumerate(dict.fromkeys(keys))}
            for query, keys in run.items()
            if keys
        }
        results = pytrec_eval.RelevanceEvaluator(self.qrels, {measure}).evaluate(scored)
        return {query: results.get(query, {}).get(measure, 0.0) for query in self.queries}

    def ndcg(self, run: Run, k: int = 10) -> float:
        return fmean(self.per_query(run, f"ndcg_cut_{k}").values())

    def recall(self, run: Run, k: int) -> float:
        return fmean(self.per_query(run, f"recall_{k}").values())


def load_collection(folder: str | Path, language: str | None = None) -> Collection:
    folder = Path(folder)
    documents = {
        row["_id"]: f"{row.get('title') or ''}\n{row['text']}".strip()
        for row in _rows(folder / "corpus.jsonl")
    }
    qrels: dict[str, dict[str, int]] = {}
    with (folder / "qrels" / "test.tsv").open(encoding="utf-8") as file:
        for query, document, grade in list(csv.reader(file, delimiter="\t"))[1:]:
            qrels.setdefault(query, {})[document] = int(grade)
    queries = {r["_id"]: r["text"] for r in _rows(folder / "queries.jsonl") if r["_id"] in qrels}
    language = language or detect_language(" ".join(list(documents.values())[:50]))
    return Collection(folder.resolve().name, language, documents, queries, qrels)


def described_collection(description: str) -> Collection:
    """From "FOLDER,every=7,language=pt,embedding=NAME", where all but the folder is optional."""
    folder, *pairs = description.split(",")
    options = dict(pair.partition("=")[::2] for pair in pairs)
    if unknown := options.keys() - {"every", "language", "embedding"}:
        raise SystemExit(f"{description}: no option {min(unknown)!r}")
    collection = load_collection(folder, options.get("language"))
    if embedding := options.get("embedding"):
        name = f"{collection.name}, {embedding.rpartition('/')[2]}"
        collection = replace(collection, name=name, embedding=embedding)
    return collection.every(int(options.get("every", 1)))


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.strip()]
