"""Functions and LlamaIndex query transforms in `expansions`."""

import copy
import pickle
import threading
from dataclasses import dataclass
from functools import partial

import pytest
from llama_index.core import PromptTemplate, VectorStoreIndex
from llama_index.core.indices.query.query_transform.base import (
    HyDEQueryTransform,
    IdentityQueryTransform,
)
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank import HybridFusionRetriever, HyDE, hybrid_query_engine, trace
from llama_index_hybrid_rerank.errors import ConfigurationError, StageTimeoutError
from llama_index_hybrid_rerank.evaluation import GoldenSet, Label, Question, compare, tune
from tests.helpers import ScriptedLLM, ids, node
from tests.retrievers.hybrid.parts import Fixed, ask_async, ask_sync

both_ways = pytest.mark.parametrize("ask", [ask_sync, ask_async], ids=["sync", "async"])


def glossary(question, word="holiday"):
    return word


async def aglossary(question):
    return "holiday"


class Glossary:
    async def __call__(self, question):
        return "holiday"


def fusion(*expansions, **options):
    return HybridFusionRetriever([Fixed("a")], expansions=expansions, **options)


@pytest.fixture
def index():
    texts = {"holiday": "holiday lasts thirty days", "fleet": "fleet cars", "pay": "pay day"}
    return VectorStoreIndex([node(name, text) for name, text in texts.items()])


@both_ways
@pytest.mark.usefixtures("no_llm")
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (glossary, "glossary"),
        (aglossary, "aglossary"),
        (partial(glossary, word="holiday"), "glossary"),
        (Glossary(), "Glossary"),
        (lambda question: aglossary(question), "function"),
    ],
)
def test_any_callable_is_searched_and_traced_without_an_llm(ask, function, name):
    retriever = fusion(function)
    with trace() as traced:
        ask(retriever)
    [query] = traced.queries
    assert retriever.retrievers[0].asked == ["holiday", "q"]
    assert [stage.name for stage in query.stages if stage.kind == "rewrite"] == [name]
    assert query.rewrites == ["holiday"]


@pytest.mark.parametrize(
    ("returned", "lists"),
    [
        (None, 1),
        ([], 1),
        (" ", 1),
        ("q ", 1),
        (QueryBundle("q", custom_embedding_strs=["q"]), 1),
        (QueryBundle("other"), 2),
        (QueryBundle("q", embedding=[1.0]), 2),
        (["q", "one", QueryBundle("one"), "two"], 3),
        (("one", "two"), 3),
    ],
)
def test_the_question_repeats_and_blanks_do_not_count(returned, lists):
    retriever = fusion(lambda question: returned)
    [hit] = retriever.retrieve("q")
    assert (hit.score, len(retriever.retrievers[0].queries)) == (pytest.approx(lists / 61), lists)


@both_ways
@pytest.mark.parametrize(
    "returned", [3, b"q", {"query": "q"}, ["q", 3], [["q"]], QueryBundle(["q"])], ids=repr
)
def test_a_wrong_return_type_names_the_rewriter(ask, returned):
    with pytest.raises(ConfigurationError, match="rewriter glossary must return a string"):
        ask(fusion(partial(glossary, word=returned)))


@pytest.mark.parametrize(
    ("given", "message"),
    [("hyde", "not 'hyde'"), (HyDE, r"instance: HyDE\(\)"), (lambda: "q", "its one argument")],
)
def test_what_cannot_rewrite_is_refused_at_once(given, message):
    with pytest.raises(ConfigurationError, match=message):
        fusion(given)


@both_ways
def test_a_function_runs_beside_the_searches(ask):
    both = threading.Barrier(2, timeout=20).wait
    rewriters = [lambda question: (both(), None)[1]]
    assert ids(ask(HybridFusionRetriever([Fixed("a", both)], expansions=rewriters))) == ["a"]


@both_ways
def test_a_slow_or_failing_function(ask, hang, caplog):
    def slow(question):
        hang()

    async def broken(question):
        raise KeyError("glossary")

    with pytest.raises(StageTimeoutError, match="slow"):
        ask(fusion(slow, rewrite_timeout=0.1))
    with pytest.raises(KeyError):
        ask(fusion(broken))
    assert ids(ask(fusion(slow, broken, rewrite_timeout=0.5, on_error="degrade"))) == ["a"]
    assert "broken (KeyError" in caplog.text


@both_ways
def test_the_stock_hyde_is_embedded_as_it_asks(ask):
    retriever = fusion(HyDEQueryTransform(ScriptedLLM(replies=["an answer"])))
    with trace() as traced:
        ask(retriever)
    embedded = sorted(query.embedding_strs for query in retriever.retrievers[0].queries)
    assert (embedded, traced.queries[0].rewrites) == ([["an answer", "q"], ["q"]], ["an answer"])


def test_a_transform_may_edit_its_bundle_and_loses_the_old_vector():
    class Editing(IdentityQueryTransform):
        def _run(self, query_bundle, metadata):
            query_bundle.query_str = "edited"
            return query_bundle

    retriever = fusion(Editing(), IdentityQueryTransform())
    [hit] = retriever.retrieve(QueryBundle("q", embedding=[1.0]))
    searched = {query.query_str: query.embedding for query in retriever.retrievers[0].queries}
    assert (searched, hit.score) == ({"q": [1.0], "edited": None}, 2 / 61)


def test_an_engine_keeps_them_and_their_prompts_through_configs_and_copies(index):
    llm = ScriptedLLM(replies=["thirty days"])
    engine = hybrid_query_engine(
        index, reranker=None, top_n=1, expansions=[glossary, HyDEQueryTransform(llm)]
    )
    key = "HyDEQueryTransform:hyde_prompt"
    engine.retriever.update_prompts({key: PromptTemplate("answer {context_str}")})
    reconfigured = engine.with_config(engine.config.replace(mode="reciprocal_rerank"))
    for other in (reconfigured, copy.deepcopy(engine), pickle.loads(pickle.dumps(engine))):
        assert ids(other.retrieve("vacation")) == ["holiday"]
        assert other.get_prompts()[f"retriever:{key}"].template == "answer {context_str}"
    assert set(llm.prompts) == {"answer vacation"}


def test_a_copy_of_a_transform_has_its_own_prompt():
    retriever, key = fusion(HyDEQueryTransform(ScriptedLLM())), "HyDEQueryTransform:hyde_prompt"
    copy.deepcopy(retriever).update_prompts({key: PromptTemplate("new {context_str}")})
    assert "new" not in retriever.get_prompts()[key].template.split()


@pytest.mark.usefixtures("no_llm")
@pytest.mark.parametrize("run", [compare, tune])
def test_evaluation_calls_a_function_once_a_question(index, run):
    def noting(question):
        asked.append(question)
        return "holiday"

    asked, texts = [], ["vacation", "leave", "time off"]
    labels = (Label(source="holiday"),)
    golden = GoldenSet([Question(id=text, text=text, labels=labels) for text in texts])
    run(index, golden, reranker=None, expansions=[noting])
    assert sorted(asked) == sorted(texts)


@both_ways
def test_an_llm_rewriter_is_handed_the_questions_own_bundle(ask):
    @dataclass
    class Turn(QueryBundle):
        history: str = ""

    class FromHistory(HyDE):
        def _rewrite(self, question, llm):
            return [QueryBundle(question.history)]

        async def _arewrite(self, question, llm):
            return self._rewrite(question, llm)

    retriever = fusion(FromHistory())
    ask(retriever, Turn("q", history="earlier"))
    assert retriever.retrievers[0].asked == ["earlier", "q"]
