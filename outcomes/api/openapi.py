"""The OpenAPI description of the reference and outcome endpoints, and of their events."""

from typing import Any, Literal

from pydantic import Field, RootModel

from broker.api.descriptors import (
    EXAMPLE_ACTOR,
    EXAMPLE_TIME,
    PAGE_QUERY,
    TIME,
    Actor,
    CloudEvent,
    Digest,
    EndpointSpec,
    EventData,
    Problem,
    ResponseSchema,
    ResponseSpec,
    build_page_examples,
    build_page_schema,
    describe_filters,
    describe_ok,
    describe_parameter,
    describe_write,
)
from broker.core.batches import MAX_BATCH_ITEMS
from broker.core.canonical import compute_sha256, to_canonical_fragment, to_canonical_json
from broker.core.events import SOURCE
from broker.core.schemas import Id, Schema, Time
from outcomes.api import redaction_openapi as redactions
from outcomes.api.filters import OutcomeFilterSet, ReferenceFilterSet
from outcomes.rules import schemas
from outcomes.rules.statuses import ReferenceStatus, Status


class ExecutionReference(ResponseSchema):
    id: Id
    partner_relationship_id: str
    participating_organization_ids: list[str]
    exchange_id: str | None
    external_refs: list[schemas.ExternalRef]
    status: ReferenceStatus
    resource_version: int = Field(description="What to send with the next submission.")
    head_outcome_id: Id | None
    retention_policy_ref: str | None
    created_at: Time
    ignored: list[str] = Field(
        [],
        description="Only in the response to a POST whose `exchangeId` existed: a JSON Pointer "
        "to each external reference that you sent and that was not stored.",
    )


class ExecutionOutcome(ResponseSchema):
    """Only `resourceVersion` and `supersededByOutcomeId` ever change, unless it is redacted."""

    id: Id
    execution_reference_id: Id
    status: Status
    deduplication_key: str
    planned_time_range: schemas.TimeRange | None
    actual_time_range: schemas.TimeRange | None
    participant_confirmations: list[schemas.Confirmation] | None
    external_execution_refs: list[schemas.ExternalRef] | None
    operational_deviations: list[schemas.Deviation] | None
    capacity_utilization_observations: dict[str, Any] | None
    route_observations: dict[str, Any] | None
    extensions: dict[str, dict[str, Any]] | None
    schema_version: str
    correction_reason: str | None
    correction_reason_code: str | None
    observed_outcome_version: int | None
    submitted_at: Time
    submitted_by: Actor
    supersedes: Id | None = Field(description="The record that this one corrects.")
    superseded_by_outcome_id: Id | None = Field(description="Null for the head.")
    resource_version: int = Field(description="The record's own: 2 once it has lost the head.")
    reference_version: int = Field(description="The reference's, once this record was in.")
    sequence: int = Field(description="1, 2, … within the reference.")
    conflicting: bool
    completion_rule_version: int = Field(
        1, description="Only under `all-confirmed`: the version of that rule which judged it."
    )
    confirmation_status: Literal["confirmed", "disputed"] | None = Field(
        None, description="Only in a record that a confirmation wrote: what its sender said."
    )
    salt: str | None = Field(
        None,
        description="Random. A redaction replaces it, so that the hidden text cannot be guessed "
        "from `digest`. A record from release 0.1.0 has none.",
    )
    previous_digest: Digest | None
    digest: Digest = Field(
        description="SHA-256 of this record in RFC 8785 form, without `digest`, "
        "`resourceVersion` and `supersededByOutcomeId`. After a redaction, of the original."
    )
    redaction: redactions.AppliedRedaction | None = Field(
        None, description="Present only if text of this record is hidden."
    )


class ReferenceBatch(Schema):
    items: list[schemas.NewReference] = Field(max_length=MAX_BATCH_ITEMS)


class OutcomeBatch(Schema):
    items: list[schemas.Submission | schemas.Correction | schemas.DraftSubmission] = Field(
        max_length=MAX_BATCH_ITEMS, description="An item with `supersedes` is a correction."
    )


class _BatchResult(ResponseSchema):
    status: int = Field(description="What this item would have got by itself.")
    problem: Problem | None = None


class ReferenceResult(_BatchResult):
    reference: ExecutionReference | None = None


class OutcomeResult(_BatchResult):
    outcome: ExecutionOutcome | None = None


