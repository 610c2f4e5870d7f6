"""Which words of a question may be misspelt, and what each may have been meant as."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby

from llama_index_hybrid_rerank.analysis.characters import lower, normalize, strip_accents
from llama_index_hybrid_rerank.analysis.languages import ACCENTS_OPTIONAL

SHORTEST, LONGEST = 4, 30

# How unlikely each slip is, as the negative logarithm of its odds against the likeliest.
_SLIP, _MISSED_LETTER, _STRAY_LETTER, _OTHER_LETTER, _AT_THE_START = 0.0, 0.5, 1.5, 2.5, 1.5
_SECOND_SLIP, _SHORTEST_WITH_TWO = 2.0, 8

# Words that no digit, underscore, dot or @ makes part of a code or an address. They may be joined,
# as in "entrada/saída", or end as "sócio(a)" does.
_WORDS = re.compile(
    r"(?<![^\s(\[\"'“‘„«¿¡*,;—])[^\W\d_]++(?:[-'’/][^\W\d_]++)*+"
    r"(?=(?:\([^\W\d_]{1,3}\))?(?:[,;—]|[^\w\s(]*+(?:\s|$)))"
)
_WORD = re.compile(r"[^\W\d_]+")
_AFTER_A_WORD = re.compile(r"(?<=[\w,;] )[^\W\d_]+")

_LATIN = "abcdefghijklmnopqrstuvwxyz"
# Where a marked letter is another letter, and so is not folded into one of the above.
_MARKED_LETTERS = {
    "cs": "áčďéěíňóřšťúůýž",
    "da": "æøå",
    "eo": "ĉĝĥĵŝŭ",
    "et": "äöõüšž",
    "fi": "äöå",
    "hu": "áéíóöőúüű",
    "lt": "ąčęėįšųūž",
    "no": "æøå",
    "pl": "ąćęłńóśźż",
    "sr": "čćđšž",
    "sv": "äöå",
    "tr": "çğıöşü",
}
_OTHER_ALPHABETS = (
    "абвгдежзийклмнопрстуфхцчшщъыьэюяђјљњћџ",
    "αβγδεζηθικλμνξοπρστυφχψω",
    "ابتثجحخدذرزسشصضطظعغفقكلمنهويىةءؤئپچژکگی",
)
_KEYBOARDS = (
    ("qwertyuiop", "asdfghjklc", "zxcvbnm"),  # the last c of the middle row is Brazil's ç
    ("йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю"),
)
# Spellings of one sound, which are mixed up as easily as two keys.
_SOUNDALIKES = "a/e e/i a/o o/u i/y s/z s/c c/k g/j m/n l/u ss/c sc/ss s/x ch/x ph/f ll/lh"


def correctable_words(question: str) -> list[str]:
    """The plain words, as typed and each once: no code, number or acronym."""
    is_shouted = question.isupper()
    found = " ".join(_WORDS.findall(question))
    return [
        word
        for word in dict.fromkeys(_WORD.findall(found))
        if SHORTEST <= len(word) <= LONGEST
        and (word[1:] == word[1:].lower() or (is_shouted and len(word) > SHORTEST + 1))
    ]


def names_in(question: str) -> set[str]:
    """The words that have a capital where no sentence starts."""
    later = _AFTER_A_WORD.findall(question)
    return {word for word in later if word[0].isupper() and not question.isupper()}


def with_corrections(question: str, corrections: Mapping[str, str], *, once: bool = False) -> str:
    """The question with these words replaced, except where they are part of a code."""
    left = dict(corrections)
    meant = left.pop if once else left.get

    def corrected(words: re.Match[str]) -> str:
        return _WORD.sub(lambda word: meant(word[0], word[0]), words[0])

    return _WORDS.sub(corrected, question) if corrections else question


def as_typed(word: str, language: str) -> str:
    """The word in the letters that `near_spellings` works with."""
    word = lower(normalize(word))
    return strip_accents(word) if language in ACCENTS_OPTIONAL else word


def near_spellings(word: str, language: str) -> dict[str, float]:
    """Every spelling one slip away from `as_typed(word)`, and how unlikely that slip is.

    A long word may also have two of the slips that come from spelling by ear.
    """
    word = as_typed(word, language)
    alphabets = (_LATIN + _MARKED_LETTERS.get(language, ""), *_OTHER_ALPHABETS)
    if not (letters := next((one for one in alphabets if word[-1] in one), "")):
        return {}
    near: dict[str, float] = {}
    # The likelier slips come later, and so overwrite the others.
    if len(word) >= _SHORTEST_WITH_TWO:
        twice = (second for first in _by_ear(word) for second in _doublings(first))
        near |= dict.fromkeys(twice, _SECOND_SLIP)
    for at in range(len(word) + 1):
        head, tail, early = word[:at], word[at + 1 :], _AT_THE_START * (at == 0)
        if at < len(word):
            others = [head + letter + tail for letter in letters]
            near |= dict.fromkeys(others, _OTHER_LETTER + early)
            near[head + tail] = _STRAY_LETTER + early
        missed = [head + letter + word[at:] for letter in letters]
        near |= dict.fromkeys(missed, _MISSED_LETTER + early)
    for at, letter in enumerate(word):
        head, tail, early = word[:at], word[at + 1 :], _AT_THE_START * (at == 0)
        beside = _beside().get(letter, "")
        near |= dict.fromkeys([head + key + tail for key in beside], _SLIP + early)
        near[head + tail[:1] + letter + tail[1:]] = _SLIP + early
        if set(beside).intersection(head[-1:] + tail[:1]):  # a finger hit both keys
            near[head + tail] = _SLIP + early
    near |= dict.fromkeys(_by_ear(word), _SLIP)
    near.pop(word, None)
    return near


def _by_ear(word: str) -> Iterator[str]:
    yield from _doublings(word)
    for pair in _SOUNDALIKES.split():
        one, other = pair.split("/")
        for typed, meant in ((one, other), (other, one)):
            at = 0
            while (at := word.find(typed, at + 1)) > 0:
                yield word[:at] + meant + word[at + len(typed) :]


def _doublings(word: str) -> Iterator[str]:
    """With one letter doubled, or one double made single."""
    at = 0
    for letter, run in groupby(word):
        size = len(list(run))
        if size > 1 or (at and letter not in "aiuyhjkqvwx"):
            yield word[:at] + letter * (size - 1 or 2) + word[at + size :]
        at += size


@cache
def _beside() -> dict[str, str]:
    """The keys around each key."""
    keys: dict[str, str] = {}
    for rows in _KEYBOARDS:
        for number, row in enumerate(rows):
            above, below = ("", *rows)[number], (*rows, "")[number + 1]
            for at, key in enumerate(row):
                left = max(at - 1, 0)
                around = above[at : at + 2] + row[left : at + 2] + below[left : at + 1]
                keys[key] = keys.get(key, "") + around.replace(key, "")
    return keys
