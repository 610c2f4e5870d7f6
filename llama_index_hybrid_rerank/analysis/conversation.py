"""What a conversation's earlier questions add to the latest, with no LLM.

All of them together weigh about as much as one word of the question. That settles the subject of
"e o prazo?", and cannot outvote a question that has a subject of its own.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice

from llama_index_hybrid_rerank.analysis.analyzer import Analyzer
from llama_index_hybrid_rerank.analysis.characters import strip_accents

JUDGED_HITS = 5

_TURN_WEIGHTS = (1.0, 0.4, 0.2)  # the latest first
_MOST_PER_TERM, _MOST_PER_TURN = 0.3, 1.2  # where a term of the question has 1
_TERMS_PER_TURN = 24
_VECTOR_WEIGHT = 0.3  # and less beside a question of more than three terms
_UNLESS_REFERRING, _OUTWEIGHING = 0.6, 8  # of all that; the latter if it has no subject at all
_RERANKED_TERMS = 6  # a question with this many tells a reranker enough
_BEARS_ON = 0.3  # the share of the question's terms that such a passage holds
_ON_THE_SUBJECT, _SURELY = 0.5, 3  # a share or a count of an earlier one's; fewer are chance

# Words that name no subject, and those that point to an earlier one. Other languages do without.
_TALK_WORDS = (
    "again ahead also can clarify continue detail details elaborate else example examples expand "
    "explain further give go good great hello hi know like mean more ok okay please really right "
    "say summarize sure tell thank thanks understand want yes "
    "bom boa certeza certo continue dar dá dê detalhe detalhes detalhar dia diga dizer entendi "
    "exemplo exemplos explica explicar explique fala falar fale favor mais melhor novo obrigada "
    "obrigado oi olá pode poderia quer quero resuma resumir saber sim "
    "dime ejemplo gracias hola más mejor puedes"
)
_TALK = frozenset(strip_accents(_TALK_WORDS).split())
_REFERRING = re.compile(
    r"^\W*(?:and|but|so|then|what about|how about|e|mas|então|y|pero)\b|\bthat\W*$"
    r"|\b(?:it|its|they|them|their|he|she|his|her|this|these|those"
    r"|[dn]?el[ae]s?|[dn]?isso|[dn]?ess[ae]s?|eso|esto|ello)\b",
    re.IGNORECASE,
)


class Context:
    """The `earlier` questions, the latest first, as they bear on `question`.

    Attributes:
        factors: The weight in BM25 of each of their terms that the question lacks.
        text: What is embedded beside the question.
        vector_weight: That vector's weight, where the question's has 1.
    """

    def __init__(self, question: str, earlier: Iterable[str], analyzer: Analyzer) -> None:
        asked, own = set(analyzer(question)), _words(question, analyzer).keys()
        self._talk, self._refers = asked - own, bool(_REFERRING.search(question))
        scale = (1 if self._refers else _UNLESS_REFERRING) if own else _OUTWEIGHING
        self.factors: dict[str, float] = defaultdict(float)
        self._words: dict[str, str] = {}
        self._turns: list[Set[str]] = []
        texts = []
        spelled = ((turn, _words(turn, analyzer)) for turn in earlier)
        telling = (pair for pair in spelled if pair[1])
        for weight, (turn, words) in zip(_TURN_WEIGHTS, telling, strict=False):
            texts.append(turn)
            new = list(islice((term for term in words if term not in asked), _TERMS_PER_TURN))
            self._turns.append(frozenset(new))
            for term in new:
                self.factors[term] += (
                    scale * weight * min(_MOST_PER_TERM, _MOST_PER_TURN / len(new))
                )
                self._words.setdefault(term, words[term])
        self.text = "\n".join(texts)
        self.vector_weight = scale * min(_VECTOR_WEIGHT, 1 / max(len(own), 1))

    def heaviest_words(self, count: int) -> list[str]:
        return self._words_by(self.factors, count)

    def subject(self, asked: Set[str], best_hits: Sequence[Set[str]]) -> str:
        """The few earlier words that a reranker needs, from the terms of the question and its hits.

        Only passages that bear on the question speak for a word, so none is added after a change of
        subject, and a question that no passage answers still scores low.
        """
        asked = asked - self._talk
        bears = [len(asked & held) >= _BEARS_ON * len(asked) for held in best_hits]
        if self._refers and not any(bears[:1]):  # it is asked in other words than the answer has
            bears = [True] * len(bears)
        support: dict[str, float] = defaultdict(float)
        for rank, held in enumerate(best_hits, 1):
            for turn in self._turns if bears[rank - 1] else ():
                if len(shared := turn & held) >= min(_ON_THE_SUBJECT * len(turn), _SURELY):
                    for term in shared:
                        support[term] += self.factors[term] / rank
        return " ".join(self._words_by(support, max(_RERANKED_TERMS - len(asked), 0)))

    def _words_by(self, weights: Mapping[str, float], count: int) -> list[str]:
        """The words of the heaviest terms, in the order in which they were said."""
        terms = sorted((t for t in self._words if t in weights), key=lambda term: -weights[term])
        chosen = set(islice(dict.fromkeys(map(self._words.__getitem__, terms)), count))
        return [word for word in dict.fromkeys(self._words.values()) if word in chosen]


def borrowed_words(rewrite: str, question: str, conversation: str, analyzer: Analyzer) -> str:
    """The words that a rewrite took from the conversation, and not those that an LLM made up."""
    taken = set(analyzer(conversation)).difference(analyzer(question))
    words = _words(rewrite, analyzer)
    return " ".join(islice(dict.fromkeys(words[t] for t in words if t in taken), _RERANKED_TERMS))


def _words(text: str, analyzer: Analyzer) -> dict[str, str]:
    """Each term that is more than talk, and the word that first gave it."""
    words: dict[str, str] = {}
    for term, start, end in analyzer.spans(text):
        if strip_accents(text[start:end].lower()) not in _TALK:
            words.setdefault(term, text[start:end])
    return words
