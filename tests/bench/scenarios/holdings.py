"""What we hold, and what holds cover, on the large ledger and on a hundredth of it."""

from tests.bench.measurement import time_pages
from tests.bench.report import print_table
from tests.bench.scenarios.pages import MAX_RATIO, _Variant


def measure_holdings(harness):
    """what we hold by organization, each kind of hold's coverage, and blocked rows"""
    brokers = large, small = harness.get_broker("large"), harness.get_broker("small")
    rows = []
    with large.keep_running(), small.keep_running():
        try:
            large_urls, small_urls = (broker.call("holdings:set_up_pages") for broker in brokers)
            for name, url in large_urls.items():
                pages = (large.staff, url), (small.staff, small_urls[name])
                rows.append(_Variant(name, *time_pages(harness.options.rounds * 3, *pages)).cells)
        finally:
            for broker in brokers:
                broker.call("holdings:tear_down_pages")
    header = "page", "large ledger", "a hundredth", "ratio", f"≤ {MAX_RATIO}×"
    print_table("Holdings and holds", header, rows)
