"""Verification of approvals against their events and audit entries, for `verify_ledger`."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from django.db.models import Q

from broker.core.models import AuditEntry
from reconciliation import hashes
from reconciliation.models import Approval, DisposedEffect, Effect
from reconciliation.rules.enums import ApprovalStatus, Reason
from reconciliation.services import approvals


def check_approval(effect: Effect, events: Mapping[str, list[dict[str, Any]]]) -> Iterator[str]:
    """Yield each violation in the approval of `effect`. `events` has its events' data, by type."""
    approval: Approval | None = getattr(effect, "approval", None)
    if (approval is not None) != (effect.reason == Reason.APPROVAL_REQUIRED):
        yield "An approval was inserted or removed."
    if approval is None:
        return
    id_data = {"effectId": str(effect.id)}
    resolved = [] if approval.is_pending else [id_data | approvals.build_resolved_data(approval)]
    if (
        events[approvals.REQUESTED] != [id_data | approvals.build_requested_data(approval)]
        or events[approvals.RESOLVED] != resolved
    ):
        yield "Its approval was edited: it does not match its events."
    elif not _is_audited(approval):
        yield "Its approval was edited: it does not match its audit entry."
    if not hasattr(effect, "preview"):
        if effect.erased_at is None:
            yield "The request that its approver is shown was removed without an erasure."
    elif hashes.compute_preview_digest(effect.preview.document) != approval.preview_digest:
        yield "The request that its approver is shown was edited."
    if (effect_id := approval.approved_effect_id) and not (
        Effect.objects.filter(id=effect_id, input_digest=effect.input_digest).exists()
        or DisposedEffect.objects.filter(id=effect_id).exists()
    ):
        yield "The effect that its approval made was removed, or has another input."


def _is_audited(approval: Approval) -> bool:
    entries = AuditEntry.objects.filter(
        target_id=str(approval.effect_id),
        action=approvals.AUDIT_ACTIONS[ApprovalStatus(approval.status)],
    )
    if not approval.is_pending:
        entries = entries.filter(
            Q(id=approval.entry_id, actor=approval.decided_by, at=approval.decided_at)
        )
    loss_id = approval.data_loss_id and str(approval.data_loss_id)
    return any(orjson.loads(entry.details).get("dataLossId") == loss_id for entry in entries)
