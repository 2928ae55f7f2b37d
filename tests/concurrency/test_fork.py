"""A Python caller that forks after it has used the database."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError, connection, transaction

from broker.core import db as database
from reconciliation.effects import propose
from reconciliation.models import Effect
from reconciliation.outbound.concurrency_limit import ConcurrencyLimiter
from tests.support.effects import CANCEL

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def start_child(function, *arguments):
    """Fork a child that calls `function`. Return a function that waits for its result or error."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_result():
        try:
            sender.send(function(*arguments))
        except Exception as error:
            sender.send(error)

    child = context.Process(target=send_result, daemon=True)
    child.start()

    def wait_for_result():
        try:
            assert receiver.poll(60), "the child sent no result"
            return receiver.recv()
        finally:
            child.kill()
            child.join()

    return wait_for_result


def get_backend_pid():
    return database.execute_sql("SELECT pg_backend_pid()")[0][0]


def test_children_record_every_effect_that_they_dispatch(billing, shipper):
    def propose_effects(prefix):
        for key in (f"{prefix}-{index}" for index in range(5)):
            values = {"subscriptionId": key}
            propose(shipper.caller, action=CANCEL, input=values, deduplication_key=key)
        return get_backend_pid()

    parent_backend_pid = propose_effects("before")
    children = [start_child(propose_effects, prefix) for prefix in ("first", "second")]
    backend_pids = [propose_effects("after"), *(wait_for_result() for wait_for_result in children)]

    assert [type(pid) for pid in backend_pids] == [int] * 3
    assert parent_backend_pid not in backend_pids[1:]
    assert Effect.objects.filter(outcome="COMMITTED").count() == len(billing.sent) == 20


def collect_child_errors_in_transaction():
    """Return the errors of children that query through Django, and through an inherited cursor."""
    with transaction.atomic(), connection.cursor() as cursor:
        transaction_id = database.execute_sql("SELECT pg_current_xact_id()::text")
        errors = start_child(get_backend_pid)(), start_child(cursor.cursor.execute, "ROLLBACK")()
        start_child(cursor.cursor.connection.close)()

        assert database.execute_sql("SELECT pg_current_xact_id()::text") == transaction_id
    return errors


def test_child_cannot_use_or_end_its_parents_transaction(db):
    # The main thread may run an event loop, whose Django connection a child would not look up.
    with ThreadPoolExecutor(1) as pool:
        query_error, cursor_error = pool.submit(collect_child_errors_in_transaction).result()

    assert isinstance(query_error, DatabaseError)
    assert isinstance(cursor_error, connection.Database.OperationalError)


def test_child_does_not_inherit_the_slots_of_other_threads():
    limiter = ConcurrencyLimiter(1)

    def try_acquire():
        with limiter.try_acquire("shipper", 1) as is_acquired:
            return is_acquired

    with limiter.try_acquire("shipper", 1), ThreadPoolExecutor(1) as pool:
        assert not try_acquire()
        assert pool.submit(start_child, try_acquire).result()() is True
