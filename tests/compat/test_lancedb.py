from llama_index_hybrid_rerank.compat.lancedb import is_pinned, opened_table, table_name
from tests.helpers import node
from tests.index.places import LanceDB


def test_the_store_keeps_its_tables_name_and_takes_a_table_that_is_opened_for_it(tmp_path):
    place = LanceDB(tmp_path)
    store = place.open()
    assert (table_name(store), opened_table(store)) == (place.name, None)
    place.add([node("a", "text")])
    assert opened_table(store) is store.table
    assert store.table.count_rows() == 1


def test_a_table_remembers_that_a_version_was_checked_out(tmp_path):
    place = LanceDB(tmp_path)
    place.add([node("a", "text")])
    table = place.open().table
    assert not is_pinned(table)
    table.checkout(1)
    assert is_pinned(table)
    table.checkout_latest()
    assert not is_pinned(table)
