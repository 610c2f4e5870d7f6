"""Typos, synonyms, phrases and fields, on every lexical store."""

import pickle
import shutil
from random import Random

import pytest
from llama_index.core import VectorStoreIndex

from llama_index_hybrid_rerank import BM25Retriever, BM25Store, HybridVectorStore, trace
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.stores.base import LexicalStore
from tests.helpers import ROOT, ids, node, where
from tests.stores.places import KINDS, store_opener

FIXTURES = ROOT / "tests/stores/embedded/fixtures"


class OwnStore(LexicalStore):
    """A user's class, with only what the first release asked of one."""

    delete = delete_nodes = clear = close = None

    def __init__(self, **options):
        self.inner = BM25Store(**options)
        self.analyzer = self.inner.analyzer

    def add(self, nodes):
        return self.inner.add(nodes)

    def count(self):
        return self.inner.count()

    def get_nodes(self, node_ids):
        return self.inner.get_nodes(node_ids)

    def iter_nodes(self):
        return self.inner.iter_nodes()

    def search_terms(self, terms, *, top_k, filters=None):
        return self.inner.search_terms(terms, top_k=top_k, filters=filters)


@pytest.fixture(params=[*KINDS, "following", "own"])
def retriever_of(request, tmp_path):
    kind = "embedded" if request.param == "own" else request.param
    with store_opener(kind, tmp_path) as opener:

        def build(nodes, language="pt", top_k=10, **options):
            store = (OwnStore if request.param == "own" else opener)(language=language)
            store.add(nodes)
            return BM25Retriever(store=store, similarity_top_k=top_k, **options)

        yield build


@pytest.fixture(params=KINDS)
def open_store(request, tmp_path):
    with store_opener(request.param, tmp_path) as opener:
        yield opener


def texts(*given, **metadata):
    return [node(text, text, **metadata) for text in given]


def searched(retriever, question):
    with trace() as t:
        retriever.retrieve(question)
    return t.queries[0].stages[0].details.get("searched", question)


def corrected(question, *passages, language="en"):
    return searched(BM25Retriever(texts(*passages), language=language, typos=True), question)


# Typos


def test_a_misspelt_word_finds_its_passage(retriever_of):
    nodes = texts("As atividades do encarregado", "As atividades da oficina", "O contrato vence")
    retriever = retriever_of(nodes, typos=True)
    hits = retriever.retrieve("atividades do encaregado")
    assert ids(hits) == ["As atividades do encarregado", "As atividades da oficina"]
    assert retriever.matched_terms("atividades do encaregado", hits[0]) == retriever.store.analyzer(
        "atividades do encarregado"
    )
    assert searched(retriever, "O Contarto vence?") == "O Contrato vence?"
    assert BM25Retriever(store=retriever.store).retrieve("encaregado") == []


@pytest.mark.parametrize(
    "typed",
    [
        *("reimbrusement", "reimbusement", "reimbursemwnt", "reimbursementt", "reimburzement"),
        *("eimbursement", "riembursement", "reimbursepent", "reimbrusements"),
    ],
)
def test_each_kind_of_slip(typed):
    assert corrected(typed, "The reimbursement of meals") == "reimbursement"


@pytest.mark.parametrize(
    ("language", "typed", "meant"),
    [
        ("en", "acomodation", "accommodation"),
        ("pt", "excessão", "exceção"),
        ("pt", "recisao", "rescisão"),
        ("pt", "mlta", "multa"),
        ("pt", "compnheiro(a)", "companheiro(a)"),
        ("pt", "PRAZO DO CONTARTO", "PRAZO DO CONTRATO"),
        ("ru", "догвоор", "договор"),
        ("sv", "försäkrng", "försäkring"),
    ],
)
def test_the_correction_is_spelled_as_the_passage_spells_it(language, typed, meant):
    assert corrected(typed, meant, language=language) == meant


def test_a_neighbouring_key_is_likelier_than_another_and_the_context_decides_between_equals():
    assert corrected("trsck", "track", "trick") == "track"
    passages = ("dinner plate prices", "parking place prices")
    assert corrected("dinner plaue", *passages) == "dinner plate"
    assert corrected("parking plaue", *passages) == "parking place"


@pytest.mark.parametrize(
    "question",
    [
        *("CVE-2024-1243", "1243", "ZX450C", "ERR_DENIDE", "HTPPS", "getUsre", "config.yalm"),
        *("ana@acem.com", "policy", "policies", "whcih", "carefully"),
    ],
)
def test_codes_numbers_and_words_that_exist_stay(question):
    passage = "CVE-2024-1234 ZX450B ERR_DENIED HTTPS getUser config.yaml ana@acme.com police which"
    assert corrected(question, passage, "policy card", "police") == question


