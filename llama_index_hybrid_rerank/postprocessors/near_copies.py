"""Tell whether a passage surely says nothing that an earlier one has not said.

Any word can turn a meaning round, and so can a comma or an accent ("Não, pode"; "avô", "avó").
So nothing here measures likeness: a copy has the same sentences, only laid out otherwise.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise

from llama_index.core.schema import BaseNode

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.analysis.sentences import sentence_ends
from llama_index_hybrid_rerank.results import text_of

_EMPHASIS = re.compile(r"(?<![\w*])(\*{1,3})(?=\w)([^*]{1,500})(?<=\S)\1(?![\w*])")
_INVISIBLE = re.compile("[\u00ad\u200b\ufeff]")
_INDENT, _CELL = re.compile(r"\n([ \t]*+)\S"), re.compile(r"\t+")
_FULL_STOPS = ".!。।！ "

# What file readers record. It differs between two saves of one file.
_FILE_FACTS = frozenset(
    {"file_type", "file_size", "creation_date", "last_modified_date", "last_accessed_date"}
)
_FILE_NAME_KEY = re.compile(r"file[_ ]?(?:name|path)", re.IGNORECASE)
_MAYBE_FILE_NAME_KEY = re.compile(r"file|path|source", re.IGNORECASE)
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}\Z")
_WORDS = Analyzer("und")


@dataclass(frozen=True)
class _Passage:
    text: str
    sentences: list[str]  # in capitals, and without their full stops

    @classmethod
    def read(cls, text: str) -> "_Passage":
        text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
        text = (_EMPHASIS.sub(r"\2", text) if "*" in text else text).rstrip(_FULL_STOPS)
        upper = text.upper()
        ends = [0, *sentence_ends(upper, 0, len(upper), "und"), len(upper)]
        return cls(text, [upper[a:b].lstrip().rstrip(_FULL_STOPS) for a, b in pairwise(ends)])

    @property
    def case_matters(self) -> bool:
        """It tells 5 mW from 5 MW, unless a passage of several words was put in one case."""
        one_case = self.text.isupper() or self.text.islower() or self.text.istitle()
        return not one_case or sum(word != word.swapcase() for word in self.text.split()) < 5


class SeenPassages:
    """The distinct passages so far, indexed by sentence so that a new one meets few of them."""

    def __init__(self, threshold: float, question: str) -> None:
        self._threshold = threshold
        self._question = question
        self._holders: dict[Hashable, list[tuple[_Passage, int]]] = defaultdict(list)

    def add_if_new(self, node: BaseNode) -> bool:
        """Remember `node` and return True, unless it is a copy of one seen before."""
        text = text_of(node)
        new, labels = _Passage.read(text), (self._labels(node), _layout(text))
        if not new.text:
            return True
        if any(self._repeats(new, *held) for held in self._holders[labels, new.sentences[0]]):
            return False
        for place, sentence in enumerate(new.sentences):
            self._holders[labels, sentence].append((new, place))
        return True

    def _repeats(self, new: _Passage, old: _Passage, start: int) -> bool:
        return (
            len(new.text) >= self._threshold * len(old.text)
            and old.sentences[start : start + len(new.sentences)] == new.sentences
            and (new.text in old.text or not (new.case_matters and old.case_matters))
        )

    def _labels(self, node: BaseNode) -> Hashable:
        """The metadata that the LLM sees. Of a file's name, only what the question mentions."""
        labels: set[tuple[str, str]] = set()
        for key, value in node.metadata.items():
            if key in node.excluded_llm_metadata_keys or key in _FILE_FACTS:
                continue
            if _names_a_file(key, text := str(value)):
                mentioned = set(_WORDS(text)).intersection(_WORDS(self._question))
                labels.update((key, word) for word in mentioned)
            else:
                labels.add((key, text))
        return frozenset(labels)


def _layout(text: str) -> Hashable:
    """The spacing that has a meaning: uneven indents, as in code, and a table's empty cells."""
    indents = tuple(_INDENT.findall(text.strip()))
    cells = tuple(_CELL.findall(text)) if "\t\t" in text else ()
    return indents if len(set(indents)) > 1 else (), cells


def _names_a_file(key: str, value: str) -> bool:
    return bool(
        _FILE_NAME_KEY.fullmatch(key)
        or (_MAYBE_FILE_NAME_KEY.fullmatch(key) and _EXTENSION.search(value))
    )
