"""`Prefer: wait`: its cost to writers, and how soon a waiter wakes."""

import random
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial

from tests.bench import billing, payloads
from tests.bench.measurement import compute_percentile, require, run_interleaved
from tests.bench.payloads import generate_key
from tests.bench.report import (
    COMPARISON_HEADER,
    compare_rates,
    format_duration,
    format_verdict,
    print_table,
)

WAITER_COUNT = 100
CONNECTIONS = 64
MIN_RATE_RATIO = 0.8
MAX_WAKE_SECONDS = 0.25
WAKES_PER_ROUND = 15
WAIT = {"Prefer": "wait=60"}


@contextmanager
def keep_requests_waiting(broker):
    """Keep requests of the writers' own organization waiting, on raw sockets, during the block.

    Half wait for an effect, and half for its next event. A recovery of each effect ends them.
    """
    effect_urls = [f"/effects/{propose_unknown_effect(broker)}" for _ in range(WAITER_COUNT // 2)]
    feed_urls = list(map(build_feed_url, effect_urls))
    with ExitStack() as stack:
        connections = []
        for url in effect_urls + feed_urls:
            connection = socket.create_connection(("127.0.0.1", broker.port), timeout=60)
            connections.append(stack.enter_context(connection))
            request = broker.build_request(url)
            connection.sendall(request.replace(b"\r\n", b"\r\nPrefer: wait=60\r\n", 1))
            time.sleep(0.01)  # So that its first reads are over before a timed run.
        yield
        require(not select.select(connections, [], [], 0)[0], "a request stopped waiting")
        for url in effect_urls:
            recover_effect(broker, url)
        for connection in connections:
            require(connection.recv(4096).startswith(b"HTTP/1.1 200"), "a waiter got an error")


def build_feed_url(effect_url):
    return f"/events?after=now&subject={effect_url.rpartition('/')[2]}"


def recover_effect(broker, url):
    """Recover the effect at `url`, and return its new result."""
    response = broker.http.post(f"{url}/recoveries", json={"reason": "Benchmark."})
    return response.raise_for_status().json()["results"][-1]


def propose_unknown_effect(broker):
    """Return the id of a new UNKNOWN effect, which a recovery will find COMMITTED."""
    body = payloads.build_cancellation(generate_key(billing.UNKNOWN))
    effect = broker.http.post("/effects", json=body).raise_for_status().json()
    require(effect["outcome"] == "UNKNOWN", f"the effect is {effect['outcome']}")
    return effect["id"]


def measure_waiting(harness):
    """submissions with and without 100 waiting requests, and the delay until a waiter wakes"""
    harness.start_billing()
    with harness.start_temporary_broker() as broker, broker.keep_running():

        def run_with_waiters(seconds, count):
            broker.get_chains(count, 0)  # Seeding would use up the waiters' time.
            with keep_requests_waiting(broker):
                return broker.run_submissions(CONNECTIONS, seconds, count)

        run_alone = partial(broker.run_submissions, CONNECTIONS)
        loaded, unloaded = run_interleaved(harness.options, run_with_waiters, run_alone)
        delays = []
        for _ in range(harness.options.rounds):
            with keep_requests_waiting(broker):
                delays += (_time_wakes(broker) for _ in range(WAKES_PER_ROUND))
    row = compare_rates("submissions", loaded, "none waiting", unloaded, target=MIN_RATE_RATIO)
    print_table(f"Writes while {WAITER_COUNT} requests wait", COMPARISON_HEADER, [row])
    _print_delays(delays)


def _time_wakes(broker):
    """Return the seconds from a result's `recordedAt` to the responses of its two waiters."""

    def wait_for_response(path):
        response = broker.http.get(path, headers=WAIT).raise_for_status()
        return time.time(), response.text

    url = f"/effects/{propose_unknown_effect(broker)}"
    feed_url = build_feed_url(url)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(wait_for_response, path) for path in (url, feed_url)]
        time.sleep(random.uniform(0.3, 0.5))  # Any phase of the server's poll.
        result = recover_effect(broker, url)
    require(all(result["id"] in wait.result()[1] for wait in waits), "a waiter missed the result")
    recorded_at = datetime.fromisoformat(result["recordedAt"]).timestamp()
    return [wait.result()[0] - recorded_at for wait in waits]


def _print_delays(delays):
    rows = [
        (
            name,
            format_duration(compute_percentile(seconds, 0.5)),
            format_duration(max(seconds)),
            format_verdict(max(seconds) <= MAX_WAKE_SECONDS),
        )
        for name, seconds in zip(("an effect", "the feed"), zip(*delays, strict=True), strict=True)
    ]
    header = "waiting for", "median delay", "longest", f"≤ {format_duration(MAX_WAKE_SECONDS)}"
    print_table("From a result to its waiter's response", header, rows)
