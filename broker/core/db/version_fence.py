"""The fence with which the database refuses the processes of an older version.

Every connection gives its `SCHEMA_VERSION` in `application_name`, which PgBouncer forwards. The SQL
function `broker_check_version` raises an error if that is missing or too low. Two things call it:

- A statement trigger on each table, so an older process cannot write. It then cannot dispatch,
  alert, export or dispose either, since each of those starts with a write.
- A view in place of each table that is read before data is served: see `build_fence_view`.

To fence this version out, a release only increases `SCHEMA_VERSION`, and has a migration.
"""

from typing import Any

import psycopg
from django.apps import apps
from django.db import OperationalError, connection, migrations

from broker.core import db
from broker.core.schema_version import SCHEMA_VERSION

TABLE_SUFFIX = "_rows"
"""Added to the name of a table when a view takes its place."""

# IMMUTABLE makes the planner run it, so a prepared statement pays nothing for a view. Replacing the
# function invalidates those plans. A trigger's WHEN is planned again for each statement.
_CREATE_FUNCTIONS_SQL = """
    CREATE OR REPLACE FUNCTION broker_check_version() RETURNS integer
    LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        IF substring(current_setting('application_name') FROM '^outcome-broker/([0-9]+)')::numeric
           >= {version} OR current_setting('application_name') IN ('', 'psql') THEN
            RETURN {version};
        END IF;
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'A newer version of Outcome Broker has upgraded this database to schema version '
            '{version}. Stop this process, and start the newer version.';
    END $$;
    CREATE OR REPLACE FUNCTION broker_do_nothing() RETURNS trigger
    LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
"""
_CREATE_TRIGGER_SQL = """
    CREATE TRIGGER version_fence BEFORE INSERT OR UPDATE OR DELETE ON {table}
    FOR EACH STATEMENT WHEN (broker_check_version() IS NULL) EXECUTE FUNCTION broker_do_nothing()
"""
_UNFENCED_TABLES_SQL = f"""
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind = 'r' AND pg_table_is_visible(oid)
      AND regexp_replace(relname, '{TABLE_SUFFIX}$', '') = ANY(%s)
      AND NOT EXISTS (
          SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgname = 'version_fence')
    ORDER BY 1
"""
# Hot tables that need no trigger: each write to one commits with a write to a table that has it.
_DEPENDENT_TABLES = {
    *("effect_subject", "effect_details", "effect_recovery_record", "effect_observation"),
    *("effect_read", "effect_evidence", "effect_result", "pending_event"),
}


def install_fence(**_: Any) -> None:
    """Raise the database's version to `SCHEMA_VERSION`, and add the triggers that are missing.

    `migrate` calls it before the first migration, so that no older process writes to a partly
    migrated schema, and after the last, for new tables. Each table is locked in a transaction of
    its own, which cannot deadlock with a writer.
    """
    if check_version() < SCHEMA_VERSION:
        with connection.cursor() as cursor:
            cursor.execute(_CREATE_FUNCTIONS_SQL.format(version=SCHEMA_VERSION))
    models = apps.get_models(include_auto_created=True)
    names = {model._meta.db_table.removesuffix(TABLE_SUFFIX) for model in models}
    for (table,) in db.execute_sql(_UNFENCED_TABLES_SQL, [sorted(names - _DEPENDENT_TABLES)]):
        with connection.cursor() as cursor:
            cursor.execute(_CREATE_TRIGGER_SQL.format(table=table))


def check_version() -> int:
    """Return the database's schema version, or 0 if it has no fence.

    Raises `OperationalError` if that is above `SCHEMA_VERSION`.
    """
    [(has_fence,)] = db.execute_sql("SELECT to_regproc('broker_check_version') IS NOT NULL")
    return int(db.execute_sql("SELECT broker_check_version()")[0][0]) if has_fence else 0


def find_refusal() -> str | None:
    """Return the database's message if it refuses this version, or else None."""
    try:
        check_version()
    except OperationalError as error:
        if isinstance(error.__cause__, psycopg.errors.ObjectNotInPrerequisiteState):
            return error.__cause__.diag.message_primary
        raise
    return None


def build_fence_view(name: str, *, renames_table: bool = False) -> migrations.RunSQL:
    """Return the operation that creates `name`, an updatable view that refuses older versions.

    Its table is `name` with `TABLE_SUFFIX`. Pass `renames_table` if the model keeps `name`, and so
    has no `AlterModelTable`. The view has the columns of that moment: to add or alter one, drop it
    and create it again in one migration.
    """
    table = name + TABLE_SUFFIX
    sql = [f"CREATE VIEW {name} AS SELECT * FROM {table} WHERE broker_check_version() IS NOT NULL"]
    reverse_sql = [f"DROP VIEW {name}"]
    if renames_table:
        sql.insert(0, f"ALTER TABLE {name} RENAME TO {table}")
        reverse_sql.append(f"ALTER TABLE {table} RENAME TO {name}")
    return migrations.RunSQL([*sql], [*reverse_sql])
