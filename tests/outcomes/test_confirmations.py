"""`POST /execution-outcomes/{id}/confirmations`, and the disputes that a chain's records open."""

from functools import partial

import pytest

from broker.core.services.partners import add_relationship
from broker.portal.display import get_detail_url
from outcomes.models import Dispute, ExecutionReference
from outcomes.rules.items import CONTENT_FIELDS
from outcomes.selectors import get_chain_status
from tests.support.evidence import contains_all_terms, find_violations, tamper_with_rows
from tests.support.outcomes import (
    OutcomeFactory,
    ReferenceFactory,
    build_confirmation,
    build_correction,
    build_submission,
)
from tests.support.partner import SETUP_ACTOR, get_error_summary
from tests.support.races import run_concurrently

OVERRULED_QUEUE = "/admin/queues/overruled/"
STALE = 409, "stale-resource-version", "/observedOutcomeVersion", "/supersedes"


@pytest.fixture
def head(relationship, carrier):
    """The carrier's report of a delivery, which has closed its reference."""
    body = build_submission(
        ReferenceFactory(relationship=relationship),
        "completed",
        by="carrier",
        externalExecutionRefs=[{"namespace": "pod", "id": "POD-1"}],
        operationalDeviations=[{"code": "late", "description": "Queue at gate 4"}],
        routeObservations={"km": 1e-7, "😀": 1.5, "\ufb33": [1e21 / 1e6]},
    )
    return carrier.submit(body).raise_for_status().json()


def get_status(partner, record):
    return partner.get(f"/execution-references/{record['executionReferenceId']}").json()["status"]


def list_changed_fields(before, after):
    own_fields = {"deduplicationKey", "supersedes", "correctionReason", "correctionReasonCode"}
    return [
        name for name in CONTENT_FIELDS if before[name] != after[name] and name not in own_fields
    ]


def list_disputes():
    return list(Dispute.objects.order_by("id").values_list("raised_by", "closed_by"))


def test_confirmation_of_a_closed_reference_changes_only_the_callers_entry(head, shipper, outsider):
    response = shipper.confirm(head["id"], build_confirmation())

    record = response.json()
    assert (response.status_code, record["supersedes"]) == (201, head["id"])
    assert list_changed_fields(head, record) == ["participantConfirmations"]
    assert record["participantConfirmations"] == [
        *head["participantConfirmations"],
        {"organizationId": "shipper", "status": "confirmed", "confirmedAt": record["submittedAt"]},
    ]
    assert record["correctionReason"] == "Confirmed by shipper."
    assert get_status(shipper, record) == "completed"
    assert shipper.list("/execution-outcomes", externalRef="pod:POD-1", head="true") == [record]
    assert outsider.confirm(record["id"], build_confirmation()).status_code == 404
    assert shipper.get(f"/execution-references/{head['executionReferenceId']}/evidence").is_success
    assert find_violations() == []


def test_dispute_needs_a_clean_reason_and_a_confirmation_does_not_end_it(head, shipper, carrier):
    for reason, code in ((None, "validation-failed"), ("Ask a@example.com", "sensitive-data")):
        response = shipper.confirm(head["id"], build_confirmation("disputed", reason=reason))
        assert get_error_summary(response) == (422, code, "/reason")

    disputed = shipper.confirm(head["id"], build_confirmation("disputed", reason="Late.")).json()
    confirmed = carrier.confirm(
        disputed["id"], build_confirmation(reason="We were on time.")
    ).json()

    assert list_changed_fields(head, disputed) == ["status", "participantConfirmations"]
    assert (disputed["status"], disputed["correctionReason"]) == ("disputed", "Late.")
    assert confirmed["correctionReason"] == "Confirmed by carrier. We were on time."
    assert (confirmed["status"], get_status(shipper, head)) == ("disputed", "linked")
    assert list_disputes() == [("shipper", None)]


def test_confirmations_complete_an_all_confirmed_reference(shipper, carrier, outsider):
    ids = ["shipper", "carrier", "outsider"]
    relationship = add_relationship(
        "three", organization_ids=ids, completion="all-confirmed", by=SETUP_ACTOR
    )
    reference = ReferenceFactory(relationship=relationship, between=ids)
    first = OutcomeFactory(reference=reference, status="completed", by=carrier)

    second = shipper.confirm(first.id, build_confirmation()).json()
    assert get_status(shipper, second) == "linked"
    third = outsider.confirm(second["id"], build_confirmation()).json()
    assert get_status(shipper, third) == "completed"
    # An ordinary correction cannot pass for a confirmation.
    imitation = build_correction("completed", correctionReasonCode="participant-confirmed")
    assert get_status(shipper, carrier.correct(third["id"], imitation).json()) == "linked"

    times = reference.outcomes.order_by("id").values_list("submitted_at", flat=True)
    assert [get_chain_status(reference, at).awaited for at in times] == [
        *(["shipper", "outsider"], ["outsider"], [], ["shipper", "outsider"])
    ]
    assert find_violations() == []


