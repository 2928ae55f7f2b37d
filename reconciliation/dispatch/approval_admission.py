"""The parts of admission that concern approval. Each runs under the subject's lock."""

from datetime import datetime, timedelta
from typing import NamedTuple

from broker.core.models import ApiClient
from broker.core.problems import Problem
from reconciliation import hashes
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.dispatch.request_previews import EMPTY_PREVIEW, build_preview
from reconciliation.dispatch.subject_history import SubjectHistory
from reconciliation.models import Approval
from reconciliation.repository import NewEffect
from reconciliation.rules.admission import Refusal
from reconciliation.rules.enums import ApprovalStatus, Reason
from reconciliation.services import approvals


class ExpiredApproval(NamedTuple):
    """Admission wrote nothing, because the expiry of `proposal_id` must be recorded first."""

    proposal_id: str


class NewApproval(NamedTuple):
    approval: Approval
    preview: str


def make_outdated_error(cause: str) -> Problem:
    return Problem(
        "approval-outdated",
        f"{cause} This request sent nothing. Deny the proposal, so that it can be made again.",
    )


def build_approval(
    prepared: PreparedProposal, proposal: NewEffect, *, data_loss_id: str | None
) -> NewApproval:
    """Build the pending approval of `proposal`, which is the effect of `prepared`."""
    assert prepared.action
    assert prepared.action.spec.approval
    preview = _build_preview(prepared, effect_id=prepared.approved_effect_id)
    approval = Approval(
        effect_id=proposal.id,
        serial=proposal.serial,
        subject_key=str(proposal.subject_id),
        action=proposal.action,
        organization_id=proposal.organization_id,
        proposed_by=str(prepared.caller.actor),
        requested_at=proposal.submitted_at,
        expires_at=proposal.submitted_at + timedelta(seconds=prepared.action.spec.approval.expires),
        preview_digest=hashes.compute_preview_digest(preview),
        status=ApprovalStatus.PENDING,
        data_loss_id=data_loss_id,
    )
    return NewApproval(approval, preview)


def _build_preview(prepared: PreparedProposal, *, effect_id: str) -> str:
    assert prepared.action
    if prepared.provider_request is None:
        # It was sent before a data loss, so its precondition was not read.
        return EMPTY_PREVIEW
    return build_preview(prepared.action, prepared.provider_request.request, effect_id=effect_id)


def find_expired_approval(history: SubjectHistory, now: datetime) -> ExpiredApproval | None:
    for prior in history.effects:
        if prior.pending_until and prior.pending_until <= now:
            return ExpiredApproval(prior.id)
    return None


def check_grant(history: SubjectHistory) -> Refusal | None:
    """Return the refusal if the proposer of the approved `history.prepared` has lost its access.

    Raises `Problem` unless its approval is pending on this subject.
    """
    prepared, grant = history.prepared, history.prepared.grant
    assert grant
    if not any(prior.id == grant.proposal_id and prior.pending_until for prior in history.effects):
        approval = Approval.objects.get(effect_id=grant.proposal_id)
        if approval.is_pending:
            raise make_outdated_error("The actions file now gives the proposal another subject.")
        raise approvals.make_not_pending_error(approval)
    # A caller of the Python API may have no client.
    client = ApiClient.objects.filter(
        application__client_id=prepared.caller.client_id,
        organization_id=prepared.caller.organization_id,
    ).first()
    if client and (client.revoked_at or "effects:write" not in client.scopes):
        return Refusal(Reason.NOT_AUTHORIZED)
    return None


def require_previewed_request(prepared: PreparedProposal) -> None:
    """Raise `Problem` unless the approved `prepared` would send what its approver was shown."""
    assert prepared.grant
    preview = _build_preview(prepared, effect_id=prepared.id)
    if hashes.compute_preview_digest(preview) != prepared.grant.preview_digest:
        raise make_outdated_error(
            "The request would differ from the one that was proposed: the actions file, or the "
            "output of its precondition, has changed."
        )


def record_grant(prepared: PreparedProposal, effect: NewEffect) -> None:
    """Record the approval that made `effect`, in the transaction that inserts that effect.

    Raises `Problem` if `effect` would report a request as not sent that may have been.
    """
    grant = prepared.grant
    assert grant
    if grant.data_loss and effect.reason is Reason.NOT_AUTHORIZED:
        raise make_outdated_error(
            "Its proposer is no longer authorized, and it may have been sent before a restore or "
            "failover."
        )
    approvals.resolve_approval(
        approvals.lock_approval(grant.proposal_id),
        ApprovalStatus.APPROVED,
        actor=grant.approver,
        reason=grant.reason,
        approved_effect_id=prepared.id,
    )