def test_a_name_is_not_taken_for_another():
    for name in ("Mario", "Marta"):
        assert corrected(f"Ask {name} Souza", "Maria Souza") == f"Ask {name} Souza"
    assert corrected("Ask Maria Suoza", "Maria Souza") == "Ask Maria Souza"


def test_a_word_that_a_subclass_hides_does_not_keep_a_typo():
    class Guarded(BM25Store):
        def search_terms(self, terms, **options):
            return [
                hit for hit in super().search_terms(terms, **options) if "secret" not in hit.text
            ]

    store = Guarded()
    store.add(texts("secret falcom", "falcon"))
    assert searched(BM25Retriever(store=store, typos=True), "falcom") == "falcon"


def test_only_what_the_asker_may_see_corrects_a_word_or_keeps_it(retriever_of):
    nodes = [*texts("demissão sigilosa", "contarto", tenant="a"), *texts("contrato", tenant="b")]
    retriever = retriever_of(nodes, typos=True)
    a, b = (retriever.with_filters(where(tenant=name)) for name in "ab")
    assert (searched(a, "sigliosa"), searched(b, "sigliosa")) == ("sigilosa", "sigliosa")
    assert (searched(a, "contarto"), searched(b, "contarto")) == ("contarto", "contrato")


def test_a_deleted_word_corrects_nothing(open_store):
    store = open_store(language="pt")
    store.add(texts("demissão sigilosa", "a", "b", "c", "d", "e"))
    store.delete_nodes(["demissão sigilosa"])
    assert searched(BM25Retriever(store=store, typos=True), "sigliosa") == "sigliosa"


def test_the_vector_store_says_which_words_may_be_seen():
    index = VectorStoreIndex(texts("demissão sigilosa", "contarto", "contrato"))
    wrapper = HybridVectorStore.adopt(index, BM25Store(language="pt"))
    retriever = BM25Retriever.from_defaults(index=index, typos=True)
    wrapper.vector_store.delete_nodes(["demissão sigilosa", "contarto"])
    assert searched(retriever, "sigliosa contarto") == "sigliosa contrato"


def test_a_store_that_hides_nodes_in_its_search_is_not_bypassed():
    class Guarded(BM25Store):
        def search(self, query, **options):
            return [hit for hit in super().search(query, **options) if "sigilosa" not in hit.text]

    store = Guarded(language="pt")
    store.add(texts("justa causa sigilosa do encarregado", "a causa do DPO"))
    retriever = BM25Retriever(store=store, typos=True, synonyms={"DPO": "encarregado"})
    for question in ('"justa causa"', "DPO"):
        assert ids(retriever.retrieve(question)) == ["a causa do DPO"]
    assert searched(retriever, "sigliosa") == "sigliosa"


# Synonyms

DPO = {"DPO": ["encarregado", "oficial de proteção de dados"]}


@pytest.mark.parametrize("asked", ["dpo", "os encarregados", "Oficial de protecao de dados"])
def test_synonyms_find_each_other(retriever_of, asked):
    holders = [
        "O DPO responde",
        "O encarregado responde",
        "O oficial de proteção de dados responde",
    ]
    retriever = retriever_of(texts(*holders, "Os dados do oficial têm proteção"), synonyms=DPO)
    found = ids(retriever.retrieve(asked))
    assert set(found[:3]) == set(holders)
    assert len(found) == 3 + asked.startswith("Oficial")  # only typed words count apart


def test_synonyms_score_as_one_term(retriever_of):
    common = [f"encarregado setor {number}" for number in range(10, 22)]
    nodes = texts("DPO setor 99", "encarregado férias 99", "DPO encarregado 99", *common)
    nodes += texts("encarregado encarregado 99", "férias setor 98", "férias setor 97")
    retriever = retriever_of(nodes, top_k=30, synonyms=DPO)
    assert ids(retriever.retrieve("férias do DPO"))[0] == "encarregado férias 99"
    scores = {hit.node_id: hit.score for hit in retriever.retrieve("DPO")}
    assert scores["DPO setor 99"] == pytest.approx(scores[common[0]], rel=1e-4)
    assert scores["DPO encarregado 99"] == pytest.approx(scores["encarregado encarregado 99"])


