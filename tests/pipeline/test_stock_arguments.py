"""Each argument of `as_query_engine` has its meaning here, or is refused with its replacement."""

import inspect

import pytest
from llama_index.core import PromptTemplate, VectorStoreIndex, get_response_synthesizer
from llama_index.core.bridge.pydantic import BaseModel, Field
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.vector_stores.types import VectorStoreQueryMode

from llama_index_hybrid_rerank import HybridFusionRetriever, hybrid_query_engine
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.evaluation import GoldenSet, compare, tune
from tests.helpers import HashEmbedding, ScriptedLLM
from tests.index.engines import dense_of, engine_over, names, passage

SEARCH = {
    *("filters", "doc_ids", "node_ids", "embed_model", "callback_manager", "verbose"),
    *("similarity_top_k", "vector_store_query_mode", "alpha", "sparse_top_k", "hybrid_top_k"),
    "object_map",
}
# The engine hands these to the same function as the stock one does.
ANSWER = {
    *("response_mode", "text_qa_template", "refine_template", "summary_template", "streaming"),
    *("simple_template", "chat_content_qa_template", "chat_content_refine_template"),
    *("output_cls", "use_async", "multimodal", "verbose", "callback_manager"),
}


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


@pytest.fixture
def index():
    return VectorStoreIndex([passage("pump", "pump manual"), passage("oil", "oil change")])


def test_no_stock_argument_is_new():
    """A new one must be given its meaning, or be refused; see docs/migrating.md."""
    assert defaults(VectorStoreIndex.as_query_engine).keys() == {"llm"}
    assert defaults(VectorIndexRetriever).keys() == SEARCH
    own = {"llm", "response_synthesizer", "node_postprocessors"}
    assert defaults(RetrieverQueryEngine.from_args).keys() == ANSWER | own


def test_the_stock_defaults_are_accepted(index):
    search = {**defaults(VectorIndexRetriever), "vector_store_kwargs": {}}
    retriever = HybridFusionRetriever.from_index(index, **search)
    assert names(retriever.retrieve("pump")) == ["pump", "oil"]
    del search["similarity_top_k"]
    stock = search | defaults(RetrieverQueryEngine.from_args)
    for own in ({}, {"response_synthesizer": get_response_synthesizer()}):
        engine = engine_over(index, **stock | own | {"vector_store_query_mode": "default"})
        assert names(engine.query("pump").source_nodes) == ["pump", "oil"]


@pytest.mark.parametrize(
    ("options", "engine", "retriever"),
    [
        ({"alpha": 0}, "lexical_weight", "retriever_weights"),
        ({"sparse_top_k": 9}, "retriever_top_k", "retriever_top_k"),
        ({"hybrid_top_k": 9}, "top_n", "similarity_top_k"),
        *(
            ({"vector_store_query_mode": mode}, "lexical_weight", "retriever_weights")
            for mode in (*VectorStoreQueryMode, "hybrid")
            if mode != "default"
        ),
        ({"similarity_top_k": 9}, "top_n", None),
        ({"object_map": {"id": object()}}, "VectorStoreIndex.objects=", None),
    ],
)
def test_a_refusal_names_the_replacement(index, options, engine, retriever):
    with pytest.raises(ConfigurationError, match=rf"{next(iter(options))}.* use {engine}"):
        engine_over(index, **options)
    if retriever:
        with pytest.raises(ConfigurationError, match=f"use {retriever}"):
            HybridFusionRetriever.from_index(index, **options)


class Answer(BaseModel):
    days: int


def test_the_options_of_the_answer_mean_what_they_do_in_the_stock_engine(index):
    options = {
        "response_mode": "tree_summarize",
        "summary_template": PromptTemplate("Sum up {query_str}"),
        "output_cls": Answer,
        "use_async": True,
    }
    theirs, ours = (ScriptedLLM(replies=['{"days": 30}']) for _ in range(2))
    expected = index.as_query_engine(theirs, **options).query("pump")
    answer = hybrid_query_engine(index, ours, reranker=None, **options).query("pump")
    assert answer.response == expected.response == Answer(days=30)
    assert ours.prompts == theirs.prompts


def test_an_option_that_a_given_synthesizer_would_ignore_is_refused(index):
    with pytest.raises(ConfigurationError, match=r"streaming has no effect.*get_response_synth"):
        engine_over(index, response_synthesizer=get_response_synthesizer(), streaming=True)


def test_an_llm_may_be_named(index, monkeypatch):
    monkeypatch.setenv("IS_TESTING", "1")  # under which LlamaIndex's "default" is a mock
    assert "pump manual" in str(hybrid_query_engine(index, "default", reranker=None).query("pump"))
    with pytest.raises(ConfigurationError, match="llm='gpt' cannot be loaded"):
        engine_over(index, llm="gpt")


def test_a_callback_manager_hears_the_search_too(index):
    events = LlamaDebugHandler(print_trace_on_end=False)
    engine_over(index, llm=MockLLM(), callback_manager=CallbackManager([events])).query("pump")
    for kind in (CBEventType.QUERY, CBEventType.RETRIEVE, CBEventType.SYNTHESIZE):
        assert events.get_event_pairs(kind)


class AlwaysOil(HashEmbedding):
    asked: list = Field(default_factory=list)

    def _get_query_embedding(self, query):
        self.asked.append(query)
        return self._get_text_embedding("oil change")


async def test_embed_model_embeds_the_question_and_leaves_the_index_alone(index):
    engine = engine_over(index, embed_model=AlwaysOil())
    retriever = HybridFusionRetriever.from_index(index, embed_model=AlwaysOil())
    views = engine, engine.with_filters(None), engine.with_config(engine.config)
    for dense in (*map(dense_of, views), retriever.retrievers[0]):
        assert names(dense.retrieve("pump"))[0] == names(await dense.aretrieve("pump"))[0] == "oil"
    assert names(index.as_retriever().retrieve("pump"))[0] == "pump"


@pytest.mark.filterwarnings("ignore:The golden set is too small")
@pytest.mark.parametrize("measure", [compare, tune])
def test_evaluation_embeds_with_it(index, measure):
    model, questions = AlwaysOil(), {f"pump {number}" for number in range(12)}
    golden = GoldenSet.from_records([{"query": each, "doc_id": "pump"} for each in questions])
    measure(index, golden, reranker=None, embed_model=model)
    assert questions <= set(model.asked)


def test_what_is_no_embedding_model_is_refused(index):
    with pytest.raises(ConfigurationError, match="embed_model= takes an embedding model"):
        engine_over(index, embed_model="local")
