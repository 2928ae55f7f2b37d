"""Propose, approve and withdraw disposals, and execute approved ones in batches."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import batched, chain

from django.db import IntegrityError, transaction
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from broker.core import audit, db, export_log
from broker.core.actors import Actor
from broker.core.ids import generate_id
from broker.core.models import AuditEntry, AuditReason
from broker.core.problems import Problem
from broker.core.two_person_rule import require_staff
from broker.retention import retention_scan
from broker.retention.certificates import JOB_ACTOR, create_certificates
from broker.retention.filterable_names import iter_chain_names, iter_effect_names
from broker.retention.models import Disposal, DisposalItem, Review
from broker.retention.models.disposals import OPEN
from broker.retention.retention_status import CHUNK_SIZE, get_retention_statuses
from broker.retention.rules import ItemStatus, RetentionStatus, TargetType, get_item_status
from broker.retention.services.locking import lock_effects, lock_retention
from outcomes.models import ExecutionReference
from outcomes.services.disposal import delete_chains
from reconciliation.models import Effect, Subject
from reconciliation.services.controls import is_disposal_paused
from reconciliation.services.erasure import delete_effects
from reconciliation.services.reasons import validate_reason

logger = logging.getLogger(__name__)

MAX_ITEMS = 50_000
# Placing a hold waits for at most one batch, so batches are small. A larger chain is its own batch.
BATCH_ITEMS = 50
BATCH_ROWS = 1000

_UNPROPOSED_IDS_SQL = """
    SELECT candidate::text FROM unnest(%s::uuid[]) candidate
    WHERE NOT EXISTS (
        SELECT FROM disposal_item WHERE target_id = candidate AND fate IN ('waiting', 'held')
    ) AND NOT EXISTS (SELECT FROM disposal_certificate WHERE target_id = candidate)
"""
_INSERT_ITEMS_SQL = """
    INSERT INTO disposal_item (disposal_id, target_id, kind, extent)
    SELECT %s::uuid, * FROM json_to_recordset(%s) AS (id uuid, kind text, extent text)
