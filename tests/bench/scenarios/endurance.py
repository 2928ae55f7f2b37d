"""Overload, the largest bodies, and a soak test."""

import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from urllib.parse import urlencode

from tests.bench import billing, load, payloads
from tests.bench.measurement import require
from tests.bench.payloads import generate_key
from tests.bench.processes import reset_peak_memory
from tests.bench.report import (
    MEMORY_LIMIT,
    format_duration,
    format_megabytes,
    format_ratio,
    format_verdict,
    log_progress,
    print_table,
)
from tests.support.receiver import Receiver

OVERLOAD_CONNECTIONS = 512
OVERLOAD_REQUESTS = 3000
UNLIMITED_SECONDS = 600  # Never reached: every request is sent.
MAX_P99_SECONDS = 1
SOAK_SECONDS = 600
MAX_SOAK_GROWTH = 1.05


def measure_overload(harness):
    """twice the requests that the server admits: 503 with Retry-After, and nothing lost"""
    broker, prefix = harness.get_broker(), generate_key()[:8]
    chains = broker.get_chains(OVERLOAD_REQUESTS, 0)
    requests = [broker.build_submission_request(chain, generate_key(prefix)) for chain in chains]
    overload = broker.send_requests(requests, OVERLOAD_CONNECTIONS, UNLIMITED_SECONDS, 201, 503)
    broker.assert_written(chains, prefix, 0, records=overload.count, heads=overload.count)
    resend = broker.send_requests(requests, 64, UNLIMITED_SECONDS, 200, 201)
    require(
        resend.count == overload.count,
        f"{overload.count} were accepted, but {resend.count} replayed",
    )
    broker.assert_written(chains, prefix, 0, records=len(chains), heads=len(chains))
    is_met = overload.other_count > 0 and overload.p99 < MAX_P99_SECONDS
    row = (
        f"{overload.count:,}",
        f"{overload.other_count:,}",
        format_duration(overload.p50),
        format_duration(overload.p99),
    )
    header = "accepted, and stored", "503, and stored when resent", "median", "p99"
    title = f"Overload, on {OVERLOAD_CONNECTIONS} connections"
    print_table(title, (*header, f"p99 < {MAX_P99_SECONDS} s"), [(*row, format_verdict(is_met))])


def measure_large_bodies(harness):
    """a worker's memory under the largest requests and responses, one kind after another"""
    harness.start_billing()
    largest, seconds = payloads.MAX_RECORD_BYTES, UNLIMITED_SECONDS
    with harness.start_temporary_broker("--workers", 1) as broker, broker.keep_running():
        pages = partial(_read_pages, broker)
        workloads = {
            "ordinary requests and pages, first": partial(_run_mixed_load, broker),
            "batches of 1,000, 8 at a time": partial(broker.run_batches, 1000, 8, seconds, 15_000),
            "pages of 1,000 records, 8 at a time": partial(pages, "limit=1000", 8),
            "records of 255 KiB, 32 at a time": partial(
                broker.run_large_records, largest, 32, seconds, 96
            ),
            "pages of those records, 8 at a time": partial(pages, "limit=100", 8, newest=96),
            "batches of 8 MiB, in 1,000 records": partial(
                broker.run_batches, 1000, 1, seconds, 1000, item_bytes=8 * 1024
            ),
            "batches of 8 MiB, in 32 records": partial(
                broker.run_batches, 32, 1, seconds, 32, item_bytes=largest
            ),
            "16 more of 1,000 records, 2 at a time": partial(
                broker.run_batches, 1000, 2, seconds, 15_000, item_bytes=8 * 1024
            ),
            "4 batches of 8 MiB that cost most to parse": partial(_send_nested_batches, broker),
        }
        rows = [(name, *_measure_memory(broker, workload)) for name, workload in workloads.items()]
    header = "work", "peak resident", "afterwards", f"< {format_megabytes(MEMORY_LIMIT)}"
    print_table("Memory under large bodies", header, rows)


