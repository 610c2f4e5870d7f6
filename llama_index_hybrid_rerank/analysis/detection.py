"""Which language a text is in."""

from functools import cache
from typing import Any

from llama_index_hybrid_rerank.analysis.languages import LANGUAGES
from llama_index_hybrid_rerank.support.forks import CopyableLock

SAMPLE_LENGTH = 20_000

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
