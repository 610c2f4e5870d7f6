import cProfile
import pstats
import random
import unicodedata

import pytest
from llama_index.core.schema import ImageNode

from llama_index_hybrid_rerank import DiversityFilter, trace
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.results import PinnedNode
from tests.helpers import hits, ids, node

POLICY = (
    "O motorista deve comunicar a multa ao gestor da frota em até 30 dias, por escrito, e "
    "entregar a notificação original no setor administrativo, que confere os dados do veículo "
    "e indica o condutor ao órgão de trânsito."
)
ENGLISH = (
    "Drivers report every fine to the fleet manager in writing and hand the original notice to "
    "the office, which checks the details of the vehicle and names the driver to the authority."
)


def kept(*texts, **options):
    given = hits(*(node(str(number), text) for number, text in enumerate(texts)))
    return [int(key) for key in ids(DiversityFilter(**options).postprocess_nodes(given))]


def test_three_copies_give_way_to_the_next_distinct_passages(rerank):
    given = hits(
        node("a", POLICY),
        node("b", POLICY.upper()),
        node("c", POLICY.replace(" ", "\n")),
        node("d", "As férias são marcadas com o gestor."),
        node("e", "O pneu é trocado na oficina."),
        node("f", "O crachá fica na portaria."),
    )
    result = rerank(DiversityFilter(top_n=3), given)
    assert [(hit.node_id, hit.score) for hit in result] == [("a", 1), ("d", 1 / 4), ("e", 1 / 5)]
    assert len(given) == 6
    assert result[0] is not given[0]


@pytest.mark.parametrize(
    "copy",
    [
        POLICY,
        POLICY.upper(),
        POLICY.lower(),
        unicodedata.normalize("NFD", POLICY),
        POLICY.replace(" ", "\n  "),
        POLICY.replace("motorista", "**moto\u00adrista**"),
        POLICY.rstrip("."),
    ],
)
def test_copies_are_dropped(copy):
    assert kept(POLICY, copy) == kept(copy, POLICY) == [0]


@pytest.mark.parametrize("shared", [POLICY * 3, ENGLISH * 3], ids=["pt", "en"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("prazo de 15 dias", "prazo de 45 dias"),
        ("prazo de 15 dias", "prazo de 15 meses"),
        ("em 15 dias úteis", "em 15 dias corridos"),
        ("prazo de um dia", "prazo de dois dias"),
        ("within thirty days", "within thirty-five days"),
        ("vence em março", "vence em abril"),
        ("R$ 1.500,00", "R$ 15,00"),
        ("R$ 100", "US$ 100"),
        ("a -5 graus", "a 5 graus"),
        ("peso < 10", "peso > 10"),
        ("ida 10, volta 20", "ida 20, volta 10"),
        ("bomba XR-7000", "bomba XR-7001"),
        ("erro ERR_TIMEOUT", "erro ERR_DENIED"),
        ("modelo XR-A", "modelo XR-B"),
        ("NullPointerException", "IllegalStateException"),
        ("em C++", "em C#"),
        ("ver o anexo A", "ver o anexo B"),
        ("na filial de Recife", "na filial de Manaus"),
        ("é reembolsável", "não é reembolsável"),
        ("gerente pode, vigia não pode", "gerente não pode, vigia pode"),
        ("é permitido fumar", "é proibido fumar"),
        ("o crachá é válido", "o crachá é inválido"),
        ("it is refundable", "it isn’t refundable"),
        ("it is refundable", "it is non-refundable"),
        ("可以退款", "不可以退款"),
        ("attendance is mandatory", "attendance is optional"),
        ("föraren får köra", "föraren får inte köra"),
        ("a taxa aumenta", "a taxa diminui"),
        ("iade edilir", "iade edilmez"),
        ("para o avô", "para a avó"),
        ("ele pode pagar", "ele pôde pagar"),
        ("não, pode entrar", "não pode entrar"),
        ("up to 5 mW", "up to 5 MW"),
        ("some 10⁶ cells", "some 106 cells"),
        ("it is 2*3*4", "it is 234"),
        ("it is allowed", "it is allowed on Sundays"),
        ("it is allowed", "it is allowed?"),
    ],
)
def test_any_difference_in_wording_sets_passages_apart(shared, one, other):
    texts = f"{shared} {one}.", f"{shared} {other}."
    assert kept(*texts) == kept(*reversed(texts)) == [0, 1]


