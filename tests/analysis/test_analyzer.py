import copy
import json
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import Stemmer
from hypothesis import given, settings
from hypothesis import strategies as st

from llama_index_hybrid_rerank.analysis import Analyzer, memo
from llama_index_hybrid_rerank.analysis.analyzer import RULES_VERSION
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError

ANALYZERS = {language: Analyzer(language) for language in ("en", "pt", "tr", "ar", "zh")}
english, portuguese = ANALYZERS["en"], ANALYZERS["pt"]

PIECES = [
    *"aAnotséÉİß15 \n.,-_/@'+#º°—()检한ก²ﬁ\u0301\u00ad\ud800",
    "IT",
    "DE",
    "000",
    "NET",
    "-se",
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join) | st.text()


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (unicodedata.normalize("NFD", "férias"), "férias"),
        ("ﬁscal", "fiscal"),
        ("res\u00adcisão", "rescisão"),
        ("\ufeffres\u200bcisão", "rescisão"),
        ("ＺＸ－４５０Ｂ", "ZX-450B"),
        ("multa\u00a0grave", "multa grave"),
        ("“multa”—grave…", "multa grave"),
        ("**multa** _grave_", "multa grave"),
        ("Acme™ 50 m²", "Acme 50 m2"),
    ],
)
def test_unicode_forms_give_the_plain_terms(written, plain):
    assert portuguese(written) == portuguese(plain) != []


@pytest.mark.parametrize("text", ["", " \n", "the of and it", "?!… --", "WHAT IS IT"])
def test_nothing_to_search_for(text):
    assert english(text) == []


@pytest.mark.parametrize(
    ("analyzer", "text", "expected"),
    [
        (english, "Ask the IT department if it works", ["ask", "it", "depart", "work"]),
        (english, "IT", ["it"]),
        (english, "IT SUPPORT", ["it", "support"]),
        (english, "the WHO's report", ["who", "report"]),
        (english, "THE CAT AND THE DOG", ["cat", "dog"]),
        (english, "A lack of vitamin A.", ["lack", "vitamin", "a"]),
        (english, "Can I drive?", ["can", "drive"]),
        (english, "type I error", ["type", "i", "error"]),
        (portuguese, "pagar o DAS mensal", ["pag", "das", "mensal"]),
        (portuguese, "DOS PRAZOS E DAS MULTAS", ["praz", "mult"]),
    ],
)
def test_a_stop_word_in_capitals_is_kept_when_it_is_a_name(analyzer, text, expected):
    assert analyzer(text) == expected


def test_possessives_and_contractions():
    assert english("The driver’s and drivers' trucks") == english("driver driver truck")
    assert english("doesn't can't won't") == english("not can not will not")


@settings(max_examples=400)
@given(st.sampled_from(list(ANALYZERS.values())), texts)
def test_terms_spans_and_identifiers_agree(analyzer, text):
    terms, spans = analyzer(text), analyzer.spans(text)
    assert [span.term for span in spans] == terms
    assert all(0 <= span.start < span.end <= len(text) for span in spans)
    assert set(analyzer.identifiers(text)) <= set(terms)
    assert all(term.encode() and len(term.split()) == 1 for term in terms)


def test_spans_point_into_the_text_as_given():
    text = "(ﬁm/fe\u0301rias), res\u00adcisão ZX-450B 混合检索"
    found = {span.term: text[span.start : span.end] for span in portuguese.spans(text)}
    assert found[portuguese("férias")[0]] == "fe\u0301rias"
    assert found[portuguese("rescisão")[0]] == "res\u00adcisão"
    assert found["zx450b"] == "ZX-450B"
    assert found["检索"] == "检索"


@pytest.mark.parametrize(
    "unit", ["a", "a-", "1.", "1,", "aB", "a1", "_", "+", "'", "检", "\u0301\u0316", "ก\u0e48"]
)
def test_a_long_run_without_a_space_gives_short_terms(unit):
    terms = Analyzer("pt")("b" + unit * 20_000)
    assert terms
    assert max(map(len, terms)) <= 200


def test_threads_share_an_analyzer_whose_memos_keep_filling_up(monkeypatch):
    lines = [f"rescisões{n % 7} contratos ZX-{n} informação{'s' * (n % 5)}" for n in range(2000)]
    expected = list(map(portuguese, lines))
    monkeypatch.setattr(memo, "MAX_ENTRIES", 50)
    analyzer = Analyzer("pt")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(analyzer, lines)) == expected


def test_a_memo_stays_bounded(monkeypatch):
    monkeypatch.setattr(memo, "MAX_ENTRIES", 50)
    lengths = memo.Memo(len)
    assert [lengths[str(n)] for n in range(1000, 1200)] == [4] * 200
    assert 0 < len(lengths) <= 50


def test_the_caller_owns_the_list():
    english("trucks").append("x")
    assert english("trucks") == ["truck"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stopwords": None}, ["the", "it", "truck"]),
        ({"stopwords": []}, ["the", "it", "truck"]),
        ({"stopwords": {"It", "trucks"}}, ["the"]),
        ({"stopwords": "pt"}, ["the", "it", "truck"]),
        ({"stemmer": None}, ["it", "trucks"]),
        ({"stemmer": lambda word: word[:3]}, ["it", "tru"]),
        ({"stemmer": Stemmer.Stemmer("porter")}, ["it", "truck"]),
        ({"tokenizer": lambda text: text.split("IT")}, ["truck"]),
    ],
)
def test_your_own_parts(options, expected):
    assert Analyzer(**options)("The IT Trucks") == expected


def test_your_tokens_are_not_split_again():
    analyzer = Analyzer(tokenizer=lambda text: text.split("|"), stemmer=None)
    assert analyzer.spans("ZX-450B|New York") == [("zx-450b", 0, 7), ("new york", 8, 16)]


@pytest.mark.parametrize(
    "options",
    [
        {"stopwords": "the a an"},
        {"stopwords": [1]},
        {"stemmer": 3},
        {"stemmer": len},
        {"tokenizer": "words"},
        {"tokenizer": str.lower},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Analyzer(**options)("trucks")


def test_only_text_is_analysed():
    with pytest.raises(InputError, match="bytes"):
        english(b"trucks")


@pytest.mark.parametrize("options", [{}, {"stopwords": ["b", "a"]}, {"stemmer": None}])
def test_settings_and_copies_give_an_equal_analyzer(options):
    analyzer = Analyzer("pt-BR", **options)
    restored = Analyzer.from_settings(json.loads(json.dumps(analyzer.settings())))
    for twin in (restored, copy.deepcopy(analyzer)):
        assert (twin, twin.version) == (analyzer, analyzer.version)
        assert twin("a b de multas") == analyzer("a b de multas")


@pytest.mark.parametrize("options", [{"stemmer": str.upper}, {"tokenizer": str.split}])
def test_settings_with_a_function_cannot_be_restored(options):
    with pytest.raises(ConfigurationError, match=f"custom {next(iter(options))}"):
        Analyzer.from_settings(Analyzer(**options).settings())


def test_other_terms_need_another_version():
    """Stores keep their postings while the version stands. Add a file when you raise it."""
    recorded = Path(__file__).parent / f"terms-v{RULES_VERSION}.json"
    for language, text, terms in json.loads(recorded.read_bytes()):
        assert " ".join(Analyzer(language)(text)) == terms
