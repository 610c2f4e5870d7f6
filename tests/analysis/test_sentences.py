from itertools import pairwise

import pytest

from llama_index_hybrid_rerank.analysis.sentences import sentence_ends


def sentences(text, language):
    ends = [0, *sentence_ends(text, 0, len(text), language), len(text)]
    return [text[start:end].strip() for start, end in pairwise(ends)]


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("pt", ["Veja o Art. 5º da lei.", "A Sra. Lima leu a pág. 12 e o inc. IV.", "Fim."]),
        ("en", ["Veja o Art. 5º da lei.", "A Sra. Lima leu a pág. 12 e o inc. IV.", "Fim."]),
        ("pt", ["A multa é de R$ 1.500,00.", "Pague já!", "Entendeu?", "Sim."]),
        ("pt", ["Art. 61. A velocidade é indicada.", "Parágrafo único. Vale sempre."]),
        ("pt", ["O prazo está no art. 61.", "Ele é de 30 dias."]),
        ("pt", ["O Des. J. Silva julgou a Rota S.A. Transportes.", "Foram dez.", "Todos viram."]),
        ("pt", ["O Sr(a). Lima leu o parág. 2 da Súm. 331.", "Assina o(a).", "Fim."]),
        ("pt", ["Veja o doc. 12 e a cláus. 3 dele.", "Envie o doc.", "Fim."]),
        ("pt", ["Ele disse “pare.”", "Ninguém parou... e seguiram."]),
        ("en", ["Dr. Lee et al. (2020) cite Fig. 2, e.g. Table 1.", "No. 5 says no.", "It ends."]),
        ("en", ["John F. Kennedy spoke.", "Yes."]),
        ("pt", ["Vale a alínea b.", "Veja a p. 3.", "Fim."]),
        ("en", ["See example.com.", "Version 1.2 is out."]),
        ("en", ["Steps:", "1. Open it.", "2. Close it", "- and leave"]),
        ("zh", ["检索很有用。", "是的！", "好"]),
    ],
)
def test_sentences(language, expected):
    separator = "\n" if expected[0] == "Steps:" else " "
    assert sentences(separator.join(expected), language) == expected


def test_a_wrapped_line_ends_no_sentence():
    assert sentences("A lei vale no\nBrasil todo. Fim.", "pt") == [
        "A lei vale no\nBrasil todo.",
        "Fim.",
    ]
