import asyncio
import threading

import pytest
from llama_index.core import Document, StorageContext, SummaryIndex, VectorStoreIndex
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.bridge.pydantic import Field
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import IndexNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import QdrantClient

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store, HybridVectorStore
from llama_index_hybrid_rerank.errors import ConfigurationError, FilterError
from llama_index_hybrid_rerank.parent_records import save_parents
from llama_index_hybrid_rerank.tracing import trace
from tests.helpers import ids, node, uuid_for, where

NODES = [
    node("a", "Férias de trinta dias", tenant="A", team="rh"),
    node("b", "Salário e férias", tenant="B", team="rh"),
    node("c", "Férias do motorista da frota", tenant="A", team="frota"),
]


@pytest.fixture
def retriever():
    return BM25Retriever.from_defaults(nodes=NODES, language="pt", similarity_top_k=10)


def test_writes_to_the_store_show_at_once(retriever):
    retriever.store.add([node("d", "salários atrasados")])
    retriever.store.delete_nodes(["b"])
    assert ids(retriever.retrieve("salario")) == ["d"]


def test_it_can_start_with_no_nodes():
    retriever = BM25Retriever.from_defaults(nodes=[])
    assert retriever.retrieve("fleet") == []
    retriever.store.add([node("a", "fleet")])
    assert ids(retriever.retrieve("fleet")) == ["a"]


def test_similarity_top_k_can_be_set_and_is_checked(retriever):
    retriever.similarity_top_k = 1
    assert len(retriever.retrieve("ferias")) == 1
    for bad in (0, -1, 1.5, True, None):
        with pytest.raises(ConfigurationError, match="similarity_top_k"):
            retriever.similarity_top_k = bad


def test_a_view_can_only_narrow(retriever):
    tenant = retriever.with_filters(where(tenant="A"))
    assert tenant.store is retriever.store
    assert tenant.retrieve("salário") == []
    assert ids(tenant.with_filters(None).retrieve("férias")) == ["a", "c"]
    assert ids(tenant.with_filters(where("or", tenant="B", team="rh")).retrieve("férias")) == ["a"]
    assert len(retriever.retrieve("férias")) == 3


def test_changing_a_filter_afterwards_changes_nothing():
    filters = where(tenant="B")
    retriever = BM25Retriever.from_defaults(nodes=NODES, language="pt", filters=filters)
    filters.filters.clear()
    retriever.filters.filters.clear()
    assert ids(retriever.retrieve("férias")) == ["b"]


def test_a_filter_that_cannot_be_evaluated_is_an_error(retriever):
    with pytest.raises(FilterError):
        retriever.with_filters({"tenant": "A"})


def test_matched_terms_can_be_asked_for_and_are_traced(retriever):
    with trace() as recorded:
        (hit,) = retriever.retrieve("salários de zebras")
    assert retriever.matched_terms("salários de zebras", hit) == Analyzer("pt")("salário")
    (step,) = recorded.queries[0].stages
    assert (step.kind, step.name, step.after_ids) == ("retrieve", "bm25", ["b"])
    assert step.details["matched_terms"] == {"b": Analyzer("pt")("salário")}


class EventNames(BaseEventHandler):
    names: list = Field(default_factory=list)

    def handle(self, event, **kwargs):
        self.names.append(event.class_name())


