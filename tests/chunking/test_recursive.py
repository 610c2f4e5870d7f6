import unicodedata

import pytest
from llama_index.core.node_parser import MarkdownNodeParser
from llama_index.core.schema import MetadataMode

from llama_index_hybrid_rerank import RecursiveChunker
from llama_index_hybrid_rerank.chunking.nodes import header_paths
from tests.chunking.support import cut, paths, texts

STATUTE = """CAPÍTULO I
DAS VIAS

Seção II
Da Velocidade

    Art. 1º A via é sinalizada.

    Parágrafo único. Vale a placa.

    Art. 2º-A. Vale o que diz o
Art. 1º desta Lei.

CAPÍTULO II - DAS MULTAS

**Art. 1.024.** A multa é paga.
"""


def by_words(size, **options):
    return RecursiveChunker(chunk_size=size, tokenizer=str.split, language="pt", **options)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_each_article_is_a_chunk_under_its_divisions(newline, mark):
    nodes = cut(by_words(100), mark + STATUTE.replace("\n", newline))
    assert paths(nodes) == [
        "CAPÍTULO I DAS VIAS > Seção II Da Velocidade > Art. 1º",
        "CAPÍTULO I DAS VIAS > Seção II Da Velocidade > Art. 2º-A",
        "CAPÍTULO II - DAS MULTAS > Art. 1.024",
    ]
    assert nodes[0].text.endswith("Vale a placa.")


def test_decomposed_accents_give_the_same_cuts_and_paths():
    text = STATUTE + "Veja a pág. 3 do auto de infração. Ela tem o valor da multa a pagar."
    composed, decomposed = (
        cut(by_words(14), unicodedata.normalize(f, text)) for f in ("NFC", "NFD")
    )
    assert paths(decomposed) == paths(composed)
    assert [unicodedata.normalize("NFC", chunk) for chunk in texts(decomposed)] == texts(composed)


def test_an_article_stays_whole_rather_than_with_its_chapter_heading():
    nodes = cut(by_words(11), STATUTE)
    assert nodes[1].text == "Art. 1º A via é sinalizada.\n\n    Parágrafo único. Vale a placa."


def test_every_piece_of_a_long_article_names_it():
    items = "\n".join(f"{numeral} - um item da lista;" for numeral in ["I", "II", "III", "IV"])
    nodes = cut(by_words(12), f"Art. 5º Considera-se:\n{items}")
    assert paths(nodes) == ["Art. 5º"] * 3
    assert all(text.endswith(";") for text in texts(nodes))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Antes.\n# A\n## B\nUm.\n### C ###\nDois.\n## C#\nTrês.",
            [None, "A > B", "A > B > C", "A > C#"],
        ),
        ("# A\n## Vazia\n## B\nUm.", ["A > Vazia", "A > B"]),
        ("# A\n```sh\n# comentário\n```\n    # código\n#tag\n# B\nUm.", ["A", "B"]),
        ("Frota\n=====\nUm.\n\nMultas\n---\nDois.", ["Frota", "Frota > Multas"]),
        ("---\ntitle: Frota\n---\nUm.", [None]),
        (
            "CLÁUSULA PRIMEIRA - DO OBJETO\nUm.\nCláusula 2ª Dois.",
            ["CLÁUSULA PRIMEIRA", "Cláusula 2ª"],
        ),
        (
            "Chapter 2: Scope\nArticle 3\nOne.\nArticle 4 applies too.",
            ["Chapter 2: Scope > Article 3"],
        ),
        ("Section 5 of the act\nParte Civil\nArt. 5º, inciso II\nArtigo Completo", [None]),
    ],
)
def test_heading_paths(text, expected):
    assert paths(cut(by_words(100), text)) == expected


def test_paragraphs_come_before_sentences_and_sentences_before_words():
    text = "Um dois três. Quatro cinco.\n\nSeis sete. Oito nove.\n\nA b c d. E f g h i j k l m n"
    assert texts(cut(by_words(8), text)) == [
        "Um dois três. Quatro cinco.",
        "Seis sete. Oito nove.",
        "A b c d.",
        "E f g h i j k l",
        "m n",
    ]


def test_a_heading_is_not_left_alone():
    first, _ = cut(by_words(8), "# Multas\n\nUm dois três quatro. Cinco seis sete oito.")
    assert first.text == "# Multas\n\nUm dois três quatro."


@pytest.mark.parametrize("size", range(3, 16))
def test_no_cut_follows_an_abbreviation(size):
    text = "Segundo o Art. 5º a Sra. Lima deve R$ 1.500,00 pela pág. 3 do inc. II da norma. " * 3
    for chunk in texts(cut(by_words(size), text)):
        assert not chunk.endswith(("Art.", "Sra.", "R$", "pág.", "inc."))


def test_overlap_repeats_whole_sentences_within_a_section():
    text = "Um dois três. Quatro cinco. Seis sete oito.\n# B\nNove."
    assert texts(cut(by_words(6, chunk_overlap=3), text)) == [
        "Um dois três. Quatro cinco.",
        "Quatro cinco. Seis sete oito.",
        "# B\nNove.",
    ]


def test_an_accent_stays_with_its_letter():
    nodes = cut(RecursiveChunker(chunk_size=5, tokenizer=list), "e\u0301" * 6)
    assert texts(nodes) == ["e\u0301" * 2] * 3


def test_the_path_is_searchable():
    _, last = cut(by_words(5), "# Multas\nUm dois três. Quatro cinco.")
    assert "Multas" in last.get_content(MetadataMode.EMBED)
    assert header_paths(last) == [("Multas",)]


def test_paths_of_the_stock_markdown_parser_are_read():
    nodes = cut(MarkdownNodeParser(), "# Frota\nUm.\n## Multas\nDois.\n### Prazo\nTrês.")
    assert header_paths(nodes[-1]) == [("Frota", "Multas")]
