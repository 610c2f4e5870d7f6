"""What a conversation's earlier questions add to the latest, with no LLM.

All of them together weigh about as much as one word of the question. That settles the subject of
"e o prazo?", and cannot outvote a question that has a subject of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice, product

from llama_index_hybrid_rerank.analysis import cues
from llama_index_hybrid_rerank.analysis.analyzer import Analyzer

JUDGED_HITS = 5

_TURN_WEIGHTS = (1.0, 0.4, 0.2)  # the latest first
_MOST_PER_TERM, _MOST_PER_TURN = 0.3, 1.2  # where a term of the question has 1
_TERMS_PER_TURN = 24
_VECTOR_WEIGHT = 0.3  # and less beside a question of more than three terms
# These multiply all that, by how far the question leans on the conversation.
_ON_ITS_OWN, _POINTING_BACK, _ONLY_AN_ASPECT, _ONLY_TALK = 0.6, 1.0, 2.0, 8.0
_RERANKED_TERMS = 6  # a question with this many tells a reranker enough
_OWN_SUBJECT = 3  # with this many, a pronoun is taken to mean one of them
_BEARS_ON = 0.3  # the share of the question's terms that such a passage holds
_ON_THE_SUBJECT, _SURELY = 0.5, 3  # a share or a count of an earlier one's; fewer are chance


class _Turn:
    """A question, its terms with the words that gave them, and how far it leans on others."""

    def __init__(self, text: str, analyzer: Analyzer) -> None:
        self.text = text
        self.terms: set[str] = set()
        self.words: dict[str, str] = {}  # less talk
        self.named: set[str] = set()  # less aspects too
        for term, start, end in analyzer.spans(text):
            self.terms.add(term)
            if not cues.is_talk(word := text[start:end]) or cues.is_name(text, start):
                self.words.setdefault(term, word)
                if not cues.is_aspect(word):
                    self.named.add(term)
        if not self.named:
            self.leaning = _ONLY_AN_ASPECT if self.words else _ONLY_TALK
        else:
            points_back = cues.has_pronoun(text) or cues.opens_with_link(text)
            self.leaning = _POINTING_BACK if points_back else _ON_ITS_OWN


class Context:
    """The `earlier` questions, the latest first, as they bear on `question`.

    Attributes:
        factors: The weight in BM25 of each of their terms that the question lacks.
        text: What is embedded beside the question.
        vector_weight: That vector's weight, where the question's has 1.
    """

    def __init__(self, question: str, earlier: Iterable[str], analyzer: Analyzer) -> None:
        self._asked = asked = _Turn(question, analyzer)
        telling = (turn for text in earlier if (turn := _Turn(text, analyzer)).words)
        turns = list(islice(telling, len(_TURN_WEIGHTS)))
        self.factors: dict[str, float] = defaultdict(float)
        self._words: dict[str, str] = {}
        for weight, turn in zip(_TURN_WEIGHTS, turns, strict=False):
            new = [term for term in turn.words if term not in asked.terms][:_TERMS_PER_TURN]
            for term in new:
                share = min(_MOST_PER_TERM, _MOST_PER_TURN / len(new))
                self.factors[term] += asked.leaning * weight * share
                self._words.setdefault(term, turn.words[term])
        self.text = "\n".join(turn.text for turn in turns)
        self.vector_weight = asked.leaning * min(_VECTOR_WEIGHT, 1 / max(len(asked.words), 1))
        # The present subject began with the latest question that stood on its own.
        start = next((at for at, one in enumerate(turns) if one.leaning == _ON_ITS_OWN), len(turns))
        self._thread = turns[: start + 1]

    def stand_in(self) -> str:
        """What a reranker reads in place of mere talk, for which it would pass no passage."""
        return "" if self._asked.words else " ".join(turn.text for turn in reversed(self._thread))

    def heaviest_words(self, count: int) -> list[str]:
        return self._words_by(self.factors, count)

    def subject(self, searched: Set[str], best_hits: Sequence[Set[str]], *, links: bool) -> str:
        """The few earlier words that a reranker needs, from the terms of the question and its hits.

        Only passages that bear on the question speak for a word, so that none is added after a
        change of subject, and a question that no passage answers still scores low. `links`
        only describe other engines, so they need not hold the question's words.
        """
        asked = self._asked
        named = searched - (asked.terms - asked.named)
        ranked = list(enumerate(best_hits, 1))
        support = self._support(
            (rank, held) for rank, held in ranked if len(named & held) >= _BEARS_ON * len(named)
        )
        refers = len(named) < _OWN_SUBJECT and cues.stands_for_a_subject(asked.text)
        if not support and (refers or (links and asked.leaning > _ON_ITS_OWN)):
            support = self._support(ranked)
        room = _RERANKED_TERMS - len(searched - (asked.terms - asked.words.keys()))
        return " ".join(self._words_by(support, max(room, 0)))

    def _support(self, hits: Iterable[tuple[int, Set[str]]]) -> dict[str, float]:
        """For each term of the present subject, from the ranks and terms of the hits on it."""
        support: dict[str, float] = defaultdict(float)
        for (rank, held), turn in product(hits, self._thread):
            terms = (turn.named or turn.words.keys()) & self.factors.keys()
            if len(terms & held) >= min(_ON_THE_SUBJECT * len(terms), _SURELY):
                for term in terms & held:
                    support[term] += self.factors[term] / rank
        return support

    def _words_by(self, weights: Mapping[str, float], count: int) -> list[str]:
        """The words of the heaviest terms, in the order in which they were said."""
        terms = sorted((t for t in self._words if t in weights), key=lambda term: -weights[term])
        chosen = set(islice(dict.fromkeys(map(self._words.__getitem__, terms)), count))
        return [word for word in dict.fromkeys(self._words.values()) if word in chosen]


def borrowed_words(rewrite: str, question: str, conversation: str, analyzer: Analyzer) -> str:
    """The words that a rewrite took from the conversation, and not those that an LLM made up."""
    taken = set(analyzer(conversation)).difference(analyzer(question))
    words = _Turn(rewrite, analyzer).words
    return " ".join(islice(dict.fromkeys(words[t] for t in words if t in taken), _RERANKED_TERMS))
