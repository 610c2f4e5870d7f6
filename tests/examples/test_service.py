"""The reference service, under uvicorn on loopback. Only the LLM is scripted."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import uvicorn

from examples.service.app import create_app
from llama_index_hybrid_rerank import Signals
from tests.conftest import hub_cache
from tests.helpers import ROOT, ScriptedLLM
from tests.index.engines import eventually
from tests.pipeline.sickness import (
    QUESTION,
    Gate,
    GatedEmbedding,
    GatedRerank,
    GatedStore,
    engine_with,
)

KEYS = {"key-a": "a", "key-b": "b", "key-c": "c"}


@contextmanager
def service(max_searches=64, **options):
    llm = ScriptedLLM(replies=["O motorista paga."])
    engine = engine_with(llm=llm, streaming=True, on_error="degrade", **options)
    with Signals() as signals, socket.create_server(("127.0.0.1", 0)) as listener:
        app = create_app(engine.with_filters, KEYS, signals, max_searches)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with client_of(listener) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def client_of(listener):
    return httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=300)


def post(client, key="key-a", question=QUESTION, **options):
    headers = {"Authorization": f"Bearer {key}".encode()} if key else {}
    return client.post("/query", json={"question": question}, headers=headers, **options)


def lines(reply):
    return [json.loads(line) for line in reply.raise_for_status().iter_lines()]


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.release()


def test_each_tenant_gets_its_own_sources_and_a_streamed_answer():
    with service() as client:
        for tenant in "ab":
            first, *pieces, last = lines(post(client, f"key-{tenant}"))
            assert first == {"sources": [f"{tenant}.md"] * 3, "not_found": False, "degraded": False}
            assert [piece["text"] for piece in pieces] == ["O ", "motorista ", "paga."]
            assert last == {"done": True}
        first, message, _ = lines(post(client, "key-c"))
        assert (first["sources"], first["not_found"]) == ([], True)
        assert "could not find" in message["text"]


def test_bad_requests_are_refused():
    with service() as client:
        assert {post(client, key).status_code for key in (None, "a", "chavé")} == {401}
        assert {post(client, question=bad).status_code for bad in ("", "x" * 2001, 7)} == {422}


def test_a_hung_reranker_degrades_the_answer_and_shows_in_the_signals(gate):
    with service(reranker=GatedRerank(gate=gate), deadline=2) as client:
        gate.hang()
        assert lines(post(client))[0]["degraded"]
        assert client.get("/signals").json()["shed"] == {"rerank:GatedRerank": 1}


def test_when_no_search_answers_the_client_is_told_to_try_again(gate):
    sick = {"embed_model": GatedEmbedding(gate=gate), "store": GatedStore(gate)}
    with service(**sick, timeout=0.1) as client:
        gate.hang()
        reply = post(client)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


def test_past_its_limit_the_service_turns_requests_away_at_once(gate):
    with service(1, embed_model=GatedEmbedding(gate=gate)) as client, ThreadPoolExecutor() as pool:
        gate.hang()
        first = pool.submit(post, client)
        eventually(lambda: gate.held)
        status = post(client).status_code
        gate.release()
        assert (status, first.result().status_code, post(client).status_code) == (503, 200, 200)


def test_the_query_of_a_client_that_leaves_is_cancelled(gate):
    reranking = Gate()
    with service(embed_model=GatedEmbedding(gate=gate), reranker=GatedRerank(gate=reranking)) as c:
        gate.hang()
        with pytest.raises(httpx.ReadTimeout):
            post(c, timeout=1)
        eventually(lambda: c.get("/signals").json()["queries"])
        gate.release()
        assert lines(post(c))[-1] == {"done": True}
    assert len(reranking.calls) == 1


async def test_a_burst_starts_a_few_queries_in_each_turn_of_the_loop():
    engine = engine_with(llm=ScriptedLLM(replies=["Sim."]), streaming=True)
    turn, starts = 0, Counter()

    def engine_for(filters):
        starts[turn] += 1
        return engine.with_filters(filters)

    transport = httpx.ASGITransport(create_app(engine_for, KEYS, Signals()))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        replies = asyncio.gather(*(post(client) for _ in range(30)))
        while not replies.done():
            turn += 1
            await asyncio.sleep(0)
    assert {reply.status_code for reply in replies.result()} == {200}
    assert max(starts.values()) <= 3


class ChatCompletions(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if asked["stream"] else 400)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for text in ("O motorista ", "paga."):
            chunk = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": text}}]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@pytest.mark.models
def test_the_containers_steps_give_a_service_that_starts_offline_and_stops():
    folder = ROOT / "examples/service"
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), ChatCompletions) as llm,
        socket.create_server(("127.0.0.1", 0)) as listener,
        client_of(listener) as client,
    ):
        threading.Thread(target=llm.serve_forever, daemon=True).start()
        environment = os.environ | {
            "LLAMA_INDEX_CACHE_DIR": hub_cache(),
            "DOCUMENTS": str(ROOT / "examples"),
            "TENANTS_BY_KEY": json.dumps({"key-a": "knowledge_base"}),
            "LLM_URL": f"http://127.0.0.1:{llm.server_port}/v1",
            "LLM_MODEL": "scripted",
        }
        fetch = [sys.executable, "-c", "import app; app.fetch_models()"]
        subprocess.run(fetch, cwd=folder, env=environment, check=True)
        serve = ["uvicorn", "--factory", "app:from_environment", "--fd", str(listener.fileno())]
        server = subprocess.Popen(
            [sys.executable, "-m", *serve],
            cwd=folder,
            env=environment | {"HF_HUB_OFFLINE": "1"},
            pass_fds=[listener.fileno()],
        )
        listener.close()  # so that a server that dies refuses the request
        try:
            question = "O que significa o erro ERR-4021?"
            first, *pieces, _ = lines(post(client, question=question))
            assert first["sources"][0] == "codigos-de-erro.md"
            assert "".join(piece["text"] for piece in pieces) == "O motorista paga."
            eventually(lambda: not lines(post(client, question=question))[0]["degraded"])
            server.terminate()
            server.wait(60)
        finally:
            with suppress(ProcessLookupError):
                server.kill()
            llm.shutdown()
