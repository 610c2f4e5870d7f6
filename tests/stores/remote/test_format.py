"""Data in format 1 stays readable. Never regenerate the fixture: add one for a new format."""

import json
from datetime import date
from pathlib import Path

import pytest
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from qdrant_client import models

from llama_index_hybrid_rerank import Analyzer, OpenSearchBM25Store, QdrantBM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.stores.remote.settings import StoredSettings
from tests.helpers import ids, node
from tests.stores.places import KINDS, opensearch_index, qdrant_collection, store_opener

FIXTURE = json.loads(Path(__file__).with_name("format-1.json").read_text(encoding="utf-8"))


@pytest.fixture(params=["qdrant", "opensearch"])
def old_store(request):
    saved = FIXTURE[request.param]
    if request.param == "qdrant":
        with qdrant_collection() as (client, name):
            sparse = {saved["vector"]: models.SparseVectorParams(modifier="idf")}
            client.create_collection(name, {}, sparse, metadata=saved["metadata"])
            client.upsert(name, [models.PointStruct(**point) for point in saved["points"]])
            yield QdrantBM25Store(client=client, collection_name=name)
    else:
        with opensearch_index() as (client, name):
            client.indices.create(index=name, body=saved["index"])
            for key, source in saved["documents"].items():
                client.index(index=name, id=key, body=source, refresh=True)
            yield OpenSearchBM25Store(client=client, index_name=name)


@pytest.fixture(params=KINDS[1:])
def open_store(request, tmp_path):
    with store_opener(request.param, tmp_path) as opener:
        yield opener


def test_format_1_is_searched_filtered_and_written(old_store):
    filters = MetadataFilters(
        filters=[
            MetadataFilter(key="tenant", value="A"),
            MetadataFilter(key="year", operator=">", value=2023),
            MetadataFilter(key="year", operator="in", value=[2024]),
            MetadataFilter(key="signed", operator="<", value="2024-06"),
            MetadataFilter(key="tenant", operator="text_match_insensitive", value="a"),
        ]
    )
    assert (old_store.analyzer.language, old_store.k1) == ("pt", 1.2)
    assert ids(old_store.search("multa", top_k=5)) == ["b", "a"]
    assert ids(old_store.search("multa", top_k=5, filters=filters)) == ["a"]
    old_store.add([node("b", "salário")])
    old_store.delete("frota")
    assert [each.text for each in old_store.iter_nodes()] == ["salário"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "format version 2.*Upgrade"),
        ('{"format": 1}', "damaged"),
        ("[", "damaged"),
    ],
)
def test_settings_that_cannot_be_read_are_refused(text, message):
    with pytest.raises(StoreError, match=message):
        StoredSettings.parse(text, "the store")


def test_rebuild_follows_a_change_in_the_analyzer(open_store, monkeypatch, caplog):
    with monkeypatch.context() as earlier:
        earlier.setattr(Analyzer, "version", "0")
        earlier.setattr(Analyzer, "__call__", lambda self, text: text.split())
        open_store(language="pt").add([node("a", "Contestar multas")])
    store = open_store()
    assert "Call rebuild()" in caplog.text
    assert store.search("contestando", top_k=1) == []
    store.rebuild()
    caplog.clear()
    assert ids(open_store().search("contestando", top_k=1)) == ["a"]
    assert "rebuild" not in caplog.text


def test_a_store_opened_early_follows_whoever_creates_it(open_store):
    follower, english = open_store(), open_store(language="en")
    open_store(language="pt").add([node("a", "contestar")])
    assert ids(follower.search("contestando", top_k=1)) == ["a"]
    with pytest.raises(ConfigurationError, match=r"language='en' contradicts .* is 'pt'"):
        english.add([node("b", "pump")])


def test_metadata_is_filtered_as_json_and_broken_text_survives(open_store):
    store = open_store()
    store.add([node("a", "pump \ud83d", signed=date(2024, 3, 1), odd=["\udc80", float("inf")])])
    recent = MetadataFilters(filters=[MetadataFilter(key="signed", operator=">", value="2024-02")])
    [hit] = store.search("pump", top_k=1, filters=recent)
    assert (hit.text, hit.metadata["signed"]) == ("pump \ud83d", "2024-03-01")
