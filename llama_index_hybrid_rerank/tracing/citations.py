"""Which passages an answer cites, for plain and streamed answers."""

import re
from collections.abc import Callable, Sequence

from llama_index.core.base.response.schema import (
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.schema import NodeWithScore

from llama_index_hybrid_rerank.compat.engines import when_streamed

_CITATION = re.compile(r"\[(?:(?:source|fonte)s? )?(\d[\d ,;–-]{0,60})\]", re.IGNORECASE)
_NUMBER_OR_RANGE = re.compile(r"(\d+)(?: ?[–-] ?(\d+))?")
_SOURCE_LABEL = re.compile(r"\ASource \d+:\n")


def cited_positions(answer: str, source_count: int) -> list[int]:
    """The numbers in marks such as [2], [1, 3] and [1-3] that name a source, each once."""
    cited: list[int] = []
    for mark in _CITATION.findall(answer):
        for first, last in _NUMBER_OR_RANGE.findall(mark):
            if 1 <= int(first) <= int(last or first) <= source_count:
                cited += range(int(first), int(last or first) + 1)
    return list(dict.fromkeys(cited))


def when_answered(
    response: object, passages: Sequence[NodeWithScore], report: Callable[[list[int]], None]
) -> None:
    """Report the ranks of the cited `passages`: now, or when a streamed answer has been read."""
    if not isinstance(response, Response | StreamingResponse | AsyncStreamingResponse):
        return
    sources = response.source_nodes

    def read(answer: str) -> None:
        if numbers := cited_positions(answer, len(sources)):
            ranks = _passage_ranks(sources, passages)
            report(list(dict.fromkeys(ranks[number - 1] for number in numbers)))

    if isinstance(response, Response):
        read(response.response or "")
    else:
        when_streamed(response, read)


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
