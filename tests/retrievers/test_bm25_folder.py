import inspect
import os
import shutil
import sys

import pytest
import Stemmer
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.vector_stores import MetadataFilters
from llama_index.retrievers.bm25 import BM25Retriever as StockRetriever

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store, HybridFusionRetriever
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from tests.helpers import ids, node, where

NODES = [
    node("a", "O prazo para contestar a multa é de trinta dias", tenant="A", document="frota"),
    node("b", "A multa por rescisão não se aplica ao contrato", tenant="B"),
    node("c", "As multas da frota são pagas pela empresa", tenant="A"),
]


@pytest.fixture
def retriever():
    return BM25Retriever.from_defaults(nodes=NODES, language="pt", similarity_top_k=5)


def test_save_and_load_give_the_same_results_in_the_same_language(retriever, tmp_path):
    retriever.persist(str(tmp_path / "new" / "folder"))
    loaded = BM25Retriever.from_persist_dir(str(tmp_path / "new" / "folder"))
    assert loaded.retrieve("contestando multas") == retriever.retrieve("contestando multas")
    assert (loaded.similarity_top_k, loaded.store.analyzer.language) == (5, "pt")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (MetadataFilters(filters=[where("not", tenant="A")]), ["b"]),
        (MetadataFilters(filters=[], condition="or"), []),
    ],
)
def test_filters_are_saved(retriever, tmp_path, filters, expected):
    retriever.with_filters(filters).persist(tmp_path)
    assert ids(BM25Retriever.from_persist_dir(tmp_path).retrieve("multa")) == expected


def test_a_loaded_retriever_is_independent_of_its_folder(retriever, tmp_path):
    retriever.persist(folder := tmp_path / "saved")
    first, second = (BM25Retriever.from_persist_dir(folder) for _ in range(2))
    first.store.add([node("d", "multa")])
    first.store.delete("frota")
    assert BM25Retriever.from_persist_dir(folder).store.count() == 3
    first.persist(folder)
    assert sorted(ids(BM25Retriever.from_persist_dir(folder).retrieve("multa"))) == ["b", "c", "d"]
    shutil.rmtree(folder)
    assert second.retrieve("multa") == retriever.retrieve("multa")


def test_a_folder_serves_both_a_live_store_and_a_saved_retriever(retriever, tmp_path):
    retriever.persist(tmp_path)
    with BM25Store(tmp_path) as live:
        assert live.search("multa", top_k=5) == retriever.retrieve("multa")
        live.delete_nodes(["a"])
        BM25Retriever(store=live).persist(tmp_path)
        live.delete_nodes(["b"])
    assert BM25Retriever.from_persist_dir(tmp_path).store.count() == 2
    (tmp_path / "bm25-retriever.sqlite").unlink()
    with BM25Retriever.from_persist_dir(tmp_path).store as reopened:
        assert reopened.count() == 1


def test_persist_clears_away_the_draft_of_a_process_killed_long_ago(retriever, tmp_path):
    old, recent = (tmp_path / f".bm25-retriever.sqlite.{digit * 32}.tmp" for digit in "01")
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    retriever.persist(tmp_path)
    assert (old.exists(), recent.exists()) == (False, True)


def test_any_lexical_store_can_be_saved(tmp_path):
    retriever = HybridFusionRetriever.from_index(VectorStoreIndex(NODES), language="pt").retrievers[
        1
    ]
    retriever.persist(tmp_path)
    assert BM25Retriever.from_persist_dir(tmp_path).retrieve("multa") == retriever.retrieve("multa")


def test_a_missing_or_damaged_folder_is_named_and_left_alone(retriever, tmp_path):
    with pytest.raises(StoreError, match="no saved BM25 retriever"):
        BM25Retriever.from_persist_dir(tmp_path / "missing")
    retriever.persist(tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damaged := file.read_bytes()[:5000])
    with pytest.raises(StoreError, match="damaged"):
        BM25Retriever.from_persist_dir(tmp_path)
    assert [found.read_bytes() for found in tmp_path.iterdir()] == [damaged]


def test_every_stock_argument_is_taken_with_its_default():
    parameters = inspect.signature(StockRetriever.from_defaults).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    retriever = BM25Retriever.from_defaults(**defaults | {"nodes": NODES})
    assert (retriever.store.analyzer, retriever.similarity_top_k) == (Analyzer("en"), 2)


@pytest.mark.parametrize(
    ("arguments", "query", "expected"),
    [
        ({"stemmer": Stemmer.Stemmer("portuguese"), "language": "pt"}, "contestando", ["a"]),
        ({"stemmer": Stemmer.Stemmer("portuguese")}, "rescisoes", ["b"]),
        ({"skip_stemming": True, "language": "pt"}, "multas", ["c"]),
        ({"token_pattern": r"\w{3}", "language": "pt"}, "empurrar", ["c"]),
        ({"language": ["frota"]}, "frota", []),
    ],
)
def test_stock_arguments_apply_and_are_saved(tmp_path, arguments, query, expected):
    retriever = BM25Retriever.from_defaults(nodes=NODES, **arguments)
    for _ in range(3):
        assert ids(retriever.retrieve(query)) == expected
        retriever.persist(tmp_path)
        retriever = BM25Retriever.from_persist_dir(tmp_path)


def test_a_tokenizer_must_be_passed_again(tmp_path):
    BM25Retriever.from_defaults(nodes=NODES, tokenizer=str.split).persist(tmp_path)
    with pytest.raises(ConfigurationError, match="custom tokenizer"):
        BM25Retriever.from_persist_dir(tmp_path)
    loaded = BM25Retriever.from_persist_dir(tmp_path, analyzer=Analyzer(tokenizer=str.split))
    assert ids(loaded.retrieve("frota")) == ["c"]


def test_a_stock_folder_opens_without_bm25s_and_keeps_its_mask(tmp_path, monkeypatch):
    stock = StockRetriever.from_defaults(nodes=NODES, similarity_top_k=3, filters=where(tenant="A"))
    stock.persist(str(tmp_path))
    monkeypatch.setitem(sys.modules, "bm25s", None)
    loaded = BM25Retriever.from_persist_dir(tmp_path, mmap=True)
    assert (loaded.similarity_top_k, loaded.store.analyzer.language) == (3, "pt")
    assert sorted(ids(loaded.retrieve("multa rescisão"))) == ["a", "c"]
    assert loaded.store.get_nodes(["a"]) == NODES[:1]
    assert BM25Retriever.from_persist_dir(tmp_path, language="es").store.analyzer.language == "es"


def test_documents_in_a_stock_folder_keep_their_text(tmp_path):
    StockRetriever.from_defaults(nodes=[Document(text="diesel price")]).persist(str(tmp_path))
    (hit,) = BM25Retriever.from_persist_dir(tmp_path).retrieve("diesel")
    assert hit.get_content() == "diesel price"


def test_a_stock_folder_that_lost_a_node_is_refused(tmp_path):
    StockRetriever.from_defaults(nodes=NODES, filters=where(tenant="A")).persist(str(tmp_path))
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_bytes(corpus.read_bytes().split(b"\n", 1)[1])
    with pytest.raises(StoreError, match="has 2 nodes"):
        BM25Retriever.from_persist_dir(tmp_path)
