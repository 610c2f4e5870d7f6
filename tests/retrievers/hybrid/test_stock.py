"""Arguments and subclasses that were written for `QueryFusionRetriever`."""

import asyncio
import inspect

import pytest
from llama_index.core import Settings
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import IndexNode, QueryBundle

from llama_index_hybrid_rerank import BM25Retriever, HybridFusionRetriever, HyDE, trace
from llama_index_hybrid_rerank.errors import ConfigurationError, StageTimeoutError
from tests.helpers import ScriptedLLM, hits, ids, node, where
from tests.retrievers.hybrid.parts import Fixed, ask_sync, failing


class SyncQueries(HybridFusionRetriever):
    def _get_queries(self, original_query):
        return [QueryBundle(f"sync {self.num_queries}")]


class AsyncQueries(HybridFusionRetriever):
    async def _aget_queries(self, original_query):
        return [QueryBundle(f"async {self.num_queries}")]


class BothQueries(SyncQueries, AsyncQueries):
    pass


class MoreSync(HybridFusionRetriever):
    def _get_queries(self, original_query):
        return [*super()._get_queries(original_query), QueryBundle("more")]


class MoreAsync(HybridFusionRetriever):
    async def _aget_queries(self, original_query):
        return [*await super()._aget_queries(original_query), QueryBundle("more")]


def tenants():
    return BM25Retriever([node(tenant, "salary", tenant=tenant) for tenant in "ab"])


def test_the_stock_arguments_come_in_the_stock_order():
    stock, ours = map(inspect.signature, (QueryFusionRetriever, HybridFusionRetriever))
    names = [one.name for one in ours.parameters.values() if one.kind is not one.KEYWORD_ONLY]
    assert names == list(stock.parameters)
    part, llm = Fixed("abc"), ScriptedLLM(replies=["one\ntwo"])
    found = HybridFusionRetriever([part], llm, "{query}!", "simple", 1, 2).retrieve("q")
    assert (ids(found), found[0].score) == (["a"], 1)
    assert (part.asked, llm.prompts) == (["one", "q"], ["q!"])


def test_an_empty_prompt_is_the_default_one():
    given, default = (HybridFusionRetriever([Fixed("a")], None, one) for one in ("", None))
    assert given.query_gen_prompt == default.query_gen_prompt


@pytest.mark.usefixtures("no_llm")
@pytest.mark.parametrize(("kind", "query"), [(SyncQueries, "sync 4"), (AsyncQueries, "async 4")])
def test_one_override_serves_sync_and_async_with_the_stock_default(ask, kind, query):
    part = Fixed("a")
    with trace() as traced:
        ask(kind([part]))
    assert (set(part.asked), traced.queries[0].rewrites) == ({"q", query}, [query])


def test_with_both_overrides_each_has_its_turn(ask):
    part = Fixed("a")
    ask(BothQueries([part], num_queries=2))
    assert set(part.asked) == {"q", "sync 2" if ask is ask_sync else "async 2"}


def test_one_query_turns_the_override_off_as_in_stock(ask):
    part = Fixed("a")
    ask(SyncQueries([part], num_queries=1))
    assert part.asked == ["q"]


@pytest.mark.parametrize("kind", [MoreSync, MoreAsync])
def test_an_override_can_call_super_and_runs_beside_expansions(ask, kind):
    part, llm = Fixed("a"), ScriptedLLM(replies=["one\ntwo"])
    ask(kind([part], llm, num_queries=2, expansions=[str.upper]))
    assert (part.asked, len(llm.prompts)) == (["Q", "more", "one", "q"], 1)


def test_an_override_is_under_the_timeout_and_on_error(ask, hang):
    class Hanging(HybridFusionRetriever):
        def _get_queries(self, original_query):
            hang()

    with pytest.raises(StageTimeoutError, match="_get_queries"):
        ask(Hanging([Fixed("a")], rewrite_timeout=0.1))
    assert ids(ask(Hanging([Fixed("a")], rewrite_timeout=0.1, on_error="degrade"))) == ["a"]


def test_an_override_is_bound_to_the_view(ask):
    class Feedback(HybridFusionRetriever):
        def _get_queries(self, original_query):
            seen.extend(ids(self._retrievers[0].retrieve(original_query)))

    seen = []
    ask(Feedback([tenants()]).with_filters(where(tenant="a")), "salary")
    assert seen == ["a"]


