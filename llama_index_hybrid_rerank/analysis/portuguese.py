"""Prepare a Portuguese word for Snowball, so that neither accents nor number change its stem.

Snowball's suffixes are spelled with accents and it knows no irregular plural: it keeps apart
informação and informacao, and rescisão and rescisões. So we start from the word without accents,
make it singular, and put back only the accents that Snowball looks for.
"""

# In these lists of endings, ^ is the start of the word.
# Adjectives in unstressed -il, whose plural in -eis looks like that of -el.
_UNSTRESSED_IL = """fac dific ut foss fert text rept projet hab contab deb frag ^ag volat portat
    versat vibrat retrat contrat erect eret tat tact ester doc miss duct imob ignob verosim
    verossim infert pens"""
# Words in stressed -il, whose plural in -is looks like that of -i (táxis, júris).
_STRESSED_IL = """civ fuz barr perf infant mercant estudant juven ^can ^fun quadr ^sut ^gent ^serv
    ^vir ^ard ^cant ^ref ^host ^sen febr fabr ^vin ^pern ^cov ^grad peitor pastor puer imbec esmer
    ^abr varon primaver ^t ^v ^x ^red ^gat"""
# Nouns and adjectives that end like a verb's first person plural.
_NOUN_IN_MO = """xi mini ulti oti presti sci ^deci legiti mariti ^inti ssi esi oni ^pri ^seti ^ani
    ^mi dizi extre supre ^re ^ter enfer ^ra ^balsa ^dina logra"""


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Without accents, the conditional deixaria ends like tributária. Verbs are too many to list, so
# these are the nouns and adjectives. One that is missing still has one term for both genders, but
# shares it with its root.
_BEFORE_ARIO_OR_ARIA = _words(
    """advers aeroportu agr agropecu alfandeg alfaiat anivers arbitr arrendat artilh banc benefici
    bibliotec bin can carcer carpint carroc cartor caval cen censit centen cervej cession churrasc
    comerci comiss comunit concession confeit consignat contr copropriet dent deposit destinat di
    discricion donat drog empres enferm engenh er escritur estagi estatut et extraordin f fazend
    ferrovi fiduci funcion fundi funer heredit hil hipotec honor hor humanit igualit imobili
    intermedi involunt judici legat lend liter livr locat m majorit mandat maquin marcen mercen
    milion miner minorit mission mobili monet mutu necess not oper orcament ordin ov pad papel
    parit partid pecu pecuni penitenci perfum permission pirat pizz planet plen port portu prec
    presidi previdenci prim priorit propriet publicit reacion revolucion rodovi sanit sapat secret
    secund securit sedent serralh serventu signat societ solid solit subsidi sum tarif temer tempor
    terci testament tesour totalit tribut unit universit urin usu usufrutu utilit v veterin vi vig
    volunt"""
)
# These have no feminine, so comentaria is the verb.
_BEFORE_ARIO_ALONE = _words(
    """anu aqu arm berc calend coment dicion document formul gloss invent itiner notici numer
    prontu question receitu ros sal santu semin vestu vocabul"""
)
# Without its tilde, the feminine in -ã looks like any word in -a.
_FEMININE_OF_AO = _words(
    """afega aldea alema ancia anfitria artesa bicampea campea catala charlata cidada concidada
    cortesa crista ermita escriva guardia irma orfa tabelia tecela tetracampea tricampea"""
)

_Rule = tuple[tuple[str, ...], int, str]


def _rules(*rules: tuple[str, str, str]) -> dict[str, list[_Rule]]:
    """File each rule (what may come before, the ending, its singular) by its last two letters."""
    filed: dict[str, list[_Rule]] = {}
    for befores, ending, replacement in rules:
        endings = [before + ending for before in befores.split() or [""]]
        for last in {each[-2:] for each in endings}:
            fitting = tuple(each for each in endings if each.endswith(last))
            filed.setdefault(last, []).append((fitting, len(ending), replacement))
    return filed


_SINGULAR_IN_S = """^mais ^demais ^jamais ^cais ^seis ^dois ^depois ^apos ^atras ^tres ^mes ^gas
    ^deus ^vies"""
# The first rule that matches is the only one applied. If none does, the s goes.
_PLURALS = _rules(
    (_SINGULAR_IN_S, "", ""),
    (_SINGULAR_IN_S, "es", ""),
    ("^pai", "s", ""),  # without its accent, país is the plural of pai
    ("^pai", "ses", ""),
    (
        "^mae ^mamae ^papai ^samurai ^lei ^rei ^joquei ^ponei ^volei ^boi ^heroi ^oboe ^aloe",
        "s",
        "",
    ),
    ("^mal ^consul", "es", ""),
    ("", "oes", "ao"),
    ("", "aes", "ao"),
    (_UNSTRESSED_IL, "eis", "il"),
    (_STRESSED_IL, "is", "il"),
    ("gui qui", "s", ""),
    ("a e o u", "is", "l"),
    ("^hifen ^polen ^abdomen ^germen ^liquen ^ion ^token ^login ^plugin ^van tron oton", "s", ""),
    ("", "ns", "m"),
    ("hectare ware caractere jacare", "s", ""),
    ("ar er ir or ur az ez iz oz uz", "es", ""),
    (_NOUN_IN_MO, "mos", "mo"),
    ("amos emos imos armos ermos irmos ss", "", ""),
)
_ACCENTED_ENDINGS = {
    "carater": "caractere",
    "cao": "ção",
    "ao": "ão",
    "avel": "ável",
    "ivel": "ível",
    "encia": "ência",
    "ancia": "ância",
    "anca": "ança",
    "avamos": "ávamos",
    "iamos": "íamos",
    "assemos": "ássemos",
    "essemos": "êssemos",
    "issemos": "íssemos",
    "oria": "ório",
    "orio": "ório",
}
# By their last two letters, the longest first.
_ENDINGS = {
    last[-2:]: sorted(
        (ending for ending in _ACCENTED_ENDINGS if ending.endswith(last[-2:])),
        key=len,
        reverse=True,
    )
    for last in _ACCENTED_ENDINGS
}


def singular(word: str) -> str:
    """Return one form for the singular and the plural of a word that has no accents."""
    if word[-1:] != "s":
        # hipótese must meet hipóteses, which is cut like ingleses.
        return word[:-2] if word[-3:] == "ese" and len(word) > 5 else word
    anchored = f"^{word}"
    for endings, length, replacement in _PLURALS.get(word[-2:], ()):
        if anchored.endswith(endings):
            return word[: len(word) - length] + replacement
    if word.endswith("eses") and len(word) > 6:  # ingleses meets inglês, which loses its s
        return word[:-3]
    return word[:-1] if len(word) > 2 else word


def prepare(word: str) -> str:
    """Turn a lower-case word that has no accents into the form that Snowball stems best."""
    word = singular(word)
    if word in _FEMININE_OF_AO:
        return f"{word[:-1]}ão"
    if word[-4:] in ("aria", "ario"):
        root = word[:-4]
        is_noun = root in _BEFORE_ARIO_OR_ARIA or (word[-1] == "o" and root in _BEFORE_ARIO_ALONE)
        return f"{root}ário" if is_noun or not root else f"{root}ar"
    for ending in _ENDINGS.get(word[-2:], ()):
        if word.endswith(ending) and word != "nao":  # as "não" it would be cut to "na"
            return word[: -len(ending)] + _ACCENTED_ENDINGS[ending]
    return word
