"""The rows that make up the history of a chain, a record or an effect, merged in time order.

Every row has a UUIDv7 key, so the keys order rows of different tables.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple
from uuid import NIL, UUID

from django.db.models import Q, QuerySet

from broker.core import export_log
from broker.core.models import AuditEntry
from broker.retention.models import DisposalItem, LegalHold
from broker.retention.subjects import SUBJECT_NAME_AUDIT_ACTION, find_holds_on_named_subjects
from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation.models import Approval, Effect, Result

type HistoryTarget = ExecutionReference | ExecutionOutcome | Effect
type HistoryRow = AuditEntry | ExecutionReference | ExecutionOutcome | Effect | Result


class Category(StrEnum):
    VIEWS = "views"
    EXPORTS = "exports"
    CHANGES = "changes"


_IS_VIEW = Q(action__regex=r"[.-](view|reveal)")
_IS_EXPORT = Q(action__endswith=".exported")
_AUDIT_CONDITIONS = {
    None: Q(),
    Category.VIEWS: _IS_VIEW,
    Category.EXPORTS: _IS_EXPORT,
    Category.CHANGES: ~_IS_VIEW & ~_IS_EXPORT,
}


class _Source(NamedTuple):
    rows: QuerySet[Any]
    key: str = "id"


class KeyedRow(NamedTuple):
    key: UUID
    row: HistoryRow


@dataclass(frozen=True)
class History:
    sources: Sequence[_Source]

    @classmethod
    def for_target(cls, target: HistoryTarget, category: Category | None = None) -> History:
        if isinstance(target, Effect):
            conditions, writes = _describe_effect(target)
        elif isinstance(target, ExecutionOutcome):
            conditions, writes = _describe_record(target)
        else:
            conditions, writes = _describe_chain(target)
        entries = AuditEntry.objects.filter(_AUDIT_CONDITIONS[category]).select_related("reason")
        # A query for each condition reads one index range in order. An OR of them would sort.
        sources = [_Source(entries.filter(condition)) for condition in conditions]
        return cls([*sources, *(writes if category in (None, Category.CHANGES) else ())])

    def read_rows(
        self, bounds: Sequence[tuple[str, object]], count: int, *, is_ascending: bool = False
    ) -> list[KeyedRow]:
        """Return the newest `count` rows, or the oldest, within each (lookup, key) bound."""
        rows_by_key: dict[UUID, HistoryRow] = {}
        for rows, key in self.sources:
            within = rows.filter(*(Q((f"{key}__{lookup}", bound)) for lookup, bound in bounds))
            ordered = within.order_by(key if is_ascending else f"-{key}")
            rows_by_key |= {getattr(row, key): row for row in ordered[:count]}
        keys = sorted(rows_by_key, reverse=not is_ascending)[:count]
        return [KeyedRow(key, rows_by_key[key]) for key in keys]


type _Description = tuple[list[Q], list[_Source]]
"""Conditions on the audit log, and the sources of partners' writes."""


def _describe_chain(chain: ExecutionReference) -> _Description:
    conditions = [Q(target_id=str(chain.id)), _build_indirect_condition(chain, chain)]
    return conditions, [
        _Source(ExecutionReference.objects.filter(id=chain.id)),
        _Source(_get_records().filter(reference=chain)),
        _Source(Effect.objects.filter(reference=chain), "serial"),
    ]


def _describe_record(record: ExecutionOutcome) -> _Description:
    """A chain's page and bundle show its records, so its entries since `record` are included."""
    is_about_record = Q(details__contains=str(record.id)) | ~Q(details__contains='"outcomeId"')
    conditions = [
        Q(is_about_record, target_id=str(record.reference_id), id__gt=record.id),
        _build_indirect_condition(record, record.reference),
    ]
    successor_ids = (
        [record.superseded_by_id] if record.took_head and record.superseded_by_id else []
    )
    return conditions, [_Source(_get_records().filter(id__in=[record.id, *successor_ids]))]


