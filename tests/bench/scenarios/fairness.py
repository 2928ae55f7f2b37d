"""One partner overloads the server, while another writes and a member of staff uses the portal."""

import http.client
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import orjson

from tests.bench import billing, load, payloads
from tests.bench.measurement import compute_percentile, require, time_call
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
from tests.support.raw_http import RawConnections, format_head

MIB = 1024 * 1024
BATCH_PATH = "/execution-outcomes/batch"
MAX_P99_RATIO = 5
# Each load runs alone for RAMP_SECONDS, and the other partner is then measured for WINDOW_SECONDS.
RAMP_SECONDS, WINDOW_SECONDS = 1, 6
WRITER_CONNECTIONS = 4  # As many as a shared action's default `concurrency` reserves.
WRITE_INTERVAL_SECONDS = 1 / 30
BUSY_CONNECTIONS = 16


def measure_fairness(harness):
    """one partner overloads the server in each known way, while another partner writes"""
    harness.start_billing()
    with harness.start_temporary_broker() as broker, broker.keep_running():
        writer = Writer(broker)
        submissions, effects = writer.build_submissions, writer.build_effects
        broker.staff.get("/admin/").raise_for_status()
        ordinary = "ordinary: submissions on 16 connections"
        cases = [
            (ordinary, _send_submissions, submissions),
            ("bundles of 8,000 records, 32 at a time", _download_bundles, submissions),
            ("input on which a pattern backtracks", _send_backtracking_input, submissions),
            ("batches of 2 MiB, 8 at a time", partial(_send_batches, writer=writer), submissions),
            ("records with 250 findings under a 25 KB key", _send_findings, submissions),
            ("8 uploads of 5 MiB that stall", _stall_uploads, submissions),
            ("300 pages of 2 MiB, never read", _request_unread_pages, submissions),
            (ordinary, _send_submissions, effects),
            ("effects that fill the action's `concurrency`", _fill_concurrency, effects),
            ("500 effects that stay `UNKNOWN`", _fill_max_unknown, effects),
        ]
        rows, baselines = [], {}
        for name, start_load, build_writes in cases:
            log_progress(f"{name}…")
            p99, cells, is_served = _measure_case(
                harness, broker, writer, start_load, build_writes()
            )
            ratio = p99 / baselines.setdefault(build_writes, p99)
            kind = "submissions" if build_writes == submissions else "effects"
            result = format_verdict(is_served and ratio <= MAX_P99_RATIO)
            rows.append((name, kind, format_duration(p99), format_ratio(ratio), *cells, result))
    header = "one partner sends", "another writes", "its p99", "ratio", "succeeded"
    goal = f"all succeed, ≤ {MAX_P99_RATIO}×, < {format_megabytes(MEMORY_LIMIT)}"
    print_table("Fair shares", (*header, "slowest portal page", "worker's peak", goal), rows)


def _measure_case(harness, broker, writer, start_load, writes):
    """Returns the writes' p99, the other cells of the row, and whether their targets are met."""
    workers = {name: pid for name, pid in broker.get_pids().items() if name.startswith("worker")}
    harness.record_peak_memory(broker)
    for pid in workers.values():
        reset_peak_memory(pid)
    with start_load(broker), ThreadPoolExecutor(WRITER_CONNECTIONS) as pool:
        time.sleep(RAMP_SECONDS)
        deadline = time.monotonic() + WINDOW_SECONDS
        shares = [writes[index::WRITER_CONNECTIONS] for index in range(WRITER_CONNECTIONS)]
        running = [pool.submit(writer.send_paced, share, deadline) for share in shares]
        slowest_page = _poll_portal(broker, deadline)
        results = [result for future in running for result in future.result()]
    statuses = Counter(status for status, _ in results)
    peak = max(broker.read_memory()[name] for name in workers)
    cells = (
        f"{statuses[201]} of {len(results)}",
        format_duration(slowest_page),
        format_megabytes(peak),
    )
    p99 = compute_percentile([seconds for _, seconds in results], 0.99)
    return p99, cells, statuses.keys() == {201} and peak < MEMORY_LIMIT


def _poll_portal(broker, deadline):
    """Open the home page each second. Returns the longest time; a failure ends the scenario."""
    latencies = []
    while time.monotonic() < deadline:
        latencies.append(time_call(lambda: broker.staff.get("/admin/").raise_for_status()))
        time.sleep(1)
    return max(latencies)


class Writer:
    """The partner that is measured. Each of its writes is a path and a JSON body."""

    WRITE_COUNT = round(WRITER_CONNECTIONS * WINDOW_SECONDS / WRITE_INTERVAL_SECONDS)

    def __init__(self, broker):
        self._broker = broker
        token = broker.create_token(payloads.SMALL_PARTNER)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def build_items(self, count):
        ids = self._broker.call("seeding:add_chains", count, 0, payloads.TRIAL)
        parties = payloads.RELATIONSHIPS[payloads.TRIAL]
        return [payloads.build_submission(id, generate_key(), parties=parties) for id in ids]

    def build_submissions(self):
        items = self.build_items(self.WRITE_COUNT)
        return [("/execution-outcomes", orjson.dumps(item)) for item in items]

    def build_effects(self):
        proposals = (_build_proposal(billing.COMMITTED) for _ in range(self.WRITE_COUNT))
        return [("/effects", orjson.dumps(proposal)) for proposal in proposals]

    def send_paced(self, writes, deadline):
        """Send `writes` on one connection until `deadline`. Returns each status and latency."""
        results = []
        with closing(http.client.HTTPConnection("127.0.0.1", self._broker.port, 60)) as connection:
            for path, body in writes:
                if (started_at := time.monotonic()) > deadline:
                    break
                connection.request("POST", path, body, self._headers)
                (response := connection.getresponse()).read()
                results.append((response.status, seconds := time.monotonic() - started_at))
                time.sleep(max(0, WRITE_INTERVAL_SECONDS - seconds))
        return results


