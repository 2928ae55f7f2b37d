"""Queries for the current retention deadline, blockers and holds of chains and effects."""

from collections import defaultdict
from collections.abc import Iterable

from django.db.models import QuerySet

from broker.core import db
from broker.retention import hold_coverage
from broker.retention.models import ActionPeriod, LegalHold
from broker.retention.rules import RetentionStatus
from reconciliation import registry
from reconciliation.models.effects import UNRESOLVED_SQL

CHUNK_SIZE = 500

# Whether the effect `e` is a proposal that is pending, or whose approved effect is unresolved.
_AWAITS_APPROVAL = f"""(e.reason IS NOT DISTINCT FROM 'approval-required' AND (
    SELECT status = 'pending' OR (
        SELECT true FROM effect WHERE id = approved_effect_id AND {UNRESOLVED_SQL})
    FROM effect_approval WHERE effect_id = e.id) IS TRUE)"""
# A scalar subquery, because the planner may run EXISTS as a hash of the whole table.
_HAS_UNREVIEWED_CONTRADICTION = """(
    SELECT true FROM effect_contradiction WHERE effect_id = e.id AND reviewed_at IS NULL LIMIT 1
) IS TRUE"""
_RETENTION_STATUS_SQL = db.load_sql(__file__, "retention_status").format(
    is_unresolved=UNRESOLVED_SQL,
    awaits_approval=_AWAITS_APPROVAL,
    has_unreviewed_contradiction=_HAS_UNREVIEWED_CONTRADICTION,
)


def get_retention_statuses(ids: Iterable[object]) -> dict[str, RetentionStatus]:
    """Return statuses by id. Unknown `ids`, and effects that have a reference, are omitted."""
    target_ids = [str(id) for id in ids]
    parameters = {"ids": db.format_uuid_array(target_ids), "periods": get_periods_json()}
    statuses = [RetentionStatus(*row) for row in db.execute_sql(_RETENTION_STATUS_SQL, parameters)]
    unlinked = hold_coverage.find_unlinked_hold_ids(target_ids)
    for status in statuses:
        status.hold_ids.extend(sorted(unlinked.get(status.id, set()).difference(status.hold_ids)))
    return {status.id: status for status in statuses}


def get_retention_status(id: object) -> RetentionStatus | None:
    return get_retention_statuses([id]).get(str(id))


def get_active_holds(id: object) -> QuerySet[LegalHold]:
    """Return the active holds on `id`: a reference with its effects, or one effect."""
    ids = hold_coverage.get_hold_ids_by_target([id])[str(id)]
    return LegalHold.objects.filter(id__in=ids).order_by("id")


def get_periods_json() -> str:
    """Return JSON that maps each action to its stored and declared periods. Null means no end."""
    periods = defaultdict(list)
    for name, period in ActionPeriod.objects.values_list("action", "period"):
        periods[name].append(period)
    for name, action in registry.get_catalog().actions.items():
        periods[name].append(action.spec.retention)
    return db.to_json_parameter(periods)
