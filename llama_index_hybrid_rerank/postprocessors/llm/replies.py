"""Read grades and rankings out of whatever an LLM replied.

Passages are numbered from 1 in a prompt. Positions returned here count from 0.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from llama_index_hybrid_rerank.support.llm_replies import without_reasoning

GRADES = range(4)

_LABELLED_REPLY = re.compile(r"\s*<(analysis|reasoning)>(.*)</\1>\s*", re.I | re.DOTALL)
_QUOTED_VALUE = re.compile(r'":\s*+"(?:[^"\\\n]|\\.)*+"(?=\s*+[,}])')
_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
_GRADE_LINE = re.compile(r"^[ \t*-]*(?:passage )?\[?(\d+)\]? ?[:=] ?(\S+)[ \t\r]*$", re.I | re.M)
_WHOLE_NUMBER = re.compile(r"(?:passage ?)?\[?(\d{1,6})(?:\.0+)?\]?", re.I)
_LIST = re.compile(r"\[([^\[\],]*+,[^\[\]]*+)(?:\]|$)")
_CHAIN = re.compile(r"(?<![\d.-])\[?-?\d+\]?(?:\s*[>,=]\s*\[?-?\d+\]?)+")
_LINE_OF_ONE_ID = re.compile(r"^(?:\d+[.)] +|[*-] +)?((?:passage )?\[?\d+\]?)[ \r]*$", re.I | re.M)


def read_grades(reply: str, count: int) -> tuple[dict[int, int], bool]:
    """The grades that can be trusted, by position, and whether the reply was flawless."""
    answer = _answer(reply)
    pairs = [(_whole(id_), _whole(grade)) for id_, grade in _grade_pairs(answer)]
    mentions = Counter(id_ for id_, _ in pairs)
    if _renumbered(set(mentions), count):
        return {}, False
    grades = {
        id_ - 1: grade
        for id_, grade in pairs
        if id_ and id_ <= count and mentions[id_] == 1 and grade is not None and grade in GRADES
    }
    return grades, len(grades) == len(pairs) == count


def read_ranking(reply: str, count: int) -> tuple[list[int] | None, bool]:
    """A permutation of the positions, best first, and whether it needed no repair.

    Repeats and unknown ids are dropped, and passages left out follow in their present order.
    A reply that names no passage gives None.
    """
    named = [_whole(id_) for id_ in _ranked_ids(_answer(reply))]
    if set(named) == set(range(count)):  # complete, but counted from 0
        return [id_ for id_ in dict.fromkeys(named) if id_ is not None], False
    order = list(dict.fromkeys(id_ - 1 for id_ in named if id_ and id_ <= count))
    if not order:
        return None, False
    left_out = [position for position in range(count) if position not in order]
    return order + left_out, len(order) == len(named) == count


def _answer(reply: str) -> str:
    """The reply less its reasoning, unless all of it stands under a heading such as <analysis>."""
    reply = _QUOTED_VALUE.sub(lambda value: value[0].replace("<", " "), reply)  # a mention, no tag
    answer, labelled = without_reasoning(reply).strip(), _LABELLED_REPLY.fullmatch(reply)
    return answer or (without_reasoning(labelled[2]).strip() if labelled else "")


def _whole(value: Any) -> int | None:
    """2, 2.0, "2" and "[2]" are 2; 7.5, true and "two" are nothing."""
    match = None if isinstance(value, list) else _WHOLE_NUMBER.fullmatch(str(value).strip())
    return int(match[1]) if match else None


def _grade_pairs(text: str) -> Iterator[tuple[Any, Any]]:
    # Objects are read one by one, so a preamble, a fence or a cut-off end loses nothing else.
    # They are not repaired: that would pick one of two grades for a passage, and say nothing.
    objects = _FLAT_OBJECT.findall(text)
    for source in objects:
        as_json = source if '"' in source else source.replace("'", '"')
        try:
            items = json.loads(as_json, object_pairs_hook=list)
        except (ValueError, RecursionError):
            continue
        fields = {key.lower(): value for key, value in items}
        if "id" in fields:
            yield fields["id"], fields.get("grade") if len(fields) == len(items) else None
        else:
            yield from ((key, value) for key, value in items if _whole(key) is not None)
    if not objects:
        yield from _GRADE_LINE.findall(text)


def _renumbered(ids: set[int | None], count: int) -> bool:
    """Whether the LLM numbered the passages its own way, which shifts grades to neighbours."""
    from_zero = 0 in ids and count not in ids
    from_two = count + 1 in ids and 1 not in ids
    return from_zero or from_two


def _ranked_ids(text: str) -> list[str]:
    """The ids in the last list of the reply; numbers in the prose around it are not ids."""
    if lists := [found for found in _LIST.findall(text) if re.search(r"\d", found)]:
        return [item.strip(" \t\r\n\"'") for item in lists[-1].split(",")]
    if chains := _CHAIN.findall(text):
        return re.findall(r"-?\d+", max(reversed(chains), key=len))
    return _LINE_OF_ONE_ID.findall(text) or re.findall(r"\[\s*\"?(\d+)\"?\s*\]", text)
