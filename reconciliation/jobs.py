"""Background loops for effects. None of them can dispatch."""

from broker.core.jobs import register_polling_job
from reconciliation import repository
from reconciliation.recovery import automatic, reverification_workers
from reconciliation.services import approvals, failover


@register_polling_job(seconds=1, impact="Effects whose server was lost get no result.")
def record_lost_attempts() -> None:
    repository.record_lost_attempts()


@register_polling_job(seconds=1, impact="UNKNOWN effects are not being verified automatically.")
def recover_under_standing_authorities() -> None:
    automatic.start_due_recoveries()


@register_polling_job(seconds=1, impact="COMMITTED effects are not being read again.")
def reverify_committed_effects() -> None:
    reverification_workers.start_due_reverifications()


@register_polling_job(seconds=1, impact="Approvals that have expired are still shown as pending.")
def expire_approvals() -> bool:
    return approvals.expire_due_approvals()


@register_polling_job(seconds=1)
def detect_failover() -> None:
    """Show the pause to staff before a proposal arrives. Each admission also checks for itself."""
    failover.detect_failover()
