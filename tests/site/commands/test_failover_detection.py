"""Failovers of a real primary. The broker's role is not a superuser, and uses PgBouncer."""

import pytest

from reconciliation import jobs
from reconciliation.models import DatabaseIdentity, DataLoss, Pause
from reconciliation.services import controls, failover
from tests.support.effects import ADMINISTRATOR, CANCEL, build_cancel_body, get_state
from tests.support.installation import create_authenticated_client
from tests.support.partner import get_error_summary
from tests.support.processes import PYTHON, run_command
from tests.support.waiting import wait_until

PAUSED = (503, "action-paused")
PROPOSE_FROM_PYTHON = f"""
import django
django.setup()
from reconciliation.effects import Caller, propose
propose(Caller("shipper", "script"), action="{CANCEL}", input={{"subscriptionId": "sub-1"}},
        deduplication_key="lost")
"""


def start_server(replicated, billing, **options):
    replicated.installation.variables["BROKER_ACTIONS"] = billing.path
    return create_authenticated_client(
        replicated.installation.serve(**options), replicated.credentials
    )


def propose(http, subscription, key):
    """Retry the proposal until its response is not `unavailable`, and return that response."""
    responses = []

    def is_available():
        responses.append(http.post("/effects", json=build_cancel_body(subscription, key)))
        return responses[-1].json().get("code") != "unavailable"

    wait_until(is_available, timeout=60)
    return responses[-1]


def get_pause_reasons(replicated):
    sql = "SELECT text FROM effect_pause JOIN audit_reason USING (entry_id) WHERE action = '*'"
    return [text for (text,) in replicated.database.primary.query(sql, "broker")]


def test_asynchronous_failover_pauses_a_running_server(replicated, billing):
    database = replicated.database
    http = start_server(replicated, billing)
    database.add_standby(synchronous=False)
    database.standby.kill()
    lost = propose(http, "sub-1", "lost").json()

    database.fail_over()

    assert get_error_summary(propose(http, "sub-1", "lost")) == PAUSED
    assert "replication was not synchronous" in get_pause_reasons(replicated)[0]
    assert f"{CANCEL}  until" in replicated.installation.run_checked("resume")
    found = propose(http, "sub-1", "lost").json()
    assert (found["id"], found["outcome"]) == (lost["id"], "COMMITTED")
    assert get_error_summary(propose(http, "sub-2", "new")) == PAUSED
    assert len(billing.sent) == 1


def test_asynchronous_failover_pauses_a_new_python_caller(replicated, billing):
    def run_script():
        variables = replicated.installation.variables | {
            "BROKER_ACTIONS": billing.path,
            "DATABASE_URL": replicated.get_direct_url(),
            "DJANGO_SETTINGS_MODULE": "broker.site.settings",
        }
        return run_command(PROPOSE_FROM_PYTHON, program=PYTHON, **variables)

    replicated.database.add_standby(synchronous=False)
    replicated.database.standby.kill()
    assert run_script().stderr == ""

    replicated.database.fail_over()

    assert "Problem: Nothing was recorded" in run_script().stderr
    assert len(billing.sent) == 1


def test_synchronous_failover_pauses_only_once_replication_was_disabled(replicated, billing):
    database = replicated.database
    http = start_server(replicated, billing)
    database.add_standby()
    propose(http, "sub-1", "replicated").raise_for_status()

    database.fail_over()
    database.add_standby()

    assert get_state(propose(http, "sub-2", "new").json()) == ("COMMITTED", None)
    assert database.primary.query("SELECT FROM data_loss", "broker") == []

    # This standby never learns that the primary stopped waiting for it.
    database.standby.kill()
    database.primary.set_parameter("synchronous_standby_names", "")
    propose(http, "sub-3", "lost").raise_for_status()
    database.fail_over()
    database.primary.set_parameter("synchronous_standby_names", "")

    assert get_error_summary(propose(http, "sub-3", "lost")) == PAUSED
    assert "lacks an effect" in get_pause_reasons(replicated)[0]
    assert len(billing.sent) == 3


def test_primary_that_promotes_itself_is_a_data_loss_only_if_its_data_is_old(replicated):
    """A restored snapshot or cold copy differs from a restarted primary only in its data's age."""
    database = replicated.database

    def restart_and_resume(*, heartbeat_age_seconds):
        database.primary.query(
            f"DELETE FROM heartbeat; INSERT INTO heartbeat (name, at) VALUES ("
            f"'{jobs.detect_failover.__name__}', now() - interval '{heartbeat_age_seconds} s')",
            "broker",
        )
        database.primary.restart_as_standby()
        database.primary.promote()
        database.wait_for_standby()
        url = replicated.get_direct_url()
        return replicated.installation.run_checked("resume", DATABASE_URL=url)

    database.add_standby()
    replicated.installation.run_checked("resume")  # Stores that replication is synchronous.

    assert restart_and_resume(heartbeat_age_seconds=0) == "Paused: nothing.\n"
    assert database.primary.query("SELECT timeline FROM database_identity", "broker") == [(2,)]
    output = restart_and_resume(heartbeat_age_seconds=failover.MAX_RESTART_SECONDS)
    assert "Effects may have been lost" in output


@pytest.mark.parametrize("replays_commits", [True, False])
def test_archive_recovery_is_a_data_loss_despite_synchronous_replication(
    replicated, replays_commits
):
    database = replicated.database
    database.add_standby()
    replicated.installation.run_checked("resume")  # Stores that replication is synchronous.
    copy = database.standby if replays_commits else database.create_base_backup()
    copy.kill()
    database.primary.kill()
    (copy.data / "standby.signal").rename(copy.data / "recovery.signal")
    (copy.data / "postgresql.auto.conf").write_text("restore_command = 'false'\n")
    database.primary = copy.start()
    wait_until(lambda: copy.query("SELECT pg_is_in_recovery()") == [(False,)])

    output = replicated.installation.run_checked("resume", DATABASE_URL=replicated.get_direct_url())

    assert "Effects may have been lost" in output


def test_planned_move_needs_one_resume(replicated):
    primary = replicated.database.primary
    replicated.database.pooler.kill()
    primary.query("CREATE DATABASE moved TEMPLATE broker OWNER broker_owner")
    url = replicated.get_direct_url().removesuffix("broker") + "moved"

    output = replicated.installation.run_checked("resume", "--nothing-lost", DATABASE_URL=url)

    assert output == "Paused: nothing.\n"
    ended = "SELECT cause FROM data_loss WHERE checks_end_at < now()"
    assert primary.query(ended, "moved") == [("failover",)]


def test_disposal_stops_before_the_jobs_record_the_change(db):
    DatabaseIdentity.objects.update(identity="another cluster")
    assert controls.is_disposal_paused()

    for _ in range(2):
        jobs.detect_failover()

    assert (Pause.objects.get().action, DataLoss.objects.count()) == (Pause.EVERYTHING, 1)
    controls.resume_actions(actor=ADMINISTRATOR, reason="Holds are placed again.")
    assert not controls.is_disposal_paused()
