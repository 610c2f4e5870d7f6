"""Where sentences end, in Portuguese and English above all."""

import re
import unicodedata

# These are no ordinary word in either language, so they hold in documents that mix the two.
_ABBREVIATIONS = """
    art arts inc incs al cap caps tít pág págs pag pp fl fls séc vol vols núm nº n.º dec proc
    sr sra srs sras srta dr dra drs dras prof profa profª profs exmo exma ilmo ilma eng engº
    adv av pça rod apto dep depto sen gov gen cel ten sgt pe sto sta cia ltda tel obs cf aprox
    máx mín cód ref resp op cit ed v
    exa exas exmos exmas ilmos ilmas parág súm compl cláus qtd qtde sr(a) dr(a) prof(a)
    mr mrs messrs jr st mt rev hon capt lt col corp ltd dept univ ave blvd approx vs viz
    fig figs eq eqs ch sect subsec
"""
# These are also words, or often close a sentence: they are abbreviations only before a number.
_BEFORE_A_NUMBER = """
    p n f c no nos num nr sec tab min max est ca ext ver doc docs apt
    jan feb fev mar apr abr mai jun jul aug ago sep sept set oct out nov dez
"""
_BY_LANGUAGE = {"pt": "ex des rel min par res port seg", "en": "ms rep co para"}

_SHARED = frozenset(_ABBREVIATIONS.split())
_NUMBERED = frozenset(_BEFORE_A_NUMBER.split())
_KNOWN = {code: _SHARED | frozenset(words.split()) for code, words in _BY_LANGUAGE.items()}

# It opens with one set of characters, to which the search can skip many times as fast.
_CANDIDATE = re.compile(
    r"""[.!?…؟।。！？;:\n] (?:
      (?<=[.!?…؟।]) (?<![.!?…]{2}) (?P<more>[.!?…]*+) ["'”’»)\]*_]*+ (?=\s++(?P<next>\S))
    | (?<=[。！？]) [。！？]*+ [”’」』）]*+
    | (?<=[;:]) (?=[^\S\n]*+\n\s*+(?:[IVXLC]+\s[-–—]|§|\w{1,3}\)\s))  # a statute's next item
    | (?<=\n) (?=[^\S\n]*+(?:\n|[-*•|]\s|\d{1,3}[.)]\s))  # a blank line, a list item or a row
    )""",
    re.VERBOSE,
)
_DOTTED = re.compile(r"(?:[^\W\d_ºª]{1,2}\.)+[^\W\d_]{1,2}")
# What opens an item, such as "2.1." or "Art. 61.", is no sentence of its own.
_LABEL = re.compile(
    r"(?:\n[\s*_#>]*(?:(?:Art\.?|Artigo|Article|Section|§)\s*)?[\dIVX][\d.IVX]*[º°o]?(?:-[A-Z])?"
    r"|\n\s*[a-z]"
    r"|Par[aá]grafo [uú]nico|(?:Art\.|§) \d+[º°]?)\Z"
)
_LOOK_BACK = 32


def sentence_ends(text: str, start: int, end: int, language: str) -> list[int]:
    """Offsets just past each sentence of ``text[start:end]`` but the last, in order."""
    abbreviations = _KNOWN.get(language, _SHARED)
    ends: list[int] = []
    searched_to = start
    for match in _CANDIDATE.finditer(text, start, end):
        if match["next"] and not _ends_sentence(text, match, abbreviations):
            continue
        sentence = text[searched_to : match.end()].rstrip()
        if sentence:
            ends.append(searched_to + len(sentence))
        searched_to = match.end()
    return [offset for offset in ends if offset < end]


def _ends_sentence(text: str, match: re.Match[str], abbreviations: frozenset[str]) -> bool:
    if match["next"].islower():
        return False
    if match["more"] or match[0][0] != ".":
        return True
    stop = match.start()
    before = text[stop - _LOOK_BACK : stop] if stop >= _LOOK_BACK else "\n" + text[:stop]
    if not (before[-1].isalnum() or before.endswith("(a)")):
        return True
    word = unicodedata.normalize("NFC", before).split()[-1].lstrip("([\"'“‘«*_")
    if len(word) == 1 and word.isupper():  # an initial
        return False
    word = word.lower()
    if word in abbreviations or (word in _NUMBERED and match["next"].isdigit()):
        return False
    return not (_DOTTED.fullmatch(word) or _LABEL.search(before))
