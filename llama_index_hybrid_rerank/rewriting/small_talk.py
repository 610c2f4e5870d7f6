"""Recognise what an LLM says around the thing it was asked for.

Layout catches most of it in any language. These phrases catch the rest in English, Portuguese,
Spanish, French and German.
"""

import re

_ASSENT = (
    r"(?:sure(?: thing)?|certainly|of course|absolutely|okay|ok|alright|great question"
    r"|claro(?: que sim)?|com certeza|certamente|certo|entendido|perfeito|ótima pergunta"
    r"|por supuesto|bien sûr|natürlich|gerne?)"
)
_OUR_WORK = (
    r"(?:queries|questions|rewrites|rephrasings|variations|versions|alternatives|passage"
    r"|consultas|perguntas|reformulações|variações|versões|alternativas|preguntas)"
)
_INTRODUCTION = (
    r"(?:here(?: are| is|['\u2019]s| you go)|below (?:are|is)|aqui (?:estão|está|vão|vai)"
    r"|seguem?(?: abaixo)? (?:as |a |\w+ )?" + _OUR_WORK + r"|aquí (?:tienes?|están?|hay)"
    r"|voici|hier (?:sind|ist))\b"
)
_FAREWELL = (
    r"(?:(?:i )?hope (?:this|that|these|it|they)|(?:please )?let me know|feel free"
    r"|would you like (?:me|more)|if you need (?:any|more|further)"
    r"|espero (?:que|ter)|(?:se|caso) (?:você )?(?:precis|quis|queir)\w+(?: de)? (?:mais|outr\w+)"
    r"|(?:é só )?me avis[ea]r?|(?:fico|estou) à disposição|posso ajudar (?:em|com) (?:algo|mais)"
    r"|j['\u2019]espère|ich hoffe"
    r"|(?:these|each of these|essas|estas) (?:\w+ )?" + _OUR_WORK + r")\b"
)
_REFUSAL = (
    r"(?:i(?:['\u2019]m| am) sorry|sorry,|i apologi[sz]e|as an ai"
    r"|i (?:cannot|can['\u2019]t|am unable to) (?:help|assist|answer|provide|fulfill?)"
    r"|desculpe[,.]|sinto muito|não (?:posso|consigo) (?:ajudar|responder)|lo siento)"
)

_SMALL_TALK = re.compile(
    rf"{_ASSENT}(?:[.!]|,?$)|(?:{_ASSENT}, )?(?:{_INTRODUCTION}|{_FAREWELL}|{_REFUSAL})"
    rf"|{_ASSENT}, (?:i['\u2019 ]|posso |vou )",
    re.IGNORECASE,
)
_OPENING = re.compile(
    rf"(?:{_ASSENT}(?:[.!]|,(?= {_INTRODUCTION}))\s*)?(?:{_INTRODUCTION}[^:\n]{{0,300}}:\s+)?",
    re.IGNORECASE,
)


def is_small_talk(line: str) -> bool:
    """Whether a line greets, introduces, refuses or signs off."""
    return _SMALL_TALK.match(line.lstrip("¡¿*_ ")) is not None


def without_opening(line: str) -> str:
    """What follows an opening such as "Sure! Here is a passage:" on the same line."""
    return _OPENING.sub("", line, count=1)
