import json

import pytest

from broker.core.models import PendingEvent
from outcomes.models import ExecutionOutcome
from tests.support.outcomes import OutcomeFactory, ReferenceFactory, build_correction
from tests.support.partner import Partner, get_error_summary


@pytest.fixture
def head(reference):
    return OutcomeFactory(reference=reference, status="completed", routeObservations={"km": 80})


def test_correction_replaces_the_head_and_changes_only_its_pointer(head, carrier):
    before = head.as_json()

    response = carrier.correct(
        head.id, build_correction("cancelled", correctionReasonCode="our-own-code")
    )

    new = response.json()
    assert (response.status_code, response.headers["Location"]) == (
        201,
        f"/execution-outcomes/{new['id']}",
    )
    assert (new["supersedes"], new["resourceVersion"], new["sequence"]) == (str(head.id), 1, 2)
    assert (new["observedOutcomeVersion"], new["correctionReasonCode"]) == (1, "our-own-code")
    assert new["routeObservations"] is None, "a correction is a whole record, not a patch"
    assert carrier.get(f"/execution-outcomes/{head.id}").json() == before | {
        "supersededByOutcomeId": new["id"],
        "resourceVersion": 2,
    }
    assert carrier.get(f"/execution-references/{head.reference_id}").json()["status"] == "cancelled"


def test_correction_event_has_both_ids(head, carrier):
    new = carrier.correct(head.id, build_correction("completed")).json()

    event = json.loads(PendingEvent.objects.latest("serial").document)
    assert event["type"] == "pcx.execution-outcome.corrected.v1"
    assert event["data"]["outcomeId"] == event["data"]["headOutcomeId"] == new["id"]
    assert event["data"]["supersededOutcomeId"] == str(head.id)


def test_dispute_reopens_a_closed_reference_and_its_resolution_closes_it(head):
    disputed = OutcomeFactory(corrects=head, status="disputed")
    assert disputed.reference.status == "linked"

    assert OutcomeFactory(corrects=disputed, status="completed").reference.status == "completed"


@pytest.mark.parametrize(
    ("target", "observed", "codes"),
    [
        ("head", 2, ["stale-resource-version"]),
        ("replaced", 1, ["stale-resource-version", "idempotency-conflict"]),
        ("replaced", 2, ["idempotency-conflict"]),
        ("beside", 1, ["idempotency-conflict"]),
        ("beside", 2, ["stale-resource-version", "idempotency-conflict"]),
    ],
)
def test_rejected_correction_reports_the_errors_and_the_head(
    reference, shipper, target, observed, codes
):
    records = {
        "replaced": OutcomeFactory(reference=reference),
        "head": OutcomeFactory(reference=reference),
        "beside": OutcomeFactory(reference=reference, status="planned"),
    }

    response = shipper.correct(records[target].id, build_correction(version=observed))

    problem = response.json()
    assert (response.status_code, problem["code"]) == (409, codes[0])
    assert [error["code"] for error in problem["errors"]] == codes
    assert (problem["headOutcomeId"], problem["referenceVersion"]) == (str(records["head"].id), 3)


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({"correctionReason": None}, "/correctionReason"),
        ({"correctionReason": " \t\u00a0"}, "/correctionReason"),
        ({"observedOutcomeVersion": None}, "/observedOutcomeVersion"),
        ({"deduplicationKey": None}, "/deduplicationKey"),
        ({"correctionReasonCode": "x" * 65}, "/correctionReasonCode"),
        ({"resourceVersion": 2}, "/resourceVersion"),
    ],
)
def test_correction_needs_a_reason_a_version_and_a_key(head, shipper, fields, pointer):
    response = shipper.correct(head.id, build_correction(**fields))

    assert get_error_summary(response) == (422, "validation-failed", pointer)


def test_ids_in_the_body_must_match_the_path(head, shipper):
    other = str(ReferenceFactory().id)
    matching_ids = {
        "supersedes": str(head.id).upper(),
        "executionReferenceId": str(head.reference_id),
    }

    for field in matching_ids:
        response = shipper.correct(head.id, build_correction(**matching_ids | {field: other}))
        assert get_error_summary(response) == (422, "validation-failed", f"/{field}")
    assert shipper.correct(head.id, build_correction(**matching_ids)).status_code == 201


def test_correction_needs_a_new_key(head, shipper):
    response = shipper.correct(head.id, build_correction(deduplicationKey=head.deduplication_key))

    assert get_error_summary(response) == (409, "idempotency-conflict", "/deduplicationKey")


def test_only_a_participant_with_the_scope_may_correct(head, outsider):
    reader = Partner("carrier", scopes=["outcomes:read"])

    assert get_error_summary(reader.correct(head.id, build_correction())) == (
        403,
        "insufficient-scope",
    )
    assert get_error_summary(outsider.correct(head.id, build_correction())) == (404, "not-found")
    assert get_error_summary(outsider.correct(head.reference_id, build_correction())) == (
        404,
        "not-found",
    )
    assert ExecutionOutcome.objects.count() == 1


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
def test_record_cannot_be_edited_or_deleted(head, shipper, method):
    response = shipper.http.request(method, f"/execution-outcomes/{head.id}", json={})

    assert get_error_summary(response) == (405, "method-not-allowed")
    assert response.headers["Allow"] == "GET, HEAD"
