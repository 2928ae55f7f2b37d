"""The daily verification schedule, and the banners and metrics for failed or overdue runs."""

from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db.models import F

from broker.checkpoints import services as checkpoint_services
from broker.verification import jobs
from broker.verification import services as verification_services
from broker.verification.models import Verification
from tests.site.monitoring.test_metrics import read_metric
from tests.support.browser import assert_accessible
from tests.support.evidence import tamper_with_rows
from tests.support.waiting import wait_until

State = Verification.State


def age_ledger(**duration):
    """Make the ledger look older. This edits its checkpoints, so it no longer verifies."""
    checkpoint_services.create_checkpoint()
    tamper_with_rows("UPDATE checkpoint SET signed_at = signed_at - %s", timedelta(**duration))


def age_runs(**duration):
    age = timedelta(**duration)
    Verification.objects.update(requested_at=F("requested_at") - age, heard_at=F("heard_at") - age)


def schedule_run():
    """Return the run that is waiting after one scheduling tick, or None."""
    jobs.schedule_ledger_verification()
    return Verification.objects.filter(state=State.WAITING).first()


def test_jobs_verify_the_ledger_a_day_after_the_last_run(chain, serve, shipper):
    call_command("verify_ledger")
    age_runs(hours=24)
    tamper_with_rows("DELETE FROM execution_outcome WHERE sequence = 2")

    server = serve(jobs=True)

    wait_until(lambda: read_metric(shipper, "broker_ledger_violations") == 1, timeout=180)
    assert Verification.objects.latest("id").requested_by == "system:daily schedule"
    wait_until(lambda: "found 1 flaw" in server.log.read_text())


def test_run_is_scheduled_once_a_day(chain):
    assert schedule_run() is None, "the ledger is less than a day old"
    call_command("verify_ledger")
    age_runs(hours=23)
    assert schedule_run() is None

    age_runs(hours=1)
    scheduled = schedule_run()

    assert schedule_run() == scheduled
    verification_services.acquire_run(str(scheduled.id))
    age_runs(hours=30)
    assert schedule_run() is None, "one is still running"


def test_empty_ledger_is_left_empty(db):
    age_ledger(hours=27)

    assert schedule_run() is None


def test_ledger_that_was_never_verified_is_overdue(compliance, administrator, shipper, new_page):
    assert read_metric(shipper, "broker_ledger_verification_overdue") == 0

    age_ledger(hours=27)

    assert read_metric(shipper, "broker_ledger_verification_overdue") == 1
    assert "has not been verified for 1 day" in administrator.read("/admin/")
    page = new_page(compliance)
    page.goto("/admin/")
    assert_accessible(page)
    page.locator(".banner", has_text="has not been verified").get_by_role("link").click()
    page.wait_for_url("**/admin/verification/")
    assert schedule_run()


def test_finished_run_is_overdue_after_26_hours(chain, shipper):
    call_command("verify_ledger")
    finished_at = Verification.objects.get().heard_at.timestamp()
    assert read_metric(shipper, "broker_ledger_verified_timestamp_seconds") == pytest.approx(
        finished_at, abs=0.01
    )

    age_runs(hours=25)
    assert read_metric(shipper, "broker_ledger_verification_overdue") == 0
    age_runs(hours=1)
    assert read_metric(shipper, "broker_ledger_verification_overdue") == 1


def test_interrupted_run_shows_and_is_retried_after_an_hour(chain, compliance, shipper):
    verification_services.mark_interrupted(verification_services.start_run(by=compliance.actor))

    assert read_metric(shipper, "broker_ledger_verification_interrupted") == 1
    assert "verification did not finish" in compliance.read("/admin/")
    assert schedule_run() is None
    age_runs(hours=1)
    retry = verification_services.acquire_run(str(schedule_run().id))
    assert read_metric(shipper, "broker_ledger_verification_interrupted") == 1

    verification_services.execute_run(
        retry, verification_services.LedgerVerifier(), on_violation=print, on_progress=print
    )

    assert read_metric(shipper, "broker_ledger_verification_interrupted") == 0
    assert "did not finish" not in compliance.read("/admin/")


def test_scheduled_run_does_not_clear_a_rollback_that_it_cannot_detect(chain, compliance, shipper):
    lost_checkpoint = {"position": 10**6, "hash": "0" * 64, "signedAt": "2026-01-01T00:00:00Z"}
    callbacks = {"on_violation": print, "on_progress": print}
    verification_services.execute_run(
        verification_services.start_run(by=compliance.actor),
        verification_services.LedgerVerifier([lost_checkpoint]),
        **callbacks,
    )
    age_runs(hours=24)

    verification_services.execute_run(
        verification_services.acquire_run(str(schedule_run().id)),
        verification_services.LedgerVerifier(),
        **callbacks,
    )

    assert Verification.objects.latest("id").state == State.INTACT
    assert read_metric(shipper, "broker_ledger_violations") == 1
    assert "found 1 flaw" in compliance.read("/admin/")
    call_command("verify_ledger")
    assert read_metric(shipper, "broker_ledger_violations") == 0
