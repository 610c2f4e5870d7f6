import threading

import pytest
from llama_index.core.prompts import PromptTemplate
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank import (
    BM25Retriever,
    HybridFusionRetriever,
    HyDE,
    MultiQuery,
    Query2Doc,
    trace,
)
from llama_index_hybrid_rerank.errors import StageTimeoutError
from tests.helpers import ScriptedLLM, ids, node, where
from tests.retrievers.hybrid.parts import Fixed


def saying(*replies):
    return ScriptedLLM(replies=list(replies))


def test_the_question_and_only_the_real_rewrites_are_searched(ask):
    part, question = Fixed("a"), QueryBundle("q")
    llm = saying("Sure! Here are the queries:\n1. um\n2. Q\n3. dois\n4. três")
    [hit] = ask(HybridFusionRetriever([part], num_queries=3, llm=llm), question)
    assert part.asked == ["dois", "q", "um"]
    assert hit.score == pytest.approx(3 / 61)
    assert (len(llm.prompts), question) == (1, QueryBundle("q"))


def test_rewriters_combine_and_borrow_the_retrievers_llm(ask):
    part = Fixed("a")
    expansions = [MultiQuery(llm=saying("outra")), HyDE(), Query2Doc()]
    ask(HybridFusionRetriever([part], expansions=expansions, llm=saying("resposta")), "pergunta")
    assert sorted((query.query_str, *query.embedding_strs) for query in part.queries) == [
        ("outra", "outra"),
        ("pergunta", "pergunta"),
        ("pergunta", "resposta"),
        ("pergunta\nresposta", "pergunta\nresposta"),
    ]


def test_under_hyde_bm25_searches_the_question_once_and_keeps_its_weight():
    lexical = BM25Retriever([node("asked", "prazo"), node("answered", "dias")])
    retriever = HybridFusionRetriever([lexical], expansions=[HyDE(llm=saying("dez dias"))])
    with trace() as traced:
        [hit] = retriever.retrieve("prazo")
    stages = traced.queries[0].stages
    assert sorted(stage.kind for stage in stages) == ["fuse", "retrieve", "rewrite"]
    assert stages[-1].details["shares"] == {"asked": {"bm25": 1 / 61, "bm25 (hyde)": 1 / 61}}
    assert hit.score == 2 / 61


@pytest.mark.parametrize(("weight", "first"), [(1, "rewritten"), (3, "asked")])
def test_the_original_can_outweigh_its_rewrites(weight, first):
    lexical = BM25Retriever([node("asked", "prazo"), node("rewritten", "data limite")])
    retriever = HybridFusionRetriever(
        [lexical], num_queries=3, llm=saying("data\nlimite"), original_query_weight=weight
    )
    assert ids(retriever.retrieve("prazo"))[0] == first


def test_the_question_is_searched_while_the_llm_writes(ask):
    both = threading.Barrier(2, timeout=20).wait
    llm = saying(lambda prompt: (both(), "Sure!")[1])
    assert ids(ask(HybridFusionRetriever([Fixed("a", both)], num_queries=2, llm=llm))) == ["a"]


def test_rewrites_are_searched_while_the_question_still_is(ask):
    all_three = threading.Barrier(3, timeout=20).wait
    retriever = HybridFusionRetriever([Fixed("a", all_three)], num_queries=3, llm=saying("x\ny"))
    assert ids(ask(retriever)) == ["a"]


def test_a_failing_llm(ask, caplog):
    options = {"num_queries": 2, "llm": saying(ConnectionError("no credit"))}
    with pytest.raises(ConnectionError, match="no credit"):
        ask(HybridFusionRetriever([Fixed("a")], **options))
    assert ids(ask(HybridFusionRetriever([Fixed("a")], on_error="degrade", **options))) == ["a"]
    assert "multi_query (ConnectionError: no credit)" in caplog.text


@pytest.mark.parametrize("option", ["timeout", "rewrite_timeout"])
def test_a_slow_llm(ask, hang, option):
    options = {"expansions": [HyDE(llm=saying(lambda prompt: (hang(), "")[1]))], option: 0.3}
    with pytest.raises(StageTimeoutError, match="hyde"):
        ask(HybridFusionRetriever([Fixed("a")], **options))
    assert ids(ask(HybridFusionRetriever([Fixed("a")], on_error="degrade", **options))) == ["a"]


def test_views_share_rewrites_but_not_results():
    llm = saying("salário")
    lexical = BM25Retriever([node(tenant, "salário", tenant=tenant) for tenant in "ab"])
    retriever = HybridFusionRetriever([lexical], num_queries=2, llm=llm)
    for tenant in "ab":
        assert ids(retriever.with_filters(where(tenant=tenant)).retrieve("pagamento")) == [tenant]
    assert len(llm.prompts) == 1


def test_prompts_are_replaced_the_llama_index_way():
    llm = saying("texto")
    retriever = HybridFusionRetriever(
        [Fixed("a")], num_queries=3, query_gen_prompt="old {query}", expansions=[HyDE()], llm=llm
    )
    prompts = retriever.get_prompts()
    assert set(prompts) == {"query_gen_prompt", "hyde:hyde_prompt"}
    assert prompts["query_gen_prompt"].template == retriever.query_gen_prompt == "old {query}"
    retriever.update_prompts(
        {
            "query_gen_prompt": PromptTemplate("{num_queries} de {query}"),
            "hyde:hyde_prompt": PromptTemplate("responda {context_str}"),
        }
    )
    retriever.retrieve("q")
    assert sorted(llm.prompts) == ["2 de q", "responda q"]


def test_stock_attributes_can_be_set(capsys):
    part, llm = Fixed("a"), saying("um\ndois")
    retriever = HybridFusionRetriever([part], llm=llm, verbose=True)
    retriever.query_gen_prompt = "{num_queries}: {query}"
    retriever.num_queries = 2
    retriever.retrieve("q")
    assert (part.asked, llm.prompts) == (["q", "um"], ["1: q"])
    assert capsys.readouterr().out == "Generated queries:\num\n"
