"""Deleting rows for erasure and disposal. The caller checks that the deletion is allowed."""

from collections.abc import Sequence

from django.db.models.functions import Now

from broker.core import db
from broker.core.models import AuditReason
from reconciliation.models import Effect, EffectDetails, Evidence, Output, RequestPreview

# Children first. Foreign keys are checked at commit, so their cycles cause no error.
_OWNED_TABLES = (
    *("effect_evidence", "effect_details", "effect_result", "effect_read", "effect_lease"),
    *("effect_observation", "effect_recovery_record", "effect_contradiction", "effect_output"),
    *("effect_decision", "effect_release", "effect_assignment", "effect_reverification"),
    *("effect_approval", "effect_request_preview"),
)
# The deleted effects are the only evidence that the earlier ones on their subjects were overtaken.
_MARK_OVERTAKEN = """
    UPDATE effect_reverification SET has_disposed_successor = true
    WHERE effect_id = ANY(ARRAY(
        SELECT earlier.id FROM (
            SELECT subject_id, max(turn) AS turn FROM effect
            WHERE id = ANY(%s::uuid[]) AND outcome <> 'NOT_DISPATCHED' GROUP BY subject_id
        ) disposed
        JOIN effect earlier
            ON earlier.subject_id = disposed.subject_id AND earlier.turn < disposed.turn))
"""


def erase_details(effect_ids: Sequence[object]) -> None:
    """Delete the personal data of `effect_ids`. Call it under the locks of their subjects."""
    ids = [str(effect_id) for effect_id in effect_ids]
    Effect.objects.filter(id__in=ids, erased_at=None).update(erased_at=Now())
    Evidence.objects.filter(effect__id__in=ids).delete()
    Output.objects.filter(effect__id__in=ids).delete()
    RequestPreview.objects.filter(effect__id__in=ids).delete()
    EffectDetails.objects.filter(effect__id__in=ids).delete()
    AuditReason.objects.filter(entry__target_id__in=ids).delete()


def delete_effects(effect_ids: Sequence[object]) -> None:
    """Replace `effect_ids` with tombstones. `broker_may_dispose` must allow each id."""
    ids = [str(effect_id) for effect_id in effect_ids]
    params = [db.format_uuid_array(ids)]
    db.execute_sql(
        "INSERT INTO effect_disposed SELECT id, organization_id FROM effect"
        " WHERE id = ANY(%s::uuid[])",
        params,
    )
    AuditReason.objects.filter(entry__target_id__in=ids).delete()
    db.execute_sql(_MARK_OVERTAKEN, params)
    for table in _OWNED_TABLES:
        db.execute_sql(f"DELETE FROM {table} WHERE effect_id = ANY(%s::uuid[])", params)
    db.execute_sql("DELETE FROM effect WHERE id = ANY(%s::uuid[])", params)
