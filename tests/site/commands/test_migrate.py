from concurrent.futures import ThreadPoolExecutor

from broker.core.db import execute_sql
from broker.core.startup import acquire_migration_lock, open_unpooled_connection
from tests.support.waiting import wait_until


def test_waiter_for_migration_lock_does_not_block_concurrent_index(db):
    with (
        open_unpooled_connection() as second,
        ThreadPoolExecutor() as pool,
        open_unpooled_connection() as first,
    ):
        is_polling_sql = "SELECT true FROM pg_stat_activity WHERE pid = %s AND query ~ 'advisory'"
        second_pid = second.info.backend_pid
        acquire_migration_lock(first)
        waiting = pool.submit(acquire_migration_lock, second)
        wait_until(lambda: execute_sql(is_polling_sql, [second_pid]))

        try:  # As a migration of a large table would.
            execute_sql("CREATE INDEX CONCURRENTLY temporary_index ON organization (id)")
        finally:
            execute_sql("DROP INDEX IF EXISTS temporary_index")

        assert not waiting.done()
        first.commit()
        waiting.result(60)
