"""What is particular to Chroma."""

from dataclasses import replace

import pytest
from chromadb import PersistentClient
from llama_index.core import VectorStoreIndex
from llama_index.vector_stores.chroma import ChromaVectorStore

from llama_index_hybrid_rerank.index.backends import backend_for, chroma
from tests.filters.random_filters import passing_ids
from tests.helpers import ids, node, where
from tests.index.backends.reading import nearest
from tests.index.engines import engine_over, names, passage
from tests.index.places import Chroma, embedded
from tests.index.typed_filters import only

VALUES = [-3, -2, -2.5, 0, 1, 1.0, 1.5, 2, True, False, "1", "", None]
NODES = [node(f"n{place}", "common", level=value) for place, value in enumerate(VALUES)]


@pytest.fixture
def backend(tmp_path):
    backend = backend_for(ChromaVectorStore(PersistentClient(tmp_path).create_collection("nodes")))
    backend.add(embedded(NODES))
    return backend


def test_ranges_and_fractions_lose_nothing_among_mixed_types(backend):
    for operator in (">", ">=", "<", "<=", "==", "!="):
        for bound in (-2.5, -2, 0, 0.5, 1, 1.5, ""):
            filters = only(("level", operator, bound))
            assert passing_ids(NODES, filters) <= set(nearest(backend, filters).ids), filters
    assert set(nearest(backend, only(("level", ">", 1))).ids) == {"n6", "n7"}


def test_thousands_of_operands_run_in_the_store(backend):
    assert nearest(backend, only(("level", "in", [*map(str, range(5000))]))).ids == ["n10"]
    assert "n10" in nearest(backend, only(("level", "in", [*map(str, range(40_000))]))).ids


def test_a_list_that_its_own_api_wrote_is_searched(backend):
    backend.store.client.update("n0", metadatas={"level": ["x", "y"]})
    assert nearest(backend, only(("level", "==", "y"))).ids == ["n0"]


def test_a_delete_during_a_listing_hides_no_other_row(backend, monkeypatch):
    monkeypatch.setattr(chroma, "_BATCH_SIZE", 3)
    listing = backend.iter_nodes()
    first = next(listing).node_id
    backend.delete_nodes([first])
    assert {first, *ids(listing)} == set(ids(NODES))


def test_its_other_modes_and_options_see_its_own_fields(backend):
    backend.store.client.update("n0", metadatas={"level": "x"})
    (found,) = nearest(backend, only(("level", "==", "x")), mode="mmr", top_k=1).nodes
    assert found.metadata == {"level": "x"}
    assert nearest(backend, only(("level", "in", ["x", "1"])), where={"level": "1"}).ids == ["n10"]


def test_records_of_another_program_are_read(backend):
    backend.store.client.add("bare", embeddings=[1.0] * 64, documents="no metadata")
    assert [(each.text, each.metadata) for each in backend.fetch(["bare"])] == [("no metadata", {})]


def test_a_subclass_that_keeps_permissions_is_obeyed(tmp_path, caplog):
    class OnlyA(ChromaVectorStore):
        def query(self, query, **kwargs):
            return super().query(replace(query, filters=where(tenant="A")), **kwargs)

    class OnlyAEverywhere(OnlyA):
        def get_nodes(self, node_ids=None, filters=None):
            return super().get_nodes(node_ids, where(tenant="A"))

    place = Chroma(tmp_path)
    place.add([passage("ours", "pump"), passage("theirs", "pump", tenant="B")])
    engine = engine_over(VectorStoreIndex.from_vector_store(OnlyAEverywhere(place.collection())))
    assert names(engine.retrieve("pump")) == ["ours"]
    assert "BM25 does not go through" not in caplog.text
    engine_over(VectorStoreIndex.from_vector_store(OnlyA(place.collection())))
    assert "BM25 does not go through this OnlyA's own query" in caplog.text