def _measure_memory(broker, workload):
    reset_peak_memory(broker.get_pids()["worker 1"])
    workload()
    peak, after = (broker.read_memory(field)["worker 1"] for field in ("VmHWM", "VmRSS"))
    return format_megabytes(peak), format_megabytes(after), format_verdict(peak < MEMORY_LIMIT)


def _send_nested_batches(broker):
    """Send the most objects that a batch may hold, plus text of four bytes per character."""
    item = [{"": {"": {"": {"": {"": 0}}}}}] * 62_000 + ["😀" + "x" * 6_500_000]
    requests = [broker.build_request("/execution-outcomes/batch", {"items": [item]})] * 4
    broker.send_requests(requests, 2, UNLIMITED_SECONDS, 200)


def _read_pages(broker, query, connections, *, newest=None):
    if newest:
        since = "SELECT submitted_at FROM execution_outcome ORDER BY id DESC OFFSET %s LIMIT 1"
        query += "&" + urlencode(
            {"submittedAfter": broker.database.fetch_value(since, newest).isoformat()}
        )
    requests = [broker.build_request(f"/execution-outcomes?{query}")] * connections * 4
    broker.send_requests(requests, connections, UNLIMITED_SECONDS, 200)


def _run_mixed_load(broker):
    """Send each kind of request, and return the number of writes."""
    results = [
        broker.run_submissions(64, 3, 3000),
        broker.run_corrections(64, 3, 3000),
        broker.run_batches(100, 8, 1, 2000),
        broker.run_effects(billing.COMMITTED, 8, 2, 1000)[0],
    ]
    for path in ("/metrics", "/execution-outcomes", "/effects", "/events?after=start"):
        broker.http.get(path).raise_for_status()
    for path in ("/admin/", "/admin/outcomes/executionoutcome/"):
        broker.staff.get(path).raise_for_status()
    return sum(result.count for result in results)


def measure_soak(harness):
    """ten minutes (times --scale) of mixed load, and each process's memory"""
    harness.start_billing()
    seconds = SOAK_SECONDS * harness.options.scale
    with (
        harness.start_temporary_broker() as broker,
        closing(Receiver()) as receiver,
        broker.keep_running(),
        _run_background_reads(broker),
    ):
        receiver.received = deque(maxlen=1)
        broker.http.post("/webhooks", json={"url": receiver.url}).raise_for_status()
        started_at, written, samples = time.monotonic(), 0, []
        while (elapsed := time.monotonic() - started_at) < seconds:
            written += _run_mixed_load(broker)
            # Excludes file-backed pages, which the kernel may reclaim at any time.
            samples.append(broker.read_memory("RssAnon"))
            sizes = ", ".join(map(format_megabytes, samples[-1].values()))
            log_progress(f"{time.monotonic() - started_at:.0f} s: {sizes}")
        require(receiver.received, "nothing was sent to the webhook")
        peaks = broker.read_memory()
    # The first fifth is warm-up: threads start and caches fill.
    early, late = samples[len(samples) // 5], samples[-1]
    rows = []
    for name, peak in peaks.items():
        growth = late[name] / early[name]
        sizes = (
            format_megabytes(early[name]),
            format_megabytes(late[name]),
            format_ratio(growth),
            format_megabytes(peak),
        )
        rows.append(
            (name, *sizes, format_verdict(growth <= MAX_SOAK_GROWTH and peak < MEMORY_LIMIT))
        )
    goal = f"≤ {MAX_SOAK_GROWTH}×, < {format_megabytes(MEMORY_LIMIT)}"
    header = "process", "private, after a fifth", "at the end", "growth", "peak resident", goal
    log_progress(f"{written:,} writes in {elapsed:.0f} s.")
    print_table("Memory under lasting load", header, rows)


@contextmanager
def _run_background_reads(broker):
    """Keep the server busy with reads while the next writes are prepared."""
    requests = [broker.build_history_request(chain) for chain in broker.get_chains(100, 10)] * 50
    stopped = threading.Event()

    def read():
        while not stopped.is_set():
            load.send_requests(
                broker.port, requests, connections=2, seconds=2, expected_statuses=[200]
            )

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(read)
        try:
            yield
        finally:
            stopped.set()
        future.result()
