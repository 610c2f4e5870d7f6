"""The default stemmer of each language: Snowball, made to survive missing accents."""

import re
import threading
from collections.abc import Callable
from functools import cache
from importlib import metadata

import Stemmer

from llama_index_hybrid_rerank.analysis import portuguese
from llama_index_hybrid_rerank.analysis.characters import strip_accents
from llama_index_hybrid_rerank.analysis.languages import ACCENTS_OPTIONAL, english_name
from llama_index_hybrid_rerank.support.forks import CopyableLock

Stem = Callable[[str], str]

# These scripts are cut into n-grams; the Latin words among them are mostly English.
_BORROWS_ENGLISH = frozenset({"ja", "ko", "th", "zh"})


def _respell(endings: str) -> Stem:
    """Make a function that puts the accents back on these endings."""
    accented = {strip_accents(ending): ending for ending in endings.split()}
    pattern = re.compile(f"(?:{'|'.join(accented)})$")
    return lambda word: pattern.sub(lambda ending: accented[ending[0]], word)


# A language listed here is stemmed from its bare letters, so accents cannot change a stem.
_FROM_BARE_LETTERS: dict[str, Stem] = {
    "pt": portuguese.prepare,
    "es": _respell("ación ución logía logías ía ías ían íamos ió ábamos arán erán irán"),
    "fr": _respell("ité ités ée ées ière ières èrent ièrement"),
    "it": _respell("ità erà irà erò irò"),
}


def locked(stem: Stem) -> Stem:
    """Guard a stemmer that keeps state between calls, as PyStemmer's do."""
    lock = CopyableLock()

    def stem_alone(word: str) -> str:
        with lock:
            return stem(word)

    return stem_alone


class _Snowball(threading.local):
    """A stemmer for each thread, which costs less than a lock around one."""

    def __init__(self, algorithm: str) -> None:
        self.stem: Stem = Stemmer.Stemmer(algorithm, 0).stemWord  # 0: we keep the cache


def snowball(language: str) -> Stem | None:
    """Return a stemmer of lower-case words, or None if the installed Snowball has none."""
    language = "en" if language in _BORROWS_ENGLISH else language
    if english_name(language) not in Stemmer.algorithms():
        return None
    own = _Snowball(english_name(language))
    if language == "en":
        return lambda word: own.stem(word if word.isascii() else strip_accents(word))
    if prepare := _FROM_BARE_LETTERS.get(language):

        def stem_bare(word: str) -> str:
            stem = own.stem(prepare(word if word.isascii() else strip_accents(word)))
            return stem if stem.isascii() else strip_accents(stem)

        return stem_bare
    if language in ACCENTS_OPTIONAL:
        return lambda word: strip_accents(own.stem(word))
    if language == "tr":  # a keyboard without ı and İ must still find them
        return lambda word: own.stem(word).replace("ı", "i")
    return lambda word: own.stem(word)  # looked up in the thread that calls


@cache
def snowball_version() -> str:
    """Return PyStemmer's release. `Stemmer.version()` does not follow it."""
    return metadata.version("PyStemmer")
