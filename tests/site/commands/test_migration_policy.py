"""Only `serve`, `migrate` and `restore` migrate an existing database, and one at a time."""

import json
import subprocess
import zipfile

import psycopg
import pytest
from django.conf import settings

from broker.core.startup import acquire_migration_lock
from broker.site.postgres import binaries
from tests.site.backups.test_released_backups import RELEASED_DIRECTORY
from tests.support.database import fetch_rows
from tests.support.effects import build_actions_document, to_toml
from tests.support.installation import get_error_line
from tests.support.processes import MANAGE, Server, build_environment, find_free_port, run_command
from tests.support.waiting import wait_until

LOCK_WAITERS_QUERY = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND application_name ~ '^outcome-broker/'
      AND query ~ 'pg_try_advisory_xact_lock'
"""


@pytest.fixture
def old_deployment(empty_database):
    """The environment variables of a database that holds a release's data, unmigrated."""
    psql = binaries.find_pg_dump(settings.BROKER_DATA_DIR, server_major=15).with_name("psql")
    with zipfile.ZipFile(RELEASED_DIRECTORY / "67919e3.backup") as archive:
        command = [psql, "--no-psqlrc", "--single-transaction", "--file=-", empty_database]
        subprocess.run(command, input=archive.read("database.sql"), check=True, capture_output=True)
        keys = json.loads(archive.read("manifest.json"))["keys"]
    return {"DATABASE_URL": empty_database, **keys}


def count_migrations(variables):
    return fetch_rows(variables["DATABASE_URL"], "SELECT count(*) FROM django_migrations")[0][0]


def test_other_commands_leave_an_old_database_unmigrated(old_deployment, tmp_path):
    migration_count = count_migrations(old_deployment)

    for arguments in (["add_partner", "acme"], ["jobs"]):
        message = get_error_line(run_command(*arguments, **old_deployment))
        assert "outcome-broker migrate" in message
    backup = run_command("backup", tmp_path / "before-upgrade.zip", **old_deployment)

    assert (backup.returncode, backup.stderr) == (0, "")
    assert count_migrations(old_deployment) == migration_count


def test_check_actions_works_before_the_migration(old_deployment, tmp_path):
    document = build_actions_document()
    document["verifiers"] = {}
    document["actions"] = {}
    (path := tmp_path / "actions.toml").write_text(to_toml(document))

    result = run_command("check_actions", BROKER_ACTIONS=path, **old_deployment)

    assert (result.returncode, result.stderr) == (0, "")
    assert "Its effects cannot be read again" in result.stdout


def test_serve_and_migrate_wait_for_one_lock(old_deployment, tmp_path):
    url, migration_count = old_deployment["DATABASE_URL"], count_migrations(old_deployment)
    with psycopg.connect(url) as lock_holder:
        acquire_migration_lock(lock_holder)
        server = Server(tmp_path / "serve.log", port=find_free_port(), **old_deployment)
        migrate = subprocess.Popen([*MANAGE, "migrate"], env=build_environment(**old_deployment))
        try:
            wait_until(
                lambda: migrate.poll() is not None or len(fetch_rows(url, LOCK_WAITERS_QUERY)) == 2
            )
            assert count_migrations(old_deployment) == migration_count
            lock_holder.rollback()

            assert migrate.wait(120) == 0
            wait_until(server.is_ready, timeout=120)
            assert count_migrations(old_deployment) > migration_count
        finally:
            server.kill()
            migrate.kill()
            migrate.wait()
