import copy
import pickle
import shutil

import pytest

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store
from llama_index_hybrid_rerank.errors import StoreError
from tests.helpers import ids, node, where
from tests.stores.embedded.common import scores, stored_ids
from tests.stores.places import KINDS, store_opener

OPTIONS = {"language": "pt", "k1": 0.5, "b": 0.1, "method": "okapi", "metadata_keys": ["title"]}
NODES = [
    node("a", "contestar a multa", document="frota", tenant="A", title="Prazos", owner="Joana"),
    node("b", "multa por rescisão", tenant="B"),
    node("c", "salário", tenant="A"),
    node("deleted", "multa", tenant="A"),
]


class TaggedStore(BM25Store):
    def __init__(self, tag):
        super().__init__()
        self.tag = tag

    def node_terms(self, node):
        return [self.tag, *super().node_terms(node)]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(params=[pickled, copy.deepcopy])
def duplicate(request):
    return request.param


@pytest.fixture(params=["memory", "file", "saved"])
def store(request, tmp_path):
    with BM25Store(tmp_path if request.param == "file" else None, **OPTIONS) as opened:
        opened.add(NODES)
        opened.delete_nodes(["deleted"])
        if request.param == "saved":
            BM25Retriever(store=opened).persist(tmp_path)
            opened = BM25Retriever.from_persist_dir(tmp_path).store
        opened.search("multa", top_k=1, filters=where(tenant="A"))
        yield opened


def test_a_copy_has_the_nodes_the_settings_and_the_scores(store, duplicate):
    other = duplicate(store)
    assert other.settings == store.settings
    assert other.get_nodes(["a", "b", "c", "deleted"]) == NODES[:3]
    assert scores(other, "multas prazo joana") == scores(store, "multas prazo joana")
    assert ids(other.search("multa", top_k=5, filters=where(tenant="A"))) == ["a"]


def test_a_copy_and_its_original_never_change_each_other(store, duplicate):
    other = duplicate(store)
    other.delete("frota")
    store.add([node("d", "multa")])
    assert (stored_ids(other), other.path) == (["b", "c"], None)
    other.close()
    assert stored_ids(store) == ["a", "b", "c", "d"]


def test_a_pickle_needs_no_file(store, tmp_path):
    data = pickle.dumps(store)
    store.close()
    shutil.rmtree(tmp_path)
    assert stored_ids(pickle.loads(data)) == ["a", "b", "c"]
    assert not tmp_path.exists()


def test_a_copied_retriever_keeps_its_filters(store, duplicate):
    retriever = BM25Retriever(store=store, similarity_top_k=3).with_filters(where(tenant="A"))
    assert ids(duplicate(retriever).retrieve("multa salário")) == ["c", "a"]


@pytest.mark.parametrize("options", [{"token_pattern": r"\w{3}"}, {"tokenizer": list}])
def test_a_copied_retriever_keeps_its_tokenizer(duplicate, options):
    retriever = BM25Retriever(NODES, language="pt", **options)
    assert duplicate(retriever).retrieve("salsa") == retriever.retrieve("salsa") != []


def test_a_copy_of_a_subclass_keeps_its_attributes(duplicate):
    store = TaggedStore("fleet")
    store.add(NODES[:1])
    assert ids(duplicate(store).search("fleet", top_k=1)) == ["a"]


def test_a_pickle_opens_in_a_release_with_other_terms(store, monkeypatch):
    data = pickle.dumps(store)
    monkeypatch.setattr(Analyzer, "__call__", lambda self, text: text.upper().split())
    assert ids(pickle.loads(data).search("salário", top_k=5)) == ["c"]


def test_a_pickle_from_a_newer_release_is_refused():
    state = BM25Store().__getstate__() | {"version": 2}
    with pytest.raises(StoreError, match="newer release"):
        BM25Store().__setstate__(state)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_store_on_a_server_refuses_and_says_what_to_do(kind, duplicate, tmp_path):
    with store_opener(kind, tmp_path) as open_store:
        for value in (open_store(), BM25Retriever(store=open_store())):
            with pytest.raises(StoreError, match=r"BM25Store cannot be pickled.*Open") as caught:
                duplicate(value)
            assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize("kind", KINDS)
def test_a_shallow_copy_is_the_same_store(kind, tmp_path):
    with store_opener(kind, tmp_path) as open_store:
        store = open_store()
        copy.copy(store).add(NODES)
        assert store.count() == len(NODES)
