"""The default ranking through the public names, and the rankings that it must not change."""

import json

import pytest
from llama_index.core import MockEmbedding, VectorStoreIndex

from llama_index_hybrid_rerank import (
    HybridConfig,
    HybridFusionRetriever,
    HyDE,
    LLMScoreRerank,
    ParentChildChunker,
    hybrid_query_engine,
    trace,
)
from llama_index_hybrid_rerank.evaluation import GoldenSet, GoldenSetWarning, compare
from llama_index_hybrid_rerank.inference.onnx_backend import OnnxBackend
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from tests.evaluation.support import OverlapRerank, synthetic
from tests.helpers import ROOT, ScriptedLLM, ids, node, where
from tests.indexes import document, index_over, vector_store

ANSWER = "We reimburse the expense of a personal laptop"


class Prefers(BaseRerank):
    def score(self, query, nodes):
        return [9.0 if "reimburse" in one.text else 0.0 for one in nodes]


def stage_of(engine, question, kind):
    with trace() as traced:
        engine.retrieve(question)
    return next(stage for stage in traced.queries[0].stages if stage.kind == kind)


@pytest.fixture(scope="module")
def collection():
    return synthetic()


def test_a_products_name_pins_nothing():
    apps = [node(f"app{n}", f"install app {n} on macOS") for n in range(5)]
    engine = hybrid_query_engine(VectorStoreIndex([*apps, node("a", ANSWER)]), reranker=Prefers())
    assert engine.retrieve("Can I expense a personal macOS laptop?")[0].node_id == "a"


@pytest.mark.parametrize(
    "options",
    [{}, {"diversity": False}, {"parents": True}, {"blend": 0.5}, {"reranker": None}, {"top_n": 2}],
)
def test_pins_never_take_every_place(options):
    apps = [node(f"app{n}", f"install app {n} on the ZX-450B") for n in range(9)]
    index = VectorStoreIndex([*apps, node("a", ANSWER), node("b", "The canteen opens at nine")])
    engine = hybrid_query_engine(index, **{"reranker": Prefers(), **options})
    question = "Can I expense a personal ZX-450B laptop?"
    *pinned, last = found = engine.retrieve(question)
    assert len(found) == engine.config.top_n
    assert last.node_id == "a"
    assert all("ZX-450B" in hit.text for hit in pinned)
    golden = GoldenSet.from_records([{"query": question, "doc_id": "a"}])
    with pytest.warns(GoldenSetWarning):
        final = compare(engine, golden)["reranked" if engine.reranker else "fused"]
    assert final.results[0].ranking.first_relevant == len(found)


def test_pins_do_not_spend_the_parents_whole_budget():
    steps = "Press next and wait. " * 170
    apps = [node(f"app{n}", f"Install app {n} on the ZX-450B. {steps}") for n in range(6)]
    index = VectorStoreIndex([*apps, node("a", f"{ANSWER}. {steps}")])
    engine = hybrid_query_engine(index, reranker=Prefers(), parents=True)
    found = ids(engine.retrieve("Can I expense a personal ZX-450B laptop?"))
    assert [key[:3] for key in found] == ["app", "app", "a"]


def test_compare_measures_what_the_parents_budget_gives_the_engine():
    steps = "Press next and wait. " * 100
    apps = [node(f"app{n}", f"Install app {n} on the ZX-450B. {steps}") for n in range(8)]
    for app in apps[:2]:
        app.text = f"Can I expense a personal ZX-450B laptop? {app.text}"
    index = VectorStoreIndex([*apps, node("a", f"{ANSWER}. {steps}")])
    engine = hybrid_query_engine(index, reranker=None, parents=True)
    question = "Can I expense a personal ZX-450B laptop?"
    golden = GoldenSet.from_records([{"query": question, "doc_id": "a"}])
    assert ids(engine.retrieve(question))[-1] == "a"
    with pytest.warns(GoldenSetWarning):
        assert compare(engine, golden, metrics=["recall@5", "ndcg@10"])["fused"]["recall@5"] == 1


def test_each_code_of_a_comparison_keeps_its_passage():
    flaws = [node(f"c{n}", f"CVE-2024-100{n} is a flaw in the router") for n in range(3)]
    index = VectorStoreIndex([*flaws, node("other", "The canteen opens at nine")])
    engine = hybrid_query_engine(index, reranker=Prefers(), top_n=2)
    assert sorted(ids(engine.retrieve("Compare CVE-2024-1000 and CVE-2024-1001"))) == ["c0", "c1"]


def test_one_clause_in_three_contracts_comes_back_three_times():
    clause = "A multa por rescisão antecipada é de dez por cento do saldo."
    nodes = [node(name, clause, cliente=name) for name in ("Ambev", "Natura", "Vale")]
    index = VectorStoreIndex([*nodes, node("again", clause, cliente="Vale", file_name="v (1).pdf")])
    engine = hybrid_query_engine(index, language="pt", reranker=None)
    found = engine.retrieve("Compare a multa de Ambev, Natura e Vale")
    assert sorted(hit.metadata["cliente"] for hit in found) == ["Ambev", "Natura", "Vale"]


