"""Django's PostgreSQL backend, with the private cluster, session settings and connection pool.

A process has many threads and few connections. So a thread holds a pooled connection only while it
has a *holder*: a transaction, an open cursor or a `hold_connection` block. The last holder to end
returns the connection, and the thread can then wait or call another system with nothing to release.
"""

import logging
import threading
from typing import Any

import psycopg
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.backends import utils
from django.db.backends.postgresql import base

from broker.core import db
from broker.core.db import replication
from broker.site.postgres import fork_safety
from broker.site.postgres.cluster import Cluster

logger = logging.getLogger(__name__)

_SESSION_PARAMETERS = {
    "lock_timeout": "5s",
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": "20s",
    # A plan prepared while a table was small must still suit it a million rows later.
    "enable_seqscan": "off",
    "jit": "off",
    # A warning is the only sign that a commit's wait for the standby was cancelled.
    "client_min_messages": "warning",
}
_SET_SQL = "; ".join(f"SET {name} = '{value}'" for name, value in _SESSION_PARAMETERS.items())
# SET takes no snapshot, so the transaction can still choose its isolation level.
_SET_LOCAL_SQL = _SET_SQL.replace("SET ", "SET LOCAL ")
_TRANSACTION = object()


class CursorWrapper(utils.CursorWrapper):
    """A cursor that holds its connection until it is closed or garbage-collected."""

    def __init__(self, cursor: Any, db: DatabaseWrapper) -> None:
        super().__init__(cursor, db)
        self._holder = object()
        db.holders.add(self._holder)

    def close(self) -> None:
        try:
            self.cursor.close()
        finally:
            self.db.remove_holder(self._holder)

    def __del__(self) -> None:
        if self._holder in self.db.holders:
            self.db.remove_holder(self._holder)


class CursorDebugWrapper(CursorWrapper, base.CursorDebugWrapper):
    pass


class _BlockHolder:
    """The holder of a `with` block. Every statement enters one, so it is not a generator."""

    def __init__(self, wrapper: DatabaseWrapper) -> None:
        self._wrapper = wrapper

    def __enter__(self) -> psycopg.Connection:
        wrapper = self._wrapper
        wrapper.holders.add(self)
        if wrapper.connection is None:
            try:
                wrapper.ensure_connection()
            except BaseException:
                wrapper.remove_holder(self)
                raise
        return wrapper.connection  # type: ignore[no-any-return]

    def __exit__(self, *_exception: object) -> None:
        self._wrapper.remove_holder(self)


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.holders: set[object] = set()
        if pool_options := self.settings_dict["OPTIONS"].get("pool"):
            pool_options["connection_class"] = replication.PoolConnection

    def get_connection_params(self) -> dict[str, Any]:
        if settings.BROKER_PRIVATE_DATABASE:
            Cluster(settings.BROKER_DATA_DIR).acquire()
        return super().get_connection_params()

    def _configure_connection(self, connection: psycopg.Connection) -> bool:
        fork_safety.track_connection(connection)
        is_changed: bool = super()._configure_connection(connection)  # type: ignore[misc]
        replication.read_server_state(connection)
        if db.is_behind_pooler(connection):
            try:
                db.check_pooler_session(connection)
            except ImproperlyConfigured as error:
                logger.warning("%s", error)  # The pool reports only that it timed out.
                raise
        else:
            connection.execute(_SET_SQL)
            if not db.has_synchronous_commit(connection):
                connection.execute("SET synchronous_commit = on")
            connection.prepare_threshold = 5
        # Writers read after they lock, and must then see what the lock's last owner committed.
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        return is_changed

    def connect(self) -> None:
        """Check a connection out. Django's method repeats set-up that the pool has done once."""
        pool: Any = self.pool
        if pool is None:
            super().connect()
            return
        replication.check_circuit_breaker()
        if pool.closed:
            pool.open()
        self.connection = pool.getconn()
        if not self.connection.autocommit:  # It was closed inside a transaction.
            self.connection.autocommit = True
        self.autocommit = True
        self.closed_in_transaction = self.needs_rollback = self.errors_occurred = False
        self.close_at = 0  # The end of a page request closes it, whatever still holds it.
        self.run_on_commit = []

    def hold_connection(self) -> _BlockHolder:
        """Return a context manager that keeps this thread's psycopg connection checked out."""
        return _BlockHolder(self)

    def remove_holder(self, holder: object) -> None:
        """Remove `holder`, and return the connection to the pool if no other holder is left."""
        self.holders.discard(holder)
        # The garbage collector can finalize a cursor in any thread.
        if not self.holders and self._thread_ident == threading.get_ident() and self.pool:  # type: ignore[attr-defined]
            self._close()

    def _cursor(self, name: str | None = None) -> Any:
        with self.hold_connection():
            return super()._cursor(name)  # type: ignore[misc]

    def make_cursor(self, cursor: Any) -> CursorWrapper:
        return CursorWrapper(cursor, self)

    def make_debug_cursor(self, cursor: Any) -> CursorDebugWrapper:
        return CursorDebugWrapper(cursor, self)

    def chunked_cursor(self) -> Any:
        with self.hold_connection():
            # A cursor that outlives its transaction would stay behind in a pooler's session.
            if self._is_behind_pooler() and not self.in_atomic_block:
                return self.cursor()
            return super().chunked_cursor()

    def get_autocommit(self) -> bool:
        """Django's method would check a connection out, with no holder to return it."""
        return (self.connection is None and not self.in_atomic_block) or super().get_autocommit()

    def _set_autocommit(self, autocommit: bool) -> None:
        """Turning `autocommit` off begins a transaction, and turning it on follows its end."""
        self.holders.add(_TRANSACTION)
        is_in_transaction = False
        try:
            self.ensure_connection()
            super()._set_autocommit(autocommit)  # type: ignore[misc]
            if not autocommit and self._is_behind_pooler():
                with self.wrap_database_errors:
                    self.connection.execute(_SET_LOCAL_SQL)
            is_in_transaction = not autocommit
        finally:
            if not is_in_transaction:
                self.remove_holder(_TRANSACTION)

    def _is_behind_pooler(self) -> bool:
        return self.connection.prepare_threshold is None

    def _close(self) -> None:
        connection = self.connection
        is_broken = connection is not None and connection.broken
        self.holders.clear()
        super()._close()  # type: ignore[misc]
        pool: Any = connection and self.pool
        if pool and is_broken:
            pool.drain()  # After a restart or a failover, the idle connections are dead too.
        elif pool:
            # Make the pool LIFO. Rotating among backends would keep their CPU caches cold.
            pool._pool.rotate()
