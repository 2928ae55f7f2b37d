"""The application role and the pooler of docs/deployment.md."""

import psycopg
import pytest

TRIGGER_BYPASS_STATEMENTS = [
    "ALTER TABLE execution_outcome DISABLE TRIGGER USER",
    "SET session_replication_role = replica",
    "DROP FUNCTION broker_may_dispose CASCADE",
    "CREATE OR REPLACE FUNCTION broker_may_dispose(uuid) RETURNS bool LANGUAGE sql RETURN true",
    "CREATE TEMPORARY TABLE shadow (id uuid)",
    "TRUNCATE execution_outcome CASCADE",
    "DROP TABLE execution_outcome CASCADE",
]


def test_role_cannot_bypass_triggers(replicated):
    with psycopg.connect(replicated.get_direct_url(), autocommit=True) as connection:
        for statement in TRIGGER_BYPASS_STATEMENTS:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


def test_backup_needs_a_direct_connection(replicated, tmp_path):
    run, path = replicated.installation.run, tmp_path / "backup"

    assert "reaches PostgreSQL directly" in run("backup", path).stderr
    assert run("backup", path, DATABASE_URL=replicated.get_direct_url()).stderr == ""
    assert path.stat().st_size > 10_000


def test_pooler_without_durable_commits_is_refused(replicated):
    database = replicated.database
    database.primary.query("ALTER ROLE broker_app SET synchronous_commit = off")
    database.pooler.kill()
    database.start_pooler()

    assert "SET synchronous_commit = on" in replicated.installation.run("pause").stderr
