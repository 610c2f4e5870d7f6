"""A call that the stock BM25 retriever takes means the same here, or names its replacement."""

import inspect

import bm25s
import numpy as np
import pytest
import Stemmer
from llama_index.retrievers.bm25 import BM25Retriever as StockRetriever

from llama_index_hybrid_rerank import BM25Retriever
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.helpers import ids, node, where

NODES = [
    node("a", "as multas do motorista", tenant="A"),
    node("b", "multa multa", tenant="B"),
    node("c", "pedágio", tenant="A"),
]
PATTERN = r"(?u)\b\w\w+\b"


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


@pytest.mark.parametrize("method", ["__init__", "from_defaults", "from_persist_dir", "persist"])
def test_every_stock_argument_has_its_stock_place(method):
    assert positional(getattr(BM25Retriever, method)) == positional(getattr(StockRetriever, method))


@pytest.mark.parametrize("kind", [StockRetriever, BM25Retriever])
def test_positional_calls_find_the_same(kind):
    stemmer, ours = Stemmer.Stemmer("portuguese"), where(tenant="A")
    built = kind(NODES, stemmer, "pt", None, 1, None, None, None, False, False, PATTERN, ours, None)
    made = kind.from_defaults(
        None, NODES, None, stemmer, "pt", 1, False, False, PATTERN, ours, None
    )
    assert ids(built.retrieve("multa")) == ids(made.retrieve("multa")) == ["a"]
    unstemmed = kind.from_defaults(None, NODES, None, None, "pt", 1, False, True)
    assert ids(unstemmed.retrieve("multas")) == ["a"]


@pytest.mark.parametrize(
    ("options", "replacement"),
    [
        ({"existing_bm25": bm25s.BM25()}, "store="),
        ({"nodes": NODES, "corpus_weight_mask": [1, 0, 1]}, "filters="),
        ({"nodes": NODES, "corpus_weight_mask": np.zeros(3)}, "filters="),
    ],
)
def test_the_parts_of_bm25s_are_refused(options, replacement):
    with pytest.raises(ConfigurationError, match=f"{list(options)[-1]}.*{replacement}"):
        BM25Retriever(**options)


def test_the_keywords_of_bm25s_are_taken_at_their_defaults(tmp_path):
    saving, loading = defaults(bm25s.BM25.save), defaults(bm25s.BM25.load)
    del saving["corpus"], loading["load_corpus"]  # the stock retriever passes these itself
    BM25Retriever(NODES, language="pt").persist(tmp_path, "utf-8", **saving)
    loaded = BM25Retriever.from_persist_dir(tmp_path, "utf-8", **loading)
    assert ids(loaded.retrieve("pedagio")) == ["c"]


def test_a_keyword_that_would_change_the_files_or_the_scores_is_refused(tmp_path):
    retriever = BM25Retriever(NODES, language="pt")
    with pytest.raises(ConfigurationError, match=r"corpus_name.*a folder of its own"):
        retriever.persist(tmp_path, corpus_name="other.jsonl")
    assert not list(tmp_path.iterdir())
    retriever.persist(tmp_path)
    with pytest.raises(ConfigurationError, match=r"override_params.*BM25Store\(k1="):
        BM25Retriever.from_persist_dir(tmp_path, override_params={"k1": 2})
    with pytest.raises(TypeError, match="filters"):
        BM25Retriever.from_persist_dir(tmp_path, filters=where(tenant="A"))


def test_from_defaults_gives_a_subclass_only_what_it_was_given():
    class Narrow(BM25Retriever):
        def __init__(self, nodes, *, store, language, similarity_top_k, filters):
            super().__init__(nodes, language=language)

    assert ids(Narrow.from_defaults(nodes=NODES, language="pt").retrieve("pedagio")) == ["c"]
