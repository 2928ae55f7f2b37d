"""After an upgrade, the database refuses the processes of the older version."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import psycopg
import pytest
from django.db import connection

from broker.core import db as sql
from broker.core.db import version_fence
from broker.core.schema_version import SCHEMA_VERSION
from tests.bench.released_filter import RELEASED_COMMIT
from tests.site.commands.test_migration_policy import old_deployment as old_deployment
from tests.support.database import fetch_rows, get_database_url
from tests.support.effects import CANCEL, build_actions_document, to_toml
from tests.support.installation import get_error_line
from tests.support.loopback import respond_with
from tests.support.machine import ROOT
from tests.support.processes import build_environment, run_command
from tests.support.waiting import wait_until

DIRECTORY = Path(__file__).parent
REFUSAL = "A newer version of Outcome Broker has upgraded this database"
RELEASED_PATHS = ["broker", "outcomes", "reconciliation", "templates", "tests/support"]
# The attempt's deadline is minutes away, so the script takes it as past.
RECOVER_SCRIPT = """
from broker.core.actors import Actor
from reconciliation import effects, repository
from reconciliation.models import Effect

effect = Effect.objects.get(version=None, deduplication_key="upgrade-in-flight")
repository._LOST = "version IS NULL"
repository.record_lost_attempts()
attempt = effects.propose(
    effects.Caller("shipper", effect.client_id),
    action=effect.action,
    input={"subscriptionId": "in-flight"},
    deduplication_key=effect.deduplication_key,
)
recovery = effects.recover(attempt.id, by=Actor.for_command(), reason="Upgraded.")
print(attempt.outcome, attempt.reason, recovery.outcome)
"""


@pytest.fixture
def released_source(tmp_path):
    """A directory that holds the released commit's code."""
    command = ["git", "archive", RELEASED_COMMIT, *RELEASED_PATHS]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout's history lacks {RELEASED_COMMIT}.")
    (directory := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-xC", directory], input=archive.stdout, check=True)
    (directory / "tests" / "__init__.py").touch()
    return directory


def write_actions_file(directory, provider_url):
    document = build_actions_document(provider_url)
    del document["connections"]["records"]
    document["actions"][CANCEL]["verifier"] = "always-present@1"
    document["actions"][CANCEL]["provider"]["timeout"] = 300
    verifier = {"python": "released_verifier:AlwaysPresent", "final_after": 0}
    document["verifiers"] = {"always-present@1": verifier}
    (path := directory / "actions.toml").write_text(to_toml(document))
    return path


def test_released_process_is_refused_and_its_attempt_is_recovered(
    old_deployment, released_source, loopback, tmp_path
):
    is_migrated = threading.Event()

    def handle_dispatch(call):
        if call.target.endswith("/in-flight"):
            is_migrated.wait(300)
        return respond_with(200)

    provider = loopback(handle_dispatch)
    variables = old_deployment | {"BROKER_ACTIONS": write_actions_file(tmp_path, provider.url)}
    environment = build_environment(
        **variables, PYTHONPATH=released_source, DJANGO_SETTINGS_MODULE="broker.site.settings"
    )
    with subprocess.Popen(
        [sys.executable, DIRECTORY / "released_program.py"],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as released:
        try:
            before = json.loads(released.stdout.readline())
            wait_until(lambda: provider.calls[-1].target.endswith("/in-flight"))
            migration = run_command("migrate", **old_deployment)
        finally:
            is_migrated.set()
        after, attempt_error = map(json.loads, released.communicate("\n")[0].splitlines())

    assert (migration.returncode, migration.stderr) == (0, "")
    assert before["statuses"] == dict.fromkeys(before["statuses"], 200)
    assert before["errors"] == dict.fromkeys(before["errors"])
    assert after["statuses"] == dict.fromkeys(before["statuses"], 503)
    assert {name: e for name, e in after["errors"].items() if REFUSAL not in str(e)} == {}
    assert attempt_error
    script = f"import sys; sys.path.append({str(DIRECTORY)!r})\n{RECOVER_SCRIPT}"
    recovery = run_command("shell", "-v0", "-c", script, **variables)
    assert (recovery.stdout, recovery.stderr) == ("UNKNOWN process-lost COMMITTED\n", "")
    sent = [call.target.rpartition("/")[2] for call in provider.calls]
    assert sent == ["settled", "new-1", "in-flight"]


def test_this_version_stops_when_the_next_one_migrates(migrated_database, serve, tmp_path):
    server = serve(jobs=True, DATABASE_URL=migrated_database)
    wait_until(lambda: fetch_rows(migrated_database, "SELECT FROM procrastinate_workers"))

    with psycopg.connect(migrated_database) as session:
        session.execute(version_fence._CREATE_FUNCTIONS_SQL.format(version=SCHEMA_VERSION + 1))

    server.process.wait(90)
    assert f"Stopping. {REFUSAL}" in server.log.read_text()
    for command in (["migrate"], ["pause"], ["backup", tmp_path / "backup"]):
        assert REFUSAL in get_error_line(run_command(*command, DATABASE_URL=migrated_database))


@pytest.mark.parametrize(
    ("application_name", "is_refused"),
    [
        ("outcome-broker", True),
        ("name-from-the-url", True),
        (f"outcome-broker/{SCHEMA_VERSION - 1}", True),
        (f"outcome-broker/{SCHEMA_VERSION} name-from-the-url", False),
        (f"outcome-broker/{SCHEMA_VERSION + 10}", False),
        ("psql", False),
    ],
)
def test_application_name_decides_access(db, application_name, is_refused):
    with psycopg.connect(get_database_url(), application_name=application_name) as session:
        session.autocommit = True
        for statement in ("SELECT FROM api_client", "DELETE FROM webhook"):
            if is_refused:
                with pytest.raises(psycopg.OperationalError, match=REFUSAL):
                    session.execute(statement)
            else:
                session.execute(statement)


def test_only_the_dependent_tables_have_no_trigger(db):
    fenced = sql.execute_sql(
        "SELECT tgrelid::regclass::text FROM pg_trigger WHERE tgname = 'version_fence'"
    )

    unfenced = set(connection.introspection.table_names()) - {table for (table,) in fenced}

    names = {table.removesuffix(version_fence.TABLE_SUFFIX) for table in unfenced}
    assert names == {*version_fence._DEPENDENT_TABLES, "django_migrations"}
