"""Only the objects whose `IndexNode`s reach the final list run."""

import asyncio

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import IndexNode, QueryBundle
from pydantic import Field

from llama_index_hybrid_rerank import BM25Retriever, HybridFusionRetriever, trace
from llama_index_hybrid_rerank.errors import StageTimeoutError
from tests.helpers import hits, ids, node, where
from tests.retrievers.hybrid.parts import Fixed, failing

TOPICS = [
    "pumps",
    "valves",
    "motors",
    "belts",
    "gears",
    "pipes",
    "fuses",
    "cables",
    "lamps",
    "doors",
]


class Desk(CustomQueryEngine):
    asked: list = Field(default_factory=list)

    def custom_query(self, query_str):
        self.asked.append(query_str)
        return "the desk's answer"


def link(name, text=None, obj=None, **metadata):
    return IndexNode(id_=f"to-{name}", text=text or name, index_id=name, obj=obj, metadata=metadata)


def over(target, **options):
    lexical = BM25Retriever(
        [link("pumps", tenant="a"), node("plain", "pumps and more", tenant="a")]
    )
    lexical.object_map = {"pumps": target}
    return HybridFusionRetriever([lexical], **{"similarity_top_k": 5, **options})


@pytest.fixture
def desks():
    return {topic: Desk() for topic in TOPICS}


@pytest.fixture
def index(desks):
    nodes = [node(f"n{n}", f"holiday rules part {n}") for n in range(3)]
    return VectorStoreIndex(nodes, objects=[link(name, obj=desk) for name, desk in desks.items()])


def ran(desks):
    return {topic: desk.asked for topic, desk in desks.items() if desk.asked}


def test_unrelated_objects_do_not_run(ask, index, desks):
    found = ask(HybridFusionRetriever.from_index(index, similarity_top_k=3), "holiday rules")
    assert (sorted(ids(found)), ran(desks)) == (["n0", "n1", "n2"], {})


def test_a_chosen_object_runs_once_and_on_the_question(ask, index, desks):
    rewrites = [lambda question: ["pumps please", "the pumps"]]
    retriever = HybridFusionRetriever.from_index(index, similarity_top_k=1, expansions=rewrites)
    [hit] = ask(retriever, "pumps")
    assert (hit.text, ran(desks)) == ("the desk's answer", {"pumps": ["pumps"]})


def test_a_retriever_without_the_object_does_not_hide_it(ask, index, desks):
    parts = [BM25Retriever.from_defaults(index=index), index.as_retriever(similarity_top_k=13)]
    [hit] = ask(HybridFusionRetriever(parts, similarity_top_k=1), "pumps")
    assert (hit.text, ran(desks)) == ("the desk's answer", {"pumps": ["pumps"]})


def test_a_pinned_link_is_opened_and_filtered():
    links = [link("x", "ZX-450B", tenant="a")]
    inner = Fixed(hits(node("ours", "t", tenant="a"), node("theirs", "t", tenant="b")))
    parts = [BM25Retriever(links), BM25Retriever(links, object_map={"x": inner})]
    retriever = HybridFusionRetriever(parts, exact_identifiers=True).with_filters(where(tenant="a"))
    assert ids(retriever.retrieve("ZX-450B")) == ["ours"]


def test_two_links_to_one_object_run_it_once(ask):
    inner = Fixed("x")
    lexical = BM25Retriever([link("a", "pumps"), link("b", "pumps")])
    lexical.object_map = {"a": inner, "b": inner}
    assert (ids(ask(HybridFusionRetriever([lexical]), "pumps")), inner.asked) == (["x"], ["pumps"])


def test_each_retriever_has_its_own_map(ask):
    parts = [
        BM25Retriever([IndexNode(text="pumps", index_id="same")], object_map={"same": Fixed(name)})
        for name in "xy"
    ]
    assert sorted(ids(ask(HybridFusionRetriever(parts), "pumps"))) == ["x", "y"]


def test_what_comes_out_takes_the_links_place_and_score_within_top_k(ask):
    found = ask(over(Fixed("xy")), "pumps")
    assert [(hit.node_id, hit.score) for hit in found] == [
        ("x", 1 / 61),
        ("y", 1 / 61),
        ("plain", 1 / 62),
    ]
    assert ids(ask(over(Fixed("xyz"), similarity_top_k=2), "pumps")) == ["x", "y"]


def test_links_to_one_node_are_merged_before_the_cut(ask):
    small = [IndexNode(text=f"pumps {n}", index_id=name) for n, name in enumerate("aab")]
    parents = {name: node(name, "whole") for name in "ab"}
    lexical = BM25Retriever(small, object_map=parents, similarity_top_k=3)
    assert sorted(ids(ask(HybridFusionRetriever([lexical]), "pumps"))) == ["a", "b"]


def test_what_comes_out_must_pass_the_filters_even_by_a_second_link(ask):
    secret, ours = node("secret", "t", tenant="b"), node("ours", "t", tenant="a")

    class Unfollowing(Fixed):
        def retrieve(self, question):
            return self.results

    inner = Unfollowing(hits(secret, ours, link("on", obj=secret, tenant="a")))
    assert ids(ask(over(inner).with_filters(where(tenant="a")), "pumps")) == ["ours", "plain"]


def test_a_subclass_sees_what_came_out():
    class Checking(HybridFusionRetriever):
        def _retrieve(self, query_bundle):
            return [hit for hit in super()._retrieve(query_bundle) if hit.node_id != "y"]

    assert ids(Checking(over(Fixed("xy")).retrievers).retrieve("pumps")) == ["x"]


def test_a_failing_object(ask):
    with pytest.raises(ConnectionError):
        ask(over(failing(ConnectionError("down"))), "pumps")
    with trace() as traced:
        found = ask(over(failing(ConnectionError("down")), on_error="degrade"), "pumps")
    assert ids(found) == traced.queries[0].final_ids == ["plain"]
    assert "object pumps (ConnectionError: down)" in traced.queries[0].degraded[0]


def test_a_slow_object(ask, hang):
    with pytest.raises(StageTimeoutError, match="object pumps"):
        ask(over(Fixed("x", before=hang), timeout=1), "pumps")


def test_an_async_only_object(ask):
    class AsyncOnly(BaseRetriever):
        def _retrieve(self, query_bundle):
            raise NotImplementedError

        async def _aretrieve(self, query_bundle):
            return hits("x")

    assert ids(ask(over(AsyncOnly()), "pumps")) == ["x", "plain"]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_caller_can_cut_further_before_it_opens_them(ask, index, desks, asynchronous):
    retriever, question = HybridFusionRetriever.from_index(index, similarity_top_k=13), "pumps"
    closed = ask(retriever._with_objects_closed(), question)
    assert (len(closed), ran(desks)) == (13, {})
    assert closed[0].model_dump_json()
    arguments = [closed[0].model_copy(deep=True)], QueryBundle(question), 1
    [hit] = (
        asyncio.run(retriever._aopened(*arguments))
        if asynchronous
        else retriever._opened(*arguments)
    )
    assert (hit.text, ran(desks)) == ("the desk's answer", {"pumps": ["pumps"]})


def test_the_given_retriever_still_opens_its_own(ask):
    retriever = over(Fixed("x"))
    ask(retriever, "pumps")
    assert ids(ask(retriever.retrievers[0], "pumps")) == ["x", "plain"]
