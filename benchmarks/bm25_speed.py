"""BM25 against its peers: search, filters, writes, opening and memory.

python -m benchmarks.bm25_speed retrieve engine --collection path/to/scifact
python -m benchmarks.bm25_speed retrieve engine filters --size 100000
python -m benchmarks.bm25_speed build open insert memory --size 100000
"""

import argparse
import gc
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import bm25s
import numpy as np
import psutil
import tantivy
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.retrievers.bm25 import BM25Retriever as StockRetriever
from rank_bm25 import BM25Okapi

from benchmarks import zipf
from benchmarks.collection import load_collection
from benchmarks.timing import interleaved, report, settle
from llama_index_hybrid_rerank import BM25Retriever, BM25Store
from llama_index_hybrid_rerank.bm25 import AnalyzedDocument, IndexSnapshot, Scoring, build_segments
from llama_index_hybrid_rerank.support.files import cache_dir

RETRIEVERS = {"ours": BM25Retriever, "stock": StockRetriever}
WARM_UP = "babak cells"  # a word of the Zipf corpus, and an English one


@dataclass
class Corpus:
    """A BEIR collection, or else the Zipf corpus; each index is built or opened on first use."""

    folder: Path | None
    size: int
    cache: Path
    rivals: Sequence[str]

    @cached_property
    def nodes(self) -> list[TextNode]:
        return load_collection(self.folder).nodes() if self.folder else zipf.nodes(self.size)

    @cached_property
    def questions(self) -> dict[str, list[str]]:
        if self.folder:
            return {self.folder.name: list(load_collection(self.folder).queries.values())}
        return {
            f"{self.size:,}, {label}": zipf.queries(300, stop_words=kept)
            for label, kept in (("any words", True), ("no stop words", False))
        }

    @cached_property
    def ours(self) -> BM25Retriever:
        return self._retriever("ours")

    @cached_property
    def in_memory(self) -> BM25Retriever:
        return BM25Retriever.from_defaults(nodes=self.nodes)

    @cached_property
    def stock(self) -> StockRetriever:
        return self._retriever("stock")

    def saved(self, rival: str) -> str:
        return str(zipf.saved(rival, self.size, self.cache))

    def _retriever(self, rival: str):
        if self.folder:
            return RETRIEVERS[rival].from_defaults(nodes=self.nodes)
        return RETRIEVERS[rival].from_persist_dir(self.saved(rival))


def prepare(corpus: Corpus) -> None:
    for rival in ("ours", "stock", "tantivy"):
        corpus.saved(rival)


def retrieve(corpus: Corpus) -> None:
    """The whole `retrieve()` call, with our nodes in memory and in a file."""
    memory = corpus.in_memory

    def stock(backend: str, question: str) -> object:
        corpus.stock.bm25.backend = backend
        return corpus.stock.retrieve(question)

    with tempfile.TemporaryDirectory() as folder:
        memory.persist(folder)
        durable = BM25Retriever.from_defaults(store=BM25Store(folder))
        rivals = {"ours, in memory": memory.retrieve, "ours, in a file": durable.retrieve}
        rivals["stock, numba"] = partial(stock, "numba")
        if corpus.folder:  # on a large corpus its top k is slow for a reason apart from BM25
            rivals["stock"] = partial(stock, "numpy")
        settle(*(partial(rival, WARM_UP) for rival in rivals.values()))
        for label, questions in corpus.questions.items():
            for top_k in (10, 100):
                for retriever in (memory, durable, corpus.stock):
                    retriever.similarity_top_k = top_k
                report(f"retrieve(), {label}, top {top_k}", interleaved(rivals, questions))
        durable.store.close()


def engine(corpus: Corpus) -> None:
    """From terms to document numbers, with the same terms for every engine."""
    analyzer = corpus.ours.store.analyzer
    okapi = None
    if corpus.folder:
        documents = [analyzer(node.text) for node in corpus.nodes]
        entries = (AnalyzedDocument(str(number), terms) for number, terms in enumerate(documents))
        ours = IndexSnapshot(Scoring()).changed(add=list(build_segments(entries)))
        theirs, okapi = bm25s.BM25(backend="numba"), BM25Okapi(documents)
        theirs.index(documents, show_progress=False)
        index = zipf.tantivy_index(map(" ".join, documents))
    else:
        ours = corpus.ours.store._backend.read(lambda snapshot, _: snapshot)
        theirs = bm25s.BM25.load(corpus.saved("stock"), backend="numba")
        index = tantivy.Index.open(corpus.saved("tantivy"))
    searcher, schema = index.searcher(), index.schema

    def search_tantivy(top_k: int, terms: list[str]) -> object:
        clauses = [tantivy.Query.term_query(schema, "text", term, "freq") for term in terms]
        query = tantivy.Query.boolean_query([(tantivy.Occur.Should, term) for term in clauses])
        return searcher.search(query, top_k, count=False).hits

    def search_bm25s(top_k: int, terms: list[str]) -> object:
        return theirs.retrieve([terms], k=top_k, show_progress=False)

    settle(partial(search_bm25s, 10, analyzer(WARM_UP)))
    for label, questions in corpus.questions.items():
        for top_k in (10, 100):
            rivals: dict[str, Callable] = {
                "ours": partial(ours.search, top_k=top_k),
                "bm25s, numba": partial(search_bm25s, top_k),
                "tantivy": partial(search_tantivy, top_k),
            }
            if okapi:
                rivals["rank_bm25"] = partial(_search_okapi, okapi, top_k)
            queries = list(map(analyzer, questions))
            report(f"engine, {label}, top {top_k}", interleaved(rivals, queries))


