"""Questions as people type them, through the whole engine."""

import pickle
import re
import warnings

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.query_engine import RetrieverQueryEngine

from llama_index_hybrid_rerank import (
    BM25Retriever,
    BM25Store,
    DiversityFilter,
    HybridConfig,
    HybridFusionRetriever,
    MetadataBoost,
    hybrid_query_engine,
    trace,
)
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.evaluation import GoldenSet, calibrate_threshold, compare, evaluate
from llama_index_hybrid_rerank.evaluation.tuning.recording import Recording
from tests.evaluation.support import OverlapRerank
from tests.helpers import ROOT, ScriptedLLM, hits, ids, node, where

POLICIES = [
    node("dpo", "O encarregado recebe as reclamações dos titulares de dados", tenant="a"),
    node("cook", "O que faz o cozinheiro no almoço", tenant="a"),
    node("driver", "O motorista faz as entregas da semana", tenant="b"),
    node("scattered", "A causa foi justa", tenant="a"),
    node("phrase", "Quem falta sem aviso pode ser dispensado por justa causa", tenant="a"),
    node("code", "A bomba ZX-450B tem garantia de um ano", tenant="a"),
]
DPO = {"DPO": "encarregado"}
RECENT = MetadataBoost(key="updated", half_life_days=365)


class WordRerank(OverlapRerank):
    def score(self, query, nodes):
        asked = set(re.findall(r"\w+", query))
        return [len(asked & set(one.text.split())) / len(asked) for one in nodes]


def engine_over(nodes=POLICIES, **options):
    options = {"language": "pt", "reranker": OverlapRerank(noise=0), **options}
    return hybrid_query_engine(VectorStoreIndex(nodes), **options)


def stages(engine, question):
    with trace() as t:
        engine.retrieve(question)
    return {
        stage.name if stage.kind == "retrieve" else stage.kind: stage
        for stage in t.queries[0].stages
    }


async def test_a_typo_is_corrected_for_bm25_and_the_reranker():
    engine = engine_over(reranker=WordRerank(), min_score=0.5)
    assert (
        ids(engine.retrieve("encaregado")) == ids(await engine.aretrieve("encaregado")) == ["dpo"]
    )
    with trace() as t:
        engine.query("encaregado")
    assert "corrected: encaregado → encarregado" in str(t)
    assert "read as: encaregado (encarregado)" in str(t)
    assert engine.with_config(engine.config.replace(typos=False)).retrieve("encaregado") == []


@pytest.mark.models
def test_a_real_word_that_the_index_lacks_is_still_not_found():
    texts = [
        "You can get a loan to buy a house.",
        "There is a desert allowance.",
        "Maria Souza is the chef.",
    ]
    nodes = [node(text, text) for text in texts]
    engine = engine_over(nodes, language="en", reranker="auto", min_score=0.3)
    for question in ("Is there a dessert allowance?", "horse", "Who is Mario?"):
        assert engine.retrieve(question) == []
    assert ids(engine.retrieve("Is there a desret alowance?")) == [texts[1]]


@pytest.mark.models
def test_the_cross_encoder_reads_a_question_in_another_language_as_typed():
    engine = engine_over(
        [node("a", "The parliament holds an election")], reranker="auto", language="en"
    )
    plain = engine.with_config(engine.config.replace(typos=False))
    seen = [
        stages(one, "¿Cuándo hubo elección en el parlament escocés?") for one in (engine, plain)
    ]
    assert seen[0]["bm25"].details["corrections"]
    assert seen[0]["rerank"].details["model_scores"] == seen[1]["rerank"].details["model_scores"]


@pytest.mark.parametrize("chunks", [4, 60])
def test_a_file_that_is_named_after_a_code_neither_takes_nor_ends_its_pin(chunks):
    named = [node(f"m{n}", f"Passo {n}", file_name="ZX-450B.pdf") for n in range(chunks)]
    for chunk in named:
        chunk.excluded_embed_metadata_keys = ["file_name"]
    engine = engine_over([*named, *POLICIES])
    assert ids(engine.retriever.exact_matches("defeitos da ZX-450B")) == ["code"]