@pytest.mark.parametrize(
    "texts",
    [
        ("激光器的最大功率为5 mW。", "激光器的最大功率为5 MW。"),
        ("rm -r build", "rm -R build"),
        ("run git branch -d old to remove it", "run git branch -D old to remove it"),
        ("if late:\n    warn()\n    stop()", "if late:\n    warn()\nstop()"),
        ("Ana\tx\t\nBia\t\tx", "Ana\t\tx\nBia\tx\t"),
    ],
)
def test_case_and_spacing_count_where_they_mean_something(texts):
    assert kept(*texts) == kept(*reversed(texts)) == [0, 1]


def test_no_negates_in_english():
    assert kept(f"{ENGLISH} There is a fee.", f"{ENGLISH} There is no fee.") == [0, 1]


def test_a_sentence_added_to_a_long_copy_is_kept():
    long = " ".join(f"{a}{b}" for a in "bcdfghjklm" for b in ("ap", "ep", "ip", "op", "up", "ar"))
    long += " " + long.replace("p", "x")
    longer = f"{long}. Quem paga a multa é sempre o condutor que dirigia o caminhão."
    assert kept(long, longer) == [0, 1]
    assert kept(longer, long) == [0]


def test_copies_are_found_in_text_without_spaces():
    text = "混合检索把关键词检索和向量检索结合起来，再由重排模型挑出最相关的段落交给语言模型"
    assert kept(text + "。谢谢", text, "今天的天气很好") == [0, 2]


def test_the_threshold_is_how_much_of_the_earlier_passage_a_copy_repeats():
    texts = f"{POLICY} Dúvidas com o RH.", POLICY, "Dúvidas com o RH."
    assert kept(*texts) == [0, 2]
    assert kept(*texts, threshold=1) == [0, 1, 2]
    assert kept(*texts, threshold=0.05) == [0]
    assert kept(POLICY, POLICY.replace("comunicar", "ocultar"), threshold=0.05) == [0, 1]


def distinct(*nodes, question="Qual é a multa?"):
    return ids(DiversityFilter().postprocess_nodes(hits(*nodes), query_str=question))


def test_metadata_that_the_llm_sees_sets_passages_apart():
    contracts = [node(name, POLICY, cliente=name) for name in ("Ambev", "Natura", "Vale")]
    assert distinct(*contracts) == ["Ambev", "Natura", "Vale"]
    for contract in contracts:
        contract.excluded_llm_metadata_keys = ["cliente"]
    assert distinct(*contracts) == ["Ambev"]


@pytest.mark.parametrize("key", ["file_path", "file_name", "filename", "source"])
def test_a_file_saved_twice_is_one_unless_the_question_names_the_files(key):
    files = [
        node(name, POLICY, creation_date=f"2024-01-0{day}", **{key: f"docs/{name}.pdf"})
        for day, name in enumerate(["ambev", "ambev (1)", "natura"], start=1)
    ]
    assert distinct(*files) == ["ambev"]
    assert distinct(*files, question="Compare a multa de Ambev e Natura") == ["ambev", "natura"]


@pytest.mark.parametrize(
    ("copy", "question"),
    [
        ("Copy of fleet.pdf", "What is the size of the fine in the fleet?"),
        ("Cópia de fleet.pdf", "Qual é o valor de uma multa?"),
        ("fleet (1).pdf", "Is the fine due after 1 month?"),
        ("fleet (1).pdf", "Does the fleet pay the fine after 1 month?"),
        ("fleet (2).pdf", "What does clause 2.1 say about the fleet?"),
    ],
)
def test_what_a_file_manager_adds_to_a_name_sets_nothing_apart(copy, question):
    files = node("a", POLICY, file_path="fleet.pdf"), node("b", POLICY, file_path=copy)
    assert distinct(*files, question=question) == ["a"]