def _search_okapi(okapi: BM25Okapi, top_k: int, terms: list[str]) -> object:
    return np.argpartition(-okapi.get_scores(terms), top_k)[:top_k]


def filters(corpus: Corpus) -> None:
    """A new view with another filter for every question."""
    retriever = corpus.ours

    def filtered(key: str, operand: Callable[[int], object], operator: str, turn) -> object:
        leaf = MetadataFilter(key=key, value=operand(turn[0]), operator=operator)
        return retriever.with_filters(MetadataFilters(filters=[leaf])).retrieve(turn[1])

    def tenant(number: int) -> str:
        return f"tenant-{number % zipf.TENANTS}"

    rivals = {
        "no filter": lambda turn: retriever.retrieve(turn[1]),
        "one tenant of 100": partial(filtered, "tenant", tenant, "=="),
        "one tenant of 2": partial(filtered, "half", lambda number: number % 2, "=="),
        "all tenants but one": partial(filtered, "tenant", tenant, "!="),
    }
    first = timed(rivals["one tenant of 100"], (0, zipf.vocabulary()[0]))
    print(f"first use of a key, with loading the kernel: {first:.2f} s")
    for label, questions in corpus.questions.items():
        for retriever.similarity_top_k in (10, 100):
            title = f"filters, {label}, top {retriever.similarity_top_k}"
            report(title, interleaved(rivals, list(enumerate(questions))))


def build(corpus: Corpus) -> None:
    nodes = corpus.nodes
    settle()
    seconds: dict[str, list[float]] = {rival: [] for rival in corpus.rivals}
    for _ in range(2 if len(nodes) <= 100_000 else 1):
        for rival, times in seconds.items():
            started = perf_counter()
            built = RETRIEVERS[rival].from_defaults(nodes=nodes)
            times.append(perf_counter() - started)
            if rival == "ours":
                corpus.in_memory = built  # spares a later part building it again
            del built
    report(f"build, {len(nodes):,}", seconds)


def open_saved(corpus: Corpus) -> None:
    """Opening an index whose files are in the system's cache."""
    folders = {rival: corpus.saved(rival) for rival in corpus.rivals}
    with tempfile.TemporaryDirectory() as live:
        corpus.ours.persist(live)
        rivals = {
            rival: lambda _, rival=rival: RETRIEVERS[rival].from_persist_dir(folders[rival])
            for rival in corpus.rivals
        }
        rivals["ours, BM25Store(path)"] = lambda _: BM25Store(live).close()
        report(f"open, {corpus.size:,}", interleaved(rivals, range(5)))


def insert(corpus: Corpus) -> None:
    """Single writes to a file, each synced to disk, against building that file again."""
    nodes = zipf.nodes(corpus.size + 300)
    old, new = nodes[: corpus.size], nodes[corpus.size :]
    settle()
    with tempfile.TemporaryDirectory() as folder, closing(BM25Store(folder)) as store:
        rebuild = timed(store.add, old)
        seconds = {
            "insert": [timed(store.add, [node]) for node in new],
            "replace": [timed(store.add, [node]) for node in old[:300]],
            "delete": [timed(store.delete_nodes, [node.node_id]) for node in old[300:600]],
        }
    report(f"durable writes, {corpus.size:,}", {**seconds, "rebuild": [rebuild]})
    print(f"  slowest single write {max(map(max, seconds.values())) * 1e3:.1f} ms")


def memory(corpus: Corpus) -> None:
    """How much a fresh process grows by holding an index, its own nodes apart."""
    print(f"resident memory, {corpus.size:,}")
    for rival in corpus.rivals:
        for how, folder in (("built", None), ("opened", corpus.saved(rival))):
            with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
                grown = process.submit(_growth, rival, corpus.size, folder).result()
            print(f"  {rival:6} {how:7} {grown / 1e6:8.0f} MB", flush=True)


def _growth(rival: str, size: int, folder: str | None) -> int:
    nodes = [] if folder else zipf.nodes(size)
    gc.collect()
    before = psutil.Process().memory_info().rss
    kind = RETRIEVERS[rival]
    _held = kind.from_persist_dir(folder) if folder else kind.from_defaults(nodes=nodes)
    gc.collect()
    return psutil.Process().memory_info().rss - before


def timed(function: Callable, *args: object, **kwargs: object) -> float:
    started = perf_counter()
    _result = function(*args, **kwargs)  # freed after the clock stops
    return perf_counter() - started


PARTS = {
    "prepare": prepare,
    "retrieve": retrieve,
    "engine": engine,
    "filters": filters,
    "build": build,
    "open": open_saved,
    "insert": insert,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--collection", type=Path, help="a BEIR folder, in place of Zipf's corpus")
    parser.add_argument("--size", type=int, default=100_000, help="passages in Zipf's corpus")
    parser.add_argument("--cache", type=Path, help="where built indexes are kept")
    parser.add_argument("--alone", action="store_true", help="no rival for build, open, memory")
    arguments = parser.parse_args()
    if arguments.collection and not {"retrieve", "engine", "build"}.issuperset(arguments.parts):
        parser.error("--collection goes with retrieve, engine and build")
    corpus = Corpus(
        arguments.collection,
        arguments.size,
        arguments.cache or cache_dir("zipf"),
        ["ours"] if arguments.alone else ["ours", "stock"],
    )
    for part in arguments.parts:
        PARTS[part](corpus)


if __name__ == "__main__":
    main()
