"""A thread holds a pooled connection only in a transaction, or while a cursor is open."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from django.db import DatabaseError, connection, transaction
from django.test.utils import CaptureQueriesContext

from broker.core import db as database
from broker.core.db.snapshots import read_only_snapshot
from broker.core.models import Deployment

pytestmark = pytest.mark.usefixtures("db")

TERMINATE_SQL = "SELECT pg_terminate_backend(pg_backend_pid())"


def get_backend_pid():
    return database.execute_sql("SELECT pg_backend_pid()")[0][0]


def run_in_snapshot():
    with read_only_snapshot():
        Deployment.objects.get()


def run_with_query_log():
    with CaptureQueriesContext(connection):
        Deployment.objects.get()


OPERATIONS = {
    "prepared statement": get_backend_pid,
    "ORM read": lambda: Deployment.objects.get(),
    "ORM write": lambda: Deployment.objects.get().save(),
    "query log": run_with_query_log,
    "abandoned iterator": lambda: next(Deployment.objects.iterator()),
    "unclosed cursor": lambda: connection.cursor().execute("SELECT 1"),
    "transaction": transaction.atomic(get_backend_pid),
    "snapshot": run_in_snapshot,
    "on_commit": transaction.atomic(lambda: transaction.on_commit(get_backend_pid)),
    "get_autocommit": transaction.get_autocommit,
    "failed statement": lambda: database.execute_sql("SELECT 1 / 0"),
    "failed transaction": transaction.atomic(lambda: database.execute_sql("SELECT 1 / 0")),
    "lost connection": lambda: database.execute_sql(TERMINATE_SQL),
    "lost connection in transaction": transaction.atomic(
        lambda: database.execute_sql(TERMINATE_SQL)
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_connection_is_returned_after_operation(name):
    expects_error = name.startswith(("failed", "lost"))

    with pytest.raises(DatabaseError) if expects_error else nullcontext():
        OPERATIONS[name]()

    assert connection.connection is None
    assert Deployment.objects.count() == 1


def test_more_threads_than_connections_can_query_and_then_wait():
    thread_count = 2 * connection.pool.max_size
    barrier = threading.Barrier(thread_count)

    def query_then_wait(_index):
        Deployment.objects.get()
        return barrier.wait(60)

    with ThreadPoolExecutor(thread_count) as executor:
        assert len(set(executor.map(query_then_wait, range(thread_count)))) == thread_count


@pytest.mark.parametrize(
    "holder", [transaction.atomic, database.hold_connection, lambda: connection.cursor()]
)
def test_holder_keeps_one_connection_across_statements(holder):
    with holder():
        pid = get_backend_pid()
        with transaction.atomic():
            Deployment.objects.get()

        assert connection.connection.info.backend_pid == pid
    assert connection.connection is None


def test_commit_hook_runs_after_the_connection_is_returned():
    held_connections = []

    with transaction.atomic():
        transaction.on_commit(lambda: held_connections.append(connection.connection))

    assert held_connections == [None]


def test_last_returned_connection_is_checked_out_first():
    barrier = threading.Barrier(3)

    def hold_until_all_are_connected(_index):
        with database.hold_connection():
            barrier.wait(30)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(hold_until_all_are_connected, range(3)))

    assert len({get_backend_pid() for _ in range(3)}) == 1
