from dataclasses import FrozenInstanceError
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from llama_index_hybrid_rerank.stores.base import LexicalStore
from tests.helpers import ids, node
from tests.stores.places import KINDS, store_opener


@pytest.fixture(params=KINDS)
def open_store(request, tmp_path):
    with store_opener(request.param, tmp_path) as opener:
        yield opener


class OwnStore(LexicalStore):
    """A user's class, with only what the first release asked of one."""

    add = delete = delete_nodes = clear = count = close = get_nodes = search_terms = None

    def __init__(self, **attributes):
        self.analyzer = Analyzer("pt")
        for name, value in attributes.items():
            setattr(self, name, value)

    def iter_nodes(self):
        yield node("a", "multas", owner="Joana")


def saved(store, folder):
    BM25Retriever(store=store).persist(folder)
    return BM25Retriever.from_persist_dir(folder).store


def test_every_store_has_the_same_frozen_settings(open_store, tmp_path):
    options = {"language": "pt-BR", "k1": 1, "b": 0.1, "metadata_keys": ["title", "a", "title"]}
    open_store(**options).add([node("a", "multa")])
    settings = open_store().settings
    assert settings == BM25Store(**options).settings == saved(open_store(), tmp_path).settings
    assert (settings.k1, settings.method, settings.metadata_keys) == (1, "lucene", ("a", "title"))
    with pytest.raises(FrozenInstanceError):
        settings.k1 = 2


@pytest.mark.parametrize(
    "options",
    [
        {"k1": 1e7},
        {"k1": np.float32(0.5), "b": Fraction(1, 2)},
        {"k1": np.int64(2), "b": Decimal("0.3")},
        {"metadata_keys": frozenset({"title"})},
        {"metadata_keys": {"title": 1}.keys()},
    ],
)
def test_what_one_store_takes_they_all_take(open_store, options):
    open_store(**options).add([node("a", "text", title="diesel")])
    assert ids(open_store(**options).search("diesel", top_k=1)) == ["a"]


@pytest.mark.parametrize(
    "options",
    [
        {"k1": True},
        {"k1": "1"},
        {"k1": 10**400},
        {"b": np.zeros(2)},
        {"metadata_keys": "title"},
        {"metadata_keys": [1]},
        {"analyzer": str.split},
        {"language": "pt", "analyzer": Analyzer("en")},
    ],
)
def test_a_bad_option_is_named(open_store, options):
    with pytest.raises(ConfigurationError, match=f"^{next(iter(options))}"):
        open_store(**options)


def test_every_store_refuses_the_same_arguments(open_store):
    store = open_store()
    for call in (store.add, store.delete, store.delete_nodes, store.get_nodes):
        with pytest.raises(InputError):
            call(7)


def test_the_largest_k1_still_ranks():
    store = BM25Store(k1=1.7e308, method="okapi")
    store.add([node("a", "toll x y z"), node("b", "toll toll"), *(node(n, "x") for n in "cde")])
    assert ids(store.search("toll", top_k=5)) == ["b", "a"]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, {}),
        ({"k1": 0.5, "b": None, "metadata_keys": []}, {"k1": 0.5, "metadata_keys": []}),
        ({"settings": {"host": "search"}, "method": "okapi"}, {"method": "okapi"}),
    ],
)
def test_a_user_s_own_store_is_saved_with_its_settings(tmp_path, attributes, expected):
    loaded = saved(OwnStore(**attributes), tmp_path)
    assert loaded.settings == BM25Store(language="pt", **expected).settings
    assert ids(loaded.search("multa", top_k=1)) == ["a"]
