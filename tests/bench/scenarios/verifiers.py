"""A verifier's reads over TLS, compared with a plain HTTP client's."""

import sys
from contextlib import closing
from functools import partial

from tests.bench.broker_target import TASKS_PACKAGE, create_django_worker
from tests.bench.measurement import run_interleaved
from tests.bench.processes import Service
from tests.bench.report import format_ratio, print_table
from tests.support.certificates import CertificateAuthority
from tests.support.machine import find_free_port

HEADER = ("work", "median", "httpx", "ratio", "p99", "p99, httpx")
PAGE_COUNTS = {"a read over TLS": 1, "a verifier of 100 pages": 100}


def measure_verifier_reads(harness):
    """a read over TLS and a verifier of 100 pages, against httpx with keep-alive"""
    authority, port = CertificateAuthority(harness.directory), find_free_port()
    certificate, key = authority.issue_certificate("paged-list")
    command = [sys.executable, "-m", "uvicorn", "tests.bench.paged_list:application"]
    command += ["--port", port, "--no-access-log", "--lifespan", "off"]
    command += ["--ssl-certfile", certificate, "--ssl-keyfile", key]
    environment = harness.build_environment(harness.postgres.create("verifier_reads"))
    with (
        closing(Service(command, {}, harness.directory / "paged-list.log")) as server,
        closing(create_django_worker(environment)) as worker,
    ):
        server.wait_for_line("Uvicorn running")
        rows = [
            (work, *_compare_reads(harness, worker, f"https://127.0.0.1:{port}", authority, count))
            for work, count in PAGE_COUNTS.items()
        ]
    print_table("Verifier reads", HEADER, rows)


def _compare_reads(harness, worker, url, authority, page_count):
    workloads = [
        partial(
            worker.call, f"{TASKS_PACKAGE}verifier_reads:{name}", url, authority.ca_file, page_count
        )
        for name in ("time_verifier", "time_httpx")
    ]
    ours, peer = run_interleaved(harness.options, *workloads)
    latencies = [f"{value * 1000:.2f} ms" for value in (ours.p50, peer.p50, ours.p99, peer.p99)]
    return *latencies[:2], format_ratio(ours.p50 / peer.p50), *latencies[2:]
