"""Parsing of submissions and corrections, with every check that needs no database."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from broker.core.batches import MAX_ITEM_BYTES, make_item_too_large_error
from broker.core.canonical import to_canonical_fragment, to_canonical_json
from broker.core.problems import make_validation_error
from broker.core.schemas import validate_schema
from outcomes.rules import minimisation
from outcomes.rules.schemas import (
    FREE_FORM_FIELDS,
    SCHEMA_VERSION,
    Correction,
    DraftSubmission,
    NewConfirmation,
    Report,
    Submission,
)
from outcomes.rules.search import build_search_terms

CONTENT_FIELDS = (
    "status",
    "deduplicationKey",
    "plannedTimeRange",
    "actualTimeRange",
    "participantConfirmations",
    "externalExecutionRefs",
    "operationalDeviations",
    *FREE_FORM_FIELDS,
    "schemaVersion",
    "supersedes",
    "correctionReason",
    "correctionReasonCode",
)
_DEFAULT_CONTENT = dict.fromkeys(CONTENT_FIELDS) | {"schemaVersion": SCHEMA_VERSION}
# A client with one type for both requests sends the other's fields as null, which means absent.
_CORRECTION_FIELDS = {
    "supersedes",
    "correctionReason",
    "correctionReasonCode",
    "observedOutcomeVersion",
}
_FOREIGN_FIELDS: dict[type[Report], set[str]] = {
    Submission: {*_CORRECTION_FIELDS, "partnerRelationshipId"},
    DraftSubmission: {*_CORRECTION_FIELDS, "executionReferenceId"},
    Correction: {"resourceVersion"},
}


@dataclass(slots=True)
class OutcomeInput:
    reference_id: str | None
    """Optional in a correction."""
    supersedes: str | None
    key: str
    status: str
    version: int
    """The reference's version in a submission; the corrected record's in a correction."""
    content: dict[str, Any]
    """The fields that a replay must match, as input for `to_canonical_json`."""
    sensitive_matches: list[minimisation.SensitiveDataMatch]
    search_terms: list[str]
    confirmation: NewConfirmation | None = None
    """The request, if this correction is a confirmation: see `rules.confirmation_requests`."""


class DraftInput(NamedTuple):
    """A submission, in a dry run, for a reference that does not exist yet."""

    relationship_id: str
    participant_ids: list[str] | None
    item: OutcomeInput


def parse_submission(data: object) -> OutcomeInput:
    body = _validate_body(Submission, data)
    return _build_input(body, version=body.pop("resourceVersion"))


def parse_correction(data: object, *, outcome_id: str | None = None) -> OutcomeInput:
    """Validate `data` as a correction. `outcome_id` is the id in the URL path, if there is one."""
    body = _validate_body(Correction, data)
    if outcome_id and body.setdefault("supersedes", outcome_id) != outcome_id:
        raise make_validation_error("/supersedes", "It must equal the id in the URL path.")
    return _build_input(body, version=body.pop("observedOutcomeVersion"))


def parse_batch_item(data: Any) -> OutcomeInput:
    """Validate `data` as a correction if it has `supersedes`, and otherwise as a submission."""
    is_correction = isinstance(data, dict) and data.get("supersedes") is not None
    return _check_size(parse_correction(data) if is_correction else parse_submission(data))


def parse_draft(data: object) -> DraftInput:
    body = _validate_body(DraftSubmission, data)
    relationship_id = body.pop("partnerRelationshipId")
    participant_ids = body.pop("participatingOrganizationIds", None)
    item = _build_input(body, version=body.pop("resourceVersion", 1))
    return DraftInput(relationship_id, participant_ids, _check_size(item))


def _check_size(item: OutcomeInput) -> OutcomeInput:
    if len(to_canonical_json(item.content).encode()) > MAX_ITEM_BYTES:
        raise make_item_too_large_error()
    return item


def _validate_body(schema: type[Report], data: object) -> dict[str, Any]:
    if isinstance(data, dict) and (unset := _FOREIGN_FIELDS[schema] & data.keys()):
        data = {key: value for key, value in data.items() if value is not None or key not in unset}
    # A client of 0.1.0 may send a record back without the server's fields that it knows.
    if isinstance(data, dict) and "salt" in data:
        data = {key: value for key, value in data.items() if key != "salt"}
    model = validate_schema(schema, data, is_secret=minimisation.is_sensitive_text)
    return model.model_dump(exclude_none=True)


def _build_input(body: dict[str, Any], *, version: int) -> OutcomeInput:
    reference_id = body.pop("executionReferenceId", None)
    matches = minimisation.find_sensitive_data(body)
    content = _DEFAULT_CONTENT | body
    for field in FREE_FORM_FIELDS:
        if field in body:
            content[field] = to_canonical_fragment(body[field])
    key = body["deduplicationKey"]
    terms = build_search_terms(key, body.get("externalExecutionRefs"))
    supersedes = body.get("supersedes")
    return OutcomeInput(
        reference_id, supersedes, key, body["status"], version, content, matches, terms
    )
