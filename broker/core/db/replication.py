"""Under synchronous replication, a process reports only what the standby has.

`ReplicationAwareConnection` covers a process's own commits. But a commit whose wait was cancelled,
whose backend was terminated, or whose primary restarted is visible to every session without being
replicated, and no query can detect that. So code that reports what it has read, a replay for
example, first waits for a *barrier*: an empty commit that starts after the read. WAL is replicated
in order, so a standby that confirms the barrier has all that was read.

A barrier that stays unconfirmed also opens a circuit breaker. The process then stops waiting for
its commits and takes no new connection from the pool, since each further commit would occupy a
backend until the standby is back.
"""

import logging
import math
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections

from broker.core import db
from broker.core.db.replicated_commit import ReplicationAwareConnection, ReplicationError
from broker.core.problems import Problem

logger = logging.getLogger(__name__)

STANDBY_TIMEOUT_SECONDS = 5
# After this long, a barrier finds out whether a statement is slow or the standby is.
SLOW_STATEMENT_SECONDS = 1
# `synchronous_standby_names` can be set without a restart. This applies only to a server that has
# no standby, which cannot fail over before one has been attached.
SERVER_STATE_TTL_SECONDS = 1
_RETRY_SECONDS = 0.2

_SERVER_STATE_SQL = """
    SELECT current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()
               AS is_synchronous,
           pg_postmaster_start_time() AS started_at, pg_is_in_recovery() AS is_standby,
           CASE WHEN current_setting('synchronous_standby_names') <> '' THEN true
                ELSE EXISTS (SELECT FROM pg_stat_get_wal_senders())
                     OR EXISTS (SELECT FROM pg_get_replication_slots() WHERE slot_type = 'physical')
           END AS has_standby
"""
# A commit waits for the standby only if it wrote WAL. A logical message is WAL that needs no
# table, row lock or privilege. An abandoned barrier holds the advisory lock for as long as it
# waits, which limits each process to one such backend.
_BARRIER_SQL = f"""
    SELECT is_synchronous, started_at, is_standby, has_standby,
           CASE WHEN NOT is_synchronous THEN true
                WHEN NOT pg_try_advisory_xact_lock(%s::bigint) THEN false
                ELSE pg_logical_emit_message(true, 'outcome-broker', ''::text) IS NOT NULL END,
           set_config('synchronous_commit', 'on', true),
           set_config('client_min_messages', 'warning', true)
    FROM ({_SERVER_STATE_SQL}) server
"""
_TIMEOUT_MESSAGE = f"No synchronous standby has confirmed a commit for {STANDBY_TIMEOUT_SECONDS} s."

_is_timeout_disabled = ContextVar("is_standby_timeout_disabled", default=False)


class _ServerState(NamedTuple):
    is_synchronous: bool
    started_at: datetime | None
    is_standby: bool
    has_standby: bool


class _BarrierConnection(ReplicationAwareConnection):
    def check_timeout(self, elapsed_seconds: float) -> None:
        # After a failover, a pooler can keep this connection attached to an unreachable primary.
        if elapsed_seconds > 2 * STANDBY_TIMEOUT_SECONDS:
            raise ReplicationError(_TIMEOUT_MESSAGE)


class _Monitor:
    """A process's view of the primary, and its barrier thread. Times are `time.monotonic()`."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.server = _ServerState(
            is_synchronous=False, started_at=None, is_standby=False, has_standby=False
        )
        self.was_synchronous = False
        self.observed_at = self.server_changed_at = self.statement_failed_at = -math.inf
        self.barrier_started_at = -math.inf
        self._is_barrier_pending = False
        self._next_barrier: threading.Event | None = None
        self._condition = threading.Condition()
        self._thread: threading.Thread | None = None
        self._connection: _BarrierConnection | None = None
        self._advisory_lock_key = secrets.randbits(63)

    def record_server_state(
        self, is_synchronous: bool, started_at: datetime, is_standby: bool, has_standby: bool
    ) -> None:
        with self._condition:
            previous, self.observed_at = self.server, time.monotonic()
            is_other_server = previous.started_at not in {None, started_at}
            if is_other_server and (previous.is_synchronous or is_synchronous):
                self.server_changed_at = self.observed_at
            self.server = _ServerState(is_synchronous, started_at, is_standby, has_standby)
            self.was_synchronous |= is_synchronous

    def is_circuit_open(self) -> bool:
        return (
            self._is_barrier_pending
            and self.server.is_synchronous
            and time.monotonic() - self.barrier_started_at >= STANDBY_TIMEOUT_SECONDS
        )

    def request_barrier(self) -> threading.Event:
        """Return an event that is set once a barrier that starts after this call is confirmed.

        Concurrent callers share one barrier.
        """
        with self._condition:
            if self._thread is None:
                thread = threading.Thread(target=self._run_barriers, name="barrier", daemon=True)
                thread.start()
                self._thread = thread
            self._next_barrier = self._next_barrier or threading.Event()
            self._condition.notify()
            return self._next_barrier

    def _run_barriers(self) -> None:
        while True:
            with self._condition:
                while (confirmed := self._next_barrier) is None:
                    self._condition.wait()
                self._next_barrier = None
            self.barrier_started_at = time.monotonic()
            self._is_barrier_pending = True
            self._retry_until_confirmed()
            self._is_barrier_pending = False
            confirmed.set()
            if not self.server.is_synchronous:
                self._disconnect()

    def _retry_until_confirmed(self) -> None:
        """Return once a barrier is confirmed, or the primary has no standby to wait for."""
        has_logged = False
        while True:
            try:
                if self._commit_barrier():
                    return
            except Exception as error:
                self._disconnect()
                if not self.server.is_synchronous:
                    return
                if not has_logged:
                    logger.warning("A replication barrier failed, and is retried: %s", error)
                    has_logged = True
            time.sleep(_RETRY_SECONDS)

    def _commit_barrier(self) -> bool:
        """Commit a barrier. Returns False if an abandoned one of this process is still waiting."""
        if self._connection is None:
            # Not from the pool, whose connections may all be waiting for the standby.
            params = connections[DEFAULT_DB_ALIAS].get_connection_params()
            self._connection = _BarrierConnection.connect(**params, autocommit=True)
            read_server_state(self._connection)
        [row] = self._connection.execute(_BARRIER_SQL, [self._advisory_lock_key])
        *state, is_confirmed, _, _ = row
        self.record_server_state(*state)
        return bool(is_confirmed)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


_monitor = _Monitor()


class PoolConnection(ReplicationAwareConnection):
    """The class of the pool's connections: a commit waits until the circuit breaker opens."""

    def check_timeout(self, elapsed_seconds: float) -> None:
        if elapsed_seconds < SLOW_STATEMENT_SECONDS or _is_timeout_disabled.get():
            return
        check_circuit_breaker()
        if time.monotonic() - _monitor.barrier_started_at >= SLOW_STATEMENT_SECONDS:
            _monitor.request_barrier()

    def record_failure(self) -> None:
        _monitor.statement_failed_at = time.monotonic()


