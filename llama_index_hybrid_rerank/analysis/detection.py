"""Which language a text is in."""

import re
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import islice
from typing import Any

from llama_index_hybrid_rerank.analysis.languages import LANGUAGES, english_name
from llama_index_hybrid_rerank.analysis.stopwords import STOP_WORDS
from llama_index_hybrid_rerank.support.forks import CopyableLock

SAMPLE_LENGTH = 20_000
TEXTS_SEEN, _TEXTS_READ = 1000, 40

_WORD = re.compile(r"[^\W\d_]+")
_ENOUGH_LETTERS, _PROSE_LETTERS = 30, 200
_STOP_WORDS_IN_PROSE = 0.15

_MIN_PROBABILITY = 0.1  # among some 130 languages; a code or a lone word stays below it
# Short texts in a language of ours are often taken for these close relatives. Left out, they
# are named as that language, whose analysis suits them better than none.
_RELATIVES = {"an", "ary", "arz", "bs", "ext", "gl", "hr", "ms", "nn", "pcm", "wuu", "yue"}

_loading = CopyableLock()  # a server's first questions come together, and a load takes 100 MB


def detect_language(text: str, *, default: str = "en") -> str:
    """Return the code of the text's main language, or `default` if it is unclear or not ours.

    It reads the first 20,000 characters. A paragraph is enough; a few keywords are not.
    """
    code, probability = load_detector().classify(text[:SAMPLE_LENGTH])
    return str(code) if code in LANGUAGES and probability >= _MIN_PROBABILITY else default


def main_language(texts: Iterable[str]) -> str:
    """The language of a collection: "und" for prose in none of ours, and "en" for no prose."""
    sample = _sample(texts)
    is_prose = sum(map(str.isalpha, sample)) >= _PROSE_LETTERS and not sample.isascii()
    return detect_language(sample, default="und" if is_prose else "en")


def warn_unless_english(texts: Iterable[str], *, owner: str = "") -> None:
    """For a collection that is searched as English because no language was named."""
    sample = _sample(texts)
    if _looks_foreign(sample) and (code := detect_language(sample)) != "en":
        advice = f'Pass language="{code}"' + (f" to {owner}" if owner else ', or language="auto"')
        warnings.warn(
            f"The text is in {english_name(code).title()}, but is searched as English, which "
            f'misses many words. {advice}; language="en" keeps it as it is.',
            stacklevel=2,
        )


def _sample(texts: Iterable[str]) -> str:
    seen = list(islice(texts, TEXTS_SEEN))
    read = seen[:: len(seen) // _TEXTS_READ + 1]
    return "\n".join(text[: SAMPLE_LENGTH // len(read)] for text in read)


def _looks_foreign(sample: str) -> bool:
    """By its script or its stop words, which spares English text the detector's load."""
    words = _WORD.findall(sample.lower())
    letters = "".join(words)
    if len(letters) < _ENOUGH_LETTERS:
        return False
    if 2 * len(letters.encode("ascii", "ignore")) < len(letters):
        return True
    counts = {
        code: sum(map(set(listed.split()).__contains__, words))
        for code, listed in STOP_WORDS.items()
    }
    return max(counts.values()) > max(1.5 * counts["en"], _STOP_WORDS_IN_PROSE * len(words))


def load_detector() -> Any:
    """The first call takes about a second, so a part that detects at query time makes it early."""
    with _loading:
        return _identifier()


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages(set(identifier.labels) - _RELATIVES)
    return identifier
