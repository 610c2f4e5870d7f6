"""The adapter, the hosted reranker and the LLM rerankers all put a blank passage last, unasked."""

import pytest
from llama_index.core.schema import ImageNode, MediaResource, Node

from llama_index_hybrid_rerank import HostedRerank, LLMListRerank, LLMScoreRerank, RerankAdapter
from llama_index_hybrid_rerank.results import PinnedNode
from tests.helpers import ScriptedLLM, hits, ids, node
from tests.postprocessors.rerank_server import KEY, Reply, serving
from tests.postprocessors.reranking import grader, ranker
from tests.postprocessors.test_adapter import Custom, bedrock

QUERY = "multa w3"
BLANKS = [node("empty", ""), node("spaces", " \n\t\u00a0")]
GIVEN = [*BLANKS, "w0", "multa w3"]


@pytest.fixture
def aws(monkeypatch):
    with serving("bedrock") as server:
        yield bedrock(server.url, monkeypatch), server


@pytest.fixture(params=["bedrock", "cohere", "llama.cpp", "grades", "list"])
def built(request):
    """A function of the options that makes a reranker, and the list of what it was sent."""
    if request.param == "bedrock":
        wrapped, server = request.getfixturevalue("aws")
        yield lambda **options: RerankAdapter(wrapped, top_n=5, **options), server.requests
    elif request.param in ("grades", "list"):
        kind, judge = (
            (LLMScoreRerank, grader) if request.param == "grades" else (LLMListRerank, ranker)
        )
        llm = ScriptedLLM(replies=[judge])
        yield lambda **options: kind(llm=llm, **{"min_score": None} | options), llm.prompts
    else:
        with serving(request.param) as server:
            address = {"provider": request.param, "base_url": server.url, "api_key": KEY}
            yield lambda **options: HostedRerank(**address, **options), server.requests


@pytest.mark.parametrize("options", [{}, {"blend": 0.3}, {"blend": 1}, {"reranker_weight": 0.1}])
def test_blanks_go_last_and_move_no_other_score(built, rerank, options):
    make, _ = built
    given = hits(*GIVEN)
    result = rerank(make(**options), given, QUERY)
    assert result[:2] == rerank(make(**options), given[2:], QUERY)
    assert ids(result[2:]) == ["empty", "spaces"]
    assert sorted(result, key=lambda hit: -hit.score) == result
    assert [hit.text for hit in result[2:]] == [blank.text for blank in BLANKS]


def test_a_blank_passes_no_threshold(built, rerank):
    make, _ = built
    assert ids(rerank(make(min_score=-99), hits(*GIVEN), QUERY)) == ["multa w3", "w0"]
    assert rerank(make(min_score=-99), hits(*BLANKS), QUERY) == []


def test_blanks_alone_cost_no_call(built, rerank):
    make, sent = built
    result = rerank(make(blend=0.5), hits(*BLANKS), QUERY)
    assert [(hit.node_id, hit.score) for hit in result] == [("empty", 0), ("spaces", 0)]
    assert not sent


def test_a_blank_takes_no_place_among_the_passages_read(built, rerank):
    make, _ = built
    assert ids(rerank(make(passages_read=2), hits(*GIVEN), QUERY))[0] == "multa w3"


def test_metadata_alone_is_something_to_read(built, rerank):
    make, _ = built
    given = hits("w0", node("titled", "", title="multa w3"))
    assert ids(rerank(make(), given, QUERY)) == ["titled", "w0"]


def test_a_blank_that_is_pinned_or_scored_directly_fails_no_call(built, rerank):
    make, _ = built
    given = [PinnedNode(node=BLANKS[0], score=2), *hits("multa w3")]
    assert ids(rerank(make(), given, QUERY)) == ["empty", "multa w3"]
    blank, answer = make().score(QUERY, [hit.node for hit in given])
    assert blank < answer
    assert BLANKS[0].text == ""


def test_bedrock_alone_fails_on_an_empty_passage(aws):
    with pytest.raises(RuntimeError, match="Failed to invoke"):
        aws[0].postprocess_nodes(hits(*GIVEN), query_str=QUERY)


def test_after_a_failure_the_first_stages_order_stands(aws, rerank):
    wrapped, server = aws
    server.script = [Reply(403, {"message": "denied"})]
    adapter = RerankAdapter(wrapped, top_n=5, min_score=0.5, on_error="degrade")
    assert rerank(adapter, hits(*GIVEN), QUERY) == hits(*GIVEN)


def test_a_blank_does_not_outlive_a_passage_that_was_dropped(rerank):
    assert rerank(RerankAdapter(Custom(function=lambda nodes: [])), hits(*GIVEN)) == []


@pytest.mark.parametrize(
    "picture",
    [ImageNode(id_="p", image="eA=="), Node(id_="p", image_resource=MediaResource(data=b"x"))],
    ids=["ImageNode", "Node"],
)
def test_a_picture_without_text_is_the_wrapped_rerankers_to_judge(aws, rerank, picture):
    backwards = RerankAdapter(Custom(function=lambda nodes: nodes[::-1]))
    assert ids(rerank(backwards, hits("multa", picture))) == ["p", "multa"]
    assert ids(rerank(RerankAdapter(aws[0]), hits(picture, "multa"), QUERY)) == ["multa", "p"]
