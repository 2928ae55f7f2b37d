"""Alerts for overdue `UNKNOWN` effects and pending approvals. They name no subject or person."""

import logging
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote

from django.conf import settings
from django.db.models import Count, F, Max, Min
from django.db.models.functions import Now

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.problems import Problem
from broker.core.suspension import is_suspended
from broker.core.timestamps import format_time
from reconciliation.models import Approval, Effect
from reconciliation.support.alert_channels import Channel, DeliveryResult, get_channels
from reconciliation.support.chat_messages import Alert
from reconciliation.support.models import OverdueAlert

logger = logging.getLogger(__name__)

REMINDER_INTERVAL = timedelta(hours=24)
RETRY_DELAY = timedelta(minutes=1)
# The shortest time between two alerts about new proposals of one action.
MIN_INTERVAL = timedelta(minutes=1)
# The audit target of tests. No other record's id holds a space.
TEST_TARGET_ID = "all channels"

# Only the machine whose statement changes the row sends the alert.
_ACQUIRE_ALERT_SQL = """
    INSERT INTO overdue_alert (action, channel, due_at) VALUES (%s, %s, now() + %s)
    ON CONFLICT (action, channel) DO UPDATE SET due_at = excluded.due_at
        WHERE overdue_alert.due_at <= now()
    RETURNING id
"""


class OverdueSummary(NamedTuple):
    action: str
    effect_count: int
    oldest_submitted_at: datetime

    @property
    def key(self) -> str:
        """The `action` of its `OverdueAlert` rows."""
        return self.action

    def build_alert(self) -> Alert:
        noun_phrase = "effect is" if self.effect_count == 1 else "effects are"
        return Alert(
            f"{self.action}: {self.effect_count:,} UNKNOWN {noun_phrase} overdue",
            f"The oldest was proposed at {format_time(self.oldest_submitted_at)[:19]}Z.",
            _build_url(f"/admin/queues/unknown/?age=overdue&action={quote(self.action, safe='')}"),
        )


class ApprovalSummary(NamedTuple):
    action: str
    proposal_count: int
    first_expires_at: datetime
    last_requested_at: datetime

    @property
    def key(self) -> str:
        """No action's name has a colon, so this differs from every `OverdueSummary.key`."""
        return f"approval:{self.action}"

    def build_alert(self) -> Alert:
        noun_phrase = "proposal is" if self.proposal_count == 1 else "proposals are"
        return Alert(
            f"{self.action}: {self.proposal_count:,} {noun_phrase} waiting for approval",
            f"The first expires at {format_time(self.first_expires_at)[:19]}Z.",
            _build_url(f"/admin/queues/approvals/?action={quote(self.action, safe='')}"),
        )


Summary = OverdueSummary | ApprovalSummary


def send_due_alerts() -> None:
    """Send each action's alert on each channel, unless it is waiting for a retry or a reminder."""
    if is_suspended():  # A restored backup's UNKNOWN effects may have been resolved since.
        return
    summaries = _load_summaries()
    OverdueAlert.objects.exclude(action__in=[summary.key for summary in summaries]).delete()
    senders = {"log": _log_alert} | {name: item.send for name, item in get_channels().items()}
    for summary in summaries:
        if isinstance(summary, ApprovalSummary):
            _advance_reminder(summary)
        for channel, send in senders.items():
            if rows := db.execute_sql(_ACQUIRE_ALERT_SQL, [summary.key, channel, RETRY_DELAY]):
                _record_result(rows[0][0], channel, send(summary.build_alert()))


def _load_summaries() -> list[Summary]:
    overdue = Effect.objects.waiting().filter(overdue_at__lte=Now()).values_list("action")
    pending = Approval.objects.pending().values_list("action")
    pending_rows = pending.annotate(Count("pk"), Min("expires_at"), Max("requested_at"))
    return [
        *(OverdueSummary(*row) for row in overdue.annotate(Count("id"), Min("submitted_at"))),
        *(ApprovalSummary(*row) for row in pending_rows),
    ]


def _advance_reminder(summary: ApprovalSummary) -> None:
    """If a proposal came since the last alert, make the next one due `MIN_INTERVAL` after that."""
    OverdueAlert.objects.filter(
        action=summary.key,
        # An earlier `due_at` is that of a retry, or of an alert that is being sent.
        due_at__gt=Now() + max(RETRY_DELAY, MIN_INTERVAL),
        due_at__lt=summary.last_requested_at + REMINDER_INTERVAL,
    ).update(due_at=F("due_at") - REMINDER_INTERVAL + MIN_INTERVAL)


def get_failures() -> dict[str, list[str]]:
    """Return the causes of undelivered alerts, by the name of each configured channel with any."""
    failed = OverdueAlert.objects.filter(channel__in=get_channels()).exclude(failure="")
    failures: dict[str, list[str]] = {}
    for channel, cause in sorted(set(failed.values_list("channel", "failure"))):
        failures.setdefault(channel, []).append(cause)
    return failures


def list_failing_channels() -> list[str]:
    """Return "channel: cause" for each configured channel that has an undelivered alert."""
    return [f"{name}: {cause}" for name, causes in get_failures().items() for cause in causes]


def send_test_alert(*, actor: Actor) -> list[tuple[Channel, DeliveryResult]]:
    """Send a test on each channel, audit the statuses, and return each channel with its result.

    Raise a `Problem` if no channel is configured. Call it outside a transaction.
    """
    if not (channels := get_channels()):
        raise Problem(
            "validation-failed", "Neither BROKER_ALERT_WEBHOOK nor BROKER_ALERT_EMAIL is set."
        )
    detail = "An administrator sent it from the portal. Nothing needs doing."
    alert = Alert("This is a test alert", detail, _build_url("/admin/alerts/"))
    results = {name: channel.send(alert) for name, channel in channels.items()}
    statuses = {
        name: {"accepted": result.is_accepted, "status": result.status}
        for name, result in results.items()
    }
    audit.record_entry(actor, "alert.tested", "alert", TEST_TARGET_ID, results=statuses)
    return [(channels[name], result) for name, result in results.items()]


def _record_result(alert_id: int, channel: str, result: DeliveryResult) -> None:
    """Store `result` on the row `alert_id`. Acquiring the row already scheduled a retry."""
    row = OverdueAlert.objects.filter(id=alert_id)
    if result.is_accepted:
        row.update(failure="", due_at=Now() + REMINDER_INTERVAL)
    else:
        logger.warning("An alert by %s failed: %s", channel, result.status)
        row.update(failure=result.status)


def _log_alert(alert: Alert) -> DeliveryResult:
    logger.warning("%s", alert.headline)
    return DeliveryResult(True, "logged")


def _build_url(path: str) -> str:
    return f"{settings.BROKER_PUBLIC_URL or ''}{path}"
