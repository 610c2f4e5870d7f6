"""Where a question uses a word that has synonyms."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from llama_index_hybrid_rerank.analysis.analyzer import Analyzer, Span
from llama_index_hybrid_rerank.analysis.spelling import as_typed
from llama_index_hybrid_rerank.analysis.synonym_lists import Groups

MAX_MATCHES = 16  # each costs look-ups, and a pasted text can have hundreds
MAX_WORDINGS = 4  # each costs an embedding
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
        meant = [pair for pair in known if _may_stand_for(question, start, end, pair[0].text)]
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


class Rewording(NamedTuple):
    """A question with its matches, to be put to a model that knows nothing of the synonyms."""

    question: str
    matches: tuple[Match, ...] = ()
    analyzer: Analyzer | None = None

    def glossed(self) -> str:
        """With all of them: "O que faz o DPO (encarregado)?"."""
        return self._with(map(self._gloss, self.matches))

    def as_in(self, passage: str) -> str:
        """In the passage's own words, which a small model scores far higher than a gloss."""
        used = self._used_in(passage)
        return self._with(
            self._spelled(match, used[match]) if match in used else self._gloss(match)
            for match in self.matches
        )

    def met_by(self, passage: str) -> str:
        """The words of the question that the passage has, themselves or as a synonym."""
        return " ".join(self._spelled(match, 0) for match in self._used_in(passage))

    def wordings(self) -> list[str]:
        """A few, whose mean vector stands for all. The last has the synonyms that are left over."""
        count = max((len(match.synonyms) for match in self.matches), default=1)
        wordings = [
            self._with(self._spelled(match, at % len(match.synonyms)) for match in self.matches)
            for at in range(min(count, MAX_WORDINGS))
        ]
        return wordings if count <= MAX_WORDINGS else [*wordings[:-1], self.glossed()]

    def _used_in(self, passage: str) -> dict[Match, int]:
        """Which of a match's synonyms the passage uses most, if any."""
        terms = self.analyzer(passage) if self.analyzer and self.matches else []
        counts = {m: [len(one.places_in(terms)) for one in m.synonyms] for m in self.matches}
        return {match: found.index(max(found)) for match, found in counts.items() if any(found)}

    def _spelled(self, match: Match, at: int) -> str:
        return match.synonyms[at].text if at else self.question[match.start : match.end]

    def _gloss(self, match: Match) -> str:
        said = set(re.findall(r"\w+", self.question.casefold()))
        new = [
            one.text
            for one in match.synonyms[1:]
            if not said.issuperset(re.findall(r"\w+", one.text.casefold()))
        ]
        return self._spelled(match, 0) + (f" ({', '.join(new)})" if new else "")

    def _with(self, words: Iterable[str]) -> str:
        parts, start = [], 0
        for match, word in zip(self.matches, words, strict=True):
            parts += [self.question[start : match.start], word]
            start = match.end
        return "".join([*parts, self.question[start:]])


def _whole_words(analyzer: Analyzer, text: str) -> list[Span]:
    """A compound's own term and not those of its parts, so that PR-1234 is no use of PR."""
    words: list[Span] = []
    for span in analyzer.spans(text):
        if not words or span.start >= words[-1].end:
            words.append(span)
    return words


def _may_stand_for(question: str, start: int, end: int, entry: str) -> bool:
    """An acronym is not what it looks like by accident: "catar", "tell us" or "5 ml"."""
    if not (entry.isalpha() and entry.isupper() and len(entry) <= _LONGEST_ACRONYM):
        return True
    typed = question[start:end]
    if len(entry) <= 2 and not typed[:2].isupper() and "." not in typed:
        follows_a_number = question[:start].rstrip()[-1:].isdigit()
        if follows_a_number or not set(entry).isdisjoint("AEIOU"):
            return False
    return typed.replace(".", "").casefold().removeprefix(entry.casefold()) in ("", "s")


def _places(run: Terms, terms: Sequence[str]) -> Iterator[int]:
    at = -1
    for _ in range(terms.count(run[0])):
        at = terms.index(run[0], at + 1)
        if tuple(terms[at : at + len(run)]) == run:
            yield at
