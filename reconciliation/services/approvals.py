"""Requesting, denying, withdrawing and expiring approvals. Nothing here can dispatch.

`dispatch.approved_proposals` approves one. Every change holds the lock of the proposal's subject,
and commits with its audit entry and its event.
"""

from typing import Literal

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from broker.core import audit, db, events
from broker.core.actors import Actor, Caller
from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.problems import Problem
from broker.core.suspension import is_suspended
from broker.core.timestamps import format_time
from broker.core.two_person_rule import require_staff
from reconciliation import repository
from reconciliation.models import Approval, DataLoss, Effect, RequestPreview
from reconciliation.repository import AnyEffect, Row
from reconciliation.rules.enums import ApprovalStatus, Outcome, Reason
from reconciliation.services.reasons import Why, validate_reason

REQUESTED = "broker.effect.approval-requested.v1"
RESOLVED = "broker.effect.approval-resolved.v1"
AUDIT_ACTIONS = {
    ApprovalStatus.PENDING: "effect.request-approval",
    ApprovalStatus.APPROVED: "effect.approve",
    ApprovalStatus.DENIED: "effect.deny",
    ApprovalStatus.WITHDRAWN: "effect.withdraw",
    ApprovalStatus.EXPIRED: "effect.expire-approval",
}
EXPIRY_ACTOR = Actor("system", "approval-expiry")
MAX_EXPIRED_PER_ROUND = 100

# These names are part of every stored digest.
_DIGEST_COLUMNS = (
    *("effect_id", "serial", "subject_key", "action", "organization_id", "proposed_by"),
    *("requested_at", "expires_at", "preview_digest"),
)


class ApprovalDecision(Why):
    decision: Literal["approve", "deny"]


def insert_approval(approval: Approval, *, proposal: AnyEffect, preview: str) -> None:
    """Insert the pending `approval`, in the transaction that inserts `proposal`."""
    db.insert_rows([approval])
    db.insert_rows([RequestPreview(effect_id=proposal.id, document=preview)])
    proposer = Caller(proposal.organization_id, proposal.client_id).actor
    audit.record_entry(
        proposer,
        AUDIT_ACTIONS[ApprovalStatus.PENDING],
        "effect",
        proposal.id,
        **_describe_data_loss(approval),
    )
    data = build_requested_data(approval)
    events.emit_events(
        repository.build_effect_event(REQUESTED, proposal, at=approval.requested_at, **data)
    )


def build_requested_data(approval: Approval) -> Row:
    """Return the data of the `REQUESTED` event, whose digest covers the immutable columns."""
    columns = {name: getattr(approval, name) for name in _DIGEST_COLUMNS}
    digest = compute_sha256(to_canonical_json(columns))
    return {"expiresAt": format_time(approval.expires_at), "digest": digest}


def build_resolved_data(approval: Approval) -> Row:
    effect_id = approval.approved_effect_id
    return {"status": approval.status, "approvedEffectId": effect_id and str(effect_id)}


def _describe_data_loss(approval: Approval) -> dict[str, str]:
    return {"dataLossId": str(approval.data_loss_id)} if approval.data_loss_id else {}


def get_approval(effect_id: object, *, organization_id: str | None) -> Approval:
    """Return the approval of the proposal `effect_id`, with its `effect`. Takes no lock.

    Raises `Problem` if there is none, or if `organization_id` is given and does not own it.
    """
    effects = Effect.objects.select_related("approval", "details")
    effect = effects.filter(id=repository.parse_effect_id(effect_id)).first()
    if effect is None or organization_id not in (None, effect.organization_id):
        raise repository.make_not_found_error(effect_id, organization_id=organization_id)
    if not hasattr(effect, "approval"):
        raise _make_no_approval_error(effect)
    return effect.approval


def filter_released_effects(proposal: Effect) -> QuerySet[Effect]:
    """Return the released `UNKNOWN` effects that approving `proposal` may repeat, of any owner."""
    return Effect.objects.filter(
        subject_id=proposal.subject_id,
        action=proposal.action,
        outcome=Outcome.UNKNOWN,
        released_at__isnull=False,
    )


def _make_no_approval_error(effect: Effect) -> Problem:
    """Name the proposal that the caller may have meant, which was or may still be sent."""
    detail = "This effect is not a proposal that required approval."
    if source := Approval.objects.filter(approved_effect_id=effect.id).first():
        detail = f"This effect was made by approving the proposal {source.effect_id}."
    elif effect.reason == Reason.APPROVAL_PENDING and not effect.blocked_by_stranger:
        detail = f"This effect was blocked by the proposal {effect.blocked_by}. Use that id."
    return Problem(
        "approval-not-pending",
        f"{detail} This request changed nothing.",
        approvalStatus=source and source.status,
    )


