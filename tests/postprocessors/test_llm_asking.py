"""The LLM rerankers through LlamaIndex's real integrations, against servers that refuse things."""

import asyncio
import gc

import pytest

from llama_index_hybrid_rerank import LLMListRerank, LLMScoreRerank
from llama_index_hybrid_rerank.errors import RerankError, StageTimeoutError
from llama_index_hybrid_rerank.postprocessors.llm import asking, prompts
from tests.helpers import hits, ids
from tests.postprocessors.llm_server import (
    FORCED,
    NOT_FORCED,
    OFFERED,
    TEXT,
    LLMServer,
    failure,
    strict_faults,
)
from tests.postprocessors.rerank_server import KEY, Reply, serving
from tests.postprocessors.reranking import whole_story

PASSAGES, BEST = ("w0", "w2", "w3"), ["w3", "w2"]


def anthropic(url, **options):
    kind = pytest.importorskip("llama_index.llms.anthropic").Anthropic
    return kind(model="claude-sonnet-5-5", base_url=url, api_key=KEY, max_retries=0, **options)


def openai(url, kind="OpenAI", **options):
    kind = getattr(pytest.importorskip("llama_index.llms.openai"), kind)
    return kind(model="gpt-4o-mini", api_base=url, api_key=KEY, max_retries=0, **options)


@pytest.fixture
def server():
    with serving("llm", LLMServer) as running:
        yield running


@pytest.fixture(params=["sync", "async"])
def rerank(request):
    """On one loop throughout, as an SDK's async connections belong to theirs."""
    with asyncio.Runner() as runner:

        def call(reranker, given=PASSAGES):
            if request.param == "sync":
                return ids(reranker.postprocess_nodes(hits(*given), query_str="q"))
            return ids(runner.run(reranker.apostprocess_nodes(hits(*given), query_str="q")))

        yield call


rerankers = pytest.mark.parametrize("cls", [LLMScoreRerank, LLMListRerank])
providers = pytest.mark.parametrize("provider", [anthropic, openai])


@rerankers
@providers
@pytest.mark.parametrize("calls_tools", [True, False])
@pytest.mark.parametrize("refused", [[], [FORCED], [FORCED, OFFERED]], ids=str)
def test_a_refusal_is_paid_for_once(server, rerank, cls, provider, calls_tools, refused):
    server.refusals = dict.fromkeys(refused, failure(400, NOT_FORCED))
    server.calls_tools = calls_tools
    llm = provider(server.url)
    reranker = cls(llm=llm, top_n=2)
    for one in (reranker, reranker.model_copy(), cls(llm=llm, top_n=2)):
        assert rerank(one) == BEST
    assert server.ways == refused + [(FORCED, OFFERED, TEXT)[len(refused)]] * 3
    assert reranker.malformed_replies == 0


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "tool_choice 'required' is incompatible with thinking enabled"),
        failure(400, "This model doesn't support the toolConfig.toolChoice.any field"),
        failure(400, "Function calling is not enabled for this model"),
        failure(404, "No endpoints found that support the provided 'tool_choice' value"),
        Reply(422, {"detail": [{"loc": ["body", "tool_choice"], "msg": "not a valid value"}]}),
        failure(500, "tools param requires --jinja flag"),
    ],
)
def test_a_compatible_server_refuses_in_its_own_words(server, rerank, refusal):
    server.refusals = {FORCED: refusal}
    assert rerank(LLMScoreRerank(llm=openai(server.url))) == BEST
    assert server.ways == [FORCED, OFFERED]


def test_only_the_prompts_in_flight_meet_the_refusal(server, rerank):
    server.refusals = {FORCED: failure(400, NOT_FORCED)}
    reranker = LLMScoreRerank(llm=anthropic(server.url), choice_batch_size=1, num_workers=2)
    assert rerank(reranker, [*(f"{i} w0" for i in range(8)), *PASSAGES]) == BEST
    assert server.ways.count(FORCED) <= 2
    assert server.ways.count(OFFERED) == 11


@rerankers
@pytest.mark.parametrize("kind", ["OpenAI", "OpenAIResponses"])
def test_a_strict_schema_is_accepted_at_once(server, rerank, cls, kind):
    assert rerank(cls(llm=openai(server.url, kind, strict=True), top_n=2)) == BEST
    assert server.ways == [FORCED]
    (tool,) = server.requests[0].body["tools"]
    assert tool.get("function", tool)["strict"] is True


def test_the_server_would_refuse_an_open_inner_object():
    schema = prompts.GradesReply.model_json_schema() | {"additionalProperties": False}
    assert list(strict_faults(schema)) == [
        "additionalProperties is required to be supplied and to be false"
    ]


@providers
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "prompt is too long"),
        (401, "this key may not use tools"),
        (403, "this key may not use tools"),
        (404, "no such model"),
        (429, "too many tool calls"),
        (500, "internal error"),
        (503, "the tool service is overloaded"),
    ],
)
def test_a_real_failure_is_loud_and_teaches_nothing(server, rerank, provider, status, message):
    server.script = [failure(status, message)]
    reranker = LLMScoreRerank(llm=provider(server.url))
    with pytest.raises(Exception, match=message) as raised:
        rerank(reranker)
    assert raised.value.status_code == status
    assert rerank(reranker) == BEST
    assert server.ways == [FORCED, FORCED]


@providers
def test_the_llms_own_timeout_is_loud(server, rerank, provider):
    server.script = [Reply(delay=1)]
    with pytest.raises(Exception, match="timed out"):
        rerank(LLMScoreRerank(llm=provider(server.url, timeout=0.2)))
    assert set(server.ways) <= {FORCED}


def test_nothing_more_is_asked_after_a_refusal_that_came_too_late(server):
    late = failure(400, NOT_FORCED)
    late.delay, server.refusals = 0.4, {FORCED: late}
    reranker = LLMListRerank(llm=openai(server.url), timeout=0.3)
    with pytest.raises(StageTimeoutError):
        reranker.score("q", [hit.node for hit in hits(*PASSAGES)])
    assert set(server.ways) <= {FORCED}


@providers
def test_a_failure_after_a_refusal_is_the_one_raised(server, rerank, provider):
    server.script = [failure(400, f"{NOT_FORCED} {KEY}"), failure(401, f"bad key {KEY}")]
    reranker = LLMScoreRerank(llm=provider(server.url))
    with pytest.raises(RerankError, match="bad key") as raised:
        rerank(reranker)
    assert "0123456" not in whole_story(raised.value)
    assert rerank(reranker) == BEST
    assert server.ways == [FORCED, OFFERED, FORCED]


def test_a_refusal_holds_for_one_llm_and_model_and_is_forgotten_with_it(server):
    def ask(llm):
        LLMScoreRerank(llm=llm).score("q", [hit.node for hit in hits(*PASSAGES)])

    server.script = [failure(400, NOT_FORCED)]
    llm = openai(server.url)
    ask(llm)
    ask(openai(server.url))
    llm.model = "gpt-4o"
    ask(llm)
    assert server.ways == [FORCED, OFFERED, FORCED, FORCED]
    key = id(llm)
    assert key in asking._accepted
    del llm
    gc.collect()
    assert key not in asking._accepted
