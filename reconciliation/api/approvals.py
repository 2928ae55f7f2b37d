"""The endpoints that approve, deny and withdraw a proposal."""

import orjson
from django.http import HttpResponse
from rest_framework.request import Request

from broker.api.filters import parse_query
from broker.api.responses import build_json_response
from broker.api.views import PartnerView
from broker.core.schemas import validate_schema
from reconciliation import serialization
from reconciliation.api.views import build_effect_response
from reconciliation.dispatch.approved_proposals import approve_proposal
from reconciliation.dispatch.attempt import schedule_attempt_rechecks
from reconciliation.models import Approval
from reconciliation.services import approvals
from reconciliation.services.reasons import Why

# A client with only `effects:approve` cannot read the proposal itself.
_PROPOSAL_FIELDS = ("action", "subject", "onBehalfOf", "externalRefs", "follows")


def _find_released_effect_id(approval: Approval) -> str | None:
    """Return the organization's latest released effect that the pending `approval` may repeat."""
    if not approval.is_pending:
        return None
    released = approvals.filter_released_effects(approval.effect)
    own = released.filter(organization_id=approval.organization_id).order_by("turn").last()
    return str(own.id) if own else None


class ApprovalView(PartnerView):
    scopes = {"GET": "effects:approve", "POST": "effects:approve"}

    def get(self, request: Request, effect_id: str) -> HttpResponse:
        parse_query(request, allowed=set())
        approval = approvals.get_approval(effect_id, organization_id=self.caller.organization_id)
        details = getattr(approval.effect, "details", None)
        proposal = serialization.get_effect_json(effect_id)
        return build_json_response(
            proposal["approval"]
            | {name: proposal[name] for name in _PROPOSAL_FIELDS}
            | {"input": details and orjson.loads(details.input)}
            | {"releasedEffectId": _find_released_effect_id(approval)}
        )

    def post(self, request: Request, effect_id: str) -> HttpResponse:
        body = validate_schema(approvals.ApprovalDecision, request.data)
        if body.decision == "deny":
            is_new = approvals.deny_proposal(effect_id, by=self.caller, reason=body.reason)
            proposal = serialization.get_effect_json(effect_id)
            return build_effect_response(proposal, replayed=not is_new)
        attempt = approve_proposal(effect_id, by=self.caller, reason=body.reason)
        schedule_attempt_rechecks(attempt)
        return build_effect_response(attempt.effect, replayed=attempt.replayed)


class WithdrawalCreateView(PartnerView):
    scopes = {"POST": "effects:write"}

    def post(self, request: Request, effect_id: str) -> HttpResponse:
        reason = validate_schema(Why, request.data).reason
        is_new = approvals.withdraw_proposal(effect_id, by=self.caller, reason=reason)
        return build_effect_response(serialization.get_effect_json(effect_id), replayed=not is_new)
