"""Forcing calls to overlap with database locks, without instrumenting the product."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

from django.db import connection

from broker.core.db import group_commit
from broker.core.startup import open_unpooled_connection
from reconciliation import repository
from tests.support.waiting import wait_until


@contextmanager
def hold_lock(row):
    """Hold a lock on a separate connection. `row` is a model instance, or SQL that locks a row."""
    with open_unpooled_connection() as holder:
        if isinstance(row, str):
            cursor = holder.execute(row)
        else:
            table, key = row._meta.db_table, row._meta.pk.column
            cursor = holder.execute(
                f"SELECT FROM {table} WHERE {key} = %s FOR NO KEY UPDATE", [row.pk]
            )
        assert cursor.rowcount == 1
        yield holder


def count_lock_waiters():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        return cursor.fetchone()[0]


def call_and_disconnect(call):
    try:
        return call()
    finally:
        connection.close()


def run_concurrently(*calls, blocked_on):
    """Start each call in turn until all wait for the lock on `blocked_on`, then release it.

    Group commit is off, so that each call has its own transaction, as in separate processes.
    An effect's first transaction waits as long as its second: between the two it holds no lock.
    """
    no_group_commit = patch.object(group_commit, "CONTENTION_WINDOW_SECONDS", -math.inf)
    no_short_timeout = patch.object(repository, "GROUP_LOCK_TIMEOUT", None)
    with no_group_commit, no_short_timeout, ThreadPoolExecutor(len(calls)) as pool:
        with hold_lock(blocked_on):
            futures = []
            for call in calls:
                futures.append(pool.submit(call_and_disconnect, call))
                wait_until(lambda: futures[-1].done() or count_lock_waiters() >= len(futures))
                assert not futures[-1].done(), (
                    f"the call did not wait for the lock: {futures[-1].result()}"
                )
        return [future.result() for future in futures]
