"""Unwrap an LLM's reply: reasoning blocks, code fences, JSON, quotes and emphasis."""

import ast
import json
import re

_REASONING = r"(?:think|thinking|thought|reasoning|analysis)"
_REASONING_END = re.compile(rf"</{_REASONING}>", re.IGNORECASE)
_REASONING_START = re.compile(rf"<{_REASONING}>", re.IGNORECASE)
_FENCE = re.compile(r"(?:```+|~~~+)(?:[\w+-]*[ \t]*\n)?")
_STRUCTURE_START = re.compile(
    r"""(?:^|\A\s*[^\W\d][^\n\[{]*:)[ \t]*(\[\s*["'{\[]|\{\s*["'])""", re.MULTILINE
)
_STRING_VALUE = re.compile(r'("(?:[^"\\\n]|\\.)*")(\s*:)?')
_WANTED_KEY = re.compile(
    r"(?!.*original).*(?:quer|question|rewrit|rephras|consulta|pergunta|reformul|varia|alternat"
    r"|text|passage|answer|trecho|resposta)",
    re.IGNORECASE,
)
_EMPHASIS = re.compile(r"(?<![\w*])\*\*(?=\w|[\"'])([^*\n]+)\*\*(?![\w*])|`([^`\n]+)`")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019", "«»", "**")


def without_reasoning(reply: str) -> str:
    """The reply after its reasoning. Templates hide opening tags; limits cut closing ones."""
    return _REASONING_START.split(_REASONING_END.split(reply)[-1])[0]


def fenced_part(text: str) -> str:
    """What stands inside code fences, or else the text without stray fences."""
    parts = _FENCE.split(text)
    inside = "\n".join(parts[1::2])
    return inside if inside.strip() else "\n".join(parts)


def without_fences(text: str) -> str:
    """The text with its fence marks removed and all else kept."""
    return _FENCE.sub("\n", text)


def structured_strings(text: str) -> list[str] | None:
    """The strings of a JSON or Python list or object in the text; None when there is none."""
    if text.strip() in ("[]", "{}"):
        return []
    found = _STRUCTURE_START.search(text)
    if found is None:
        return None
    rest = text[found.start(1) :]
    closed = rest[: max(rest.rfind("]"), rest.rfind("}")) + 1]
    as_json_lines = "[" + ",".join(line for line in closed.splitlines() if line.strip()) + "]"
    for parse, source in ((json.loads, closed), (json.loads, as_json_lines), (_literal, closed)):
        try:
            strings = _strings_in(parse(source))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if closed:
            return strings
    # Broken or cut short by a token limit: the strings that are complete are still good.
    values = [_unescaped(value) for value, is_key in _STRING_VALUE.findall(rest) if not is_key]
    return values or None


def plain(text: str) -> str:
    """The text without Markdown emphasis or quotes around the whole of it."""
    text = _EMPHASIS.sub(lambda match: match[1] or match[2], text).strip()
    bare = text.rstrip(",;.")
    for opening, closing in map(tuple, _QUOTES):
        if (
            len(bare) > 1
            and (bare[0], bare[-1]) == (opening, closing)
            and closing not in bare[1:-1]
        ):
            return bare[1:-1].strip()
    return text


def _literal(source: str) -> object:
    # Python warns about escapes it does not know, and a reply must not cause warnings.
    return ast.literal_eval(re.sub(r"\\(?![\\'\"n])", r"\\\\", source))


def _unescaped(quoted: str) -> str:
    try:
        return str(json.loads(quoted))
    except ValueError:
        return quoted[1:-1]


def _strings_in(value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        lists = {key: item for key, item in value.items() if isinstance(item, list)}
        fields = lists or value
        wanted = [item for key, item in fields.items() if _WANTED_KEY.match(str(key)[:100])]
        return _strings_in(wanted or list(fields.values()))
    if isinstance(value, list | tuple):
        return [string for item in value for string in _strings_in(item)]
    return []
