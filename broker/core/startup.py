"""The checks and migrations that a process runs before it uses the database."""

import logging
import time
from collections.abc import Callable

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.dispatch import Signal

from broker.core import db
from broker.core.crypto import compute_hmac
from broker.core.db import version_fence
from broker.core.db.advisory_locks import LockKey
from broker.core.jobs import start_polling_thread
from broker.core.models import Deployment

logger = logging.getLogger(__name__)

MIN_POSTGRES = 15
VERSION_CHECK_SECONDS = 2

# A receiver raises ImproperlyConfigured to stop the process with that message.
database_ready = Signal()
"""Sent to every command once the database is migrated."""
service_starting = Signal()
"""Sent after that by `serve` and `jobs`, once, before any worker starts."""
worker_started = Signal()
"""Sent in each server process before its first request. Receivers start threads."""


def prepare_database(
    write_status: Callable[[str], None] = lambda _line: None, *, may_upgrade: bool = False
) -> None:
    """Connect, set up a new database, and check that our keys are this database's.

    An existing database with pending migrations is migrated only with `may_upgrade`. Otherwise this
    raises ImproperlyConfigured: servers of the older version may still be using it.
    """
    # The pool would report a connection error only as a timeout.
    with open_unpooled_connection() as session:
        check_server(session)
        if refusal := version_fence.find_refusal():
            raise ImproperlyConfigured(refusal)
        if has_pending_migrations():
            # Check again under the lock, since another process may be migrating.
            acquire_migration_lock(session)
            if has_pending_migrations():
                if not (may_upgrade or is_new_database()):
                    raise ImproperlyConfigured(
                        "The database is from an older version, so nothing was done. Take a "
                        "backup, then run `outcome-broker migrate` or `outcome-broker serve`."
                    )
                write_status("Migrating the database.")
                run_migrations()
    check_secret_key()
    database_ready.send(None)


def stop_after_upgrade(stop: Callable[[], None]) -> None:
    """Call `stop` once, from a thread, when a newer version has fenced this one out."""
    is_stopping = False

    def check_schema_version() -> None:
        nonlocal is_stopping
        if not is_stopping and (refusal := version_fence.find_refusal()):
            is_stopping = True
            logger.error("Stopping. %s", refusal)
            stop()

    start_polling_thread(check_schema_version, seconds=VERSION_CHECK_SECONDS)


def is_new_database() -> bool:
    """Return whether no broker has used the database yet. Its first migration may be unfinished."""
    has_table = Deployment._meta.db_table in connection.introspection.table_names(
        include_views=True
    )
    return not (has_table and Deployment.objects.exists())


def acquire_migration_lock(session: psycopg.Connection) -> None:
    """Acquire the migration lock, which `session` holds until its transaction ends.

    It polls, and never keeps a snapshot, because CREATE INDEX CONCURRENTLY would wait for one.
    """
    session.rollback()
    session.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    session.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    # Unprepared and without parameters, so that no open portal keeps the statement's snapshot.
    try_lock_sql = f"SELECT pg_try_advisory_xact_lock({LockKey.MIGRATION})"
    while session.execute(try_lock_sql, prepare=False).fetchone() != (True,):
        time.sleep(0.1)


def check_server(session: psycopg.Connection) -> None:
    """Raise ImproperlyConfigured if the server's version, encoding or pooler is unsupported."""
    if session.info.server_version < MIN_POSTGRES * 10_000:
        raise ImproperlyConfigured(f"The broker needs PostgreSQL {MIN_POSTGRES} or later.")
    if session.info.parameter_status("server_encoding") != "UTF8":
        raise ImproperlyConfigured("The database must be created with the encoding UTF8.")
    # Without a pooler, the broker sets these parameters itself.
    if db.is_behind_pooler(session):
        db.check_pooler_session(session)


def run_migrations() -> None:
    """Apply pending migrations. The caller must hold the migration lock."""
    [(may_create,)] = db.execute_sql("SELECT has_schema_privilege(current_schema(), 'CREATE')")
    if not may_create:
        raise ImproperlyConfigured(
            "The database needs migrating, and this role may not create tables. "
            "Run `outcome-broker migrate` with the DATABASE_URL of the database's owner."
        )
    call_command("migrate", verbosity=0, interactive=False, skip_checks=True, holds_lock=True)


def open_unpooled_connection() -> psycopg.Connection:
    """Return a new connection outside the pool, without the broker's session timeouts."""
    return psycopg.connect(**connection.get_connection_params())


def has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def check_secret_key() -> None:
    """Raise ImproperlyConfigured unless SECRET_KEY is this database's. The first call binds it."""
    check = compute_hmac("secret-key-check", "")
    deployment, _ = Deployment.objects.get_or_create(id=1, defaults={"secret_key_check": check})
    if deployment.secret_key_check != check:
        raise ImproperlyConfigured(
            "BROKER_SECRET_KEY is not the key that this database was set up with. "
            "Use the same key on every machine."
        )
