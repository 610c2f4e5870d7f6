"""Keep the question's identifiers intact in what an LLM wrote about it."""

import re
from difflib import get_close_matches
from functools import cache

from llama_index_hybrid_rerank.analysis import Analyzer

MAX_IDENTIFIERS = 16
_LOOKALIKE = 0.7


def with_identifiers_corrected(text: str, question: str) -> str:
    """`text`, with each miscopied identifier of the question put right.

    An LLM that turns CVE-2024-1234 into CVE-2024-1243 would have us search for another flaw.
    """
    wanted = _identifiers(question)
    for term, spelling in _missing(text, wanted).items():
        strangers = {t: written for t, written in _identifiers(text).items() if t not in wanted}
        for stranger in get_close_matches(term, strangers, n=1, cutoff=_LOOKALIKE):
            text = spelling.join(re.split(rf"(?<!\w){re.escape(strangers[stranger])}(?!\w)", text))
    return text


def with_identifiers_restored(text: str, question: str) -> str:
    """`text` corrected, and followed by the question's identifiers that it left out."""
    text = with_identifiers_corrected(text, question)
    return " ".join([text, *_missing(text, _identifiers(question)).values()])


def _missing(text: str, wanted: dict[str, str]) -> dict[str, str]:
    held = set(_analyzer()(text)) if wanted else set()
    return {term: spelling for term, spelling in wanted.items() if term not in held}


def _identifiers(text: str) -> dict[str, str]:
    """Each identifier's term and its spelling in the text, less those inside a longer one."""
    terms = set(_analyzer().identifiers(text)[:MAX_IDENTIFIERS])
    spans = [(start, -end, term) for term, start, end in _analyzer().spans(text) if term in terms]
    found: dict[str, str] = {}
    reached = 0
    for start, negated_end, term in sorted(spans):
        if -negated_end > reached:
            reached = -negated_end
            found.setdefault(term, text[start:reached])
    return found


@cache
def _analyzer() -> Analyzer:
    return Analyzer()