class ReferenceResults(ResponseSchema):
    items: list[ReferenceResult]


class OutcomeResults(ResponseSchema):
    items: list[OutcomeResult]


class DryRunItem(ResponseSchema):
    would_respond: int = Field(description="The status that a real request would get now.")
    existing_id: Id | None = Field(description="What is already stored, if this repeats it.")
    reference: ExecutionReference | None = Field(None, description="If that is a reference.")
    problem: Problem | None = None


class DryRunResult(DryRunItem):
    """Nothing was stored."""

    dry_run: Literal[True]


class DryRunResults(ResponseSchema):
    """Nothing was stored."""

    dry_run: Literal[True]
    items: list[DryRunItem]


class SubmissionOrDraft(RootModel[schemas.Submission | schemas.DraftSubmission]):
    pass


class ReferenceOrDryRun(RootModel[ExecutionReference | DryRunResult]):
    pass


class OutcomeOrDryRun(RootModel[ExecutionOutcome | DryRunResult]):
    pass


class ReferenceResultsOrDryRun(RootModel[DryRunResults | ReferenceResults]):
    pass


class OutcomeResultsOrDryRun(RootModel[DryRunResults | OutcomeResults]):
    pass


class RecordedData(EventData):
    outcome_id: Id
    execution_reference_id: Id
    status: Status
    digest: Digest
    sequence: int = Field(description="Within a reference, the higher one is the newer.")
    head_outcome_id: Id
    conflicting: bool


class CorrectedData(RecordedData):
    superseded_outcome_id: Id


class StatusChangedData(EventData):
    execution_reference_id: Id
    status: ReferenceStatus
    previous_status: ReferenceStatus


class ReferenceCreatedData(EventData):
    execution_reference_id: Id
    partner_relationship_id: str


class ReferenceCreated(CloudEvent):
    type: Literal["broker.execution-reference.created.v1"]
    data: ReferenceCreatedData


class OutcomeRecorded(CloudEvent):
    type: Literal["pcx.execution-outcome.recorded.v1"]
    data: RecordedData


class OutcomeCorrected(CloudEvent):
    type: Literal["pcx.execution-outcome.corrected.v1"]
    data: CorrectedData


class ReferenceStatusChanged(CloudEvent):
    type: Literal["pcx.execution-reference.status-changed.v1"]
    data: StatusChangedData


_RedactionEvent = redactions.OutcomeRedacted | redactions.ReferenceRedacted
OutcomeEvent = (
    ReferenceCreated | OutcomeRecorded | OutcomeCorrected | ReferenceStatusChanged | _RedactionEvent
)

_OUTCOME_PAGE = describe_ok(build_page_schema(ExecutionOutcome), "Records, oldest first.")
_BATCH_NOTE = (
    "Up to 1,000 items and 8 MiB. Each item is accepted or refused by itself, as if they were "
    "sent one by one in this order."
)
_CHAIN_PROBLEMS = ["idempotency-conflict", "stale-resource-version", "sensitive-data", "disposed"]
_DRY_RUN_QUERY = [
    describe_parameter(
        "dryRun", {"type": "boolean", "default": False}, "Run every check, and store nothing."
    )
]


def _describe_write(
    schema: type[ResponseSchema], or_dry_run: type[RootModel[Any]]
) -> dict[int, ResponseSpec]:
    description = (
        "Nothing was stored now. Either this was stored before, and the response has `Location` "
        "and `Idempotent-Replayed`; or it is the result of `dryRun=true`."
    )
    return describe_write(schema) | describe_ok(or_dry_run, description)


_OUTCOME_WRITE = _describe_write(ExecutionOutcome, OutcomeOrDryRun)

