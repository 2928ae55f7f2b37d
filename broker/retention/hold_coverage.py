"""Queries between holds and their targets, in both directions.

A query that starts from a hold selects candidates by index, and the SQL function `broker_holds_on`
then accepts or rejects each one. Both directions add the refused proposals that name a held subject
without being linked to it, which SQL cannot compute.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.db.models import Func, IntegerField, Model, OuterRef, Q, QuerySet, UUIDField, Value
from django.db.models.functions import Cast
from django.db.models.lookups import IsNull

from broker.core import db
from broker.retention import subjects
from broker.retention.models import LegalHold
from outcomes.models import ExecutionReference
from reconciliation.models import Effect

On = LegalHold.On

_HOLD_IDS_SQL = "SELECT id::text, broker_holds_on(id)::text[] FROM unnest(%s::uuid[]) target (id)"


def get_hold_ids_by_target(target_ids: Iterable[object]) -> dict[str, list[str]]:
    """Return the ids of the holds in force on each of `target_ids`: references or effects."""
    ids = [str(id) for id in target_ids]
    rows = db.execute_sql(_HOLD_IDS_SQL, [db.format_uuid_array(ids)]) if ids else []
    unlinked = find_unlinked_hold_ids(ids)
    return {id: sorted({*hold_ids, *unlinked.get(id, ())}) for id, hold_ids in rows}


def find_unlinked_hold_ids(target_ids: list[str]) -> dict[str, set[str]]:
    """Map `target_ids` to the holds on subjects that their proposals with no subject name.

    A target is a reference or an effect. One that has no such hold is omitted.
    """
    if not target_ids or not LegalHold.objects.filter(kind=On.SUBJECT, lifted_at=None).exists():
        return {}
    unlinked = Effect.objects.filter(Q(id__in=target_ids) | Q(reference__in=target_ids))
    reference_ids = dict(unlinked.filter(subject=None).values_list("id", "reference_id"))
    hold_ids_by_target: dict[str, set[str]] = defaultdict(set)
    for effect_id, hold_ids in subjects.find_holds_on_named_subjects(list(reference_ids)).items():
        for target_id in filter(None, (effect_id, reference_ids[effect_id])):
            hold_ids_by_target[str(target_id)].update(hold_ids)
    return hold_ids_by_target


def _find_unlinked_target_ids(hold_id: object) -> list[UUID]:
    """Return the references and effects that `find_unlinked_hold_ids` maps to `hold_id`.

    For a hold on a subject, this scans the effects that have no subject, as an erasure does.
    """
    holds = LegalHold.objects.filter(id=str(hold_id), kind=On.SUBJECT, lifted_at=None)
    subject = holds.values_list(subjects.build_subject_text(OuterRef("target")), flat=True).first()
    if not subject or not Effect.objects.filter(subject=None).exists():
        return []
    proposals = subjects.find_unlinked_proposals(subjects.get_value_sets(subject), variant=None)
    rows = Effect.objects.filter(id__in=proposals.naming_ids).values_list("id", "reference_id")
    return [id for row in rows for id in row if id]


def group_targets_by_hold(hold_ids_by_target: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """Invert `hold_ids_by_target`. A target that has no hold is omitted."""
    target_ids_by_hold = defaultdict(list)
    for target_id, hold_ids in hold_ids_by_target.items():
        for hold_id in hold_ids:
            target_ids_by_hold[hold_id].append(target_id)
    return dict(target_ids_by_hold)


def filter_covered[M: Model](
    rows: QuerySet[M], field_name: str, hold_id: object, *candidate_filters: Q | Func
) -> QuerySet[M]:
    """Return the `rows` whose target, the id in `field_name`, is covered by the hold `hold_id`.

    `candidate_filters` limit the rows for which `broker_holds_on` is evaluated.
    """
    hold_ids = Func(field_name, function="broker_holds_on", output_field=ArrayField(UUIDField()))
    # The planner expects `= ANY` to reject most rows, and would then prefer a sort to an index.
    position = Func(
        hold_ids,
        Cast(Value(str(hold_id)), UUIDField()),
        function="array_position",
        output_field=IntegerField(),
    )
    is_unlinked = Q((f"{field_name}__in", _find_unlinked_target_ids(hold_id)))
    return rows.filter(Q(*candidate_filters, IsNull(position, False)) | is_unlinked)


def filter_chains_by_hold(
    chains: QuerySet[ExecutionReference], hold: LegalHold
) -> QuerySet[ExecutionReference]:
    """Return those of `chains` that `hold` covers. A lifted hold covers none."""
    if hold.lifted_at:
        return chains.none()
    match hold.kind:
        case On.REFERENCE:
            is_candidate = Q(id=hold.target)
        case On.SUBJECT:
            effects = Effect.objects.under_subject_key(hold.target)
            is_candidate = Q(db.build_id_in_filter(effects.values("reference_id")))
        case On.RELATIONSHIP:
            is_candidate = Q(relationship=hold.target)
        case _:
            # Admission links an effect only to a chain in which its organization takes part.
            is_candidate = Q(participant_ids__contains=[hold.target])
    return filter_covered(chains, "id", hold.id, is_candidate)


def filter_effects_by_hold(effects: QuerySet[Effect], hold: LegalHold) -> QuerySet[Effect]:
    """Return those of `effects` that have no reference, and that `hold` covers."""
    if hold.lifted_at or hold.kind not in (On.SUBJECT, On.ORGANIZATION):
        return effects.none()
    is_candidate = (
        db.build_id_in_filter(Effect.objects.under_subject_key(hold.target).values("id"))
        if hold.kind == On.SUBJECT
        else Q(organization_id=hold.target)
    )
    return filter_covered(effects.filter(reference=None), "id", hold.id, is_candidate)
