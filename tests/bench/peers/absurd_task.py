"""One guarded effect as an Absurd task with two steps, spawned and run in the caller's thread.

That is its fastest setting: a separate worker would poll for tasks.
"""

import queue
import sys
import threading
from functools import cache

import psycopg
from absurd_sdk import Absurd

from tests.bench.measurement import time_calls
from tests.bench.processes import run_command

QUEUE_NAME = "effects"
MAX_THREADS = 8

_idle_clients = queue.LifoQueue()
_thread_state = threading.local()


@cache
def get_connection():
    return psycopg.connect(autocommit=True)


def run_guarded_effect(request, context):
    context.step("dispatch", lambda: "ACKNOWLEDGED")
    finding = context.step("verify", lambda: "PRESENT")
    _thread_state.has_run_task = True
    return {"PRESENT": "COMMITTED", "ABSENT_FINAL": "DISPROVED"}.get(finding, "UNKNOWN")


def start_engine():
    """Create the schema and the queue, and connect a client for each thread."""
    connection = get_connection()
    run_command([f"{sys.prefix}/bin/absurdctl", "init", "--database", connection.info.dbname], {})
    Absurd(connection, queue_name=QUEUE_NAME).create_queue()
    for _ in range(MAX_THREADS):
        client = Absurd(psycopg.connect(autocommit=True), queue_name=QUEUE_NAME)
        client.register_task(name="effect")(run_guarded_effect)
        _idle_clients.put(client)


def stop_engine():
    """Nothing runs in the background, and the connections close with the process."""


def run_effect(key):
    """Spawn a task and run one. With several threads, that may be another thread's task."""
    client = _idle_clients.get()
    client.spawn("effect", {"action": "no-op", "subscriptionId": key}, idempotency_key=key)
    _thread_state.has_run_task = False
    while not _thread_state.has_run_task:
        client.work_batch()
    _idle_clients.put(client)


def time_effects(prefix, threads, seconds):
    return time_calls(run_effect, prefix, threads, seconds)


def count_committed(prefix):
    query = """
        SELECT count(*) FROM absurd.t_effects WHERE starts_with(idempotency_key, %s)
        AND state = 'completed' AND completed_payload = '"COMMITTED"'
    """
    return get_connection().execute(query, [prefix]).fetchone()[0]