def test_a_rewrite_with_a_synonym_keeps_its_name_in_the_trace():
    llm = ScriptedLLM(replies=["O que faz o DPO?"])
    with trace() as t:
        engine_over(num_queries=2, llm=llm, synonyms=DPO).retrieve("motorista")
    assert "dense (multi_query)" in map(t.queries[0].label, t.queries[0].stages)


def test_a_view_shows_no_word_of_another_tenant():
    with trace() as t:
        engine_over().with_filters(where(tenant="b")).query("encaregado")
    assert "encarregado" not in t.to_json()


def test_an_older_config_searches_as_typed(tmp_path):
    (tmp_path / "old.json").write_text('{"format_version": 2}')
    engine = engine_over(config=HybridConfig.load(tmp_path / "old.json"))
    assert stages(engine, "encaregado")["bm25"].after_ids == []
    assert ids(engine.retrieve('"justa causa"'))[0] == "scattered"


def test_rewrites_are_not_corrected_and_pin_nothing():
    llm = ScriptedLLM(replies=['O encaregado e a "justa causa"?'])
    with trace() as t:
        engine_over(num_queries=2, llm=llm).retrieve("motorista")
    assert t.queries[0].rewrites
    assert not any({"corrections", "phrases"} & s.details.keys() for s in t.queries[0].stages)


def test_both_searches_and_the_reranker_understand_a_synonym():
    seen = stages(engine_over(synonyms=DPO), "DPO")
    assert [seen[name].after_ids[0] for name in ("bm25", "dense", "rerank")] == ["dpo"] * 3
    assert seen["bm25"].details["synonyms"] == {"DPO": ["encarregado"]}
    assert seen["rerank"].details["question"] == "DPO (encarregado)"
    dense_alone = engine_over(synonyms=DPO, mode="adaptive", lexical_weight=0)
    assert stages(dense_alone, "DPO")["rerank"].details["question"] == "DPO (encarregado)"


def test_a_synonym_earns_bm25_the_trust_of_the_word_itself():
    engine = engine_over(synonyms=DPO)
    typed, known = (stages(engine, q)["fuse"].details["weights"] for q in ("DPO", "encarregado"))
    assert typed == stages(engine_over(), "encarregado")["fuse"].details["weights"] == known


def test_a_reranker_in_a_stock_engine_reads_the_synonym_and_the_llm_the_question():
    reranker, llm = OverlapRerank(), ScriptedLLM()
    retriever = BM25Retriever(POLICIES, language="pt", synonyms=DPO)
    RetrieverQueryEngine.from_args(retriever, llm, node_postprocessors=[reranker]).query("o DPO?")
    assert reranker.pairs == [("o DPO (encarregado)?", "dpo")]
    assert "Query: o DPO?" in llm.prompts[0]


@pytest.mark.models
@pytest.mark.parametrize(
    ("question", "passage"),
    [
        (
            "O que faz o DPO?",
            "O encarregado recebe as reclamações dos titulares e orienta a equipe.",
        ),
        (
            "O que faz o encarregado?",
            "O DPO recebe as reclamações dos titulares e orienta a equipe.",
        ),
        ("Qual é o valor do VR?", "O vale-refeição é de R$ 40 por dia."),
    ],
)
def test_real_models_understand_a_synonym(multilingual_embedding, question, passage):
    others = ["O que faz o motorista: as entregas.", "O valor da multa é de R$ 130.", "O DP fecha."]
    nodes = [node("right", passage), *(node(text, text) for text in others)]
    index = VectorStoreIndex(nodes, embed_model=multilingual_embedding)
    engine = hybrid_query_engine(index, language="pt", synonyms={**DPO, "VR": "vale-refeição"})
    seen = stages(engine, question)
    scores = seen["rerank"].details["model_scores"]
    assert max(scores, key=scores.get) == seen["rerank"].after_ids[0] == "right"
    assert "right" in seen["bm25"].after_ids[:2]
    assert "right" in seen["dense"].after_ids[:2]
    plain = stages(engine.with_config(engine.config.replace(synonyms=None)), question)
    assert scores["right"] > 2 * plain["rerank"].details["model_scores"]["right"]