_REFERENCES = {
    "POST /execution-references": EndpointSpec(
        "create_reference",
        "Create a reference",
        _describe_write(ExecutionReference, ReferenceOrDryRun),
        "You must be among the participants, and all of them in the relationship. If they "
        "already have a reference with this `exchangeId`, the response is 200 with that one.",
        body=schemas.NewReference,
        query=_DRY_RUN_QUERY,
        problems=["not-found", "idempotency-conflict", "sensitive-data", "disposed"],
    ),
    "GET /execution-references": EndpointSpec(
        "list_references",
        "List references",
        describe_ok(build_page_schema(ExecutionReference), "References, oldest first."),
        query=describe_filters(ReferenceFilterSet),
    ),
    "POST /execution-references/batch": EndpointSpec(
        "create_references",
        "Create many references",
        describe_ok(ReferenceResultsOrDryRun, "A result for each item, in order."),
        _BATCH_NOTE,
        body=ReferenceBatch,
        query=_DRY_RUN_QUERY,
    ),
    "GET /execution-references/{id}": EndpointSpec(
        "get_reference",
        "Read a reference",
        describe_ok(ExecutionReference, "The reference as it is now."),
        problems=["disposed"],
    ),
}
_OUTCOMES = {
    "POST /execution-outcomes": EndpointSpec(
        "submit_outcome",
        "Submit an outcome",
        _OUTCOME_WRITE,
        "The record becomes the head, unless it is behind the head's stage, repeats a final "
        "status or lost a race. It is then kept beside the head, and has `supersededByOutcomeId`.",
        body=SubmissionOrDraft,
        query=_DRY_RUN_QUERY,
        problems=["not-found", *_CHAIN_PROBLEMS, "reference-closed", "correction-required"],
    ),
    "GET /execution-outcomes": EndpointSpec(
        "list_outcomes", "List outcomes", _OUTCOME_PAGE, query=describe_filters(OutcomeFilterSet)
    ),
    "POST /execution-outcomes/{id}/corrections": EndpointSpec(
        "correct_outcome",
        "Correct the head",
        _OUTCOME_WRITE,
        "Send the whole record as it should have been. The old one stays. A closed reference can "
        "be corrected too, and may open again.",
        body=schemas.Correction,
        query=_DRY_RUN_QUERY,
        problems=_CHAIN_PROBLEMS,
    ),
    "POST /execution-outcomes/{id}/confirmations": EndpointSpec(
        "confirm_outcome",
        "Confirm or dispute the head",
        _OUTCOME_WRITE,
        "Appends a correction that copies the head, and changes only your own confirmation. A "
        "dispute also makes the status `disputed`. It works on a closed reference, and the other "
        "participants' confirmations still count.",
        body=schemas.NewConfirmation,
        query=_DRY_RUN_QUERY,
        problems=_CHAIN_PROBLEMS,
    ),
    "POST /execution-outcomes/batch": EndpointSpec(
        "record_outcomes",
        "Submit or correct many outcomes",
        describe_ok(OutcomeResultsOrDryRun, "A result for each item, in order."),
        f"{_BATCH_NOTE} A version that only this batch's own submissions replaced counts as "
        "current.",
        body=OutcomeBatch,
        query=_DRY_RUN_QUERY,
    ),
    "GET /execution-outcomes/{id}": EndpointSpec(
        "get_outcome",
        "Read an outcome",
        describe_ok(ExecutionOutcome, "The record."),
        problems=["disposed"],
    ),
    "GET /execution-references/{id}/outcomes": EndpointSpec(
        "get_history",
        "Read a reference's whole history",
        _OUTCOME_PAGE,
        query=[describe_parameter("asOf", TIME, "Show the chain as it stood then."), *PAGE_QUERY],
        problems=["disposed"],
    ),
}
_EVIDENCE = {
    "GET /execution-references/{id}/evidence": EndpointSpec(
        "get_evidence",
        "Get a signed bundle of a chain",
        {200: ResponseSpec("A compact JWS.", text=("text/plain", "eyJhbGci….eyJpc3N1….ZLmVNo1i…"))},
        "Its payload has `issuedAt`, the `reference` and all its `records`. Check it with a key "
        "from `/.well-known/jwks.json`. Each request is kept in the audit log.",
        problems=["disposed", "chain-damaged", "chain-too-large"],
    ),
}
ENDPOINTS = {
    "references": _REFERENCES,
    "outcomes": _OUTCOMES | redactions.ENDPOINTS,
    "evidence": _EVIDENCE,
}

