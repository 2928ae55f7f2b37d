"""Deletes the chains that a disposal has certified."""

from broker.core import db
from broker.core.models import AuditReason
from outcomes.models import DisposedId, ExecutionReference
from outcomes.selectors import build_exchange, compute_key_hash

_DELETE_RECORDS_SQL = """
    WITH deleted AS (
        DELETE FROM execution_outcome WHERE reference_id = ANY(%s::uuid[])
        RETURNING id, reference_id, audience_id
    )
    INSERT INTO execution_disposed (id, reference_id, audience_id) SELECT * FROM deleted
"""


def delete_chains(reference_ids: list[str]) -> None:
    """Delete the chains of `reference_ids` and every row about them, leaving tombstones.

    The caller decides eligibility: `broker_may_dispose` must be true for each id.
    """
    references = ExecutionReference.objects.filter(id__in=reference_ids)
    DisposedId.objects.bulk_create(map(_build_tombstone, references))
    AuditReason.objects.filter(entry__target_id__in=reference_ids).delete()
    params = [db.format_uuid_array(reference_ids)]
    db.execute_sql("DELETE FROM redacted_version WHERE reference_id = ANY(%s::uuid[])", params)
    db.execute_sql("DELETE FROM redaction WHERE reference_id = ANY(%s::uuid[])", params)
    db.execute_sql("DELETE FROM execution_dispute WHERE reference_id = ANY(%s::uuid[])", params)
    db.execute_sql(_DELETE_RECORDS_SQL, params)
    db.execute_sql("DELETE FROM execution_reference WHERE id = ANY(%s::uuid[])", params)


def _build_tombstone(reference: ExecutionReference) -> DisposedId:
    audience_id = reference.audience_id
    exchange = build_exchange(reference.exchange_id, reference.relationship_id, audience_id)
    return DisposedId(
        id=reference.id,
        reference_id=reference.id,
        audience_id=audience_id,
        key_hash=compute_key_hash(reference.created_by, reference.deduplication_key),
        exchange_hash=exchange.compute_hash() if exchange else None,
    )
