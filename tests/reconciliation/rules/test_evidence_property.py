"""No false verdict against a simulated target that caches, lags, pages, changes types and is late.

The product's own reader and evidence rules run on virtual time. Each rule is then removed in
turn, and the same scenarios must expose that.
"""

import inspect
import json
import random
import textwrap
from collections import Counter
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from reconciliation.outbound import readers, responses
from reconciliation.outbound.http import Response
from reconciliation.outbound.rate_limit import RateLimiter
from reconciliation.plugins import Request
from reconciliation.rules import evidence
from reconciliation.rules.cel import compiler
from reconciliation.rules.enums import Outcome
from reconciliation.specs.schema import VerifierSpec

SCENARIO_COUNT = 1500
DISPATCHED_AT = datetime(2026, 8, 2, 12, tzinfo=UTC)
DELAYS = evidence.FinalityDelays(final_after=3, final_after_uncertain=20)
PAGE_SIZE = 2
REQUEST = Request("ours", "shipper", "", {"amount": 750})
IS_LISTED = "body.data.exists(r, r.id == effectId && r.amount == input.amount)"
# The change adds our item to a list, removes it, or sets a state that only its presence shows.
RULES = {
    "addition": {"present": IS_LISTED, "absent": f"!{IS_LISTED}"},
    "removal": {"present": f"size(body.data) > 0 && !{IS_LISTED}", "absent": IS_LISTED},
    "state": {"present": "body.state == 1", "absent": "body.state != 1"},
}


class SimulatedTarget:
    """A fake `Connection`. Times are seconds since the dispatch."""

    spec = SimpleNamespace(url="https://target.example")
    rate_limiter = RateLimiter("target", None)

    def __init__(self, rng):
        self.rng, self.now = rng, -30.0
        self.kind = rng.choice(list(RULES))
        self.status = rng.choice([200, 200, 400, 409, 424, 499, 503])
        self.is_applied_eventually = rng.random() < 0.6
        max_lag = DELAYS.final_after if self.status in (200, 400) else DELAYS.final_after_uncertain
        self.applied_at = (
            max_lag * rng.random() ** 0.3 if self.is_applied_eventually else float("inf")
        )
        self.cache, self.cache_seconds = {}, rng.choice([0, 0, 0.9, 4, 60])
        self.others = [f"other-{index}" for index in range(rng.randrange(7))]
        self.own_index = rng.randint(0, len(self.others))
        self.churn = rng.choice([0, 0.3, 0.8])
        self.changes_types, self.link_origin = rng.random() < 0.15, rng.choice(["", "", "", "//x"])

    def fetch_auth_headers(self, _deadline):
        return {}

    def sleep(self, seconds):
        self.now += seconds

    def send_request(self, _method, target, **_):
        self.now += 0.01
        stored_at, response = self.cache.get(target, (-1000, None))
        # A cache evicts pages independently.
        if self.now - stored_at < self.cache_seconds and self.rng.random() < 0.8:
            headers = response.headers | {"age": str(int(self.now - stored_at))}
            return Response(200, response.body, headers=headers)
        response = self._build_response(int(target.partition("=")[2] or 0))
        self.cache[target] = self.now, response
        return response

    def _build_response(self, offset):
        # Before -5, an earlier change was in effect, and was then undone.
        is_applied = self.now >= self.applied_at or (self.now < -5 and self.kind != "addition")
        if self.kind == "state":
            state = int(is_applied)
            return Response(200, json.dumps({"state": self._change_type(state)}).encode())
        self._change_other_items(offset)
        items = [{"id": name, "amount": 5} for name in self.others]
        if is_applied == (self.kind == "addition"):
            items.insert(self.own_index, {"id": "ours", "amount": self._change_type(750)})
        end = offset + PAGE_SIZE
        data = {} if self.changes_types and self.rng.random() < 0.2 else items[offset:end]
        headers = {"link": f"<{self.link_origin}/?offset={end}>; rel=next"} if items[end:] else {}
        return Response(200, json.dumps({"data": data}).encode(), headers=headers)

    def _change_other_items(self, offset):
        if self.rng.random() >= self.churn:
            return
        if offset and self.own_index:
            del self.others[0]
            self.own_index -= 1
        elif not offset:
            self.others.insert(0, f"new-{self.now}")
            self.own_index += 1

    def _change_type(self, value):
        return (
            self.rng.choice([str(value), None, {"value": value}]) if self.changes_types else value
        )


