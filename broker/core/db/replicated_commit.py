"""A psycopg connection on which a commit succeeds only if its wait for the standby did.

PostgreSQL commits locally, and then waits for the synchronous standby with no timeout. If that
wait is cancelled, it reports success with a warning, although a failover would lose the commit.
"""

import time
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.errors import Diagnostic, _WaitTimeout

# The warning has no SQLSTATE of its own, and `lc_messages` translates its text.
_WARNING_SOURCE_FUNCTION = "SyncRepWaitForLSN"
# An exchange that ends within this time skips the cost of `check_timeout`.
_FAST_PATH_SECONDS = 0.25


class ReplicationError(psycopg.OperationalError):
    """The synchronous standby has not confirmed a commit, which may or may not survive.

    Callers see it as the `__cause__` of Django's `OperationalError`, like any other outage.
    """


class ReplicationAwareConnection(psycopg.Connection[Any]):
    """Raises `ReplicationError` from `commit`, and from any statement in autocommit mode."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._is_committing = False
        # The handler holds the list and not `self`, which would be a reference cycle.
        self._cancellations = cancellations = list[str | None]()

        def record_cancellation(notice: Diagnostic) -> None:
            if notice.source_function == _WARNING_SOURCE_FUNCTION:
                cancellations.append(notice.message_primary)

        self.add_notice_handler(record_cancellation)

    def check_timeout(self, elapsed_seconds: float) -> None:
        """Raise `ReplicationError` to stop waiting for a statement that may be committing.

        Called every 0.1 s while the server sends nothing.
        """
        raise NotImplementedError

    def record_failure(self) -> None:
        """Called when any statement raises."""

    def commit(self) -> None:
        self._is_committing = True
        try:
            super().commit()
        finally:
            self._is_committing = False

    def wait[Result](
        self, gen: PQGen[Result], interval: float = 0.1, timeout: float | None = None
    ) -> Result:
        """psycopg runs every exchange with the server through this method."""
        self._cancellations.clear()
        try:
            if timeout is not None or not (self._is_committing or self.autocommit):
                return super().wait(gen, interval, timeout)
            try:
                result = super().wait(gen, interval, _FAST_PATH_SECONDS)
            except _WaitTimeout:
                result = super().wait(self._resume_with_timeout(gen), interval)
            if self._cancellations:
                raise ReplicationError(
                    "The commit's wait for the synchronous standby was cancelled, "
                    "so a failover may lose it."
                )
        except Exception as error:
            self.record_failure()
            # psycopg expects one result for BEGIN or COMMIT. A lost server can add a second.
            if isinstance(error, psycopg.InternalError) and error.sqlstate is None:
                self.pgconn.finish()
                raise psycopg.OperationalError("The database connection was lost.") from error
            raise
        return result

    def _resume_with_timeout[Result](self, exchange: PQGen[Result]) -> PQGen[Result]:
        """Continue a suspended `exchange`, calling `check_timeout` while the socket is idle."""
        started_at = time.monotonic() - _FAST_PATH_SECONDS
        ready_events = 0
        while True:
            if not ready_events:
                self._disconnect_on_timeout(time.monotonic() - started_at)
            try:
                awaited_events = exchange.send(ready_events)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            ready_events = (yield awaited_events) or 0

    def _disconnect_on_timeout(self, elapsed_seconds: float) -> None:
        try:
            self.check_timeout(elapsed_seconds)
        except ReplicationError:
            # No cancel request: the backend goes on waiting, so its rows stay invisible and
            # locked until the standby has them.
            self.close()
            raise
