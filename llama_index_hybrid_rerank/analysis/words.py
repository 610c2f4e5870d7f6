"""One word to its term: case, stop words and stem."""

from collections.abc import Iterable, Sequence

from llama_index_hybrid_rerank.analysis import characters
from llama_index_hybrid_rerank.analysis.languages import ACCENTS_OPTIONAL
from llama_index_hybrid_rerank.analysis.memo import Memo
from llama_index_hybrid_rerank.analysis.stemming import Stem
from llama_index_hybrid_rerank.analysis.stopwords import COMMON_ACRONYMS

_VERBS_BEFORE_I = frozenset({"can", "may", "might", "must", "shall", "will"})


class WordRules:
    """What a language, or the user in its place, does to a single normalised word."""

    def __init__(self, language: str, stop_words: Iterable[str], stem: Stem | None) -> None:
        self.lower = characters.lower_turkish if language == "tr" else characters.lower
        self._accents_optional = language in ACCENTS_OPTIONAL
        self._stem = stem or self.fold
        spelled = {self.lower(characters.normalize(word)) for word in stop_words}
        # "esta" is dropped because "está" is, but "Pará" is not dropped because "para" is.
        self._stop_words = spelled | {self.fold(word) for word in spelled}
        self._terms = Memo(self._term)

    def fold(self, word: str) -> str:
        """Return the word without case or optional accents, and not stemmed."""
        word = characters.lower(word)
        return characters.strip_accents(word) if self._accents_optional else word

    def is_stop(self, word: str) -> bool:
        """Tell whether the word, in any case, is a stop word."""
        return self.lower(word) in self._stop_words

    def stem(self, word: str) -> str:
        """Return the word's term, even if it is a stop word."""
        lowered = self.lower(word)
        return self._stem(lowered) or lowered

    def terms(self, word: str) -> tuple[str, ...]:
        """Return the word's term, or nothing for a stop word."""
        return self._terms[word if word.isascii() and word.islower() else self.lower(word)]

    def is_name(self, word: str, chunks: Sequence[str], position: int) -> bool:
        """Tell a stop word in capitals that names something (IT, vitamin A) from a shouted one.

        `word` is in `chunks[position]`, and the chunks on either side decide.
        """
        before = chunks[position - 1] if position else ""
        after = chunks[position + 1] if position + 1 < len(chunks) else ""
        if len(word) == 1:
            # A label follows its noun; an article or a pronoun opens a sentence or a clause.
            follows_noun = before.isalpha() and not before.isupper() and not self.is_stop(before)
            follows_noun = follows_noun and before.lower() not in _VERBS_BEFORE_I
            return follows_noun and chunks[position].startswith(word)
        shouted = [chunk for chunk in (before, after) if chunk.isupper()]
        if word in COMMON_ACRONYMS:
            return not any(self.is_stop(chunk) for chunk in shouted)
        # A code in capitals (OS AB-1234) is not shouting.
        return not any(chunk.strip(".,;:!?()\"'*").isalpha() for chunk in shouted)

    def _term(self, lowered: str) -> tuple[str, ...]:
        return () if lowered in self._stop_words else (self._stem(lowered) or lowered,)
