"""What is particular to LanceDB."""

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.vector_stores.lancedb import LanceDBVectorStore

from llama_index_hybrid_rerank.index.backends import backend_for
from tests.helpers import ids, node
from tests.index.backends.reading import as_written, nearest, stamps
from tests.index.engines import bm25_of, engine_over, names, passage
from tests.index.places import LanceDB, embedded
from tests.index.typed_filters import only


@pytest.fixture
def place(tmp_path):
    return LanceDB(tmp_path)


def test_a_table_that_another_client_makes_later_is_found_and_not_overwritten(place):
    backend = backend_for(place.open())
    place.add([node("a", "common")])
    backend.add(embedded([node("b", "common")]))
    assert set(stamps(backend)) == {"a", "b"}


def test_of_the_rows_that_the_stock_store_keeps_for_an_id_the_newest_counts(place):
    place.add([node("a", "old", tenant="a"), node("b", "other", tenant="a")])
    backend = backend_for(place.open())
    before = stamps(backend)
    place.add([node("a", "new", tenant="b")])
    assert [each.text for each in backend.fetch(["a"])] == ["new"]
    assert sorted(each.text for each in backend.iter_nodes()) == ["new", "other"]
    assert stamps(backend)["a"] != before["a"]
    backend.add(embedded([node("a", "newest", tenant="c")]))
    assert {each.text for each in nearest(backend).nodes} == {"newest", "other"}


def test_a_table_made_again_has_other_stamps(place):
    place.add([node("a", "old")])
    before = stamps(backend_for(place.open()))
    place.open().client.drop_table(place.name)
    place.add([node("a", "new")])
    assert stamps(backend_for(place.open())) != before


def test_a_further_column_is_a_field_and_its_changes_are_stamped(place):
    place.add([node("a", "common"), node("b", "common")])
    backend, table = backend_for(place.open()), place.open().table
    seen = [stamps(backend)["a"]]
    table.add_columns({"team": "'x'"})
    seen.append(stamps(backend)["a"])
    table.merge_insert("id").when_matched_update_all().execute([{"id": "a", "team": "y"}])
    seen.append(stamps(backend)["a"])
    (found,) = nearest(backend, only(("team", "==", "y"))).nodes
    assert (found.node_id, found.metadata) == ("a", {"team": "y"})
    table.drop_columns(["team"])
    assert len(set(seen)) == 3
    assert stamps(backend)["a"] != seen[2]


def test_nested_structs_and_custom_columns_read_back(place):
    nodes = [
        node("a", "common", owner={"team": "x", "boss": None}, parts=[{"n": 1}], price=1.5),
        node("b", "common", document="d", owner={"site": "y"}, parts=[{"m": 2}], price=2),
    ]
    options = {"text_key": "body", "doc_id_key": "source", "vector_column_name": "embedding"}
    backend = backend_for(place.open(**options))
    backend.add(embedded(nodes))
    backend.add(embedded(nodes))
    assert as_written(nearest(backend).nodes) == as_written(nodes)
    assert "a" in nearest(backend, only(("owner.team", "==", "x"))).ids
    backend.delete("d")
    assert ids(backend.iter_nodes()) == ["a"]


def test_a_version_that_the_user_checked_out_stays(place):
    place.add([node("a", "common")])
    store = place.open()
    store.table.checkout(store.table.version)
    place.add([node("b", "common")])
    assert nearest(backend_for(store)).ids == ["a"]


def test_its_own_text_search_sees_its_own_fields(place):
    place.add([node("a", "common", tenant="a")])
    place.set_field("a", "tenant", "b")
    backend = backend_for(place.open(query_type="fts"))
    assert [each.metadata for each in nearest(backend).nodes] == [{"tenant": "b"}]
    assert not nearest(backend, only(("tenant", "==", "a"))).nodes


def test_a_table_in_memory_is_listed():
    index = VectorStoreIndex.from_vector_store(LanceDBVectorStore("memory://"))
    index.insert_nodes([passage("a", "pump")])
    assert names(bm25_of(engine_over(index)).retrieve("pump")) == ["a"]
