"""Servers that hang, drip or say too much."""

import asyncio
import gzip
import json
import threading
import time
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import pytest

from llama_index_hybrid_rerank import HostedRerank
from llama_index_hybrid_rerank.errors import RefusedError, RerankError, StageTimeoutError
from llama_index_hybrid_rerank.postprocessors.hosted.transport import MAX_REPLY_BYTES
from llama_index_hybrid_rerank.support import bulkhead
from tests.helpers import hits, ids, node, succeeds_in_a_child
from tests.index.engines import eventually
from tests.postprocessors.rerank_server import KEY, Reply, serving

ONE_SCORE = {"results": [{"index": 0, "relevance_score": 0.5}]}
MEGABYTE = b" " * 1_000_000


@pytest.fixture
def server():
    with serving("cohere") as running:
        yield running


def client(server, **options):
    return HostedRerank(provider="cohere", base_url=server.url, api_key=KEY, **options)


def head(status=200, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} Status", *headers, "", ""]).encode()


class Stream:
    """An endless or a long reply, which notes how much of it was taken and when the reader left."""

    def __init__(self, start, pieces, pause=0):
        self.start, self.pieces, self.pause = start, pieces, pause
        self.sent, self.ended = 0, threading.Event()

    def __iter__(self):
        try:
            yield self.start
            for piece in self.pieces:
                time.sleep(self.pause)
                self.sent += len(piece)
                yield piece
        finally:
            self.ended.set()


def score(reranker, given):
    return reranker.score("q", [hit.node for hit in given])


def ascore(reranker, given):
    return asyncio.run(reranker.ascore("q", [hit.node for hit in given]))


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", head(), head(500)])
def test_a_server_that_drips_is_left_at_the_deadline(server, rerank, start):
    for ask in (rerank, score, ascore):
        server.script = [Reply(raw=(drip := Stream(start, repeat(b"x"), pause=0.02)))]
        with pytest.raises(StageTimeoutError, match=r"HostedRerank timed out after 0\.5 s"):
            ask(client(server, timeout=0.5), hits("a"))
        assert drip.ended.wait(10)


async def test_a_cancelled_call_closes_its_connection(server):
    server.script = [Reply(raw=(drip := Stream(head(), repeat(b" "), pause=0.02)))]
    task = asyncio.create_task(client(server).apostprocess_nodes(hits("a"), query_str="q"))
    while not drip.sent:
        await asyncio.sleep(0.01)
    task.cancel()
    assert await asyncio.to_thread(drip.ended.wait, 10)


@pytest.mark.parametrize(
    ("status", "problem"), [(200, r"more than 8,00\d,\d+ bytes"), (400, "400")]
)
def test_a_huge_reply_is_not_read_to_its_end(server, rerank, status, problem):
    server.script = [Reply(raw=(flood := Stream(head(status), repeat(MEGABYTE, 200))))]
    with pytest.raises(RerankError, match=problem):
        rerank(client(server), hits("a"))
    assert flood.ended.wait(10)
    assert (len(server.requests), flood.sent < 50_000_000) == (1, True)


@pytest.fixture(scope="module")
def bomb():
    packer = zlib.compressobj(wbits=31)
    return b"".join(map(packer.compress, repeat(MEGABYTE, 200))) + packer.flush()


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("encoding", ["gzip", "GZip", "gzip, gzip", "br"])
def test_a_small_reply_that_unpacks_to_a_huge_one_is_not_unpacked(
    server, rerank, bomb, status, encoding
):
    body = gzip.compress(bomb) if "," in encoding else bomb
    server.script = [Reply(raw=head(status, f"Content-Encoding: {encoding}") + body)]
    tracemalloc.start()
    try:
        with pytest.raises(RerankError):
            rerank(client(server), hits("a"))
        assert tracemalloc.get_traced_memory()[1] < 6 * MAX_REPLY_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_packed_reply_is_read(server, rerank, encoding, pack):
    body = pack(json.dumps(ONE_SCORE).encode() + MEGABYTE)
    server.script = [Reply(raw=head(200, f"Content-Encoding: {encoding}") + body)]
    assert rerank(client(server), hits("a"))[0].score == 0.5
    assert server.requests[0].headers["accept-encoding"] == "gzip"


def test_a_reply_that_is_not_packed_as_it_says_is_an_error(server, rerank):
    server.script = [Reply(body=ONE_SCORE, headers={"Content-Encoding": "gzip"})]
    with pytest.raises(RerankError, match="decompressing"):
        rerank(client(server, max_retries=0), hits("a"))


def test_a_server_may_send_long_passages_back(server):
    text = "ã" * 2_000_000
    server.script = [Reply(body={**ONE_SCORE, "documents": [text]})]
    assert score(client(server), hits(node("a", text))) == [0.5]


@pytest.mark.parametrize("charset", ["utf-16", "utf-32", "hex", "idna", "no-such"])
def test_an_error_with_a_wrong_charset_is_still_reported(server, rerank, charset):
    reply = head(400, f"Content-Type: text/plain; charset={charset}") + b"too many \xff documents"
    server.script = [Reply(raw=reply)]
    with pytest.raises(RerankError, match=r"400.*too many . documents"):
        rerank(client(server), hits("a"))


def test_a_key_that_is_echoed_in_utf_16_is_masked(server, rerank):
    server.script = [Reply(raw=head(400) + f"bad key {KEY}".encode("utf-16"))]
    with pytest.raises(RerankError, match=r"bad key \*\*\*"):
        rerank(client(server), hits("a"))


def test_a_hung_server_is_soon_spared_and_then_tried_again(server, rerank):
    reranker = client(server, timeout=0.2, max_retries=0)
    server.script = [Reply(delay=5)] * 100

    def error_of(_):
        with pytest.raises(StageTimeoutError) as raised:
            rerank(reranker, hits("a"))
        return raised.type

    with ThreadPoolExecutor(bulkhead.HUNG_CALLS) as pool:
        assert set(pool.map(error_of, range(40))) == {StageTimeoutError, RefusedError}
    assert len(server.requests) < 30
    server.script = []
    lenient = reranker.model_copy(update={"on_error": "degrade"})
    eventually(lambda: ids(rerank(lenient, hits("a", "b"), "b")) == ["b", "a"])


async def test_hundreds_of_requests_are_in_flight_together(server):
    server.barrier, reranker = threading.Barrier(200), client(server, max_retries=0)
    asked = (reranker.apostprocess_nodes(hits("a", "b"), query_str="b") for _ in range(200))
    assert {ids(result)[0] for result in await asyncio.gather(*asked)} == {"b"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_opens_its_own_connection(server, rerank):
    reranker = client(server)
    rerank(reranker, hits("a"))
    assert succeeds_in_a_child(lambda: rerank(reranker, hits("a")))
    rerank(reranker, hits("a"))
    parent, child, again = (request.port for request in server.requests)
    assert parent == again != child