@pytest.mark.parametrize(
    "options", [{}, {"mode": "reciprocal_rerank"}, {"blend": 0}, {"exact_identifiers": False}]
)
def test_a_phrase_stays_first_against_the_reranker(options):
    engine = engine_over(**options)
    assert ids(engine.retrieve("A justa causa foi"))[0] == "scattered"
    assert ids(engine.retrieve("A “justa causa” foi"))[:2] == ["phrase", "scattered"]
    assert ids(engine.retrieve('O encarregado disse "nada disso"'))[0] == "dpo"


def test_a_phrase_and_a_code_add_up():
    both = node(
        "both", "Quebrar a ZX-450B de propósito, em serviço ou não, é falta e dá justa causa"
    )
    assert ids(engine_over([*POLICIES, both]).retrieve('"justa causa" ZX-450B'))[0] == "both"


def versions():
    dated = [
        node(
            str(year),
            f"A diária de viagem é de R$ {value}{'.' if year > 2021 else ' por diária.'}",
            updated=f"{year}-03-01",
        )
        for year, value in zip(range(2021, 2025), (180, 200, 230, 260), strict=True)
    ]
    return [*dated, node("new", "O refeitório abre mais cedo.", updated="2025-06-01")]


@pytest.mark.parametrize("options", [{}, {"reranker": None}, {"diversity": False}])
def test_a_boost_acts_before_the_cut(options):
    question, plain = "Qual é a diária atual?", engine_over(versions(), top_n=1, **options)
    assert ids(plain.retrieve(question)) != ["2024"]
    engine = plain.with_config(plain.config.replace(boosts=[RECENT]))
    assert ids(engine.retrieve(question)) == ["2024"]
    assert "new" not in stages(engine, question)["boost"].details["factors"]


@pytest.mark.parametrize(
    "question", ["A diária de viagem atual para Paris", "diária de viagem 180"]
)
def test_a_boost_does_not_pass_the_name_or_number_that_was_asked_for(question):
    paris = node("paris", "A diária de viagem para Paris é de R$ 180.", updated="2019-01-01")
    engine = engine_over([paris, *versions()[1:]], boosts=[RECENT], reranker=None)
    assert ids(engine.retrieve(question))[0] == "paris"


def test_a_boost_leaves_what_passes_the_threshold():
    plain = engine_over(versions(), min_score=0.3)
    engine = plain.with_config(plain.config.replace(boosts=[RECENT]))
    found = [ids(one.retrieve("diária de viagem")) for one in (plain, engine)]
    assert found[1] == ["2024", "2023", "2022", "2021"] == sorted(found[0], reverse=True)


def long_manual(chunks):
    manual = [node(f"m{n}", f"garantia do motor {n}", document="manual") for n in range(chunks)]
    notes = [
        node(f"n{n}", f"Uma nota, a {n}, que também fala de garantia", document=f"note {n}")
        for n in range(4)
    ]
    return manual + notes


@pytest.mark.parametrize("chunks", [8, 60, 450])
@pytest.mark.parametrize(
    "options", [{}, {"reranker": None}, {"diversity": False}, {"min_score": 0.1}]
)
def test_max_per_document_refills_from_other_documents(chunks, options):
    engine = engine_over(long_manual(chunks), **options)
    assert {hit.node.ref_doc_id for hit in engine.retrieve("garantia do motor")} == {"manual"}
    limited = engine.with_config(engine.config.replace(max_per_document=2))
    assert [hit.node_id[0] for hit in limited.retrieve("garantia do motor")] == [*"mmnnn"]


def test_a_file_is_one_document_and_the_trace_says_why_a_passage_went():
    pages = [node(f"p{n}", f"page {n}", document=f"d{n}", file_path="/a.pdf") for n in range(3)]
    with trace() as t:
        kept = DiversityFilter(max_per_document=1).postprocess_nodes(hits(*pages, "a", "b"))
    assert ids(kept) == ["p0", "a", "b"]
    assert "its document already had 1" in t.explain("p1")


def test_weights_reach_the_engine_s_own_store_and_must_agree_with_another():
    nodes = [node("title", "As regras para os carros", title="Frota"), node("text", "A frota")]
    engine = engine_over(nodes, metadata_weights={"title": 5})
    assert stages(engine, "frota")["bm25"].after_ids == ["title", "text"]
    with pytest.raises(ConfigurationError, match=r"metadata_weights.*contradicts"):
        engine.with_config(engine.config.replace(metadata_weights={"title": 2}))
    with pytest.raises(ConfigurationError, match=r"metadata_weights.*contradicts"):
        engine_over(nodes, store=BM25Store(language="pt"), metadata_weights={"title": 2})


