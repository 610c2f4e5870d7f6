"""Codes, numbers and compound names: indexed whole, so that the exact one wins, and in parts.

A compound is taken apart from its loosest joint to its tightest, and each level gives a term:
java.lang.NullPointerException, then NullPointerException, then null, pointer and exception.
The whole has no punctuation, so ZX-450B, ZX_450B and zx450b meet.
"""

import re

import regex

from llama_index_hybrid_rerank.analysis.phones import shorter_forms
from llama_index_hybrid_rerank.analysis.words import WordRules

# A dot between digits belongs to the number.
_JOINTS = (re.compile(r"[/@]"), re.compile(r"(?<!\d)\.|\.(?!\d)"), re.compile(r"[-_]+"))
_PUNCTUATION = re.compile(r"[-_/@]|(?<!\d)\.|\.(?!\d)")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_NUMBERS_AND_WORDS = re.compile(r"\d+(?:[.,]\d+)*|\D+")
_ONLY_NUMBERS = re.compile(r"[\d.,/_-]+")
_DIGIT = re.compile(r"\d")
_INITIALS = re.compile(r"[^\W\d_](?:\.[^\W\d_])+")
_MISSING_SPACE = regex.compile(r"\p{Ll}+\.\p{Lu}\p{Ll}*")  # between.Sentences
_HUMP = regex.compile(r"(?<=\p{L}\p{Ll})(?=\p{Lu}\p{L})|(?<=\p{Lu}{2})(?=\p{Lu}\p{Ll}{2})")
_ACRONYM_PLURAL = re.compile(r"[A-Z]{2,}s")
# 5mg, 2nd, 12-month, 80km/h: a number with its unit names nothing.
_QUANTITY = re.compile(r"[\d.,/-]+(?:[^\W\d]+|(?:-[^\W\d]{2,})+|[hx]\d+[a-z]*|[ck]?m[23])")
_CODE_IN_PHRASE = re.compile(r"(?:[a-z]{2,}-(?=[A-Z]))*(.*?\d[^-]*)(?:-[^\W\d]{2,})*")
# More runs than this make a hash or a key, whose pieces mean nothing.
_MAX_RUNS = 6

# As long as a postcode. Shorter numbers keep their separators: 5-10 is not 510, nor 1.3 13.
_REGISTRY_DIGITS = 8

_AMOUNT = re.compile(r"([1-9]\d{0,2}([.,])\d{3}(?:\2\d{3})*|\d+)(?:(?!\2)[.,](\d+))?")
_YEAR = r"(?:19|20)\d\d"
_DATE_OR_RANGE = re.compile(
    rf"\d\d?([-/.])\d\d?\1{_YEAR}|\d\d?([-/])\d\d?\2\d\d|{_YEAR}([-/.])\d\d?\3\d\d?"
    rf"|(?:0\d|1[0-2])/{_YEAR}|{_YEAR}[-/](?:{_YEAR}|\d\d)|\d{{1,3}}/\d\d?|\d+/10+"
    r"|(?:[\d.,]{1,4}|\d+[.,]\d+)-(?:[\d.,]{1,5}|\d+[.,]\d+)"
)
_NOT_DIGIT = re.compile(r"\D")
_NUMBER_AND_UNIT = re.compile(r"(\d++(?:[.,]\d++)*+)[^\W\d_]*+")

# A name and one padded number. In CVE-2024-0012 or a postcode, the zeros are part of the code.
_PADDED = re.compile(r"([^\W\d_]++)[-_.]?(0{1,5}+([1-9]\d{0,4}+))((?:-?[^\W\d_])?)")
_ZERO_AFTER_NAME = re.compile(r"0(?:(?<=[^\W\d_]0)|(?<=[^\W\d_][-_.]0))")
_BETWEEN_CODES = re.compile(r"[/@]|\.(?!\d)")
# NR-05 is another spelling of NR-5, but a longer number (INV-0012) may be another thing.
_MAX_SPELLING_DIGITS = 3


