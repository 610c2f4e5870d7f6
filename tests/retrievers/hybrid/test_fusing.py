import copy
import itertools
import json

import pytest
from llama_index.core import Settings, VectorStoreIndex
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.retrievers.fusion_retriever import FUSION_MODES
from llama_index.core.schema import IndexNode, NodeWithScore, QueryBundle

from llama_index_hybrid_rerank import BM25Retriever, HybridFusionRetriever, MultiQuery, trace
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from tests.helpers import HashEmbedding, hits, ids, node
from tests.retrievers.hybrid.parts import Fixed


def fusion(*retrievers, **options):
    return HybridFusionRetriever(retrievers, **{"similarity_top_k": 10, **options})


def test_the_default_is_textbook_rrf(ask):
    deep = Fixed(hits(*map(str, range(99)), "b"))
    found = ask(fusion(Fixed("a"), Fixed("a"), Fixed("b"), deep, similarity_top_k=2))
    assert [(hit.node_id, hit.score) for hit in found] == [("a", 2 / 61), ("b", 1 / 61 + 1 / 160)]
    json.dumps([hit.score for hit in found])


@pytest.mark.parametrize("mode", FUSION_MODES)
def test_weights_count_in_every_mode(mode):
    retriever = fusion(Fixed("a"), Fixed("b"), mode=mode, retriever_weights=[1, 4])
    assert ids(retriever.retrieve("q")) == ["b", "a"]


@pytest.mark.parametrize("mode", ["relative_score", "dist_based_score", "simple"])
def test_score_modes_give_the_stock_scores(mode):
    options = {"mode": mode, "num_queries": 1, "similarity_top_k": 3, "use_async": False}
    ours = HybridFusionRetriever([Fixed("abcd"), Fixed("cae")], **options).retrieve("q")
    stock = QueryFusionRetriever([Fixed("abcd"), Fixed("cae")], **options).retrieve("q")
    assert {h.node_id: h.score for h in ours} == pytest.approx({h.node_id: h.score for h in stock})


def test_a_retriever_without_weight_is_not_searched():
    idle = Fixed("b")
    assert ids(fusion(Fixed("a"), idle, retriever_weights=[1, 0]).retrieve("q")) == ["a"]
    assert idle.asked == []


def test_identity_is_the_id_or_a_key():
    clause = [Fixed(hits(node(name, "Foro de Recife"))) for name in ("second", "first")]
    assert ids(fusion(*clause).retrieve("q")) == ["first", "second"]
    [only] = fusion(*clause, key=lambda found: found.text).retrieve("q")
    assert (only.node_id, only.score) == ("first", 2 / 61)


def test_the_surviving_copy_does_not_depend_on_order():
    copies = [
        hits(node("a", "text", x=1, y=2)),
        hits(node("a", "text", y=2, x=1)),
        hits("z", node("a", "another text")),
    ]
    outcomes = {
        tuple(hit.to_json() for hit in fusion(*map(Fixed, order)).retrieve("q"))
        for order in itertools.permutations(copies)
    }
    [outcome] = outcomes
    assert len(outcome) == 2


def test_repeats_and_distances():
    assert ids(fusion(Fixed("abb")).retrieve("q")) == ["a", "b"]
    distances = [NodeWithScore(node=node(key, key), score=n) for n, key in enumerate("cab")]
    assert ids(fusion(Fixed(distances)).retrieve("q")) == ["c", "a", "b"]


@pytest.mark.parametrize("mode", FUSION_MODES)
def test_cached_hits_are_unchanged(mode, ask):
    parts = [Fixed("abc"), Fixed("cb")]
    before = copy.deepcopy([part.results for part in parts])
    for hit in ask(fusion(*parts, mode=mode)):
        hit.score = -1
    assert [part.results for part in parts] == before


def test_dense_retrievers_of_different_dimensions(ask):
    indexes = [
        VectorStoreIndex([node(f"n{size}", "férias")], embed_model=HashEmbedding(dimensions=size))
        for size in (4, 8)
    ]
    question = QueryBundle("férias")
    assert ids(ask(fusion(*(index.as_retriever() for index in indexes)), question)) == ["n4", "n8"]
    assert question == QueryBundle("férias")


def test_no_llm_is_resolved_without_rewriting(monkeypatch, ask):
    monkeypatch.setattr(type(Settings), "llm", property(lambda _: pytest.fail("an LLM was read")))
    index = VectorStoreIndex([node("a", "férias")])
    assert ids(ask(HybridFusionRetriever.from_index(index, llm="default"), "férias")) == ["a"]


def test_it_is_a_query_fusion_retriever_in_a_stock_engine():
    retriever = fusion(Fixed("ab"), use_async=False, verbose=False)
    assert isinstance(retriever, QueryFusionRetriever)
    assert retriever.mode == FUSION_MODES.RECIPROCAL_RANK
    assert ids(RetrieverQueryEngine.from_args(retriever).query("q").source_nodes) == ["a", "b"]


def test_index_nodes_lead_to_their_objects():
    link = IndexNode(text="more", index_id="inner")
    retriever = fusion(Fixed(hits(link)), object_map={"inner": Fixed("x")})
    assert ids(retriever.retrieve("q")) == ["x"]


def test_from_index_searches_deeper_than_it_returns():
    index = VectorStoreIndex([node(f"n{n}", f"rescisão número {n}") for n in range(150)])
    retriever = HybridFusionRetriever.from_index(index, language="pt", similarity_top_k=3)
    assert isinstance(retriever.retrievers[1], BM25Retriever)
    assert [len(part.retrieve("rescisoes")) for part in retriever.retrievers] == [100, 100]
    assert len(retriever.retrieve("rescisoes")) == 3
    assert retriever.retrieve("") == []
    assert len(HybridFusionRetriever.from_index(index, similarity_top_k=120).retrieve("x")) == 120


def test_the_trace_has_each_search_once_and_each_share(ask):
    index = VectorStoreIndex([node("a", "férias")])
    parts = [*HybridFusionRetriever.from_index(index).retrievers, index.as_retriever(), Fixed("a")]
    with trace() as traced:
        ask(fusion(*parts), "férias")
    *searches, fused = traced.queries[0].stages
    names = ["Fixed", "bm25", "dense", "dense #2"]
    assert sorted(search.name for search in searches) == names
    assert fused.details["shares"] == {"a": dict.fromkeys(names, 1 / 61)}


@pytest.mark.parametrize(
    "options",
    [
        {"retrievers": []},
        {"retrievers": Fixed("a")},
        {"retrievers": ["bm25"]},
        {"retriever_weights": [1, 2]},
        {"mode": "rrf"},
        {"similarity_top_k": 0},
        {"num_queries": 0},
        {"timeout": 0},
        {"rewrite_timeout": "5"},
        {"on_error": "ignore"},
        {"key": "text"},
        {"original_query_weight": 0},
        {"exact_identifiers": True},
        {"expansions": [MultiQuery]},
        {"expansions": [MultiQuery(num_queries=3)], "num_queries": 4},
    ],
    ids=lambda options: "-".join(options),
)
def test_bad_options(options):
    with pytest.raises(ConfigurationError):
        HybridFusionRetriever(**{"retrievers": [Fixed("a")], **options})


def test_an_unknown_option_is_an_error():
    with pytest.raises(TypeError, match="top_k"):
        HybridFusionRetriever.from_index(VectorStoreIndex([]), top_k=3)


def test_an_oversized_question_is_refused_even_when_degrading():
    with pytest.raises(InputError, match="limit"):
        fusion(Fixed("a"), on_error="degrade").retrieve("x" * 100_001)
