"""The insides of OpenSearch's client."""

from typing import Any

from llama_index_hybrid_rerank.support.forks import in_each_child

# Never closed or collected: both take locks that a thread of the parent may have held.
_inherited: list[Any] = []


def renew_after_fork(client: Any) -> None:
    """A child gets new connections, or it would read replies meant for its parent."""
    in_each_child(client.transport, renew_connections)


def renew_connections(transport: Any) -> None:
    from opensearchpy.connection_pool import EmptyConnectionPool

    pool = transport.connection_pool
    _inherited.append((pool, transport.seed_connections))
    transport.connection_pool = EmptyConnectionPool()  # or those to the same hosts would be kept
    transport.set_connections([host for _, host in pool.connection_opts])
    transport.seed_connections = list(transport.connection_pool.connections)
