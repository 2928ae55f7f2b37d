"""The period after a restore or failover in which a proposal may repeat a lost effect."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.ids import generate_id
from reconciliation import registry
from reconciliation.actions.catalog import Action
from reconciliation.actions.loader import ActionsFileError
from reconciliation.models import DataLoss, Pause
from reconciliation.services.reasons import validate_reason

# Counted from `resume`, because partners cannot resend anything before it.
CHECK_PERIOD = timedelta(weeks=1)

LATEST_ACTIVE_ID = """(
    SELECT id::text FROM data_loss
    WHERE checks_end_at IS NULL OR checks_end_at > statement_timestamp()
    ORDER BY data_loss.id DESC LIMIT 1
)"""
"""A SQL expression: the id of the last of `get_active_losses`, or null."""


@transaction.atomic
def record_data_loss(cause: DataLoss.Cause, *, actor: Actor, reason: str) -> DataLoss:
    """Record a loss: pause dispatch and disposal, then make proposals read their verifier first."""
    reason = validate_reason(reason)
    loss_id = generate_id(db.get_database_time())
    entry = audit.record_entry(
        actor, "data-loss.record", "data-loss", loss_id, reason=reason, cause=cause
    )
    # An upsert locks an existing row, so a concurrent `resume` cannot delete it unnoticed.
    Pause.objects.bulk_create(
        [Pause(action=Pause.EVERYTHING, entry=entry)],
        update_conflicts=True,
        update_fields=["entry"],
        unique_fields=["action"],
    )
    return DataLoss.objects.create(id=loss_id, cause=cause, entry=entry, detected_at=entry.at)


def get_active_losses() -> list[DataLoss]:
    """Return the losses whose check period has not ended, oldest first."""
    return list(DataLoss.objects.active().order_by("detected_at"))


def get_wait_end(action: Action, losses: Sequence[DataLoss]) -> datetime:
    """Return the time from which absence proves that no lost request of `action` can apply.

    A lost effect may have been admitted just before the loss, and sent until its provider's
    timeout. Its observation is lost too, so the longer of the verifier's two delays applies.
    """
    delays = action.verifier.finality_delays
    seconds = action.spec.provider.timeout + max(delays.final_after, delays.final_after_uncertain)
    return max(
        loss.detected_at + timedelta(seconds=0 if loss.wait_waived_at else seconds)
        for loss in losses
    )


def start_check_period(*, actor: Actor, reason: str, nothing_lost: bool) -> None:
    """Set `checks_end_at` of the active losses. Call it in the transaction of `resume_actions`.

    `nothing_lost` ends them now. If this `resume` follows a new loss, it applies to the latest one
    only: a planned move does not end the checks after an earlier restore, resumed or not.
    """
    losses = _lock_active_losses()
    unresumed = [loss for loss in losses if loss.checks_end_at is None]
    if nothing_lost:
        _end_checks([unresumed.pop()] if unresumed else losses, actor=actor, reason=reason)
    for loss in unresumed:
        loss.checks_end_at = max([db.get_database_time() + CHECK_PERIOD, *_list_wait_ends(loss)])
        loss.save(update_fields=["checks_end_at"])


def _list_wait_ends(loss: DataLoss) -> list[datetime]:
    """Return each action's `get_wait_end`, or [] if the actions file or its secrets cannot load."""
    try:
        return [get_wait_end(action, [loss]) for action in registry.get_catalog().actions.values()]
    except ActionsFileError:
        return []


@transaction.atomic
def waive_wait(*, actor: Actor, reason: str) -> None:
    """Let absence admit a dispatch at once. Proposals still read their verifier first."""
    reason = validate_reason(reason)
    for loss in _lock_active_losses():
        if loss.wait_waived_at is None:
            entry = audit.record_entry(
                actor, "data-loss.waive-wait", "data-loss", loss.id, reason=reason
            )
            loss.wait_waived_at = entry.at
            loss.save(update_fields=["wait_waived_at"])


@transaction.atomic
def end_checks(*, actor: Actor, reason: str) -> None:
    """Stop reading the verifier before each dispatch. Pauses are unchanged."""
    _end_checks(_lock_active_losses(), actor=actor, reason=validate_reason(reason))


def _end_checks(losses: Sequence[DataLoss], *, actor: Actor, reason: str) -> None:
    for loss in losses:
        entry = audit.record_entry(
            actor, "data-loss.end-checks", "data-loss", loss.id, reason=reason
        )
        loss.checks_end_at = entry.at
        loss.save(update_fields=["checks_end_at"])


def _lock_active_losses() -> list[DataLoss]:
    return list(DataLoss.objects.active().select_for_update(no_key=True).order_by("id"))
