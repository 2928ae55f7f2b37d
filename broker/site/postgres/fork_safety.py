"""Keeps a forked child out of its parent's database sessions.

Two processes on one socket read each other's replies. One could take the other's COMMIT for its
own, and dispatch an effect that was never recorded. So a child opens connections of its own, and
ends none of the inherited ones, which would end them for the parent too.
"""

import os
from pathlib import Path
from typing import Any
from weakref import WeakSet

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.postgresql.base import DatabaseWrapper

_open_connections: WeakSet[psycopg.Connection] = WeakSet()


def track_connection(connection: psycopg.Connection) -> None:
    """Make `connection` unusable in any child that this process forks from now on."""
    _open_connections.add(connection)


def _discard_inherited_connections() -> None:
    """It runs in the child, and takes no lock: a thread that was not copied may hold any."""
    pools: dict[str, Any] = DatabaseWrapper._connection_pools  # type: ignore[attr-defined]
    if (pool := pools.pop(DEFAULT_DB_ALIAS, None)) is not None:
        pool._closed = True  # Otherwise its finalizer would signal and join its threads.
    if not _open_connections:
        return
    _redirect_sockets_to_null_device()
    wrapper: Any = connections[DEFAULT_DB_ALIAS]
    wrapper.holders.clear()
    wrapper.connection, wrapper.run_on_commit = None, []
    if wrapper.in_atomic_block:  # Only the parent can continue its transaction.
        wrapper.closed_in_transaction = wrapper.needs_rollback = True


def _redirect_sockets_to_null_device() -> None:
    """Point each connection's descriptor at the null device, so an inherited cursor fails too."""
    with Path(os.devnull).open("rb") as null_device:
        for connection in _open_connections:
            if not connection.closed:
                os.dup2(null_device.fileno(), connection.fileno(), inheritable=False)
    _open_connections.clear()


os.register_at_fork(after_in_child=_discard_inherited_connections)
