"""The effects of a `FakeBroker`, in the API's representation."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import cast
from uuid import uuid4

from outcome_broker_client.responses import APPROVAL_STATUSES
from outcome_broker_client.types import (
    ApprovalStatus,
    Effect,
    EffectResult,
    FieldError,
    JsonObject,
    Outcome,
)

_DEFAULT_REASONS = {"NOT_DISPATCHED": "precondition-failed", "UNKNOWN": "verifier-unavailable"}
_DEFAULT_CLAIMS = {
    "COMMITTED": "The request took effect.",
    "DISPROVED": "The request did not take effect.",
    "NOT_DISPATCHED": "The request was not sent.",
    "UNKNOWN": "It is not yet known whether the request took effect.",
}
_APPROVAL_CLAIMS = {
    "pending": "The request needs approval, and may still be sent.",
    "approved": "The request was approved, and may have been sent.",
    "denied": "The request was denied, and was not sent.",
    "withdrawn": "The request was withdrawn, and was not sent.",
    "expired": "The request was not approved in time, and was not sent.",
}
_BLOCKED_REASONS = {
    "unresolved-effect",
    "approval-pending",
    "already-committed",
    "decision-required",
}


@dataclass(frozen=True)
class FakeResult:
    """A step of a script. An `outcome` that the API does not have is served as it is."""

    outcome: str
    reason: str | None = None
    claim: str | None = None
    output: JsonObject | None = None
    errors: Sequence[FieldError] = ()

    @property
    def is_approval_status(self) -> bool:
        return self.outcome in APPROVAL_STATUSES


class FakeEffects:
    def __init__(self) -> None:
        self.by_id: dict[str, Effect] = {}
        self.by_key: dict[str, Effect] = {}

    def add_proposal(self, proposal: JsonObject, result: FakeResult) -> Effect:
        """Store and return a new effect. `result` is an outcome, or the status `pending`."""
        effect = self._add_effect(proposal, proposal["deduplicationKey"])
        if result.is_approval_status:
            effect["approval"] = {
                "status": "pending",
                "proposalId": effect["id"],
                "effectId": None,
                "expiresAt": _format_time(timedelta(days=1)),
                "decidedAt": None,
                "decidedBy": None,
            }
            result = FakeResult("NOT_DISPATCHED", "approval-required", _APPROVAL_CLAIMS["pending"])
        self.add_result(effect, result)
        return effect

    def add_result(self, effect: Effect, result: FakeResult) -> None:
        earlier = effect["results"]
        added: EffectResult = {
            "id": str(uuid4()),
            "outcome": cast(Outcome, result.outcome),
            "reason": result.reason or _DEFAULT_REASONS.get(result.outcome),
            "claim": result.claim or _DEFAULT_CLAIMS.get(result.outcome, result.outcome),
            "kind": "durable" if earlier else "original",
            "relatedTo": earlier[0]["id"] if earlier else None,
            "verifier": None if result.outcome == "NOT_DISPATCHED" else "fake@1",
            "authority": None,
            "recordedAt": _format_time(),
        }
        earlier.append(added)
        effect["outcome"], effect["reason"] = added["outcome"], added["reason"]
        effect["claim"], effect["output"] = added["claim"], result.output
        if result.errors:
            effect["errors"] = list(result.errors)
        if result.reason in _BLOCKED_REASONS:
            effect["blockedBy"] = self._find_blocker_id(effect)

    def _find_blocker_id(self, blocked: Effect) -> str | None:
        """Return the id of the last other effect that was dispatched or is pending, if any."""
        for effect in reversed(self.by_id.values()):
            is_blocking = effect["outcome"] != "NOT_DISPATCHED" or _is_pending(effect)
            if is_blocking and effect is not blocked:
                return effect["id"]
        return None

    def resolve_approval(self, proposal: Effect, status: str, result: FakeResult | None) -> None:
        """End the pending approval of `proposal`. With a `result`, add the approved effect."""
        approval = proposal["approval"]
        assert approval is not None
        approval["status"], approval["decidedAt"] = cast(ApprovalStatus, status), _format_time()
        approval["decidedBy"] = "system" if status == "expired" else "staff"
        proposal["claim"] = _APPROVAL_CLAIMS[status]
        if result:
            effect = self._add_effect(dict(proposal), f"broker-approval:{proposal['id']}")
            effect["approval"], approval["effectId"] = approval, effect["id"]
            self.add_result(effect, result)

    def get_final_effect(self, proposal: Effect) -> Effect:
        """Return the effect that the approval of `proposal` made, or else `proposal`."""
        approval = proposal["approval"]
        return self.by_id[approval["effectId"]] if approval and approval["effectId"] else proposal

    def is_settled(self, effect: Effect) -> bool:
        return effect["outcome"] != "UNKNOWN" and not _is_pending(effect)

    def can_apply(self, effect: Effect, result: FakeResult) -> bool:
        """Return whether `result` can be the next state of `effect`."""
        if result.is_approval_status:
            return _is_pending(effect)
        return effect["outcome"] == "UNKNOWN"

    def _add_effect(self, proposal: JsonObject, key: str) -> Effect:
        effect: Effect = {
            "id": str(uuid4()),
            "outcome": "UNKNOWN",
            "reason": None,
            "claim": _DEFAULT_CLAIMS["UNKNOWN"],
            "action": proposal["action"],
            "subject": None,
            "deduplicationKey": key,
            "executionReferenceId": proposal.get("executionReferenceId"),
            "externalRefs": proposal.get("externalRefs", []),
            "onBehalfOf": proposal.get("onBehalfOf"),
            "follows": proposal.get("follows"),
            "submittedBy": {"organizationId": "fake", "clientId": "fake"},
            "submittedAt": _format_time(),
            "inFlight": False,
            "foundWithoutDispatch": False,
            "blockedBy": None,
            "released": False,
            "erased": False,
            "approval": None,
            "contradictions": [],
            "results": [],
            "output": None,
        }
        self.by_id[effect["id"]] = self.by_key[key] = effect
        return effect


def _is_pending(effect: Effect) -> bool:
    return effect["approval"] is not None and effect["approval"]["status"] == "pending"


def _format_time(offset: timedelta = timedelta()) -> str:
    return f"{datetime.now(UTC) + offset:%Y-%m-%dT%H:%M:%S.%fZ}"
