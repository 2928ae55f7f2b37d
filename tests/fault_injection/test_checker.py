"""The checker detects each kind of violation, injected into a small valid scenario."""

import ast
from types import SimpleNamespace

import pytest

from tests.fault_injection.checker import (
    APPROVAL_REQUESTED_EVENT,
    APPROVAL_RESOLVED_EVENT,
    RESULT_EVENT,
    ApprovalSnapshot,
    Confirmation,
    Decision,
    EffectSnapshot,
    Event,
    History,
    Ledger,
    Link,
    Write,
    check_invariants,
)
from tests.fault_injection.injected_bugs import BUGS
from tests.fault_injection.provider import Received

FIRST, SECOND = Write("outcome", "k1", "o1", "d1"), Write("outcome", "k2", "o2", "d2")
REFUND = EffectSnapshot("k3", "e1", "COMMITTED", ("r1", "r2"))
CALL = Received("e1", "large-1", applied=True)
APPROVED, DENIED = Decision("p1", "approved", "e1"), Decision("p2", "denied")


@pytest.fixture
def scenario():
    events = [
        Event("v1", "recorded", "o1", ["shipper", "carrier"]),
        Event("v2", "recorded", "o2", ["shipper", "carrier"]),
        Event("v3", RESULT_EVENT, "r1", ["shipper"]),
        Event("v4", RESULT_EVENT, "r2", ["shipper"]),
        Event("v5", APPROVAL_REQUESTED_EVENT, "p1", []),
        Event("v6", APPROVAL_RESOLVED_EVENT, "p1", []),
        Event("v7", APPROVAL_REQUESTED_EVENT, "p2", []),
        Event("v8", APPROVAL_RESOLVED_EVENT, "p2", []),
        Event("v9", APPROVAL_REQUESTED_EVENT, "p3", []),
    ]
    entries = {"carrier": "confirmed"}
    links = [
        Link("ref", 1, "d1", None, False, "o1", None, "completed", entries),
        Link("ref", 2, "d2", "d1", True, "o2", "o1", "disputed", entries | {"shipper": "disputed"}),
    ]
    history = History(
        statuses=[201, None, 503, 200, 409],
        writes=[FIRST, SECOND, Write("outcome", "refused")],
        effects=[REFUND._replace(outcome="UNKNOWN", results=("r1",)), REFUND],
        approvals=[ApprovalSnapshot("p2", "denied"), ApprovalSnapshot("p3", "pending")],
        decisions=[APPROVED, APPROVED, DENIED],
        proposed_orders={"p1": "large-1", "p2": "large-2", "p3": "large-3"},
        confirmations=[Confirmation("o2", "o1", "shipper", "disputed")],
        feeds={"shipper": ["v1", "v2", "v3", "v4"], "carrier": ["v1", "v2"]},
        delivered={"shipper": {"v3", "v4"}},
    )
    ledger = Ledger(
        [FIRST, SECOND], links, [REFUND], events, [APPROVED, DENIED, Decision("p3", "pending")]
    )
    return SimpleNamespace(history=history, received=[CALL], ledger=ledger)


def replace_row(rows, index, **changes):
    rows[index] = rows[index]._replace(**changes)


def set_outcome(scenario, outcome):
    replace_row(scenario.history.effects, 1, outcome=outcome)
    replace_row(scenario.ledger.effects, 0, outcome=outcome)


def test_valid_scenario_has_no_violations(scenario):
    assert check_invariants(**vars(scenario)) == {}


@pytest.mark.parametrize(
    ("violation", "corrupt"),
    [
        ("server error", lambda s: s.history.statuses.append(500)),
        ("unexpected response", lambda s: s.history.client_errors.append("410 cursor-lost")),
        ("lost write", lambda s: s.ledger.writes.pop()),
        ("lost write", lambda s: replace_row(s.ledger.writes, 0, digest="other")),
        ("lost write", lambda s: s.ledger.effects.pop()),
        ("lost write", lambda s: replace_row(s.ledger.effects, 0, results=("r1",))),
        ("unacknowledged write", lambda s: s.ledger.writes.append(Write("reference", "refused"))),
        ("duplicate write", lambda s: s.ledger.writes.append(FIRST._replace(id="o3"))),
        ("broken chain", lambda s: replace_row(s.ledger.links, 0, is_head=True)),
        ("broken chain", lambda s: replace_row(s.ledger.links, 1, previous_digest=None)),
        ("broken chain", lambda s: replace_row(s.ledger.links, 1, sequence=3)),
        ("second dispatch", lambda s: s.received.append(CALL)),
        ("second dispatch", lambda s: s.received.append(CALL._replace(effect_id="e2"))),
        ("unrecorded dispatch", lambda s: s.received.append(Received("e2", "order-2", False))),
        ("changed outcome", lambda s: replace_row(s.ledger.effects, 0, outcome="UNKNOWN")),
        ("false outcome", lambda s: replace_row(s.received, 0, applied=False)),
        ("false outcome", lambda s: set_outcome(s, "DISPROVED")),
        ("false outcome", lambda s: set_outcome(s, "NOT_DISPATCHED")),
        ("not announced once", lambda s: s.ledger.events.pop(3)),
        ("not announced once", lambda s: s.ledger.writes.append(Write("reference", "k4", "ref"))),
        ("not announced once", lambda s: s.ledger.events.pop(4)),
        ("not announced once", lambda s: s.ledger.events.pop(5)),
        ("not announced once", lambda s: s.ledger.events.append(s.ledger.events[5])),
        ("lost write", lambda s: s.ledger.approvals.pop()),
        ("lost write", lambda s: replace_row(s.ledger.approvals, 0, status="pending")),
        ("lost write", lambda s: replace_row(s.ledger.approvals, 0, effect_id="e2")),
        ("lost write", lambda s: s.history.decisions.append(Decision("p1", "withdrawn"))),
        ("unacknowledged write", lambda s: s.history.decisions.remove(DENIED)),
        ("changed approval", lambda s: replace_row(s.history.approvals, 0, status="expired")),
        ("unapproved dispatch", lambda s: s.history.decisions.clear()),
        ("unapproved dispatch", lambda s: s.received.append(Received("p2", "large-2", True))),
        ("unapproved dispatch", lambda s: s.received.append(Received("p3", "large-3", False))),
        ("unapproved dispatch", lambda s: replace_row(s.received, 0, order="large-2")),
        ("lost write", lambda s: s.ledger.links.pop()),
        ("false confirmation", lambda s: replace_row(s.ledger.links, 1, status="completed")),
        ("false confirmation", lambda s: s.ledger.links[1].confirmations.pop("carrier")),
        ("false confirmation", lambda s: s.ledger.links[1].confirmations.pop("shipper")),
        ("false confirmation", lambda s: replace_row(s.ledger.links, 1, supersedes="o0")),
        ("skipped event", lambda s: s.history.feeds["shipper"].remove("v2")),
        ("feed differs", lambda s: s.history.feeds["shipper"].append("v2")),
        ("feed differs", lambda s: s.history.feeds["carrier"].reverse()),
        ("feed differs", lambda s: s.history.feeds["carrier"].append("v3")),
        ("undelivered event", lambda s: s.history.delivered["shipper"].remove("v4")),
    ],
)
def test_checker_detects_violation(scenario, violation, corrupt):
    corrupt(scenario)

    assert violation in check_invariants(**vars(scenario))


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_injected_bug_applies_to_the_source(bug):
    assert ast.parse(bug.build_source())
