"""`doc_ids=` and `node_ids=` are permissions, in every vector store and lexical store."""

import copy
import pickle
from contextlib import closing
from functools import wraps

import numpy as np
import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex

from llama_index_hybrid_rerank import (
    BM25Retriever,
    BM25Store,
    HybridFusionRetriever,
    MultiQuery,
    ParentChildChunker,
    trace,
)
from llama_index_hybrid_rerank.errors import FilterError
from llama_index_hybrid_rerank.evaluation import GoldenSet, compare, tune
from llama_index_hybrid_rerank.filters.ids import within_ids
from llama_index_hybrid_rerank.index.backends.base import VectorBackend
from llama_index_hybrid_rerank.stores.remote.store import RemoteStore
from tests.helpers import ScriptedLLM, ids, node, uuid_for, where
from tests.index.engines import Witness, bm25_of, dense_of, engine_over, names, passage
from tests.index.places import PLACES, kinds
from tests.index.test_unknown_stores import Homemade
from tests.retrievers.test_as_typed import OwnStore
from tests.stores.places import KINDS, store_opener


def claiming(name, text, document):
    made = passage(name, text)
    made.metadata |= dict.fromkeys(["doc_id", "ref_doc_id", "document_id"], document)
    return made


# More than a search's depth of better matches, and metadata that names other documents.
HIDDEN = [passage(f"hidden {n}", f"pump pump pump w{n} x{n}") for n in range(130)]
NODES = [
    claiming("impostor", "pump ERR-4021 carburetor north plant", "manual"),
    claiming("manual", "the pump manual for the long night shift", "impostor"),
    *HIDDEN,
    passage('it\'s "odd"', "oil for each pump and valve", tenant="B"),
]
ALLOWED = ['it\'s "odd"', "manual"]
UNKNOWN = [*(uuid_for(f"unknown {number}") for number in range(3000)), "no uuid", "\0", "\ud800"]


def restrictions(allowed=ALLOWED, more=()):
    return {"doc_ids": [*allowed, *more]}, {"node_ids": [*map(uuid_for, allowed), *more]}


either = pytest.mark.parametrize("within", restrictions(), ids=["doc_ids", "node_ids"])


@pytest.fixture
def index():
    return VectorStoreIndex(NODES)


def calls_to(monkeypatch, kind, method):
    calls, real = [], getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", kinds())
def test_they_bind_both_searches_over_every_vector_store(kind, wrapped, tmp_path, monkeypatch):
    with closing(PLACES[kind](tmp_path)) as place:
        place.add(NODES)
        index = place.index(BM25Store() if wrapped else None)
        for within in (*restrictions(), *restrictions(more=UNKNOWN)):
            engine = engine_over(index, **within)
            for search in (engine, dense_of(engine), bm25_of(engine)):
                assert sorted(names(search.retrieve("pump ERR-4021"))) == ALLOWED
            assert names(engine.with_filters(where(tenant="A")).retrieve("pump")) == ["manual"]
        for within in (*restrictions([]), *restrictions([], ["no uuid"])):
            assert engine_over(index, **within).retrieve("pump") == []
        if place.has_fields:  # the store itself keeps to the list, so its size does not matter
            for within in restrictions():
                dense = dense_of(engine_over(index, **within))
                with monkeypatch.context() as patch:
                    queries = calls_to(patch, VectorBackend, "_hits")
                    dense.retrieve("pump")
                assert [len(result.ids) for _, result, _ in queries] == [2]


@pytest.mark.parametrize("kind", [kind for kind in kinds() if kind == "chroma"])
def test_a_listed_node_may_be_deleted_during_a_search(kind, tmp_path, monkeypatch):
    place = PLACES[kind](tmp_path)
    place.add(NODES)
    dense, collection = dense_of(engine_over(place.index(), doc_ids=ALLOWED)), place.collection()
    real = type(collection).query

    @wraps(real)
    def late(*args, **kwargs):
        place.delete(uuid_for(ALLOWED[0]))
        return real(*args, **kwargs)

    monkeypatch.setattr(type(collection), "query", late)
    assert names(dense.retrieve("pump")) == ["manual"]


def test_a_store_that_ignores_them_is_searched_deeper():
    index = VectorStoreIndex.from_vector_store(Homemade())
    index.insert_nodes(NODES)
    for within in restrictions():
        engine = engine_over(index, **within)
        for search in (engine, dense_of(engine), bm25_of(engine)):
            assert sorted(names(search.retrieve("pump"))) == ALLOWED


@pytest.mark.parametrize("kind", KINDS)
def test_every_lexical_store_keeps_to_them_itself(kind, tmp_path, monkeypatch):
    with store_opener(kind, tmp_path) as opened:
        store = opened()
        store.add([*NODES, node("no uuid, no document", "pump")])
        expected = [h for h in store.search("pump", top_k=200) if h.node.ref_doc_id in ALLOWED]
        asked = calls_to(monkeypatch, type(store._server), "best") if kind != "embedded" else None
        for within in (*restrictions(), *restrictions(more=UNKNOWN)):
            assert ids(store.search("pump", top_k=2, filters=within_ids(None, **within))) == ids(
                expected
            )
        assert not isinstance(store, RemoteStore) or len(asked) == 4
        alone = within_ids(None, node_ids=["no uuid, no document"])
        assert ids(store.search("pump", top_k=2, filters=alone)) == ["no uuid, no document"]
        for within in restrictions([]):
            assert store.search("pump", top_k=2, filters=within_ids(None, **within)) == []


