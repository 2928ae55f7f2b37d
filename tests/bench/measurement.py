"""Interleaved timed runs, and the medians of their results."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.bench.payloads import generate_key

WARM_UP_SECONDS = 0.4
WARM_UP_COUNT = 600
HEADROOM = 1.5


class BenchmarkError(Exception):
    """An unexpected response or a missing row, which invalidates the measurement."""


def require(condition, message):
    if not condition:
        raise BenchmarkError(message)


class RunResult(NamedTuple):
    count: int
    seconds: float
    p50: float | None = None
    p99: float | None = None
    other_count: int = 0
    """Responses whose status is not the first of the expected statuses."""
    cpu_seconds: float | None = None
    """The CPU time of the target's processes and its database, without the load generator's."""

    @property
    def cpu_per_operation(self):
        return self.cpu_seconds / self.count if self.cpu_seconds and self.count else None

    @property
    def rate(self):
        return self.count / self.seconds


class Medians(NamedTuple):
    rate: float
    p50: float | None
    p99: float | None
    cpu_per_operation: float | None = None


def run_interleaved(options, *workloads, fraction=1):
    """Run `workloads` alternately, and return the `Medians` of each.

    A workload is a function from (seconds, count) to a `RunResult`. `count` is the number of
    requests to prepare, which exceeds its best rate so far. A run lasts `fraction` of `--seconds`.
    """
    seconds = options.seconds * fraction
    best_rates = [workload(WARM_UP_SECONDS, WARM_UP_COUNT).rate for workload in workloads]
    results = [[] for _ in workloads]
    for _ in range(options.rounds):
        for index, workload in enumerate(workloads):
            result = workload(seconds, int(best_rates[index] * seconds * HEADROOM) + 100)
            best_rates[index] = max(best_rates[index], result.rate)
            results[index].append(result)
    return [Medians(*(_compute_median(runs, name) for name in Medians._fields)) for runs in results]


def _compute_median(results, name):
    values = [getattr(result, name) for result in results]
    return None if None in values else statistics.median(values)


def compute_percentile(values, fraction):
    return sorted(values)[int(len(values) * fraction)]


def time_call(call, *arguments, **keywords):
    started_at = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - started_at


def time_pages(repeats, *pages):
    """Return the median latency of each (client, URL) in `pages`, interleaved, after a warm-up."""

    def fetch_page(http, url):
        response = http.get(url, follow_redirects=True)
        require(response.status_code == 200, f"{url} returned {response.status_code}")

    rounds = [[time_call(fetch_page, *page) for page in pages] for _ in range(repeats + 1)]
    return [statistics.median(latencies) for latencies in zip(*rounds[1:], strict=True)]


def time_calls(call, prefix, threads, seconds):
    """Call `call` with new keys in each of `threads` threads, for `seconds`."""

    def call_until_deadline(_):
        latencies = []
        while time.perf_counter() < started_at + seconds:
            latencies.append(time_call(call, generate_key(prefix)))
        return latencies

    started_at = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        latencies = [
            latency
            for thread_latencies in pool.map(call_until_deadline, range(threads))
            for latency in thread_latencies
        ]
    elapsed = time.perf_counter() - started_at
    return RunResult(
        len(latencies),
        elapsed,
        compute_percentile(latencies, 0.5),
        compute_percentile(latencies, 0.99),
    )
