"""Bulk **Verify now** without its rate limit, at two sizes and beside the released commit."""

import math
import time
from contextlib import ExitStack

from tests.bench import billing
from tests.bench.measurement import RunResult, require
from tests.bench.payloads import generate_key
from tests.bench.processes import run_with_cpu_time
from tests.bench.released_broker import ReleasedBroker
from tests.bench.report import (
    CPU_COMPARISON_HEADER,
    compare_rates_and_cpu,
    format_duration,
    print_table,
)
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 600
UNPACED = {"BROKER_VERIFY_RATE": "0"}
QUEUE_PATH = "/admin/queues/unknown/"


def add_unknown_effects(broker, count, prefix=billing.UNKNOWN):
    return broker.run_effects(prefix, 8, TIMEOUT_SECONDS, count)[1]


def assert_committed(broker, ids, count):
    query = "SELECT count(*) FROM effect WHERE id = ANY(%s::uuid[]) AND outcome = 'COMMITTED'"
    require(broker.database.fetch_value(query, ids) == count, "some effects were not recovered")


def _verify_all(broker, count):
    """Press **Verify now**, and wait for the run. The result's `p50` is the page's latency."""
    form, started_at = {"all": "1", "confirmed": "1", "reason": "Timing."}, time.time()
    response = broker.staff.post(f"{QUEUE_PATH}do/verify/", data=form)
    response_seconds = time.time() - started_at
    require(response.is_redirect, f"Verify now returned {response.status_code}")
    query = "SELECT finished_at FROM verify_run ORDER BY id DESC LIMIT 1"
    wait_until(lambda: broker.database.fetch_value(query), timeout=TIMEOUT_SECONDS)
    broker.finish_deferred_work()
    return RunResult(count, time.time() - started_at, response_seconds)


def _run_verify_now(harness, broker, full_count):
    count, prefix = math.ceil(full_count * harness.options.scale), generate_key(billing.UNKNOWN)
    with broker.keep_running():
        broker.staff.get(QUEUE_PATH).raise_for_status()
        ids = add_unknown_effects(broker, count, prefix)
        result = run_with_cpu_time(broker.get_root_pids(), _verify_all, broker, count)
    assert_committed(broker, ids, count)
    harness.billing.assert_calls(prefix, count, reads_per_id=2)
    return result


def measure_verify_now(harness):
    """Verify now for 100 and 1,000 effects (times --scale), with its rate limit off"""
    harness.start_billing()
    with harness.start_temporary_broker(**UNPACED) as broker:
        results = [_run_verify_now(harness, broker, count) for count in (100, 1000)]
    rows = [
        (f"{run.count:,}", *map(format_duration, (run.p50, run.seconds)), f"{run.rate:,.0f}/s")
        for run in results
    ]
    header = "effects", "the page answers", "all are verified", "rate"
    print_table("Verify now, unpaced", header, rows)


def compare_verify_now(harness):
    """Verify now for 4,000 effects (times --scale), once, against the released commit"""
    harness.start_billing()
    with harness.start_temporary_broker(**UNPACED) as broker:
        ours = _run_verify_now(harness, broker, 4000)
    with ExitStack() as stack:
        database = harness.postgres.create("released")
        environment = harness.build_environment(database) | UNPACED
        released = ReleasedBroker(database, environment, harness.directory, stack)
        theirs = _run_verify_now(harness, released, 4000)
    row = compare_rates_and_cpu(f"{ours.count:,} effects", ours, released.name, theirs, target=3)
    print_table("Verify now, beside the first release", CPU_COMPARISON_HEADER, [row])