def read_until_resolved(target, spec):
    """Read as the rechecks would, and return the first final outcome."""
    rng, reader = target.rng, readers.Reader(spec, target)
    reader.read(REQUEST)  # As a precondition does, this fills the cache.
    final_from = evidence.compute_finality_time(
        DELAYS,
        dispatch_deadline=DISPATCHED_AT,
        observed=evidence.classify_status(target.status),
        observed_at=DISPATCHED_AT,
    )
    database_clock_step = rng.choice([0, 0, 120])
    for start in (0, 2.6, 3.2, 8, 21, 70):
        target.now = now = max(target.now, start)
        began_at = evidence.compute_read_time(
            DISPATCHED_AT + timedelta(seconds=now + database_clock_step),
            reader=evidence.HostClock("boot", now, now),
            dispatcher=evidence.HostClock("boot", 0, 0),
            submitted_at=DISPATCHED_AT,
        )
        outcome = evidence.evaluate_reading(
            reader.read(REQUEST),
            began_at=began_at,
            final_from=final_from,
            present_from=None if target.kind == "addition" else DISPATCHED_AT,
        ).outcome
        if outcome is not Outcome.UNKNOWN:
            break
    return outcome


def run_scenarios(monkeypatch):
    """Yield whether each scenario's change was applied, and its outcome."""
    common = {"connection": "target", "path": "/", "final_after": 3, "timeout": 600}
    specs = {kind: VerifierSpec.model_validate(common | rules) for kind, rules in RULES.items()}
    for seed in range(SCENARIO_COUNT):
        target = SimulatedTarget(random.Random(seed))
        monkeypatch.setattr(readers, "time", target)
        yield target.is_applied_eventually, read_until_resolved(target, specs[target.kind])


FALSE_VERDICTS = {(True, Outcome.DISPROVED), (False, Outcome.COMMITTED)}


def test_no_verdict_is_false_and_most_effects_resolve(monkeypatch):
    counts = Counter(run_scenarios(monkeypatch))

    assert not FALSE_VERDICTS & counts.keys()
    assert counts[True, Outcome.COMMITTED] > counts[True, Outcome.UNKNOWN]
    assert counts[False, Outcome.DISPROVED] > counts[False, Outcome.UNKNOWN]


MUTATIONS = {
    "subtract Age": (evidence, "compute_response_age", "age_header is None", "True"),
    "round Age up": (evidence, "compute_response_age", "+ AGE_RESOLUTION", "+ 0"),
    "presence follows the dispatch": (
        evidence,
        "evaluate_reading",
        "state_time < present_from",
        "False",
    ),
    "wait for finality": (evidence, "evaluate_reading", "state_time >= final_from", "True"),
    "both clocks": (evidence, "compute_read_time", "min(database_time,", "max(database_time,"),
    "uncertain statuses": (evidence, "classify_status", "UNCERTAIN_CLIENT_ERRORS", "()"),
    "follow Link": (responses, "find_next_link", 'headers.get("link")', 'headers.get("")'),
    "unread page": (evidence, "_combine_pass", "read_pages[-1].has_next", "False"),
    "removal needs every page": (
        evidence,
        "_combine_pass",
        "page.support is EvidenceStrength.CONCLUSIVE",
        "True",
    ),
    "second pass": (evidence, "combine_pages", "len(first_pass) < 2", "True"),
    "second pass is fresh": (evidence, "combine_pages", "second_reading.age > delay", "False"),
    "list is stable": (
        evidence,
        "combine_pages",
        "is_list_stable(first_pass, second_pass)",
        "True",
    ),
    "types are comparable": (compiler, "_compile_equality", "options.strict_types", "False"),
    "a map is no list": (compiler, "_compile_macro", "options.strict_types", "False"),
}


@pytest.mark.parametrize("rule", MUTATIONS)
def test_removing_a_rule_gives_a_false_verdict(monkeypatch, rule):
    module, name, old, new = MUTATIONS[rule]
    source = textwrap.dedent(inspect.getsource(getattr(module, name)))
    assert old in source
    mutated = {}
    exec(source.replace(old, new), vars(module), mutated)
    monkeypatch.setattr(module, name, mutated[name])

    assert any(verdict in FALSE_VERDICTS for verdict in run_scenarios(monkeypatch))
