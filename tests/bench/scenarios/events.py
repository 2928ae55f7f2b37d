"""The feed and webhooks."""

import time
from contextlib import closing

from tests.bench import payloads
from tests.bench.measurement import compute_percentile, require, time_pages
from tests.bench.payloads import generate_key
from tests.bench.report import format_duration, format_ratio, format_verdict, print_table
from tests.support.receiver import Receiver
from tests.support.waiting import wait_until

MAX_LATENCY_RATIO = 1.25
EARLY_POSITION = 1000
MAX_POSITION = 2**62
EVENTS_PER_SECOND = 200
EVENTS_PER_BATCH = 10
MAX_DELAY_SECONDS = 2


def measure_feed(harness):
    """a page of the feed at position 1,000,000 and at 1,000, for a partner with few events too"""
    large, small = harness.get_broker("large"), harness.get_broker("small")

    def build_page(broker, client, *cursor_arguments):
        return client, f"/events?after={broker.call('pages:get_feed_cursor', *cursor_arguments)}"

    late_position = harness.sizes["large"]
    workloads = {
        f"100 events, at position {late_position:,} and at {EARLY_POSITION:,}": (
            build_page(large, large.http, payloads.SHIPPER, late_position, 0),
            build_page(small, small.http, payloads.SHIPPER, EARLY_POSITION, 0),
        )
    }
    for name, offset in {"its last 20 events": 20, "nothing new": 0}.items():
        workloads[f"a partner with few: {name}"] = [
            build_page(server, server.small_partner, payloads.SMALL_PARTNER, MAX_POSITION, offset)
            for server in (large, small)
        ]
    rows = []
    with large.keep_running(), small.keep_running():
        for name, pages in workloads.items():
            large_seconds, small_seconds = time_pages(harness.options.rounds * 30, *pages)
            cells = (
                format_ratio(large_seconds / small_seconds),
                format_verdict(large_seconds / small_seconds <= MAX_LATENCY_RATIO),
            )
            rows.append(
                (name, format_duration(large_seconds), format_duration(small_seconds), *cells)
            )
    print_table(
        "The feed",
        ("page", "large ledger", "a hundredth", "ratio", f"≤ {MAX_LATENCY_RATIO}×"),
        rows,
    )


def measure_webhooks(harness):
    """one webhook hangs, while another is sent 200 events a second"""
    count = round(EVENTS_PER_SECOND * harness.options.seconds * harness.options.rounds)
    with (
        harness.start_temporary_broker() as broker,
        closing(Receiver()) as healthy,
        closing(Receiver()) as hanging,
        broker.keep_running(),
    ):
        hanging.respond = hanging.hang
        chains = broker.get_chains(count, 1)  # The status stays, so one event per record.
        broker.finish_deferred_work()
        for receiver in (hanging, healthy):
            broker.http.post("/webhooks", json={"url": receiver.url}).raise_for_status()
        sent_at = _submit_at_fixed_rate(broker, chains)
        wait_until(lambda: len(healthy.received) >= count)
        require(hanging.received, "nothing was sent to the webhook that hangs")
        arrivals = {item.event["data"]["outcomeId"]: item.received_at for item in healthy.received}
    require(arrivals.keys() == sent_at.keys(), "the events delivered are not those written")
    delays = [arrivals[id] - at for id, at in sent_at.items()]
    p50, p99 = compute_percentile(delays, 0.5), compute_percentile(delays, 0.99)
    row = (
        f"{count:,}",
        format_duration(p50),
        format_duration(p99),
        format_verdict(p99 < MAX_DELAY_SECONDS),
    )
    header = "events", "median delay", "p99", f"p99 < {MAX_DELAY_SECONDS} s"
    print_table(
        f"A webhook at {EVENTS_PER_SECOND} events a second, while another hangs", header, [row]
    )


def _submit_at_fixed_rate(broker, chains):
    """Return each outcome's scheduled send time, so that a slow write also counts as delay."""
    sent_at, started_at = {}, time.monotonic()
    for batch in payloads.iter_batches(chains, EVENTS_PER_BATCH):
        due = started_at + len(sent_at) / EVENTS_PER_SECOND
        time.sleep(max(0, due - time.monotonic()))
        items = [
            payloads.build_submission(chain.id, generate_key(), version=chain.version)
            for chain in batch
        ]
        response = broker.http.post("/execution-outcomes/batch", json={"items": items})
        sent_at |= {
            item["outcome"]["id"]: due for item in response.raise_for_status().json()["items"]
        }
    return sent_at
