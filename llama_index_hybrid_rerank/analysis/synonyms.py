"""Where a question uses a word that has synonyms."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from llama_index_hybrid_rerank.analysis.analyzer import Analyzer, Span
from llama_index_hybrid_rerank.analysis.spelling import as_typed
from llama_index_hybrid_rerank.analysis.synonym_lists import Groups

MAX_MATCHES = 16  # each costs look-ups, and a pasted text can have hundreds
_LONGEST_ACRONYM = 5

Terms = tuple[str, ...]


class Synonym(NamedTuple):
    """A word or a phrase, and the runs of terms that it gives with and without hyphens."""

    text: str
    spellings: tuple[Terms, ...]

    def places_in(self, terms: Sequence[str]) -> list[int]:
        """Where it starts among a text's terms."""
        return max((list(_places(run, terms)) for run in self.spellings), key=len, default=[])


class Match(NamedTuple):
    """A range of a question, and all that means the same. What was typed comes first."""

    start: int
    end: int
    synonyms: tuple[Synonym, ...]


class Synonyms:
    """Groups of synonyms, as one analyzer reads them."""

    def __init__(self, groups: Groups, analyzer: Analyzer) -> None:
        self.groups, self.analyzer = groups, analyzer
        self._by_terms: dict[Terms, list[tuple[Synonym, list[Synonym]]]] = {}
        for group in groups:
            members = [Synonym(text, self._spellings(text)) for text in group]
            for member in members:
                for spelling in member.spellings:
                    self._by_terms.setdefault(spelling, []).append((member, members))
        self._longest = max(map(len, self._by_terms), default=0)
        self.terms = frozenset(term for spelling in self._by_terms for term in spelling)
        words = (word for group in groups for text in group for word in text.split())
        self.words = {as_typed(word, analyzer.language): word for word in words}

    def matches(self, question: str) -> list[Match]:
        """From left to right, each time the longest."""
        if self.terms.isdisjoint(self.analyzer(question)):
            return []
        words, found, at = _whole_words(self.analyzer, question), list[Match](), 0
        while at < len(words) and len(found) < MAX_MATCHES:
            ends = range(min(at + self._longest, len(words)), at, -1)
            tried = ((end, self._match(question, words[at:end])) for end in ends)
            at, match = next(((end, match) for end, match in tried if match), (at + 1, None))
            if match:
                found.append(match)
        return found

    def _match(self, question: str, words: Sequence[Span]) -> Match | None:
        start, end = words[0].start, words[-1].end
        known = self._by_terms.get(tuple(word.term for word in words), ())
        meant = [pair for pair in known if _may_stand_for(question[start:end], pair[0].text)]
        if not meant:
            return None
        # A word in two groups has the synonyms of both, which are not each other's.
        others = (one for typed, group in meant for one in group if one is not typed)
        return Match(start, end, tuple(dict.fromkeys([meant[0][0], *others])))

    def _spellings(self, text: str) -> tuple[Terms, ...]:
        forms = dict.fromkeys([text, text.replace("-", " "), text.replace(" ", "-")])
        runs = (tuple(word.term for word in _whole_words(self.analyzer, form)) for form in forms)
        return tuple(filter(None, dict.fromkeys(runs)))


@lru_cache(maxsize=8)
def _shared(groups: Groups, analyzer: Analyzer) -> Synonyms:
    return Synonyms(groups, analyzer)


def synonyms_for(groups: Groups, analyzer: Analyzer, known: Synonyms | None = None) -> Synonyms:
    """Analysing a long list takes seconds, so engines that have the same one share it."""
    return known if known and known.analyzer == analyzer else _shared(groups, analyzer)


def glossed(question: str, matches: Sequence[Match]) -> str:
    """The question for a model: "O que faz o DPO (encarregado)?"."""
    said, parts, start = f" {question.casefold()} ", [], 0
    for match in matches:
        new = [one.text for one in match.synonyms[1:] if f" {one.text.casefold()} " not in said]
        said += "".join(f"{text.casefold()} " for text in new)
        parts.append(question[start : match.end] + (f" ({', '.join(new)})" if new else ""))
        start = match.end
    return "".join([*parts, question[start:]])


def _whole_words(analyzer: Analyzer, text: str) -> list[Span]:
    """A compound's own term and not those of its parts, so that PR-1234 is no use of PR."""
    words: list[Span] = []
    for span in analyzer.spans(text):
        if not words or span.start >= words[-1].end:
            words.append(span)
    return words


def _may_stand_for(typed: str, entry: str) -> bool:
    """An acronym has a stem only by accident: CAT is not "catar"."""
    if not (entry.isalpha() and entry.isupper() and len(entry) <= _LONGEST_ACRONYM):
        return True
    return typed.replace(".", "").casefold().removeprefix(entry.casefold()) in ("", "s")


def _places(run: Terms, terms: Sequence[str]) -> Iterator[int]:
    at = -1
    for _ in range(terms.count(run[0])):
        at = terms.index(run[0], at + 1)
        if tuple(terms[at : at + len(run)]) == run:
            yield at
