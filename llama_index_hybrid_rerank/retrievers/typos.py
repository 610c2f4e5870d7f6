"""Choose, among a store's words, those that a question's unknown words were meant as.

Spellings near a word are looked up, so no store needs a list of its words. The choice weighs how
likely the slip is, how common the word, and whether the question's other words lead to it.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from llama_index.core.schema import NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis.characters import mend_line_breaks, normalize
from llama_index_hybrid_rerank.analysis.spelling import (
    SHORTEST,
    as_typed,
    correctable_words,
    names_in,
    near_spellings,
)
from llama_index_hybrid_rerank.analysis.synonyms import Synonyms
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.text import searchable_text
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from llama_index_hybrid_rerank.support.forks import cached_property

MAX_TRIED = 8  # unknown words of one question; a text in another language has only those
_CONTEXT_HITS, _HOLDERS_READ, _TERMS_READ = 5, 8, 4

# On the scale of `near_spellings`. A short word has many neighbours that are other words, so it
# tolerates the least doubt.
_TOLERATED, _TOLERATED_PER_LETTER = 1.0, 1.0
_OTHER_FORM = 3.0  # the nodes have the stem, but not this spelling of it
_TELLING_STEM, _LIKE_THE_WORD = 6, 0.8  # or any ending would do: carefully, cardfully, card
_LIKELY, _SURE = 1.5, 0.6  # the slips that are tried first, and a guess that ends the search
_LONG_NAME = 7  # a shorter name takes only those slips
_IN_CONTEXT = 2.5
_COMMONNESS = 0.5  # for each e-fold of holders
_STOP_WORD, _LONGEST_STOP_WORD = 4.0, 8  # how common one counts as; longer ones have no rivals
_USUAL_SLIPS, _PER_UNKNOWN_WORD = 2, 0.5  # more are likelier other words than slips

_WORD = re.compile(r"[^\W\d_]+")


class _Guess(NamedTuple):
    doubt: float
    word: str | None  # None leaves the word as it was typed


class Corrector:
    """For one question, from the nodes that pass `filters`. `hits` searches it as it was typed."""

    def __init__(
        self,
        store: LexicalStore,
        question: str,
        filters: MetadataFilters | None,
        hits: Callable[[], Sequence[NodeWithScore]],
        synonyms: Synonyms | None,
    ) -> None:
        self._store, self._question, self._filters = store, question, filters
        self._hits, self._synonyms, self._analyzer = hits, synonyms, store.analyzer
        self.is_foreign = False  # most of the question's words turned out to be unknown

    def corrections(self) -> dict[str, str]:
        """Each misspelt word as it was typed, and the word to search in its place."""
        analyzer, listed = self._analyzer, self._synonyms.terms if self._synonyms else frozenset()
        asked = set(filter(str.isalpha, analyzer(self._question))).difference(listed)
        if not (lacking := asked and self._store._lacking(asked, self._filters, self._hits)):
            return {}
        self.is_foreign = len(lacking) > max(len(asked) / 2, _USUAL_SLIPS)
        words = correctable_words(self._question)
        unknown = [word for word in words if len(own := analyzer(word)) == 1 and own[0] in lacking]
        wariness = _PER_UNKNOWN_WORD * max(len(unknown) - _USUAL_SLIPS, 0)
        guesses = ((word, self._meant(word, wariness)) for word in unknown[:MAX_TRIED])
        return {word: _cased_as(word, meant) for word, meant in guesses if meant}

    def _meant(self, word: str, wariness: float) -> str | None:
        check_deadline()
        near = near_spellings(word, self._analyzer.language)
        if word in names_in(self._question):  # Mario is no Maria, and neither is Marta
            root = as_typed(word, self._analyzer.language).rstrip("aeo")
            most = math.inf if len(word) >= _LONG_NAME else _LIKELY
            near = {one: d for one, d in near.items() if d <= most and one.rstrip("aeo") != root}
        tolerated = _TOLERATED + _TOLERATED_PER_LETTER * (len(word) - SHORTEST) - wariness
        best = self._without_the_store(near, tolerated)
        # Most spellings come from unlikely slips, and are tried only if the others lead nowhere.
        for likely in (True, False):
            tier = {one: doubt for one, doubt in near.items() if (doubt <= _LIKELY) == likely}
            best = self._best_of(word, tier, tolerated, best)
            if best.word is not None and best.doubt < _SURE:
                break
        return best.word

    def _best_of(
        self, word: str, near: Mapping[str, float], tolerated: float, best: _Guess
    ) -> _Guess:
        terms = list(map(self._analyzer.stem, near))
        holders = self._store._holders(set(terms), self._filters)
        by_term: dict[str, dict[str, float]] = {}
        for (spelling, doubt), term in zip(near.items(), terms, strict=True):
            if term in holders:
                by_term.setdefault(term, {})[spelling] = doubt

        unopposed = len(by_term) == 1 and best.doubt == math.inf

        def supported(term: str, doubt: float) -> float:
            """The context costs a search, so it is left out where it can change nothing."""
            return doubt if unopposed and doubt <= tolerated else doubt - self._support(term)

        def ranked(term: str, doubt: float) -> float:
            return supported(term, doubt) - _COMMONNESS * math.log(holders[term])

        least = {term: min(doubts.values()) for term, doubts in by_term.items()}
        possible = [term for term in least if supported(term, least[term]) <= tolerated]
        for term in sorted(possible, key=lambda term: ranked(term, least[term]))[:_TERMS_READ]:
            if ranked(term, least[term]) >= best.doubt:
                break
            doubt, meant = self._as_held(word, term, by_term[term])
            if supported(term, doubt) <= tolerated and ranked(term, doubt) < best.doubt:
                best = _Guess(ranked(term, doubt), meant)
        return best

    def _without_the_store(self, near: Mapping[str, float], tolerated: float) -> _Guess:
        """The best among the stop words, which need no correcting, and the synonyms."""
        listed = self._synonyms.words if self._synonyms else {}
        short = (one for one in near if len(one) <= _LONGEST_STOP_WORD)
        guesses = [
            *(
                _Guess(near[one] - _STOP_WORD, None)
                for one in filter(self._analyzer.is_stop, short)
            ),
            *(
                _Guess(near[one], listed[one])
                for one in near.keys() & listed
                if near[one] <= tolerated
            ),
        ]
        return min(
            guesses, key=lambda one: (one.doubt, one.word or ""), default=_Guess(math.inf, None)
        )

    def _as_held(self, word: str, term: str, spellings: Mapping[str, float]) -> _Guess:
        """The term as its nodes spell it. Only the hits of a search prove that they may be seen."""
        store, language = self._store, self._analyzer.language
        likeliest = min(spellings, key=spellings.__getitem__)
        seen: dict[str, str] = {}
        for hit in store.search(likeliest, top_k=_HOLDERS_READ, filters=self._filters):
            text = searchable_text(hit.node, store.metadata_keys, store.metadata_weights)
            seen |= self._spellings_in(text, term)
            if likeliest in seen:
                break
        if near := [spelling for spelling in spellings if spelling in seen]:
            nearest = min(near, key=spellings.__getitem__)
            return _Guess(
                min(spellings[nearest], spellings[likeliest] + _OTHER_FORM), seen[nearest]
            )
        if not seen:
            return _Guess(math.inf, None)
        typed = as_typed(word, language)
        likeness, nearest = max((SequenceMatcher(None, typed, one).ratio(), one) for one in seen)
        if len(term) < _TELLING_STEM and likeness < _LIKE_THE_WORD:
            return _Guess(math.inf, None)
        return _Guess(spellings[likeliest] + _OTHER_FORM, seen[nearest])

    def _spellings_in(self, text: str, term: str) -> dict[str, str]:
        """The words of a text that give the term, by how they would be typed."""
        analyzer = self._analyzer
        chunks = [chunk for chunk in mend_line_breaks(text).split() if len(chunk) >= len(term) - 2]
        text = normalize(
            " ".join(chunk for chunk in chunks if term in analyzer._terms_of_chunk(chunk))
        )
        words = _WORD.findall(f"{text} {text.replace('-', '')}")
        alike = (word for word in words if term in analyzer(word))
        return {as_typed(word, analyzer.language): word for word in alike}

    def _support(self, term: str) -> float:
        """How much it speaks for a term that the question's best hits hold it."""
        ranks = (rank for rank, terms in enumerate(self._context, 1) if term in terms)
        return _IN_CONTEXT / math.sqrt(next(ranks, math.inf))

    @cached_property
    def _context(self) -> list[set[str]]:
        hits = self._store.search(self._question, top_k=_CONTEXT_HITS, filters=self._filters)
        return [set(self._store.node_terms(hit.node)) for hit in hits]


def _cased_as(typed: str, word: str) -> str:
    if typed.isupper():
        return word.upper()
    return word.capitalize() if typed[0].isupper() else word.lower()
