"""`?dryRun=true` predicts a write's result, and stores nothing."""

from broker.core.models import Event, PendingEvent
from outcomes.models import ExecutionOutcome, ExecutionReference
from tests.support.outcomes import (
    OutcomeFactory,
    ReferenceFactory,
    build_correction,
    build_submission,
)
from tests.support.partner import get_error_summary

PATH = "/execution-outcomes"
ACCEPTED = {"dryRun": True, "wouldRespond": 201, "existingId": None}
PRICE = {"routeObservations": {"unitPrice": 12}}
NEW_REFERENCE = {
    "partnerRelationshipId": "haulage",
    "participatingOrganizationIds": ["shipper", "carrier"],
    "deduplicationKey": "load-1",
    "exchangeId": "BOL-1",
}


def read_ledger():
    models = ExecutionReference, ExecutionOutcome, PendingEvent, Event
    return [list(model.objects.order_by("pk").values()) for model in models]


def check_batch(partner, *items, path=PATH):
    response = partner.post(f"{path}/batch?dryRun=true", {"items": items}).raise_for_status().json()
    assert response["dryRun"] is True
    return response["items"]


def test_single_requests_are_checked_and_not_stored(relationship, shipper, outsider):
    reference = ReferenceFactory(relationship=relationship)
    stored_body = build_submission(reference)
    head_id = shipper.submit(stored_body).json()["id"]
    body, before = build_submission(reference, "completed"), read_ledger()
    submit, correct = f"{PATH}?dryRun=true", f"{PATH}/{head_id}/corrections?dryRun=true"

    accepted = shipper.post(submit, body)
    replay = shipper.post(submit, stored_body)

    assert (accepted.status_code, accepted.json()) == (200, ACCEPTED)
    assert replay.json() == {"dryRun": True, "wouldRespond": 200, "existingId": head_id}
    assert "Location" not in accepted.headers
    assert shipper.post(correct, build_correction()).json() == ACCEPTED
    assert shipper.post(correct, build_correction(version=2)).status_code == 409
    assert shipper.post(submit, body | PRICE).json()["code"] == "sensitive-data"
    assert outsider.post(submit, body).status_code == 404
    assert read_ledger() == before
    assert shipper.post(f"{PATH}?dryRun=false", body).status_code == 201


def test_batch_predicts_the_real_statuses_and_names_no_unstored_id(relationship, shipper):
    reference = ReferenceFactory(relationship=relationship)
    completed = build_submission(reference, "completed")
    items = [
        completed,
        completed,
        build_submission(reference),
        {},
        build_submission(reference) | PRICE,
    ]
    before = read_ledger()

    predicted = check_batch(shipper, *items)

    assert read_ledger() == before
    assert [item["existingId"] for item in predicted] == [None] * 5
    assert "headOutcomeId" not in predicted[2]["problem"]
    statuses = [item["status"] for item in shipper.submit_batch(*items)]
    assert [item["wouldRespond"] for item in predicted] == statuses == [201, 200, 409, 422, 422]


def test_draft_is_checked_against_its_relationship(relationship, shipper, outsider):
    draft = {
        "partnerRelationshipId": "haulage",
        "status": "planned",
        "deduplicationKey": "load-1",
        "participantConfirmations": [{"organizationId": "carrier", "status": "pending"}],
    }
    changes = [
        PRICE,
        {"status": "completed"},
        {"participatingOrganizationIds": ["shipper"]},
        {"participatingOrganizationIds": ["shipper", "carrier", "outsider"]},
        {"executionReferenceId": "019cad4b-6a00-7000-8f3a-5d1c9b7e2a41"},
    ]

    results = check_batch(shipper, *(draft | change for change in changes))

    assert [item["problem"]["errors"][0]["pointer"] for item in results] == [
        *("/routeObservations/unitPrice", "/actualTimeRange"),
        "/participantConfirmations/0/organizationId",
        *("/participatingOrganizationIds/2", "/executionReferenceId"),
    ]
    assert shipper.post(f"{PATH}?dryRun=true", draft).json() == ACCEPTED
    assert outsider.post(f"{PATH}?dryRun=true", draft).status_code == 404
    assert shipper.submit(draft).status_code == 422
    relationship.disclose = ["price"]
    relationship.save(update_fields=["disclose"])
    assert shipper.post(f"{PATH}?dryRun=true", draft | PRICE).json() == ACCEPTED
    assert not any(read_ledger())


def test_references_are_checked_and_not_stored(relationship, shipper, carrier):
    path = "/execution-references"

    assert shipper.post(f"{path}?dryRun=true", NEW_REFERENCE).json() == ACCEPTED
    assert check_batch(shipper, NEW_REFERENCE, NEW_REFERENCE, path=path) == [
        {"wouldRespond": status, "existingId": None} for status in (201, 200)
    ]
    assert not any(read_ledger())
    stored = shipper.post(path, NEW_REFERENCE).json()
    assert check_batch(carrier, NEW_REFERENCE, path=path) == [
        {"wouldRespond": 200, "existingId": stored["id"], "reference": stored}
    ]


def test_misspelt_or_unsupported_parameter_never_writes(relationship, shipper):
    head = OutcomeFactory(reference=ReferenceFactory(relationship=relationship))
    submission, before = build_submission(head.reference), read_ledger()
    bodies = {
        PATH: submission,
        f"{PATH}/batch": {"items": [submission]},
        f"{PATH}/{head.id}/corrections": build_correction(),
        "/execution-references": NEW_REFERENCE,
        "/execution-references/batch": {"items": [NEW_REFERENCE]},
    }
    queries = "dryrun=true dry_run=true dryRun=True dryRun=1 dryRun dryRun=true&dryRun=false"

    for path, body in bodies.items():
        assert {shipper.post(f"{path}?{q}", body).status_code for q in queries.split()} == {422}
        assert shipper.post(path, body | {"dryRun": True}).status_code == 422
    proposal = {"action": "refund", "input": {}, "deduplicationKey": "1"}
    response = shipper.post("/effects?dryRun=true", proposal)
    assert get_error_summary(response) == (422, "validation-failed", "/dryRun")
    assert read_ledger() == before
