"""Database fixtures. Every test commits, since most invariants are checked at commit."""

import importlib
import uuid
from contextlib import contextmanager

import psycopg
import pytest
from django.db import connection, transaction
from psycopg.conninfo import make_conninfo

from broker.core.startup import open_unpooled_connection, prepare_database
from tests.support.machine import lock_shared_path
from tests.support.schema_cache import create_schema

TEMPLATE_NAME = "migrated_template"
KEPT_TABLES = {
    *("django_migrations", "django_content_type", "auth_permission"),
    *("deployment_rows", "database_identity"),
}
_USED_TABLES_SQL = """
    SELECT relname FROM pg_class
    WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND pg_relation_size(oid) > 0
"""


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings_parallel_suffix):
    """Migrate one database for the whole run, and make each worker's database a copy of it."""
    with lock_shared_path(TEMPLATE_NAME) as marker, open_unpooled_connection() as admin:
        if not marker.exists():
            admin.autocommit = True
            # This cluster is thrown away. Tests that crash PostgreSQL have clusters of their own.
            admin.execute("ALTER SYSTEM SET fsync = off")
            admin.execute("SELECT pg_reload_conf()")
            admin.execute(f"CREATE DATABASE {TEMPLATE_NAME}")
            create_schema(make_conninfo(get_database_url(), dbname=TEMPLATE_NAME))
            marker.touch()
    connection.settings_dict["TEST"]["TEMPLATE"] = TEMPLATE_NAME


def reset_database_identity(url):
    """Store the identity of the copy at `url`, which would otherwise look like a failover."""
    migration = importlib.import_module("reconciliation.migrations.0004_data_loss")
    with psycopg.connect(url) as session:
        session.execute(f"DELETE FROM database_identity; {migration.STORE_IDENTITY}")


@pytest.fixture(scope="session")
def prepared_database(django_db_setup, django_db_blocker):
    reset_database_identity(get_database_url())
    with django_db_blocker.unblock():
        prepare_database()


@pytest.fixture
def db(prepared_database, django_db_blocker):
    """Replace pytest-django's fixture, whose TRUNCATE the ledger's triggers reject."""
    with django_db_blocker.unblock():
        yield
        try:
            clear_tables()
        finally:
            connection.close()


@contextmanager
def _create_database(template):
    name = f"temporary_{uuid.uuid4().hex}"
    with psycopg.connect(get_database_url(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield make_conninfo(get_database_url(), dbname=name)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def empty_database(db):
    """The URL of another database, which has no tables."""
    with _create_database("template1") as url:
        yield url


@pytest.fixture
def migrated_database(db):
    """The URL of another database, on which only `migrate` has run."""
    with _create_database(TEMPLATE_NAME) as url:
        reset_database_identity(url)
        yield url


def fetch_rows(url, sql):
    with psycopg.connect(url) as session:
        return session.execute(sql).fetchall()


@contextmanager
def disable_triggers():
    """Yield a cursor in a transaction that bypasses triggers and foreign keys, as a superuser."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        yield cursor


def clear_tables():
    """Delete every row. Planning a DELETE for each table, empty or not, took five times as long."""
    with disable_triggers() as cursor:
        cursor.execute(_USED_TABLES_SQL)
        tables = {name for (name,) in cursor.fetchall()} - KEPT_TABLES
        deletions = (f'DELETE FROM "{table}"' for table in tables)
        cursor.execute("; ".join(["SET LOCAL enable_seqscan = on", *deletions]))


def drop_other_connections():
    """Terminate the servers' sessions. This process's idle ones end too, so its pool is drained."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    connection.pool.drain()


def get_database_url():
    """Return the connection string by which another process reaches the test database."""
    options = connection.settings_dict
    return make_conninfo(
        host=options["HOST"], port=options["PORT"], user=options["USER"], dbname=options["NAME"]
    )