_REFERENCE_ID = "019cad4b-6a00-7000-8f3a-5d1c9b7e2a41"
_OUTCOME_ID = "019caf72-31e0-7000-9b52-7c0e4d6a1f83"
_REFERENCE_FIELDS = {
    "partnerRelationshipId": "haulage",
    "participatingOrganizationIds": ["shipper", "carrier"],
    "externalRefs": [{"namespace": "tms", "id": "LOAD-7731"}],
}
_NEW_REFERENCE = _REFERENCE_FIELDS | {"deduplicationKey": "load-7731", "exchangeId": "BOL-204418"}
_REFERENCE = _REFERENCE_FIELDS | {
    "id": _REFERENCE_ID,
    "exchangeId": "BOL-204418",
    "status": "created",
    "resourceVersion": 1,
    "headOutcomeId": None,
    "retentionPolicyRef": "P7Y",
    "createdAt": "2026-03-02T06:45:00.118302Z",
}
_OUTCOME_FIELDS = {
    "executionReferenceId": _REFERENCE_ID,
    "status": "completed",
    "deduplicationKey": "load-7731-delivered",
    "actualTimeRange": {"start": "2026-03-02T08:20:00Z", "end": "2026-03-02T16:45:00Z"},
    "participantConfirmations": [{"organizationId": "carrier", "status": "confirmed"}],
    "operationalDeviations": [{"code": "late-arrival", "description": "Waited at gate 4."}],
    "routeObservations": {"totalDistanceKm": 412},
}
_SUBMISSION = _OUTCOME_FIELDS | {"resourceVersion": 1}
_CORRECTION = {
    "status": "completed",
    "deduplicationKey": "load-7731-delivered-corrected",
    "actualTimeRange": {"start": "2026-03-02T08:20:00Z", "end": "2026-03-02T17:45:00Z"},
    "correctionReason": "The end was entered in the wrong time zone.",
    "correctionReasonCode": "data-entry-error",
    "observedOutcomeVersion": 1,
}
_NULL_FIELDS = (
    *("plannedTimeRange", "externalExecutionRefs", "capacityUtilizationObservations"),
    *("extensions", "correctionReason", "correctionReasonCode", "observedOutcomeVersion"),
    *("supersedes", "previousDigest"),
)
_DIGEST_INPUT = {
    "id": _OUTCOME_ID,
    **_OUTCOME_FIELDS,
    **dict.fromkeys(_NULL_FIELDS),
    "schemaVersion": "1.0",
    "submittedAt": EXAMPLE_TIME,
    "submittedBy": EXAMPLE_ACTOR,
    "referenceVersion": 2,
    "sequence": 1,
    "conflicting": False,
    "salt": "mJ3x0VqT8cLw5ZhK",
}
_DIGEST = compute_sha256(to_canonical_json(to_canonical_fragment(_DIGEST_INPUT)))
_OUTCOME = _DIGEST_INPUT | {"digest": _DIGEST, "resourceVersion": 1, "supersededByOutcomeId": None}
EXAMPLE_EVENT = {
    "specversion": "1.0",
    "id": "019caf72-31e0-7000-ac17-2e9b5f3d8046",
    "source": SOURCE,
    "type": "pcx.execution-outcome.recorded.v1",
    "subject": _OUTCOME_ID,
    "time": EXAMPLE_TIME,
    "datacontenttype": "application/json",
    "data": {
        "outcomeId": _OUTCOME_ID,
        "executionReferenceId": _REFERENCE_ID,
        "status": "completed",
        "digest": _DIGEST,
        "sequence": 1,
        "headOutcomeId": _OUTCOME_ID,
        "conflicting": False,
    },
}
EXAMPLES = build_page_examples(ExecutionReference=_REFERENCE, ExecutionOutcome=_OUTCOME) | {
    "NewReference": _NEW_REFERENCE,
    "ReferenceBatch": {"items": [_NEW_REFERENCE]},
    "ReferenceOrDryRun": _REFERENCE,
    "OutcomeOrDryRun": _OUTCOME,
    "SubmissionOrDraft": _SUBMISSION,
    "ReferenceResultsOrDryRun": {"items": [{"status": 201, "reference": _REFERENCE}]},
    "Submission": _SUBMISSION,
    "Correction": _CORRECTION,
    "NewConfirmation": {
        "status": "confirmed",
        "observedOutcomeVersion": 1,
        "deduplicationKey": "load-7731-confirmed",
    },
    "OutcomeBatch": {"items": [_SUBMISSION]},
    "OutcomeResultsOrDryRun": {"items": [{"status": 201, "outcome": _OUTCOME}]},
}
EXAMPLES |= redactions.build_examples(_REFERENCE_ID, _OUTCOME_ID)
