"""A loopback HTTP server that holds its callers to each rerank API's published contract.

The contracts are written out here, apart from the product's own table, so that a mistake in
one is caught by the other.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-dummy/0123456789+abcdef"

# provider -> (path, required fields, optional fields, most documents)
CONTRACTS = {
    "cohere": ("/v2/rerank", "model query documents", "top_n max_tokens_per_doc", 10_000),
    "voyage": ("/v1/rerank", "model query documents", "top_k truncation return_documents", 1000),
    "jina": ("/v1/rerank", "model query documents", "top_n return_documents", 10_000),
    "tei": ("/rerank", "query texts", "truncate raw_scores", 32),
    "vllm": ("/v1/rerank", "query documents", "model top_n truncate_prompt_tokens", 10_000),
    "llama.cpp": ("/v1/rerank", "query documents", "model top_n", 10_000),
    "infinity": ("/rerank", "query documents", "model top_n raw_scores", 2048),
}


def overlap(query: str, text: str) -> float:
    """The server's model: the share of the query's words that the text holds."""
    words = set(query.lower().split())
    return len(words & set(text.lower().split())) / len(words)


@dataclass
class Reply:
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    raw: bytes | Iterable[bytes] | None = None  # sent instead of an HTTP reply


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    size: int
    at: float
    port: int


class RerankServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, provider: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key: str | None = KEY
        self.requests: list[Request] = []
        self.script: list[Reply] = []  # served first, one a request
        self.barrier: threading.Barrier | None = None

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        if self.barrier:
            self.barrier.wait(10)
        if self.script:
            return self.script.pop(0)
        return self._bedrock(request) if self.provider == "bedrock" else self._rerank(request)

    def _rerank(self, request: Request) -> Reply:
        path, required, optional, most = CONTRACTS[self.provider]
        body, sent_key = request.body, request.headers.get("authorization")
        texts = body.get("texts", body.get("documents", []))
        if request.path != path:
            return Reply(404, {"message": "no such path"})
        if self.key and sent_key != f"Bearer {self.key}":
            return Reply(401, {"message": f"invalid token {sent_key}"})
        if not set(required.split()) <= set(body) <= set(f"{required} {optional}".split()):
            return Reply(422, {"detail": f"wrong fields {sorted(body)}"})
        if not 0 < len(texts) <= most or not all(text.strip() for text in texts):
            return Reply(422, {"detail": f"need 1 to {most} documents, none blank"})
        if refusal := self._over_limit(request, texts):
            return refusal
        name = "score" if self.provider == "tei" else "relevance_score"
        results = [{"index": i, name: overlap(body["query"], t)} for i, t in enumerate(texts)]
        results.sort(key=lambda result: -result[name])
        results = results[: body.get("top_n", body.get("top_k"))]
        if self.provider == "tei":
            return Reply(body=results)
        if self.provider == "llama.cpp":
            results = [{**result, name: result[name] * 20 - 10} for result in results]
        return Reply(body={"data" if self.provider == "voyage" else "results": results})

    def _over_limit(self, request: Request, texts: list[str]) -> Reply | None:
        body, longest = request.body, max(len(text.split()) for text in texts)
        tokens = sum(len(body["query"].split()) + len(text.split()) for text in texts)
        too_large = "input is too large to process. increase the physical batch size"
        broken, refusal = {
            "voyage": (tokens > 600_000, Reply(400, {"detail": "too many tokens"})),
            "tei": (request.size > 2_000_000 or not body.get("truncate"), Reply(413, "too big")),
            "vllm": (longest > 512 and "truncate_prompt_tokens" not in body, Reply(400, "long")),
            "llama.cpp": (longest > 512, Reply(500, {"error": {"message": too_large}})),
            "infinity": (max(map(len, texts)) > 122_880, Reply(400, "too long")),
        }.get(self.provider, (False, None))
        return refusal if broken else None

    def _bedrock(self, request: Request) -> Reply:
        signature = request.headers.get("authorization", "")
        if request.path != "/rerank" or "/bedrock/aws4_request" not in signature:
            return Reply(403, {"message": "not signed for bedrock"})
        (query,) = (query["textQuery"]["text"] for query in request.body["queries"])
        sources = request.body["sources"]
        texts = [source["inlineDocumentSource"]["textDocument"]["text"] for source in sources]
        options = request.body["rerankingConfiguration"]["bedrockRerankingConfiguration"]
        if not all(1 <= len(text) <= 32_000 for text in texts):
            return Reply(400, {"message": "a text must have 1 to 32000 characters"})
        if options["numberOfResults"] > len(texts):
            return Reply(400, {"message": "more results than sources"})
        results = [{"index": i, "relevanceScore": overlap(query, t)} for i, t in enumerate(texts)]
        results.sort(key=lambda result: -result["relevanceScore"])
        return Reply(body={"results": results[: options["numberOfResults"]]})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        content = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        body, port = json.loads(content), self.client_address[1]
        request = Request(self.path, headers, body, len(content), time.monotonic(), port)
        reply = self.server.answer(request)
        time.sleep(reply.delay)
        with suppress(ConnectionError):  # the caller gave up
            self._send(reply)

    def _send(self, reply: Reply) -> None:
        if reply.raw is not None:
            self.close_connection = True
            for piece in [reply.raw] if isinstance(reply.raw, bytes) else reply.raw:
                self.wfile.write(piece)
            return
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        standard = {"Content-Type": "application/json", "Content-Length": str(len(content))}
        for name, value in {**standard, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args: object) -> None:
        pass


@contextmanager
def serving(provider: str, kind: type[RerankServer] = RerankServer):
    with kind(provider) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
