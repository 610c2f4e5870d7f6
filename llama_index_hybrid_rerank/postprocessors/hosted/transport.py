"""HTTP for the rerank APIs: pooled connections, and bounded retries."""

from __future__ import annotations

import asyncio
import logging
import os
import random
import ssl
import time
import weakref
from collections.abc import AsyncGenerator, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import httpx

from llama_index_hybrid_rerank.errors import RerankError
from llama_index_hybrid_rerank.postprocessors.redaction import redact
from llama_index_hybrid_rerank.postprocessors.run import Run

logger = logging.getLogger("llama_index_hybrid_rerank")

FIRST_BACKOFF_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 60.0
_CONNECT_SECONDS = 10.0
_QUOTED_CHARS = 300


@dataclass(repr=False)
class Post:
    """One request, and the decision after each attempt: done, wait, or give up."""

    url: str
    content: bytes
    headers: Mapping[str, str]
    secrets: Collection[str]
    permanent_errors: Mapping[str, str]
    max_retries: int
    run: Run
    attempts: int = 0
    wait: float = 0.0
    reply: bytes | None = None

    def arguments(self) -> dict[str, Any]:
        left = self.run.seconds_left()
        read_timeout = None if self.run.timeout is None else left
        timeout = httpx.Timeout(read_timeout, connect=min(left, _CONNECT_SECONDS))
        return {"content": self.content, "headers": self.headers, "timeout": timeout}

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self.attempts += 1
        try:
            yield
        except httpx.RequestError as error:
            self._retry_or_raise(f"gave no reply ({type(error).__name__}: {error})", cause=error)

    def receive(self, response: httpx.Response) -> None:
        if response.is_success:
            self.reply = response.content
            return
        status = response.status_code
        if 300 <= status < 400:
            raise self._failure(
                f"redirected (HTTP {status}), which is never followed, as the key and the "
                "passages would go along; set base_url to the final address"
            )
        # Masked before it is cut, or half a key could remain.
        said = " ".join(redact(response.text, self.secrets)[:_QUOTED_CHARS].split())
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
        left = self.run.seconds_left()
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
    """Keep-alive connections: one pool for each process, and one for each event loop."""

    def __init__(self) -> None:
        self._clients: dict[int, httpx.Client] = {}
        self._async_clients: dict[
            asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]
        ] = {}

    def __reduce__(self) -> tuple[type[Connections], tuple[()]]:
        return Connections, ()  # a copy opens its own

    def send(self, post: Post) -> bytes:
        while post.reply is None:
            time.sleep(post.wait)
            with post.attempt():
                post.receive(self._client().post(post.url, **post.arguments()))
        return post.reply

    async def asend(self, post: Post) -> bytes:
        client = await self._async_client()
        while post.reply is None:
            await asyncio.sleep(post.wait)
            with post.attempt():
                post.receive(await client.post(post.url, **post.arguments()))
        return post.reply

    def _client(self) -> httpx.Client:
        process = os.getpid()  # a forked child must not write to its parent's sockets
        if process not in self._clients:
            client = httpx.Client(verify=_tls(), follow_redirects=False)
            weakref.finalize(self, self._clients.setdefault(process, client).close)
        return self._clients[process]

    async def _async_client(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            for other in list(self._async_clients):
                if other.is_closed():
                    self._async_clients.pop(other, None)
            client = httpx.AsyncClient(verify=_tls(), follow_redirects=False)
            closer = _close_with_loop(client)
            self._async_clients[loop] = client, closer
            await anext(closer)
        return self._async_clients[loop][0]


async def _close_with_loop(client: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """A loop finalises its suspended generators as it shuts down: the only hook it offers."""
    try:
        yield
    finally:
        await client.aclose()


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
