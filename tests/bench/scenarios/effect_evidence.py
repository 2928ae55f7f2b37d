"""An effect's report and bundle, on the large ledger and on one a hundredth of its size."""

import statistics

from tests.bench.measurement import require, time_call
from tests.bench.report import print_table
from tests.bench.scenarios.pages import MAX_RATIO, _Variant

FIRST_EFFECT_SQL = "SELECT id FROM effect ORDER BY serial LIMIT 1"
LAST_EFFECT_SQL = "SELECT id FROM effect ORDER BY serial DESC LIMIT 1"
REPORT = "GET", "/admin/evidence/effects/{}/"
BUNDLE = "POST", "/admin/reconciliation/effect/{}/do/bundle/"
REQUESTS = {
    "the oldest effect's report": (*REPORT, FIRST_EFFECT_SQL),
    "the newest effect's report": (*REPORT, LAST_EFFECT_SQL),
    "the oldest effect's bundle": (*BUNDLE, FIRST_EFFECT_SQL),
    "the newest effect's bundle": (*BUNDLE, LAST_EFFECT_SQL),
}


def measure_effect_evidence(harness):
    """an effect's printable report and signed bundle"""
    large, small = brokers = harness.get_broker("large"), harness.get_broker("small")
    rows = []
    with large.keep_running(), small.keep_running():
        for name, (method, route, sql) in REQUESTS.items():
            requests = [
                (broker.staff, method, route.format(broker.database.fetch_value(sql)))
                for broker in brokers
            ]
            _warm_up, *rounds = (
                [time_call(_send_request, *request) for request in requests]
                for _ in range(harness.options.rounds * 3 + 1)
            )
            rows.append(_Variant(name, *map(statistics.median, zip(*rounds, strict=True))).cells)
    header = "request", "large ledger", "a hundredth", "ratio", f"≤ {MAX_RATIO}×"
    print_table("An effect's evidence", header, rows)


def _send_request(http, method, url):
    """A refusal is a redirect, which must not be followed and timed."""
    status = http.request(method, url, follow_redirects=False).status_code
    require(status == 200, f"{method} {url} returned {status}")
