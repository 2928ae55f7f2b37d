"""Reports, which may grow with the effects in their period, but not with the ledger."""

from datetime import timedelta
from urllib.parse import urlencode

from tests.bench.measurement import time_pages
from tests.bench.report import format_duration, format_ratio, format_verdict, print_table
from tests.bench.scenarios.pages import MAX_RATIO

# Measurements of equal work differ by this much.
GROWTH_TOLERANCE = 1.25
PAGE = "/admin/reports/"
REPORT_PATHS = {"the page": PAGE, "its CSV": f"{PAGE}export.csv", "the API": "/reports/effects"}
LISTED_FIGURES = "requests", "became_unknown", "process-lost", "under_hour", "awaiting_approval"


def measure_reports(harness):
    """a report on the same effects in two ledgers, and on ever more effects in the large one"""
    large, small = harness.get_broker("large"), harness.get_broker("small")
    counts = [
        harness.get_ledger(size).fetch_value("SELECT count(*) FROM effect")
        for size in harness.sizes
    ]
    # Each ledger extends a copy of the smaller one, so they share the effects of the first period.
    periods = {count: _find_period(harness.get_ledger("large"), count) for count in counts}
    repeats = harness.options.rounds * 3
    with large.keep_running(), small.keep_running():
        ledger_rows = list(_iter_ledger_rows(large, small, periods[counts[0]], repeats))
        growth_rows = list(_iter_growth_rows(large, periods, repeats))
    print_table(
        "A report as the ledger grows",
        (f"on {counts[0]:,} effects", "large ledger", "a hundredth", "ratio", f"≤ {MAX_RATIO}×"),
        ledger_rows,
    )
    print_table(
        "A report as its period grows",
        ("report", "effects in the period", "time", "per effect", "at most linear"),
        growth_rows,
    )


def _find_period(ledger, effect_count):
    """Return the filters of the period that has the first `effect_count` effects of `ledger`."""
    sql = "SELECT submitted_at FROM effect ORDER BY serial OFFSET %s LIMIT 1"
    since, last = (ledger.fetch_value(sql, offset) for offset in (0, effect_count - 1))
    return {"since": since.isoformat(), "until": (last + timedelta(microseconds=1)).isoformat()}


def _build_request(broker, path, query):
    return broker.staff if path.startswith(PAGE) else broker.http, f"{path}?{urlencode(query)}"


def _iter_ledger_rows(large, small, period, repeats):
    requests = {name: (path, period) for name, path in REPORT_PATHS.items()}
    for figure in LISTED_FIGURES:
        requests[f"the rows of `{figure}`"] = f"{PAGE}rows/effects/", period | {"figure": figure}
    requests["the rows of disputes"] = f"{PAGE}rows/disputes/", period
    for name, request in requests.items():
        seconds = time_pages(repeats, *(_build_request(each, *request) for each in (large, small)))
        ratio = seconds[0] / seconds[1]
        verdict = format_verdict(ratio <= MAX_RATIO)
        yield name, *map(format_duration, seconds), format_ratio(ratio), verdict


def _iter_growth_rows(broker, periods, repeats):
    for name, path in REPORT_PATHS.items():
        requests = [_build_request(broker, path, period) for period in periods.values()]
        previous = None
        for count, seconds in zip(periods, time_pages(repeats, *requests), strict=True):
            cost = seconds / count
            verdict = format_verdict(cost <= previous * GROWTH_TOLERANCE) if previous else ""
            yield name, f"{count:,}", format_duration(seconds), f"{cost * 1e6:,.1f} µs", verdict
            previous = cost
