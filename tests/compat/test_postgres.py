import json

import pytest
from llama_index.core.vector_stores import SimpleVectorStore, VectorStoreQuery
from sqlalchemy import select

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.compat.postgres import (
    has_query_hook,
    read_rows_with,
    session_of,
    table_of,
    with_query_hook,
)
from llama_index_hybrid_rerank.index.backends import backend_for
from llama_index_hybrid_rerank.index.backends.postgres import PostgresBackend
from tests.helpers import HashEmbedding, newer_pgvector, node
from tests.index.test_pgvector import Table

QUESTION = HashEmbedding().get_query_embedding("fleet")


@pytest.fixture
def table():
    """With the rows a, b and c, in that order."""
    table = Table()
    nodes = [node(name, f"fleet {name}", tenant=name) for name in "abc"]
    table.connect(hybrid_search=True).add(HashEmbedding()(nodes))
    yield table
    table.drop()


def found(store, mode="default"):
    query = VectorStoreQuery(QUESTION, similarity_top_k=5, query_str="fleet", mode=mode)
    return sorted(store.query(query).ids)


def without(store, node_id):
    return lambda statement, *_, **__: statement.where(table_of(store).node_id != node_id)


def test_the_store_is_known_by_the_name_of_its_class(table):
    assert isinstance(backend_for(table.connect()), PostgresBackend)
    assert not isinstance(backend_for(SimpleVectorStore()), PostgresBackend)


def test_a_store_keeps_a_model_of_its_table_whose_ids_rise_with_each_insert(table):
    store = table.connect()
    rows = table_of(store)
    assert rows.__tablename__ == f"data_{table.name}"
    with session_of(store) as session:
        stored = session.execute(select(rows.node_id, rows.text).order_by(rows.id)).all()
    assert stored == [("a", "fleet a"), ("b", "fleet b"), ("c", "fleet c")]


def test_a_rows_metadata_holds_the_nodes_json_and_class_beside_its_fields(table):
    store = table.connect()
    with session_of(store) as session:
        rows = table_of(store)
        metadata = session.scalar(select(rows.metadata_).where(rows.node_id == "a"))
    assert (metadata["tenant"], metadata[TYPE_KEY]) == ("a", "TextNode")
    assert json.loads(metadata[CONTENT_KEY])["id_"] == "a"


@pytest.mark.parametrize("mode", ["default", "sparse", "hybrid"])
def test_every_query_of_a_copy_goes_through_the_copys_hook(table, mode):
    store = table.connect(hybrid_search=True)
    assert found(with_query_hook(store, without(store, "a")), mode) == ["b", "c"]
    assert found(store, mode) == ["a", "b", "c"]


def test_a_store_keeps_the_users_hook_which_is_given_the_table_and_the_querys_options(table):
    def hook(statement, rows, *, hidden, **_):
        return statement.where(rows.node_id != hidden)

    store = table.connect(customize_query_fn=hook)
    assert has_query_hook(store)
    assert not has_query_hook(table.connect())
    view = with_query_hook(store, without(store, "a"))
    assert view.query(VectorStoreQuery(QUESTION, similarity_top_k=5), hidden="b").ids == ["c"]


def test_the_hook_is_given_a_vector_search_with_a_column_named_distance(table):
    def farthest_first(statement):
        return statement.order_by(None).order_by(statement.selected_columns.distance.desc())

    query = VectorStoreQuery(HashEmbedding().get_query_embedding("fleet a"), similarity_top_k=3)
    assert with_query_hook(table.connect(), farthest_first).query(query).ids[-1] == "a"


def test_a_copy_of_a_store_that_has_connected_shares_its_connections(table):
    store = table.connect()
    view = with_query_hook(store, lambda statement: statement)
    found(view)
    assert view.client is store.client is not None


@pytest.mark.parametrize("mode", ["default", "sparse", "hybrid", newer_pgvector("mmr")])
def test_every_query_makes_its_nodes_in_one_method_from_rows_with_their_fields(table, mode):
    store = table.connect(hybrid_search=True)
    view = with_query_hook(store, lambda statement: statement)
    read_rows_with(view, lambda row: node(row.node_id, row.text + row.metadata["tenant"]))
    query = VectorStoreQuery(QUESTION, similarity_top_k=5, query_str="fleet", mode=mode)
    assert {each.text for each in view.query(query).nodes} == {"fleet aa", "fleet bb", "fleet cc"}
