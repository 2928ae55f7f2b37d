"""Search by part of an identifier, a subject's page, and what the search index costs."""

from functools import partial

import psycopg

from tests.bench.measurement import run_interleaved, time_call, time_pages
from tests.bench.report import (
    COMPARISON_HEADER,
    compare_rates,
    format_duration,
    format_megabytes,
    format_ratio,
    format_verdict,
    print_table,
)
from tests.bench.scenarios.pages import MAX_RATIO

MIN_WRITE_RATIO = 0.95
BACKFILL_CHAIN_COUNT = 1000
BACKFILL_CHAIN_LENGTH = 5


def measure_search(harness):
    """searches by part of an identifier, and a subject's page, against a hundredth of the ledger"""
    large, small = harness.get_broker("large"), harness.get_broker("small")
    large_urls, small_urls = (broker.call("search:list_search_urls") for broker in (large, small))
    rows = []
    with large.keep_running(), small.keep_running():
        for name, url in large_urls.items():
            pages = (large.staff, url), (small.staff, small_urls[name])
            seconds = time_pages(harness.options.rounds * 3, *pages)
            ratio = seconds[0] / seconds[1]
            verdict = format_verdict(ratio <= MAX_RATIO)
            rows.append((name, *map(format_duration, seconds), format_ratio(ratio), verdict))
    header = "page", "large ledger", "a hundredth", "ratio", f"≤ {MAX_RATIO}×"
    print_table("Search and subjects", header, rows)


def measure_search_index(harness):
    """submissions while the search indexer runs and while it cannot; its speed and its size"""
    with harness.start_temporary_broker() as broker:
        broker.add_chains(BACKFILL_CHAIN_COUNT, BACKFILL_CHAIN_LENGTH)
        seconds = time_call(broker.call, "search:fill_index")
        count = broker.database.fetch_value("SELECT count(*) FROM search_entry")
        size = broker.database.fetch_value("SELECT pg_total_relation_size('search_entry')")
        lock_key = broker.call("search:get_lock_key")

        def run_without_indexer(*arguments):
            with psycopg.connect(broker.database.url) as session:
                session.execute("SELECT pg_advisory_xact_lock(%s::bigint)", [lock_key])
                return broker.run_submissions(16, *arguments)

        ours, theirs = run_interleaved(
            harness.options, partial(broker.run_submissions, 16), run_without_indexer, fraction=3
        )
    row = compare_rates("submissions", ours, "no indexer", theirs, target=MIN_WRITE_RATIO)
    print_table("The search index's cost to writes", COMPARISON_HEADER, [row])
    print_table(
        "Filling the search index",
        ("rows", "rate, with no pause", "size"),
        [(f"{count:,}", f"{count / seconds:,.0f}/s", format_megabytes(size))],
    )
