"""Helpers that bulk-seed a ledger and count the rows that PostgreSQL visits."""

import re
from contextlib import contextmanager
from unittest import mock

import psycopg
from django.db import connection

from broker.core.models import AuditEntry, Event
from tests.support.database import disable_triggers

CLONE_COUNT = 5000
MAX_ROWS_VISITED = 1100
# These run for each new connection or once a second, not for each page.
SESSION_STATEMENT = re.compile("set_config|pg_backend_pid|pg_postmaster_start_time")


def build_clone_id_sql(kind):
    """Return SQL for clone `n`'s UUIDv7, which is distinct per `kind` and older than fixtures."""
    return f"('0190' || lpad(to_hex(n), 8, '0') || '7000' || '8{kind:015x}')::uuid"


def clone_row(cursor, row, count=CLONE_COUNT, **changes):
    table, key = row._meta.db_table, row._meta.pk.column
    columns = [field.column for field in row._meta.concrete_fields if not field.generated]
    values = ", ".join(changes.get(column, f'"{column}"') for column in columns)
    names = ", ".join(f'"{column}"' for column in columns)
    cursor.execute(
        f"INSERT INTO {table} ({names}) SELECT {values}"
        f" FROM {table}, generate_series(1, {count}) n WHERE {key} = %s",
        [row.pk],
    )


def seed_large_ledger(outcome, effect):
    """Clone `outcome` and `effect` into many finished chains and effects, which no queue lists."""
    key, terms = "'copy-' || n", "ARRAY['~copy-' || n]"
    reference, effect_id = build_clone_id_sql(1), "md5(n::text)::uuid"
    with disable_triggers() as cursor:
        unique_columns = {"deduplication_key": key, "search_terms": terms}
        clone_row(
            cursor, outcome.reference, id=reference, head_id=build_clone_id_sql(2), **unique_columns
        )
        clone_row(
            cursor, outcome, id=build_clone_id_sql(2), reference_id=reference, **unique_columns
        )
        keys = {"deduplication_key": key, "key_term": "n", "subject_id": key}
        clone_row(cursor, effect, id=effect_id, serial=build_clone_id_sql(3), **keys)
        clone_row(cursor, effect.details, effect_id=effect_id, search_terms="ARRAY[n]")
        clone_row(cursor, effect.recovery_record, effect_id=effect_id)
        if hasattr(effect, "assignment"):
            assigned_at = "assigned_at - n * interval '1 minute'"
            clone_row(cursor, effect.assignment, effect_id=effect_id, assigned_at=assigned_at)
        clone_row(cursor, effect.observation, effect_id=effect_id)
        clone_row(cursor, effect.reads.get(), id=build_clone_id_sql(4), effect_id=effect_id)
        for number, row in enumerate([effect.results.get(), effect.evidence.first()], 5):
            clone_row(
                cursor,
                row,
                id=build_clone_id_sql(number),
                effect_id=effect_id,
                read_id=build_clone_id_sql(4),
            )
        clone_row(cursor, Event.objects.first(), position="n + 1000", owner_id=reference)
        clone_row(
            cursor,
            AuditEntry.objects.first(),
            id=build_clone_id_sql(7),
            target_id=key,
            position="NULL",
        )
        cursor.execute("ANALYZE")


@contextmanager
def capture_queries():
    """Yield a list that collects the `(sql, params)` of every psycopg query, ORM or raw."""
    queries, execute = [], psycopg.Cursor.execute

    def record_query(cursor, sql, params=None, **options):
        if not SESSION_STATEMENT.search(str(sql)):
            queries.append((sql, params))
        return execute(cursor, sql, params, **options)

    with mock.patch.object(psycopg.Cursor, "execute", record_query):
        yield queries


def get_max_rows_visited(plan):
    visited = sum(plan.get(name, 0) for name in ("Actual Rows", "Rows Removed by Filter"))
    node_row_count = visited * plan["Actual Loops"]
    return max([node_row_count, *map(get_max_rows_visited, plan.get("Plans", []))])


def exceeds_row_budget(sql, params):
    if not re.match(r"\s*(SELECT|WITH)", sql):
        return False
    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", params or None)
        if (
            "DISTINCT" in sql
            or get_max_rows_visited(cursor.fetchone()[0][0]["Plan"]) > MAX_ROWS_VISITED
        ):
            cursor.execute(f"EXPLAIN ANALYZE {sql}", params or None)
            print(*(line for (line,) in cursor.fetchall()), sep="\n")
            return True
    return False
