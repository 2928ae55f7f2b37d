"""A background job that stops succeeding shows in the metrics, the portal and the log."""

import socket
import threading
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db.models import F
from django.utils.module_loading import autodiscover_modules
from prometheus_client.parser import text_string_to_metric_families

from broker.core import db as database
from broker.core import jobs
from broker.core.log_formatting import JsonFormatter
from broker.core.models import Heartbeat
from broker.retention import retention_scan
from broker.retention.models import RetentionScan
from reconciliation.support.models import OverdueAlert
from tests.support.browser import assert_accessible
from tests.support.effects import EffectFactory
from tests.support.loopback import respond_with
from tests.support.waiting import wait_until

LAST_SUCCESS = "broker_job_last_success_timestamp_seconds"


class StopAfterOneIteration(threading.Event):
    def wait(self, timeout=None):
        self.set()


def run_job_once(name):
    """Run one iteration of the polling job `name`, as the job runner does."""
    autodiscover_modules("jobs")
    (loop,) = (loop for loop in jobs.POLLING_JOBS if loop.function.__name__ == name)
    loop.run_until(StopAfterOneIteration())


def read_job_gauge(partner, name):
    families = text_string_to_metric_families(partner.get("/metrics").raise_for_status().text)
    (family,) = (family for family in families if family.name == name)
    return {sample.labels["job_name"]: sample.value for sample in family.samples}


def get_late_jobs(partner):
    return {name for name, is_late in read_job_gauge(partner, "broker_job_late").items() if is_late}


def format_log(caplog):
    return "\n".join(map(JsonFormatter().format, caplog.records))


@pytest.fixture
def make_only_job_overdue(shipper):
    """Record a fresh success for every job, but a day-old one for the named job."""

    def record_heartbeats(overdue_name):
        now = database.get_database_time()
        Heartbeat.objects.all().delete()
        for name in read_job_gauge(shipper, LAST_SUCCESS):
            age = timedelta(days=name == overdue_name)
            Heartbeat.objects.create(name=name, at=now - age)

    return record_heartbeats


def test_every_job_of_a_real_runner_reports_success(serve, shipper, support):
    assert set(read_job_gauge(shipper, LAST_SUCCESS).values()) == {0}
    started_at = database.get_database_time().timestamp()

    serve(jobs=True)

    wait_until(jobs.is_job_runner_alive, timeout=120)
    assert get_late_jobs(shipper) == set(), "a job is not late before its first run can end"
    wait_until(
        lambda: min(read_job_gauge(shipper, LAST_SUCCESS).values()) > started_at, timeout=120
    )
    assert {"sign_checkpoints", "forget_expired_tokens"} <= set(
        read_job_gauge(shipper, LAST_SUCCESS)
    )
    assert "background job" not in support.read("/admin/")


def test_runner_with_a_rotated_key_is_reported(
    shipper, compliance, new_page, make_only_job_overdue, settings, tmp_path, caplog
):
    run_job_once("sign_checkpoints")
    old_secret, new_secret = settings.BROKER_SIGNING_KEY, "new-" * 12
    (old_key_file := tmp_path / "old").write_text(old_secret)
    settings.BROKER_SIGNING_KEY = new_secret
    call_command("rotate_signing_key", "--old-key", old_key_file)
    settings.BROKER_SIGNING_KEY = old_secret
    page = new_page(compliance)
    make_only_job_overdue("sign_checkpoints")

    run_job_once("sign_checkpoints")

    assert get_late_jobs(shipper) == {"sign_checkpoints"}
    assert "The signing key was replaced" in format_log(caplog)
    page.goto("/admin/core/auditentry/")
    banner = page.locator(".banner", has_text="Nothing new is being signed")
    assert "last succeeded 1 day ago" in banner.inner_text()
    assert_accessible(page)

    settings.BROKER_SIGNING_KEY = new_secret
    run_job_once("sign_checkpoints")

    page.reload()
    assert banner.count() == 0


def test_alert_job_is_late_while_a_channel_returns_404(
    shipper, support, loopback, make_only_job_overdue, settings, caplog
):
    statuses = [404, 200]
    chat = loopback(lambda _: respond_with(statuses.pop(0)))
    settings.BROKER_ALERT_WEBHOOK = f"{chat.url}/hook-secret"
    EffectFactory(age=timedelta(hours=2))
    make_only_job_overdue("alert_on_overdue_effects")

    run_job_once("alert_on_overdue_effects")
    run_job_once("alert_on_overdue_effects")  # The retry is not due, so this run sends nothing.

    assert "HTTP 404" in format_log(caplog)
    assert "hook-secret" not in format_log(caplog)
    assert get_late_jobs(shipper) == {"alert_on_overdue_effects"}
    assert "Alerts about effects and approvals are not being delivered" in support.read("/admin/")

    OverdueAlert.objects.update(due_at=F("due_at") - timedelta(minutes=1))
    run_job_once("alert_on_overdue_effects")

    assert statuses == []
    assert "alert_on_overdue_effects" not in get_late_jobs(shipper)


def test_log_has_the_smtp_reply_code(db, settings, caplog):
    def reject_connection():
        with listener.accept()[0] as connection:
            connection.sendall(b"554 No service for ops@example.com\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=reject_connection, daemon=True).start()
        options = {"host": "127.0.0.1", "port": listener.getsockname()[1]}
        settings.MAILERS = {"default": {"OPTIONS": options}}
        settings.BROKER_ALERT_EMAIL = ["ops@example.com"]
        EffectFactory(age=timedelta(hours=2))

        run_job_once("alert_on_overdue_effects")

    assert "SMTP 554" in format_log(caplog)
    assert "ops@example.com" not in format_log(caplog)


def test_idle_iterations_do_not_hide_a_failed_retention_scan(
    shipper, make_only_job_overdue, monkeypatch
):
    make_only_job_overdue("survey_retention")
    with monkeypatch.context() as patch:
        patch.setattr(retention_scan, "run_scan", lambda: 1 / 0)
        run_job_once("survey_retention")

    run_job_once("survey_retention")  # The next scan is not due yet.

    assert get_late_jobs(shipper) == {"survey_retention"}
    RetentionScan.objects.update(next_at=database.get_database_time())
    run_job_once("survey_retention")
    assert "survey_retention" not in get_late_jobs(shipper)


def test_restarting_a_runner_does_not_hide_a_late_job(shipper, make_only_job_overdue):
    make_only_job_overdue("sign_checkpoints")

    jobs.record_runner_start()

    assert get_late_jobs(shipper) == {"sign_checkpoints"}