def test_each_kind_of_observer_hears_a_retrieval(retriever, monkeypatch):
    root, spans, events, calls = get_dispatcher(), SimpleSpanHandler(), EventNames(), []
    callbacks, stock_method = LlamaDebugHandler(print_trace_on_end=False), BaseRetriever.retrieve
    monkeypatch.setattr(root, "span_handlers", [])
    monkeypatch.setattr(root, "event_handlers", [])
    expected = retriever.retrieve("salário")

    def agent(self, query):
        calls.append(query)
        return stock_method(self, query)

    for observer in [
        (root, "span_handlers", [spans]),
        (root, "event_handlers", [events]),
        (retriever, "callback_manager", CallbackManager([callbacks])),
        (BaseRetriever, "retrieve", agent),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(*observer)
            assert retriever.retrieve("salário") == expected
    names = [span.id_.split("-")[0] for span in spans.completed_spans]
    assert names == ["BM25Retriever._retrieve", "BM25Retriever.retrieve"]  # as any retriever's
    assert events.names == ["RetrievalStartEvent", "StageEvent", "RetrievalEndEvent"]
    assert len(callbacks.get_event_pairs(CBEventType.RETRIEVE)) == len(calls) == 1


def test_async_gives_the_same_off_the_event_loop():
    threads = []

    def tokenizer(text):
        threads.append(threading.current_thread())
        return text.split()

    retriever = BM25Retriever.from_defaults(nodes=NODES, tokenizer=tokenizer)
    expected = retriever.retrieve("frota")
    assert asyncio.run(retriever.aretrieve("frota")) == expected != []
    assert threads[-1] is not threading.current_thread()


def test_a_deleted_document_is_absent():
    documents = [Document(id_="old", text="diesel price"), Document(id_="new", text="diesel tax")]
    index = VectorStoreIndex.from_documents(documents)
    index.delete_ref_doc("old")
    hits = BM25Retriever.from_defaults(index=index).retrieve("diesel")
    assert [hit.text for hit in hits] == ["diesel tax"]


@pytest.mark.parametrize("kind", [VectorStoreIndex, SummaryIndex])
def test_indexes_that_share_a_docstore_find_only_their_own_nodes(kind):
    docstore = SimpleDocumentStore()
    for name in ("first", "second"):
        context = StorageContext.from_defaults(docstore=docstore)
        index = kind([node(name, "diesel")], storage_context=context)
        assert ids(BM25Retriever.from_defaults(index).retrieve("diesel")) == [name]


def test_a_docstore_is_searched_without_its_parent_chunks():
    docstore = SimpleDocumentStore()
    docstore.add_documents([node("child", "diesel")])
    save_parents(docstore, [node("parent", "diesel and more", document="manual")])
    assert ids(BM25Retriever.from_defaults(docstore=docstore).retrieve("diesel")) == ["child"]


def test_an_index_over_qdrant_has_no_docstore_and_is_searchable():
    vectors = QdrantVectorStore("nodes", client=QdrantClient(":memory:"))
    nodes = [node(uuid_for(text), text) for text in ("diesel", "toll")]
    context = StorageContext.from_defaults(vector_store=vectors)
    retriever = BM25Retriever.from_defaults(index=VectorStoreIndex(nodes, storage_context=context))
    assert ids(retriever.retrieve("toll")) == [uuid_for("toll")]


def test_an_index_over_a_hybrid_store_stays_live():
    lexical = BM25Store(language="pt")
    context = StorageContext.from_defaults(
        vector_store=HybridVectorStore(SimpleVectorStore(), lexical)
    )
    index = VectorStoreIndex(NODES[:1], storage_context=context)
    retriever = BM25Retriever.from_defaults(index=index)
    index.insert_nodes(NODES[1:])
    assert retriever.store is lexical
    assert ids(retriever.retrieve("salario")) == ["b"]


def test_it_works_inside_stock_classes(retriever):
    assert ids(RetrieverQueryEngine.from_args(retriever).query("salário").source_nodes) == ["b"]
    fusion = QueryFusionRetriever([retriever], mode="reciprocal_rerank", num_queries=1)
    assert ids(fusion.retrieve("salário")) == ["b"]
    link = IndexNode(text="salário", index_id="rh")
    assert ids(BM25Retriever([link], object_map={"rh": retriever}).retrieve("salário")) == ["b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"nodes": NODES, "store": BM25Store()}, "exactly one"),
        ({"index": NODES}, "pass nodes="),
        ({"store": SimpleVectorStore()}, "lexical store"),
        ({"store": BM25Store(language="pt"), "language": "en"}, "contradicts"),
        ({"store": BM25Store(), "skip_stemming": True}, "skip_stemming"),
        ({"nodes": NODES, "token_pattern": "("}, "token_pattern"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        BM25Retriever.from_defaults(**arguments)


def test_an_unknown_option_is_an_error():
    with pytest.raises(TypeError, match="top_k"):
        BM25Retriever.from_defaults(nodes=NODES, top_k=3)
