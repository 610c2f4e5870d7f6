from opensearchpy import OpenSearch

from llama_index_hybrid_rerank.compat.opensearch import renew_connections


def test_a_transport_makes_its_connections_again_from_the_options_that_it_kept():
    hosts = [{"host": "127.0.0.1", "port": port, "url_prefix": "search"} for port in (1, 2)]
    transport = OpenSearch(hosts, http_auth=("reader", "secret"), timeout=7).transport
    before = list(transport.connection_pool.connections)
    renew_connections(transport)
    after = transport.connection_pool.connections

    def options(connections):
        return sorted((c.host, c.url_prefix, c.timeout, c.headers) for c in connections)

    assert options(after) == options(before)
    assert not {c.pool for c in before} & {c.pool for c in [*after, *transport.seed_connections]}
