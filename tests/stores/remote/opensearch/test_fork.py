import multiprocessing
from contextlib import closing

import pytest
from opensearchpy import OpenSearch, RequestsHttpConnection, Urllib3HttpConnection

from llama_index_hybrid_rerank import OpenSearchBM25Store
from tests.helpers import ids, node
from tests.stores.places import opensearch_index
from tests.stores.remote.opensearch.proxy import proxy


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("kind", [Urllib3HttpConnection, RequestsHttpConnection])
def test_a_child_has_its_own_sockets_and_the_parent_keeps_its_own(kind, hosts):
    with (
        opensearch_index() as (_, name),
        proxy() as (url, requests),
        closing(OpenSearch([url] * hosts, connection_class=kind, timeout=120)) as client,
    ):
        store = OpenSearchBM25Store(client=client, index_name=name)
        store.add([node("a", "pump")])

        def ports():
            used = {request.port for request in requests}
            requests.clear()
            return used

        of_the_parent = ports()
        child = multiprocessing.get_context("fork").Process(
            target=store.add, args=([node("b", "pump")],), daemon=True
        )
        child.start()
        child.join(120)
        assert child.exitcode == 0
        assert ports().isdisjoint(of_the_parent)
        assert ids(store.search("pump", top_k=5)) == ["a", "b"]
        assert ports() <= of_the_parent