class CompoundSplitter:
    """Turns a token that is more than a plain word into terms."""

    def __init__(self, words: WordRules) -> None:
        self._words = words

    def terms(self, token: str) -> tuple[str, ...]:
        """Return the terms of the whole and of its parts, each once."""
        if token.isdecimal():
            if len(token) == 2 and token[0] == "0" and token != "00":  # NR 05
                return (token, token[1])
            return (token,) if len(token) < _REGISTRY_DIGITS else (token, *shorter_forms(token))
        if token.isalpha():
            terms = self._word(token)
        elif (joined := token.replace("-", "")).isalpha():
            terms = [self._words.stem(joined)]  # e-mail meets email
            for word in token.split("-"):
                terms += self._word(word)
        else:
            terms = self._split(token)
            if _ZERO_AFTER_NAME.search(token):
                for part in _BETWEEN_CODES.split(token):
                    terms += self._unpadded(part)
        return tuple(terms if len(terms) < 2 else dict.fromkeys(terms))

    def identifiers(self, token: str) -> list[str]:
        """Return the terms of the whole, if the token is a code or a name from a program."""
        if (whole := self._identifier(token)) is None:
            return []
        if token.isdecimal():
            return [whole, *(form for form in shorter_forms(token) if token == f"55{form}")]
        unpadded = self._unpadded(token)
        return [whole, unpadded[0]] if len(unpadded) > 1 else [whole]

    def _unpadded(self, token: str) -> list[str]:
        """Return the code without leading zeros, and its number if that is the same code."""
        found = _PADDED.fullmatch(token) or _PADDED.fullmatch(_code_within(token))
        if not found:
            return []
        name, padded, number, suffix = found.groups()
        whole = self._whole(name + number + suffix)
        return [whole, number] if len(padded) <= _MAX_SPELLING_DIGITS else [whole]

    def _identifier(self, token: str) -> str | None:
        if _ONLY_NUMBERS.fullmatch(token):
            return self._split(token)[0] if _is_identifying_number(token) else None
        if _DIGIT.search(token):
            if _QUANTITY.fullmatch(token):
                return None
            code = _code_within(token)
            # In IL-6-induced the code is IL-6; in XR-7000-Pro it is all of it.
            worded = code != token and token.replace(code, "").islower() and not code.islower()
            return self._split(code if worded else token)[0]
        return self._whole(token) if _is_program_name(token) else None

    def _split(self, token: str) -> list[str]:
        if token.isalpha():
            return self._word(token)
        if token.isdecimal():
            return [token]
        if token.isalnum():
            return self._letters_and_digits(token)
        if _NUMBER.fullmatch(token):
            return _number_terms(token)
        if _INITIALS.fullmatch(token):
            return [self._words.stem(token.replace(".", ""))]
        for joint in _JOINTS:
            if len(parts := joint.split(token)) > 1:
                return self._wholes(token) + [
                    term for part in parts if part for term in self._split(part)
                ]
        return self._letters_and_digits(token)

    def _wholes(self, token: str) -> list[str]:
        if _ONLY_NUMBERS.fullmatch(token):
            if len(digits := _digits_of(token)) >= _REGISTRY_DIGITS:
                return [digits]
            return ["-".join(_number_terms(number)[0] for number in _NUMBER.findall(token))]
        if _DIGIT.search(token):
            return [self._whole(code) for code in dict.fromkeys((token, _code_within(token)))]
        # Stemmed too, because that is what it becomes when typed as one lower-case word.
        joined = self._words.stem(_PUNCTUATION.sub("", token))
        return [self._whole(token), joined] if _is_program_name(token) else [joined]

    def _whole(self, token: str) -> str:
        if token.isalnum():
            return self._words.fold(token)
        if "." in token or "," in token:
            token = _NUMBER.sub(lambda number: _spelling(number[0]), token)
        return self._words.fold(_PUNCTUATION.sub("", token))

    def _word(self, word: str) -> list[str]:
        if word.islower() or word.isupper() or word.istitle():
            return list(self._words.terms(word))
        if _ACRONYM_PLURAL.fullmatch(word):
            return [self._words.stem(word[:-1])]
        humps = _HUMP.split(word)
        if len(humps) == 1:
            return list(self._words.terms(word))
        parts = [term for hump in humps for term in self._words.terms(hump)]
        return [self._words.fold(word), self._words.stem(word), *parts]

    def _letters_and_digits(self, token: str) -> list[str]:
        runs = _NUMBERS_AND_WORDS.findall(token)
        if len(runs) == 1:  # letters with combining marks
            return self._word(token)
        terms = [self._whole(token)]
        if len(runs) <= _MAX_RUNS:
            for run in runs:
                if run[0].isdecimal():
                    terms += _number_terms(run)
                elif len(run) > 1:
                    terms += self._word(run)
        return terms


def negative(token: str) -> str | None:
    """Return the term of a number after a minus sign; None for a range, a date or a code."""
    found = _NUMBER_AND_UNIT.fullmatch(token)
    if found and (found[1].isdecimal() or _AMOUNT.fullmatch(found[1])):
        return f"-{_number_terms(found[1])[0]}"
    return None


def _spelling(number: str) -> str:
    return _number_terms(number)[0] if number.count(",") <= 1 else number


def _code_within(token: str) -> str:
    """Return the code without the words hyphenated to it: PD-1 for anti-PD-1-based."""
    found = _CODE_IN_PHRASE.fullmatch(token) if "-" in token else None
    return found[1] if found else token


def _is_program_name(token: str) -> bool:
    """Tell snake, dotted and camel names from words, hyphenated words and initials."""
    if "_" in token or "@" in token:
        return True
    if "." in token:
        return not (_INITIALS.fullmatch(token) or _MISSING_SPACE.fullmatch(token))
    return "-" not in token and bool(_HUMP.search(token))


def _digits_of(text: str) -> str:
    """Return the digits alone."""
    return _NOT_DIGIT.sub("", text)


def _number_terms(number: str) -> list[str]:
    """Return the terms of digits with dots and commas between them, the whole number first."""
    if number.isdecimal():
        return [number]
    if amount := _AMOUNT.fullmatch(number):
        units, thousands, decimals = amount.groups()
        units = units.replace(thousands, "") if thousands else units
        if decimals is None or decimals == "00":  # R$ 1.500,00 is asked for as 1500
            return [units]
        return [f"{units}.{decimals}"]
    if "," in number:
        return [term for item in number.split(",") for term in _number_terms(item)]
    terms = [number, ".".join(number.split(".", 2)[:2])]  # 3.11 finds 3.11.7
    if len(digits := _digits_of(number)) >= _REGISTRY_DIGITS:
        terms.append(digits)
    return terms


def _is_identifying_number(number: str) -> bool:
    """Tell a registry, law or version number from an amount, a year, a date or a range."""
    if number.isdigit():
        return len(number) >= 6 and not number.endswith("000")
    if "," in number or _AMOUNT.fullmatch(number):
        return False
    return not _DATE_OR_RANGE.fullmatch(number)
