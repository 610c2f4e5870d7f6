"""The languages we know, and the many ways people name them."""

import re

from llama_index_hybrid_rerank.analysis.characters import strip_accents
from llama_index_hybrid_rerank.errors import ConfigurationError

# The first name is the English one, which is also what Snowball calls its stemmer.
_NAMES = {
    "ar": "arabic ara العربية",
    "ca": "catalan cat català",
    "cs": "czech ces cze čeština",
    "da": "danish dan dansk",
    "de": "german deu ger deutsch alemão",
    "el": "greek ell gre ελληνικά",
    "en": "english eng inglês",
    "eo": "esperanto epo",
    "es": "spanish spa español espanhol castellano",
    "et": "estonian est eesti",
    "eu": "basque eus baq euskara",
    "fa": "persian fas per farsi فارسی",
    "fi": "finnish fin suomi",
    "fr": "french fra fre français francês",
    "ga": "irish gle gaeilge",
    "hi": "hindi hin हिन्दी हिंदी",
    "hu": "hungarian hun magyar",
    "hy": "armenian hye arm հայերեն",
    "id": "indonesian ind indonesia",
    "it": "italian ita italiano",
    "ja": "japanese jpn 日本語",
    "ko": "korean kor 한국어",
    "lt": "lithuanian lit lietuvių",
    "ne": "nepali nep नेपाली",
    "nl": "dutch nld dut nederlands",
    "no": "norwegian nor nb nn nob nno norsk",
    "pl": "polish pol polski",
    "pt": "portuguese por português brazilian ptbr",
    "ro": "romanian ron rum română",
    "ru": "russian rus русский",
    "sr": "serbian srp srpski српски",
    "st": "sesotho sot",
    "sv": "swedish swe svenska",
    "ta": "tamil tam தமிழ்",
    "th": "thai tha ไทย",
    "tr": "turkish tur türkçe",
    "yi": "yiddish yid ייִדיש",
    "zh": "chinese zho chi mandarin 中文",
    "und": "undetermined",
}
_CODES = {
    strip_accents(name.casefold()): code
    for code, names in _NAMES.items()
    for name in (code, *names.split())
}
LANGUAGES = tuple(_NAMES)
AUTO = "auto"  # in place of a language, where there is text to detect it from

# Where people leave accents out when they type. Elsewhere (Swedish å, Turkish ş) a marked
# letter is another letter.
ACCENTS_OPTIONAL = frozenset(
    {"ca", "de", "el", "en", "es", "eu", "fr", "ga", "id", "it", "nl", "pt", "ro", "und"}
    | {"ja", "ko", "th", "zh"}
)


def resolve_language(language: str) -> str:
    """Return the ISO 639-1 code for a code, locale or name: "pt_BR" and "Portuguese" give "pt".

    "und" stands for any other language: no stemmer and no stop words.
    """
    if language == AUTO:
        raise ConfigurationError(
            'language="auto" needs text to look at, so it is for hybrid_query_engine and the '
            'retrievers. Here, name the language, as in language="pt".'
        )
    if isinstance(language, str):
        name = re.split(r"[-_.@( ]", language.strip(), maxsplit=1)[0]
        if code := _CODES.get(strip_accents(name.casefold())):
            return code
    raise ConfigurationError(
        f"Unknown language {language!r}. Use one of {', '.join(LANGUAGES[:-1])}, "
        "or 'und' for no stemmer and no stop words."
    )


def check_same_language(language: str | None, held: str | None, holder: str) -> None:
    """Refuse a `language=` that differs from the code that `holder` already has."""
    if language is None or held is None or AUTO in (language, held):
        return
    if resolve_language(language) != held:
        raise ConfigurationError(
            f"language={language!r} contradicts {holder}, whose language is {held!r}"
        )


def english_name(code: str) -> str:
    """Return the lower-case English name of a resolved code."""
    return _NAMES[code].split()[0]
