"""Place and lift legal holds."""

from django.db import transaction
from django.db.models import Model, Q, QuerySet

from broker.core import audit
from broker.core.actors import Actor
from broker.core.ids import generate_id, parse_id
from broker.core.models import Organization, PartnerRelationship
from broker.core.problems import Problem, make_validation_error
from broker.retention import retention_scan, subjects
from broker.retention.models import DisposalItem, LegalHold, Review
from broker.retention.rules import ItemStatus, TargetType
from broker.retention.services.locking import lock_retention
from outcomes.models import ExecutionReference
from outcomes.services.redactions import check_staff_text
from reconciliation.models import Effect, Subject
from reconciliation.services import case_variants
from reconciliation.services.reasons import validate_reason

On = LegalHold.On

_TARGET_MODELS: dict[str, type[Model]] = {
    On.REFERENCE: ExecutionReference,
    On.SUBJECT: Subject,
    On.RELATIONSHIP: PartnerRelationship,
    On.ORGANIZATION: Organization,
}


@transaction.atomic
def place_hold(kind: str, target: object, *, actor: Actor, reason: str) -> LegalHold:
    """Place a hold of `kind` on `target`, an id or a subject's key. Holds may overlap."""
    lock_retention()
    key = parse_id(str(target)) if kind == On.REFERENCE else str(target)
    if key is None or not _TARGET_MODELS[kind]._default_manager.filter(pk=key).exists():
        raise make_validation_error(
            "/target", f"There is no such {kind}. It may have been disposed of."
        )
    return _create_hold(kind, key, actor, reason)


@transaction.atomic
def place_subject_hold(subject: str, *, actor: Actor, reason: str) -> LegalHold:
    """Hold `subject`, given as text. It need not have an effect yet.

    A hold on a folded key covers every case variant, also those of a later `case_sensitive`.
    """
    lock_retention()
    if subjects.is_case_sensitive(subject):
        subject_key = case_variants.reserve_subject_key(subject)
    else:
        subject_key = subjects.resolve_subject_key(subject)
    if (
        subjects.is_missing_separators(subject)
        and not Subject.objects.filter(key=subject_key).exists()
    ):
        raise make_validation_error(
            "/target",
            "No effect matches this, and it is not a whole subject, so a hold would cover nothing. "
            "Give the whole subject, such as subscription:sub-381.",
        )
    subjects.record_subject_text(subject, key=subject_key, actor=actor)
    return _create_hold(On.SUBJECT, subject_key, actor, reason)


def _check_redacted_text(kind: str, key: str, reason: str) -> None:
    """Raise `validation-failed` if the hold is on a chain, and `reason` quotes its hidden text."""
    if kind == On.REFERENCE:
        check_staff_text(key, reason)


def _create_hold(kind: str, key: str, actor: Actor, reason: str) -> LegalHold:
    reason = validate_reason(reason)
    _check_redacted_text(kind, key, reason)
    hold_id = generate_id()
    # The audit target is the held object, so that the reason is deleted with it.
    entry = audit.record_entry(actor, "hold.place", str(kind), key, reason=reason, holdId=hold_id)
    hold = LegalHold.objects.create(
        id=hold_id, kind=kind, target=key, placed_by=str(actor), placed_at=entry.at, placing=entry
    )
    _refresh_reviews(hold)
    return hold


@transaction.atomic
def lift_hold(hold_id: object, *, actor: Actor, reason: str) -> bool:
    """Lift a hold and resume the disposals it suspended. Return False if it was already lifted."""
    reason = validate_reason(reason)
    lock_retention()
    queryset = LegalHold.objects.filter(id=str(hold_id))
    if (hold := queryset.first()) is None:
        raise Problem("not-found", "There is no such hold.")
    if hold.lifted_at:
        return False
    _check_redacted_text(hold.kind, hold.target, reason)
    entry = audit.record_entry(
        actor, "hold.lift", hold.kind, hold.target, reason=reason, holdId=str(hold.id)
    )
    queryset.update(lifted_by=str(actor), lifted_at=entry.at, lifting=entry)
    # The job re-evaluates each item, and marks it HELD again if another hold covers it.
    DisposalItem.objects.filter(fate=ItemStatus.HELD).update(fate=ItemStatus.WAITING)
    _refresh_reviews(hold)
    return True


def _refresh_reviews(hold: LegalHold) -> None:
    retention_scan.refresh_reviews_or_schedule(_get_covered_reviews(hold))
    if hold.kind == On.SUBJECT:
        retention_scan.schedule_scan()  # No index finds the unlinked proposals that name it.


def _get_covered_reviews(hold: LegalHold) -> QuerySet[Review]:
    match hold.kind:
        case On.REFERENCE:
            covered = Q(id=hold.target)
        case On.SUBJECT:
            effects = Effect.objects.under_subject_key(hold.target).values_list(
                "reference_id", "id"
            )
            covered = Q(id__in={reference_id or id for reference_id, id in effects})
        case On.RELATIONSHIP:
            covered = Q(stage__in=Review.Stage.values, kind=TargetType.CHAIN, scope=hold.target)
        case _:
            covered = Q(organization_ids__contains=[hold.target])
    return Review.objects.filter(covered)
