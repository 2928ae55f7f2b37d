"""Disposal certificates: signed lists of the deleted ids and digests, with no partner's text."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db.models import Q

from broker.checkpoints import signing
from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.ids import generate_id
from broker.core.timestamps import format_time
from broker.retention.models import Certificate, Disposal
from broker.retention.rules import RetentionStatus, TargetType
from outcomes.models import DisposedId, ExecutionOutcome
from reconciliation.models import Effect, Result

JOB_ACTOR = Actor("system", "disposal")
CERTIFY_AUDIT_ACTION = "disposal.certify"

EntriesById = defaultdict[str, list[dict[str, Any]]]


def create_certificates(
    disposal: Disposal, statuses: Sequence[RetentionStatus]
) -> list[Certificate]:
    """Sign and store a certificate for each of `statuses`.

    The caller must hold the targets' row locks, and delete them in the same transaction.
    """
    ids = [status.id for status in statuses]
    records, effects = _load_record_entries(ids), _load_effect_entries(ids)
    certificates = [
        _build_certificate(disposal, row, records[row.id], effects[row.id]) for row in statuses
    ]
    for row in certificates:
        # The checkpoints cover this entry, and through its digest the certificate.
        audit.record_entry(
            JOB_ACTOR,
            CERTIFY_AUDIT_ACTION,
            row.kind,
            row.target_id,
            certificateId=row.id,
            digest=row.digest,
        )
    return Certificate.objects.bulk_create(certificates)


def read_certificate(certificate: Certificate) -> dict[str, Any]:
    """Return the verified payload of `certificate`, or raise `InvalidSignatureError`."""
    return signing.verify_token(certificate.jws, kind="certificate")


def find_certificate(id: str) -> Certificate | None:
    """Return the certificate that covers `id`, which is a reference, a record or an effect."""
    chain_id = DisposedId.objects.filter(id=id).values_list("reference_id", flat=True).first()
    condition = Q(target_id=chain_id) if chain_id else Q(effect_ids__contains=[id])
    return next(iter(Certificate.objects.filter(condition).defer("jws")), None)


def _load_record_entries(reference_ids: list[str]) -> EntriesById:
    entries: EntriesById = defaultdict(list)
    records = ExecutionOutcome.objects.filter(reference__in=[UUID(i) for i in reference_ids])
    rows = records.order_by("reference", "id")
    for reference_id, id, record_digest in rows.values_list("reference", "id", "digest"):
        entries[str(reference_id)].append({"id": str(id), "digest": record_digest})
    return entries


def _load_effect_entries(ids: list[str]) -> EntriesById:
    covered = Effect.objects.filter(Q(id__in=ids) | Q(reference__in=ids))
    effects = sorted(covered.values_list("serial", "id", "reference", "digest"))
    results: EntriesById = defaultdict(list)
    rows = Result.objects.filter(effect__in=[row[1] for row in effects]).order_by(
        "effect", "number"
    )
    for effect_id, id, result_digest in rows.values_list("effect", "id", "digest"):
        results[str(effect_id)].append({"id": str(id), "digest": result_digest})
    entries: EntriesById = defaultdict(list)
    for _, id, reference_id, effect_digest in effects:
        entry = {"id": str(id), "digest": effect_digest, "results": results[str(id)]}
        entries[str(reference_id or id)].append(entry)
    return entries


def _build_certificate(
    disposal: Disposal,
    status: RetentionStatus,
    records: list[dict[str, Any]],
    effects: list[dict[str, Any]],
) -> Certificate:
    assert status.keep_until
    assert status.period
    assert disposal.approved_by
    assert disposal.approved_at
    at = db.get_database_time()
    id, is_chain = generate_id(at), status.kind == TargetType.CHAIN
    payload = {
        "id": id,
        "executionReferenceId": status.id if is_chain else None,
        "partnerRelationshipId": status.scope if is_chain else None,
        "action": None if is_chain else status.scope,
        "organizationIds": status.organization_ids,
        "retentionPolicyRef": status.policy,
        "period": status.period,
        "lastRecordedAt": format_time(status.last_at),
        "keptUntil": format_time(status.keep_until),
        "leftOpen": status.left_open,
        "records": records,
        "effects": effects,
        "disposalId": str(disposal.id),
        "proposedBy": disposal.proposed_by,
        "proposedAt": format_time(disposal.proposed_at),
        "approvedBy": disposal.approved_by,
        "approvedAt": format_time(disposal.approved_at),
        "disposedAt": format_time(at),
    }
    return Certificate(
        id=id,
        target_id=status.id,
        kind=status.kind,
        scope=status.scope,
        policy=status.policy,
        period=status.period,
        kept_until=status.keep_until,
        records=len(records),
        effect_ids=[effect["id"] for effect in effects],
        disposal=disposal,
        proposed_by=disposal.proposed_by,
        approved_by=disposal.approved_by,
        disposed_at=at,
        digest=compute_certificate_digest(payload),
        jws=signing.sign_payload(payload, kind="certificate"),
    )


def compute_certificate_digest(payload: dict[str, Any]) -> str:
    return compute_sha256(to_canonical_json(payload))
