"""Data in format 1 stays readable. Never regenerate the fixture: add one for a new format."""

import json
from datetime import date
from pathlib import Path

import pytest
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from qdrant_client import models

from llama_index_hybrid_rerank import Analyzer, OpenSearchBM25Store, QdrantBM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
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
        ('{"format": 2}', "format version 2.*upgrade"),
        ('{"format": 1}', "damaged"),
        ("[", "damaged"),
    ],
)
def test_settings_that_cannot_be_read_are_refused(text, message):
    saved = FIXTURE["qdrant"]
    with qdrant_collection() as (client, name):
        sparse = {saved["vector"]: models.SparseVectorParams(modifier="idf")}
        client.create_collection(name, {}, sparse, metadata={"hybrid_rerank": text})
        with pytest.raises(StoreError, match=message):
            QdrantBM25Store(client=client, collection_name=name)


def test_a_store_with_the_first_rules_for_text_warns_until_rebuilt(old_store, monkeypatch, caplog):
    def reopened():
        place = "index_name" if isinstance(old_store, OpenSearchBM25Store) else "collection_name"
        return type(old_store)(client=old_store.client, **{place: getattr(old_store, place)})

    stored = json.loads(FIXTURE["qdrant"]["metadata"]["hybrid_rerank"])
    monkeypatch.setattr(Analyzer, "version", stored["analyzer_version"])
    old_store.add([node("c", "texto", title="CI/CD pipelines for Node.js")])
    caplog.clear()
    store = reopened()
    assert "Call rebuild()" in caplog.text
    assert ids(store.search("multa", top_k=5)) == ["b", "a"]
    store.rebuild()
    caplog.clear()
    assert sorted(ids(reopened().search("multa pipelines", top_k=5))) == ["a", "b", "c"]
    assert "rebuild" not in caplog.text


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
