"""Request, approve and withdraw the erasure of a subject's personal details."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from uuid import UUID

from django.db import transaction

from broker.core import audit, export_log
from broker.core.actors import Actor
from broker.core.ids import generate_id
from broker.core.models import AuditReason
from broker.core.problems import Problem
from broker.core.two_person_rule import require_staff
from broker.retention.erasure_scope import SUBJECT, ErasureScope
from broker.retention.models import Erasure
from broker.retention.services.locking import lock_effects, lock_retention
from broker.retention.subjects import record_subject_text
from outcomes.models import ExecutionReference
from reconciliation import repository
from reconciliation.models import Effect
from reconciliation.services.controls import is_disposal_paused
from reconciliation.services.erasure import erase_details
from reconciliation.services.reasons import validate_reason

ERASE_AUDIT_ACTION = "effect.erase"
ERASE_REASONS_AUDIT_ACTIONS = {
    "reference": "reference.erase-reasons",
    "subject": "subject.erase-reasons",
}
"""By the type of the audit target whose reasons were erased."""


@transaction.atomic
def request_erasure(effect_id: object, *, actor: Actor, reason: str) -> Erasure:
    """Request the erasure of the subject of `effect_id`, or of that effect if it has no subject."""
    lock_retention()
    effect = repository.lock_effect(effect_id)
    return _create_request(ErasureScope.for_effect(effect), actor, reason)


@transaction.atomic
def request_subject_erasure(subject: str, *, actor: Actor, reason: str) -> Erasure:
    """Request the erasure of `subject`, given as text. It need not have an effect."""
    lock_retention()
    scope = ErasureScope.for_subject(subject)
    erasure = _create_request(scope, actor, reason)
    record_subject_text(subject, key=scope.target, actor=actor)
    return erasure


def _create_request(scope: ErasureScope, actor: Actor, reason: str) -> Erasure:
    require_staff(actor)
    reason = validate_reason(reason)
    _reject_if_blocked(scope)
    pending = Erasure.objects.filter(target=scope.target, approved_at=None, withdrawn_at=None)
    if earlier := pending.first():
        requester = earlier.proposed_by.removeprefix("staff:")
        detail = f"Its erasure is already waiting for approval: {requester} requested it."
        raise Problem("validation-failed", detail)
    erasure_id = generate_id()
    # The reason is likely to name the person, so its audit target is one that is erased.
    entry = audit.record_entry(
        actor,
        "erasure.request",
        scope.kind,
        scope.target,
        reason=reason,
        erasureId=erasure_id,
        proposalIds=[str(id) for id in [*scope.proposal_ids, *scope.held_proposal_ids]],
    )
    return Erasure.objects.create(
        id=erasure_id,
        kind=scope.kind,
        target=scope.target,
        proposed_by=str(actor),
        proposed_at=entry.at,
        proposal=entry,
    )


@transaction.atomic
def approve_erasure(erasure_id: object, *, actor: Actor, keep_ids: Collection[str] = ()) -> bool:
    """Approve and execute an erasure. Return False if it was already approved.

    `keep_ids` lists the unlinked proposals, and the audit entries of the shared reasons, that the
    approver found to concern another person. They are not erased.
    """
    erasure = _lock_erasure(erasure_id)
    erasure.validate_approver(actor)
    if erasure.approved_at:
        return False
    if is_disposal_paused():
        detail = "Disposal is paused, and erasure with it, until an administrator resumes it."
        raise Problem("action-paused", detail)
    scope = _lock_scope(erasure)
    _reject_if_blocked(scope)
    proposal_ids = [id for id in scope.proposal_ids if str(id) not in keep_ids]
    export_log.erase_filter_values(scope.iter_names(), actor=actor, erasureId=str(erasure.id))
    effect_count = _erase_effects([*scope.effect_ids, *proposal_ids], erasure, actor)
    scope.own_reasons.delete()
    shared_reasons = (row for row in scope.shared_reasons if str(row.entry_id) not in keep_ids)
    _erase_shared_reasons(shared_reasons, erasure, actor)
    entry = audit.record_entry(
        actor,
        "erasure.approve",
        erasure.kind,
        erasure.target,
        erasureId=str(erasure.id),
        effects=effect_count,
        keptIds=sorted(keep_ids),
    )
    Erasure.objects.filter(id=erasure.id).update(
        approved_by=str(actor), approved_at=entry.at, effects=effect_count
    )
    return True


def _lock_scope(erasure: Erasure) -> ErasureScope:
    """Lock the erasure's chains, subject and effects, in the lock order of every writer."""
    scope = ErasureScope.for_erasure(erasure)
    # The search for proposals may be slow, so it runs before the locks that partners wait for.
    proposal_ids = scope.proposal_ids
    chains = ExecutionReference.objects.filter(id__in=scope.effects.values("reference_id"))
    list(chains.order_by("id").select_for_update(no_key=True).values_list("id"))
    if scope.kind == SUBJECT:
        repository.lock_subject(scope.target)
    lock_effects([str(id) for id in [*scope.effect_ids, *proposal_ids]])
    return scope


def _erase_effects(effect_ids: list[UUID], erasure: Erasure, actor: Actor) -> int:
    """Erase the details of `effect_ids`, and return how many of them were not erased before."""
    unerased = Effect.objects.filter(id__in=effect_ids, erased_at=None)
    unerased_ids = list(unerased.values_list("id", flat=True))
    for effect_id in unerased_ids:
        audit.record_entry(
            actor, ERASE_AUDIT_ACTION, "effect", effect_id, erasureId=str(erasure.id)
        )
    erase_details(effect_ids)
    return len(unerased_ids)


def _erase_shared_reasons(reasons: Iterable[AuditReason], erasure: Erasure, actor: Actor) -> None:
    """The delete trigger and `verify_ledger` accept only the `entryIds` that are recorded here."""
    entry_ids_by_target = defaultdict(list)
    for reason in reasons:
        target = reason.entry.target_type, reason.entry.target_id
        entry_ids_by_target[target].append(reason.entry_id)
    for (target_type, target_id), entry_ids in entry_ids_by_target.items():
        audit.record_entry(
            actor,
            ERASE_REASONS_AUDIT_ACTIONS[target_type],
            target_type,
            target_id,
            erasureId=str(erasure.id),
            entryIds=list(map(str, entry_ids)),
        )
        AuditReason.objects.filter(entry__in=entry_ids).delete()


@transaction.atomic
def withdraw_erasure(erasure_id: object, *, actor: Actor, reason: str) -> bool:
    """Withdraw a pending erasure. Return False if it was already approved or withdrawn."""
    reason = validate_reason(reason)
    erasure = _lock_erasure(erasure_id)
    if not erasure.is_pending:
        return False
    entry = audit.record_entry(
        actor,
        "erasure.withdraw",
        erasure.kind,
        erasure.target,
        reason=reason,
        erasureId=str(erasure.id),
    )
    Erasure.objects.filter(id=erasure.id).update(withdrawn_by=str(actor), withdrawn_at=entry.at)
    return True


def _lock_erasure(erasure_id: object) -> Erasure:
    lock_retention()
    if erasure := Erasure.objects.filter(id=str(erasure_id)).first():
        return erasure
    raise Problem("not-found", "There is no such erasure.")


def _reject_if_blocked(scope: ErasureScope) -> None:
    if blockers := scope.get_blockers():
        raise Problem("validation-failed", " ".join(["This cannot be erased now.", *blockers]))
