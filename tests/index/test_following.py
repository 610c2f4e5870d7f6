import contextvars
from enum import Enum

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import IndexNode

from llama_index_hybrid_rerank import (
    BM25Retriever,
    BM25Store,
    HybridFusionRetriever,
    HybridVectorStore,
)
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.index.local_writes import LocalWrites
from llama_index_hybrid_rerank.stores.base import LexicalStore
from tests.helpers import ScriptedLLM, ids, node, uuid_for, where
from tests.indexes import KINDS, document, index_over, sources, staff_handbook, vector_store
from tests.retrievers.hybrid.parts import Fixed
from tests.stores.places import store_opener


def bm25_of(index, **options):
    return HybridFusionRetriever.from_index(index, **options).retrievers[1]


@pytest.fixture(params=KINDS)
def index(request):
    return index_over(vector_store(request.param), staff_handbook())


@pytest.fixture(params=["its own store", "the user's store"])
def options(request):
    own = request.param == "its own store"
    return {"language": "pt"} if own else {"store": BM25Store(language="pt")}


def test_a_deleted_node_is_never_served_and_the_list_refills(index, options):
    retriever = bm25_of(index, retriever_top_k=1, **options)
    (first,) = retriever.retrieve("férias trinta dias")
    index.delete_nodes([first.node_id])
    assert sources(retriever.retrieve("férias trinta dias")) == ["salario"]
    index.delete_ref_doc("salario")
    assert retriever.retrieve("férias trinta dias") == []


def test_a_changed_node_is_served_only_as_it_is_now(index, options):
    key = uuid_for("policy")
    index.insert_nodes([node(key, "diária antiga", document="d", tenant="a")])
    retriever = bm25_of(index, **options)
    index.insert_nodes([node(key, "diária nova", document="d", tenant="b")])
    assert retriever.with_filters(where(tenant="a")).retrieve("diária") == []
    assert [hit.text for hit in retriever.retrieve("diária")] == ["diária nova"]
    assert retriever.retrieve("antiga") == []


def test_the_default_store_is_followed_with_no_call(options):
    index = index_over(vector_store("default"))
    retriever = bm25_of(index, **options)
    index.insert(document("frota", "seguro"))
    assert sources(retriever.retrieve("seguros")) == ["frota"]


def test_nothing_is_deleted_from_the_users_store(index):
    store = BM25Store(language="pt")
    retriever = bm25_of(index, store=store)
    store.add([node("other", "férias de outro índice")])
    assert sources(retriever.retrieve("férias")) == ["ferias"]
    assert store.count() == 4


def test_contradictions_are_refused(index):
    with pytest.raises(ConfigurationError, match="contradicts"):
        bm25_of(index, language="en", store=BM25Store(language="pt"))
    HybridVectorStore.adopt(index, BM25Store(language="pt"))
    with pytest.raises(ConfigurationError, match="another lexical store"):
        bm25_of(index, store=BM25Store(language="pt"))


def test_metadata_that_is_stored_as_a_string_does_not_look_changed():
    status = Enum("Status", {"IN_FORCE": "in force"})
    index = VectorStoreIndex([node("a", "fee", status=status.IN_FORCE)])
    assert ids(bm25_of(index).retrieve("fee")) == ["a"]


def test_qdrant_points_with_numbers_for_ids_are_served():
    from qdrant_client import models

    store = vector_store("qdrant")
    store.client.create_collection("passages", models.VectorParams(size=1, distance="Cosine"))
    points = [models.PointStruct(id=n, vector=[1.0], payload={"text": "fee"}) for n in (0, 7)]
    store.client.upsert("passages", points)
    retriever = bm25_of(VectorStoreIndex.from_vector_store(store))
    assert sorted(ids(retriever.retrieve("fee"))) == ["0", "7"]


@pytest.mark.parametrize("question", ["pump", "ZX-450B"])
def test_links_to_the_objects_of_an_index_are_followed(question):
    inner = VectorStoreIndex([node("manual", "Change the filter.")]).as_retriever()
    index = VectorStoreIndex(objects=[IndexNode(text="pump ZX-450B", index_id="x", obj=inner)])
    assert ids(HybridFusionRetriever.from_index(index).retrieve(question)) == ["manual"]


