"""The insides of OpenSearch's client."""

import os
from typing import Any
from weakref import WeakSet

_transports: WeakSet[Any] = WeakSet()
# Never closed or collected: both take locks that a thread of the parent may have held.
_inherited: list[Any] = []


def renew_after_fork(client: Any) -> None:
    """A child gets new connections, or it would read replies meant for its parent."""
    _transports.add(client.transport)


def renew_connections(transport: Any) -> None:
    from opensearchpy.connection_pool import EmptyConnectionPool

    pool = transport.connection_pool
    _inherited.append((pool, transport.seed_connections))
    transport.connection_pool = EmptyConnectionPool()  # or those to the same hosts would be kept
    transport.set_connections([host for _, host in pool.connection_opts])
    transport.seed_connections = list(transport.connection_pool.connections)


def _after_fork_in_child() -> None:
    for transport in list(_transports):
        renew_connections(transport)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