def authorize_approver(effect_id: object, by: Actor | Caller) -> tuple[Approval, Actor]:
    """Return the approval of `effect_id` and the actor of `by`, who may approve or deny it.

    That is a staff member, whose role the portal checks, or a client with `effects:approve` of the
    proposer's organization, other than the proposer. Raises `Problem` otherwise.
    """
    if isinstance(by, Actor):
        require_staff(by)
        return get_approval(effect_id, organization_id=None), by
    if "effects:approve" not in by.scopes:
        raise Problem("insufficient-scope", "This needs the scope effects:approve.")
    approval = get_approval(effect_id, organization_id=by.organization_id)
    if str(by.actor) == approval.proposed_by:
        detail = "The client that made a proposal cannot approve or deny it. It can withdraw it."
        raise Problem("second-person-required", detail)
    return approval, by.actor


def deny_proposal(effect_id: object, *, by: Actor | Caller, reason: str) -> bool:
    """Deny the pending proposal `effect_id`. Return False if it was already denied."""
    reason = validate_reason(reason)
    approval, actor = authorize_approver(effect_id, by)
    return _resolve_or_raise(approval, ApprovalStatus.DENIED, actor, reason)


def withdraw_proposal(effect_id: object, *, by: Caller, reason: str) -> bool:
    """Withdraw the pending proposal `effect_id` of `by`. Return False if already withdrawn."""
    reason = validate_reason(reason)
    approval = get_approval(effect_id, organization_id=by.organization_id)
    if str(by.actor) != approval.proposed_by:
        detail = "Only the client that made a proposal can withdraw it. An approver can deny it."
        raise Problem("authority-not-accepted", detail)
    return _resolve_or_raise(approval, ApprovalStatus.WITHDRAWN, by.actor, reason)


def _resolve_or_raise(
    approval: Approval, status: ApprovalStatus, actor: Actor, reason: str
) -> bool:
    """Return whether `approval` changed to `status`. Raises `Problem` if it has another one."""
    with transaction.atomic():
        approval = _lock_and_expire(approval.effect_id)
        if approval.is_pending:
            resolve_approval(approval, status, actor=actor, reason=reason)
            return True
    # Outside the transaction, so that an expiry is committed before it is reported.
    if approval.status != status:
        raise make_not_pending_error(approval)
    return False


def make_not_pending_error(approval: Approval) -> Problem:
    detail = f"The approval is already {approval.status}. This request changed nothing."
    return Problem("approval-not-pending", detail, approvalStatus=approval.status)


def lock_approval(effect_id: object) -> Approval:
    """Lock the subject and the proposal `effect_id`, and return its current approval."""
    return repository.lock_effect(effect_id).approval


def _lock_and_expire(effect_id: object) -> Approval:
    approval = lock_approval(effect_id)
    if approval.is_pending and approval.expires_at <= db.get_database_time():
        resolve_approval(approval, ApprovalStatus.EXPIRED, actor=EXPIRY_ACTOR)
    return approval


@transaction.atomic
def expire_if_due(effect_id: object) -> Approval:
    """Record the expiry of the approval of `effect_id` if it is due, and return that approval."""
    return _lock_and_expire(effect_id)


def expire_due_approvals() -> bool:
    """Expire the approvals that are past `expires_at`. Return whether more may be due.

    Readers see only the stored status: by the clock alone, they could report an expiry while an
    approval that came just in time is committing.
    """
    due = Approval.objects.pending().filter(expires_at__lte=Now()).order_by("expires_at")
    effect_ids = list(due.values_list("effect_id", flat=True)[:MAX_EXPIRED_PER_ROUND])
    if not effect_ids or is_suspended():
        return False
    for effect_id in effect_ids:
        expire_if_due(effect_id)
    return len(effect_ids) == MAX_EXPIRED_PER_ROUND


def find_data_loss(approval: Approval) -> DataLoss | None:
    """Return the last loss before which `approval` may already have been approved and sent."""
    later = DataLoss.objects.filter(detected_at__gte=approval.requested_at)
    if approval.data_loss_id:
        later |= DataLoss.objects.filter(id=approval.data_loss_id)
    return later.order_by("detected_at").last()


def resolve_approval(
    approval: Approval,
    status: ApprovalStatus,
    *,
    actor: Actor,
    reason: str = "",
    approved_effect_id: str | None = None,
) -> None:
    """Change the pending `approval`, from `lock_approval`, to `status`."""
    changed = ["status", "decided_by", "decided_at", "entry", "approved_effect_id"]
    if approval.data_loss_id is None and (loss := find_data_loss(approval)):
        approval.data_loss_id = loss.id
        changed.append("data_loss_id")
    details = _describe_data_loss(approval)
    if approved_effect_id:
        details["approvedEffectId"] = approved_effect_id
    entry = audit.record_entry(
        actor, AUDIT_ACTIONS[status], "effect", approval.effect_id, reason=reason, **details
    )
    approval.status, approval.approved_effect_id = status, approved_effect_id
    approval.decided_by, approval.decided_at, approval.entry = str(actor), entry.at, entry
    approval.save(update_fields=changed)
    data = build_resolved_data(approval)
    events.emit_events(
        repository.build_effect_event(RESOLVED, approval.effect, at=entry.at, **data)
    )
