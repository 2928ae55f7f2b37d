"""Approving a proposal: one new effect with the same input, which commits with the decision."""

from dataclasses import replace

import orjson

from broker.core.actors import Actor, Caller
from broker.core.problems import Problem
from broker.core.suspension import raise_if_suspended
from reconciliation import hashes, registry, serialization
from reconciliation.dispatch.approval_admission import make_outdated_error
from reconciliation.dispatch.attempt import (
    Attempt,
    execute_prepared,
    replay_attempt,
    require_autocommit,
)
from reconciliation.dispatch.proposals import (
    ApprovalGrant,
    PreparedProposal,
    Proposal,
    prepare_proposal,
)
from reconciliation.models import Approval, Effect
from reconciliation.rules.enums import ApprovalStatus, Reason
from reconciliation.services import approvals
from reconciliation.services.reasons import validate_reason


def approve_proposal(effect_id: object, *, by: Actor | Caller, reason: str) -> Attempt:
    """Approve the pending proposal `effect_id`, and return the attempt of the new effect.

    Every check of admission runs again, so that effect may be `NOT_DISPATCHED`. If the proposal is
    already approved, the attempt is a replay. After a `Problem` or a database error, call again.
    """
    require_autocommit("approve")
    reason = validate_reason(reason)
    approval, approver = approvals.authorize_approver(effect_id, by)
    if approval.status == ApprovalStatus.APPROVED:
        return replay_attempt(str(approval.approved_effect_id))
    if not approval.is_pending:
        raise approvals.make_not_pending_error(approval)
    raise_if_suspended()
    attempt = execute_prepared(_prepare_approved(approval, approver, reason))
    return replace(attempt, effect=serialization.get_effect_json(attempt.id))


def _prepare_approved(approval: Approval, approver: Actor, reason: str) -> PreparedProposal:
    """Prepare the new effect as the proposer's. Raises `Problem` if its action now refuses it."""
    held = approval.effect
    caller = Caller(held.organization_id, held.client_id)
    prepared = prepare_proposal(caller, _rebuild_proposal(held), registry.get_catalog())
    if prepared.request_digest != held.request_digest:
        raise Problem("recovery-record-invalid", "The proposal was edited. Verify the ledger.")
    if prepared.refusal and prepared.refusal.reason is not Reason.NOT_AUTHORIZED:
        raise make_outdated_error(
            f"The actions file has changed, and now refuses it as {prepared.refusal.reason}."
        )
    prepared.needs_approval = False
    prepared.grant = ApprovalGrant(
        str(held.id), approver, reason, approval.preview_digest, approvals.find_data_loss(approval)
    )
    return prepared


def _rebuild_proposal(held: Effect) -> Proposal:
    """Return the proposal that was recorded as `held`, under the key of its approved effect."""
    details = held.details
    return Proposal.model_validate(
        {
            "action": held.action,
            "input": orjson.loads(details.input),
            "deduplicationKey": hashes.derive_approved_key(str(held.id)),
            "executionReferenceId": held.reference_id and str(held.reference_id),
            "onBehalfOf": details.on_behalf_of,
            "follows": held.follows and str(held.follows),
            "externalRefs": orjson.loads(details.external_refs or "null"),
        }
    )
