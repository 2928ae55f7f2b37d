"""The ledger's status according to past verification runs, and whether another is due."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Q

from broker.checkpoints.models import Checkpoint
from broker.core import db
from broker.core.actors import Actor
from broker.verification.models import Verification

State = Verification.State

SCHEDULER = Actor("system", "daily schedule")
RUN_INTERVAL = timedelta(hours=24)
OVERDUE_AFTER = RUN_INTERVAL + timedelta(hours=2)
RETRY_DELAY = timedelta(hours=1)


@dataclass(frozen=True)
class VerificationStatus:
    last_result: Verification | None
    """The newest run that finished, intact or damaged."""
    damaged_run: Verification | None
    """The newest run that found violations, unless a person's later run found none."""
    interrupted_run: Verification | None
    """The newest interrupted run, unless a later run finished."""
    unverified_for: timedelta
    """Since `last_result` finished or, without one, since the ledger's first checkpoint."""

    @property
    def is_overdue(self) -> bool:
        return self.unverified_for > OVERDUE_AFTER


def read_verification_status() -> VerificationStatus:
    last_result = _get_newest_run(Q(state__in=[State.INTACT, State.DAMAGED]))
    # A scheduled run lacks the checkpoints that people saved, and cannot refute what one revealed.
    conclusive_run = _get_newest_run(
        Q(state=State.DAMAGED) | (Q(state=State.INTACT) & ~Q(requested_by=str(SCHEDULER)))
    )
    ended_run = _get_newest_run(~Q(state__in=[State.WAITING, State.RUNNING]))
    verified_at = last_result.heard_at if last_result else _get_first_checkpoint_time()
    return VerificationStatus(
        last_result=last_result,
        damaged_run=conclusive_run if conclusive_run and conclusive_run.flaw_count else None,
        interrupted_run=ended_run if ended_run and ended_run.state == State.INTERRUPTED else None,
        unverified_for=db.get_database_time() - verified_at if verified_at else timedelta(0),
    )


def is_verification_due() -> bool:
    """Return whether the scheduler should request a run now. A run by a person counts too."""
    if Verification.objects.filter(state__in=[State.WAITING, State.RUNNING]).exists():
        return False
    status = read_verification_status()
    if status.interrupted_run:
        return db.get_database_time() - status.interrupted_run.heard_at >= RETRY_DELAY
    if status.last_result:
        return db.get_database_time() - status.last_result.requested_at >= RUN_INTERVAL
    return status.unverified_for >= RUN_INTERVAL


def _get_newest_run(condition: Q) -> Verification | None:
    return Verification.objects.filter(condition).defer("flaws").order_by("id").last()


def _get_first_checkpoint_time() -> datetime | None:
    """None while the ledger is empty: a run's audit entries would make `restore` refuse it."""
    checkpoints = Checkpoint.objects.filter(position__gt=0)
    return checkpoints.order_by("position").values_list("signed_at", flat=True).first()
