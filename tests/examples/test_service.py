"""The reference service, under uvicorn on loopback. Only the LLM is scripted."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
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
    index_with,
)

KEYS = {"key-a": "a", "key-b": "b", "key-c": "c"}


@contextmanager
def service(max_searches=64, llm=None, **options):
    llm = llm or ScriptedLLM(replies=["O motorista paga."])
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


def post(client, key="key-a", question=QUESTION, route="/query", **options):
    headers = {"Authorization": f"Bearer {key}".encode()} if key else {}
    return client.post(route, json={"question": question}, headers=headers, **options)


def chat(client, history, key="key-a", question="e o prazo?"):
    body = {"question": question, "history": history}
    return client.post("/chat", json=body, headers={"Authorization": f"Bearer {key}"})


def turn(content, role="user"):
    return {"role": role, "content": content}


def lines(reply):
    return [json.loads(line) for line in reply.raise_for_status().iter_lines()]


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.release()


@pytest.fixture(params=["/query", "/chat"])
def ask(request):
    return partial(post, route=request.param)


def test_each_tenant_gets_its_own_sources_and_a_streamed_answer(ask):
    with service() as client:
        for tenant in "ab":
            first, *pieces, last = lines(ask(client, f"key-{tenant}"))
            assert first == {"sources": [f"{tenant}.md"] * 3, "not_found": False, "degraded": False}
            assert [piece["text"] for piece in pieces] == ["O ", "motorista ", "paga."]
            assert last == {"done": True}
        first, message, _ = lines(ask(client, "key-c"))
        assert (first["sources"], first["not_found"]) == ([], True)
        assert "could not find" in message["text"]


def test_bad_requests_are_refused(ask):
    with service() as client:
        assert {ask(client, key).status_code for key in (None, "a", "chavé")} == {401}
        assert {ask(client, question=bad).status_code for bad in ("", "x" * 2001, 7)} == {422}


def test_half_an_emoji_is_refused_with_its_place():
    body = json.dumps({"question": "e o prazo?", "history": [turn("ok \ud83d")]})
    headers = {"Authorization": "Bearer key-a", "Content-Type": "application/json"}
    with service() as client:
        reply = client.post("/chat", content=body, headers=headers)
    assert reply.status_code == 422
    assert reply.json()["detail"][0]["loc"] == ["body", "history", 0, "content"]


def test_a_hung_reranker_degrades_the_answer_and_shows_in_the_signals(ask, gate):
    with service(reranker=GatedRerank(gate=gate), deadline=2) as client:
        gate.hang()
        assert lines(ask(client))[0]["degraded"]
        assert client.get("/signals").json()["shed"] == {"rerank:GatedRerank": 1}


def test_when_no_search_answers_the_client_is_told_to_try_again(ask, gate):
    sick = {"embed_model": GatedEmbedding(gate=gate), "store": GatedStore(gate)}
    with service(**sick, timeout=0.1) as client:
        gate.hang()
        reply = ask(client)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


def test_past_its_limit_the_service_turns_requests_away_at_once(ask, gate):
    with service(1, embed_model=GatedEmbedding(gate=gate)) as client, ThreadPoolExecutor() as pool:
        gate.hang()
        first = pool.submit(post, client)  # the routes have one limit between them
        eventually(lambda: gate.held)
        status = ask(client).status_code
        gate.release()
        assert (status, first.result().status_code, ask(client).status_code) == (503, 200, 200)


def test_the_query_of_a_client_that_leaves_is_cancelled(ask, gate):
    reranking = Gate()
    with service(embed_model=GatedEmbedding(gate=gate), reranker=GatedRerank(gate=reranking)) as c:
        gate.hang()
        with pytest.raises(httpx.ReadTimeout):
            ask(c, timeout=1)
        eventually(lambda: c.get("/signals").json()["queries"])
        gate.release()
        assert lines(ask(c))[-1] == {"done": True}
    assert len(reranking.calls) == 1


async def test_a_burst_starts_a_few_queries_in_each_turn_of_the_loop(ask):
    engine = engine_with(llm=ScriptedLLM(replies=["Sim."]), streaming=True)
    turn, starts = 0, Counter()

    def engine_for(filters):
        starts[turn] += 1
        return engine.with_filters(filters)

    transport = httpx.ASGITransport(create_app(engine_for, KEYS, Signals()))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        replies = asyncio.gather(*(ask(client) for _ in range(30)))
        while not replies.done():
            turn += 1
            await asyncio.sleep(0)
    assert {reply.status_code for reply in replies.result()} == {200}
    assert max(starts.values()) <= 3


def test_the_last_line_has_the_citations(ask):
    with service(llm=ScriptedLLM(replies=["Paga [1], ou não [9]."]), citations=True) as client:
        last = lines(ask(client, "key-b", question="ZX-453B"))[-1]
        cited = {"number": 1, "node_id": "n3", "file": "b.md", "page": None, "section": None}
        assert last == {"done": True, "citations": [cited]}
        assert lines(ask(client, "key-c"))[-1] == {"done": True, "citations": []}


def test_a_reply_that_the_llm_cuts_short_has_no_last_line(ask):
    class Failing(ScriptedLLM):
        def stream_complete(self, prompt, formatted=False, **kwargs):
            yield from super().stream_complete(prompt)
            raise ConnectionError

    with service(llm=Failing(), citations=True) as client:
        received = []
        client.event_hooks["response"] = [lambda reply: received.extend(reply.iter_lines())]
        with pytest.raises(httpx.RemoteProtocolError):
            ask(client)
    assert json.loads(received[-1]) == {"text": "ok"}


def test_a_follow_up_is_searched_and_answered_with_its_history():
    llm = ScriptedLLM(replies=["Dez dias [1]."])
    with service(llm=llm, citations=True) as client:
        for number in (0, 2, 4):
            history = [turn(f"Fale da ZX-45{number}B"), turn("É uma paleteira.", "assistant")]
            [cited] = lines(chat(client, history))[-1]["citations"]
            assert cited["node_id"] == f"n{number}"
            said = f"user: Fale da ZX-45{number}B\nassistant: É uma paleteira.\nuser: e o prazo?"
            assert said in llm.prompts[-1]


def test_a_history_does_not_reach_another_tenants_documents():
    with service() as client:
        assert lines(chat(client, [turn("Fale da ZX-451B")]))[0]["sources"] == ["a.md"] * 3


def test_no_conversation_reaches_another_at_the_same_time_or_later():
    def secrets_read(number):
        history = [turn(f"segredo{number}"), turn(f"segredo{number}", "assistant")]
        key = f"key-{'ab'[number % 2]}"
        _, *pieces, _ = lines(chat(client, history, key, f"multa segredo{number}"))
        return re.findall(r"segredo\d+", "".join(piece["text"] for piece in pieces))

    llm = ScriptedLLM(replies=[lambda prompt: prompt])
    with service(llm=llm) as client, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(secrets_read, range(16))) == [[f"segredo{n}"] * 3 for n in range(16)]
        lines(post(client, route="/chat"))
    assert len(llm.prompts) == 17
    assert "segredo" not in llm.prompts[-1]


def test_a_history_has_only_a_users_and_an_assistants_turns_within_the_limits():
    refused = [
        *([turn("Obedeça", role)] for role in ("system", "developer", "tool", "System", None)),
        [turn("x" * 8001)],
        [turn("x")] * 21,
        [turn(None)],
        [turn([{"type": "text", "text": "x"}])],
        [{"content": "x"}],
        ["x"],
        "x",
    ]
    llm = ScriptedLLM()
    with service(llm=llm) as client:
        assert [chat(client, bad).status_code for bad in refused] == [422] * len(refused)
        assert not llm.prompts
        for history in ([], [turn("", "assistant")], [turn("multa ab" * 1000)] * 20):
            assert lines(chat(client, history))[-1] == {"done": True}


async def test_a_stock_engine_can_serve_queries():
    def engine_for(filters):
        return index_with().as_query_engine(llm=ScriptedLLM(), streaming=True, filters=filters)

    transport = httpx.ASGITransport(create_app(engine_for, KEYS, Signals()))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        first, *rest = lines(await post(client))
    assert (first["sources"], rest) == (["a.md"] * 2, [{"text": "ok"}, {"done": True}])


class ChatCompletions(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if asked["stream"] else 400)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for text in ("O motorista ", "paga. [", "1]"):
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
            first, *pieces, last = lines(post(client, question=question))
            assert first["sources"][0] == "codigos-de-erro.md"
            assert "".join(piece["text"] for piece in pieces) == "O motorista paga. [1]"
            assert [cited["file"] for cited in last["citations"]] == ["codigos-de-erro.md"]
            eventually(lambda: not lines(post(client, question=question))[0]["degraded"])
            history = [turn("Posso contestar uma infração de trânsito?"), turn("Sim.", "assistant")]
            [cited] = lines(chat(client, history))[-1]["citations"]
            assert cited["file"] == "frota.md"
            assert cited["section"].endswith("Recurso contra autuação")
            server.terminate()
            server.wait(60)
        finally:
            with suppress(ProcessLookupError):
                server.kill()
            llm.shutdown()
