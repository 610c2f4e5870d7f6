"""From an LLM's reply to the queries or the passage that it was asked for."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from llama_index_hybrid_rerank.support.llm_replies import (
    JSON_START,
    MAX_REPLY_CHARS,
    fenced_part,
    json_values,
    without_fences,
    without_reasoning,
)

MAX_TEXT_CHARS = 2_000

# A number is a list marker only where it cannot begin a code such as 10.024/2019, 3.x or 3M.
_MARKER = re.compile(
    r"(?:[-*+\u2022\u2013\u2014>]\s+|\u2022|[a-hA-H]\)\s+|\[\d{1,2}\]:?\s+"
    r"|[(#]?\d{1,2}(?:[.):]|\s[-\u2013])(?:\s+|$)|\d{1,2}[.)](?=[A-Z\"]|[^\W\d_]{2})|\d{1,2}、)"
)
_LABEL = re.compile(
    r"(?:(?:search|rewritten|rephrased|alternative|hypothetical|new) )?"
    r"(?:query|question|rewrites?|rephrasing|version|variation|alternative|option|passage"
    r"|answer|consulta|pergunta|reformulação|versão|variação|alternativa|opção|trecho|resposta"
    r"|passagem|pregunta)(?: ?#?\d{1,2}(?::| [-\u2013]|[.)])|:)(?:\s+|$)",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r"\(?(?:note|explanation|original(?: \w+)?|nota|obs\.?|observação|explicação"
    r"|(?:pergunta|consulta) original):",
    re.IGNORECASE,
)
# Also the name of a quarter, so it is a label only when it numbers several lines.
_Q_NUMBER = re.compile(r"^[ \t]*Q(\d{1,2})[:.] ", re.MULTILINE)
_TAG_LINE = re.compile(r"</?\w+>")
_TAGGED = re.compile(r"<(\w+)>(.*)</\1>")
_EMPHASIS = re.compile(r"(?<![\w*])\*\*(?=\w|[\"'])([^*\n]+)\*\*(?![\w*])|`([^`\n]+)`")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019", "«»", "**")
# JSON that opens a line, or follows the introduction. Elsewhere it is part of a query.
_LEADING_JSON = re.compile(rf"(?:^|\A\s*[^\W\d][^\n\[{{]*:)[ \t]*(?={JSON_START})", re.MULTILINE)
_WANTED_KEY = re.compile(
    r"(?!.*original).*(?:quer|question|rewrit|rephras|consulta|pergunta|reformul|varia|alternat"
    r"|text|passage|answer|trecho|resposta)",
    re.IGNORECASE,
)

# What an LLM says around the thing it was asked for. Layout catches most of it in any language;
# these phrases catch the rest in English, Portuguese, Spanish, French and German.
_ASSENT = (
    r"(?:sure(?: thing)?|certainly|of course|absolutely|okay|ok|alright|great question"
    r"|claro(?: que sim)?|com certeza|certamente|certo|entendido|perfeito|ótima pergunta"
    r"|por supuesto|bien sûr|natürlich|gerne?)"
)
_OUR_WORK = (
    r"(?:queries|questions|rewrites|rephrasings|variations|versions|alternatives|passage"
    r"|consultas|perguntas|reformulações|variações|versões|alternativas|preguntas)"
)
_INTRODUCTION = (
    r"(?:here(?: are| is|['\u2019]s| you go)|below (?:are|is)|aqui (?:estão|está|vão|vai)"
    r"|seguem?(?: abaixo)? (?:as |a |\w+ )?" + _OUR_WORK + r"|aquí (?:tienes?|están?|hay)"
    r"|voici|hier (?:sind|ist))\b"
)
_FAREWELL = (
    r"(?:(?:i )?hope (?:this|that|these|it|they)|(?:please )?let me know|feel free"
    r"|would you like (?:me|more)|if you need (?:any|more|further)"
    r"|espero (?:que|ter)|(?:se|caso) (?:você )?(?:precis|quis|queir)\w+(?: de)? (?:mais|outr\w+)"
    r"|(?:é só )?me avis[ea]r?|(?:fico|estou) à disposição|posso ajudar (?:em|com) (?:algo|mais)"
    r"|j['\u2019]espère|ich hoffe"
    r"|(?:these|each of these|essas|estas) (?:\w+ )?" + _OUR_WORK + r")\b"
)
_REFUSAL = (
    r"(?:i(?:['\u2019]m| am) sorry|sorry,|i apologi[sz]e|as an ai"
    r"|i (?:cannot|can['\u2019]t|am unable to) (?:help|assist|answer|provide|fulfill?)"
    r"|desculpe[,.]|sinto muito|não (?:posso|consigo) (?:ajudar|responder)|lo siento)"
)

_SMALL_TALK = re.compile(
    rf"{_ASSENT}(?:[.!]|,?$)|(?:{_ASSENT}, )?(?:{_INTRODUCTION}|{_FAREWELL}|{_REFUSAL})"
    rf"|{_ASSENT}, (?:i['\u2019 ]|posso |vou )",
    re.IGNORECASE,
)
_OPENING = re.compile(
    rf"(?:{_ASSENT}(?:[.!]|,(?= {_INTRODUCTION}))\s*)?(?:{_INTRODUCTION}[^:\n]{{0,300}}:\s+)?",
    re.IGNORECASE,
)


class _Line(NamedTuple):
    text: str
    listed: bool
    paragraph: int
    indent: int


def parse_queries(reply: str, *, prompt: str = "") -> list[str]:
    """The queries in a reply, in order, without repeats and without echoes of the prompt."""
    text = fenced_part(without_reasoning(reply)[:MAX_REPLY_CHARS])
    strings = _json_strings(text)
    queries = [_item(string)[0] for string in strings or ()]
    if not any(map(str.isalnum, "".join(queries))):
        queries = _listed_queries(text)
    fitting = [" ".join(query.split()) for query in queries if len(query) <= MAX_TEXT_CHARS]
    return distinct(fitting, known=_prompt_lines(prompt))


def parse_passage(reply: str, *, prompt: str = "") -> str:
    """The passage in a reply, or an empty string when it holds none."""
    text = without_fences(without_reasoning(reply)[:MAX_REPLY_CHARS])
    strings = _json_strings(text) if _is_all_json(text) else None
    if strings is not None:
        text = max(strings, key=len, default="")
    lines = [_unlabelled(_without_opening(line.strip())) for line in text.splitlines()]
    lines = [line for line in distinct(lines, known=_prompt_lines(prompt)) if not _is_extra(line)]
    if lines and lines[0].endswith(":") and not _MARKER.match("".join(lines[1:2])):
        del lines[0]
    passage = _plain("\n".join(lines))
    if len(passage) > MAX_TEXT_CHARS:
        return passage[:MAX_TEXT_CHARS].rsplit(maxsplit=1)[0]
    return passage


def distinct(texts: Iterable[str], *, known: Iterable[str] = ()) -> list[str]:
    """The texts that hold a word and repeat neither each other nor `known`."""
    seen = set(map(comparable, known))
    kept = []
    for text in texts:
        has_words = any(map(str.isalnum, text)) and not _MARKER.fullmatch(text)
        if has_words and (form := comparable(text)) not in seen:
            seen.add(form)
            kept.append(text)
    return kept


def is_cut_repeat(text: str, earlier: Iterable[str]) -> bool:
    """Whether `text` is the start of an earlier one, cut off inside a word by a token limit."""
    start = comparable(text)
    rests = (form[len(start) :] for form in map(comparable, earlier) if form.startswith(start))
    return start[-1:].isalpha() and any(rest[:1].isalnum() and " " in rest for rest in rests)


def comparable(text: str) -> str:
    """A form that ignores case, spacing and closing punctuation, but tells C++ from C#."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip(" .?!¿¡。")


