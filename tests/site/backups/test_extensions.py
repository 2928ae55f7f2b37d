"""Backing up and restoring, as the database's owner, beside extensions that a superuser added."""

import subprocess
import uuid

import psycopg
import pytest
from django.conf import settings
from psycopg.conninfo import make_conninfo

from broker.site.postgres import binaries
from tests.support.database import fetch_rows, get_database_url
from tests.support.processes import run_command

# Extensions such as PostGIS and pg_cron have a table whose rows pg_dump includes. None in
# PostgreSQL's own distribution does, so this adds one to pg_stat_statements.
INSTALL_EXTENSIONS = """
    CREATE SCHEMA monitoring;
    GRANT USAGE ON SCHEMA monitoring TO PUBLIC;
    CREATE EXTENSION pg_buffercache SCHEMA monitoring;
    CREATE EXTENSION pg_stat_statements;
    CREATE TABLE extension_settings AS SELECT 7 AS id;
    ALTER EXTENSION pg_stat_statements ADD TABLE extension_settings;
    UPDATE pg_extension SET extconfig = ARRAY['extension_settings'::regclass::oid],
        extcondition = '{""}' WHERE extname = 'pg_stat_statements';
"""
EXTENSIONS_QUERY = "SELECT extname FROM pg_extension WHERE extname <> 'plpgsql' ORDER BY 1"


@pytest.fixture
def create_database(db):
    """Create a database that an unprivileged role owns. Returns that role's URL for it."""
    owner, names = f"owner_{uuid.uuid4().hex}", []

    def create(superuser_sql=""):
        names.append(name := f"{owner}_{len(names)}")
        admin.execute(f"CREATE DATABASE {name} OWNER {owner}")
        with psycopg.connect(get_database_url(), dbname=name) as superuser:
            superuser.execute(superuser_sql)
        return make_conninfo(get_database_url(), dbname=name, user=owner)

    with psycopg.connect(get_database_url(), autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {owner} LOGIN")
        yield create
        for name in names:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"DROP ROLE {owner}")


def copy_database(source_url, target_url):
    """Load a dump of `source_url` as the role of `target_url`, which is faster than migrating."""
    pg_dump = binaries.find_pg_dump(settings.BROKER_DATA_DIR, server_major=15)
    sql = subprocess.check_output([pg_dump, "--no-owner", source_url])
    psql = [pg_dump.with_name("psql"), "-Xq1", "-v", "ON_ERROR_STOP=1", "--file=-", target_url]
    subprocess.run(psql, input=sql, check=True)


def run_successfully(url, *arguments) -> subprocess.CompletedProcess:
    result = run_command(*arguments, DATABASE_URL=url)
    assert result.returncode == 0, result.stderr
    return result


def test_owner_restores_with_or_without_the_extensions(
    create_database, migrated_database, tmp_path
):
    source, backup = create_database(INSTALL_EXTENSIONS), tmp_path / "backup.zip"
    copy_database(migrated_database, source)
    run_successfully(source, "add_partner", "shipper")
    with psycopg.connect(source) as owner:  # A trusted extension, which any owner may create.
        owner.execute("CREATE EXTENSION pg_trgm")
        owner.execute("CREATE INDEX name_trigrams ON organization USING gin (name gin_trgm_ops)")
    run_successfully(source, "backup", backup)
    plain, prepared = create_database(), create_database(INSTALL_EXTENSIONS)

    plain_log = run_successfully(plain, "restore", backup).stderr
    prepared_log = run_successfully(prepared, "restore", backup).stderr

    assert "Extension pg_stat_statements was not restored" in plain_log
    assert fetch_rows(plain, EXTENSIONS_QUERY) == [("pg_trgm",)]
    assert prepared_log == ""
    assert fetch_rows(prepared, EXTENSIONS_QUERY) == fetch_rows(source, EXTENSIONS_QUERY)
    for url in (plain, prepared):
        assert fetch_rows(url, "SELECT id FROM organization") == [("shipper",)]
