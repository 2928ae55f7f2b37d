"""The OpenAPI description of the effect endpoints, and of their events."""

from typing import Any, Literal

from pydantic import Field

from broker.api.descriptors import (
    EXAMPLE_ACTOR,
    EXAMPLE_TIME,
    Actor,
    CloudEvent,
    Digest,
    EndpointSpec,
    EventData,
    FieldError,
    ResponseSchema,
    ResponseSpec,
    build_page_examples,
    build_page_schema,
    describe_filters,
    describe_ok,
    describe_write,
)
from broker.core.schemas import Id, Time
from outcomes.rules.schemas import ExternalRef
from reconciliation.api import approval_openapi, report_openapi
from reconciliation.api.views import EffectFilterSet
from reconciliation.dispatch.proposals import Proposal
from reconciliation.rules import enums
from reconciliation.services.approvals import ApprovalDecision
from reconciliation.services.reasons import Why


class Action(ResponseSchema):
    name: str = Field(description="Send it as a proposal's `action`.")
    description: str = Field(description="Empty if the operator wrote none.")
    input_schema: dict[str, Any] = Field(
        description="The JSON Schema 2020-12 of a proposal's `input`, with no external `$ref`."
    )


class _Verdict(ResponseSchema):
    outcome: enums.Outcome
    reason: enums.Reason | None
    claim: str = Field(description="The sentence that may be said to a customer.")


class EffectResult(_Verdict):
    id: Id
    kind: enums.ResultKind
    related_to: Id | None = Field(description="The original result, in a later one.")
    verifier: str | None
    authority: str | None
    recorded_at: Time


class Contradiction(ResponseSchema):
    kind: enums.ContradictionType
    found_at: Time


class Effect(_Verdict):
    """`outcome`, `reason` and `claim` repeat the last result, but `claim` follows an approval."""

    id: Id
    action: str
    subject: str | None
    deduplication_key: str
    execution_reference_id: Id | None
    on_behalf_of: str | None
    external_refs: list[ExternalRef] = Field(description="Empty after an erasure.")
    follows: Id | None
    submitted_by: Actor
    submitted_at: Time
    in_flight: bool
    found_without_dispatch: bool = Field(
        description="After a restore or failover the change was already there, so nothing was sent."
    )
    blocked_by: Id | None = Field(description="Your own earlier effect that stopped this one.")
    released: bool = Field(description="Staff have let new proposals pass this UNKNOWN effect.")
    erased: bool
    contradictions: list[Contradiction] = Field(
        description="Later evidence against the final result. With any, do not use `claim`."
    )
    approval: approval_openapi.Approval | None = Field(
        description="While it is `pending`, a `NOT_DISPATCHED` proposal may still be sent."
    )
    results: list[EffectResult]
    output: dict[str, Any] | None = Field(
        description="What the verifier found, such as a new record's id. Null unless the effect is "
        "`COMMITTED` and not erased, and its verifier gave an output."
    )
    errors: list[FieldError] | None = Field(
        None,
        description="With the reason `invalid-input`, or if a precondition or a policy explains "
        "its refusal. Each `code` is the reason.",
    )


class EffectData(EventData):
    effect_id: Id


class ResultData(EffectData):
    result_id: Id
    outcome: enums.Outcome
    digest: Digest
    approval_required: bool = Field(
        False, description="If true, this `NOT_DISPATCHED` proposal may still be approved and sent."
    )


class ContradictionData(Contradiction, EffectData):
    outcome: enums.Outcome = Field(description="The contradicted outcome, which does not change.")


class EffectResultRecorded(CloudEvent):
    type: Literal["broker.effect.result-recorded.v1"]
    data: ResultData


class EffectDecided(CloudEvent):
    type: Literal["broker.effect.decided.v1"]
    data: EffectData


class EffectReleased(CloudEvent):
    type: Literal["broker.effect.released.v1"]
    data: EffectData


class EffectContradicted(CloudEvent):
    type: Literal["broker.effect.contradicted.v1"]
    data: ContradictionData


EffectEvent = (
    EffectResultRecorded
    | EffectDecided
    | EffectReleased
    | EffectContradicted
    | approval_openapi.EffectApprovalRequested
    | approval_openapi.EffectApprovalResolved
)

