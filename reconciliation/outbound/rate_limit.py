"""A connection's rate limit. Its state is a database row, so that all processes share it."""

import time
from datetime import timedelta

from broker.core import db
from reconciliation.outbound.deadlines import Deadline

MAX_CAPACITY_WAIT = timedelta(minutes=1)

# Each statement returns the time to sleep. The first returns no row if that exceeds `max_wait`.
_ACQUIRE_SQL = """
    INSERT INTO connection_pace AS pace (connection, next_turn)
    VALUES (%(name)s, clock_timestamp() + %(interval)s)
    ON CONFLICT (connection) DO UPDATE
    SET next_turn = greatest(pace.next_turn, clock_timestamp()) + %(interval)s
    WHERE pace.next_turn < clock_timestamp() + %(max_wait)s
    RETURNING next_turn - %(interval)s - clock_timestamp()
"""
_WAIT_FOR_CAPACITY_SQL = """
    INSERT INTO connection_pace AS pace (connection, next_turn, next_rested)
    VALUES (%(name)s, clock_timestamp(), clock_timestamp() + %(interval)s)
    ON CONFLICT (connection) DO UPDATE
    SET next_rested = %(interval)s + least(
        greatest(pace.next_turn, pace.next_rested, clock_timestamp()),
        clock_timestamp() + %(max_wait)s
    )
    RETURNING next_rested - %(interval)s - clock_timestamp()
"""


class RateLimiter:
    """Spaces the reads on the connection `name` evenly, at `rate` per second. None is no limit."""

    def __init__(self, name: str, rate: float | None) -> None:
        self._name = name
        self._rate = rate

    def wait_for_capacity(self) -> None:
        """Sleep until a read could start, so that it does not spend its timeout in `acquire`."""
        if self._rate:
            self._reserve_and_sleep(_WAIT_FOR_CAPACITY_SQL, self._rate, MAX_CAPACITY_WAIT)

    def acquire(self, deadline: Deadline) -> None:
        """Sleep until the next free slot. Raises `TimeoutError` if that is after `deadline`."""
        if not self._rate:
            return
        if not self._reserve_and_sleep(
            _ACQUIRE_SQL, self._rate, timedelta(seconds=deadline.get_remaining_seconds())
        ):
            raise TimeoutError("the connection's rate allows no read within the timeout")

    def _reserve_and_sleep(self, sql: str, rate: float, max_wait: timedelta) -> bool:
        interval = timedelta(seconds=1 / rate)
        rows = db.execute_sql(sql, {"name": self._name, "interval": interval, "max_wait": max_wait})
        for (wait,) in rows:
            time.sleep(max(wait.total_seconds(), 0))
        return bool(rows)