@pytest.mark.parametrize(
    ("name", "marks", "question"),
    [
        ("Contract ({}).pdf", ["2023", "2024"], "Compare the penalty in 2023 and 2024"),
        ("Lot ({}).pdf", ["12", "13", "14"], "Compare the penalty in lots 12, 13 and 14"),
        ("Anexo {}.pdf", ["A", "E", "O"], "Compare a multa dos anexos A, E e O"),
        ("annex_{}.pdf", ["a", "i"], "Compare the penalty in annex A and annex I"),
    ],
)
def test_a_number_or_letter_that_the_question_names_sets_files_apart(name, marks, question):
    files = [node(mark, POLICY, file_name=name.format(mark)) for mark in marks]
    assert distinct(*files, question=question) == marks


def test_the_files_that_a_question_names_are_kept_even_if_the_llm_sees_no_name():
    files = [node(name, POLICY, file_name=f"{name}.txt") for name in ("ambev", "natura")]
    for file in files:
        file.excluded_llm_metadata_keys = ["file_name"]
    assert distinct(*files, question="Compare Ambev e Natura") == ["ambev", "natura"]


@pytest.mark.parametrize("source", ["{}", "{}.com", "ana@{}.com", "https://{}.com/terms.html"])
def test_a_source_that_is_no_file_sets_passages_apart(source):
    nodes = [node(name, POLICY, source=source.format(name)) for name in ("ambev", "natura")]
    assert distinct(*nodes) == ["ambev", "natura"]


def test_nodes_without_text_are_not_copies():
    given = hits(ImageNode(id_="a"), ImageNode(id_="b"), node("c", ""), node("d", "..."))
    assert ids(DiversityFilter().postprocess_nodes(given)) == ["a", "b", "c", "d"]
    assert kept() == []


def test_a_pin_survives():
    given = [*hits(node("a", POLICY)), PinnedNode(node=node("b", POLICY), exact_matches=2)]
    assert DiversityFilter().postprocess_nodes(given)[1].exact_matches == 2


def test_the_index_finds_what_comparing_all_pairs_finds():
    rng = random.Random(0)
    vocabulary = [a + b for a in ("ka", "lo", "mu", "pe", "ri") for b in "bcdfghjk"]
    originals = [rng.choices(vocabulary, k=25) for _ in range(4)]
    texts = [
        " ".join(rng.choice(vocabulary) if rng.random() < 0.02 else word for word in original)
        for original in rng.choices(originals, k=60)
    ]
    expected = []
    for number, text in enumerate(texts):
        if all(kept(texts[earlier], text) == [0, 1] for earlier in expected):
            expected.append(number)
    assert 4 < len(expected) < 50
    assert kept(*texts) == expected


def test_distinct_passages_are_not_compared_pair_by_pair():
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices("bcdfg", k=6)) for _ in range(300)]

    def calls_for(count):
        texts = [" ".join(rng.choices(vocabulary, k=40)) for _ in range(count)]
        given = hits(*texts)
        with cProfile.Profile() as profile:
            assert len(DiversityFilter().postprocess_nodes(given)) == count
        return pstats.Stats(profile).total_calls

    calls_for(1)
    assert calls_for(800) < 9 * calls_for(100)


def test_the_trace_shows_the_stage():
    with trace() as recorded:
        DiversityFilter().postprocess_nodes(hits(node("survivor", POLICY), node("b", POLICY)))
    assert "survivor" in recorded._repr_html_()


@pytest.mark.parametrize("options", [{"top_n": 0}, {"threshold": 0}, {"topn": 3}])
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        DiversityFilter(**options)