_SETTLED = "the outcome is not `UNKNOWN` and no approval is pending"
_EFFECTS = {
    "GET /actions": EndpointSpec(
        "list_actions",
        "List the actions that you may propose",
        describe_ok(build_page_schema(Action), "All of them, by name, in one page."),
    ),
    "POST /effects": EndpointSpec(
        "propose_effect",
        "Propose an effect",
        describe_write(Effect),
        "It is sent at most once. **A 201 is no success: read `outcome`.** A problem reply says "
        "nothing about the effect, so resend with the same key.",
        body=Proposal,
        waits_for=_SETTLED,
        problems=["not-found", "idempotency-conflict", "disposed", "action-paused"],
    ),
    "GET /effects": EndpointSpec(
        "list_effects",
        "List your effects",
        describe_ok(build_page_schema(Effect), "Effects, oldest first."),
        query=describe_filters(EffectFilterSet),
    ),
    "GET /effects/{id}": EndpointSpec(
        "get_effect",
        "Read an effect",
        describe_ok(Effect, "The effect."),
        waits_for=_SETTLED,
        problems=["disposed"],
    ),
    "GET /effects/{id}/approvals": EndpointSpec(
        "get_approval",
        "Read what a proposal asks to have approved",
        describe_ok(approval_openapi.ApprovalWithInput, "The approval, with the proposal's input."),
        problems=["approval-not-pending", "disposed"],
    ),
    "POST /effects/{id}/approvals": EndpointSpec(
        "decide_approval",
        "Approve or deny a proposal",
        describe_write(Effect),
        "Approving makes one new effect, sends it at most once, and returns it: **read its "
        "`outcome`**. Denying returns the proposal. The proposer's own client can do neither.",
        body=ApprovalDecision,
        problems=[
            *("approval-not-pending", "approval-outdated", "second-person-required"),
            *("recovery-record-invalid", "action-paused", "disposed"),
        ],
    ),
    "POST /effects/{id}/withdrawals": EndpointSpec(
        "withdraw_effect",
        "Withdraw your proposal that is waiting for approval",
        describe_write(Effect),
        "Only the client that made the proposal can withdraw it.",
        body=Why,
        problems=["approval-not-pending", "authority-not-accepted", "disposed"],
    ),
    "POST /effects/{id}/recoveries": EndpointSpec(
        "recover_effect",
        "Ask the verifier again",
        {
            201: ResponseSpec("A result was added. It may still be UNKNOWN.", Effect, ["Location"]),
            200: ResponseSpec("The effect was final already, so nothing was read.", Effect),
        },
        "Only the verifier is asked. Nothing is sent to the provider.",
        body=Why,
        problems=[
            *("authority-not-accepted", "effect-in-flight", "recovery-in-progress"),
            *("recovery-superseded", "recovery-record-invalid", "verifier-not-registered"),
            *("evidence-overtaken", "disposed"),
        ],
    ),
    "POST /effects/{id}/decisions": EndpointSpec(
        "decide_effect",
        "Allow one new attempt after DISPROVED",
        describe_write(Effect),
        "This sends nothing. It admits one new proposal of the same action on the subject.",
        body=Why,
        problems=["not-disproved", "disposed"],
    ),
}
ENDPOINTS = {"effects": _EFFECTS, "service": report_openapi.ENDPOINTS}

_EFFECT_ID = "6f1d2c7a-94be-8a35-b0c8-3e7f5a219d64"
_PROPOSAL = {
    "action": "cancel-subscription",
    "input": {"subscriptionId": "sub-381"},
    "deduplicationKey": "ticket-5512-cancel",
}
_VERDICT = {"outcome": "COMMITTED", "reason": None, "claim": "Subscription sub-381 is cancelled."}
_RESULT = {
    "id": "019caf72-31e0-7000-a6d4-02b8e5c7f913",
    "kind": "original",
    "relatedTo": None,
    **_VERDICT,
    "verifier": "subscription-cancelled@1",
    "authority": None,
    "recordedAt": EXAMPLE_TIME,
}
_EFFECT = {
    "id": _EFFECT_ID,
    "action": "cancel-subscription",
    "subject": "subscription:sub-381",
    "deduplicationKey": "ticket-5512-cancel",
    **_VERDICT,
    **dict.fromkeys(["executionReferenceId", "onBehalfOf", "follows", "blockedBy", "output"]),
    **dict.fromkeys(["inFlight", "foundWithoutDispatch", "released", "erased"], False),
    "externalRefs": [{"namespace": "helpdesk", "id": "5512"}],
    "contradictions": [],
    "approval": None,
    "submittedBy": EXAMPLE_ACTOR,
    "submittedAt": "2026-03-02T16:47:12.301877Z",
    "results": [_RESULT],
}
_ACTION = {
    "name": "cancel-subscription",
    "description": "Cancel a subscription at once.",
    "inputSchema": {
        "type": "object",
        "required": ["subscriptionId"],
        "properties": {"subscriptionId": {"type": "string"}},
    },
}
EXAMPLES = build_page_examples(Action=_ACTION, Effect=_EFFECT) | {
    **approval_openapi.EXAMPLES,
    **report_openapi.EXAMPLES,
    "Proposal": _PROPOSAL,
    "Why": {"reason": "Billing is back after its outage."},
}
