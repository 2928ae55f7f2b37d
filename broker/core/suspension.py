"""Suspension of API clients and outbound deliveries, from a restore until `resume`.

A backup lacks every later revocation and deletion, so its clients and webhooks cannot be trusted
until an operator has reviewed them.
"""

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.models import AuditEntry, Suspension
from broker.core.problems import Problem

IS_SUSPENDED_SQL = "(SELECT true FROM suspension WHERE id = 1) IS NOT NULL"
"""A SQL expression, for a statement that runs anyway."""


class SuspendedError(Problem):
    retry_after = 30

    def __init__(self) -> None:
        super().__init__(
            "unavailable",
            "The broker was restored from a backup, and the API is suspended until its operator "
            "resumes it. Nothing was recorded. Resend later with the same key.",
        )


def is_suspended() -> bool:
    return bool(db.execute_sql(f"SELECT {IS_SUSPENDED_SQL}")[0][0])


def raise_if_suspended() -> None:
    if is_suspended():
        raise SuspendedError


def start_suspension(entry: AuditEntry) -> None:
    """Suspend API clients and deliveries. `entry` is the audit entry of the restore."""
    Suspension.objects.update_or_create(id=1, defaults={"entry": entry})


def end_suspension(*, by: Actor, reason: str) -> None:
    """End the suspension, if there is one. Requires a transaction."""
    if suspension := Suspension.objects.select_for_update().first():
        audit.record_entry(
            by, "suspension.end", "backup", suspension.entry.target_id, reason=reason
        )
        suspension.delete()
