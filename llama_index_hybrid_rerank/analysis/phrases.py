"""The phrases that a question puts in quotes, and whether a text holds them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import regex

from llama_index_hybrid_rerank.analysis.characters import (
    lower,
    mend_line_breaks,
    normalize,
    strip_accents,
)
from llama_index_hybrid_rerank.analysis.ngrams import UNSPACED

MAX_PHRASES, MAX_PHRASE_LENGTH = 8, 500
_WORDS_PER_QUOTED_ONE = 30  # with more, it is a pasted text, and the quotes are its author's

_MARKS = '"“”„'
# A mark that follows a digit or a letter opens nothing: 27" is a size.
_QUOTED = re.compile(
    rf"""(?<![A-Za-z0-9À-ÿ])[{_MARKS}]([^{_MARKS}]{{1,{MAX_PHRASE_LENGTH}}}+)[{_MARKS}]
    | «([^«»]{{1,{MAX_PHRASE_LENGTH}}}+)»
    | 「([^「」]{{1,{MAX_PHRASE_LENGTH}}}+)」""",
    re.VERBOSE,
)
_ANY_MARK = re.compile(f"[{_MARKS}«「]")

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
_PART = regex.compile(rf"(?V1){_LETTER}+(?:\+\+|#)?|[{UNSPACED}]|[.!?;](?=\s)")
_ENDS_A_SENTENCE = frozenset(".!?;")
# Spaces, commas, hyphens and markup may stand between the words, but not the end of a sentence.
_GAP = r"(?:[^\p{L}\p{M}\p{N}.!?;]|[.!?;](?!\s)){0,40}+"


class Phrase(NamedTuple):
    """These very words in this order, whatever their case and accents."""

    text: str
    pattern: "regex.Pattern[str]"


def quoted_phrases(question: str) -> list[Phrase]:
    if not _ANY_MARK.search(question):
        return []
    quoted = ("".join(groups).strip() for groups in _QUOTED.findall(question))
    distinct = {tuple(_parts(text)): text for text in quoted}
    words = len(question.split())
    phrases = [pair for pair in distinct.items() if len(pair[0]) * _WORDS_PER_QUOTED_ONE >= words]
    return [Phrase(text, _pattern(parts)) for parts, text in phrases[:MAX_PHRASES]]


def phrases_held(phrases: Sequence[Phrase], text: str) -> int:
    """How many of the phrases the text holds."""
    mended = mend_line_breaks(text)
    readings = [_folded(mended)]
    if mended != text:  # the hyphen may be the word's own, or only the line's
        readings.append(readings[0].replace("-", ""))
    return sum(any(map(phrase.pattern.search, readings)) for phrase in phrases)


def _folded(text: str) -> str:
    return strip_accents(lower(normalize(text)))


def _parts(phrase: str) -> list[str]:
    parts = _PART.findall(_folded(phrase))
    return parts if set(parts) - _ENDS_A_SENTENCE else []


def _pattern(parts: tuple[str, ...]) -> "regex.Pattern[str]":
    words = (
        f"{regex.escape(part)}?+" if part in _ENDS_A_SENTENCE else regex.escape(part)
        for part in parts
    )
    opens, closes = (regex.match(f"(?V1){_LETTER}", parts[at]) for at in (0, -1))
    before, after = f"(?<!{_LETTER})" * bool(opens), f"(?!{_LETTER})" * bool(closes)
    return regex.compile(f"(?V1){before}{_GAP.join(words)}{after}")
