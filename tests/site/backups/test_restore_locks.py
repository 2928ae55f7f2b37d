"""A restore takes its table locks without deadlocking with a broker that is still running."""

from concurrent.futures import ThreadPoolExecutor

from django.db import transaction

from broker.core.startup import open_unpooled_connection
from broker.site.backups import restore
from tests.support.races import call_and_disconnect
from tests.support.waiting import wait_until

HAS_TRIED_SQL = """
    SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND query ~ '^(LOCK TABLE|RELEASE SAVEPOINT)'
"""


def test_reader_that_locks_in_the_opposite_order_and_the_restore_both_finish(db):
    lock_tables = transaction.atomic(lambda: restore._lock_tables(["deployment", "heartbeat"]))

    with ThreadPoolExecutor(1) as pool, open_unpooled_connection() as reader:
        reader.execute("SELECT FROM heartbeat")
        future = pool.submit(call_and_disconnect, lock_tables)
        with open_unpooled_connection() as observer:
            observer.autocommit = True
            wait_until(lambda: observer.execute(HAS_TRIED_SQL).rowcount)
        reader.execute("SELECT FROM deployment")
        assert not future.done()

    assert future.exception() is None
