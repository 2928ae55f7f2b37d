"""Restoring a backup. Loading it and suspending the broker are one transaction."""

import io
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import psycopg
from django.conf import settings
from django.core.management.base import CommandError
from django.db import OperationalError, connection, transaction
from django.db.migrations.loader import MigrationLoader

from broker.core import audit, db, startup
from broker.core.actors import Actor
from broker.core.db.advisory_locks import LockKey, acquire_advisory_lock
from broker.core.db.errors import is_lock_unavailable
from broker.core.suspension import start_suspension
from broker.site import environment, key_files
from broker.site.backups import archive, extensions
from reconciliation.models import DataLoss
from reconciliation.services.data_loss import record_data_loss
from reconciliation.services.failover import accept_database

LOCK_TIMEOUT_SECONDS = 30
# The tables that start-up alone writes to. A row in any other table is a record.
_STARTUP_TABLE_PATTERN = re.compile(
    r"django_\w+|procrastinate_\w+|auth_(permission|group\w*)"
    r"|deployment(_rows)?|database_identity|heartbeat|sign_in_cache|signing_key|checkpoint"
    r"|retention_survey|retention_action_period|ledger_verification|checkpoint_export|search_cursor"
)
_LIST_TABLES_SQL = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = pg_class.oid AND deptype = 'e')
    ORDER BY 1
"""
_LIST_DROP_STATEMENTS_SQL = """
    SELECT format('DROP %%s IF EXISTS %%s CASCADE', kind, name) FROM (
        SELECT 'ROUTINE', oid::regprocedure::text, oid, pronamespace FROM pg_proc
        UNION ALL
        SELECT 'TYPE', oid::regtype::text, oid, typnamespace FROM pg_type
        WHERE typtype IN ('c', 'd', 'e')
        UNION ALL
        SELECT 'SEQUENCE', oid::regclass::text, oid, relnamespace FROM pg_class WHERE relkind = 'S'
    ) AS object (kind, name, id, schema)
    WHERE schema = current_schema()::regnamespace
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = id AND deptype = 'e')
"""
_OTHER_BROKERS_SQL = """
    SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND application_name ~ '^outcome-broker(/|$)' LIMIT 1
"""
_COPY_PATTERN = re.compile(rb"COPY \S+ .*FROM stdin;\n")
# psql's meta-commands, and a parameter that only newer servers have.
_SKIPPED_PREFIXES = (b"\\restrict ", b"\\unrestrict ", b"SET transaction_timeout ")


def restore_backup(path: Path, *, by: Actor) -> archive.Manifest:
    """Load the backup at `path` into a database with no records, and return its manifest."""
    manifest = archive.read_manifest(path)
    archive.verify_checksum(path)
    new_keys = _get_changed_keys(manifest)
    is_broker_running = _check_server()
    with _revert_keys_on_failure(new_keys), transaction.atomic(durable=True):
        db.execute_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        acquire_advisory_lock(LockKey.MIGRATION)
        # Checked before locking, so that a rejected restore does not block a running broker.
        tables = _list_unused_tables()
        if new_keys and is_broker_running:
            raise CommandError(
                "A running broker holds other keys than the backup's. Stop serve and jobs first."
            )
        if tables:
            _drop_schema_objects(tables)
        with archive.open_for_reading(path) as sql, connection.wrap_database_errors:
            _run_script(connection.connection, io.BufferedReader(sql, 1 << 20))  # type: ignore[type-var]
        _upgrade_schema()
        settings.SECRET_KEY = manifest.keys["BROKER_SECRET_KEY"]
        startup.check_secret_key()
        _suspend_until_resume(manifest, by=by)
        for name, key in new_keys.items():
            key_files.replace_key(name, settings.BROKER_DATA_DIR, key)
    return manifest


def _suspend_until_resume(manifest: archive.Manifest, *, by: Actor) -> None:
    start_suspension(audit.record_entry(by, "backup.restore", "backup", manifest.taken_at))
    reason = f"Restored from the backup of {manifest.taken_at}."
    record_data_loss(DataLoss.Cause.RESTORE, actor=by, reason=reason)
    accept_database()


def _get_changed_keys(manifest: archive.Manifest) -> dict[str, str]:
    current_keys = archive.get_current_keys()
    changed = {name: key for name, key in manifest.keys.items() if key != current_keys[name]}
    for name in changed:
        if environment.get_string(name):
            raise CommandError(f"{name} is not the key in the backup. Unset it, or set that key.")
    return changed


@contextmanager
def _revert_keys_on_failure(names: Iterable[str]) -> Iterator[None]:
    previous_keys = archive.get_current_keys()
    try:
        yield
    except BaseException:
        for name in names:
            key_files.replace_key(name, settings.BROKER_DATA_DIR, previous_keys[name])
        raise


def _check_server() -> bool:
    """Check the server, and return whether another broker uses it. Call before the pool opens."""
    with startup.open_unpooled_connection() as session:
        startup.check_server(session)
        if db.is_behind_pooler(session):
            raise CommandError("Give restore a DATABASE_URL that reaches PostgreSQL directly.")
        session.execute("SET application_name = 'outcome-broker restore'")
        return session.execute(_OTHER_BROKERS_SQL).fetchone() is not None


def _list_unused_tables() -> list[str]:
    """Return the database's tables. Raise `CommandError` if any holds records or is foreign."""
    tables = [name for (name,) in db.execute_sql(_LIST_TABLES_SQL)]
    if tables and {"deployment", "deployment_rows"}.isdisjoint(tables):
        raise CommandError("The database holds another program's tables. Use an empty one.")
    _require_no_records(tables)
    return tables


