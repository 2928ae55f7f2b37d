"""Queueing and executing verification runs, and storing their results for the portal."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models.functions import Now
from procrastinate.contrib.django import app

from broker.core import audit, db
from broker.core.actors import Actor
from broker.core.db.errors import log_failure
from broker.core.ids import generate_id
from broker.core.integrity import Violation
from broker.verification.integrity import LedgerVerifier
from broker.verification.models import Verification

logger = logging.getLogger(__name__)

State = Verification.State
MAX_STORED_VIOLATIONS = 200
TASK_NAME = "verify-ledger"


def _build_run(by: Actor, state: str) -> Verification:
    now = db.get_database_time()
    return Verification(
        id=generate_id(now), requested_by=str(by), requested_at=now, heard_at=now, state=state
    )


@transaction.atomic
def enqueue_run(*, by: Actor) -> None:
    """Queue a run for the job runner. Requests made before it starts share that run."""
    run = _build_run(by, State.WAITING)
    Verification.objects.bulk_create([run], ignore_conflicts=True)
    if Verification.objects.filter(id=run.id).exists():
        app.configure_task(TASK_NAME).defer(run_id=str(run.id))
    audit.record_entry(by, "ledger.verification-requested", "ledger", "all")


def start_run(*, by: Actor) -> Verification:
    """Insert and return a run in the RUNNING state, for the caller to execute."""
    run = _build_run(by, State.RUNNING)
    run.save(force_insert=True)
    return run


def acquire_run(run_id: str) -> Verification | None:
    """Mark the run as RUNNING and return it, or None if it has ended.

    A run that is already RUNNING is restarted: its runner was killed.
    """
    unfinished = Verification.objects.filter(id=run_id, state__in=[State.WAITING, State.RUNNING])
    return unfinished.first() if unfinished.update(state=State.RUNNING, heard_at=Now()) else None


def mark_interrupted(run: Verification) -> None:
    """Mark `run` as INTERRUPTED, unless it already has a result."""
    Verification.objects.filter(id=run.id, state=State.RUNNING).update(state=State.INTERRUPTED)


def execute_run(
    run: Verification,
    verifier: LedgerVerifier,
    *,
    on_violation: Callable[[Violation], object],
    on_progress: Callable[[float], object],
) -> None:
    """Run `verifier`, and store its result in `run`. Any exception marks `run` as interrupted.

    `on_violation` gets each violation. `on_progress` gets a fraction from 0 to 1, in another
    thread.
    """
    try:
        with (
            _report_progress(run, verifier, on_progress),
            closing(verifier.find_violations()) as violations,
        ):
            for violation in violations:
                run.flaw_count += 1
                if run.flaw_count <= MAX_STORED_VIOLATIONS:
                    run.flaws.append([violation.kind, str(violation.id), violation.message])
                on_violation(violation)
        _record_result(run, verifier)
    except BaseException:
        with suppress(DatabaseError):
            mark_interrupted(run)
        raise


@transaction.atomic
def _record_result(run: Verification, verifier: LedgerVerifier) -> None:
    run.state = State.DAMAGED if run.flaw_count else State.INTACT
    run.checked, run.notes = list(verifier.checked.items()), verifier.notes
    run.percent, run.heard_at = 100, db.get_database_time()
    run.save()
    details = {"result": str(run.state), "flaws": run.flaw_count, "requestedBy": run.requested_by}
    audit.record_entry(
        Actor("system", "verify_ledger"), "ledger.verified", "ledger", run.id, reason="", **details
    )


@contextmanager
def _report_progress(
    run: Verification, verifier: LedgerVerifier, on_progress: Callable[[float], object]
) -> Iterator[None]:
    """Write heartbeats from a thread, whose connection is outside the read-only snapshot."""
    stop = threading.Event()

    def write_heartbeats() -> None:
        while not stop.wait(0.5):
            on_progress(verifier.progress)
            try:
                row = Verification.objects.filter(id=run.id)
                row.update(percent=int(100 * verifier.progress), heard_at=Now())
            except DatabaseError as error:
                log_failure(logger, error, "The verification's progress was not saved")

    thread = threading.Thread(target=write_heartbeats, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
