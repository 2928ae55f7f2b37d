"""The OpenAPI schemas of approvals and their events."""

from typing import Any, Literal

from pydantic import Field

from broker.api.descriptors import EXAMPLE_TIME, CloudEvent, Digest, EventData, ResponseSchema
from broker.core.schemas import Id, Time
from outcomes.rules.schemas import ExternalRef
from reconciliation.rules.enums import ApprovalStatus


class Approval(ResponseSchema):
    """A proposal that required approval, and the effect that approving it made, both have it."""

    status: ApprovalStatus
    proposal_id: Id
    effect_id: Id | None = Field(description="Once approved: the effect that has the outcome.")
    expires_at: Time
    decided_at: Time | None
    decided_by: str | None = Field(description="`client:ORGANIZATION/ID`, `staff` or `system`.")


class ApprovalWithInput(Approval):
    action: str
    subject: str | None
    on_behalf_of: str | None
    external_refs: list[ExternalRef]
    follows: Id | None = Field(description="The earlier effect that it deliberately repeats.")
    released_effect_id: Id | None = Field(
        description="While pending: your latest effect of this action on this subject that was "
        "released while `UNKNOWN`. It may have taken effect, so approving may repeat the change."
    )
    input: dict[str, Any] | None = Field(description="What would be approved. Null once erased.")


class ApprovalRequestedData(EventData):
    effect_id: Id
    expires_at: Time
    digest: Digest


class ApprovalResolvedData(EventData):
    effect_id: Id = Field(description="The proposal.")
    status: ApprovalStatus
    approved_effect_id: Id | None


class EffectApprovalRequested(CloudEvent):
    type: Literal["broker.effect.approval-requested.v1"]
    data: ApprovalRequestedData


class EffectApprovalResolved(CloudEvent):
    type: Literal["broker.effect.approval-resolved.v1"]
    data: ApprovalResolvedData


EXAMPLES = {
    "ApprovalDecision": {"decision": "approve", "reason": "The return was received."},
    "ApprovalWithInput": {
        "status": "pending",
        "proposalId": "0b7e41d2-6c58-8f13-9a47-d2c05e81b396",
        "expiresAt": EXAMPLE_TIME,
        **dict.fromkeys(["effectId", "decidedAt", "decidedBy", "onBehalfOf", "follows"]),
        "releasedEffectId": None,
        "action": "refund-charge",
        "subject": "charge:ch-1204",
        "externalRefs": [{"namespace": "helpdesk", "id": "5512"}],
        "input": {"chargeId": "ch-1204", "amount": 82000},
    },
}
