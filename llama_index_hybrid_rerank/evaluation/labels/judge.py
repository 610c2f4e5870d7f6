"""Turning retrieved chunks into the ranking that metrics read, and finding faults in the labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from llama_index.core.schema import BaseNode, MetadataMode

from llama_index_hybrid_rerank.evaluation.golden import GoldenSet
from llama_index_hybrid_rerank.evaluation.labels.chunk import (
    Chunk,
    lookup_key,
    own_sections,
    sections_by_offset,
)
from llama_index_hybrid_rerank.evaluation.labels.corpus import Corpus
from llama_index_hybrid_rerank.evaluation.labels.matcher import Matcher, MatchLevel
from llama_index_hybrid_rerank.evaluation.questions import Label, Question
from llama_index_hybrid_rerank.evaluation.text import shorten
from llama_index_hybrid_rerank.support.forks import cached_property

MAX_SCANNED_NODES = 200_000
FEW_QUESTIONS = 30
_EXAMPLES = 5


@dataclass(frozen=True)
class JudgedRanking:
    """A result list in the units of its labels: an id and a grade for each rank."""

    ids: list[str]
    grades: list[float]

    @property
    def first_relevant(self) -> int | None:
        return next((rank for rank, grade in enumerate(self.grades, 1) if grade > 0), None)


Ranking = JudgedRanking  # Pickled reports of 0.1 name it so.


def label_id(question: Question, label: Label) -> str:
    """The id that stands for a label in TREC runs and qrels."""
    if label.source == label.name:
        return label.name
    return f"{question.id}/label{question.labels.index(label) + 1}"


class Judge:
    """Matches the labels of some questions with the chunks of one index.

    Args:
        questions: The questions that will be judged.
        corpus: The index's nodes, if they can be listed. They place chunks in their sections, and
            show which labels match nothing.
    """

    def __init__(self, questions: Iterable[Question], corpus: Corpus | None) -> None:
        self._corpus = corpus
        self._matchers = {
            question.id: [
                Matcher(label, self._sections_of, self._is_document_id)
                for label in question.relevant
            ]
            for question in questions
        }
        self._chunks: dict[tuple[str, str], Chunk] = {}
        self._matches: dict[tuple[str, Chunk], list[tuple[Label, MatchLevel]]] = {}
        self._sections: dict[str, set[str]] = {}
        self._files: dict[Label, set[str]] = defaultdict(set)
        self._found: set[Label] = set()
        self._saw_every_node = False
        self._prepare()

    def chunk(self, node: BaseNode) -> Chunk:
        key = (node.node_id, node.get_content(MetadataMode.NONE))
        return self._chunks.get(key) or self._chunks.setdefault(key, Chunk(node))

    def matches(self, question: Question, chunk: Chunk) -> list[tuple[Label, MatchLevel]]:
        """The relevant labels that a chunk satisfies, best grade first."""
        if (known := self._matches.get((question.id, chunk))) is None:
            matchers = self._matchers[question.id]
            known = [(m.label, level) for m in matchers if (level := self._match(m, chunk))]
            known.sort(key=lambda match: -match[0].grade)
            self._matches[question.id, chunk] = known
        return known

    def rank(self, question: Question, chunks: Sequence[Chunk]) -> JudgedRanking:
        """Give each label one rank, at its first chunk, and every other chunk a rank of grade 0.

        Further chunks of a label already found are left out. When the labels are whole documents
        the ranking is one of documents, so further chunks of any document are left out.
        """
        matched = [self.matches(question, chunk) for chunk in chunks]
        levels = {level for matches in matched for _, level in matches}
        by_document = (
            bool(levels)
            and "chunk" not in levels
            and all(matcher.names_a_whole for matcher in self._matchers[question.id])
        )
        grades: dict[str, float] = {}
        for chunk, matches in zip(chunks, matched, strict=True):
            if matches:
                for label, _ in matches:
                    grades.setdefault(label_id(question, label), label.grade)
            elif by_document:
                grades.setdefault(chunk.file if "file" in levels else chunk.document, 0)
            else:
                grades.setdefault(chunk.node.node_id, 0)
        return JudgedRanking(list(grades), list(grades.values()))

    def unmatched(self) -> tuple[list[Label], bool]:
        """The labels that matched no chunk, and whether that holds for the whole index."""
        waiting = [matcher for matcher in self._all() if matcher.label not in self._found]
        left = {matcher.label for matcher in waiting}
        if waiting:
            for chunk, candidates in self._scan(waiting):
                left -= {m.label for m in candidates if m.label in left and self._match(m, chunk)}
                if not left:
                    break
        labels = dict.fromkeys(matcher.label for matcher in waiting if matcher.label in left)
        return list(labels), self._saw_every_node

    def ambiguous(self) -> dict[Label, list[str]]:
        """The file labels that matched files in more than one folder."""
        return {label: sorted(files) for label, files in self._files.items() if len(files) > 1}

    def _all(self) -> Iterator[Matcher]:
        return (matcher for matchers in self._matchers.values() for matcher in matchers)

    def _match(self, matcher: Matcher, chunk: Chunk) -> MatchLevel | None:
        if level := matcher.match(chunk):
            self._found.add(matcher.label)
        if level == "file":
            self._files[matcher.label].add(chunk.file)
        return level

    def _sections_of(self, chunk: Chunk) -> set[str]:
        return own_sections(chunk) | self._sections.get(chunk.node.node_id, set())

    def _is_document_id(self, name: str) -> bool:
        return name in self._document_ids

    @cached_property
    def _document_ids(self) -> set[str]:
        nodes = islice(self._corpus(), MAX_SCANNED_NODES) if self._corpus else ()
        return {name for node in nodes for name in Chunk(node).document_ids}

    def _prepare(self) -> None:
        """Read from the index what sections and the ids of an older chunking need."""
        pending = [m for m in self._all() if m.section or m.label.source_text]
        if not pending:
            return
        documents: dict[tuple[str, str], list[Chunk]] = defaultdict(list)
        present: set[Matcher] = set()
        for chunk, candidates in self._scan(pending):
            if any(matcher.section and matcher.is_in_document(chunk) for matcher in candidates):
                # Pages may share a document id, and each counts its offsets from 0.
                documents[chunk.document, str(chunk.node.metadata.get("page_label"))].append(chunk)
            present.update(m for m in candidates if m.label.source_text and m.match(chunk))
        for chunks in documents.values():
            self._sections.update(sections_by_offset(chunks))
        for matcher in pending:
            if matcher.label.source_text and self._saw_every_node and matcher not in present:
                matcher.quote_instead(matcher.label.source_text)

    def _scan(self, matchers: Sequence[Matcher]) -> Iterator[tuple[Chunk, list[Matcher]]]:
        """Each node of the index, with those of `matchers` that could match it."""
        if self._corpus is None:
            return
        anywhere = [matcher for matcher in matchers if not matcher.keys]
        by_key: dict[str, list[Matcher]] = defaultdict(list)
        for matcher in matchers:
            for key in matcher.keys:
                by_key[key].append(matcher)
        nodes = iter(self._corpus())
        for node in islice(nodes, MAX_SCANNED_NODES):
            chunk = Chunk(node)
            keys = set(map(lookup_key, chunk.names))
            yield chunk, anywhere + [matcher for key in keys for matcher in by_key.get(key, ())]
        self._saw_every_node = next(nodes, None) is None


def check_golden_set(golden: GoldenSet, judge: Judge) -> list[str]:
    """Warnings about a set. Call it after judging: labels seen then need no search."""
    found = []
    unmatched, certain = judge.unmatched()
    names = [label.name for label in unmatched]
    if unmatched and certain:
        found.append(
            f"Labels that match nothing in the index, so no retriever can find them "
            f"({len(names)}): {_listed(names)}."
        )
    elif unmatched:
        found.append(
            f"Labels that match nothing that was retrieved ({len(names)}): {_listed(names)}. They "
            "are misses or wrong labels; the index could not be listed to tell which."
        )
    found += [
        f"The label {shorten(label.name)!r} matches several files ({_listed(files)}); "
        "add its folder."
        for label, files in judge.ambiguous().items()
    ]
    if empty := [question.text for question in golden.answerable if not question.relevant]:
        found.append(f"Questions whose labels all have grade 0 always score 0: {_listed(empty)}.")
    if len(golden.answerable) < FEW_QUESTIONS:
        found.append(
            f"The golden set is too small to tell most differences from noise: aim for 100 "
            f"answerable questions, not {len(golden.answerable)}."
        )
    return found


def _listed(items: Sequence[str]) -> str:
    shown = ", ".join(shorten(item) for item in items[:_EXAMPLES])
    return shown + (f" and {len(items) - _EXAMPLES} more" if len(items) > _EXAMPLES else "")