def _build_proposal(prefix, action="shared"):
    return payloads.build_cancellation(generate_key(prefix)) | {"action": action}


@contextmanager
def _send_in_background(broker, requests, connections, *statuses):
    """Send `requests` during the block. The first of `statuses` must occur, and no other may."""
    seconds = RAMP_SECONDS + WINDOW_SECONDS + 1
    options = {"connections": connections, "seconds": seconds, "expected_statuses": statuses}
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(load.send_requests, broker.port, requests, **options)
        yield
        result = sending.result()
        require(result.count, f"no response had the status {statuses[0]}")
        require(
            result.count + result.other_count < len(requests),
            f"all {len(requests)} requests were sent",
        )


def _send_submissions(broker):
    requests = [
        broker.build_submission_request(chain, generate_key())
        for chain in broker.get_chains(40_000, 0)
    ]
    return _send_in_background(broker, requests, BUSY_CONNECTIONS, 201)


def _download_bundles(broker):
    [reference_id] = broker.call("seeding:add_chains", 1, 8000)
    requests = [broker.build_request(f"/execution-references/{reference_id}/evidence")] * 1000
    return _send_in_background(broker, requests, 32, 200, 503)


def _send_backtracking_input(broker):
    def build_request():
        proposal = _build_proposal("", "rename") | {"input": {"slug": "a" * 24 + "_"}}
        return broker.build_request("/effects", proposal)

    requests = [build_request() for _ in range(30_000)]
    return _send_in_background(broker, requests, BUSY_CONNECTIONS, 201)


@contextmanager
def _send_batches(broker, *, writer):
    """Meanwhile the other partner sends one batch of 7 MiB, which must be stored whole."""
    route = payloads.build_route_fields(8 * 1024)
    items = (
        payloads.build_submission(c.id, generate_key()) | route
        for c in broker.get_chains(256 * 64, 0)
    )
    batches = payloads.iter_batches(items, 256)
    requests = [broker.build_request(BATCH_PATH, {"items": batch}) for batch in batches]
    other_batch = orjson.dumps({"items": [item | route for item in writer.build_items(930)]})

    def send_other_batch():
        time.sleep(RAMP_SECONDS + 1)
        headers = {"Content-Type": "application/json"}
        return broker.small_partner.post(BATCH_PATH, content=other_batch, headers=headers)

    with _send_in_background(broker, requests, 8, 200, 503), ThreadPoolExecutor(1) as pool:
        response = pool.submit(send_other_batch)
        yield
    statuses = {item["status"] for item in response.result().raise_for_status().json()["items"]}
    require(statuses == {201}, f"the other partner's batch has the statuses {statuses}")
    log_progress(
        f"The other partner's batch took {response.result().elapsed.total_seconds():.1f} s."
    )


def _send_findings(broker):
    [chain] = broker.get_chains(1, 0)
    observations = {"routeObservations": {"k" * 25_000: ["$1"] * 250}}
    body = payloads.build_submission(chain.id, generate_key()) | observations
    requests = [broker.build_request("/execution-outcomes", body)] * 10_000
    return _send_in_background(broker, requests, BUSY_CONNECTIONS, 422)


@contextmanager
def _stall_uploads(broker):
    head = format_head("POST", BATCH_PATH, token=next(broker.tokens), content_length=5 * MIB)
    with RawConnections(broker.port) as connections:
        connections.send(head, count=8)
        yield


@contextmanager
def _request_unread_pages(broker):
    [chain] = broker.get_chains(1, 0)
    route = payloads.build_route_fields(payloads.MAX_RECORD_BYTES)
    items = [payloads.build_submission(chain.id, generate_key()) | route for _ in range(9)]
    request = broker.build_request(BATCH_PATH, {"items": items})
    load.send_requests(broker.port, [request], connections=1, seconds=60, expected_statuses=[200])
    path = f"/execution-references/{chain.id}/outcomes"
    require(len(broker.http.get(path).content) > 1.9 * MIB, "the page is not full")
    with RawConnections(broker.port) as connections:
        connections.send(format_head("GET", path, token=next(broker.tokens)), count=300)
        yield


def _fill_concurrency(broker):
    """24 requests hold all that one organization may in two workers; the others get 429."""
    requests = [
        broker.build_request("/effects", _build_proposal(billing.SLOW)) for _ in range(30_000)
    ]
    return _send_in_background(broker, requests, 24 + BUSY_CONNECTIONS, 429, 201)


def _fill_max_unknown(broker):
    requests = [
        broker.build_request("/effects", _build_proposal(billing.MISSING)) for _ in range(30_000)
    ]
    load.send_requests(
        broker.port, requests[:500], connections=8, seconds=60, expected_statuses=[201, 503]
    )
    return _send_in_background(broker, requests[500:], 8, 503, 201)
