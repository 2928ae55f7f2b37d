"""Request counts and latencies. Under `serve`, each worker writes a file that all workers read."""

import errno
import os
import shutil
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, multiprocess

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_MIN_FREE_BYTES = 1024 * 1024

_registry = CollectorRegistry()
_requests = Counter(
    "broker_http_requests", "Requests answered.", ["method", "route", "status"], registry=_registry
)
_latency = Histogram(
    "broker_http_request_duration_seconds",
    "Time from taking a request to having its reply.",
    ["method", "route"],
    buckets=_BUCKETS,
    registry=_registry,
)


def record_request(method: str, route: str, status: str, seconds: float) -> None:
    try:
        counter, histogram = _get_series(method, route, status)
    except OSError:
        return  # A metrics failure must not fail the request.
    counter.inc()
    histogram.observe(seconds)


@cache
def _get_series(method: str, route: str, status: str) -> tuple[Counter, Histogram]:
    # A new series writes to a new page of a memory-mapped file, which is fatal on a full disk.
    directory = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    if directory and shutil.disk_usage(directory).free < _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, f"{directory} has under {_MIN_FREE_BYTES} bytes free")
    return _requests.labels(method, route, status), _latency.labels(method, route)


def get_multiprocess_registry() -> CollectorRegistry:
    """Return a registry of all workers' request metrics, or outside `serve` of this process's."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return _registry
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return registry