def test_replay_survives_a_later_head_and_other_content_conflicts(head, shipper, carrier):
    body = build_confirmation()
    dry_run = shipper.post(f"/execution-outcomes/{head['id']}/confirmations?dryRun=true", body)
    response = shipper.confirm(head["id"], body)
    stored = response.json()
    later = carrier.correct(stored["id"], build_correction("cancelled")).json()

    replay = shipper.confirm(head["id"], body)

    assert (dry_run.json()["wouldRespond"], response.status_code) == (201, 201)
    assert replay.status_code == 200
    assert replay.json() == stored | {"resourceVersion": 2, "supersededByOutcomeId": later["id"]}
    as_correction = {name: stored[name] for name in CONTENT_FIELDS} | {"observedOutcomeVersion": 1}
    for conflict in (
        shipper.confirm(head["id"], body | {"status": "disputed", "reason": "Late."}),
        shipper.confirm(later["id"], body),
        carrier.confirm(head["id"], body),
        shipper.correct(head["id"], as_correction),
    ):
        assert get_error_summary(conflict) == (409, "idempotency-conflict", "/deduplicationKey")
    assert get_error_summary(shipper.confirm(head["id"], build_confirmation())) == STALE


def test_confirmation_that_loses_a_race_confirms_nothing(head, shipper, carrier):
    corrected, confirmed = run_concurrently(
        partial(carrier.correct, head["id"], build_correction("cancelled")),
        partial(shipper.confirm, head["id"], build_confirmation()),
        blocked_on=ExecutionReference.objects.get(),
    )

    assert get_error_summary(confirmed) == STALE
    assert confirmed.json()["headOutcomeId"] == corrected.json()["id"]


def test_text_that_was_accepted_is_copied_under_a_stricter_policy(relationship, shipper):
    relationship.disclose = ["price"]
    relationship.save(update_fields=["disclose"])
    head = OutcomeFactory(reference__relationship=relationship, routeObservations={"unitPrice": 12})
    relationship.disclose = []
    relationship.save(update_fields=["disclose"])

    record = shipper.confirm(head.id, build_confirmation()).raise_for_status().json()

    assert record["routeObservations"] == {"unitPrice": 12}


def test_staff_see_a_dispute_that_another_partner_corrected_away(head, shipper, carrier, support):
    def dispute(record):
        return shipper.confirm(record["id"], build_confirmation("disputed", reason="Late.")).json()

    def correct(partner, record, status="completed"):
        return partner.correct(record["id"], build_correction(status)).json()

    page_url = get_detail_url(ExecutionReference, head["executionReferenceId"])
    banner = "carrier corrected away a dispute that shipper raised"
    withdrawn = correct(shipper, dispute(head))
    assert page_url not in support.get(OVERRULED_QUEUE).text
    assert "corrected away" not in support.read(page_url)

    # Correcting the disputed head first does not make the dispute the carrier's own.
    overruling = correct(carrier, correct(carrier, dispute(withdrawn), "disputed"))

    assert list_disputes() == [("shipper", "shipper"), ("shipper", "carrier")]
    assert page_url in support.get(OVERRULED_QUEUE).text
    assert banner in support.read(page_url)
    shipper.confirm(overruling["id"], build_confirmation())
    assert banner not in support.read(page_url)
    assert "Raised by shipper, corrected away by carrier" in support.read(page_url)
    assert find_violations() == []
    tamper_with_rows("UPDATE execution_dispute SET closed_by = raised_by")
    assert contains_all_terms(find_violations(), head["executionReferenceId"], "disputes")


def test_withheld_confirmation_opens_a_dispute_that_its_sender_can_close(relationship, shipper):
    relationship.completion = "all-confirmed"
    relationship.save(update_fields=["completion"])
    head = OutcomeFactory(reference__relationship=relationship, status="completed", by="carrier")
    withheld = {"participantConfirmations": [{"organizationId": "shipper", "status": "disputed"}]}

    shipper.submit_batch(
        *(build_submission(head.reference, "completed", **withheld) for _ in range(2))
    )
    assert list_disputes() == [("shipper", None)]
    confirmed = shipper.confirm(head.id, build_confirmation()).json()

    assert list_disputes() == [("shipper", "shipper")]
    assert get_status(shipper, confirmed) == "completed"
    assert find_violations() == []
