"""Phone numbers, which are written in groups, with or without a country code, or in one run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from llama_index_hybrid_rerank.analysis.characters import BREAK, SPACE

_BLANKS = f" \u00a0\u2009\u202f{SPACE}"
_DASHES = r"\-\u2010-\u2013"
_APART = rf"(?:[{_BLANKS}]?[{_DASHES}][{_BLANKS}{BREAK}]{{0,20}}+|[{_BLANKS}]{{1,2}}|\r?\n)"
_GAP = rf"(?:{_APART}|\.)"
_YEAR = r"(?:19|20)\d\d"
# Shapes, and not any run of groups, so that a number before or after is not taken in. Every
# quantifier is bounded.
_PHONE = re.compile(
    rf"""
    (?=[+(\d]) (?<![\w+]) (?<!\d[-.,])
    (?:
        \+[1-9]\d{{9,14}}
      | (?P<country>
            (?:\+[{_BLANKS}]?|00)[1-9]\d{{0,2}}(?:\){_GAP}?|{_GAP}|(?=\())(?:\(0\){_GAP}?)?
          | (?:55|1){_GAP}(?!0)
        )?
        (?:\(?\d{{2,5}}\){_GAP}?|(?:0[1-9]\d{{0,3}}|[1-9]\d{{1,2}}|1[389]00){_GAP})  # the area
        (?:
            (?:9{_GAP})?\d{{3,5}}{_GAP}\d{{4}}
          | (?<!\.)\d{{6,9}}
          | (?:\d{{3}}{_APART}\d{{3}}|\d\d(?:{_APART}\d\d){{3}}|\d{{3}}(?:{_APART}\d\d){{2}})
            (?!{_GAP}\d{{3}})
        )
      | \+[1-9]\d{{0,8}}+(?:\)?{_GAP}?\(?\d{{1,10}}+){{0,6}}
      | (?!{_YEAR}{_APART}{_YEAR})9?[2-9]\d{{3}}[{_BLANKS}]\d{{4}}(?!{_GAP}\d{{3}})  # no area
    )
    (?!\w|[-.,:]\d)
    """,
    re.VERBOSE,
)
_DIGITS = range(8, 16)
_DIGITS_ABROAD = range(10, 18)
_GROUP = re.compile(r"\d+")
# No country code is the start of another.
_COUNTRY = re.compile(r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3}")
# In one run only Brazil's numbers can be told from other identifiers.
_BRAZILIAN = re.compile(r"55([1-9]{2}(9\d{8}|[2-5]\d{7}))|[1-9]{2}(9\d{8})")
_WITHOUT_TRUNK_ZERO = ("1", "55")

# Searching a text's shape for eight digits in a row costs far less than searching it for _PHONE.
_SHAPES = bytes.maketrans(b"123456789().\xa0\n\r?", b"000000000---    ")
_DIGITS_IN_A_ROW = re.compile(rb"0(?=[-0 ]{7})(?:[- ]*+0){7,}+")
_SPACES = re.compile(r"\s")
# Nothing marks these as a phone number, as a leading zero or the groups of 11 98765 4321 would.
_BARE_NUMBERS = re.compile(r"(?!0|\d\d\s9\d{4}\s)[\d\s.]+")
_TWO_YEARS = re.compile(rf"\d+\W+{_YEAR}\W+{_YEAR}")


class Phone(NamedTuple):
    """A number's range, and the runs of digits that it may be asked for as."""

    start: int
    end: int
    national: str
    written: str
    others: tuple[str, ...]
    is_likely: bool  # 100 200 300 may as well be an amount
    is_certain: bool  # in 10 12345-6789, the 10 may belong to the words before


def mark_phones(text: str) -> str:
    """Put `SPACE` for the spaces inside each phone number, so that it stays one chunk."""
    pieces: list[str] = []
    done = 0
    for row in _DIGITS_IN_A_ROW.finditer(text.encode("latin-1", "replace").translate(_SHAPES)):
        if b" " not in row[0]:
            continue
        for found in _PHONE.finditer(text, max(row.start() - 2, done), row.end() + 2):
            if _phone(found) and not _is_in_a_table(found):
                pieces += text[done : found.start()], _SPACES.sub(SPACE, found[0])
                done = found.end()
    return "".join([*pieces, text[done:]]) if pieces else text


def phones(chunk: str) -> Iterator[Phone]:
    """Yield the numbers that are written in groups or with a plus sign."""
    return filter(None, map(_phone, _PHONE.finditer(chunk)))


def shorter_forms(digits: str) -> tuple[str, ...]:
    """Return a number typed in one run without its country code, and without its area too."""
    found = _BRAZILIAN.fullmatch(digits)
    return tuple(filter(None, found.groups())) if found else ()


def _is_in_a_table(found: re.Match[str]) -> bool:
    text, (start, end) = found.string, found.span()
    neighbours = text[max(start - 3, 0) : start].rstrip()[-1:] + text[end : end + 3].lstrip()[:1]
    return bool(_GROUP.search(neighbours) and _BARE_NUMBERS.fullmatch(found[0]))


def _phone(found: re.Match[str]) -> Phone | None:
    text = found[0]
    groups = _GROUP.findall(text.replace("(0)", " "))
    written = "".join(groups)
    abroad = bool(found["country"]) or text[0] == "+"
    if len(written) not in (_DIGITS_ABROAD if abroad else _DIGITS):
        return None
    national, others = written, []
    if abroad and (country := _COUNTRY.match(written, 2 * written.startswith("00"))):
        national = written[country.end() :].removeprefix("0")
        if country[0] not in _WITHOUT_TRUNK_ZERO:
            others.append(f"0{national}")
    elif written[0] == "0":
        others.append(written[1:])
        if len(groups[0]) == 3 and _BRAZILIAN.fullmatch(f"55{written[1:]}"):
            national = written[1:]
    if len(groups) > 2 and len(groups[-1]) == 4:
        local = "".join(groups[-3:] if groups[-3] == "9" else groups[-2:])
        others += [local] if len(local) in _DIGITS else []
    others += shorter_forms(national)
    is_certain = text[0] == "+" or ")" in text
    is_likely = is_certain or (text[0] == "0" and set(map(len, groups)) != {3})
    is_likely = is_likely or (len(groups[-1]) >= 4 and not _TWO_YEARS.fullmatch(text))
    return Phone(*found.span(), national, written, tuple(others), is_likely, is_certain)