def _describe_effect(effect: Effect) -> _Description:
    """The pages of its subject and of its chain show an effect, so their views are included."""
    conditions = [Q(target_id=str(effect.id)), _build_indirect_condition(effect, effect.reference)]
    if effect.subject_id:
        is_event = ~Q(action=SUBJECT_NAME_AUDIT_ACTION)
        conditions.append(Q(is_event, target_id=effect.subject_id, id__gt=effect.serial))
    if effect.reference_id:
        is_shared = Q(action="reference.view") | Q(action__startswith="disposal.")
        conditions.append(Q(is_shared, target_id=str(effect.reference_id), id__gt=effect.serial))
    return conditions, [
        _Source(Effect.objects.filter(id=effect.id), "serial"),
        _Source(Result.objects.filter(effect=effect)),
    ]


def _get_records() -> QuerySet[ExecutionOutcome]:
    return ExecutionOutcome.objects.defer("document", "search_terms")


def _build_indirect_condition(target: HistoryTarget, chain: ExecutionReference | None) -> Q:
    """Match the entries that concern `target` under another audit target."""
    unit = chain or target
    effects = Effect.objects.filter(**{"reference" if chain else "id": unit.id})
    owners = set(effects.values_list("organization_id", "subject_id", "subject__folded_key"))
    holds = _find_holds(chain, owners)
    if any(subject_key is None for _, subject_key, _ in owners):
        holds |= _find_unlinked_holds(effects)
    holds = holds.exclude(lifted_at__lt=_get_creation_time(target))
    ids = [id for pair in holds.values_list("placing", "lifting") for id in pair if id]
    ids += export_log.find_export_ids(target.id)
    disposal_ids = DisposalItem.objects.filter(target_id=unit.id).values_list("disposal", flat=True)
    related = Q(target_id__in=[str(id) for id in disposal_ids])
    if isinstance(target, Effect):
        ids += Approval.objects.filter(approved_effect_id=target.id).values_list("entry", flat=True)
    else:
        subject_keys = [key for _, key, _ in owners if key]
        related |= Q(target_id__in=subject_keys, action__startswith="erasure.")
    ids += AuditEntry.objects.filter(related).values_list("id", flat=True)
    # `NIL` keeps the query count constant: Django skips a query with an empty list.
    return Q(id__in=[*ids, NIL])


def _find_holds(
    chain: ExecutionReference | None, owners: Iterable[tuple[str, str | None, str | None]]
) -> QuerySet[LegalHold]:
    """Return the holds that `broker_holds_on` would find, and also the lifted ones.

    `owners` has the organization, subject key and folded key of each effect of the unit.
    """
    on = LegalHold.On
    targets: dict[str, set[str | None]] = {kind: set() for kind in on}
    if chain:
        targets[on.REFERENCE].add(str(chain.id))
        targets[on.RELATIONSHIP].add(chain.relationship_id)
        targets[on.ORGANIZATION].update(chain.participant_ids)
    for organization_id, *subject_keys in owners:
        targets[on.ORGANIZATION].add(organization_id)
        targets[on.SUBJECT].update(subject_keys)
    conditions = (Q(kind=kind, target__in=values) for kind, values in targets.items())
    return LegalHold.objects.filter(Q(*conditions, _connector=Q.OR))


def _find_unlinked_holds(effects: QuerySet[Effect]) -> QuerySet[LegalHold]:
    """Return the holds, lifted or not, on subjects that those of `effects` with no subject name."""
    effect_ids = list(effects.filter(subject=None).values_list("id", flat=True))
    hold_ids_by_effect = find_holds_on_named_subjects(effect_ids, include_lifted=True)
    return LegalHold.objects.filter(id__in=set[str]().union(*hold_ids_by_effect.values()))


def _get_creation_time(target: HistoryTarget) -> datetime:
    return target.created_at if isinstance(target, ExecutionReference) else target.submitted_at
