"""Keep API keys out of error messages, and so out of logs and traces, and out of saved options."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from llama_index.core.bridge.pydantic import SecretStr
from llama_index.core.schema import BaseComponent

from llama_index_hybrid_rerank.compat.postprocessors import attributes
from llama_index_hybrid_rerank.errors import RerankError

_SECRET_NAME = re.compile(
    r"(api|access|secret)[_-]?key(_id)?$|(secret|password|token|authorization)$", re.IGNORECASE
)
_MAYBE_SECRET_NAME = re.compile(
    r"(?<!metadata_)(?<!date_)(?<!accessed_)key(?!word)|secret|passw|token(?!s|iz)|auth|credential"
    r"|header|cookie",
    re.IGNORECASE,
)
_CLIENT_NAME = re.compile(r"client|llm|session|header|signer|credential|kwargs|config")
_URL_SECRET = re.compile(r"://[^/\s:@]*:([^/\s@]+)@|[?&][\w-]*(?:key|token|secret|sig)=([^&\s]+)")
# Shorter strings are placeholders, and replacing them would garble ordinary words.
_SHORTEST_SECRET = 4
_DEEPEST_CLIENT = 5


def find_secrets(component: object) -> set[str]:
    """The credentials that a LlamaIndex component, or the SDK client inside it, holds."""
    return set(_secrets_under(component, _DEEPEST_CLIENT))


def savable_options(component: BaseComponent) -> tuple[dict[str, Any], list[str]]:
    """The options that are plain values and hold no secret, and the names of the other ones.

    Credentials are in neither, since a component reads them from the environment too.
    """
    secrets = find_secrets(component)
    options, left_out = {}, []
    for name, value in component.to_dict().items():
        items = value if isinstance(value, list) else [] if value == {} else [value]
        texts = [item for item in items if isinstance(item, str) and item]
        if name == "class_name" or (_SECRET_NAME.search(name) and not isinstance(value, int)):
            continue
        if (
            not all(isinstance(item, str | int | float | None) for item in items)
            or (texts and _MAYBE_SECRET_NAME.search(name))
            or any(_URL_SECRET.search(text) or redact(text, secrets) != text for text in texts)
        ):
            left_out.append(name)
        else:
            options[name] = value
    return options, left_out


def redact(text: str, secrets: Iterable[str]) -> str:
    """`text` with each secret masked, also where it is quoted for a URL or for JSON."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            escaped = json.dumps(secret)[1:-1]
            for form in (secret, quote(secret, safe=""), escaped, escaped.replace("/", r"\/")):
                text = text.replace(form, "***")
    return text


@contextmanager
def secrets_hidden(component: object) -> Iterator[None]:
    """Replace an error that shows one of `component`'s secrets. Any other passes as it is."""
    try:
        yield
    except Exception as error:
        secrets = find_secrets(component)
        if not _reveals(error, secrets):
            raise
        kind = "" if isinstance(error, RerankError) else f"{type(error).__name__}: "
        masked = RerankError(redact(f"{kind}{error}", secrets))
        try:
            raise masked from None
        finally:
            masked.__context__ = None  # error reporters walk the chain even when it is hidden


def _reveals(error: BaseException, secrets: Iterable[str]) -> bool:
    """Whether a secret shows in `error` or in any error behind it."""
    chain = [error]
    for link in chain:
        behind = (link.__cause__, link.__context__)
        chain += [cause for cause in behind if cause is not None and cause not in chain]
    shown = "\n".join(f"{link} {link!r}" for link in chain)
    return redact(shown, secrets) != shown


def _secrets_under(holder: object, depth: int) -> Iterator[str]:
    for name, value in _members(holder):
        if isinstance(value, SecretStr):
            yield value.get_secret_value()
        elif isinstance(value, str):
            if _SECRET_NAME.search(name):
                yield value.removeprefix("Bearer ")
            for match in _URL_SECRET.finditer(value):
                yield match[1] or match[2]
        elif depth and _CLIENT_NAME.search(name):
            yield from _secrets_under(value, depth - 1)


def _members(holder: object) -> list[tuple[str, Any]]:
    members = holder if isinstance(holder, Mapping) else attributes(holder)
    return [(str(name), value) for name, value in members.items()]