def _lock_tables(tables: list[str]) -> None:
    """Lock all of `tables`. Waiting for one while holding others could deadlock with the jobs."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            with transaction.atomic():
                db.execute_sql(f"LOCK TABLE {', '.join(tables)} NOWAIT")
            return
        except OperationalError as error:
            if not is_lock_unavailable(error):
                raise
            time.sleep(0.02)
    raise CommandError("Another session keeps the tables in use. Stop serve and jobs first.")


def _drop_schema_objects(tables: list[str]) -> None:
    _lock_tables(tables)
    _require_no_records(tables)
    db.execute_sql(f"DROP TABLE {', '.join(tables)} CASCADE")
    for (statement,) in db.execute_sql(_LIST_DROP_STATEMENTS_SQL):
        db.execute_sql(statement)


def _require_no_records(tables: list[str]) -> None:
    for table in tables:
        if not _STARTUP_TABLE_PATTERN.fullmatch(table) and db.execute_sql(
            f"SELECT true FROM {table} LIMIT 1"
        ):
            raise CommandError(
                f"The database holds records (in {table}), so nothing was changed. "
                "Restore into a new BROKER_DATA_DIR or an empty database."
            )


def _run_script(session: psycopg.Connection, lines: Iterator[bytes]) -> None:
    """Execute pg_dump's output `lines` as psql would, but in the transaction of `session`."""
    statements = bytearray()
    for line in lines:
        if _COPY_PATTERN.fullmatch(line):
            session.execute(bytes(statements), prepare=False)
            statements.clear()
            with session.cursor().copy(line) as copy:
                for chunk in _iter_chunks(takewhile(lambda row: row != b"\\.\n", lines)):
                    copy.write(chunk)
        elif create_extension := extensions.CREATE_EXTENSION.fullmatch(line):
            session.execute(bytes(statements), prepare=False)
            statements.clear()
            extensions.create_extension_if_possible(session, create_extension)
        elif not line.startswith(_SKIPPED_PREFIXES):
            statements += extensions.allow_existing_schema(line)
    session.execute(bytes(statements), prepare=False)
    session.execute("RESET search_path; RESET check_function_bodies; RESET row_security")


def _iter_chunks(rows: Iterator[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for row in rows:
        chunk += row
        if len(chunk) >= 1 << 17:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def _upgrade_schema() -> None:
    loader = MigrationLoader(connection)
    applied = [name for name in loader.applied_migrations if name[0] in loader.migrated_apps]
    if any(name not in loader.disk_migrations for name in applied):
        raise CommandError("A newer version of the broker made this backup. Upgrade first.")
    if startup.has_pending_migrations():
        startup.run_migrations()
    # Without statistics, the first queries would be planned for empty tables.
    db.execute_sql(f"ANALYZE {', '.join(name for (name,) in db.execute_sql(_LIST_TABLES_SQL))}")
