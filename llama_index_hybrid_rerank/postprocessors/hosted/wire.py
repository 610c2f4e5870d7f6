"""Addresses, request bodies and replies of the rerank APIs. Nothing here touches a socket."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import httpx

from llama_index_hybrid_rerank.errors import ConfigurationError, RerankError
from llama_index_hybrid_rerank.postprocessors.base import BLANK_STAND_IN
from llama_index_hybrid_rerank.postprocessors.hosted.providers import Provider


def endpoint(provider: Provider, base_url: str | None, api_key: str | None) -> str:
    """The URL to post to. Errors never quote `base_url`, which may hold a secret."""
    if base_url is None:
        by_key = provider.base_url_by_key_prefix.items()
        homes = (url for prefix, url in by_key if (api_key or "").startswith(prefix))
        base_url = next(homes, provider.base_url)
    if base_url is None:
        raise ConfigurationError("A self-hosted server needs base_url, like http://localhost:8080.")
    url = _parsed(base_url)
    if url is None or url.scheme not in ("http", "https") or not url.host:
        raise ConfigurationError("base_url must be a URL that starts with http:// or https://.")
    # Proxies, servers and httpx itself all log URLs.
    if url.userinfo or url.query or url.fragment or (api_key and f"/{api_key}/" in f"{url.path}/"):
        raise ConfigurationError(
            "base_url cannot hold a password, a key, a query or a fragment; use api_key."
        )
    root = str(url).rstrip("/?#")
    if url.path.rstrip("/").endswith("/rerank"):
        return root
    return root + ("/rerank" if re.search(r"/v\d+/?$", url.path) else provider.path)


def _parsed(url: str) -> httpx.URL | None:
    try:
        return httpx.URL(url.strip())
    except httpx.InvalidURL:
        return None


def encode(value: Any) -> bytes:
    """JSON in UTF-8. Lone surrogates, which PDF extraction leaves, become question marks."""
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "replace")


def batches(provider: Provider, query: str, texts: Sequence[str], size: int) -> Iterator[list[str]]:
    """Consecutive runs of `texts` that each fit in one request."""
    query_bytes = len(encode(query))
    batch: list[str] = []
    used = 0
    for whole in texts:
        text = whole[: provider.max_document_chars] if whole.strip() else BLANK_STAND_IN
        cost = query_bytes + len(encode(text))
        if batch and (len(batch) == size or used + cost > provider.max_batch_bytes):
            yield batch
            batch, used = [], 0
        batch.append(text)
        used += cost
    if batch:
        yield batch


def request_body(
    provider: Provider, model: str | None, query: str, texts: Sequence[str]
) -> dict[str, Any]:
    """The fields that ask for a score for each of `texts`."""
    body = {**provider.options, "query": query, provider.documents_field: list(texts)}
    if model and provider.takes_model:
        body["model"] = model
    return {**body, provider.count_field: len(texts)} if provider.count_field else body


def read_scores(provider: Provider, content: bytes, count: int) -> list[float]:
    """The scores in input order, if the reply gives exactly one number for each document."""
    try:
        results = json.loads(content, parse_int=_bounded_int)
    except (ValueError, RecursionError):
        results = None
    if provider.results_field:
        results = results.get(provider.results_field) if isinstance(results, dict) else None
    if not isinstance(results, list) or not all(isinstance(item, dict) for item in results):
        raise _invalid("it is not a JSON list of results; check provider and base_url")

    low, high = provider.score_range
    scores: dict[int, float] = {}
    for result in results:
        index, score = result.get("index"), result.get(provider.score_field)
        if type(index) is not int or not 0 <= index < count:
            raise _invalid(f"a result's index is not one of the {count} documents sent")
        if index in scores:
            raise _invalid(f"document {index} is scored twice")
        if type(score) not in (int, float) or not math.isfinite(score):
            raise _invalid(f"document {index} has no finite {provider.score_field}")
        if not low <= score <= high:
            raise _invalid(f"document {index} scores {score}, outside {low} to {high}")
        scores[index] = float(score)
    if len(scores) < count:
        raise _invalid(f"it scores {len(scores)} of the {count} documents sent")
    return [scores[index] for index in range(count)]


def _bounded_int(digits: str) -> float:
    # A whole number too large for a float would overflow in the checks.
    return int(digits) if len(digits) < 20 else float(digits)


def _invalid(reason: str) -> RerankError:
    return RerankError(f"The rerank server's reply is invalid: {reason}.")
