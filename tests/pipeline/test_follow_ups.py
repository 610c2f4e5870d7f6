"""Questions that lean on earlier turns, and those that leave them behind."""

import copy

import pytest
from llama_index.core import QueryBundle, SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.llms import ChatMessage

from llama_index_hybrid_rerank import (
    CondenseQuestion,
    RecursiveChunker,
    hybrid_query_engine,
    trace,
)
from llama_index_hybrid_rerank.errors import InputError
from tests.helpers import ROOT, HashEmbedding, ScriptedLLM, ids, where
from tests.pipeline.talking import FINE, HANDBOOK, REFUND, TermRerank, after, engine_over
from tests.retrievers.test_as_typed import OwnStore
from tests.stores.places import KINDS, store_opener


def best(engine, question, *earlier):
    return engine.retrieve(question, history=after(*earlier))[0].node_id


def read_as(question, *earlier, **options):
    reranker = TermRerank()
    engine_over(reranker=reranker, **options).retrieve(question, history=after(*earlier))
    (asked,) = {query for query, _ in reranker.pairs}
    return asked


@pytest.mark.parametrize("lexical_weight", [0, 1])
async def test_each_search_takes_the_subject_from_the_history(lexical_weight):
    engine = engine_over(lexical_weight=lexical_weight)
    for earlier, expected in [(REFUND, "refund"), (FINE, "fine")]:
        assert best(engine, "por quê?", earlier) == expected
        assert ids(await engine.aretrieve("por quê?", history=after(earlier)))[0] == expected


@pytest.mark.parametrize("kind", [*KINDS, "own"])
@pytest.mark.parametrize("question", ["e o prazo?", "e o limite?"])
def test_on_every_store_and_with_synonyms(kind, question, tmp_path):
    with store_opener("embedded" if kind == "own" else kind, tmp_path) as opener:
        store = (OwnStore if kind == "own" else opener)(language="pt")
        engine = engine_over(store=store, lexical_weight=1, synonyms={"limite": "prazo"})
        assert engine.retrieve(question)[0].node_id == "note"
        assert [best(engine, question, one) for one in (REFUND, FINE)] == ["refund", "fine"]
        assert best(engine, "Quantos dias de férias por ano?", FINE) == "holidays"
        hidden = engine.with_filters(where(tenant="b"))
        assert ids(hidden.retrieve(question, history=after(REFUND))) == ["note"]


def test_the_latest_subject_counts_most_and_outlasts_small_talk():
    engine = engine_over(lexical_weight=1)
    assert best(engine, "e o prazo?", REFUND, FINE) == "fine"
    assert best(engine, "e o prazo?", FINE, REFUND, "ok", "obrigado!", "certo") == "refund"
    assert best(engine, "e o filtro?", "O que é a ZX-450B?", "e o que ela usa?") == "pump"


def test_a_synonym_in_an_earlier_turn_counts():
    engine = engine_over(lexical_weight=1, synonyms={"ressarcimento": "reembolso"})
    assert best(engine, "e o prazo?", "Como peço ressarcimento?") == "refund"


def test_a_long_earlier_turn_does_not_outvote_one_word():
    assert best(engine_over(lexical_weight=1), "férias", HANDBOOK[0].text) == "holidays"


def test_the_reranker_gets_the_subject_only_while_it_is_the_subject():
    assert read_as("e o prazo?", REFUND) == "e o prazo? reembolso viagem"
    assert read_as("e o prazzo?", REFUND) == "e o prazzo (prazo)? reembolso viagem"
    assert read_as("pode explicar melhor?", FINE) == FINE
    assert read_as("tem certeza?", REFUND, FINE, "e o prazo?") == f"{FINE} e o prazo?"
    assert read_as("e o prazo?", REFUND, FINE) == "e o prazo? recurso contra multa"
    assert read_as("como resolvo?", "O que há com a ZX-450B?") == "como resolvo? ZX-450B"
    assert read_as("quem assina isso?", FINE) == "quem assina isso? recurso contra multa"
    assert read_as("ele é curto?", FINE) == "ele é curto? recurso contra multa"  # as "note" is
    assert [read_as(one, FINE) for one in ("e o wifi?", "IT policy")] == ["e o wifi?", "IT policy"]
    assert read_as("E as férias?", FINE) == "E as férias?"
    assert read_as("E as férias?", "Em que dias cabe recurso contra multa?") == "E as férias?"


@pytest.mark.parametrize(
    "question",
    [
        "Is it OK to bring a dog?",
        "Who won the cup this month?",
        "Does a dog need its own badge?",
        "Quem ganhou a copa esse ano?",
        "Se o cachorro latir na portaria, ele sai?",
        "What is Go?",
        "E o SIM?",
    ],
)
def test_a_new_subject_is_not_taken_for_a_cue(question):
    assert read_as(question, FINE) == question


def test_a_threshold_passes_a_follow_up_and_not_a_question_off_the_subject():
    engine = engine_over(reranker=TermRerank(), min_score=0.4)
    assert engine.retrieve("pode explicar?") == []
    assert ids(engine.retrieve("pode explicar?", history=after(FINE))) == ["fine"]
    assert engine.retrieve("Qual a receita de bolo?", history=after(FINE)) == []


def test_no_llm_is_called_and_nothing_is_kept(no_llm):
    engine, history = engine_over(), after(FINE)
    before, given = engine.retrieve("e o prazo?"), copy.deepcopy(history)
    assert engine.retrieve("e o prazo?", history=history) != before
    assert engine.retrieve("e o prazo?") == before
    assert history == given


