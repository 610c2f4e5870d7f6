"""Finds the tokens in a chunk (text between spaces) and gives each its terms."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import regex

from llama_index_hybrid_rerank.analysis.characters import BREAK, SPACE, mark_line_breaks, normalize
from llama_index_hybrid_rerank.analysis.compounds import CompoundSplitter, negative
from llama_index_hybrid_rerank.analysis.ngrams import UNSPACED, ngram_ranges, ngrams
from llama_index_hybrid_rerank.analysis.phones import Phone, mark_phones, phones
from llama_index_hybrid_rerank.analysis.words import WordRules

# Longer than any real code (a SHA-512 in hexadecimal has 128 characters).
MAX_TOKEN_LENGTH = 160

_RUN = rf"[[\p{{L}}\p{{Nd}}]--[{UNSPACED}]][[\p{{L}}\p{{M}}\p{{Nd}}]--[{UNSPACED}]]*+"
_JOINT = r"[-.@]|_++|[/—](?=\d)|(?<=\d),(?=\d)|(?<=\d)°-"
# Possessive quantifiers throughout: no input makes the search go back.
_TOKEN = rf"""
      (?P<cnpj>\d\d\.[A-Z\d]{{3}}\.[A-Z\d]{{3}}/[A-Z][A-Z\d]{{3}}-\d\d(?!\w))
    | (?P<signed>\p{{Latin}}{{1,12}}+\+\+|[A-Za-z]\#(?!\p{{L}})|[A-Z]\+(?!\w))
    | (?P<dot>(?<![\p{{Latin}}\d_.)\]])\.(?=\p{{Latin}}{{2}}))?
      (?P<token>{_RUN}(?:(?:{_JOINT})(?![A-Za-z](?:\+\+|\#)){_RUN})*+)
      (?:'(?P<clitic>%s)(?![\p{{L}}\p{{M}}]))?
    | (?P<unspaced>[[{UNSPACED}]&&[\p{{L}}\p{{M}}\p{{Nl}}]]++)
"""
# What may follow an apostrophe without being a word. In l'eau and d'água, a word follows.
_CLITICS = {"en": "(?i:s|t|d|m|re|ve|ll)", "tr": r"\p{L}++"}
_IRREGULAR_NEGATIONS = {"won": "will", "can": "can", "shan": "shall", "ain": "is"}
_PORTUGUESE_PRONOUN = re.compile(r"(?i)(?<=[^\W\d]{2})-(?:se|me|te|lhes?|[ln][oa]s?)(?:-[aáã]o?)?$")
_ORDINAL_WITH_O = re.compile(r"(?<=^\d)o(?=$|-)|(?<=^\d\d)o(?=$|-)")
_LATIN_WORD = re.compile(r"[A-Za-zÀ-ÖØ-öø-ÿ][a-zß-öø-ÿ]{0,50}")
_ASCII_TOKEN = re.compile(r"[A-Za-z0-9]{1,30}+(?:[-._][A-Za-z0-9]{1,30}+){0,4}")
_PIECE = re.compile(r"[^-_.,/@]+")

_BREAK = re.compile(f"(?<=[-\u2010\u2011]){BREAK}")
# Up to this many breaks in a token, each is read both ways; beyond it, all are read alike.
_MAX_MIXED_BREAKS = 3
_SPACED_INITIAL = re.compile(r"\. (?=[A-Z]\.)(?<=\b[A-Z]\. )")
# S/A, R&D and S. A., but no part of a path or of mg/m/h.
_LETTERS = re.compile(rf"(?<![\w/&'])[^\W\d_](?:(?:[/&]|\.{SPACE})[^\W\d_]){{1,4}}(?![\w/&+#])")
_DASHED_NUMBER = re.compile(r"-(?<![^\W_]-)\W?\d")
# A minus sign opens its chunk or follows an operator. After anything else it is a hyphen.
_MINUS = regex.compile(
    r"""-\p{Sc}?(?=\d)(?<=(?:^|[(\[{=:<>≤≥~≈;,|]|(?<!\d)\p{Sc}|(?<!\+)/)["“«¿¡*'`_]*-\p{Sc}?)"""
)
_EIGHT_DIGITS = re.compile(r"\d(?:\W{0,25}+\d){7}")


def marked(text: str) -> str:
    """Hide the white space that is inside a token, so that none is cut. Every offset stays."""
    return _SPACED_INITIAL.sub(f".{SPACE}", mark_phones(mark_line_breaks(text)))


class Token(NamedTuple):
    """A word, a compound or a `run` of unspaced script, with its range once normalised."""

    terms: Sequence[str]
    start: int
    end: int
    text: str = ""
    is_symbol: bool = False  # C++, .NET: the first term is an identifier as it stands
    run: str = ""
    identifiers: tuple[str, ...] = ()  # of a phone number, which has no `text`

    def ranges(self) -> list[tuple[int, int]]:
        """Return the range of each term."""
        if self.run:
            return [
                (self.start + first, self.start + last) for first, last in ngram_ranges(self.run)
            ]
        return [(self.start, self.end)] * len(self.terms)


class Scanner:
    """The default tokenizer."""

    def __init__(self, language: str, words: WordRules) -> None:
        self._portuguese = language == "pt"
        self._words = words
        self._compounds = CompoundSplitter(words)
        clitics = _CLITICS.get(language, "[sS]")
        self._pattern = regex.compile(_TOKEN % clitics, regex.VERBOSE | regex.V1)

    def simple_terms(self, chunk: str) -> tuple[str, ...] | None:
        """Return the terms of a chunk that is plainly one token, as most are; otherwise None."""
        if _LATIN_WORD.fullmatch(chunk):
            terms = self._words.terms(chunk)
        elif _ASCII_TOKEN.fullmatch(chunk) and not _is_phone(chunk):
            terms = self._compounds.terms(self._trimmed(chunk))
        else:
            return None
        return terms if terms or not chunk.isupper() else None

    def tokens(self, chunk: str) -> list[Token]:
        """Return the tokens of a chunk; a stop word is a token with no terms."""
        text = normalize(chunk)
        tokens = list(self._tokens(text))
        if BREAK in chunk:
            tokens = self._with_words_mended(tokens, chunk, text)
        if "-" in text and _DASHED_NUMBER.search(text):
            tokens = _with_signs(tokens, text)
        if "/" in text or "&" in text or SPACE in text:
            tokens = self._with_abbreviations(tokens, text)
        if _EIGHT_DIGITS.search(text):
            tokens = self._with_phones(tokens, text)
        return tokens

    def identifiers(self, token: Token) -> Sequence[str]:
        """Return the terms of the whole token, if it is an identifier."""
        if token.is_symbol:
            return token.terms[:1]
        if token.text and token.terms:
            return self._compounds.identifiers(token.text)
        return token.identifiers

    def _tokens(self, normalized: str) -> Iterator[Token]:
        for found in self._pattern.finditer(normalized):
            kind, text, (start, end) = found.lastgroup, found[0], found.span()
            if kind == "unspaced":
                yield Token(ngrams(text), start, end, run=text)
            elif kind == "signed":
                name = text.rstrip("+#")
                stem = self._words.terms(name) if len(name) > 1 else ()  # C++ is not C
                yield Token((text.lower(), *stem), start, end, text, is_symbol=True)
            elif kind == "cnpj":
                whole = "".join(_PIECE.findall(text)).lower()
                yield Token((whole,), start, end, text, is_symbol=True)
            else:
                yield from self._worded(found)

    def _with_words_mended(self, tokens: list[Token], chunk: str, text: str) -> list[Token]:
        """Add the terms that a token has if a hyphen at a line's end is not its own.

        Nothing tells guarda-chuva from indeni-zação, nor aplica-se from análi-se.
        """
        hyphens, length = set(), 0
        for piece in _BREAK.split(chunk)[:-1]:
            length += len(normalize(piece))
            if text[length - 2 : length - 1].isalpha() and text[length : length + 1].isalpha():
                hyphens.add(length - 1)
        mended = []
        for token in tokens:
            breaks = [at for at in range(token.start, token.end) if at in hyphens]
            terms = list(token.terms)
            for reading in _readings(text, token, breaks):
                terms += [term for other in self._tokens(reading) for term in other.terms]
            mended.append(token._replace(terms=tuple(dict.fromkeys(terms))) if breaks else token)
        return mended

    def _with_abbreviations(self, tokens: list[Token], text: str) -> list[Token]:
        """Add the term of SA to the letters of S/A, twice, so that it outweighs one of them."""
        wholes = []
        for found in _LETTERS.finditer(text):
            letters = "".join(filter(str.isalpha, found[0]))
            # o/a and y/o are words, as are Han characters.
            are_words = letters.islower() and all(map(self._words.is_stop, letters))
            if letters.lower() != letters.upper() and not are_words:
                wholes.append(Token((self._words.stem(letters),) * 2, *found.span()))
        return _in_order(wholes + tokens)

    def _with_phones(self, tokens: list[Token], text: str) -> list[Token]:
        groups: dict[Phone, list[Token]] = {phone: [] for phone in phones(text)}
        owners = {at: phone for phone in groups for at in range(phone.start, phone.end)}
        found: list[Token] = []
        for token in tokens:
            phone = owners.get(token.start)
            (groups[phone] if phone and token.end <= phone.end else found).append(token)
        for phone, parts in groups.items():
            found += self._phone_tokens(phone, parts) if parts else ()
        return _in_order(found)

    def _phone_tokens(self, phone: Phone, groups: list[Token]) -> list[Token]:
        held = [term for group in groups for term in group.terms]
        if not phone.is_likely:
            whole = Token((phone.written,), phone.start, phone.end)
            return groups if phone.written in held else [whole, *groups]
        parts = dict.fromkeys([phone.written, *phone.others, *held])
        parts.pop(phone.national, None)
        # Typed in one run, the number has no groups to match, so the whole must outweigh them.
        terms = (*[phone.national] * max(len(parts), 1), *parts)
        identifiers = [phone.national, phone.written]
        if not phone.is_certain:
            identifiers += [term for group in groups for term in self.identifiers(group)]
        return [Token(terms, phone.start, phone.end, identifiers=tuple(identifiers))]

    def _worded(self, found: "regex.Match[str]") -> Iterator[Token]:
        text = found["token"].replace("°", "").replace("—", "-")
        start, end = found.span("token")
        if len(text) > MAX_TOKEN_LENGTH:
            yield from self._oversized(found["token"].replace("°", "-").replace("—", "-"), start)
        elif found["clitic"] in ("t", "T") and text[-1] in "nN":
            verb = _IRREGULAR_NEGATIONS.get(text.lower(), text[:-1])
            yield Token(self._words.terms(verb) + self._words.terms("not"), start, found.end())
        elif found["dot"]:
            terms = self._compounds.terms(text)
            yield Token((f".{self._words.fold(text)}", *terms), start - 1, end, text, True)
        else:
            text = self._trimmed(text)
            yield Token(self._compounds.terms(text), start, end, text)

    def _trimmed(self, text: str) -> str:
        if self._portuguese and not text.isalpha():
            return _ORDINAL_WITH_O.sub("", _PORTUGUESE_PRONOUN.sub("", text))
        return text

    def _oversized(self, text: str, offset: int) -> Iterator[Token]:
        """Index a blob by its pieces, and a piece that is itself a blob by a short digest."""
        for piece in _PIECE.finditer(text):
            if len(piece[0]) > MAX_TOKEN_LENGTH:
                digest = hashlib.blake2b(piece[0].casefold().encode(), digest_size=16)
                terms: tuple[str, ...] = (digest.hexdigest(),)
            else:
                terms = self._compounds.terms(piece[0])
            yield Token(terms, offset + piece.start(), offset + piece.end())


def _readings(text: str, token: Token, breaks: list[int]) -> Iterator[str]:
    """Yield the token's text without one or more of the hyphens at `breaks`."""
    if not breaks:
        return
    starts, ends = [token.start, *(at + 1 for at in breaks)], [*breaks, token.end]
    first, *rest = (text[start:end] for start, end in zip(starts, ends, strict=True))
    if len(rest) > _MAX_MIXED_BREAKS:
        yield first + "".join(rest)
        return
    for pieces in product(*((piece, f"-{piece}") for piece in rest)):
        if (reading := first + "".join(pieces)) != text[token.start : token.end]:
            yield reading


def _with_signs(tokens: list[Token], text: str) -> list[Token]:
    """Add -18 before 18, which stays, so that a question without the sign finds it too."""
    signs = {found.end(): found.start() for found in _MINUS.finditer(text)}
    if not signs:
        return tokens
    signed = [
        Token((term,), signs[token.start], token.end)
        for token in tokens
        if token.start in signs and (term := negative(token.text))
    ]
    return _in_order(signed + tokens)


def _is_phone(token: str) -> bool:
    return token[0].isdigit() and bool(_EIGHT_DIGITS.match(token)) and any(phones(token))


def _in_order(tokens: list[Token]) -> list[Token]:
    return sorted(tokens, key=attrgetter("start"))