def test_bm25_weighs_as_much_as_its_hits_match(collection):
    index, _ = collection
    engine = hybrid_query_engine(index, reranker=None)
    words = index.docstore.get_node("n0").text.split()[:2]
    same, other = (
        stage_of(engine, " ".join(question), "fuse").details["weights"]
        for question in (words, [words[0], "put", "quite", "differently", "today"])
    )
    assert same["bm25"] > 1.5 * other["bm25"]
    assert same["bm25"] + same["dense"] == pytest.approx(1)
    assert stage_of(engine, "unheard", "fuse").details["weights"] == {"dense": 1, "bm25": 0}


def test_length_speaks_for_bm25_only_where_its_hits_match_well():
    def weight(question, repeats):
        texts = [f"laptop expense {n}. " + "Press next and wait. " * repeats for n in range(4)]
        index = VectorStoreIndex([node(f"n{n}", text) for n, text in enumerate(texts)])
        engine = hybrid_query_engine(index, reranker=None)
        return stage_of(engine, question, "fuse").details["weights"]["bm25"]

    assert weight("laptop expense", 170) > weight("laptop expense", 40)
    by_chance = "laptop stolen abroad, police report, insurance claim"
    assert weight(by_chance, 170) < weight(by_chance, 40)


def test_a_trace_shows_the_weights(collection):
    index, golden = collection
    with trace() as traced:
        hybrid_query_engine(index, reranker=Prefers(), reranker_weight=2).retrieve(
            golden.questions[1].text
        )
    assert "weights: dense 0." in str(traced)
    assert "weights: fusion 1.00, logit 1.00" in str(traced)


@pytest.mark.parametrize("reranker", [None, OverlapRerank(sign=1000)])
@pytest.mark.parametrize("rewriting", [{}, {"num_queries": 3}, {"expansions": [HyDE()]}])
async def test_scores_lie_between_0_and_1_sync_and_async(collection, reranker, rewriting):
    index, golden = collection
    llm = ScriptedLLM(replies=[f"{golden.questions[7].text}\n{golden.questions[8].text}"])
    engine = hybrid_query_engine(index, reranker=reranker, llm=llm, **rewriting)
    for question in golden.questions[:2]:  # the first has a code
        found = engine.retrieve(question.text)
        scores = [hit.score for hit in found]
        assert [1, *scores, 0] == sorted([1, *scores, 0], reverse=True)
        assert found == await engine.aretrieve(question.text)


def test_an_embedding_with_no_opinion_leaves_bm25s_order():
    nodes = [node(f"n{n}", f"{'fine ' * n}notice {n}") for n in range(12)]
    index = VectorStoreIndex(nodes, embed_model=MockEmbedding(embed_dim=8))
    retriever = HybridFusionRetriever.from_index(index, mode="adaptive", similarity_top_k=9)
    assert ids(retriever.retrieve("fine")) == ids(retriever.retrievers[1].retrieve("fine"))[:9]
    assert HybridFusionRetriever.from_index(index).mode == "reciprocal_rerank"


def test_an_llms_grade_outweighs_fusion():
    nodes = [node("first", "laptop expense laptop"), node("graded", ANSWER), node("c", "canteen")]
    llm = ScriptedLLM(replies=['{"grades": [{"id": 1, "grade": 2}, {"id": 2, "grade": 3}]}'])
    grader = LLMScoreRerank(llm=llm)
    engine = hybrid_query_engine(VectorStoreIndex(nodes), reranker=grader, pool_size=2, top_n=2)
    assert ids(engine.retriever.retrieve("laptop expense"))[0] == "first"
    assert ids(engine.retrieve("laptop expense"))[0] == "graded"


CALLS = json.loads((ROOT / "tests/fixtures/rankings_v1.json").read_bytes())


@pytest.mark.parametrize("call", CALLS, ids=lambda call: str(call["options"]))
def test_a_call_that_names_fixed_weights_ranks_as_version_0_1_did(collection, call):
    index, golden = collection
    reranker = None if call["reranker"] is None else OverlapRerank(**call["reranker"])
    engines = [hybrid_query_engine(index, reranker=reranker, **call["options"])]
    default = hybrid_query_engine(index, reranker=reranker)
    engines.append(default.with_config(default.config.replace(**call["options"])))
    engines.append(default.with_config(default.config.model_copy(update=call["options"])))
    for engine in engines:
        for question, expected in zip(golden.questions, call["hits"], strict=False):
            found = engine.retrieve(question.text)
            assert ids(found) == list(expected)
            assert [hit.score for hit in found] == pytest.approx(list(expected.values()), abs=1e-5)