@pytest.mark.parametrize(
    "history",
    [
        [],
        [ChatMessage(role="system", content=FINE), ChatMessage(role="tool", content=FINE)],
        [ChatMessage(role="user", content=None), {"role": "user", "content": " "}],
        after("e o  prazo?"),
    ],
)
def test_a_history_with_no_earlier_question_changes_nothing(history):
    engine = engine_over(reranker=TermRerank())
    assert engine.retrieve("e o prazo?", history=history) == engine.retrieve("e o prazo?")


def test_mappings_serve_and_a_huge_turn_is_cut():
    history = [{"role": "user", "content": REFUND + " " * 2000 + "multa " * 1_000_000}]
    assert ids(engine_over().retrieve(QueryBundle("por quê?"), history=history))[0] == "refund"


@pytest.mark.parametrize(
    "history", [REFUND, [REFUND], [{"role": "boss", "content": "x"}], [{"content": "x"}], 3]
)
def test_a_malformed_history_is_refused(history):
    with pytest.raises(InputError, match="ChatMessage"):
        engine_over().retrieve("e o prazo?", history=history)


def test_the_engines_own_model_embeds_the_turns():
    class Noting(HashEmbedding):
        seen: list

        def _get_query_embedding(self, query):
            self.seen.append(query)
            return super()._get_query_embedding(query)

    model = Noting(seen=[])
    best(engine_over(embed_model=model), "e o prazo?", REFUND, FINE)
    assert model.seen == ["e o prazo?", f"{FINE}\n{REFUND}"]


def test_other_rewrites_keep_the_subject():
    engine = engine_over(expansions=[lambda _: ["qual o prazo", "prazo máximo"]], lexical_weight=1)
    assert [best(engine, "e o prazo?", one) for one in (REFUND, FINE)] == ["refund", "fine"]


def test_the_trace_shows_what_was_added():
    with trace() as t:
        best(engine_over(reranker=TermRerank()), "e o prazo?", REFUND)
    assert [query.query for query in t.queries] == ["e o prazo?"]
    assert "from earlier turns:" in str(t)
    assert "read as: e o prazo? reembolso" in str(t)


class TestCondenseQuestion:
    SHOWN = (
        ChatMessage(role="user", content="O que comprar?"),
        ChatMessage(role="assistant", content="A bomba {query}."),
    )

    async def test_the_rewrite_is_searched_beside_the_question(self):
        llm, reranker = (
            ScriptedLLM(replies=["Pergunta: Qual o filtro da bomba azul?"]),
            TermRerank(),
        )
        engine = engine_over(llm=llm, expansions=[CondenseQuestion()], reranker=reranker)
        with trace() as t:
            assert ids(engine.retrieve("e o filtro?", history=self.SHOWN))[0] == "pump"
        searched = {stage.query for stage in t.queries[0].stages if stage.name == "bm25"}
        assert searched == {"e o filtro?", "Qual o filtro da bomba azul?"}
        assert {query for query, _ in reranker.pairs} == {"e o filtro? bomba"}
        assert ids(await engine.aretrieve("e o filtro?", history=self.SHOWN))[0] == "pump"
        (prompt,) = llm.prompts
        assert "user: O que comprar?\nassistant: A bomba {query}." in prompt

    def test_a_yes_takes_the_subject_that_the_assistant_offered(self):
        offer = {"role": "assistant", "content": "Quer saber do atestado médico?"}
        llm = ScriptedLLM(replies=["Qual o prazo do atestado médico?"])
        engine = engine_over(llm=llm, expansions=[CondenseQuestion()], reranker=TermRerank())
        hits = engine.retrieve("sim, por favor", history=[*after(REFUND), offer])
        assert ids(hits)[0] == "note"

    def test_conversations_do_not_share_rewrites(self):
        llm = ScriptedLLM(replies=[lambda p: "prazo da multa" if FINE in p else "prazo do hotel"])
        engine = engine_over(llm=llm, expansions=[CondenseQuestion()], lexical_weight=1)
        assert [best(engine, "e o prazo?", one) for one in (FINE, REFUND)] == ["fine", "refund"]
        assert FINE not in llm.prompts[1]

    async def test_a_first_question_costs_no_call(self, no_llm):
        engine = engine_over(expansions=[CondenseQuestion()])
        plain = engine_over().retrieve(FINE)
        assert engine.retrieve(FINE) == await engine.aretrieve(FINE, history=[]) == plain

    @pytest.mark.parametrize("reply", ["E o prazo?", "", RuntimeError("down")])
    def test_without_a_rewrite_the_history_still_counts(self, reply):
        rewriter = CondenseQuestion(llm=ScriptedLLM(replies=[reply]))
        found = [
            engine_over(expansions=one, on_error="degrade").retrieve(
                "e o prazo?", history=after(FINE)
            )
            for one in ([rewriter], [])
        ]
        assert found[0] == found[1]


@pytest.mark.models
def test_real_models_follow_a_subject_and_leave_it(multilingual_embedding):
    documents = SimpleDirectoryReader(ROOT / "examples/knowledge_base").load_data()
    nodes = RecursiveChunker(language="pt").get_nodes_from_documents(documents)
    index = VectorStoreIndex(nodes, embed_model=multilingual_embedding)
    engine = hybrid_query_engine(index, language="pt", min_score=0.02, reading="focused")
    who_pays = "Quem paga a multa de trânsito?"
    for earlier, question, section in [
        ("Posso contestar uma infração de trânsito?", "e o prazo?", "Recurso contra autuação"),
        ("Como envio um atestado médico?", "e o prazo?", "Atestado médico"),
        (who_pays, "pode explicar melhor?", "Multas"),
        (who_pays, "E as férias?", "Férias"),
    ]:
        first = engine.retrieve(question, history=after(earlier))[0]
        assert first.metadata["header_path"].endswith(section)
    assert engine.retrieve("Qual é a receita de bolo de cenoura?", history=after(who_pays)) == []
