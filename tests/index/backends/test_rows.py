"""What the back ends of Chroma, LanceDB and Milvus promise, each on its real store."""

import copy
from random import Random

import pytest
from llama_index.core.vector_stores import VectorStoreQuery

from llama_index_hybrid_rerank.errors import NotCopyableError
from llama_index_hybrid_rerank.filters.meaning import normalize_filters
from llama_index_hybrid_rerank.index.backends import backend_for
from tests.filters.random_filters import passing_ids
from tests.helpers import HashEmbedding, ids, node
from tests.index.backends.reading import as_written, nearest, stamps
from tests.index.places import PLACES, embedded, in_another_process
from tests.index.typed_filters import TEXTS, any_filters, only, typed_nodes

KINDS = ["chroma", "lancedb", "milvus"]
NODES = typed_nodes(Random(1), 60)


@pytest.fixture(params=KINDS)
def place(request, tmp_path):
    return PLACES[request.param](tmp_path)


@pytest.fixture(scope="module", params=KINDS)
def filled(request, tmp_path_factory):
    place = PLACES[request.param](tmp_path_factory.mktemp("filled"))
    place.add(NODES)
    return backend_for(place.open())


def stamps_at(place):
    backend = backend_for(place.open())
    return backend.name, stamps(backend)


def test_an_untouched_node_reads_back_as_it_was_written(filled):
    assert as_written(filled.fetch(ids(NODES))) == as_written(NODES)
    assert as_written(filled.iter_nodes()) == as_written(NODES)
    assert as_written(nearest(filled).nodes) == as_written(NODES)


def test_the_store_is_never_given_too_narrow_a_filter(filled):
    random = Random(2)
    for _ in range(120):
        filters = any_filters(random)
        assert passing_ids(NODES, filters) <= set(nearest(filled, filters).ids), filters


@pytest.mark.parametrize(
    "filters",
    [
        only(("tenant", "==", "São Paulo")),
        only(("seção", "in", ["São Paulo", "d'Ávila", '"', "\\", "x\ny", "%", "a == b", '["a"]'])),
        only(("tenant", "!=", "a")),
        only(("tenant", "nin", ["a", "d'Ávila", "\\'"])),
        only(("groups", "any", ["ab", '"'])),
        only(("groups", "all", ["a", "\\'"])),
        only(("groups", "nin", ["a"])),
        only(("year", "in", [1.0, 2024, "2"])),
        only(("public", "==", 1)),
        only(("ref_doc_id", "==", "d1")),
        only(("tenant", "==", "ab"), ("missing", "==", "a"), ("year", "==", "a"), condition="or"),
        only(("tenant", "==", "ab"), ("year", "==", 2), condition="not"),
        only(("groups", "in", ["ab", *map(str, range(500))])),
    ],
)
def test_a_permission_runs_in_the_store(filled, filters):
    expected = passing_ids(NODES, filters)
    assert 0 < len(expected) < len(NODES)
    assert set(nearest(filled, filters).ids) == expected
    assert set(ids(filled.iter_nodes(normalize_filters(filters)))) == expected


def test_ids_stay_text_and_may_be_thousands(place):
    odd = [node(text, "common", document=text) for text in TEXTS if text]
    backend = backend_for(place.open())
    backend.add(embedded(odd))
    unknown = ["\ud800", *map(str, range(2, 35_000))]
    assert sorted(ids(backend.fetch([*ids(odd), *unknown, "a"]))) == sorted(ids(odd))
    while odd:
        gone = odd.pop().node_id
        backend.delete(gone) if len(odd) % 2 else backend.delete_nodes([gone])
        assert set(stamps(backend)) == set(ids(odd))


def test_a_new_store_is_empty(place):
    backend = backend_for(place.open())
    backend.delete("a"), backend.delete_nodes(["a"]), backend.clear()
    assert not nearest(backend, only(("tenant", "==", "a"))).nodes
    assert not backend.fetch(["a"])
    assert not list(backend.iter_nodes())
    assert not stamps(backend)


def test_a_stamp_is_the_same_in_every_process_and_changes_with_its_row(place):
    place.add([node(name, "common", tenant="a") for name in "abcde"])
    backend = backend_for(place.open())
    before = stamps(backend)
    assert in_another_process(stamps_at, place) == (backend.name, before)
    place.set_field("a", "tenant", "b")
    place.set_field("b", "tenant", None)
    place.set_text("c", "other")
    place.delete("d")
    after = stamps(backend)
    assert set(after) == set("abce")
    assert [key for key in after if after[key] == before[key]] == ["e"]


def test_each_collection_has_its_own_name_from_the_start(place, tmp_path):
    name = backend_for(place.open()).name
    place.add([node("a", "common")])
    assert backend_for(place.open()).name == name
    assert backend_for(type(place)(tmp_path).open()).name not in (name, None)


def test_scores_are_the_stock_stores(filled):
    query = VectorStoreQuery(HashEmbedding().get_query_embedding("common w7"), 5)
    assert filled.query(query).similarities == pytest.approx(filled.store.query(query).similarities)


def test_a_copy_is_refused(filled):
    with pytest.raises(NotCopyableError):
        copy.deepcopy(filled)
