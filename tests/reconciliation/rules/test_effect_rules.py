import itertools
import json
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest

from reconciliation.plugins import Reading
from reconciliation.rules import evidence
from reconciliation.rules.admission import (
    AdmissionHistory,
    Admit,
    DisprovedEffect,
    PreflightRequired,
    PreflightResults,
    Refusal,
    decide_admission,
)
from reconciliation.rules.claims import get_claim
from reconciliation.rules.enums import (
    ContradictionType,
    Finding,
    Observed,
    Outcome,
    Permission,
    Reason,
    Verdict,
)
from reconciliation.rules.recovery_record import InvalidRecordError, parse_recovery_record

NOON = datetime(2026, 8, 2, 12, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


@pytest.mark.parametrize(
    ("observed", "statuses"),
    [
        (Observed.ACKNOWLEDGED, [200, 201, 204]),
        (Observed.REJECTED, [400, 404, 422, 429]),
        (Observed.PRECONDITION_FAILED, [412, 428]),
        (Observed.UNCERTAIN, [101, 202, 301, 304, 307, 408, 409, 424, 499, 500, 503, 999]),
    ],
)
def test_statuses_are_observations(observed, statuses):
    assert set(map(evidence.classify_status, statuses)) == {observed}


def test_only_a_definite_response_starts_the_short_finality_delay():
    def get_final_from(observed):
        return evidence.compute_finality_time(
            evidence.FinalityDelays(60, 3600),
            dispatch_deadline=NOON + timedelta(seconds=10),
            observed=observed,
            observed_at=NOON if observed else None,
        )

    delays = {observed: (get_final_from(observed) - NOON).seconds for observed in [*Observed, None]}

    assert delays == {
        Observed.ACKNOWLEDGED: 60,
        Observed.REJECTED: 60,
        Observed.PRECONDITION_FAILED: 60,
        Observed.UNCERTAIN: 3610,
        Observed.NOT_SENT: 3610,
        None: 3610,
    }


@pytest.mark.parametrize(
    ("finding", "began_at", "outcome", "reason"),
    [
        (Finding.PRESENT, NOON - MICROSECOND, Outcome.COMMITTED, None),
        (Finding.ABSENT, NOON, Outcome.DISPROVED, None),
        (Finding.ABSENT, NOON - MICROSECOND, Outcome.UNKNOWN, Reason.ABSENCE_NOT_FINAL),
        (Finding.INCONCLUSIVE, NOON, Outcome.UNKNOWN, Reason.EVIDENCE_INCONCLUSIVE),
        (Finding.CONTRADICTORY, NOON, Outcome.UNKNOWN, Reason.EVIDENCE_CONTRADICTORY),
        (Finding.UNAVAILABLE, NOON, Outcome.UNKNOWN, Reason.VERIFIER_UNAVAILABLE),
    ],
)
def test_findings_become_outcomes(finding, began_at, outcome, reason):
    evaluation = evidence.evaluate_reading(Reading(finding), began_at=began_at, final_from=NOON)

    assert (evaluation.outcome, evaluation.reason) == (outcome, reason)


def test_unknown_enum_value_raises():
    with pytest.raises(AssertionError):
        evidence.evaluate_reading(Reading("ok"), began_at=NOON, final_from=NOON)
    with pytest.raises(AssertionError):
        get_claim("SUCCEEDED")


@pytest.mark.parametrize(
    ("recorded", "observed", "verdict", "expected"),
    [
        (
            Outcome.DISPROVED,
            Observed.UNCERTAIN,
            Verdict.PRESENT,
            ContradictionType.LANDED_AFTER_ALL,
        ),
        (
            Outcome.DISPROVED,
            Observed.ACKNOWLEDGED,
            Verdict.INDETERMINATE,
            ContradictionType.ACKNOWLEDGED_LATE,
        ),
        (Outcome.DISPROVED, Observed.ACKNOWLEDGED, Verdict.ABSENT_FINAL, None),
        (Outcome.DISPROVED, Observed.NOT_SENT, None, None),
        (Outcome.COMMITTED, Observed.NOT_SENT, None, ContradictionType.NEVER_SENT),
        (
            Outcome.COMMITTED,
            Observed.REJECTED,
            Verdict.ABSENT_FINAL,
            ContradictionType.ABSENT_AFTER_ALL,
        ),
        (Outcome.COMMITTED, Observed.UNCERTAIN, Verdict.INDETERMINATE, None),
        (Outcome.UNKNOWN, Observed.ACKNOWLEDGED, Verdict.PRESENT, None),
    ],
)
def test_late_dispatcher_contradictions(recorded, observed, verdict, expected):
    found = evidence.detect_late_contradiction(recorded, observed=observed, verdict=verdict)

    assert found is expected


def test_backoff_doubles_up_to_an_hour():
    assert [evidence.compute_backoff(n).seconds for n in (1, 2, 3, 11, 10**6)] == [
        5,
        10,
        20,
        3600,
        3600,
    ]


def test_the_first_reason_that_applies_wins_in_every_combination():
    order = [
        Reason.NOT_AUTHORIZED,
        Reason.UNRESOLVED_EFFECT,
        Reason.APPROVAL_PENDING,
        Reason.DECISION_REQUIRED,
        Reason.ALREADY_COMMITTED,
        Reason.PRECONDITION_FAILED,
        Reason.CLARIFICATION_NEEDED,
        Reason.PROVIDER_UNREACHABLE,
    ]
    for applies in itertools.product([False, True], repeat=len(order)):
        denied, unresolved, pending, undecided, committed, failed, unclear, no_token = applies
        history = AdmissionHistory(
            3,
            "a" if unresolved else None,
            "p" if pending else None,
            (DisprovedEffect("b", has_decision=not undecided, is_contradicted=False),),
            "c" if committed else None,
        )
        permission = Permission.CLARIFY if unclear else Permission.ALLOW
        checks = PreflightResults(
            history, Permission.DENY if denied else permission, not failed, not no_token
        )

        decision = decide_admission(history, checks, follows=None, has_checks=True)

        first = next(itertools.compress(order, applies), None)
        assert (decision.reason if isinstance(decision, Refusal) else None) is first


def test_preflight_results_are_stale_once_the_history_changes():
    before, after = AdmissionHistory(admitted_count=1), AdmissionHistory(admitted_count=2)
    decided = AdmissionHistory(
        1, disproved=(DisprovedEffect("a", has_decision=True, is_contradicted=False),)
    )

    assert decide_admission(before, None, follows=None, has_checks=False) == Admit()
    assert decide_admission(before, None, follows=None, has_checks=True) == PreflightRequired()
    assert (
        decide_admission(before, PreflightResults(before), follows=None, has_checks=True) == Admit()
    )
    assert (
        decide_admission(after, PreflightResults(before), follows=None, has_checks=True)
        == PreflightRequired()
    )
    assert decide_admission(decided, None, follows="a", has_checks=False) == PreflightRequired()


RECORD = {
    "recordVersion": 2,
    "effectId": "e",
    "organizationId": "acme",
    "action": "cancel",
    "subjectKey": "s",
    "inputDigest": "i",
    "onBehalfOfDigest": None,
    "claimsDigest": "c",
    "verifierName": "cancelled",
    "verifierVersion": 1,
    "verifierDigest": "v",
    "dispatchDeadline": "2026-08-02T12:00:00Z",
}


def parse_record(fields, digest=None):
    text = json.dumps(fields)
    return parse_recovery_record(
        text, digest=digest or sha256(text.encode()).hexdigest(), effect_id="e"
    )


def test_recovery_record_rejects_changed_missing_and_extra_fields():
    assert parse_record(RECORD).dispatch_deadline == NOON
    changes = [{"recordVersion": 1}, {"token": "x"}, {"verifierVersion": "1"}, {"effectId": "f"}]
    shortened = [{k: v for k, v in RECORD.items() if k != name} for name in RECORD]

    for fields in [*(RECORD | change for change in changes), *shortened]:
        with pytest.raises(InvalidRecordError):
            parse_record(fields)
    with pytest.raises(InvalidRecordError, match="digest"):
        parse_record(RECORD, digest="0" * 64)
