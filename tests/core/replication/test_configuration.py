"""Server settings under which a commit could be acknowledged without a standby that has it."""

import pytest

from broker.site.postgres.checks import find_unsafe_standby_names
from tests.support.installation import get_error_line
from tests.support.primary_and_standby import STANDBY_NAMES

PUBLIC_URL = "https://broker.example.com"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", []),
        ("db1", []),
        ('FIRST 1 (db1, "db*", "a, *")', []),
        ("*", ["*"]),
        ('"*"', ["*"]),
        ("db1,*", ["*"]),
        ("ANY 2(db1, *)", ["*"]),
        ("2 (db1, PG_RECEIVEWAL)", ["pg_receivewal"]),
    ],
)
def test_unsafe_standby_names_are_found_in_each_syntax(setting, expected):
    assert find_unsafe_standby_names(setting) == expected


def test_deploy_check_refuses_the_wildcard_and_accepts_the_guide(broker):
    def run_check(standby_names):
        broker.database.primary.set_parameter("synchronous_standby_names", standby_names)
        arguments = "check", "--deploy", "--fail-level", "INFO"
        return broker.installation.run(*arguments, BROKER_PUBLIC_URL=PUBLIC_URL)

    wildcard, guide = run_check("*"), run_check(STANDBY_NAMES)

    assert wildcard.returncode == 1
    assert "synchronous_standby_names contains *" in wildcard.stderr
    assert (guide.returncode, guide.stderr) == (0, "")


def test_wal_archiver_does_not_count_as_the_guides_standby(broker):
    archiver = broker.database.start_wal_archiver()
    try:
        states = broker.query("SELECT application_name, sync_state FROM pg_stat_replication")
    finally:
        archiver.kill()

    assert dict(states)["pg_receivewal"] == "async"


def test_pooled_role_that_hides_warnings_is_refused(replicated):
    database = replicated.database
    database.primary.query("ALTER ROLE broker_app SET client_min_messages = error")
    database.pooler.kill()
    database.start_pooler()

    assert "SET client_min_messages = warning" in get_error_line(
        replicated.installation.run("pause")
    )
