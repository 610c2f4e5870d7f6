from typing import Any

import pytest
from llama_index.core import Settings
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler
from llama_index.core.postprocessor import LLMRerank, SimilarityPostprocessor
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from llama_index_hybrid_rerank import RerankAdapter, trace
from llama_index_hybrid_rerank.errors import ConfigurationError, RerankError, StageTimeoutError
from tests.helpers import ScriptedLLM, hits, ids
from tests.postprocessors.rerank_server import KEY, Reply, serving
from tests.postprocessors.reranking import TableRerank, everything_shown, whole_story
from tests.tracing.listening import dispatched

QUERY = "multa de trânsito"
PASSAGES = ["férias", "multa", "multa de", "multa de trânsito"]


def cohere(url, monkeypatch):
    module = pytest.importorskip("llama_index.postprocessor.cohere_rerank")
    return module.CohereRerank(api_key=KEY, base_url=url, top_n=2, model="rerank-v3.5")


def bedrock(url, monkeypatch):
    module = pytest.importorskip("llama_index.postprocessor.bedrock_rerank")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    for variable in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(variable, "no-such-file")
    for variable in ("AWS_PROFILE", "AWS_DEFAULTS_MODE", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.delenv(variable, raising=False)
    reranker = module.BedrockRerank(
        top_n=2, region_name="us-west-2", aws_access_key_id="AKIADUMMY", aws_secret_access_key=KEY
    )
    if reranker._client.meta.endpoint_url != url:
        pytest.fail("boto3 was not pointed at the test's server")
    return reranker


@pytest.fixture(params=[cohere, bedrock])
def official(request, monkeypatch):
    with serving(request.param.__name__) as server:
        yield request.param(server.url, monkeypatch), server


class Custom(BaseNodePostprocessor):
    function: Any

    def _postprocess_nodes(self, nodes, query_bundle=None):
        return self.function(nodes)


def test_an_official_reranker_gains_threshold_blend_and_a_trace(official, rerank):
    wrapped, _ = official
    alone = wrapped.postprocess_nodes(hits(*PASSAGES), query_str=QUERY)
    assert rerank(RerankAdapter(wrapped), hits(*PASSAGES), QUERY) == alone
    with trace() as t:
        adapter = RerankAdapter(wrapped, top_n=4, min_score=0.3, blend=1)
        assert ids(rerank(adapter, hits(*PASSAGES), QUERY)) == PASSAGES[1:]
    assert [stage.kind for stage in t.queries[0].stages] == ["rerank", "threshold"]
    assert wrapped.top_n == 2
    assert "rerank-v3" in adapter.model_name


def test_an_official_reranker_gains_a_timeout(official):
    wrapped, server = official
    server.script = [Reply(400, {}, delay=0.5)]
    with pytest.raises(StageTimeoutError):
        RerankAdapter(wrapped, timeout=0.05).postprocess_nodes(hits("a"), query_str="q")


def test_an_official_rerankers_key_shows_nowhere(official, rerank, caplog):
    wrapped, server = official
    server.script = [Reply(403, {"message": f"bad key {KEY}"})] * 2
    with dispatched() as events, trace() as t:
        with pytest.raises(RerankError, match=r"bad key \*\*\*") as raised:
            rerank(RerankAdapter(wrapped), hits("a"))
        assert ids(rerank(RerankAdapter(wrapped, on_error="degrade"), hits("a"))) == ["a"]
    seen = [everything_shown(RerankAdapter(wrapped)), whole_story(raised.value), t.to_json()]
    assert "0123456" not in f"{seen} {events} {caplog.text} {vars(RerankAdapter(wrapped))}"


def test_an_official_rerankers_key_reaches_no_global_callback(official, rerank, monkeypatch):
    wrapped, server = official
    handler = LlamaDebugHandler(print_trace_on_end=False)
    monkeypatch.setattr(Settings, "callback_manager", CallbackManager([handler]))
    server.script = [Reply(403, {"message": f"bad key {KEY}"})]
    with pytest.raises(RerankError):
        rerank(RerankAdapter(wrapped, callback_manager=Settings.callback_manager), hits("a"))
    errors = [str(event.payload.get("exception", "")) for event in handler.get_events()]
    assert "bad key ***" in str(errors)
    assert "0123456" not in str(errors)


def test_an_error_without_a_key_passes_as_it_is(rerank):
    with pytest.raises(ZeroDivisionError):
        rerank(RerankAdapter(Custom(function=lambda nodes: 1 / 0)), hits("a"))


def test_a_reranker_that_writes_into_its_input_gets_copies(rerank):
    def scribble(nodes):
        for hit in nodes:
            hit.node.metadata["retrieval_score"], hit.score = hit.score, 7.0
        return nodes

    given = hits("a", "b")
    result = rerank(RerankAdapter(Custom(function=scribble)), given)
    assert given == hits("a", "b")
    assert [(hit.score, hit.metadata) for hit in result] == [(7.0, {}), (7.0, {})]


def test_a_reranker_that_only_reorders_keeps_its_order(rerank):
    result = rerank(RerankAdapter(Custom(function=lambda nodes: nodes[::-1] * 2)), hits("a", "b"))
    assert [(hit.node_id, hit.score) for hit in result] == [("b", 1.0), ("a", 0.5)]


def test_what_the_wrapped_reranker_drops_stays_out(rerank):
    stock = LLMRerank(llm=ScriptedLLM(replies=["Doc: 3, Relevance: 9\nDoc: 1, Relevance: 4"]))
    assert ids(rerank(RerankAdapter(stock), hits("a", "b", "c"))) == ["c", "a"]
    cutoff = SimilarityPostprocessor(similarity_cutoff=0.5)
    assert ids(rerank(RerankAdapter(cutoff), hits("a", "b", "c"))) == ["a", "b"]


def test_one_of_ours_can_be_wrapped_too(rerank):
    adapter = RerankAdapter(TableRerank(table={"a": 1, "b": 2}, top_n=1), top_n=2)
    assert ids(rerank(adapter, hits("a", "b"))) == ["b", "a"]


def test_a_node_from_nowhere_is_an_error(rerank):
    with pytest.raises(RerankError, match="not given"):
        rerank(RerankAdapter(Custom(function=lambda nodes: hits("z"))), hits("a"))


def test_the_wrapped_rerankers_keep_retrieval_score_is_honoured(rerank):
    class Keeping(Custom):
        keep_retrieval_score: bool = True

    given = hits("a", "b")
    result = rerank(RerankAdapter(Keeping(function=lambda nodes: nodes[::-1])), given)
    assert [hit.metadata for hit in result] == [{"retrieval_score": 0.5}, {"retrieval_score": 1}]
    assert given == hits("a", "b")


def test_only_a_postprocessor_can_be_wrapped():
    with pytest.raises(ConfigurationError, match="postprocessor"):
        RerankAdapter("rerank-v3.5")
