"""Spellings of one thing that must meet, judged by what a store ranks first."""

import time
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llama_index.core.schema import TextNode

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store
from llama_index_hybrid_rerank.analysis.characters import mend_line_breaks
from llama_index_hybrid_rerank.retrievers.exact_matches import exact_matches

portuguese, english = Analyzer("pt"), Analyzer("en")


def scores(question, *passages, language="pt"):
    store = BM25Store(language=language)
    store.add([TextNode(id_=text, text=text) for text in passages])
    found = {hit.node_id: hit.score for hit in store.search(question, top_k=len(passages))}
    return [found.get(text, 0) for text in passages]


def comes_first(question, right, *wrong, language="pt"):
    best, *others = scores(question, right, *wrong, language=language)
    return best > max(others, default=0)


@pytest.mark.parametrize(
    ("broken", "question"),
    [
        ("indeni-\nzação", "indenização"),
        ("indeni- \r\n\t zação", "indenização"),
        ("indeni\u00ad\nzação", "indenização"),
        ("indeni\u2010\nzação", "indenização"),
        ("INDENI-\nZAÇÃO", "indenização"),
        ("(in-\ndeni-\nzações),", "indenização"),
        ("in-\nde-\nni-\nza-\nção", "indenização"),
        ("multa/indeni-\nzação", "indenização"),
        ("clien-\nte", "cliente"),
        ("parce-\nla", "parcela"),
        ("aplica-\nse", "aplica"),
        ("apli-\nca-se", "aplica"),
        ("guarda-\nchuva", "guarda-chuva"),
        ("guarda-\nchuva", "guarda chuva"),
        ("guarda-\nchuva", "chuva"),
        ("guarda-\n-chuva", "guardachuva"),
        ("ex-presi-\ndente", "presidente"),
        ("guar-\nda-\nchuva", "guarda"),
        ("ZX-\n450B", "zx450b"),
        ("01310-\n100", "01310100"),
        ("(11) 98765-\n4321", "11987654321"),
        ("java.lang.NullPoin-\nterException", "pointer"),
        ("col-\nor of it", "color"),
    ],
)
def test_a_word_broken_at_the_end_of_a_line_is_found(broken, question):
    assert comes_first(question, f"texto {broken} aqui", "texto aqui")


@pytest.mark.parametrize(
    "text",
    [
        "multa -\njuros",
        "multa\n- juros",
        "multa-\n- juros",
        "multa-\n\njuros",
        "multa-\r\n \r\njuros",
        "multa--\njuros",
        "multas-\n1. juros",
        "pre- and post-war",
        "pre-\nand post-war",
        "pré-\ne pós-operatório",
    ],
)
def test_what_is_not_a_broken_word_stays_apart(text):
    assert mend_line_breaks(text) == text
    assert portuguese(text) == portuguese(" ".join(text.split()))


def test_mending_takes_out_only_the_break():
    text = "a indeni- \r\n  zação\ne a res\u00ad\ncisão"
    assert mend_line_breaks(text) == "a indeni-zação\ne a rescisão"


def test_a_broken_range_is_not_one_number():
    assert portuguese("5-\n10") == ["5-10", "5", "10"]


def test_spans_cover_what_was_written_across_spaces():
    text = "a ﬁ-\r\n  nalidade: ligue (11) 98765-4321 a −18 graus"
    found = {span.term: text[span.start : span.end] for span in portuguese.spans(text)}
    assert found[portuguese.stem("finalidade")] == "ﬁ-\r\n  nalidade"
    assert found["11987654321"] == "(11) 98765-4321"
    assert found["-18"] == "−18"
    assert found["grau"] == "graus"


