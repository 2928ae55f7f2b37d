"""Records' histories and the audit log's filters, on the large ledger and on a hundredth of it."""

from tests.bench.broker_target import TASKS_PACKAGE
from tests.bench.measurement import time_pages
from tests.bench.report import print_table
from tests.bench.scenarios.pages import MAX_RATIO, _Variant


def measure_history(harness):
    """each history page, its export, and the audit log filtered by name"""
    large, small = harness.get_broker("large"), harness.get_broker("small")
    task = f"{TASKS_PACKAGE}history:list_history_pages"
    large_urls, small_urls = (target.worker.start(task).result() for target in (large, small))
    rows = []
    with large.keep_running(), small.keep_running():
        for name in filter(small_urls.__contains__, large_urls):
            pages = (large.staff, large_urls[name]), (small.staff, small_urls[name])
            rows.append(_Variant(name, *time_pages(harness.options.rounds * 3, *pages)).cells)
    header = "page", "large ledger", "a hundredth", "ratio", f"≤ {MAX_RATIO}×"
    print_table("Histories", header, rows)