def test_an_adaptive_mode_that_was_asked_for_holds_beside_a_reranker(collection):
    index, golden = collection
    engine = hybrid_query_engine(index, mode="adaptive", reranker=OverlapRerank(blend=0.3))
    fixed = engine.config.replace(mode="relative_score")
    assert (fixed.blend, fixed.lexical_weight) == (0.3, 0.7)
    leaned = engine.with_config(engine.config.replace(lexical_weight=0.3))
    named = hybrid_query_engine(
        index, mode="adaptive", lexical_weight=0.3, reranker=OverlapRerank()
    )
    assert leaned.retrieve(golden.questions[1].text) == named.retrieve(golden.questions[1].text)


def test_a_subclass_keeps_its_own_blend_and_pool_size(collection):
    class Remote(OverlapRerank):
        blend: float = 0.4
        pool_size: int = 4  # connections

    index, golden = collection
    engine = hybrid_query_engine(index, reranker=Remote())
    named = hybrid_query_engine(index, reranker=OverlapRerank(), blend=0.4)
    assert engine.retrieve(golden.questions[1].text) == named.retrieve(golden.questions[1].text)
    assert engine.reranker.pool_size == 4


def test_a_blend_that_is_assigned_takes_effect(collection):
    index, golden = collection
    engine = hybrid_query_engine(index, reranker=OverlapRerank(sign=-9))
    question = golden.questions[1].text
    fused = ids(engine.retriever.retrieve(question))[:5]
    assert ids(engine.retrieve(question)) != fused
    engine.reranker.blend = 1
    assert ids(engine.retrieve(question)) == fused


@pytest.mark.models
class TestWithTheCrossEncoder:
    def test_it_reads_a_small_pool_of_excerpts(self, collection):
        index, golden = collection
        engine = hybrid_query_engine(index)
        assert (engine.reranker.reading, engine.reranker.precision) == ("focused", "fast")
        reranking = stage_of(engine, golden.questions[1].text, "rerank")
        assert len(reranking.details["model_scores"]) == engine.config.pool_size < 20

    def test_other_settings_share_its_scores(self, collection, monkeypatch):
        engine = hybrid_query_engine(collection[0])
        found = engine.retrieve("ZX-401B")
        monkeypatch.setattr(OnnxBackend, "logits", None)
        assert engine.with_config(engine.config.replace(top_n=3)).retrieve("ZX-401B") == found[:3]

    def test_a_threshold_lets_no_unread_passage_through(self, collection):
        index, golden = collection
        config = HybridConfig(min_score=0, reading="focused", pool_size=3, top_n=10)
        engine = hybrid_query_engine(index, config=config)
        assert len(engine.retrieve(golden.questions[1].text)) == 3

    def test_compare_reads_past_the_pool_without_enlarging_it(self, collection):
        index, golden = collection
        question = golden.questions[1]
        engine = hybrid_query_engine(index)
        with pytest.warns(GoldenSetWarning):
            passages = compare(engine, GoldenSet([question]))["reranked"].results[0].passages
        assert len(passages) >= 20
        found = engine.retrieve(question.text)
        assert [(one.node_id, one.score) for one in passages[:5]] == [
            (hit.node_id, hit.score) for hit in found
        ]

    def test_copies_do_not_crowd_the_answer_out_of_the_pool(self):
        copy = "Laptop expense forms and laptop expense codes are listed on the intranet."
        nodes = [node(f"copy{n}", copy, tenant="a") for n in range(20)]
        nodes += [node("a", ANSWER, tenant="a"), node("b", ANSWER, tenant="b")]
        engine = hybrid_query_engine(VectorStoreIndex(nodes)).with_filters(where(tenant="a"))
        reranking = stage_of(engine, "laptop expense", "rerank")
        assert reranking.before_ids.index("a") == 20
        assert "a" in reranking.details["model_scores"]
        assert sorted(key[0] for key in ids(engine.retrieve("laptop expense"))) == ["a", "c"]

    def test_pins_do_not_crowd_the_answer_out_of_the_pool(self):
        apps = [node(f"app{n}", f"Install app {n} on the ZX-450B") for n in range(10)]
        lures = [node(f"bag{n}", f"Can I expense a personal laptop bag {n}") for n in range(3)]
        engine = hybrid_query_engine(VectorStoreIndex([*apps, *lures, node("a", ANSWER)]))
        reranking = stage_of(engine, "Can I expense a personal ZX-450B laptop?", "rerank")
        assert reranking.before_ids.index("a") >= engine.config.pool_size
        assert "a" in reranking.details["model_scores"]

    def test_children_of_few_parents_still_fill_the_list(self):
        index = index_over(vector_store("default"))
        chunker = ParentChildChunker(docstore=index.docstore, chunk_size=32, parent_chunk_size=512)
        rules = " ".join(f"Rule {n} says that the yard fee of the yard is paid." for n in range(32))
        files = [document("rules", rules), document("other", "A fee applies to late parcels.")]
        index.insert_nodes(chunker.get_nodes_from_documents(files))
        found = hybrid_query_engine(index, parents=True).retrieve("yard fee")
        assert {hit.node.ref_doc_id for hit in found} == {"rules", "other"}
