"""What `compat.objects` assumes of how a retriever follows an `IndexNode`."""

from llama_index.core.schema import IndexNode, QueryBundle

from llama_index_hybrid_rerank.compat.objects import (
    afollowed,
    followed,
    object_of,
    with_links_swapped,
)
from tests.helpers import hits, ids
from tests.retrievers.hybrid.parts import Fixed


def linking():
    retriever = Fixed(hits(IndexNode(text="t", index_id="x"), IndexNode(text="t", index_id="y")))
    retriever.object_map = {"x": Fixed("x"), "y": Fixed("y")}
    return retriever


def test_a_nodes_own_object_comes_before_the_map():
    retriever, own = linking(), Fixed("z")
    link = IndexNode(text="t", index_id="x", obj=own)
    assert object_of(retriever, link) is own
    assert ids(followed(retriever, hits(link), QueryBundle("q"))) == ["z"]


async def test_one_step_of_retrieve_follows_the_links_and_drops_repeats():
    retriever, question = linking(), QueryBundle("q")
    found = retriever.results * 2
    assert ids(followed(retriever, found, question)) == ids(retriever.retrieve("q")) == ["x", "y"]
    assert ids(await afollowed(retriever, found, question)) == ["x", "y"]


def test_that_step_can_be_replaced_on_a_copy_and_returns_an_object_that_is_a_hit():
    retriever = linking()
    [other], kept = hits("other"), retriever.object_map["x"]
    view = with_links_swapped(retriever, lambda hit, target: other if target is kept else None)
    assert (ids(view.retrieve("q")), kept.asked) == (["other", "y"], [])
    assert ids(retriever.retrieve("q")) == ["x", "y"]