def test_a_link_that_holds_an_identifier_does_not_lead_past_a_filter():
    secret = node("secret", "salaries", tenant="b")
    link = IndexNode(text="ZX-450B", index_id="x", obj=secret, metadata={"tenant": "a"})
    retriever = HybridFusionRetriever.from_index(VectorStoreIndex([link]))
    assert retriever.with_filters(where(tenant="a")).retrieve("ZX-450B") == []


def saved_and_opened(retriever, folder):
    retriever.persist(folder)
    return BM25Retriever.from_persist_dir(folder)


def test_persist_keeps_the_settings_and_so_excluded_metadata_stays_out(index, tmp_path):
    index.insert(document("rh", "ficha", owner="Joana"))
    store = BM25Store(language="pt", k1=0.5, b=0.1, method="okapi", metadata_keys=[])
    live = bm25_of(index, store=store)
    opened = saved_and_opened(live, tmp_path)
    assert opened.store.settings == live.store.settings == store.settings
    assert (live.store.k1, live.store.b, live.store.method) == (0.5, 0.1, "okapi")
    assert opened.retrieve("Joana") == []
    assert opened.retrieve("ficha")[0].score == live.retrieve("ficha")[0].score


def test_persist_writes_the_nodes_as_the_index_has_them_now(index, options, tmp_path):
    key = uuid_for("policy")
    index.insert_nodes([node(key, "diária antiga", document="d", tenant="a")])
    live = bm25_of(index, **options)
    index.delete_ref_doc("ferias")
    index.insert_nodes([node(key, "diária nova", document="d", tenant="b")])
    opened = saved_and_opened(live, tmp_path)
    assert opened.retrieve("férias antiga") == []
    assert opened.with_filters(where(tenant="a")).retrieve("diária") == []
    assert opened.store.count() == live.store.count() == 3
    assert [each.text for each in live.store.get_nodes([key])] == ["diária nova"]


def test_persist_has_what_was_inserted_since_the_last_search(options, tmp_path):
    index = index_over(vector_store("default"))
    live = bm25_of(index, **options)
    index.insert(document("frota", "seguro"))
    assert sources(saved_and_opened(live, tmp_path).retrieve("seguro")) == ["frota"]


async def test_changes_are_looked_for_once_a_request(monkeypatch):
    index = index_over(vector_store("default"), staff_handbook())
    llm = ScriptedLLM(replies=["placa\ncadastro"])
    inner = HybridFusionRetriever.from_index(index, language="pt", num_queries=3, llm=llm)
    retriever = HybridFusionRetriever([inner, inner.retrievers[1]])
    looks, take_in = [], LocalWrites.take_in
    monkeypatch.setattr(LocalWrites, "take_in", lambda self: looks.append(1) or take_in(self))
    question = "ERR-4021 ERR-4022 ZX-450B"
    retriever.retrieve(question)
    index.insert(document("bomba", "peça ZX-450B"))
    assert "bomba" in sources(await retriever.aretrieve(question))
    assert len(looks) == 2


def test_a_context_that_outlives_its_request_looks_again():
    index = index_over(vector_store("default"))
    lexical, contexts = bm25_of(index), []
    keeper = Fixed("", before=lambda: contexts.append(contextvars.copy_context()))
    HybridFusionRetriever([lexical, keeper]).retrieve("fee")
    index.insert(document("new", "fee"))
    assert sources(contexts[0].run(lexical.retrieve, "fee")) == ["new"]


def test_a_store_of_the_users_own_class_may_mean_something_else_by_method():
    inner = BM25Store(language="pt")
    members = {
        name: staticmethod(getattr(inner, name)) for name in LexicalStore.__abstractmethods__
    }
    own = type("Own", (LexicalStore,), {**members, "analyzer": inner.analyzer, "method": "POST"})
    index = index_over(vector_store("default"), staff_handbook())
    assert sources(bm25_of(index, store=own()).retrieve("salários")) == ["salario"]


def test_settings_that_another_writer_chose_later_are_followed(tmp_path):
    index = index_over(vector_store("qdrant"))
    with store_opener("qdrant-local", tmp_path) as open_store:
        retriever = bm25_of(index, store=open_store())
        written = [node(uuid_for("a"), "Prazos para contestações")]
        index.insert_nodes(written)
        open_store(language="pt").add(written)
        retriever.retrieve("prazo")  # the store learns of its settings
        assert ids(retriever.retrieve("contestação")) == ids(written)
