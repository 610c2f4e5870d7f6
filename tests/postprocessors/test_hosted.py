import asyncio
import copy
import logging
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from urllib.parse import quote

import pytest
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler

from llama_index_hybrid_rerank import HostedRerank, trace
from llama_index_hybrid_rerank.errors import ConfigurationError, RerankError, StageTimeoutError
from llama_index_hybrid_rerank.postprocessors.hosted import transport
from llama_index_hybrid_rerank.postprocessors.hosted.providers import PROVIDERS
from llama_index_hybrid_rerank.postprocessors.hosted.wire import endpoint
from tests.helpers import hits, ids, node
from tests.postprocessors.rerank_server import CONTRACTS, KEY, Reply, serving
from tests.postprocessors.reranking import everything_shown, whole_story
from tests.tracing.listening import dispatched

QUERY = "multa de trânsito"
PASSAGES = ["férias", "multa de trânsito", "multa"]
BEST_FIRST = ["multa de trânsito", "multa", "férias"]


@pytest.fixture(autouse=True)
def quick_and_keyless(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_BACKOFF_SECONDS", 0.002)
    for provider in PROVIDERS.values():
        for variable in provider.key_variables:
            monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def server(request):
    with serving(getattr(request, "param", "cohere")) as running:
        yield running


def on(*providers):
    return pytest.mark.parametrize("server", providers, indirect=True)


def client(server, **options):
    defaults = {"provider": server.provider, "base_url": server.url, "api_key": KEY}
    return HostedRerank(**defaults | options)


@on(*CONTRACTS)
def test_each_contract(server, rerank):
    result = rerank(client(server), hits(*PASSAGES), QUERY)
    assert ids(result) == BEST_FIRST
    assert result[0].score == (10.0 if server.provider == "llama.cpp" else 1.0)


@on(*CONTRACTS)
def test_blank_and_broken_text_is_accepted(server):
    given = hits(node("blank", " \n"), node("torn", "multa \ud83d"))
    assert ids(client(server).postprocess_nodes(given, query_str=QUERY)) == ["torn", "blank"]


@on("tei", "voyage", "infinity")
def test_more_passages_than_a_request_takes(server, rerank):
    count = CONTRACTS[server.provider][3] + 1
    given = hits(*(f"p{i}" for i in range(count)))
    assert ids(rerank(client(server, top_n=2), given, f"p{count - 1}")) == [f"p{count - 1}", "p0"]
    assert len(server.requests) == 2


@on("tei", "voyage", "infinity", "vllm")
def test_long_passages_stay_within_the_limits(server):
    given = hits(*(node(str(i), "ã é " * 50_000) for i in range(10)), "multa")
    assert ids(client(server, top_n=1).postprocess_nodes(given, query_str=QUERY)) == ["multa"]


def test_batches_are_sent_side_by_side(server, rerank):
    server.barrier = threading.Barrier(3)
    assert ids(rerank(client(server, batch_size=1), hits(*PASSAGES), QUERY)) == BEST_FIRST


def test_what_is_sent(server, rerank):
    passage = node("a", "texto", title="Frota", secret="x")
    passage.excluded_embed_metadata_keys = ["secret"]
    reranker = client(server, model="m", top_n=1, additional_kwargs={"max_tokens_per_doc": 9})
    rerank(reranker, hits(passage, "b"), "q")
    assert server.requests[0].body == {
        "model": "m",
        "query": "q",
        "documents": ["title: Frota\n\ntexto", "b"],
        "top_n": 2,
        "max_tokens_per_doc": 9,
    }


def test_connections_are_reused_and_survive_new_loops_and_copies(server):
    reranker = client(server)

    async def twice():
        for _ in range(2):
            await reranker.apostprocess_nodes(hits("a"), query_str="q")

    for _ in range(2):
        reranker.postprocess_nodes(hits("a"), query_str="q")
        asyncio.run(twice())
    assert (len(server.requests), len({request.port for request in server.requests})) == (6, 1)
    assert ids(copy.deepcopy(reranker).postprocess_nodes(hits("a"), query_str="q")) == ["a"]


def test_eight_threads(server):
    reranker, words = client(server, top_n=1), [f"w{i}" for i in range(24)]
    with ThreadPoolExecutor(8) as pool:
        best = pool.map(lambda w: reranker.postprocess_nodes(hits(*words), query_str=w)[0], words)
    assert ids(best) == words


@pytest.mark.parametrize("failure", [Reply(429), Reply(500), Reply(503), Reply(raw=b"")])
def test_passing_failures_are_retried_a_bounded_number_of_times(server, rerank, failure):
    server.script = [failure] * 5
    with pytest.raises(RerankError, match="attempt 3 of 3"):
        rerank(client(server, max_retries=2), hits(*PASSAGES), QUERY)
    assert len(server.requests) == 3
    assert ids(rerank(client(server, max_retries=2), hits(*PASSAGES), QUERY)) == BEST_FIRST


@pytest.mark.parametrize("status", [400, 401, 404, 422, 498, 501])
def test_lasting_failures_are_not_retried(server, rerank, status):
    server.script = [Reply(status, {"message": "the cause"})]
    with pytest.raises(RerankError, match=f"{status}.*the cause"):
        rerank(client(server), hits("a"))
    assert len(server.requests) == 1


@on("llama.cpp")
def test_llama_cpp_refusing_a_long_pair_is_explained_and_not_retried(server, rerank):
    with pytest.raises(RerankError, match="--ubatch-size"):
        rerank(client(server), hits(node("long", "word " * 600)))
    assert len(server.requests) == 1


def test_retry_after_is_honoured(server, rerank):
    server.script = [Reply(429, headers={"Retry-After": "0.2"})]
    rerank(client(server), hits("a"))
    assert server.requests[1].at - server.requests[0].at >= 0.2


@pytest.mark.parametrize("timeout", [30, None])
@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_that_is_too_long_fails_at_once(server, timeout, as_date):
    wait = formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    server.script = [Reply(429, headers={"Retry-After": wait})]
    with pytest.raises(RerankError, match=r"no time to retry in 3[56]\d\d"):
        client(server, timeout=timeout).postprocess_nodes(hits("a"), query_str="q")


@pytest.mark.parametrize("wait", ["soon", "-5", "nan", "Mon, 01 Jan 2001 00:00:00 GMT"])
def test_a_useless_retry_after_still_retries(server, wait):
    server.script = [Reply(503, headers={"Retry-After": wait})]
    assert ids(client(server).postprocess_nodes(hits("a"), query_str="q")) == ["a"]


def test_nothing_is_sent_after_the_timeout(server, rerank):
    server.script = [Reply(503, delay=0.3)]
    with pytest.raises(StageTimeoutError):
        rerank(client(server, timeout=0.1), hits("a"))
    time.sleep(0.3)
    assert len(server.requests) <= 1


def test_a_server_that_is_down(rerank):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(RerankError, match="gave no reply") as raised:
            rerank(HostedRerank(provider="tei", base_url=url), hits("a"))
    assert "ConnectError" in repr(raised.value.__cause__)


def results(*pairs):
    return {"results": [{"index": index, "relevance_score": score} for index, score in pairs]}


@pytest.mark.parametrize(
    "body",
    [
        "<html>Sign in</html>",
        [],
        {"results": [1, 2]},
        results((0, 0.5)),
        results((0, 0.5), (0, 0.5)),
        results((0, 0.5), (2, 0.5)),
        results((0, 0.5), (-1, 0.5)),
        results((0, 0.5), (True, 0.5)),
        results((0, 0.5), (1, "0.5")),
        results((0, 0.5), (1, None)),
        results((0, 0.5), (1, float("nan"))),
        results((0, 0.5), (1, 10**400)),
        results((0, 0.5), (1, 7)),
    ],
)
def test_invalid_replies_are_errors(server, body):
    server.script = [Reply(body=body)]
    with pytest.raises(RerankError, match="invalid"):
        client(server).postprocess_nodes(hits("a", "b"), query_str="q")


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(server, rerank, status):
    with serving("cohere") as elsewhere:
        server.script = [Reply(status, headers={"Location": f"{elsewhere.url}/v2/rerank"})]
        with pytest.raises(RerankError, match="redirected"):
            rerank(client(server), hits("a"))
        assert elsewhere.requests == []


@pytest.mark.parametrize(
    "echo",
    [
        Reply(401, {"message": f"invalid key {KEY}"}),
        Reply(500, f"see /keys?k={quote(KEY, safe='')}"),
        Reply(400, "x" * 280 + KEY),
        Reply(400, KEY.replace("/", "\\/")),
        Reply(raw=f"Bearer {KEY}\r\n\r\n".encode()),
    ],
)
def test_the_key_shows_nowhere_even_if_the_server_echoes_it(server, rerank, echo, caplog):
    caplog.set_level(logging.INFO)
    debug = LlamaDebugHandler(print_trace_on_end=False)
    reranker = client(server, max_retries=1, callback_manager=CallbackManager([debug]))
    server.script = [echo] * 4
    with dispatched() as events, trace() as t:
        with pytest.raises(RerankError) as raised:
            rerank(reranker, hits("a"))
        rerank(reranker.model_copy(update={"on_error": "degrade"}), hits("a"))
    seen = [everything_shown(reranker), whole_story(raised.value), caplog.text, t.to_json()]
    assert "0123456" not in f"{seen} {events} {debug.sequential_events} {vars(reranker)}"
    assert "***" in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": f"https://user:{quote(KEY, safe='')}@example.com"},
        {"base_url": f"https://example.com/rerank?key={KEY}"},
        {"base_url": "https://example.com/0123456789/v1", "api_key": "0123456789"},
        {"base_url": f"https://example.com/{KEY}/v1"},
        {"base_url": KEY},
        {"provider": KEY},
        {"api_key": f"{KEY}\nX: y"},
        {"apikey": KEY},
        {"top_n": 0},
    ],
)
def test_a_misplaced_key_is_refused_without_being_shown(options):
    with pytest.raises(ConfigurationError) as raised:
        HostedRerank(**{"provider": "cohere", "api_key": KEY} | options)
    assert "0123456" not in whole_story(raised.value)


