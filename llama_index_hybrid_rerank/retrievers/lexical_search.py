"""BM25 for a question as it was typed: its typos, its synonyms, its phrases and earlier turns."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any

from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.vector_stores.types import MetadataFilters

from llama_index_hybrid_rerank.analysis.conversation import JUDGED_HITS, Context
from llama_index_hybrid_rerank.analysis.phrases import Phrase, quoted_phrases
from llama_index_hybrid_rerank.analysis.spelling import with_corrections
from llama_index_hybrid_rerank.analysis.synonyms import Match, Rewording, Synonyms
from llama_index_hybrid_rerank.index.checking import Search, one_request
from llama_index_hybrid_rerank.results import (
    Interpretation,
    PinnedNode,
    interpretation_of,
    interpreted,
    merge_hits,
)
from llama_index_hybrid_rerank.retrievers.typos import Corrector
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.queries import (
    FollowUpQuery,
    PhraseQuery,
    SynonymQuery,
    held_by,
    without,
)
from llama_index_hybrid_rerank.stores.text import check_query

Hits = list[NodeWithScore]

_DEPTH_WITH_PHRASES = 100  # so that a phrase's holders are ordered by the whole question
_LONGEST_FOLLOW_UP = 1000  # characters; a longer question has a subject of its own


@dataclass
class LexicalSearch:
    """A `BM25Retriever`'s options, and what they do to a question."""

    store: LexicalStore
    top_k: int
    filters: MetadataFilters | None
    synonyms: Synonyms | None
    typos: bool
    phrases: bool
    context: Context | None = None

    def run(self, question: str, details: dict[str, Any]) -> Hits:
        """The hits. What was done to the question goes into `details`, for the trace."""
        searched, corrections = check_query(question), dict[str, str]()
        found: list[Hits] = []
        is_foreign = False
        if self.context:
            details["earlier_terms"] = dict(self.context.factors)

        def as_typed() -> Hits:
            if not found:
                found.append(self.first(question).on(self.store))
            return found[0]

        with one_request():
            if self.typos:
                corrector = Corrector(self.store, question, self.filters, as_typed, self.synonyms)
                corrections, is_foreign = corrector.corrections(), corrector.is_foreign
            if corrections:
                searched = with_corrections(question, corrections)
                details.update(corrections=corrections, searched=searched)
                # A guess counts once, however often its word was typed.
                hits = self.first(with_corrections(question, corrections, once=True)).on(self.store)
            else:
                hits = as_typed()
            if phrases := self._phrases(searched):
                details["phrases"] = [phrase.text for phrase in phrases]
                hits = self._holders_first(hits, phrases)
        taken_for = Interpretation(question, self.reworded(searched), corrections, is_foreign)
        if matches := taken_for.meant.matches:
            details["synonyms"] = {
                searched[match.start : match.end]: [one.text for one in match.synonyms[1:]]
                for match in matches
            }
        return hits if taken_for.is_as_typed else interpreted(hits, taken_for)

    def first(self, question: str) -> Search:
        """The search that `run` begins with."""
        depth = max(self.top_k, _DEPTH_WITH_PHRASES) if self._phrases(question) else self.top_k
        matches = self._matches(question)
        if self.context:
            return Search(FollowUpQuery(question, matches, self.context), depth, self.filters)
        return Search(SynonymQuery(question, matches) if matches else question, depth, self.filters)

    def context_after(self, question: str, earlier: Iterable[str]) -> Context | None:
        """What the `earlier` questions add, if anything. It asks nothing of the store."""
        if not 0 < len(question.strip()) <= _LONGEST_FOLLOW_UP:
            return None
        others = (turn for turn in earlier if turn.split() != question.split())
        glossed = (self.reworded(turn).glossed() for turn in others)
        context = Context(question, glossed, self.store._known_settings.analyzer)
        return context if context.text else None

    def with_subject(self, question: str, hits: Hits, *, links: bool = False) -> Hits:
        """Fused hits, marked with the earlier words that a reranker needs to judge them."""
        taken_for = interpretation_of(hits[:1], question)
        if self.context is None:
            return hits
        if earlier := self.context.stand_in():
            subject = taken_for.subject or earlier
            return interpreted(hits, taken_for._replace(subject=subject, is_mere_talk=True))
        if taken_for.subject:  # from an LLM's rewrite
            return hits
        best = [hit.node for hit in hits[:JUDGED_HITS]]
        subject = self.context.subject(*self.coverage(taken_for.corrected, best), links=links)
        return interpreted(hits, taken_for._replace(subject=subject)) if subject else hits

    def reworded(self, question: str) -> Rewording:
        """It asks nothing of the store."""
        if self.synonyms is None:
            return Rewording(question)
        return Rewording(question, self._matches(question), self.synonyms.analyzer)

    def coverage(self, searched: str, nodes: Sequence[BaseNode]) -> tuple[Set[str], list[Set[str]]]:
        """What a question asks for and what each node holds, with its synonyms as one term."""
        matches = self._matches(searched)
        named = {f" {match.synonyms[0].text}": match.synonyms for match in matches}
        held: list[Set[str]] = []
        for terms in map(self.store.node_terms, nodes):
            found = (name for name in named if any(one.places_in(terms) for one in named[name]))
            held.append({*terms, *found})
        return {*self.store.analyzer(without(searched, matches)), *named}, held

    def _matches(self, question: str) -> tuple[Match, ...]:
        return tuple(self.synonyms.matches(question)) if self.synonyms else ()

    def _phrases(self, question: str) -> list[Phrase]:
        return quoted_phrases(question) if self.phrases else []

    def _holders_first(self, hits: Hits, phrases: Sequence[Phrase]) -> Hits:
        found = {hit.node_id: hit for hit in hits}
        has_every_match = len(hits) < _DEPTH_WITH_PHRASES
        for phrase in () if has_every_match else phrases:
            for hit in Search(PhraseQuery(phrase), self.top_k, self.filters).on(self.store):
                found.setdefault(hit.node_id, hit)
        hits = sorted(found.values(), key=lambda hit: -(hit.score or 0))
        pinned = [
            PinnedNode(node=hit.node, exact_matches=count)
            for hit in hits
            if (count := held_by(hit, phrases, self.store))
        ]
        return merge_hits([hits], mode="simple", top_k=self.top_k, pinned=pinned).hits
