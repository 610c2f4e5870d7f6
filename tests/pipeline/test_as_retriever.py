"""The whole search as a retriever, and the objects that only its final list runs."""

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.query_engine import CitationQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.tools import RetrieverTool

from llama_index_hybrid_rerank import HybridFusionRetriever, Signals, hybrid_query_engine, trace
from llama_index_hybrid_rerank.evaluation import GoldenSet, compare
from tests.helpers import ScriptedLLM, ids, node, where
from tests.pipeline.talking import TermRerank, after, engine_over
from tests.retrievers.hybrid.test_objects import TOPICS, Desk, link

QUESTION = "prazo atestado multa"


@pytest.fixture
def engine():
    return engine_over(reranker=TermRerank(), min_score=0.5, top_n=2)


async def test_it_runs_every_stage_under_the_views_filters(engine):
    retriever = engine.as_retriever()
    assert isinstance(retriever, BaseRetriever)
    assert sorted(ids(retriever.retrieve(QUESTION))) == ["fine", "note"]
    assert await retriever.aretrieve(QUESTION) == engine.retrieve(QUESTION)
    view = engine.with_filters(where(tenant="a")).as_retriever()
    assert ids(view.retrieve(QUESTION)) == ["fine"]
    assert view.with_filters(where(tenant="b")).retrieve(QUESTION) == []
    fused = HybridFusionRetriever([retriever]).with_filters(where(tenant="b"))
    assert ids(fused.retrieve(QUESTION)) == ["note"]


async def test_stock_engines_and_tools_take_it_and_count_one_query_each(engine):
    retriever = engine.with_filters(where(tenant="a")).as_retriever()
    llm = ScriptedLLM(replies=["[1]"])
    with Signals() as signals, trace() as t:
        found = [
            CitationQueryEngine(retriever, llm=llm).query(QUESTION).source_nodes,
            ContextChatEngine.from_defaults(retriever, llm=llm).chat(QUESTION).source_nodes,
            (await RetrieverTool.from_defaults(retriever).acall(QUESTION)).raw_output,
            retriever.retrieve("receita"),
        ]
    assert [["multa" in hit.text for hit in hits] for hits in found] == [[True]] * 3 + [[]]
    assert [query.not_found for query in t.queries] == [False, False, False, True]
    assert [stage.kind for stage in t.queries[2].stages].count("rerank") == 1
    assert signals.snapshot().mean_cited_position == 1


def test_it_can_be_compared(engine):
    golden = GoldenSet.from_records([{"query": "recurso contra multa", "node_id": "fine"}])
    with pytest.warns(UserWarning, match="too small"):
        reports = compare({"engine": engine, "retriever": engine.as_retriever()}, golden)
    assert reports["retriever"]["mrr@10"] == reports["engine"]["mrr@10"] == 1


@pytest.mark.parametrize("reranker", [None, TermRerank()])
async def test_only_the_objects_in_the_final_list_run(reranker):
    desks = {topic: Desk() for topic in TOPICS}
    nodes = [node(f"n{n}", f"holiday rules part {n}") for n in range(3)]
    index = VectorStoreIndex(nodes, objects=[link(name, obj=desk) for name, desk in desks.items()])
    engine = hybrid_query_engine(index, reranker=reranker, top_n=1)
    engine.query("holiday rules")
    for hits in (engine.as_retriever().retrieve("pumps"), await engine.aretrieve("pumps")):
        assert [hit.text for hit in hits] == ["the desk's answer"]
    assert {name: len(desk.asked) for name, desk in desks.items() if desk.asked} == {"pumps": 2}


async def test_an_object_is_told_the_subject_of_a_follow_up():
    desk = Desk()
    index = VectorStoreIndex([node("n", "holidays")], objects=[link("pumps", obj=desk)])
    engine, history = hybrid_query_engine(index, reranker=None, top_n=1), after("Which pumps?")
    engine.retrieve("and the price?", history=history)
    await engine.aretrieve("and the price?", history=history)
    assert desk.asked == ["and the price? pumps"] * 2
    engine.retrieve("and in Recife?", history=history)
    assert desk.asked[-1] == "and in Recife? pumps"
