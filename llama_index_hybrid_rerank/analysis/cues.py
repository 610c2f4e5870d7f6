"""The words by which a question shows that it leans on an earlier one.

They are English, Portuguese and some Spanish. A question without them is searched with less of the
conversation, and never with less of itself.
"""

import re

from llama_index_hybrid_rerank.analysis.characters import strip_accents


def _listed(words: str) -> frozenset[str]:
    return frozenset(strip_accents(words).split())


_TALK = _listed(
    "again ahead also can clarify continue detail details elaborate else example examples expand "
    "explain further give go good great hello hi know like mean more ok okay please really right "
    "say summarize sure tell thank thanks understand want yes "
    "bom boa certeza certo continue dar dá dê detalhe detalhes detalhar dia diga dizer entendi "
    "exemplo exemplos explica explicar explique fala falar fale favor mais melhor novo obrigada "
    "obrigado oi olá pode poderia quer quero resuma resumir saber sim "
    "dime ejemplo gracias hola más mejor puedes"
)
_ASPECTS = _listed(
    "allowed amount approves cause cost costs days deadline exception exceptions expire expires "
    "fee fix happens limit long many much need next often pays price reason required requirements "
    "responsible rule rules solve steps take takes time work works "
    "acontece aprova causa corrigir corrijo custa custo demora depois deve devo dias dura exceção "
    "exceções faço fazer funciona horário leva limite motivo paga permitido posso prazo prazos "
    "precisa preciso preço quantas quanto quantos regra regras requisitos resolver resolvo "
    "responsável solução tempo tenho validade valor vence vezes "
    "cuesta cuánto cuántos plazo precio"
)
_PRONOUN = re.compile(
    r"\b(?:it|its|they|them|their|he|she|his|her|this|these|those|that\W*$"
    r"|[dn]?el[ae]s?|[dn]?isso|[dn]?ess[ae]s?|eso|esto|ello)(?!\w)",
    re.IGNORECASE,
)
# Not those that come before a noun, or that stand for nothing, as in "is it safe to".
_STAND_IN = re.compile(
    r"\b(?:it(?!(?:\W\w+){1,2} (?:to|that)\b)|they|them|he|she|th(?:is|at|ese|ose)\W*$"
    r"|[dn]?el[ae]s?|[dn]?isso|eso|esto|ello)(?!\w)",
    re.IGNORECASE,
)
_LINK = re.compile(r"\W*(?:and|but|so|then|what about|how about|e|mas|então|y|pero)[\s,]", re.I)


def is_talk(word: str) -> bool:
    """Whether it belongs to the talking, and not to what is talked about."""
    return strip_accents(word.lower()) in _TALK


def is_aspect(word: str) -> bool:
    """Whether it can be asked of any subject, as a deadline or a price can."""
    return strip_accents(word.lower()) in _ASPECTS


def is_name(text: str, start: int) -> bool:
    """Whether a capital in mid-sentence marks the word, as in "What is Go?" or "E o SIM?"."""
    return text[start].isupper() and text[:start].rstrip()[-1:].islower()


def has_pronoun(question: str) -> bool:
    """In capitals it is a name, as IT is."""
    return any(not found.isupper() for found in _PRONOUN.findall(question))


def stands_for_a_subject(question: str) -> bool:
    """Whether it has a pronoun in the place of what it is about."""
    return any(not found.isupper() for found in _STAND_IN.findall(question))


def opens_with_link(question: str) -> bool:
    return bool(_LINK.match(question))
