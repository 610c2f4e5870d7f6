import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.retrievers.fusion_retriever import FUSION_MODES

from llama_index_hybrid_rerank import BM25Retriever, HybridFusionRetriever
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.results import merge_hits, pin_count
from llama_index_hybrid_rerank.retrievers.exact_matches import MAX_DOCUMENT_FREQUENCY
from tests.helpers import ScriptedLLM, hits, ids, node, where
from tests.retrievers.hybrid.parts import Fixed

QUESTION = "O que fazer sobre a CVE-2024-1234?"
NEAR_MISSES = [node(f"near{n}", f"O que fazer sobre a CVE-2024-{5000 + n}") for n in range(30)]
EXACT = node("exact", "Atualize o firmware do roteador: CVE-2024-1234")


def fusion(*extra, depth=100, **options):
    """The dense side, like a real one, is blind to codes."""
    lexical = BM25Retriever([*NEAR_MISSES, *extra], language="pt", similarity_top_k=depth)
    options = {"exact_identifiers": True, "similarity_top_k": 10, **options}
    return HybridFusionRetriever([Fixed(hits(*NEAR_MISSES)), lexical], **options)


@pytest.mark.parametrize("mode", [*FUSION_MODES, "adaptive"])
def test_the_exact_code_comes_first(mode, ask):
    found = ask(fusion(EXACT, mode=mode, retriever_weights=[9, 1]), QUESTION)
    assert (found[0].node_id, pin_count(found[0])) == ("exact", 1)
    assert len(found) == 10
    assert found[0].score > found[1].score
    assert not any(map(pin_count, found[1:]))


def test_plain_rrf_buries_it():
    assert "exact" not in ids(fusion(EXACT, exact_identifiers=False).retrieve(QUESTION))


def test_it_is_on_in_from_index():
    index = VectorStoreIndex([*NEAR_MISSES, EXACT])
    retriever = HybridFusionRetriever.from_index(index, language="pt")
    assert ids(retriever.retrieve(QUESTION))[0] == "exact"
    index.delete_nodes(["exact"])
    assert "exact" not in ids(retriever.retrieve(QUESTION))


def test_a_holder_that_no_list_reached_is_added():
    long = node("long", "CVE-2024-1234 " + "palavra " * 2000)
    retriever = fusion(long, depth=1)
    question = f"{QUESTION} fazer fazer fazer 5001"
    assert "long" not in ids(retriever.retrievers[1].retrieve(question))
    assert ids(retriever.retrieve(question))[0] == "long"


def test_more_identifiers_held_rank_higher():
    both = node("both", "A ZX-450B sofre da CVE-2024-1234. " + "texto " * 50)
    found = fusion(EXACT, both).retrieve("CVE-2024-1234 na ZX-450B")
    assert [(hit.node_id, pin_count(hit)) for hit in found[:2]] == [("both", 2), ("exact", 1)]


@pytest.mark.parametrize("number", ["1987", "30", "1.500,00", "12%", "10km", "12/03/2021", "5º"])
def test_years_and_ordinary_numbers_pin_nothing(number):
    assert fusion(node("n", f"valor de {number}")).exact_matches(f"o que fazer em {number}?") == []


@pytest.mark.parametrize(
    ("word", "pinned"), [("vCPUs", []), ("eSIMs", []), ("getURLs()", ["n"]), ("net.getURLs", ["n"])]
)
def test_a_plural_is_not_a_name(word, pinned):
    assert ids(fusion(node("n", f"use {word} aqui")).exact_matches(f"e {word}?")) == pinned


@pytest.mark.parametrize(
    "name",
    [
        *("macOS", "McDonald", "Q3", "iPhone", "Office365", "eBay", "B2B", "MP3", "Node.js", "C++"),
        *("node.js", "amazon.com", "ASP.NET"),
    ],
)
def test_a_name_is_not_a_code(name):
    assert fusion(node("n", f"use {name} aqui")).exact_matches(f"e {name}?") == []


@pytest.mark.parametrize(
    "code",
    [
        "PX7Q",
        *("E42", "NR-5", "zx450b", "10.024/2019", "12.345.678/0001-95", "ERR_DENIED", "KeyError"),
        *("NullPointerException", "getUserById", "useState", "config.yaml", "Console.WriteLine"),
        *("Error404", "README.md", "JSON.parse"),
    ],
)
def test_a_code_is(code):
    assert ids(fusion(node("n", f"use {code} aqui")).exact_matches(f"e ({code})?")) == ["n"]


def test_rarity_is_judged_among_the_nodes_that_the_filter_passes():
    others = [node(f"b{n}", "COVID-19", tenant="b") for n in range(MAX_DOCUMENT_FREQUENCY + 1)]
    index = VectorStoreIndex([*others, node("a", "COVID-19", tenant="a")])
    retriever = HybridFusionRetriever.from_index(index)
    assert retriever.exact_matches("COVID-19") == []
    assert ids(retriever.with_filters(where(tenant="a")).exact_matches("COVID-19")) == ["a"]


def test_rewrites_neither_outvote_it_nor_pin_their_own_codes(ask):
    llm = ScriptedLLM(replies=["o que fazer\nfazer algo\nCVE-2024-1234 ou CVE-2024-5003"])
    for retriever in (
        fusion(EXACT, num_queries=4, llm=llm),
        HybridFusionRetriever([fusion(EXACT), Fixed(hits(*NEAR_MISSES))], num_queries=4, llm=llm),
    ):
        found = ask(retriever, QUESTION)
        assert found[0].node_id == "exact"
        assert not any(map(pin_count, found[1:]))


def test_under_a_key_the_holder_stands_for_its_group():
    retriever = fusion(EXACT, key=lambda found: found.node_id in ("exact", "near0"))
    assert ids(retriever.retrieve(QUESTION))[0] == "exact"


def test_a_subclass_that_hides_nodes_is_not_bypassed():
    class Guarded(BM25Retriever):
        def _retrieve(self, query_bundle):
            return []

    with pytest.raises(ConfigurationError, match="BM25Retriever"):
        HybridFusionRetriever([Guarded([EXACT])], exact_identifiers=True)


def test_cached_lists_fuse_as_the_retriever_would():
    retriever = fusion(EXACT, mode="relative_score", retriever_weights=[0.3, 0.7])
    replayed = merge_hits(
        [part.retrieve(QUESTION) for part in retriever.retrievers],
        mode="relative_score",
        weights=[0.3, 0.7],
        top_k=10,
        pinned=retriever.exact_matches(QUESTION),
    )
    assert replayed.hits == retriever.retrieve(QUESTION)