def test_the_key_comes_from_the_environment_and_can_be_rotated(server, monkeypatch):
    monkeypatch.setenv("COHERE_API_KEY", f"{KEY}\n")
    reranker = HostedRerank.from_json(client(server, top_n=1).to_json())
    assert ids(reranker.postprocess_nodes(hits("a", "b"), query_str="b")) == ["b"]
    reranker.api_key = server.key = "another-0123456"
    assert ids(reranker.postprocess_nodes(hits("a", "b"), query_str="a")) == ["a"]
    assert "0123456" not in everything_shown(reranker)


@on("tei")
def test_a_self_hosted_server_gets_no_key_unless_given(server, monkeypatch):
    monkeypatch.setenv("COHERE_API_KEY", KEY)
    server.key = None
    client(server, api_key=None).postprocess_nodes(hits("a"), query_str="q")
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("provider", "base_url", "key", "url"),
    [
        ("cohere", None, "k", "https://api.cohere.com/v2/rerank"),
        ("voyage", None, "pa-k", "https://api.voyageai.com/v1/rerank"),
        ("voyage", None, "al-k", "https://ai.mongodb.com/v1/rerank"),
        ("jina", None, "k", "https://api.jina.ai/v1/rerank"),
        ("vllm", "http://host:1/", None, "http://host:1/v1/rerank"),
        ("vllm", "http://host:1/v1/", None, "http://host:1/v1/rerank"),
        ("cohere", "https://host/gateway", "k", "https://host/gateway/v2/rerank"),
        ("infinity", "http://host/v1/rerank", None, "http://host/v1/rerank"),
    ],
)
def test_addresses(provider, base_url, key, url):
    assert endpoint(PROVIDERS[provider], base_url, key) == url


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"provider": "coher"}, "choose from cohere"),
        ({"provider": "voyage"}, "VOYAGE_API_KEY"),
        ({"provider": "tei"}, "needs base_url"),
        ({"provider": "tei", "base_url": "localhost:8080"}, "http://"),
        ({"provider": "jina", "api_key": "k", "additional_kwargs": {"top_n": 1}}, "top_n"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigurationError, match=message):
        HostedRerank(**options)


@pytest.mark.parametrize("spelling", ["llamacpp", "llama_cpp", "Llama.cpp"])
def test_provider_spellings(spelling):
    assert HostedRerank(provider=spelling, base_url="http://host").provider == "llama.cpp"
