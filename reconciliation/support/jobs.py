from datetime import timedelta

from broker.core.jobs import JobError, register_polling_job
from reconciliation.support import alerts, bulk_verification


# An iteration waits for up to 50 paced verifier reads of each run, four at a time.
@register_polling_job(
    seconds=0.5, late_after=timedelta(minutes=10), impact="Bulk verification is waiting."
)
def advance_verify_runs() -> bool:
    return bulk_verification.process_next_batch()


@register_polling_job(
    seconds=5, impact="Alerts about effects and approvals are not being delivered."
)
def alert_on_overdue_effects() -> None:
    alerts.send_due_alerts()
    if failures := alerts.list_failing_channels():
        raise JobError(f"Alerts are undelivered ({'; '.join(failures)}).")
