"""An approval overlaps a correction, a confirmation, a disposal and another approval."""

import pytest

from broker.core.problems import Problem
from broker.retention.services.disposal import dispose_of_approved
from outcomes.models import RedactedVersion
from outcomes.services.redactions import approve_redaction, request_redaction
from tests.support.dumps import find_in_dump
from tests.support.evidence import assert_intact
from tests.support.outcomes import OutcomeFactory, ReferenceFactory, build_correction
from tests.support.partner import get_error_summary
from tests.support.races import run_concurrently
from tests.support.redactions import (
    DESCRIPTION_POINTER,
    NAME,
    NAME_WORDS,
    build_deviations,
    contains_name,
)
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    EXPIRED_TIMESTAMP,
    create_approved_disposal,
)

in_both_orders = pytest.mark.parametrize("approves_first", [True, False])


@pytest.fixture
def redaction(relationship):
    """A pending request about the only record of an expired chain."""
    reference = ReferenceFactory(relationship=relationship, at=EXPIRED_TIMESTAMP)
    record = OutcomeFactory(
        reference=reference, status="completed", at=EXPIRED_TIMESTAMP, **build_deviations()
    )
    return request_redaction(record.id, [DESCRIPTION_POINTER], actor=COMPLIANCE_1, reason=NAME)


def race_approval(redaction, call, approves_first):
    """Return the result of the approval, or the code of its Problem, and the result of `call`."""

    def approve():
        try:
            return approve_redaction(redaction.id, actor=COMPLIANCE_2)
        except Problem as problem:
            return problem.code

    step = 1 if approves_first else -1
    return run_concurrently(*[approve, call][::step], blocked_on=redaction.reference)[::step]


def read_descriptions(partner, redaction):
    history = partner.list(f"/execution-references/{redaction.reference_id}/outcomes")
    assert not contains_name(str(history))
    return [record["operationalDeviations"][0]["description"] for record in history]


@in_both_orders
def test_correction_that_repeats_the_text_is_covered_or_refused(redaction, carrier, approves_first):
    body = build_correction("completed", **build_deviations())

    is_approved, response = race_approval(
        redaction, lambda: carrier.correct(redaction.outcome_id, body), approves_first
    )

    assert is_approved is True
    if approves_first:
        assert get_error_summary(response) == (422, "sensitive-data", DESCRIPTION_POINTER)
    assert read_descriptions(carrier, redaction) == ["[redacted]"] * (1 if approves_first else 2)
    assert_intact()


@in_both_orders
def test_confirmation_copies_the_redacted_head_or_is_covered(redaction, carrier, approves_first):
    path = f"/execution-outcomes/{redaction.outcome_id}/confirmations"
    body = {"status": "confirmed", "observedOutcomeVersion": 1, "deduplicationKey": "confirmed"}

    is_approved, response = race_approval(
        redaction, lambda: carrier.post(path, body), approves_first
    )

    assert (is_approved, response.status_code) == (True, 201)
    assert read_descriptions(carrier, redaction) == ["[redacted]"] * 2
    assert RedactedVersion.objects.count() == (1 if approves_first else 2)
    replay = carrier.post(path, body)
    assert (replay.status_code, contains_name(replay.text)) == (200, False)
    assert_intact()


@in_both_orders
def test_disposal_leaves_nothing_of_the_text(redaction, carrier, approves_first, tmp_path):
    create_approved_disposal(redaction.reference)
    path = f"/execution-outcomes/{redaction.outcome_id}/redactions"

    approval, _ = race_approval(redaction, dispose_of_approved, approves_first)

    assert approval == (True if approves_first else "not-found")
    assert find_in_dump(NAME_WORDS, tmp_path) == set()
    assert not RedactedVersion.objects.exists()
    request = carrier.post(path, {"pointers": [DESCRIPTION_POINTER], "reason": "Late."})
    assert get_error_summary(request) == get_error_summary(carrier.get(path)) == (410, "disposed")
    assert_intact()


def test_of_two_approvals_only_one_takes_effect(redaction):
    results = race_approval(
        redaction, lambda: approve_redaction(redaction.id, actor=COMPLIANCE_2), True
    )

    assert (results, RedactedVersion.objects.count()) == ([True, False], 1)