@pytest.mark.parametrize(
    "fuse", ["_reciprocal_rerank_fusion", "_relative_score_fusion", "_simple_fusion"]
)
@pytest.mark.parametrize("run", ["_run_sync_queries", "_run_nested_async_queries"])
def test_inherited_methods_give_what_the_stock_class_gives(run, fuse):
    def scored(kind):
        retriever = kind([Fixed("abc"), Fixed("cd")], num_queries=1, retriever_weights=[1, 3])
        results = getattr(retriever, run)([QueryBundle("q")])
        return list(results), [(hit.text, hit.score) for hit in getattr(retriever, fuse)(results)]

    assert scored(HybridFusionRetriever) == scored(QueryFusionRetriever)


def test_inherited_searches_keep_the_filters_even_through_an_object():
    link = IndexNode(text="salary", index_id="all", metadata={"tenant": "a"})
    parts = [tenants(), BM25Retriever([link], object_map={"all": tenants()})]
    view = HybridFusionRetriever(parts).with_filters(where(tenant="a"))
    queries = [QueryBundle("salary"), QueryBundle("my salary")]
    for results in (view._run_sync_queries(queries), asyncio.run(view._run_async_queries(queries))):
        assert list(map(ids, results.values())) == [["a"]] * 4


def test_inherited_searches_degrade(caplog):
    parts = [failing(ConnectionError("down")), Fixed("a")]
    results = HybridFusionRetriever(parts, on_error="degrade")._run_sync_queries([QueryBundle("q")])
    assert list(results) == [("q", 1)]
    assert "down" in caplog.text


@pytest.mark.parametrize(
    ("mode", "method", "options"),
    [
        ("reciprocal_rerank", "_reciprocal_rerank_fusion", {}),
        ("relative_score", "_relative_score_fusion", {}),
        ("dist_based_score", "_relative_score_fusion", {"dist_based": True}),
        ("simple", "_simple_fusion", {}),
    ],
)
def test_an_override_of_the_modes_fusion_is_used(ask, mode, method, options):
    def worst_first(self, results, **given):
        assert given == options
        return getattr(HybridFusionRetriever, method)(self, results, **given)[::-1]

    kind, part = type("Own", (HybridFusionRetriever,), {method: worst_first}), Fixed("abc")
    assert ids(ask(kind([part], mode=mode))) == ["c", "b"]
    assert [hit.score for hit in part.results] == [1, 1 / 2, 1 / 3]
    assert ids(ask(kind([part], mode="adaptive"))) == ["a", "b"]


class Returning(HybridFusionRetriever):
    def _reciprocal_rerank_fusion(self, results):
        self.keys = list(results)
        return self.returned


def test_a_fusion_override_keeps_filters_and_pins():
    lexical = BM25Retriever([node("coded", "ZX-450B", tenant="a")])
    retriever = Returning([lexical], exact_identifiers=True, similarity_top_k=5)
    retriever.returned = hits(node("b", "t", tenant="b"), node("a", "t", tenant="a"))
    assert ids(retriever.with_filters(where(tenant="a")).retrieve("ZX-450B")) == ["coded", "a"]


def test_a_fusion_override_gets_hydes_list_too_and_must_return_hits():
    retriever = Returning([Fixed("a")], expansions=[HyDE(llm=ScriptedLLM(replies=["an answer"]))])
    retriever.returned = {}
    with pytest.raises(ConfigurationError, match="Returning must return a list of NodeWithScore"):
        retriever.retrieve("q")
    assert retriever.keys == [("q", 0), ("q\nan answer", 0)]


def test_the_llm_and_the_weights_can_be_read_and_set():
    retriever = HybridFusionRetriever([Fixed("a"), Fixed("b")], num_queries=2)
    view = retriever.with_filters(None)
    assert (view._llm, view._retriever_weights) == (Settings.llm, [0.5, 0.5])
    view._llm, view._retriever_weights = ScriptedLLM(), [0.1, 0.9]
    assert (ids(view.retrieve("q")), len(view._llm.prompts)) == (["b", "a"], 1)
    assert retriever._retriever_weights == [0.5, 0.5]


def test_a_subclass_may_set_them_before_the_constructor():
    class Early(HybridFusionRetriever):
        def __init__(self):
            self._llm, self._retriever_weights = llm, [1.0]
            super().__init__([Fixed("a")])

    llm = ScriptedLLM()
    assert (Early()._llm, ids(Early().retrieve("q"))) == (llm, ["a"])


def test_an_override_that_is_never_called_is_reported(caplog):
    class Running(HybridFusionRetriever):
        def _run_sync_queries(self, queries):
            return {}

    Running([Fixed("a")])
    assert "Running overrides _run_sync_queries" in caplog.text
