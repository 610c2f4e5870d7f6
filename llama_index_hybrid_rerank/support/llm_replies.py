"""Find the answer in an LLM's reply: past its reasoning, inside its fences, in its broken JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

MAX_REPLY_CHARS = 20_000
# The time that a repair takes grows with the length, and faster with brackets and quotes.
_MAX_MARKS = 256

_REASONING_TAG = re.compile(
    r"(?:<|\[(?=/?THINK\]))(/?)(?i:think|thinking|thought|reasoning|analysis|scratchpad)[>\]]"
)
_FENCE = re.compile(r"(?:```+|~~~+)(?:[\w+-]*[ \t]*\n)?")
_MARK = re.compile(r"""[\[{("'\u201c\u201d\u201e]""")
_CLOSERS = {"[": "]", "{": "}"}

JSON_START = r"""\[\s*["'{\[]|\{\s*["']"""
_JSON_START = re.compile(JSON_START)
_JSON_TOKEN = re.compile(
    r"""(?P<open>[\[{]) | (?P<close>[\]}])
    | (?: "(?:[^"\\]|\\.)*+" | (?<=[\[{(,:])\s*+'(?:[^'\\]|\\.)*+' ) (?P<key>\s*+:)?
    | (?P<unclosed> " | (?<=[\[{(,:])\s*+' )""",
    re.VERBOSE | re.DOTALL,
)


def without_reasoning(reply: str) -> str:
    """The reply less its reasoning. Templates hide opening tags; token limits cut closing ones."""
    first, *rest = _REASONING_TAG.split(reply)
    kept, in_reasoning = [first], False
    for is_closing, text in zip(rest[::2], rest[1::2], strict=True):
        if is_closing and not in_reasoning:
            kept.clear()
        in_reasoning = not is_closing
        if is_closing:
            kept.append(text)
    return "\n".join(filter(None, kept))


def fenced_part(text: str) -> str:
    """What stands inside code fences, or else the text without stray fences."""
    parts = _FENCE.split(text)
    inside = "\n".join(parts[1::2])
    return inside if inside.strip() else "\n".join(parts)


def without_fences(text: str) -> str:
    """The text with its fence marks removed and all else kept."""
    return _FENCE.sub("\n", text)


def json_values(text: str) -> list[Any]:
    """The lists and objects in a text, repaired, and without a last item that was cut short.

    Prose and fences around them are passed over. Of a repeated key, only one value is kept.
    """
    from json_repair import repair_json

    values = []
    for source in _json_sources(_within_limits(text)):
        with suppress(ValueError, RecursionError):
            values.append(json.loads(repair_json(source)))
    return values


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Every object in `json_values(text)`, nested ones too, in the order in which they open."""
    waiting = json_values(text)[::-1]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting += reversed(value.values())
        elif isinstance(value, list):
            waiting += reversed(value)


def _within_limits(text: str) -> str:
    """The text from its first list or object on, as far as it can be repaired quickly."""
    start = _JSON_START.search(text)
    text = text[start.start() : start.start() + MAX_REPLY_CHARS] if start else ""
    too_many = next(islice(_MARK.finditer(text), _MAX_MARKS, None), None)
    return text[: too_many.start()] if too_many else text


def _json_sources(text: str) -> Iterator[str]:
    """Each list or object. One that was cut short is closed after its last complete item.

    Given the whole text, json-repair would keep a cut item, and only the last of several objects.
    """
    position = 0
    while start := _JSON_START.search(text, position):
        closers, source = "", None
        for token in _JSON_TOKEN.finditer(text, start.start()):
            position = token.end()
            if token["open"]:
                closers = _CLOSERS[token["open"]] + closers
            elif token["close"]:
                closers = closers[1:]
            if token.lastgroup in (None, "close"):
                source = text[start.start() : position] + closers
            if token["unclosed"] or not closers:
                break
        if source is not None:
            yield source
