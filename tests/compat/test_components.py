import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.indices.query.query_transform.base import IdentityQueryTransform
from llama_index.core.postprocessor import LongContextReorder
from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import QueryFusionRetriever, RouterRetriever, TransformRetriever
from llama_index.core.selectors import LLMSingleSelector
from llama_index.core.tools import RetrieverTool

from llama_index_hybrid_rerank.compat.components import (
    combined_retrievers,
    postprocessors_of,
    wrapped_parts,
)
from tests.helpers import node


@pytest.fixture
def index():
    return VectorStoreIndex([node("a", "a")])


def test_a_vector_retriever_keeps_its_index_in_an_attribute(index):
    assert set(wrapped_parts(index.as_retriever())) == {index}


def test_engines_and_wrappers_keep_their_retriever_in_an_attribute(index):
    retriever = index.as_retriever()
    for outer in (
        RetrieverQueryEngine(retriever),
        CitationQueryEngine(retriever),
        TransformRetriever(retriever, IdentityQueryTransform()),
    ):
        assert set(wrapped_parts(outer)) == {retriever}


def test_fusions_and_routers_keep_their_retrievers_in_a_list(index):
    retrievers = [index.as_retriever(), index.as_retriever()]
    tools = [RetrieverTool.from_defaults(retriever) for retriever in retrievers]
    router = RouterRetriever(LLMSingleSelector.from_defaults(), tools)
    assert combined_retrievers(QueryFusionRetriever(retrievers)) == retrievers
    assert combined_retrievers(router) == retrievers
    assert combined_retrievers(retrievers[0]) == []


def test_an_engine_keeps_its_postprocessors_in_a_list(index):
    reorder = LongContextReorder()
    assert postprocessors_of(index.as_query_engine()) == []
    assert postprocessors_of(index.as_query_engine(node_postprocessors=[reorder])) == [reorder]
