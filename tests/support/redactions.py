"""A chain in which a person's name stands in every kind of field, and shortcuts to redact it."""

from types import SimpleNamespace

from outcomes.models import ExecutionReference
from outcomes.services.redactions import approve_redaction, request_redaction
from tests.support.outcomes import build_correction, build_submission
from tests.support.retention import COMPLIANCE_1, COMPLIANCE_2

NAME = "Zenobia Quillfeather"
NAME_WORDS = ("zenobia", "quillfeather")
DESCRIPTION_POINTER = "/operationalDeviations/0/description"


def contains_name(text):
    return any(word in text.lower() for word in NAME_WORDS)


def build_deviations(description=f"Left with {NAME}."):
    return {"operationalDeviations": [{"code": "left-at-gate", "description": description}]}


def redact_record(outcome_id, *pointers, keep_ids=()):
    """Request and approve the redaction of `pointers`, by default of the first description."""
    redaction = request_redaction(
        outcome_id, [*pointers] or [DESCRIPTION_POINTER], actor=COMPLIANCE_1, reason="Personal."
    )
    assert approve_redaction(redaction.id, actor=COMPLIANCE_2, keep_ids=keep_ids)
    return redaction


def create_named_chain(partner):
    """Create a reference, a submission and its correction through the API. Each holds `NAME`."""
    reference_body = {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": "load-7",
        "exchangeId": "exchange-7",
        "externalRefs": [{"namespace": "consignee", "id": NAME}, {"namespace": "tms", "id": "L-7"}],
    }
    id = partner.post("/execution-references", reference_body).raise_for_status().json()["id"]
    reference = ExecutionReference.objects.get(id=id)
    submission = build_submission(
        reference,
        **build_deviations(),
        externalExecutionRefs=[
            {"namespace": "pod", "id": NAME},
            {"namespace": "pod", "id": "P-88"},
        ],
        routeObservations={NAME: {"signed": True}, "distanceKm": 412.5},
    )
    first = partner.submit(submission).raise_for_status().json()
    correction = build_correction(
        "completed",
        **build_deviations(f"Signed by {NAME.upper()}"),
        correctionReason=f"{NAME} rang.",
        correctionReasonCode=NAME,
        extensions={"com.tms": {"contacts": [{"who": NAME.replace(" ", "  ")}], "dock": 4}},
    )
    head = partner.correct(first["id"], correction).raise_for_status().json()
    return SimpleNamespace(
        reference=reference,
        first=first,
        head=head,
        reference_body=reference_body,
        submission=submission,
        correction=correction,
    )