def _prompt_lines(prompt: str) -> list[str]:
    return [_unlabelled(line.strip()) for line in prompt.splitlines()]


def _json_strings(text: str) -> list[str] | None:
    """The strings of the JSON or Python lists and objects in a text; None when there are none."""
    if text.strip() in ("[]", "{}"):
        return []
    lead = _LEADING_JSON.search(text)
    values = json_values(text[lead.end() :]) if lead else []
    return _strings_in(values) if values else None


def _strings_in(value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        lists = {key: item for key, item in value.items() if isinstance(item, list)}
        fields = lists or value
        wanted = [item for key, item in fields.items() if _WANTED_KEY.match(str(key)[:100])]
        return _strings_in(wanted or list(fields.values()))
    if isinstance(value, list):
        return [string for item in value for string in _strings_in(item)]
    return []


def _is_all_json(text: str) -> bool:
    """A passage may quote some JSON; only a reply that is nothing else gets unwrapped."""
    lines = (line.strip() for line in text.splitlines())
    content = (line for line in lines if line and not _is_extra(line) and not line.endswith(":"))
    return next(content, "").startswith(("{", "["))


def _is_small_talk(line: str) -> bool:
    """Whether a line greets, introduces, refuses or signs off."""
    return _SMALL_TALK.match(line.lstrip("¡¿*_ ")) is not None


def _without_opening(line: str) -> str:
    """What follows an opening such as "Sure! Here is a passage:" on the same line."""
    return _OPENING.sub("", line, count=1)


def _is_extra(line: str) -> bool:
    return bool(_is_small_talk(line) or _ASIDE.match(line) or _TAG_LINE.fullmatch(line))


def _plain(text: str) -> str:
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


def _unlabelled(line: str) -> str:
    label = _LABEL.match(_plain(line))
    return _plain(line)[label.end() :] if label else line


def _item(line: str) -> tuple[str, bool]:
    """A line without its list marker and label, and whether it had either."""
    text = line = _plain(line)
    if tagged := _TAGGED.fullmatch(text):
        text = tagged[2]
    for prefix in (_MARKER, _LABEL):
        if found := prefix.match(text):
            text = _plain(text[found.end() :])
    return text, text != line


def _listed_queries(text: str) -> list[str]:
    lines = _content_lines(text)
    listed = [line for line in lines if line.listed]
    if len(listed) > 1:
        # What stands before a list, or apart from it, is commentary in any language.
        paragraphs = {line.paragraph for line in listed}
        lines = [line for line in lines[lines.index(listed[0]) :] if line.paragraph in paragraphs]
    elif len(lines) > 1:
        lines = [line for line in lines if not _is_remark(line, lines)]
    return [line.text for line in lines]


def _content_lines(text: str) -> list[_Line]:
    lines: list[_Line] = []
    paragraph = 0
    if len(_Q_NUMBER.findall(text)) > 1:
        text = _Q_NUMBER.sub(r"\1. ", text)
    for raw in text.splitlines():
        item, listed = _item(raw)
        indent = len(raw) - len(raw.lstrip())
        if not raw.strip():
            paragraph += 1
        elif lines and lines[-1].listed and indent > lines[-1].indent + 1 and not _is_numbered(raw):
            continue  # a comment on the item above
        elif _ASIDE.match(item) and item.endswith(":") and lines:
            break
        elif item.endswith((":", "\uff1a")) or _ASIDE.match(item) or re.match(r"#+ ", item):
            continue
        elif item and (listed or not _is_extra(item)):
            lines.append(_Line(item, listed, paragraph, indent))
    return lines


def _is_numbered(line: str) -> bool:
    return line.lstrip()[:1].isdigit()


def _is_remark(line: _Line, lines: list[_Line]) -> bool:
    """Whether a line is a lone sentence before or after a block of queries."""
    if line.listed or line not in (lines[0], lines[-1]) or not line.text.endswith((".", "!", "。")):
        return False
    paragraphs = [other.paragraph for other in lines]
    has_block = len(set(paragraphs)) < len(paragraphs) or any(other.listed for other in lines)
    return has_block and paragraphs.count(line.paragraph) == 1
