"""HTTP for the rerank APIs: pooled connections, and bounds on retries, time and size."""

from __future__ import annotations

import asyncio
import logging
import os
import random
import ssl
import weakref
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from llama_index_hybrid_rerank.errors import RerankError
from llama_index_hybrid_rerank.postprocessors.redaction import redact
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from llama_index_hybrid_rerank.support.io_loop import on_io_loop

logger = logging.getLogger("llama_index_hybrid_rerank")

MAX_REPLY_BYTES = 8_000_000  # unpacked, besides the passages, which some servers send back
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 60.0
_CONNECT_SECONDS = 10.0
_QUOTED_CHARS = 300
_ERROR_BYTES = 64_000


@dataclass(repr=False)
class Post:
    """One request, and the decision after each attempt: done, wait, or give up."""

    url: str
    content: bytes
    headers: Mapping[str, str]
    secrets: Collection[str]
    permanent_errors: Mapping[str, str]
    max_retries: int
    attempts: int = 0
    wait: float = 0.0
    reply: bytes | None = None

    async def attempt(self, client: httpx.AsyncClient) -> None:
        self.attempts += 1
        request = client.stream("POST", self.url, content=self.content, headers=self.headers)
        try:
            async with request as response:
                await self._receive(response)
        except (httpx.RequestError, zlib.error) as error:
            self._retry_or_raise(f"gave no reply ({type(error).__name__}: {error})", cause=error)

    async def _receive(self, response: httpx.Response) -> None:
        if response.is_success:
            limit = MAX_REPLY_BYTES + 3 * len(self.content)  # JSON's escapes triple a text
            self.reply, is_whole = await _read(response, limit)
            if not is_whole:
                raise self._failure(f"sent a reply of more than {limit:,} bytes, the limit")
            return
        status = response.status_code
        if 300 <= status < 400:
            raise self._failure(
                f"redirected (HTTP {status}), which is never followed, as the key and the "
                "passages would go along; set base_url to the final address"
            )
        body, _ = await _read(response, _ERROR_BYTES)
        text = body.decode(errors="replace").replace("\0", "")  # UTF-16 would hide a key from us
        # Masked before it is cut, or half a key could remain.
        said = " ".join(redact(text, self.secrets)[:_QUOTED_CHARS].split())
        problem = f"answered HTTP {status}: {said!r}"
        for sign, advice in self.permanent_errors.items():
            if sign in said:
                raise self._failure(f"{problem}. {advice}")
        if status in (401, 403):
            raise self._failure(f"{problem}. Check api_key")
        if status == 501 or (status < 500 and status not in (408, 429)):
            raise self._failure(problem)
        self._retry_or_raise(problem, _retry_after(response.headers.get("Retry-After", "")))

    def _retry_or_raise(
        self, problem: str, asked_wait: float | None = None, cause: Exception | None = None
    ) -> None:
        left = check_deadline()
        if self.attempts > self.max_retries:
            raise self._failure(
                f"{problem}, on attempt {self.attempts} of {self.attempts}"
            ) from cause
        backoff = min(FIRST_BACKOFF_SECONDS * 2 ** min(self.attempts - 1, 8), LONGEST_WAIT_SECONDS)
        self.wait = backoff * random.uniform(0.5, 1) if asked_wait is None else asked_wait
        if self.wait > min(left, LONGEST_WAIT_SECONDS):
            late = f"{problem}, and there is no time to retry in {self.wait:.1f} s"
            raise self._failure(late) from cause
        logger.info("%s; retrying in %.1f s", self._failure(problem), self.wait)

    def _failure(self, problem: str) -> RerankError:
        # Only the host: a gateway's path can be a secret too.
        host = httpx.URL(self.url).netloc.decode()
        return RerankError(redact(f"The rerank server at {host} {problem}", self.secrets))


class Connections:
    """Keep-alive connections: one pool for each process, used only on its background loop."""

    def __init__(self) -> None:
        self._clients: dict[int, httpx.AsyncClient] = {}

    def __reduce__(self) -> tuple[type[Connections], tuple[()]]:
        return Connections, ()  # a copy opens its own

    async def send(self, post: Post) -> bytes:
        while post.reply is None:
            await asyncio.sleep(post.wait)
            check_deadline()
            await post.attempt(self._client())
        return post.reply

    def _client(self) -> httpx.AsyncClient:
        process = os.getpid()  # a forked child must not write to its parent's sockets
        if process not in self._clients:
            client = self._clients[process] = httpx.AsyncClient(
                verify=_tls(),
                follow_redirects=False,
                timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            )
            weakref.finalize(self, _close, client, process).atexit = False
        return self._clients[process]


def _close(client: httpx.AsyncClient, process: int) -> None:
    if process == os.getpid():
        on_io_loop(client.aclose())


async def _read(response: httpx.Response, limit: int) -> tuple[bytes, bool]:
    """The unpacked body up to `limit`, and whether that is all. httpx would unpack without one."""
    is_packed = response.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # which takes either's header
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += unpacker.decompress(chunk, limit + 1 - len(body)) if is_packed else chunk
        if max(len(body), response.num_bytes_downloaded) > limit:
            return bytes(body[:limit]), False
    return bytes(body), True


@cache
def _tls() -> ssl.SSLContext:
    """Shared, because reading the certificates takes longer than many a request."""
    return httpx.create_ssl_context()


def _retry_after(header: str) -> float | None:
    """The seconds that a Retry-After header asks for, given as a number or as a date."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            moment = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return max(0.0, (moment - datetime.now(UTC)).total_seconds())
    return seconds if seconds >= 0 else None
