"""Tables in format 1 stay readable. Never regenerate the fixture: add one for a new format."""

from pathlib import Path

import pytest
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.remote.postgres import search
from tests.helpers import ids, node
from tests.stores.places import run_sql
from tests.stores.remote.postgres.common import dump

FIXTURE = Path(__file__).with_name("format-1.sql").read_text(encoding="utf-8")


@pytest.fixture
def old_store(open_store, schema):
    run_sql(FIXTURE.replace("format_1", schema))
    return open_store(table_name="docs")


@pytest.mark.parametrize("node_cost", [-10, 1000], ids=["by node", "by list"])
def test_format_1_is_searched_filtered_and_written(old_store, monkeypatch, node_cost):
    monkeypatch.setattr(search, "NODE_COST", node_cost)
    filters = MetadataFilters(
        filters=[
            MetadataFilter(key="tenant", value="A"),
            MetadataFilter(key="year", operator=">", value=2023),
            MetadataFilter(key="year", operator="in", value=[2024]),
            MetadataFilter(key="signed", operator="<", value="2024-06"),
            MetadataFilter(key="tenant", operator="text_match_insensitive", value="a"),
        ]
    )
    assert (old_store.analyzer.language, old_store.k1, old_store.count()) == ("pt", 1.2, 2)
    assert ids(old_store.search("multa", top_k=5)) == ["b", "a"]
    assert ids(old_store.search("multa", top_k=5, filters=filters)) == ["a"]
    assert list(old_store.iter_ids()) == ids(old_store.get_nodes(["a", "b"])) == ["a", "b"]
    old_store.add([node("b", "salário")])
    old_store.delete("frota")
    assert [each.text for each in old_store.iter_nodes()] == ["salário"]
    assert ids(old_store.search("multa salário", top_k=5)) == ["b"]


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "format version 2.*upgrade"), ("[", "damaged")]
)
def test_a_newer_or_damaged_store_is_refused_untouched(
    old_store, open_store, schema, text, message
):
    run_sql(f"UPDATE {schema}.bm25_store_docs SET hybrid_rerank = %s", [text])
    run_sql(f"ALTER TABLE {schema}.bm25_store_docs DROP COLUMN nodes")
    before = dump(schema)
    for use in (
        lambda: open_store(table_name="docs"),
        lambda: old_store.add([node("c", "multa")]),
        lambda: old_store.delete("frota"),
        old_store.clear,
        old_store.rebuild,
    ):
        with pytest.raises(StoreError, match=message):
            use()
    assert dump(schema) == before
