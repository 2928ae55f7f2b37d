"""Reading one `COMMITTED` effect again: lease its schedule row, read once, record the read."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet

from broker.core import audit, db
from broker.core.problems import Problem
from reconciliation import repository
from reconciliation.actions.catalog import Action
from reconciliation.models import Effect, Reverification, StandingAuthority
from reconciliation.recovery.context import RecoveryContext, VerifierRead, load_recovery_context
from reconciliation.recovery.leases import LEASE_MARGIN_SECONDS
from reconciliation.rules.enums import ContradictionType, Outcome, ReadPurpose, Verdict
from reconciliation.rules.evidence import compute_state_time
from reconciliation.rules.reverification import (
    MAX_ATTEMPTS,
    NextRead,
    Schedule,
    compute_retry_delay,
)
from reconciliation.services import data_loss
from reconciliation.services.contradictions import record_contradiction

logger = logging.getLogger(__name__)

IN_FLIGHT_DELAY = timedelta(seconds=5)
DATA_LOSS_DELAY = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class _Lease:
    """The right to record one read. It is lost if the row's `due_at` is no longer `current`'s."""

    context: RecoveryContext
    schedule: Schedule
    current: NextRead


def select_due(action: str) -> QuerySet[Reverification]:
    """Return the due reads of `action`, earliest first, from the index `reverification_due`."""
    due = Reverification.objects.filter(action=action, due_at__lte=db.get_database_time())
    return due.order_by("due_at")


def reverify_next(action: Action, authority: StandingAuthority) -> bool:
    """Process the earliest due effect of `action`. Dispatches nothing, and changes no result.

    Returns False if none is due, or `authority` is no longer in force.
    """
    if not select_due(action.name).exists():
        return False
    # Before the lease, which would otherwise have to outlast this wait.
    action.verifier.reader.wait_for_capacity()
    # This commit is also the replication barrier for the stored input that the read sends.
    with transaction.atomic(durable=True):
        if not StandingAuthority.objects.in_force().filter(id=authority.id).exists():
            return False
        row = select_due(action.name).select_for_update(no_key=True, skip_locked=True).first()
        if row is None:
            return False
        lease = _acquire_lease(row, action, authority)
    if lease:
        _record_read(lease, lease.context.read_verifier())
    return True


def _acquire_lease(
    row: Reverification, action: Action, authority: StandingAuthority
) -> _Lease | None:
    """Lease the locked `row`. Return None if it was deleted or postponed instead."""
    effect, now = row.effect, db.get_database_time()
    schedule = Schedule(effect.last_recorded_at, action.spec.reverify)
    current = NextRead(row.scheduled_at, row.due_at, row.attempt_count + 1)
    if effect.erased_at:
        row.delete()
        return None
    try:
        context = load_recovery_context(effect)
    except Problem as problem:
        logger.warning("Effect %s cannot be reverified: %s", effect.id, problem)
        _save_next_read(row, schedule.plan_retry(current, now=now))
        return None
    if _skip_if_overtaken(row, effect, context, now=now):
        return None
    # At least the backoff, so that a read whose job fails each time causes no busy loop.
    duration = timedelta(seconds=context.verifier.spec.timeout + LEASE_MARGIN_SECONDS)
    current = current._replace(
        due_at=now + max(duration, compute_retry_delay(current.attempt_count))
    )
    _save_next_read(row, current)
    audit.record_entry(authority.actor, "effect.reverify", "effect", effect.id)
    return _Lease(context, schedule, current)


@transaction.atomic
def _record_read(lease: _Lease, read: VerifierRead) -> None:
    """Store `read`, and any contradiction or next read, unless `lease` was lost meanwhile."""
    try:
        effect = repository.lock_effect(lease.context.record.effect_id)
    except Problem:  # It was disposed of during the read, and so was its schedule row.
        return
    row = db.find_one(
        Reverification, "effect_id = %s AND due_at = %s", effect.id, lease.current.due_at, lock=True
    )
    if row is None:
        return
    now = db.get_database_time()
    if effect.erased_at:
        row.delete()
    # An effect is admitted under the subject's lock before it is sent, so this sees every
    # dispatch that can have changed the state in `read`.
    elif not _skip_if_overtaken(row, effect, lease.context, now=now):
        _save_next_read(row, _evaluate_read(lease, read, effect, now=now))


def _evaluate_read(
    lease: _Lease, read: VerifierRead, effect: Effect, *, now: datetime
) -> NextRead | None:
    """Store `read` and any contradiction of the locked `effect`, and return the next read."""
    timing, current = lease.context.load_timing(read), lease.current
    # An absence from before the scheduled time is stale, and can predate the effect itself.
    timing = timing._replace(final_from=max(timing.final_from, current.scheduled_at))
    evaluation, observations = lease.context.evaluate_with_timing(
        effect, read.reading, ReadPurpose.REVERIFY, timing
    )
    observations.save()
    if evaluation.verdict is Verdict.ABSENT_FINAL:
        record_contradiction(effect, ContradictionType.ABSENT_AFTER_ALL)
        return None
    if evaluation.verdict is Verdict.INDETERMINATE and current.attempt_count >= MAX_ATTEMPTS:
        logger.warning("Reverifying effect %s failed %s times.", effect.id, current.attempt_count)
    return lease.schedule.plan_after_read(
        current,
        read.reading.finding,
        state_time=compute_state_time(read.reading, timing.began_at),
        final_from=timing.final_from,
        now=now,
    )


def _skip_if_overtaken(
    row: Reverification, effect: Effect, context: RecoveryContext, *, now: datetime
) -> bool:
    """Return whether a later dispatch may explain the subject's state; if so, update `row`.

    It is deleted if the dispatch is certain. It is postponed while a later effect is in flight,
    which can still end as `NOT_DISPATCHED`, and while effects lost in a restore may be resent.
    """
    if context.verifier.matches_effect_id("absent"):
        return False
    later = Effect.objects.filter(subject=effect.subject_id, turn__gt=effect.turn)
    successor = later.exclude(outcome=Outcome.NOT_DISPATCHED).order_by("turn").first()
    if row.has_disposed_successor or (successor and not successor.in_flight):
        row.delete()
        return True
    losses = data_loss.get_active_losses()
    if not successor and all(loss.detected_at < effect.submitted_at for loss in losses):
        return False
    due_at = now + (IN_FLIGHT_DELAY if successor else DATA_LOSS_DELAY)
    _save_next_read(row, NextRead(row.scheduled_at, due_at, row.attempt_count))
    return True


def _save_next_read(row: Reverification, next_read: NextRead | None) -> None:
    """Update the locked `row` to `next_read`, or delete it if that is None."""
    if next_read:
        Reverification.objects.filter(pk=row.pk).update(**next_read._asdict())
    else:
        row.delete()
