"""What every lexical store promises. An application changes one constructor and nothing else."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError, FilterError, InputError
from tests.filters.random_filters import passing_ids, random_filters, random_nodes
from tests.helpers import ids, node, where
from tests.stores.places import KINDS, store_opener


@pytest.fixture(params=[*KINDS, "following"])
def open_store(request, tmp_path):
    with store_opener(request.param, tmp_path) as opener:
        yield opener


@pytest.fixture
def store(open_store):
    return open_store(language="pt")


def found(store, query, filters=None, top_k=1000):
    return ids(store.search(query, top_k=top_k, filters=filters))


def held(store):
    return sorted(ids(store.iter_nodes()))


def only(key, operator, value):
    return MetadataFilters(filters=[MetadataFilter(key=key, operator=operator, value=value)])


def test_an_empty_store_answers_and_is_not_falsy(store):
    store.delete("nothing")
    store.delete_nodes(["nothing"])
    store.delete_nodes(filters=where(tenant="A"))
    store.clear()
    assert store.add([]) == []
    assert (store.count(), found(store, "férias"), held(store)) == (0, [], [])
    assert store.get_nodes(["nothing"]) == []
    assert store


def test_scores_are_those_of_bm25(open_store):
    random = Random(0)
    words = [f"word{letter}x" for letter in "abcdefghijkl"]
    nodes = [
        node(f"n{n}", " ".join(random.choices(words, k=random.randint(1, 12)))) for n in range(40)
    ]
    store, reference = open_store(k1=1.2, b=0.6), BM25Store(k1=1.2, b=0.6)
    store.add(nodes[:3])
    store.add(nodes[3:])
    reference.add(nodes)
    query = "wordax wordbx wordbx absent"
    hits = store.search(query, top_k=100)
    expected = {hit.node_id: hit.score for hit in reference.search(query, top_k=100)}
    assert {hit.node_id: hit.score for hit in hits} == pytest.approx(expected, rel=1e-4)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert all(type(hit.score) is float for hit in hits)


def test_the_analyzer_decides_what_matches(store):
    store.add(
        [
            node("exact", "Falha CVE-2024-1234 corrigida"),
            node("near", "Falhas CVE-2024-5678 e CVE-2023-1234"),
            node("cnpj", "Rescisão com a empresa 12.345.678/0001-95"),
            node("title", "Sem assunto", title="Férias", file_path="/srv/contratos/menu.txt"),
            node("blank", "  "),
        ]
    )
    assert found(store, "CVE-2024-1234")[0] == "exact"
    assert found(store, "12345678000195") == found(store, "RESCISOES") == ["cnpj"]
    assert found(store, "ferias") == ["title"]
    assert [found(store, query) for query in ("", "de a o", "zebra", "contrato")] == [[]] * 4
    assert store.count() == 5


def test_a_query_is_never_syntax(store):
    store.add([node("a", "multa de trânsito"), node("b", "salário")])
    for query in ('multa AND (salário* OR "', "-multa +salário", "terms:multa /salário/ {{x}}"):
        assert sorted(found(store, query)) == ["a", "b"]
    assert found(store, "*") == found(store, "*:*") == found(store, "mul*") == []


def test_terms_from_a_custom_tokenizer_stay_whole(open_store):
    analyzer = Analyzer(tokenizer=lambda text: text.split("|"), stemmer=None, stopwords=None)
    store = open_store(analyzer=analyzer)
    store.add([node("a", "new york|" + "x" * 300), node("b", "york|" + "x" * 255)])
    assert found(store, "new york") == found(store, "x" * 300) == ["a"]
    assert found(store, "york") == ["b"]
    with pytest.raises(ConfigurationError, match="custom tokenizer"):
        open_store()


def test_add_replaces_a_node_with_the_same_id(store):
    store.add([node("a", "férias", document="d1", tenant="A")])
    again = [node("a", "multa"), node("a", "salário", document="d2", tenant="B")]
    assert store.add(again) == ["a", "a"]
    store.delete("d1")
    assert store.count() == 1
    assert found(store, "férias multa") == found(store, "salário", where(tenant="A")) == []
    assert found(store, "salário", where(tenant="B")) == ["a"]


def test_any_string_is_a_node_id(store):
    one = str(uuid.UUID(int=0xABCDEF))
    node_ids = ["", " ", "1", "01", "a/b?c#d", "ação 😀", "_all", "*", "x" * 5000, one, one.upper()]
    assert store.add([node(node_id, "multa") for node_id in node_ids]) == node_ids
    assert sorted(found(store, "multa")) == sorted(node_ids)
    assert ids(store.get_nodes([*reversed(node_ids), "unknown"])) == node_ids[::-1]
    store.delete_nodes(["*", one, "1"])
    assert held(store) == sorted(set(node_ids) - {"*", one, "1"})


def test_nodes_come_back_as_they_were_and_as_copies(store):
    rich = node("a", "multa \x00 😀", document="d", tags=["x"], nested={"n": 1.5}, doc_id="mine")
    rich.start_char_idx, rich.excluded_llm_metadata_keys = 7, ["tags"]
    pointer = IndexNode(id_="b", text="salário", index_id="other")
    before = rich.model_dump()
    store.add([rich, pointer])
    store.search("multa", top_k=1)[0].node.metadata["tags"].append("y")
    assert store.search("multa", top_k=1)[0].node.model_dump() == before == rich.model_dump()
    assert store.get_nodes(["b"]) == [pointer]


def test_delete_takes_one_document(store):
    store.add(
        [
            node("a", "multa", document="d1"),
            node("b", "multa", document="d1", ref_doc_id="other"),
            node("c", "multa", document="d10", ref_doc_id="d1"),
            node("d", "multa"),
        ]
    )
    store.delete("d1")
    store.delete("None")
    assert held(store) == sorted(found(store, "multa")) == ["c", "d"]


def test_delete_nodes_needs_both_the_id_and_the_filter(store):
    store.add(
        [node(name, "multa", tenant=tenant) for name, tenant in zip("abc", "AAB", strict=True)]
    )
    store.delete_nodes()
    store.delete_nodes([])
    store.delete_nodes([], where(tenant="A"))
    store.delete_nodes(filters=where())
    store.delete_nodes(filters=where("or"))
    assert store.count() == 3
    store.delete_nodes(["a", "c", "unknown"], where(tenant="A"))
    assert held(store) == ["b", "c"]


def test_more_nodes_than_a_page(store):
    store.add([node(f"n{n}", "multa", document=f"d{n % 2}", code=f"c{n}!") for n in range(1100)])
    assert len(set(found(store, "multa", top_k=20_000))) == len(held(store)) == 1100
    assert found(store, "multa", only("code", "text_match", "c777!"), top_k=2) == ["n777"]
    store.delete("d0")
    assert store.count() == 550
    store.clear()
    assert store.count() == 0


def test_filters_apply_before_top_k(store):
    strong = [node(f"b{n}", "salário salário", tenant="B") for n in range(50)]
    store.add([*strong, node("a", "salário pago com atraso", tenant="A"), node("f", "férias")])
    assert found(store, "salário", where(None, tenant="A"), top_k=1) == ["a"]
    assert found(store, "férias", where(tenant="B")) == []


def test_random_filters_mean_what_the_evaluator_says(store):
    random = Random(1)
    nodes = random_nodes(random, 60)
    store.add(nodes)
    scores = {hit.node_id: hit.score for hit in store.search("common", top_k=100)}
    selective = 0
    for _ in range(150):
        filters, top_k = random_filters(random), random.choice([3, 100])
        expected = passing_ids(nodes, filters)
        hits = store.search("common", top_k=top_k, filters=filters)
        assert set(ids(hits)) <= expected, filters
        best = sorted((scores[node_id] for node_id in expected), reverse=True)[:top_k]
        assert [hit.score for hit in hits] == pytest.approx(best), filters
        selective += 0 < len(expected) < len(nodes)
    assert selective > 50


def test_random_filters_delete_exactly_what_they_match(store):
    random = Random(2)
    nodes = random_nodes(random, 25)
    store.add(nodes)
    for _ in range(15):
        filters = MetadataFilters(filters=[random_filters(random)])
        matching = passing_ids(nodes, filters)
        store.delete_nodes(filters=filters)
        assert held(store) == sorted(set(ids(nodes)) - matching), filters
        store.add([each for each in nodes if each.node_id in matching])


def test_filters_with_more_parts_than_an_engine_takes(store):
    store.add([node("a", "multa", g="g1100"), node("b", "multa", g="z")])
    groups = [MetadataFilter(key="g", value=f"g{n}") for n in range(1101)]
    ranges = [MetadataFilter(key="g", operator=">", value=f"z{n}") for n in range(1100)]
    last = MetadataFilter(key="g", operator=">", value="y")
    deep = where(g="g1100")
    for _ in range(30):
        deep = MetadataFilters(filters=[deep], condition="not")
    assert found(store, "multa", MetadataFilters(filters=groups, condition="or")) == ["a"]
    assert found(store, "multa", MetadataFilters(filters=[*ranges, last], condition="not")) == ["a"]
    assert found(store, "multa", deep) == ["a"]

    tags = list(range(200))
    store.add([node("a", "multa", tags=tags), node("b", "multa", tags=tags[:-1])])
    has_all = only("tags", "all", tags)
    assert found(store, "multa", has_all) == ["a"]
    assert found(store, "multa", MetadataFilters(filters=[has_all], condition="not")) == ["b"]


def test_bad_input_is_refused_and_changes_nothing(store):
    store.add([node("a", "multa", tenant="A")])
    with pytest.raises(FilterError):
        store.search("multa", top_k=1, filters=only("tenant", "==", None))
    with pytest.raises(FilterError):
        store.delete_nodes(filters={"tenant": "A"})
    with pytest.raises(InputError):
        store.delete_nodes("a")
    with pytest.raises(InputError):
        store.add([node("b", "multa"), "text"])
    with pytest.raises(InputError, match="limit"):
        store.add([node("b", "multa"), TextNode(text="x" * 10_000_001)])
    with pytest.raises(InputError, match="limit"):
        store.search("x" * 100_001, top_k=1)
    with pytest.raises(ConfigurationError, match="top_k"):
        store.search("multa", top_k=0)
    assert held(store) == ["a"]


@pytest.mark.parametrize("options", [{"k1": -1}, {"b": 2}, {"language": "klingon"}])
def test_bad_options_are_refused(open_store, options):
    with pytest.raises(ConfigurationError):
        open_store(**options)


def test_settings_are_stored_with_the_data(open_store):
    first = open_store(language="pt-BR", k1=1.1, metadata_keys=["title"])
    first.add([node("a", "contestar")])
    first.clear()
    second = open_store()
    second.add([node("b", "contestar", title="Prazo", author="Silva")])
    assert second.analyzer.language == "pt"
    assert found(first, "contestando") == found(second, "prazo") == ["b"]
    assert found(second, "silva") == []
    assert open_store(language="Portuguese", k1=1.1).count() == 1
    contradictions = {"language": "en", "k1": 1.5, "b": 0.5, "metadata_keys": ["author"]}
    for name, value in contradictions.items():
        with pytest.raises(ConfigurationError, match=name):
            open_store(**{name: value})
    with pytest.raises(ConfigurationError, match="stopwords"):
        open_store(analyzer=Analyzer("pt", stopwords=None))


def test_tenants_and_writers_on_many_threads(open_store):
    stores = [open_store(language="pt"), open_store(language="pt")]

    def work(number):
        store, tenant = stores[number % 2], f"t{number}"
        store.add([node(f"{tenant}-{n}", "salário " * (n + 1), tenant=tenant) for n in range(3)])
        return sorted(found(store, "salário", where(tenant=tenant)))

    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(work, range(6)))
    assert seen == [[f"t{number}-{n}" for n in range(3)] for number in range(6)]


async def test_async_methods_and_the_retriever(store):
    await store.async_add([node(name, "multa", document=name, tenant=name) for name in "abcd"])
    await store.adelete("a")
    await store.adelete_nodes(filters=where(tenant="b"))
    retriever = BM25Retriever.from_defaults(store=store, similarity_top_k=5)
    assert ids(await retriever.with_filters(where(tenant="c")).aretrieve("multas")) == ["c"]
    assert sorted(ids(await store.asearch("multa", top_k=5))) == ["c", "d"]
    await store.aclear()
    assert await store.acount() == 0
