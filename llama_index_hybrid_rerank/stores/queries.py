"""Searches for a phrase, with synonyms, or with earlier turns, in stores that know no positions.

A store's own `search` gives the candidates, so whatever it hides stays hidden. Their text decides.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from llama_index.core.schema import NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis.conversation import Context
from llama_index_hybrid_rerank.analysis.phrases import Phrase, phrases_held
from llama_index_hybrid_rerank.analysis.synonyms import Match, Synonym, Terms
from llama_index_hybrid_rerank.filters.refill import deepening
from llama_index_hybrid_rerank.stores.base import LexicalStore, TermStatistics, settings_of
from llama_index_hybrid_rerank.stores.text import searchable_text

MAX_CANDIDATES = 2000
_FIRST_CANDIDATES = 30
_ROUNDING = 1 - 1e-9
_SCATTERED = 0.5  # of a synonym's score, for a node that has all its words but not together
_REPEATS = 4  # of a follow-up, where a word weighs only by how often it is asked for


@dataclass(frozen=True)
class PhraseQuery:
    """The nodes that hold a phrase, scored by its words."""

    phrase: Phrase

    def on(
        self, store: LexicalStore, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        # So spelled, it has only terms that every way of writing it has.
        words = self.phrase.text.lower().replace("-", " ")
        candidates = deepening(
            lambda depth: store._search_all(words, depth, filters),
            max(top_k, _FIRST_CANDIDATES),
            max(top_k, MAX_CANDIDATES),
        )
        return list(islice((h for h in candidates if held_by(h, [self.phrase], store)), top_k))


def held_by(hit: NodeWithScore, phrases: Sequence[Phrase], store: LexicalStore) -> int:
    """How many of the phrases stand in what the store searches of a node."""
    text = searchable_text(hit.node, store.metadata_keys, store.metadata_weights)
    return phrases_held(phrases, text)


@dataclass(frozen=True)
class FollowUpQuery:
    """A question with its synonyms, and the lighter terms of the turns before it."""

    question: str
    matches: tuple[Match, ...]
    context: Context

    def on(
        self, store: LexicalStore, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        if store._takes_factors:
            query = SynonymQuery(self.question, self.matches, tuple(self.context.factors.items()))
            return query.on(store, top_k, filters)
        asked = [f"{without(self.question, self.matches)} , {_all_words(self.matches)}"] * _REPEATS
        text = " , ".join([*asked, *self.context.heaviest_words(_REPEATS + 1)])
        return store.search(text, top_k=top_k, filters=filters)


@dataclass(frozen=True)
class SynonymQuery:
    """A question in which each match and its synonyms score as one term.

    Their frequencies add up, and they weigh what the commonest of them does. That is never more
    than their words score apart, so a search for all the words gives candidates in an order that
    tells when no later one can win.
    """

    question: str
    matches: tuple[Match, ...]
    more: tuple[tuple[str, float], ...] = ()  # further terms and factors, if the store takes those

    def on(
        self, store: LexicalStore, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        if not self.matches:
            return self._plainly(store, top_k, filters)
        statistics = store._statistics(set(store.analyzer(_all_words(self.matches))))
        weights = statistics.weights
        used = [
            match
            for match in self.matches
            if any(_weight(one, weights) is not None for one in match.synonyms[1:])
        ]
        if not used:
            return self._plainly(store, top_k, filters)
        scorer = _Scorer(store, without(self.question, used), used, statistics, dict(self.more))
        best: list[float] = []
        hits = []
        for hit in deepening(
            lambda depth: scorer.candidates(depth, filters),
            top_k + _FIRST_CANDIDATES,
            max(top_k, MAX_CANDIDATES),
        ):
            if len(best) == top_k and (hit.score or 0) < best[0] * _ROUNDING:
                break
            if (score := scorer.score(hit)) is not None:
                hits.append(NodeWithScore(node=hit.node, score=score))
                (heapq.heappush if len(best) < top_k else heapq.heappushpop)(best, score)
        return sorted(hits, key=lambda hit: (-(hit.score or 0), hit.node_id))[:top_k]

    def _plainly(
        self, store: LexicalStore, top_k: int, filters: MetadataFilters | None
    ) -> list[NodeWithScore]:
        if not self.more:
            return store.search(self.question, top_k=top_k, filters=filters)
        factors: Any = Counter(store.analyzer(self.question))
        factors.update(dict(self.more))
        return store.search_terms(factors, top_k=top_k, filters=filters)


def without(question: str, matches: Sequence[Match]) -> str:
    for match in reversed(matches):
        question = f"{question[: match.start]} , {question[match.end :]}"
    return question


class _Scorer:
    """Takes the synonyms' words out of a candidate's score, and puts them in again as one term."""

    def __init__(
        self,
        store: LexicalStore,
        rest: str,
        matches: Sequence[Match],
        statistics: TermStatistics,
        more: Mapping[str, float],
    ) -> None:
        self._store, self._scoring = store, settings_of(store).scoring
        self._weights, self._mean_length = statistics
        self._everything = f"{rest} , {_all_words(matches)}"
        self._plain: Any = Counter(store.analyzer(rest))
        self._groups = []
        for match in matches:
            found = (_weight(one, self._weights) for one in match.synonyms)
            typed = self._weights.keys() & store.analyzer(match.synonyms[0].text)
            self._groups.append((match.synonyms, min(w for w in found if w is not None), typed))
        self._added: Mapping[str, float] = (
            self._least_factors()
            if store._takes_factors and all(weight > 0 for weight in self._weights.values())
            else Counter(store.analyzer(self._everything)) - self._plain
        )
        if not isinstance(self._added, Counter):
            self._plain.update(more)

    def candidates(self, depth: int, filters: MetadataFilters | None) -> list[NodeWithScore]:
        """No node's own score is above the one that it has here."""
        if isinstance(self._added, Counter):
            return self._store.search(self._everything, top_k=depth, filters=filters)
        factors = self._plain.copy()
        factors.update(self._added)
        return self._store.search_terms(factors, top_k=depth, filters=filters)

    def _least_factors(self) -> dict[str, float]:
        """With these, most candidates already have their own score, so that few need reading."""
        weights, added = self._weights, defaultdict[str, float](float)
        for synonyms, weight, typed in self._groups:
            runs = (run for one in synonyms for run in _held_runs(one, weights))
            rarest = Counter(max(run, key=weights.__getitem__) for run in set(runs))
            scattered = _SCATTERED * weight / (math.fsum(map(weights.__getitem__, typed)) or 1)
            for term in rarest.keys() | typed:
                added[term] += max(
                    rarest[term] * weight / weights[term], scattered * (term in typed)
                )
        return added

    def score(self, hit: NodeWithScore) -> float | None:
        """None for a node that has only stray words of a synonym that was not typed."""
        terms = self._store.node_terms(hit.node)
        counts = Counter(terms)

        def saturation(count: int) -> float:
            return count and float(self._scoring.saturation(count, len(terms), self._mean_length))

        def apart(term: str) -> float:
            return self._weights.get(term, 0) * saturation(counts[term])

        parts = []
        if not counts.keys().isdisjoint(self._plain):
            added = math.fsum(repeats * apart(term) for term, repeats in self._added.items())
            parts.append((hit.score or 0) - added)
        for synonyms, weight, typed in self._groups:
            places = {at for one in synonyms for at in one.places_in(terms)}
            if places or not counts.keys().isdisjoint(typed):
                whole = math.fsum(map(self._weights.__getitem__, typed)) or 1
                scattered = _SCATTERED * math.fsum(map(apart, typed)) / whole
                parts.append(weight * max(saturation(len(places)), scattered))
        # Rounded, so that the subtraction's last bit does not decide a tie.
        return round(math.fsum(parts), 10) if parts else None


def _all_words(matches: Sequence[Match]) -> str:
    return " , ".join(one.text for match in matches for one in match.synonyms)


def _weight(synonym: Synonym, weights: Mapping[str, float]) -> float | None:
    """A phrase weighs what its rarest word does. None if the store lacks one of them."""
    runs = _held_runs(synonym, weights)
    return min((max(map(weights.__getitem__, run)) for run in runs), default=None)


def _held_runs(synonym: Synonym, weights: Mapping[str, float]) -> list[Terms]:
    return [run for run in synonym.spellings if all(term in weights for term in run)]