class MetadataOnly(OwnStore):
    """It knows no key but the tenant."""

    def search_terms(self, terms, *, top_k, filters=None):
        assert filters is None or {leaf.key for leaf in filters.filters} == {"tenant"}
        return super().search_terms(terms, top_k=top_k, filters=filters)


@either
@pytest.mark.parametrize("store", [BM25Store, MetadataOnly])
def test_codes_phrases_and_spellings_of_other_nodes_do_not_show(index, within, store):
    engine = engine_over(index, store=store(), **within)
    for question in ("pump ERR-4021", 'pump "north plant"'):
        assert sorted(names(engine.retrieve(question))) == ALLOWED
    assert engine.retriever.exact_matches("ERR-4021") == []
    assert names(bm25_of(engine.with_filters(where(tenant="A"))).retrieve("pump")) == ["manual"]
    assert corrections(engine_over(index), "carbureter") == {"carbureter": "carburetor"}
    assert corrections(engine, "carbureter manuel") == {"manuel": "manual"}


def corrections(engine, question):
    with trace() as traced:
        engine.retrieve(question)
    (stage,) = [each for each in traced.queries[0].stages if each.name == "bm25"]
    return stage.details.get("corrections", {})


@either
async def test_they_hold_in_views_copies_and_rewrites(index, within):
    rewriter = MultiQuery(llm=ScriptedLLM(replies=["north plant carburetor"]), num_queries=2)
    engine = engine_over(index, expansions=[rewriter], **within)
    views = [
        engine.with_filters(None),
        engine.with_filters(where("or", tenant="A", name=ALLOWED[0])),
        engine.with_config(engine.config.replace(top_n=20)),
        copy.deepcopy(engine),
        pickle.loads(pickle.dumps(engine)),
        HybridFusionRetriever.from_index(index, similarity_top_k=9, **within),
    ]
    for view in views:
        assert sorted(names(view.retrieve("pump"))) == ALLOWED
        assert sorted(names(await view.aretrieve("pump"))) == ALLOWED


@either
def test_they_hold_in_a_saved_retriever(index, within, tmp_path):
    bm25_of(engine_over(index, **within)).persist(tmp_path)
    assert sorted(names(BM25Retriever.from_persist_dir(tmp_path).retrieve("pump"))) == ALLOWED


@either
@pytest.mark.filterwarnings("ignore:The golden set is too small")
def test_they_hold_in_compare_and_tune(index, within):
    witness = Witness()
    golden = GoldenSet.from_records(
        [{"query": f"pump north plant {number}", "doc_id": "manual"} for number in range(12)]
    )
    compare(index, golden, reranker=witness, **within)
    tune(index, golden, reranker=witness, **within)
    assert set(witness.texts) == {NODES[1].text, NODES[-1].text}


def test_both_lists_must_allow_a_node(index):
    engine = engine_over(index, doc_ids=ALLOWED, node_ids=map(uuid_for, ["manual", "impostor"]))
    assert names(engine.retrieve("pump")) == ["manual"]


def test_an_empty_list_gives_not_found(index):
    assert engine_over(index, doc_ids=[]).query("pump").metadata["not_found"]


def test_a_later_node_of_a_listed_document_is_found(index):
    listed = ["new"]
    engine = engine_over(index, doc_ids=listed)
    listed.append("manual")
    index.insert_nodes([passage("new", "pump")])
    assert names(engine.retrieve("pump")) == ["new"]


@pytest.mark.parametrize("container", [set, tuple, iter, np.array])
def test_any_collection_of_strings_is_a_list(index, container):
    assert sorted(names(engine_over(index, doc_ids=container(ALLOWED)).retrieve("pump"))) == ALLOWED


@pytest.mark.parametrize("name", ["doc_ids", "node_ids"])
@pytest.mark.parametrize("bad", ["manual", "", b"manual", 7, [7], [None], {"manual": False}])
def test_what_is_no_list_of_ids_is_refused(index, name, bad):
    for build in (engine_over, HybridFusionRetriever.from_index):
        with pytest.raises(FilterError, match=name):
            build(index, **{name: bad})


def test_a_parent_is_served_under_node_ids_only_if_it_is_listed_with_all_its_chunks():
    storage = StorageContext.from_defaults()
    text = "The pump hums. Its code is 9911. Oil runs out."
    chunker = ParentChildChunker(docstore=storage.docstore, chunk_size=4, tokenizer=str.split)
    children = chunker([Document(id_="doc", text=text)])
    index = VectorStoreIndex(children, storage_context=storage)
    (parent,) = {child.parent_node.node_id for child in children}
    chunks = ids(children)

    def served(**within):
        return set(
            ids(engine_over(index, parents=True, diversity=False, **within).retrieve("pump"))
        )

    assert len(chunks) > 2
    assert served(doc_ids=["doc"]) == served(node_ids=[parent, *chunks]) == {parent}
    assert served(node_ids=chunks) == set(chunks)
    assert served(node_ids=chunks[:1]) == served(node_ids=[parent, chunks[0]]) == {chunks[0]}