def test_the_scores_are_those_of_an_index_that_has_one_word_for_all(retriever_of):
    rng = Random(3)
    words = ["carro", "multa", "prazo", "setor", "frota", "ponto", "senha", "viagem"]
    passages = [rng.choices(words, k=rng.randint(2, 12)) for _ in range(150)]
    # Where "veículo" stands, so does "carro": their holders together are those of the commoner.
    mixed = [" ".join(p).replace("carro", "veículo", p.count("carro") // 2) for p in passages]
    one_word = [node(str(n), " ".join(passage)) for n, passage in enumerate(passages)]
    expected = BM25Retriever(one_word, language="pt", similarity_top_k=5).retrieve("carro multa")
    retriever = retriever_of(
        [node(str(n), text) for n, text in enumerate(mixed)], top_k=5, synonyms={"veículo": "carro"}
    )
    scores = [hit.score for hit in retriever.retrieve("veículo multa")]
    assert [score / scores[0] for score in scores] == pytest.approx(
        [hit.score / expected[0].score for hit in expected], rel=0.02
    )


@pytest.mark.parametrize(
    ("synonyms", "question", "passage", "found"),
    [
        ({"VR": "vale-refeição"}, "vale refeição", "o VR", True),
        ({"VR": "vale refeição"}, "vale-refeição", "o VR", True),
        ({"VR": "vale-refeição"}, "VR", "o vale refeição", True),
        ({"DAS": "guia do Simples"}, "como pagar o DAS", "a guia do Simples", True),
        ({"DAS": "guia do Simples"}, "valor das multas", "a guia do Simples", False),
        ({"VR": "vale-refeição"}, "valor do vr", "o vale refeição", True),
        ({"ML": "aprendizado"}, "5 ml", "o aprendizado", False),
        ({"TI": "informática"}, "para ti", "a informática", False),
        ({"CAT": "acidente"}, "catar", "um acidente", False),
        ({"PR": "revisão"}, "PR-1234", "uma revisão", False),
        ([("PR", "revisão"), ("PR", "Paraná")], "PR", "no Paraná", True),
        ([("PR", "revisão"), ("PR", "Paraná")], "revisão", "no Paraná", False),
        ({"holerite": "contracheque"}, "holerte", "o contracheque", True),
        ({"DPO": "encarregado"}, "encaregado", "o DPO", True),
    ],
)
def test_what_counts_as_a_use_of_a_synonym(synonyms, question, passage, found):
    retriever = BM25Retriever(texts(passage), language="pt", synonyms=synonyms, typos=True)
    assert bool(retriever.retrieve(question)) == found


def test_a_synonym_is_no_typo_and_one_that_no_node_has_changes_nothing():
    nodes = texts("o contrato de prazo", "prazo de entrega", "entrega do contrato")
    options = {"language": "pt", "typos": True, "similarity_top_k": 5}
    listed = BM25Retriever(
        nodes, synonyms={"contato": "e-mail", "PE": "prazo de entrega"}, **options
    )
    assert listed.retrieve("contato") == []
    plain = BM25Retriever(nodes, **options).retrieve("prazo de entrega")
    assert [(h.node_id, h.score) for h in listed.retrieve("prazo de entrega")] == [
        (h.node_id, h.score) for h in plain
    ]


# Phrases

PHRASE = "O empregado que falta sem aviso pode ser dispensado por justa causa pela empresa"


@pytest.mark.parametrize("marks", ['""', "“”", "«»", "„“"])
def test_a_quoted_phrase_comes_first_and_does_not_filter(retriever_of, marks):
    retriever = retriever_of(texts("A causa foi justa", PHRASE, "Outra causa"))
    hits = retriever.retrieve(f"{marks[0]}justa causa{marks[1]}")
    assert ids(hits) == [PHRASE, "A causa foi justa", "Outra causa"]
    assert hits[0].score > hits[1].score > hits[2].score
    assert ids(retriever.retrieve("justa causa"))[0] == "A causa foi justa"
    assert ids(retriever.retrieve('"causa justa"')) == ids(retriever.retrieve("causa justa"))


def test_a_phrase_is_found_under_hundreds_of_better_scores_if_it_may_be_seen(retriever_of):
    scattered = [node(str(n), "A causa foi justa", tenant="b") for n in range(300)]
    retriever = retriever_of([*scattered, *texts(PHRASE, tenant="a")], top_k=2)
    assert ids(retriever.retrieve('"justa causa"'))[0] == PHRASE
    assert PHRASE not in ids(retriever.with_filters(where(tenant="b")).retrieve('"justa causa"'))


@pytest.mark.parametrize(
    ("question", "passage", "holds"),
    [
        ('"aviso previo"', "O AVISO\nPRÉVIO", True),
        ('"aviso prévio"', "o **aviso**-prévio", True),
        ('"indenização paga"', "a indeni-\nzação paga", True),
        ('"art. 5"', "no art. 5º", True),
        ('"avsio prévio"', "o aviso prévio", True),
        ('"数据保护"', "个人数据保护法", True),
        ('"carta de aviso"', "a carta do aviso", False),
        ('"aviso prévio"', "Houve aviso. Prévio não", False),
        ('"justa causa"', "injusta causa", False),
        ('tela de 27" ou de 24"', "tela ou de 24", False),
        ('"justa causa', "justa causa", False),
        ("prazo " * 70 + '"justa causa"', "justa causa", False),
    ],
)
def test_what_holds_a_phrase(question, passage, holds):
    (hit,) = BM25Retriever(texts(passage), language="pt", typos=True).retrieve(question)
    assert hasattr(hit, "exact_matches") == holds


def test_more_phrases_come_before_fewer():
    both = f"{PHRASE}, sem aviso prévio nem mais nada"
    retriever = BM25Retriever(texts("justa causa, prévio aviso", both), language="pt")
    assert ids(retriever.retrieve('"justa causa" "aviso prévio"'))[0] == both


# Fields

TITLED = [
    node("title", "Regras para o uso dos veículos da empresa", title="Frota"),
    node("mention", "O refeitório fica na frota", title="Almoço"),
]


@pytest.mark.parametrize("weight", [3, 2.5])
def test_a_title_wins_by_its_weight(open_store, weight):
    assert ids(BM25Retriever(TITLED, language="pt").retrieve("frota"))[0] == "mention"
    open_store(language="pt", metadata_weights={"title": weight}).add(TITLED)
    hits = open_store().search("frota", top_k=2)
    assert ids(hits) == ["title", "mention"]
    lengths = 4 + weight, 3 + weight
    damping = [1.5 * (0.25 + 0.75 * 2 * length / sum(lengths)) for length in lengths]
    expected = weight / (weight + damping[0]) * (1 + damping[1])
    assert hits[0].score / hits[1].score == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ConfigurationError, match=r"metadata_weights.*contradicts"):
        open_store(metadata_weights={"title": 5})


def test_a_store_without_weights_takes_them(open_store, caplog):
    open_store(language="pt").add(TITLED)
    store = open_store(metadata_weights={"title": 3})
    if not isinstance(store, BM25Store):
        assert "rebuild()" in caplog.text
        with pytest.raises(ConfigurationError, match="only whole"):
            open_store(metadata_weights={"title": 2.5})
        store.rebuild()
    assert open_store().metadata_weights == {"title": 3}
    assert ids(open_store().search("frota", top_k=1)) == ["title"]


@pytest.mark.parametrize("weights", [["title"], {"title": "3"}, {"title": True}, {"title": 1e9}])
def test_bad_weights_are_named(weights):
    with pytest.raises(ConfigurationError, match=r"^metadata_weights"):
        BM25Store(metadata_weights=weights)


@pytest.mark.parametrize(
    "metadata",
    [
        {"file_name": "forklift.txt", "file_path": "/srv/manuals/forklift.txt"},
        {"file_name": "manuals/Forklift_v2.tar.gz"},
        {"file_path": r"C:\manuals\forklift.txt"},
        {"filename": "forklift"},
    ],
)
def test_a_file_is_found_by_its_name_alone(metadata):
    named = node("forklift", "The warranty lasts two years.", **metadata)
    named.excluded_embed_metadata_keys = ["file_name"]  # as SimpleDirectoryReader has it
    nodes = [named, node("kettle", "Warranty: a year.", file_name="kettle.txt")]
    retriever = BM25Retriever(nodes)
    assert ids(retriever.retrieve("forklift warranty")) == ["forklift", "kettle"]
    assert retriever.retrieve("manuals txt srv tar gz") == []
    assert retriever.store.node_terms(named).count("forklift") == 1
    assert BM25Retriever(nodes, metadata_weights={"file_name": 0}).retrieve("forklift") == []


# Together


def test_saved_weights_and_options_open_whole(tmp_path):
    folder = shutil.copytree(FIXTURES / "weights-v1", tmp_path / "old")
    loaded = BM25Retriever.from_persist_dir(folder)
    loaded.persist(tmp_path / "again")
    again = BM25Retriever.from_persist_dir(tmp_path / "again")
    for retriever in (loaded, again, pickle.loads(pickle.dumps(loaded))):
        assert retriever.store.metadata_weights == {"title": 2.5}
        for question in ("DPO", "encaregado", '"regras do encarregado"'):
            assert ids(retriever.retrieve(question)) == ["title", "text"]


async def test_async_gives_the_same():
    retriever = BM25Retriever(texts(PHRASE, "DPO"), language="pt", typos=True, synonyms=DPO)
    question = 'encaregado "justa causa"'
    assert ids(await retriever.aretrieve(question)) == [PHRASE, "DPO"]
