"""Search results for a person at a terminal, or for a program."""

import json
import re
from bisect import bisect_left
from dataclasses import asdict

import typer
from rich.text import Text

from llama_index_hybrid_rerank.cli.search_results import Passage, SearchResults
from llama_index_hybrid_rerank.cli.terminal import stdout
from llama_index_hybrid_rerank.support.decoding import printable, printable_line

JSON_VERSION = 1
EXCERPT_LENGTH = 600

_LEAD_IN = 80
_INDENT = "   "
_LEADING_HEADINGS = re.compile(r"(?:#{1,6} .*\n\s*)+(?=\S)")
_UNESCAPED_CONTROL = re.compile("[\x7f-\x9f]")


def print_json(results: SearchResults) -> None:
    text = json.dumps({"version": JSON_VERSION, **asdict(results)}, ensure_ascii=False, indent=2)
    text = _UNESCAPED_CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", text)
    typer.echo(text.encode())  # as bytes, so that it is UTF-8 whatever the locale


def print_passages(results: SearchResults) -> None:
    console = stdout()
    if not results.results:
        console.print("No passage is relevant enough.")
    for passage in results.results:
        console.print(_title(passage), soft_wrap=True)
        ranks = (f"{stage} {f'#{rank}' if rank else '-'}" for stage, rank in passage.ranks.items())
        console.print(_INDENT + "  ".join(ranks), style="dim", soft_wrap=True)
        for line in _excerpt(passage).wrap(console, max(console.width - len(_INDENT), 20)):
            line.rstrip()
            console.print(Text(_INDENT) + line, soft_wrap=True)
        console.print()


def _title(passage: Passage) -> Text:
    place = f":{passage.line}" if passage.page is None else f", page {passage.page}"
    return Text.assemble(
        f"{passage.rank}. ",
        (printable_line(passage.file + place), "bold cyan"),
        f"  {printable_line(passage.section)}" if passage.section else "",
    )


def _excerpt(passage: Passage) -> Text:
    """The stretch with the most matches, as one paragraph."""
    start, end = _best_window(passage)
    headings = _LEADING_HEADINGS.match(passage.text) if passage.section else None
    body = headings.end() if headings else 0  # the title shows them
    excerpt, start = Text("… " if start > body else ""), max(start, body)
    for first, last in passage.highlights:
        if start <= first and last <= end:
            excerpt.append(_spaced(passage.text[start:first]))
            excerpt.append(_spaced(passage.text[first:last]), style="bold yellow")
            start = last
    return excerpt.append(_spaced(passage.text[start:end]) + (" …" * (end < len(passage.text))))


def _spaced(text: str) -> str:
    return re.sub(r"\s+", " ", printable(text))


def _best_window(passage: Passage) -> tuple[int, int]:
    text, firsts = passage.text, [first for first, _ in passage.highlights]
    latest = max(len(text) - EXCERPT_LENGTH, 0)
    start = max(
        (min(max(first - _LEAD_IN, 0), latest) for first in (0, *firsts)),
        key=lambda at: bisect_left(firsts, at + EXCERPT_LENGTH) - bisect_left(firsts, at),
    )
    end = start + EXCERPT_LENGTH
    # Move each cut out to a space, if one is near.
    start = max(text.rfind(" ", max(start - 30, 0), start) + 1, start - 30, 0) if start else 0
    return start, max(text.find(" ", end, end + 30), end)
