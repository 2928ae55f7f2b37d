"""Commands that scan the whole ledger, and the cost of checkpoints to writers."""

import statistics
import time
from functools import partial

from tests.bench.measurement import require, run_interleaved, time_call
from tests.bench.processes import read_memory, reset_peak_memory, run_command
from tests.bench.report import (
    format_duration,
    format_megabytes,
    format_ratio,
    format_verdict,
    print_table,
)
from tests.support.machine import MANAGE

MAX_COST_RATIO = 1.25
MEMORY_LIMIT = 200e6
MAX_SIGNING_SHARE = 0.1


def measure_verify_ledger(harness):
    """verify_ledger on 100,000 and a million records: time and memory"""

    def verify(size, _records):
        return run_command(
            [*MANAGE, "verify_ledger"], harness.build_environment(harness.get_ledger(size))
        )

    _compare_sizes(harness, "`verify_ledger`", verify)


def measure_export(harness):
    """the CSV export of 100,000 and a million outcomes: time and memory"""

    def download(size, records):
        broker, url = harness.get_broker(size), "/admin/outcomes/executionoutcome/export.csv"
        workers = [pid for name, pid in broker.get_pids().items() if name.startswith("worker")]
        harness.record_peak_memory(broker)
        for pid in workers:
            reset_peak_memory(pid)
        with broker.keep_running():
            broker.staff.get("/admin/").raise_for_status()
            started_at = time.perf_counter()
            with broker.staff.stream("GET", url) as response:
                lines = sum(
                    chunk.count(b"\n") for chunk in response.raise_for_status().iter_bytes()
                )
            seconds = time.perf_counter() - started_at
        require(lines == records + 1, f"the export of {records} records has {lines} lines")
        return seconds, max(map(read_memory, workers))

    _compare_sizes(harness, "The CSV export of outcomes", download)


def _compare_sizes(harness, title, measure):
    rows, unit_costs = [], []
    for size in ("medium", "large"):
        records = harness.get_ledger(size).fetch_value("SELECT count(*) FROM execution_outcome")
        seconds, peak = measure(size, records)
        unit_costs.append(seconds / records)
        growth = unit_costs[-1] / unit_costs[0]
        cells = (
            format_duration(seconds),
            f"{unit_costs[-1] * 1e6:.0f} µs",
            format_ratio(growth),
            format_megabytes(peak),
        )
        rows.append(
            (
                f"{records:,}",
                *cells,
                format_verdict(growth <= MAX_COST_RATIO and peak < MEMORY_LIMIT),
            )
        )
    goal = f"≤ {MAX_COST_RATIO}×, < {format_megabytes(MEMORY_LIMIT)}"
    print_table(title, ("records", "time", "for each", "ratio", "peak resident", goal), rows)


def measure_checkpoints(harness):
    """the share of the write rate that signing checkpoints takes"""
    with harness.start_temporary_broker("--no-jobs") as broker:
        workloads = {
            "submissions, on 64 connections": partial(broker.run_submissions, 64),
            "batches of 100, on 8": partial(broker.run_batches, 100, 8),
        }
        rows = [
            (name, *_measure_signing_share(harness, broker, write))
            for name, write in workloads.items()
        ]
        signed = "SELECT (SELECT max(last_event) FROM checkpoint) = max(position) FROM event"
        require(broker.database.fetch_value(signed), "the checkpoints do not cover every event")
    header = "work", "outcomes, without signing", "signing's share", f"< {MAX_SIGNING_SHARE:.0%}"
    print_table("Checkpoints", header, rows)


def _measure_signing_share(harness, broker, write):
    """Assume that signing blocks every writer, which is an upper bound on its cost."""
    shares = []

    def write_then_sign(seconds, count):
        result = write(seconds, count)
        signing = time_call(broker.call, "calls:sign_checkpoints")
        shares.append(signing / (result.seconds + signing))
        return result

    [writes] = run_interleaved(harness.options, write_then_sign)
    share = statistics.median(shares[1:])  # The first run is the warm-up.
    return f"{writes.rate:,.0f}/s", f"{share:.1%}", format_verdict(share < MAX_SIGNING_SHARE)