def test_everything_survives_saving_and_pickling(tmp_path):
    nodes = [*POLICIES, *versions()]
    options = {"synonyms": DPO, "boosts": [RECENT], "max_per_document": 1, "reranker": None}
    engine = engine_over(nodes, metadata_weights={"title": 2}, **options)
    engine.config.save(tmp_path / "hybrid.json")
    loaded = engine_over(nodes, config=HybridConfig.load(tmp_path / "hybrid.json"), reranker=None)
    for copy in (loaded, pickle.loads(pickle.dumps(engine))):
        for question, best in (("DPO", "dpo"), ("diaira de viagem", "2024")):
            assert ids(copy.retrieve(question))[0] == best


GOLDEN = GoldenSet.from_records(
    {"query": query, "node_id": label}
    for query, label in {
        "o encaregado": "dpo",
        "DPO": "dpo",
        'A "justa causa" foi ZX-450B': "phrase",
        "diária de viagem": "2024",
        "garantia do motor nota": "n1",
    }.items()
)


@pytest.mark.parametrize("lexical_weight", [0, 0.5, 1])
@pytest.mark.parametrize("codes", [False, True])
def test_tuning_replays_what_the_engine_does(lexical_weight, codes):
    nodes = [*POLICIES, *versions(), *long_manual(40)]
    engine = engine_over(nodes, synonyms=DPO, boosts=[RECENT], max_per_document=1, mode="adaptive")
    changes = {"lexical_weight": lexical_weight, "exact_identifiers": codes}
    other = engine.with_config(engine.config.replace(mode="adaptive", **changes))
    for question in GOLDEN:
        replayed, _ = Recording(question, engine.retriever).replay(other)
        real = other.retrieve(question.text)
        assert [(h.node_id, h.score) for h in replayed] == [(h.node_id, h.score) for h in real]


def test_comparing_and_calibrating_see_the_same_engine():
    reranker = OverlapRerank(noise=0)
    nodes = [*POLICIES, *versions(), *long_manual(40)]
    engine = engine_over(nodes, boosts=[RECENT], max_per_document=1, reranker=reranker)
    compared = compare(engine, GOLDEN, metrics="mrr@5")["reranked"].scores("mrr@5")
    assert compared == evaluate(engine, GOLDEN, metrics="mrr@5").scores("mrr@5")
    reranker.pairs.clear()
    calibrate_threshold(engine, GOLDEN, max_wrong_refusals=0.5)
    assert "o encaregado" not in {question for question, _ in reranker.pairs}


BUILDERS = [
    lambda nodes, **given: BM25Retriever.from_defaults(nodes=iter(nodes), **given),
    lambda nodes, **given: HybridFusionRetriever.from_index(
        VectorStoreIndex(nodes), **given
    ).retrievers[1],
    lambda nodes, **given: hybrid_query_engine(
        VectorStoreIndex(nodes), reranker=None, **given
    ).retriever.retrievers[1],
]


@pytest.mark.parametrize("build", BUILDERS)
def test_auto_detects_the_language_and_leaving_it_out_warns(build):
    with pytest.warns(UserWarning, match='language="pt"') as warned:
        assert build(POLICIES).store.analyzer.language == "en"
    assert len(warned) == 1
    english = [node("a", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))]
    codes = [node(str(n), f"SKU-{n} 12V PSU rev{n}") for n in range(30)]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert build(POLICIES, language="auto").store.analyzer.language == "pt"
        build(POLICIES, language="en")
        for nodes in (english, codes, []):
            build(nodes)
            assert build(nodes, language="auto").store.analyzer.language == "en"


def test_auto_yields_to_a_store_or_a_config_and_is_saved_as_what_it_found():
    assert engine_over(language="auto").config.language == "pt"
    assert engine_over(language=None, config=HybridConfig(language="auto")).config.language == "pt"
    assert engine_over(language="auto", config=HybridConfig(language="es")).config.language == "es"
    assert engine_over(language="auto", store=BM25Store(language="es")).config.language == "es"
    with pytest.warns(UserWarning, match='language="pt" to the lexical store'):
        engine_over(language="auto", store=BM25Store())