"""


def propose_disposal(ids: Iterable[object], *, actor: Actor, reason: str) -> Disposal:
    """Create a pending disposal of `ids`: references, and effects that have no reference.

    Targets that are ineligible or already proposed are omitted. Raise `Problem` if none remains,
    or if there are more than `MAX_ITEMS`.
    """
    require_staff(actor)
    reason = validate_reason(reason)
    target_ids = sorted({str(id) for id in ids})
    if len(target_ids) > MAX_ITEMS:
        raise Problem("payload-too-large", f"Propose at most {MAX_ITEMS:,} at a time.")
    # Evaluated outside the lock, so as not to delay a hold. The job re-evaluates under the lock.
    eligible = {
        id: {"id": id, "kind": status.kind, "extent": status.extent}
        for chunk in batched(target_ids, CHUNK_SIZE, strict=False)
        for id, status in get_retention_statuses(chunk).items()
        if status.is_eligible
    }
    with transaction.atomic():
        lock_retention()
        rows = db.execute_sql(_UNPROPOSED_IDS_SQL, [db.format_uuid_array(list(eligible))])
        return _create_disposal([eligible[id] for (id,) in rows], actor, reason)


def _create_disposal(items: list[dict[str, str]], actor: Actor, reason: str) -> Disposal:
    if not items:
        detail = "Nothing was proposed: what you chose is not due, is blocked, or is proposed."
        raise Problem("validation-failed", detail)
    id = generate_id()
    target = (items[0]["kind"], items[0]["id"]) if len(items) == 1 else ("disposal", id)
    entry = audit.record_entry(
        actor, "disposal.propose", *target, reason=reason, disposalId=id, items=len(items)
    )
    disposal = Disposal.objects.create(
        id=id, proposed_by=str(actor), proposed_at=entry.at, proposal=entry, total=len(items)
    )
    db.execute_sql(_INSERT_ITEMS_SQL, [id, db.to_json_parameter(items)])
    _move_reviews(disposal, Review.Stage.DUE, Review.Stage.PROPOSED)
    return disposal


@transaction.atomic
def approve_disposal(disposal_id: object, *, actor: Actor, reason: str) -> bool:
    """Approve a disposal for the job to execute. Return False if it was already approved."""
    reason = validate_reason(reason)
    disposal = _lock_disposal(disposal_id)
    disposal.validate_approver(actor)
    if disposal.approved_at:
        return False
    entry = _record_audit_entry(disposal, "disposal.approve", actor, reason)
    Disposal.objects.filter(id=disposal.id).update(approved_by=str(actor), approved_at=entry.at)
    return True


@transaction.atomic
def withdraw_disposal(disposal_id: object, *, actor: Actor, reason: str) -> bool:
    """Keep the items that are not yet deleted. Return False if the disposal had already finished.

    Unlike approval, this needs no second person.
    """
    reason = validate_reason(reason)
    disposal = _lock_disposal(disposal_id)
    if disposal.finished_at:
        return False
    entry = _record_audit_entry(disposal, "disposal.withdraw", actor, reason)
    _move_reviews(disposal, Review.Stage.PROPOSED, Review.Stage.DUE)
    disposal.items.filter(OPEN).update(fate=ItemStatus.WITHDRAWN)
    Disposal.objects.filter(id=disposal.id).update(
        withdrawn_by=str(actor), withdrawn_at=entry.at, finished_at=entry.at
    )
    return True


def _lock_disposal(disposal_id: object) -> Disposal:
    lock_retention()
    if disposal := Disposal.objects.select_related("proposal").filter(id=str(disposal_id)).first():
        return disposal
    raise Problem("not-found", "There is no such disposal.")


def _record_audit_entry(disposal: Disposal, action: str, actor: Actor, reason: str) -> AuditEntry:
    """Use the proposal's audit target, so that a single item's reasons are deleted with it."""
    proposal = disposal.proposal
    return audit.record_entry(
        actor,
        action,
        proposal.target_type,
        proposal.target_id,
        reason=reason,
        disposalId=str(disposal.id),
    )


def _move_reviews(disposal: Disposal, before: Review.Stage, after: Review.Stage) -> None:
    items = DisposalItem.objects.filter(OPEN, disposal=disposal).values("target_id")
    Review.objects.filter(db.build_id_in_filter(items), stage=before).update(stage=after)


def dispose_of_approved() -> None:
    """Run batches until none remains. The job calls `dispose_of_batch`, so that it can stop."""
    while dispose_of_batch():
        pass


def dispose_of_batch() -> bool:
    """Process one batch in one transaction. Return False if none waits or disposal is paused."""
    waiting = DisposalItem.objects.filter(disposal=OuterRef("id"), fate=ItemStatus.WAITING)
    approved = Disposal.objects.filter(finished_at=None, approved_at__isnull=False)
    disposal = approved.filter(Exists(waiting)).order_by("id").first()
    if disposal is None:
        return False
    with transaction.atomic():
        lock_retention()
        if is_disposal_paused():
            return False
        items = _select_batch(disposal)
        _process_or_fail_items(disposal, items)
        retention_scan.refresh_reviews([item.target_id for item in items])
        if not disposal.items.filter(OPEN).exists():
            approved.filter(id=disposal.id).update(finished_at=Now())
            retention_scan.schedule_scan()
    return True


def _select_batch(disposal: Disposal) -> list[DisposalItem]:
    items: list[DisposalItem] = []
    row_count = 0
    for item in disposal.items.filter(fate=ItemStatus.WAITING).order_by("target_id")[:BATCH_ITEMS]:
        row_count += sum(map(int, item.extent.split("/")))
        if items and row_count > BATCH_ROWS:
            break
        items.append(item)
    return items


def _process_or_fail_items(disposal: Disposal, items: Sequence[DisposalItem]) -> None:
    """On an `IntegrityError`, retry `items` one by one, and mark only the failing ones FAILED."""
    try:
        with transaction.atomic():
            _process_items(disposal, items)
            transaction.get_connection().check_constraints()
    except IntegrityError:
        if len(items) > 1:
            for item in items:
                _process_or_fail_items(disposal, [item])
        else:
            logger.exception("A constraint rejected the disposal of %s", items[0].target_id)
            disposal.items.filter(id=items[0].id).update(fate=ItemStatus.FAILED)


def _process_items(disposal: Disposal, items: Sequence[DisposalItem]) -> None:
    ids = [str(item.target_id) for item in items]
    # FOR UPDATE, since a new effect takes only FOR KEY SHARE on its reference.
    chains = ExecutionReference.objects.filter(id__in=ids).order_by("id")
    list(chains.select_for_update().values_list("id"))
    effects = Effect.objects.filter(Q(id__in=ids) | Q(reference__in=ids))
    lock_effects([str(id) for id in effects.values_list("id", flat=True)])
    statuses = get_retention_statuses(ids)
    ids_by_status = defaultdict(list)
    for id, item in zip(ids, items, strict=True):
        ids_by_status[get_item_status(statuses.get(id), proposed_extent=item.extent)].append(id)
    if disposable := [statuses[id] for id in ids_by_status[ItemStatus.DISPOSED]]:
        _certify_and_delete(disposal, disposable)
    for item_status, target_ids in ids_by_status.items():
        disposal.items.filter(target_id__in=target_ids).update(fate=item_status)


def _certify_and_delete(disposal: Disposal, statuses: list[RetentionStatus]) -> None:
    effect_ids = [id for row in create_certificates(disposal, statuses) for id in row.effect_ids]
    subject_keys = set(
        Effect.objects.filter(id__in=effect_ids).values_list("subject_id", flat=True)
    )
    chain_ids = [status.id for status in statuses if status.kind == TargetType.CHAIN]
    names = chain(iter_chain_names(chain_ids), iter_effect_names(effect_ids))
    export_log.erase_filter_values(names, actor=JOB_ACTOR, disposalId=str(disposal.id))
    delete_effects(effect_ids)
    delete_chains(chain_ids)
    _delete_unused_subject_reasons(subject_keys)


def _delete_unused_subject_reasons(subject_keys: Collection[str | None]) -> None:
    """Delete the reasons on `subject_keys`, and on their folded keys, that have no effect left."""
    has_effects = Exists(Effect.objects.filter(subject=OuterRef("key")))
    unused = Subject.objects.filter(key__in=subject_keys).exclude(has_effects)
    folded_keys_by_key = dict(unused.values_list("key", "folded_key"))
    folded_keys = set(filter(None, folded_keys_by_key.values()))
    used_variants = Subject.objects.filter(has_effects, folded_key__in=folded_keys)
    folded_keys -= set(used_variants.values_list("folded_key", flat=True))
    keys = [*folded_keys_by_key, *folded_keys]
    AuditReason.objects.filter(entry__target_type="subject", entry__target_id__in=keys).delete()
