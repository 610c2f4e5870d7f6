"""`pickle` and `deepcopy` of retrievers, engines and wrapped indexes."""

import copy
import pickle
import threading

import pytest
from llama_index.core import Settings
from llama_index.core.vector_stores.types import BasePydanticVectorStore
from llama_index.vector_stores.qdrant import QdrantVectorStore
from pydantic import PrivateAttr
from qdrant_client import QdrantClient

from llama_index_hybrid_rerank import (
    BM25Retriever,
    BM25Store,
    HybridFusionRetriever,
    HybridVectorStore,
    HyDE,
    QdrantBM25Store,
    hybrid_query_engine,
)
from llama_index_hybrid_rerank.errors import NotCopyableError
from tests.helpers import ScriptedLLM, where
from tests.indexes import KINDS, document, index_over, sources, staff_handbook, vector_store
from tests.pipeline.test_engine import SharedWords


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(params=[pickled, copy.deepcopy])
def duplicate(request):
    return request.param


@pytest.fixture(params=KINDS)
def plain_index(request):
    return index_over(vector_store(request.param), staff_handbook())


@pytest.fixture(params=["plain", "wrapped", "wrapped with a file"])
def index(request, plain_index, tmp_path):
    if request.param != "plain":
        path = tmp_path if request.param == "wrapped with a file" else None
        HybridVectorStore.adopt(plain_index, BM25Store(path, language="pt"))
    return plain_index


def scored(hits):
    return [(hit.node_id, hit.score) for hit in hits]


async def test_a_copy_of_a_used_engine_answers_alike_and_keeps_its_filters(index, duplicate):
    engine = hybrid_query_engine(
        index,
        language="pt",
        reranker=SharedWords(),
        llm=ScriptedLLM(replies=["Trinta dias."]),
        expansions=[HyDE()],
        timeout=30,
    ).with_filters(where(tenant="a"))
    question = "dias de férias e salário, ERR-4021"
    expected = scored(engine.retrieve(question))
    other = duplicate(engine)
    assert scored(other.retrieve(question)) == scored(await other.aretrieve(question)) == expected
    assert str(other.query(question)) == "Trinta dias."
    assert "salario" not in sources(other.with_config(other.config).retrieve("salário"))


def test_a_copy_follows_its_own_index_and_leaves_the_original_alone(index, duplicate):
    engine = hybrid_query_engine(index, language="pt", reranker=None)
    other = duplicate(engine)
    other.index.delete_ref_doc("ferias")
    other.index.insert(document("frota", "seguro"))
    other.refresh()
    found = [each.retriever.retrievers[1].retrieve("férias seguro") for each in (other, engine)]
    assert list(map(sources, found)) == [["frota"], ["ferias"]]


def test_a_copy_of_a_wrapped_index_writes_to_both_of_its_stores(plain_index, duplicate):
    HybridVectorStore.adopt(plain_index, BM25Store(language="pt"))
    other = duplicate(plain_index)
    other.insert(document("frota", "seguro"))
    for each, expected in ((other, ["frota"]), (plain_index, [])):
        assert sources(BM25Retriever.from_defaults(each).retrieve("seguros")) == expected
    assert sources(other.as_retriever(similarity_top_k=1).retrieve("seguro")) == ["frota"]


def test_a_filter_on_a_stock_retriever_holds_in_the_copy(plain_index, duplicate):
    fusion = HybridFusionRetriever([plain_index.as_retriever(similarity_top_k=3)])
    other = duplicate(fusion.with_filters(where(tenant="b")))
    assert sources(other.retrieve("férias")) == ["salario"]
    assert sources(other.retrievers[0].retrieve("férias")) == ["salario"]


def test_an_engine_with_no_llm_yet_is_copied(duplicate, monkeypatch):
    monkeypatch.setattr(Settings, "_llm", None)
    other = duplicate(hybrid_query_engine(index_over(vector_store("default")), reranker=None))
    other.index.insert(document("frota", "seguro"))
    Settings.llm = ScriptedLLM(replies=["Sim."])
    assert str(other.query("seguro")) == "Sim."


def test_stores_outside_the_process_refuse_clearly(duplicate, tmp_path):
    client = QdrantClient(path=str(tmp_path))
    on_disk = index_over(QdrantVectorStore("passages", client=client), staff_handbook())
    wrapped = index_over(vector_store("default"), staff_handbook())
    HybridVectorStore.adopt(wrapped, QdrantBM25Store(client=client, collection_name="terms"))
    engines = [hybrid_query_engine(each, reranker=None) for each in (on_disk, wrapped)]
    for value in (*engines, engines[0].retriever, wrapped):
        with pytest.raises(NotCopyableError, match=r"Qdrant\w+ cannot be pickled"):
            duplicate(value)
    assert all(engine.retrieve("férias") for engine in engines)
    client.close()


def test_any_store_that_holds_a_connection_refuses_clearly(duplicate):
    class Connected(BasePydanticVectorStore):
        stores_text: bool = True
        _connection: object = PrivateAttr(default_factory=threading.Lock)
        client = property(lambda self: self._connection)
        add = delete = query = get_nodes = lambda self, *args, **kwargs: []

    for store in (Connected(), HybridVectorStore(Connected(), BM25Store())):
        with pytest.raises(NotCopyableError, match="Connected cannot be pickled"):
            duplicate(hybrid_query_engine(index_over(store), reranker=None))
