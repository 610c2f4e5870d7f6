"""Which passages an answer cites, for plain and streamed answers."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llama_index.core.base.response.schema import (
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.schema import NodeWithScore

from llama_index_hybrid_rerank.compat.engines import when_streamed

_NAMED = r"(?:(?:source|fonte|fuente|passage|trecho)s?:? |\^)?"
_NUMBERS = rf"{_NAMED}\d{{1,9}}(?:(?:[ ,;–-]{{1,3}}|,? (?:and|e|y) ){_NAMED}\d{{1,9}}){{0,30}}"
# Code is matched only to be passed over: `rows[1]` cites nothing.
_CODE_OR_MARK = re.compile(
    rf"```.*?```|`[^`\n]*`|(?P<mark> ?[\[【] ?(?P<numbers>{_NUMBERS})[ ,]{{0,2}}[\]】])",
    re.IGNORECASE | re.DOTALL,
)
_NUMBER_OR_RANGE = re.compile(r"(\d+)(?: ?[–-] ?(\d+))?")
_SOURCE_LABEL = re.compile(r"\ASource \d+:\n")
_NAME_END, _INDEX = re.compile(r"\w", re.ASCII), re.compile(r"\[[\d, ]+\]")
_MOST_SOURCES = 50
_ROUND = str.maketrans("[]【】", "()()")

_Answer = Response | StreamingResponse | AsyncStreamingResponse


class Cited(NamedTuple):
    numbers: list[int]  # each once, in the answer's order
    invalid: int  # how many other numbers and ranges it gives


def citations_in(answer: str, source_count: int) -> Cited:
    """The numbers in marks such as [2], [1, 3] and [1-3] that name a source."""
    cited: list[int] = []
    invalid = set()
    for mark in _CODE_OR_MARK.finditer(answer):
        for first, last in _NUMBER_OR_RANGE.findall(mark["numbers"] or ""):
            if 1 <= int(first) <= int(last or first) <= source_count:
                cited += range(int(first), int(last or first) + 1)
            else:
                invalid.add((first, last))
    return Cited(list(dict.fromkeys(cited)), len(invalid))


def without_marks(answer: str) -> str:
    return _CODE_OR_MARK.sub(lambda at: "" if _may_cite(at, _MOST_SOURCES) else at[0], answer)


def unlike_marks(passage: str, source_count: int) -> str:
    """With its own references, which an LLM would pass on as citations, in round brackets."""
    index_end = -1

    def rounded(found: re.Match[str]) -> str:
        nonlocal index_end
        start = found.start()
        follows_name = start == index_end or _NAME_END.match(passage[max(start - 1, 0) : start])
        if follows_name and _INDEX.fullmatch(found[0]):  # a document's code has no backticks
            index_end = found.end()
            return found[0]
        return found[0].translate(_ROUND) if _may_cite(found, source_count) else found[0]

    return _CODE_OR_MARK.sub(rounded, passage)


def _may_cite(found: re.Match[str], source_count: int) -> bool:
    """A year does not, nor an interval from 0."""
    numbers = map(int, re.findall(r"\d+", found["numbers"] or ""))
    return 1 <= min(numbers, default=0) <= source_count


def when_written(response: _Answer, read: Callable[[str], None]) -> None:
    """Give `read` the answer: now, or when its stream has been read."""
    if isinstance(response, Response):
        read(response.response or "")
    else:
        when_streamed(response, read)


def when_answered(
    response: object, passages: Sequence[NodeWithScore], report: Callable[[list[int]], None]
) -> None:
    """Report the ranks of the cited `passages`: now, or when a streamed answer has been read."""
    if not isinstance(response, _Answer):
        return
    sources = response.source_nodes

    def read(answer: str) -> None:
        if numbers := citations_in(answer, len(sources)).numbers:
            ranks = _passage_ranks(sources, passages)
            report(list(dict.fromkeys(ranks[number - 1] for number in numbers)))

    when_written(response, read)


def _passage_ranks(
    sources: Sequence[NodeWithScore], passages: Sequence[NodeWithScore]
) -> list[int]:
    """Each source's passage. `CitationQueryEngine` cuts a long passage into several sources."""
    if len(sources) <= len(passages) or not passages:
        return list(range(1, len(sources) + 1))
    ranks, rank = [], 0
    for source in sources:
        piece = _SOURCE_LABEL.sub("", source.node.get_content()).strip()
        matches = (i for i in range(rank, len(passages)) if piece in passages[i].node.get_content())
        rank = next(matches, rank)
        ranks.append(rank + 1)
    return ranks
