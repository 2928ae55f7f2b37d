"""Registers chains, records, effects and subjects as targets of the audit log."""

import re
from collections.abc import Collection, Iterator
from operator import attrgetter
from uuid import NIL, UUID

from django.db.models import OuterRef

from broker.core.ids import parse_id
from broker.core.models import AuditEntry, Event
from broker.portal.audit_names import MAX_TARGETS, name_loaders, target_finders
from broker.portal.export_audit import row_id_getters
from broker.portal.view_log import AuditTarget, newer_row_checks, target_getters
from broker.retention import subjects
from broker.retention.models import DisposalItem, Erasure, LegalHold, Review
from outcomes.admin.formatting import format_reference_name
from outcomes.models import DisposedId, Dispute, ExecutionOutcome, ExecutionReference, Redaction
from outcomes.selectors import filter_by_identifier
from reconciliation import hashes
from reconciliation.models import Approval, Effect, EffectDetails, RecoveryRecord, Result, Subject
from reconciliation.selectors import filter_by_subject_key

_RECORD_NAME_PATTERN = re.compile(r"#?([0-9]{1,9}) +of +(.+)", re.IGNORECASE)
_LIMIT = MAX_TARGETS + 1


def _pad_ids(ids: Collection[str]) -> list[str]:
    """Add an id that matches nothing, so that a page's query count does not depend on its rows."""
    return [*filter(None, map(parse_id, ids)), str(NIL)]


def _load_chain_names(ids: Collection[str]) -> dict[str, str]:
    chains = ExecutionReference.objects.filter(id__in=_pad_ids(ids))
    return {str(chain.id): format_reference_name(chain) for chain in chains}


def _load_effect_names(ids: Collection[str]) -> dict[str, str]:
    details = EffectDetails.objects.filter(effect__id__in=_pad_ids(ids))
    return {str(id): name for id, name in details.values_list("effect", "subject") if name}


def _load_subject_names(keys: Collection[str]) -> dict[str, str]:
    rows = Subject.objects.filter(key__in=[*keys, ""])
    names = rows.values_list("key", subjects.build_subject_text(OuterRef("key")))
    return {key: name for key, name in names if name}


def _find_chain_ids(name: str) -> list[UUID]:
    chains = ExecutionReference.objects.values_list("id", flat=True)
    matches = filter_by_identifier(ExecutionReference.objects.all(), name)
    return [
        *matches.values_list("id", flat=True)[:_LIMIT],
        *chains.filter(exchange_id=name)[:_LIMIT],
    ]


def _find_chains_and_records(name: str) -> Iterator[AuditTarget]:
    yield from (AuditTarget("reference", id) for id in _find_chain_ids(name))
    records = filter_by_identifier(ExecutionOutcome.objects.all(), name)
    if match := _RECORD_NAME_PATTERN.fullmatch(name):
        chain_ids = _find_chain_ids(match[2])
        records = ExecutionOutcome.objects.filter(reference__in=chain_ids, sequence=int(match[1]))
    disposed = DisposedId.objects.filter(id__in=filter(None, [parse_id(name)]))
    for rows in records, disposed:
        for chain_id, id in rows.values_list("reference_id", "id")[:_LIMIT]:
            yield AuditTarget("reference", chain_id, id)


def _find_subjects_and_effects(name: str) -> Iterator[AuditTarget]:
    """Yield the matches whose text is still stored. A keyed hash alone would find erased text."""
    effects = Effect.objects.search(name).filter(erased_at=None)
    yield from (AuditTarget("effect", id) for id in effects.values_list("id", flat=True)[:_LIMIT])
    for key in hashes.compute_subject_keys(name):
        if subjects.find_subject_text(key):
            yield AuditTarget("subject", key)


def _get_effect_target(row: Result | RecoveryRecord | Approval) -> AuditTarget:
    return AuditTarget("effect", row.effect_id)


def _has_newer_row_in_chain(chain_id: str, key: UUID) -> bool:
    records = ExecutionOutcome.objects.filter(reference__id=chain_id).order_by("-sequence")
    last_record_id = records.values_list("id", flat=True).first()
    effects = Effect.objects.filter(reference__id=chain_id, serial__gt=key)
    return bool(last_record_id and last_record_id > key) or effects.exists()


def _has_newer_effect_on_subject(subject_key: str, key: UUID) -> bool:
    return filter_by_subject_key(subject_key).filter(serial__gt=key).exists()


newer_row_checks.update(reference=_has_newer_row_in_chain, subject=_has_newer_effect_on_subject)
name_loaders.update(
    reference=_load_chain_names,
    effect=_load_effect_names,
    subject=_load_subject_names,
)
target_finders.extend([_find_chains_and_records, _find_subjects_and_effects])
target_getters.update(
    {
        ExecutionReference: lambda row: AuditTarget("reference", row.id),
        ExecutionOutcome: lambda row: AuditTarget("reference", row.reference_id, row.id),
        Redaction: lambda row: AuditTarget("reference", row.reference_id, row.outcome_id),
        Effect: lambda row: AuditTarget("effect", row.id),
        Result: _get_effect_target,
        RecoveryRecord: _get_effect_target,
        Approval: _get_effect_target,
    }
)
row_id_getters.update(
    {
        AuditEntry: lambda row: parse_id(row.target_id),
        Event: attrgetter("owner_id"),
        Dispute: attrgetter("reference_id"),
        Review: attrgetter("id"),
        DisposalItem: attrgetter("target_id"),
        LegalHold: lambda row: parse_id(row.target),
        Erasure: lambda row: parse_id(row.target),
    }
)
