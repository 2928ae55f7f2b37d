"""What serializers send for an unset field: a zero time is refused, and null means absent."""

import pytest

from tests.support.outcomes import (
    ACTUAL_TIME_RANGE,
    OutcomeFactory,
    build_correction,
    build_submission,
)
from tests.support.partner import get_error_summary

ZERO_TIME = "0001-01-01T00:00:00Z"


@pytest.mark.parametrize(
    "zero_time",
    [
        ZERO_TIME,
        "0001-01-01T00:00:00.0000000+01:00",
        "0001-01-01T00:00:00",
        "0000-12-31T19:03:58-04:56",
        "1970-01-01T01:00:00.000+01:00",
    ],
)
def test_completed_at_a_zero_time_is_refused(shipper, reference, zero_time):
    actual = {"start": zero_time, "end": zero_time}

    response = shipper.submit(build_submission(reference, "completed", actualTimeRange=actual))

    pointers = "/actualTimeRange/start", "/actualTimeRange/end"
    assert get_error_summary(response) == (422, "validation-failed", *pointers)
    assert all("unset" in error["detail"] for error in response.json()["errors"])


def test_zero_time_is_refused_in_every_field_of_a_correction(shipper, reference):
    body = build_correction(
        plannedTimeRange=ACTUAL_TIME_RANGE | {"start": ZERO_TIME},
        participantConfirmations=[
            {"organizationId": shipper.id, "status": "pending", "confirmedAt": ZERO_TIME}
        ],
        operationalDeviations=[{"code": "late", "occurredAt": ZERO_TIME}],
    )

    assert get_error_summary(shipper.correct(OutcomeFactory(reference=reference).id, body))[2:] == (
        "/plannedTimeRange/start",
        "/participantConfirmations/0/confirmedAt",
        "/operationalDeviations/0/occurredAt",
    )


def test_null_correction_fields_are_absent_from_a_submission(shipper, reference):
    body = build_submission(reference)
    names = "supersedes", "correctionReason", "correctionReasonCode", "observedOutcomeVersion"
    with_nulls = body | dict.fromkeys(names)

    assert shipper.submit(with_nulls).status_code == 201
    assert shipper.submit(body).status_code == 200
    assert shipper.submit_batch(with_nulls)[0]["status"] == 200


def test_null_submission_field_is_absent_from_a_correction(shipper, reference):
    head = OutcomeFactory(reference=reference)

    assert shipper.correct(head.id, build_correction(resourceVersion=None)).status_code == 201


def test_single_submission_cannot_supersede(shipper, reference):
    head = OutcomeFactory(reference=reference)

    response = shipper.submit(build_submission(reference, supersedes=str(head.id)))

    assert get_error_summary(response) == (422, "validation-failed", "/supersedes")