def read_server_state(connection: psycopg.Connection[Any]) -> None:
    """Record which server a new connection has reached, before anything is read from it."""
    [row] = connection.execute(_SERVER_STATE_SQL)
    _monitor.record_server_state(*row)


def check_circuit_breaker() -> None:
    """Raise `ReplicationError` while a barrier is overdue."""
    if _monitor.is_circuit_open():
        raise ReplicationError(_TIMEOUT_MESSAGE)


def wait_for_standby(
    *, since: float, has_committed: bool = False, allow_recovery: bool = False
) -> None:
    """Return once the standby has all that this process has read or written since `since`.

    `since` is a `time.monotonic()` value. Pass `has_committed` if the caller's work ended with a
    write of its own, which was a barrier too. Raises Django's `OperationalError` after
    `STANDBY_TIMEOUT_SECONDS`. On a server with no standby it runs one query a second at most.

    It also raises on a server in recovery, unless `allow_recovery`. That may be a demoted primary,
    which shows its unreplicated commits until it is rewound.
    """
    # After a failed statement, a retry may have found the row and not written it.
    if has_committed and _monitor.statement_failed_at < since:
        return
    with connections[DEFAULT_DB_ALIAS].wrap_database_errors:
        if _is_replication_synchronous():
            check_circuit_breaker()
            if not _monitor.request_barrier().wait(STANDBY_TIMEOUT_SECONDS):
                raise ReplicationError(_TIMEOUT_MESSAGE)
        # A barrier on a promoted standby proves nothing about rows read from the old primary.
        if _monitor.server_changed_at >= since:
            raise ReplicationError("The primary restarted or failed over during this operation.")
        if _monitor.server.is_standby and not allow_recovery:
            raise ReplicationError("The database is a read-only standby.")


def _is_replication_synchronous() -> bool:
    is_expired = time.monotonic() - _monitor.observed_at >= SERVER_STATE_TTL_SECONDS
    # A commit may have failed because synchronous replication was turned on since.
    is_expired |= _monitor.statement_failed_at >= _monitor.observed_at
    is_expired |= _monitor.server.is_standby  # A promotion needs no restart.
    # A failover manager can turn it on at any moment, and then promote that standby.
    is_expired |= _monitor.server.has_standby or _monitor.was_synchronous
    # If it was synchronous, the barrier reads the state again.
    if is_expired and not _monitor.server.is_synchronous:
        _monitor.record_server_state(*db.execute_sql(_SERVER_STATE_SQL)[0])
    return _monitor.server.is_synchronous


@contextmanager
def require_replication(*, allow_recovery: bool = False) -> Iterator[None]:
    """Call `wait_for_standby` before a block or function returns, or raises a `Problem`."""
    started_at = time.monotonic()
    try:
        yield
    except Problem as problem:
        if may_report_stored_state(problem.status):
            wait_for_standby(since=started_at, allow_recovery=allow_recovery)
        raise
    wait_for_standby(since=started_at, allow_recovery=allow_recovery)


def may_report_stored_state(http_status: int) -> bool:
    """Return whether `http_status` can depend on stored rows: success, not found or conflict."""
    return http_status < 400 or http_status in {404, 409, 410, 422}


@contextmanager
def disable_standby_timeout() -> Iterator[None]:
    """Let commits wait indefinitely: a migration's or restore's WAL can delay a healthy standby."""
    token = _is_timeout_disabled.set(True)
    try:
        yield
    finally:
        _is_timeout_disabled.reset(token)
