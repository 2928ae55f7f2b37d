"""The OpenAPI description of redactions. `outcomes.api.openapi` includes it."""

from typing import Literal

from pydantic import Field

from broker.api.descriptors import (
    EXAMPLE_TIME,
    PAGE_QUERY,
    CloudEvent,
    Digest,
    EndpointSpec,
    EventData,
    Json,
    ResponseSchema,
    build_page_examples,
    build_page_schema,
    describe_ok,
    describe_write,
)
from broker.core.schemas import Id, Time
from outcomes.services.redactions import NewRedaction


class RedactionRequest(ResponseSchema):
    id: Id
    outcome_id: Id
    execution_reference_id: Id
    status: Literal["pending", "approved", "declined"]
    pointers: list[str] = Field(description="As requested. A redacted key reads `[redacted]`.")
    requested_at: Time
    decided_at: Time | None


class AppliedRedaction(ResponseSchema):
    """What is hidden in a record. Its `digest` is still the original's."""

    pointers: list[str] = Field(description="Every value that was replaced, by any redaction.")
    redacted_at: Time
    statement: str = Field(
        description="A compact JWS that ties `digest` to `redactedDigest`, the digest of what "
        "remains without `redaction`. Check it with a key from `/.well-known/jwks.json`."
    )


class ReferenceRedactedData(EventData):
    execution_reference_id: Id
    redaction_id: Id
    redacted_digest: Digest


class OutcomeRedactedData(ReferenceRedactedData):
    outcome_id: Id
    digest: Digest


class OutcomeRedacted(CloudEvent):
    """Read the record again, and replace your copy."""

    type: Literal["broker.execution-outcome.redacted.v1"]
    data: OutcomeRedactedData


class ReferenceRedacted(CloudEvent):
    """Read the reference's `externalRefs` again, and replace your copy."""

    type: Literal["broker.execution-reference.redacted.v1"]
    data: ReferenceRedactedData


ENDPOINTS = {
    "POST /execution-outcomes/{id}/redactions": EndpointSpec(
        "request_redaction",
        "Ask for text to be hidden",
        describe_write(RedactionRequest),
        "Nothing is hidden until a compliance member approves. It can cover free text, free-form "
        "objects and external references, and then covers the same text in the whole chain. The "
        "same `pointers` and `reason` from the same client are a replay.",
        body=NewRedaction,
        problems=["disposed"],
    ),
    "GET /execution-outcomes/{id}/redactions": EndpointSpec(
        "list_redactions",
        "List a record's redaction requests",
        describe_ok(build_page_schema(RedactionRequest), "Requests, oldest first."),
        query=PAGE_QUERY,
        problems=["disposed"],
    ),
}


def build_examples(reference_id: str, outcome_id: str) -> Json:
    pointers = ["/correctionReason"]
    request = {
        "id": "019cb0a1-52c0-7000-8d14-3e6f0a9b7c25",
        "outcomeId": outcome_id,
        "executionReferenceId": reference_id,
        "status": "pending",
        "pointers": pointers,
        "requestedAt": EXAMPLE_TIME,
        "decidedAt": None,
    }
    body = {"pointers": pointers, "reason": "It names the consignee."}
    return build_page_examples(RedactionRequest=request) | {"NewRedaction": body}
