"""Runs the demo's scenarios with backdated clocks.

The broker takes every timestamp from the database's clock. In the demo's database, functions with
the same names precede PostgreSQL's on the search path and subtract an offset. So production code
writes the sample data, digests included, and needs no backdating option. Finality waits also read
the host clock, so that is offset too while the scenarios run.
"""

import heapq
from collections.abc import Iterable, Iterator
from datetime import timedelta
from unittest.mock import patch

from django.utils import timezone

from broker.checkpoints import services
from broker.core import db, feed
from broker.core.startup import open_unpooled_connection
from reconciliation import host_clock
from reconciliation.rules.evidence import HostClock

Scenario = Iterator[timedelta]
"""A generator that yields the age of each step (its distance before now), then runs the step."""

_CREATE_CLOCK_FUNCTION_SQL = """
    CREATE FUNCTION demo.{name}() RETURNS timestamptz LANGUAGE sql {volatility}
    RETURN pg_catalog.{name}() - (SELECT lag FROM demo.clock)
"""
_CLOCK_VOLATILITY = {
    "clock_timestamp": "VOLATILE",
    "statement_timestamp": "STABLE",
    "now": "STABLE",
}
# `least` keeps the clock monotonic.
_ADVANCE_CLOCK_SQL = """
    UPDATE demo.clock SET lag = least(lag, pg_catalog.clock_timestamp() - %s) RETURNING lag
"""


def set_clock_offset(offset: timedelta) -> None:
    """Set the database's clock back by `offset`. Call before migrating, so that defaults use it."""
    with open_unpooled_connection() as connection:
        connection.execute("CREATE SCHEMA demo; CREATE TABLE demo.clock (lag interval NOT NULL)")
        connection.execute("INSERT INTO demo.clock VALUES (%s)", [offset])
        for name, volatility in _CLOCK_VOLATILITY.items():
            connection.execute(_CREATE_CLOCK_FUNCTION_SQL.format(name=name, volatility=volatility))
        connection.execute("ALTER DATABASE broker SET search_path = public, demo, pg_catalog")


def run_scenarios(scenarios: Iterable[Scenario]) -> None:
    """Run the steps of all `scenarios`, oldest first, then reset the clock to the present."""
    start_time = timezone.now()
    [(offset,)] = db.execute_sql("SELECT lag FROM demo.clock")

    def read_host_clock() -> HostClock:
        return HostClock(None, 0, (timezone.now() - offset).timestamp())

    with patch.object(host_clock, "read_host_clock", read_host_clock):
        # `merge` resumes a scenario, which runs its step, only after the loop's body.
        for age in heapq.merge(*scenarios, reverse=True):
            _sign_all_events()
            [(offset,)] = db.execute_sql(_ADVANCE_CLOCK_SQL, [start_time - max(age, timedelta(0))])
    _sign_all_events()
    db.execute_sql("UPDATE demo.clock SET lag = '0'")


def _sign_all_events() -> None:
    """Checkpoint every committed event. One left until after a clock jump would be signed late.

    `create_checkpoint` alone skips pending events while the server holds the feed's lock.
    """
    while not feed.flush_pending_events():
        pass
    services.create_checkpoint()


def days(count: float) -> timedelta:
    return timedelta(days=count)


def hours(count: float) -> timedelta:
    return timedelta(hours=count)
