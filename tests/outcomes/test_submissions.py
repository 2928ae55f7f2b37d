"""Submissions: preconditions, postconditions and head selection."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

import pytest
import rfc8785

from broker.core.models import PendingEvent
from outcomes.models import ExecutionOutcome
from tests.support.outcomes import (
    ACTUAL_TIME_RANGE,
    OutcomeFactory,
    build_correction,
    build_submission,
)
from tests.support.partner import Partner, get_error_summary

RECORDED = "pcx.execution-outcome.recorded.v1"
STATUS_CHANGED = "pcx.execution-reference.status-changed.v1"


def load_events():
    documents = PendingEvent.objects.order_by("serial").values_list("document", flat=True)
    return [json.loads(document) for document in documents]


def get_reference_state(partner, reference):
    body = partner.get(f"/execution-references/{reference.id}").json()
    return body["status"], body["resourceVersion"], body["headOutcomeId"]


def test_first_record_is_returned_in_full_and_links_the_reference(reference, shipper, carrier):
    body = build_submission(
        reference, "planned", plannedTimeRange={"start": ACTUAL_TIME_RANGE["start"]}
    )

    response = shipper.submit(body)

    record = response.json()
    assert response.status_code == 201
    assert carrier.get(response.headers["Location"]).json() == record
    assert record == {
        "id": record["id"],
        "executionReferenceId": str(reference.id),
        "status": "planned",
        "deduplicationKey": body["deduplicationKey"],
        "plannedTimeRange": {"start": ACTUAL_TIME_RANGE["start"]},
        "actualTimeRange": None,
        "participantConfirmations": [{"organizationId": "shipper", "status": "confirmed"}],
        "externalExecutionRefs": None,
        "operationalDeviations": None,
        "capacityUtilizationObservations": None,
        "routeObservations": None,
        "extensions": None,
        "schemaVersion": "1.0",
        "correctionReason": None,
        "correctionReasonCode": None,
        "observedOutcomeVersion": None,
        "submittedAt": record["submittedAt"],
        "submittedBy": {"organizationId": "shipper", "clientId": str(shipper.client)},
        "supersedes": None,
        "supersededByOutcomeId": None,
        "resourceVersion": 1,
        "referenceVersion": 2,
        "sequence": 1,
        "conflicting": False,
        "previousDigest": None,
        "salt": record["salt"],
        "digest": record["digest"],
    }
    assert (
        abs(datetime.fromisoformat(record["submittedAt"]) - datetime.now(UTC)).total_seconds() < 60
    )
    assert get_reference_state(shipper, reference) == ("linked", 2, record["id"])


def test_record_and_status_change_each_emit_one_event(reference, shipper):
    body = build_submission(reference, "completed")

    record = shipper.submit(body).json()
    shipper.submit(body)

    _created, recorded, changed = load_events()
    assert (recorded["type"], recorded["subject"]) == (RECORDED, record["id"])
    assert recorded["data"] == {
        "outcomeId": record["id"],
        "executionReferenceId": str(reference.id),
        "status": "completed",
        "digest": record["digest"],
        "sequence": 1,
        "headOutcomeId": record["id"],
        "conflicting": False,
    }
    assert (changed["type"], changed["subject"]) == (STATUS_CHANGED, str(reference.id))
    assert changed["data"] == {
        "executionReferenceId": str(reference.id),
        "status": "completed",
        "previousStatus": "created",
    }


def test_hash_chain_verifies_with_an_independent_library(reference, shipper):
    first = OutcomeFactory(reference=reference, routeObservations={"é": 1e-7, "😀": 1.10, "דּ": 1})
    OutcomeFactory(reference=reference, status="planned")
    OutcomeFactory(corrects=first, correctionReason='"Zürich"\n\u2028\x7f\x01')

    previous = None
    for record in shipper.list(f"/execution-references/{reference.id}/outcomes"):
        digest = record.pop("digest")
        del record["resourceVersion"], record["supersededByOutcomeId"]
        assert hashlib.sha256(rfc8785.dumps(record)).hexdigest() == digest
        assert record["previousDigest"] == previous
        previous = digest
    assert record["sequence"] == 3


def test_only_a_participant_with_the_scope_may_submit(reference, outsider):
    reader = Partner("shipper", scopes=["outcomes:read"])
    unknown = build_submission(
        reference, executionReferenceId="0" * 8 + "-0000" * 3 + "-" + "0" * 12
    )

    assert get_error_summary(reader.submit({})) == (403, "insufficient-scope")
    assert get_error_summary(outsider.submit(build_submission(reference))) == (404, "not-found")
    assert outsider.submit(build_submission(reference)).json() == outsider.submit(unknown).json()
    assert not ExecutionOutcome.objects.exists()


def test_checks_run_in_the_documented_order(reference, shipper, outsider):
    existing = OutcomeFactory(reference=reference, status="completed")
    body = build_submission(
        reference,
        version=99,
        deduplicationKey=existing.deduplication_key,
        routeObservations={"price": 1},
        participantConfirmations=[{"organizationId": "outsider", "status": "pending"}],
    )
    responses = [
        outsider.submit(body | {"status": "?"}),
        outsider.submit(body),
        shipper.submit(body),
    ]
    for fix in (
        {"deduplicationKey": "new"},
        {"participantConfirmations": build_submission(reference)["participantConfirmations"]},
        {"routeObservations": None},
        {"resourceVersion": 2},
    ):
        body |= fix
        responses.append(shipper.submit(body))

    assert [response.json()["code"] for response in responses] == [
        "validation-failed",
        "not-found",
        "idempotency-conflict",
        "validation-failed",
        "sensitive-data",
        "stale-resource-version",
        "reference-closed",
    ]


@pytest.mark.parametrize(
    ("completion", "head", "version_status", "status", "expected"),
    [
        ("head", "completed", "current", "completed", "reference-closed"),
        ("head", "cancelled", "current", "disputed", "reference-closed"),
        ("head", "disputed", "current", "disputed", "correction-required"),
        ("head", "disputed", "current", "completed", "correction-required"),
        ("all-confirmed", "completed", "current", "cancelled", "correction-required"),
        ("all-confirmed", "completed", "current", "inProgress", "correction-required"),
        ("head", "planned", "current", "planned", "head"),
        ("head", "planned", "current", "inProgress", "head"),
        ("head", "inProgress", "current", "inProgress", "head"),
        ("head", "inProgress", "current", "cancelled", "head"),
        ("head", "inProgress", "current", "planned", "beside"),
        ("all-confirmed", "completed", "current", "completed", "beside"),
        ("head", "planned", "racing", "inProgress", "head"),
        ("head", "inProgress", "racing", "disputed", "head"),
        ("head", "inProgress", "racing", "inProgress", "beside"),
        ("head", "completed", "racing", "inProgress", "beside"),
        ("head", "completed", "racing", "completed", "beside"),
        ("head", "completed", "racing", "cancelled", "conflicting"),
        ("head", "disputed", "racing", "completed", "conflicting"),
        ("head", "planned", "future", "inProgress", "stale-resource-version"),
        ("head", "planned", "zero", "inProgress", "stale-resource-version"),
    ],
)
def test_head_selection(relationship, shipper, completion, head, version_status, status, expected):
    relationship.completion = completion
    relationship.save(update_fields=["completion"])
    old = OutcomeFactory(reference__relationship=relationship, status=head)
    version = {"current": 2, "racing": 1, "future": 3, "zero": 0}[version_status]

    response = shipper.submit(build_submission(old.reference, status, version=version))

    body, old_id = response.json(), str(old.id)
    old_record = shipper.get(f"/execution-outcomes/{old_id}").json()
    if expected == "head":
        assert (body["supersedes"], body["supersededByOutcomeId"]) == (None, None)
        assert (old_record["supersededByOutcomeId"], old_record["resourceVersion"]) == (
            body["id"],
            2,
        )
        assert get_reference_state(shipper, old.reference)[1:] == (3, body["id"])
        return
    assert (old_record["supersededByOutcomeId"], old_record["resourceVersion"]) == (None, 1)
    assert get_reference_state(shipper, old.reference)[1:] == (2, old_id)
    if expected in {"beside", "conflicting"}:
        assert (body["supersededByOutcomeId"], body["resourceVersion"]) == (old_id, 1)
        assert body["conflicting"] == (expected == "conflicting")
    else:
        assert get_error_summary(response)[:2] == (409, expected)
        assert (body["headOutcomeId"], body["referenceVersion"]) == (old_id, 2)


def test_version_stops_racing_when_its_replacement_is_older_than_the_window(reference, shipper):
    OutcomeFactory(reference=reference, at=datetime.now(UTC) - timedelta(seconds=31))
    OutcomeFactory(reference=reference)

    assert shipper.submit(build_submission(reference, version=1)).status_code == 409
    assert shipper.submit(build_submission(reference, version=2)).status_code == 201


def test_version_from_before_a_correction_never_races(reference, shipper):
    OutcomeFactory(corrects=OutcomeFactory(reference=reference))
    OutcomeFactory(reference=reference)

    assert shipper.submit(build_submission(reference, "completed", version=2)).status_code == 409
    assert shipper.submit(build_submission(reference, "completed", version=3)).status_code == 201


def test_window_of_zero_accepts_only_the_current_version(reference, shipper, settings):
    settings.BROKER_RACE_WINDOW = 0
    OutcomeFactory(reference=reference)

    assert shipper.submit(build_submission(reference, version=1)).status_code == 409


def test_all_confirmed_closes_when_each_participant_itself_has_reported(
    relationship, shipper, carrier
):
    relationship.completion = "all-confirmed"
    relationship.save(update_fields=["completion"])
    both = [{"organizationId": id, "status": "confirmed"} for id in ("shipper", "carrier")]
    head = OutcomeFactory(
        reference__relationship=relationship, status="completed", participantConfirmations=both
    )
    reference = head.reference
    assert get_reference_state(shipper, reference) == ("linked", 2, str(head.id))

    carrier.submit(build_submission(reference, "completed"))
    assert get_reference_state(shipper, reference) == ("completed", 3, str(head.id))

    corrected = carrier.correct(head.id, build_correction("completed")).json()
    assert get_reference_state(shipper, reference) == ("linked", 4, corrected["id"])

    shipper.submit(build_submission(reference, "completed"))
    assert get_reference_state(shipper, reference) == ("completed", 5, corrected["id"])


def test_changing_the_completion_policy_reopens_nothing(relationship, reference, shipper):
    OutcomeFactory(reference=reference, status="completed")
    relationship.completion = "all-confirmed"
    relationship.save(update_fields=["completion"])

    assert shipper.submit(build_submission(reference, version=1)).status_code == 201
    assert get_reference_state(shipper, reference)[0] == "completed"


def test_conflict_stays_flagged_until_a_correction_resolves_it(reference, shipper):
    head = OutcomeFactory(reference=reference, status="completed")
    shipper.submit(build_submission(reference, "cancelled", version=1))

    head = OutcomeFactory(corrects=head, correctionReasonCode="late-information")
    assert head.reference.conflict_sequence == 2
    head = OutcomeFactory(corrects=head, correctionReasonCode="dispute-resolved")
    assert head.reference.conflict_sequence is None


def test_chain_timestamps_increase_when_the_clock_steps_back(reference):
    first = OutcomeFactory(reference=reference, at=datetime.now(UTC) + timedelta(hours=1))

    second = OutcomeFactory(reference=reference)

    assert second.submitted_at - first.submitted_at == timedelta(microseconds=1)
    assert second.id > first.id
