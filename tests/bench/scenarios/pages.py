"""Lists and pages, on the large ledger and on one a hundredth of its size."""

import statistics
from collections import defaultdict
from typing import NamedTuple
from urllib.parse import urlencode

from tests.bench.broker_target import TASKS_PACKAGE
from tests.bench.measurement import time_pages
from tests.bench.report import (
    format_duration,
    format_megabytes,
    format_ratio,
    format_row,
    format_verdict,
    log_progress,
    print_table,
)

MAX_RATIO = 2
COLUMNS = "variants", "median", "worst variant", "large ledger", "a hundredth", "ratio"


def seed_ledgers(harness):
    """fill the ledgers; later runs with the same --keep and --scale reuse them"""
    tables = ("execution_reference", "execution_outcome", "effect", "event")
    rows = []
    for size in harness.sizes:
        ledger = harness.get_ledger(size)
        counts = [f"{ledger.fetch_value(f'SELECT count(*) FROM {name}'):,}" for name in tables]
        on_disk = ledger.fetch_value("SELECT pg_database_size(current_database())")
        rows.append((size, *counts, format_megabytes(on_disk)))
    print_table(
        "The ledgers", ("ledger", "references", "outcomes", "effects", "events", "on disk"), rows
    )


class _Variant(NamedTuple):
    name: str
    large: float
    small: float
    queries: tuple[int, int] | None = None

    @property
    def ratio(self):
        return self.large / self.small

    @property
    def misses_target(self):
        return self.ratio > MAX_RATIO or (self.queries and self.queries[0] != self.queries[1])

    @property
    def cells(self):
        queries = ["{} / {}".format(*self.queries)] if self.queries else []
        cells = (
            format_duration(self.large),
            format_duration(self.small),
            format_ratio(self.ratio),
            *queries,
        )
        return self.name, *cells, format_verdict(not self.misses_target)


def measure_lists(harness):
    """each list and filter of the API: first and deep pages, and a partner with few rows"""
    large, small = harness.get_broker("large"), harness.get_broker("small")
    in_large, in_small = _call_on_both(large, small, "list_api_queries")
    groups = defaultdict(list)
    with large.keep_running(), small.keep_running():
        for (group, name), (path, query, cursor) in in_large.items():
            baseline = _build_url(*in_small[group, name][:2])
            # Request as many rows as the small ledger returns, so that the pages are equally long.
            length = len(small.http.get(baseline).raise_for_status().json()["items"]) or 1
            first = _build_url(path, query | {"limit": length})
            pages = {
                "first page": (large.http, first),
                "deep page": (large.http, f"{first}&after={cursor}"),
            }
            if path.count("/") == 1:  # The small partner cannot read another's chain.
                pages["few rows"] = large.small_partner, first
            small_seconds, *large_seconds = time_pages(
                harness.options.rounds * 3, (small.http, baseline), *pages.values()
            )
            for page, seconds in zip(pages, large_seconds, strict=True):
                groups[group].append(_Variant(f"{name}, {page}", seconds, small_seconds))
    print_table(
        "The API's lists", ("list", *COLUMNS, f"≤ {MAX_RATIO}×"), _iter_summary_rows(groups)
    )


def measure_portal(harness):
    """every page, filter and search of the portal: its time and its number of queries"""
    large, small = harness.get_broker("large"), harness.get_broker("small")
    groups = defaultdict(list)
    with large.keep_running(), small.keep_running():
        # The jobs must run meanwhile: once they seem stopped, a page makes two fewer queries.
        in_large, in_small = _call_on_both(large, small, "list_portal_pages")
        for (group, page, variant), (url, queries) in in_large.items():
            # A list with no second page in the small ledger is compared with its first.
            baseline = in_small.get((group, page, variant)) or in_small[group, page, ""]
            both = (large.staff, url), (small.staff, baseline[0])
            seconds = time_pages(harness.options.rounds + 2, *both)
            name = f"{page} {variant}".strip()
            groups[group].append(_Variant(name, *seconds, (queries, baseline[1])))
    header = "pages", *COLUMNS, "queries", f"≤ {MAX_RATIO}×, same queries"
    print_table("The portal", header, _iter_summary_rows(groups))


def _build_url(path, query):
    return f"{path}?{urlencode(query)}"


def _call_on_both(large, small, function):
    futures = [target.worker.start(f"{TASKS_PACKAGE}pages:{function}") for target in (large, small)]
    return [future.result() for future in futures]


def _iter_summary_rows(groups):
    """Yield each group's variants that miss the target, or else the one with the worst ratio."""
    for group, variants in groups.items():
        for variant in variants:
            log_progress(format_row([group, *variant.cells]))
        median = format_duration(statistics.median(variant.large for variant in variants))
        misses = [variant for variant in variants if variant.misses_target]
        for variant in misses or [max(variants, key=lambda variant: variant.ratio)]:
            yield group, len(variants), median, *variant.cells