PIECES = [*'aAS/&.,-+()" \n05−ﬁ', "-\n", "\u00ad\n", "(11) ", "98765", "4321", "+55 ", "se", "IT"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_spans_give_the_terms_of_a_call(text):
    spans = portuguese.spans(text)
    assert [span.term for span in spans] == portuguese(text)
    assert all(0 <= span.start < span.end <= len(text) for span in spans)


@pytest.mark.parametrize(
    ("spellings", "near_misses"),
    [
        (["NR-05", "NR-5", "NR05", "nr5"], ["NR-6 item 5", "NR-10 item 05", "NR-50"]),
        (["ERR-0042", "ERR-42"], ["ERR-0043"]),
        (["S/A", "S.A.", "SA", "s/a", "S. A."], ["S/C"]),
        (["P&D", "P.D."], ["P"]),
        (
            [
                "(11) 98765-4321",
                "11 98765-4321",
                "+55 11 98765 4321",
                "+55 (11) 9 8765-4321",
                "(011) 98765-4321",
                "+5511987654321",
                "11987654321",
            ],
            ["(21) 98765-4321", "+55 11 98765 1234"],
        ),
        (
            ["(415) 555-0132", "415.555.0132", "+1 415 555 0132", "1-415-555-0132", "4155550132"],
            ["(212) 555-0132", "415.555.0199"],
        ),
        (["0800 123 4567", "0800-123-4567", "08001234567"], ["0800 123 9999", "0300 123 4567"]),
        (["+44 (0)20 7946 0958", "020 7946 0958"], ["020 7946 0111"]),
        (["deixaria", "deixar", "deixariam"], ["deitaria"]),
        (["comentaria", "comentar"], ["comentário"]),
        (["cidadã", "cidadão", "cidadãs", "cidadãos", "cidada"], ["cidade"]),
        (["irmã", "irmãos"], ["firma"]),
    ],
    ids=lambda texts: texts[0],
)
def test_spellings_meet_in_both_directions(spellings, near_misses):
    wrong = [f"veja {text} hoje" for text in near_misses]
    for question, written in permutations(spellings, 2):
        assert comes_first(question, f"veja {written} hoje", *wrong), (question, written)


@pytest.mark.parametrize(
    "pair", ["CVE-2024-0012 CVE-2024-12", "INV-0012 INV-12", "01310-100 1310-100", "012345 12345"]
)
def test_the_exact_zeros_win(pair):
    for right, wrong in permutations(pair.split()):
        assert comes_first(right, right, wrong)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("NR-05", ["nr05", "nr5"]),
        ("INV-0012 CVE-2024-0012", ["inv0012", "cve20240012"]),
        ("(11) 98765-4321", ["11987654321"]),
        ("0800 123 4567 24 horas", ["08001234567"]),
        ("pedido 15 987654321", ["15987654321", "987654321"]),
        ("1 000 000 000, 37.7749295, 2019 2020 2021, -18, S/A", []),
    ],
)
def test_identifiers_of_other_spellings(text, expected):
    assert portuguese.identifiers(text) == expected


def test_a_row_of_numbers_is_not_a_phone_number():
    assert english("120 4500 3200 87") == ["120", "4500", "3200", "87"]


@pytest.mark.parametrize(
    "pair", ["secretaria secretário", "padaria padarias", "cafetária cafetário"]
)
def test_nouns_in_aria_still_meet(pair):
    first, second = pair.split()
    assert portuguese(first) == portuguese(second)


@pytest.mark.parametrize("pair", ["secretaria secreto", "portaria porta", "salário sal"])
def test_nouns_in_aria_stay_apart_from_their_roots(pair):
    first, second = pair.split()
    assert portuguese(first) != portuguese(second)


@pytest.mark.parametrize("written", ["-18", "\u221218", "(-18°C)", "t=-18"])
def test_a_negative_number_comes_first_and_is_found_without_its_sign(written):
    cold, mild = f"keep at {written} degrees", "keep at 18 degrees"
    assert comes_first("-18 degrees", cold, mild, language="en")
    assert all(scores("18", cold, mild, language="en"))


@pytest.mark.parametrize(
    "text",
    ["5-10", "5%-10%", "5€-10€", "- 18", "2024-02-18", "-2024-02-18", "ZX-18", "+/-5", "--5"],
)
def test_a_hyphen_is_not_a_minus_sign(text):
    assert not [term for term in english(text) if term.startswith("-")]


@pytest.mark.parametrize("unit", ["a-\n", "- ", "1 ", "+1", "(11)98765-4321,", '"-1', "A. ", "a/"])
def test_a_hostile_text_takes_linear_time(unit):
    start = time.process_time()
    Analyzer("pt")(unit * (40_000 // len(unit)))
    assert time.process_time() - start < 5


def test_one_word_is_stemmed_even_if_it_is_a_stop_word():
    assert portuguese.stem("RESCISÕES") == portuguese("rescisão")[0]
    assert (english.stem("The"), english.is_stop("The"), english("The")) == ("the", True, [])
    assert not english.is_stop("truck")


@pytest.mark.parametrize(
    ("question", "written", "other"),
    [
        ("NR-05", "NR-5", "NR-6"),
        ("NR-5", "NR-05", "NR-50"),
        ("(11) 98765-4321", "11987654321", "(21) 98765-4321"),
        ("11987654321", "+55 11 98765 4321", "(21) 98765-4321"),
    ],
)
def test_another_spelling_is_an_exact_match(question, written, other):
    retriever = BM25Retriever.from_defaults(
        nodes=[TextNode(text=written), TextNode(text=other)], language="pt"
    )
    assert [hit.text for hit in exact_matches([retriever], f"O que é {question}?")] == [written]
