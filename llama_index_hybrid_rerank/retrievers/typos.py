"""Choose, among a store's words, those that a question's unknown words were meant as.

Spellings near a word are looked up, so no store needs a list of its words. The choice weighs how
likely the slip is, how common the word, and whether the question's other words lead to it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from llama_index.core.schema import NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis.characters import mend_line_breaks, normalize
from llama_index_hybrid_rerank.analysis.spelling import (
    SHORTEST,
    as_typed,
    correctable_words,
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
_IN_CONTEXT = 2.5
_COMMONNESS = 0.5  # for each e-fold of holders
_STOP_WORD = 4.0  # how common one counts as
_PER_UNKNOWN_WORD = 0.5  # past two, they are more likely other words than slips

_WORD = re.compile(r"[^\W\d_]+")


class _Guess(NamedTuple):
    doubt: float
    word: str | None  # None leaves the word as it was typed


class Corrector:
    """For one question, from the nodes that pass `filters`. `hits` are its own, as it was typed."""

    def __init__(
        self,
        store: LexicalStore,
        question: str,
        filters: MetadataFilters | None,
        hits: Sequence[NodeWithScore],
        synonyms: Synonyms | None,
    ) -> None:
        self._store, self._question, self._filters = store, question, filters
        self._hits, self._synonyms, self._analyzer = hits, synonyms, store.analyzer

    def corrections(self) -> dict[str, str]:
        """Each misspelt word as it was typed, and the word to search in its place."""
        listed = self._synonyms.terms if self._synonyms else ()
        terms = {
            word: found[0]
            for word in correctable_words(self._question)
            if len(found := self._analyzer(word)) == 1 and found[0] not in listed
        }
        lacking = terms and self._store._lacking(set(terms.values()), self._filters, self._hits)
        unknown = [word for word, term in terms.items() if term in lacking]
        wariness = _PER_UNKNOWN_WORD * max(len(unknown) - 2, 0)
        guesses = ((word, self._meant(word, wariness)) for word in unknown[:MAX_TRIED])
        return {word: _cased_as(word, meant) for word, meant in guesses if meant}

    def _meant(self, word: str, wariness: float) -> str | None:
        check_deadline()
        near = near_spellings(word, self._analyzer.language)
        tolerated = _TOLERATED + _TOLERATED_PER_LETTER * (len(word) - SHORTEST) - wariness
        terms = list(map(self._analyzer.stem, near))
        holders = self._store._holders(set(terms), self._filters)
        by_term: dict[str, dict[str, float]] = {}
        for (spelling, doubt), term in zip(near.items(), terms, strict=True):
            if term in holders:
                by_term.setdefault(term, {})[spelling] = doubt - self._support(term)

        def least_doubt(term: str) -> float:
            return min(by_term[term].values()) - _COMMONNESS * math.log(holders[term])

        best = self._without_the_store(near, tolerated)
        possible = (term for term in by_term if min(by_term[term].values()) <= tolerated)
        for term in sorted(possible, key=least_doubt)[:_TERMS_READ]:
            if least_doubt(term) >= best.doubt:
                break
            doubt, meant = self._as_held(word, term, by_term[term])
            if doubt <= tolerated:
                guess = _Guess(doubt - _COMMONNESS * math.log(holders[term]), meant)
                best = min(best, guess, key=lambda one: one.doubt)
        return best.word

    def _without_the_store(self, near: Mapping[str, float], tolerated: float) -> _Guess:
        """The best among the stop words, which need no correcting, and the synonyms."""
        listed = self._synonyms.words if self._synonyms else {}
        guesses = [
            *(_Guess(near[one] - _STOP_WORD, None) for one in filter(self._analyzer.is_stop, near)),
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
        text = normalize(mend_line_breaks(text))
        words = dict.fromkeys(
            _WORD.findall(f"{text} {text.replace('-', '')}" if "-" in text else text)
        )
        alike = (word for word in words if len(word) >= len(term) - 2 and term in analyzer(word))
        return {as_typed(word, analyzer.language): word for word in alike}

    def _support(self, term: str) -> float:
        """How much it speaks for a term that the question's best hits hold it."""
        ranks = (rank for rank, terms in enumerate(self._context, 1) if term in terms)
        return _IN_CONTEXT / math.sqrt(next(ranks, math.inf))

    @cached_property
    def _context(self) -> list[set[str]]:
        hits = self._hits
        if 0 < len(hits) < _CONTEXT_HITS:  # so that the choice does not depend on the top k
            hits = self._store.search(self._question, top_k=_CONTEXT_HITS, filters=self._filters)
        return [set(self._store.node_terms(hit.node)) for hit in hits[:_CONTEXT_HITS]]


def _cased_as(typed: str, word: str) -> str:
    if typed.isupper():
        return word.upper()
    return word.capitalize() if typed[0].isupper() else word.lower()
