"""OpenSearch Serverless is played by a proxy that answers `_refresh` with an empty 404."""

from contextlib import closing

import pytest
from opensearchpy import OpenSearch

from llama_index_hybrid_rerank import OpenSearchBM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.helpers import ids, node
from tests.stores.places import opensearch_index
from tests.stores.remote.opensearch.proxy import proxy

NO_INDEX = 404, {"error": {"type": "index_not_found_exception"}, "status": 404}


@pytest.fixture
def place():
    with opensearch_index() as place:
        yield place


def refreshes(request):
    return request.path.endswith("/_refresh")


def serverless(request):
    return (404, None) if refreshes(request) else None


def fill(place):
    OpenSearchBM25Store(client=place[0], index_name=place[1]).add([node("a", "pump")])


@pytest.mark.parametrize("index", ["there", "absent", "absent, and said so with a 404"])
def test_it_is_refused_when_the_store_opens(place, index):
    if index == "there":
        fill(place)
    with (
        proxy(lambda r: serverless(r) or (NO_INDEX if "404" in index else None)) as (url, _),
        closing(OpenSearch(url, timeout=120)) as client,
        pytest.raises(ConfigurationError, match=r"Serverless.*managed domain"),
    ):
        OpenSearchBM25Store(client=client, index_name=place[1])


def test_after_an_outage_at_the_start_it_is_refused_before_anything_is_written(place):
    down = True
    with (
        proxy(lambda request: (503, {}) if down else serverless(request)) as (url, _),
        closing(OpenSearch(url, timeout=120)) as client,
    ):
        store = OpenSearchBM25Store(client=client, index_name=place[1])
        down = False
        for _ in range(2):
            with pytest.raises(ConfigurationError, match="Serverless"):
                store.add([node("a", "pump")])
    assert not place[0].indices.exists(index=place[1])


def test_a_reader_that_may_not_refresh_opens_and_asks_only_once(place):
    fill(place)
    with (
        proxy(lambda request: (403, {}) if refreshes(request) else None) as (url, requests),
        closing(OpenSearch(url, timeout=120)) as client,
    ):
        store = OpenSearchBM25Store(client=client, index_name=place[1])
        assert ids(store.search("pump", top_k=1)) == ids(store.iter_nodes()) == ["a"]
    assert sum(map(refreshes, requests)) == 1
