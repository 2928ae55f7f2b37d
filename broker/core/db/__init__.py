"""Prepared SQL for the hot paths, where building a query in the ORM costs more than running it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import orjson
import psycopg
from django.contrib.postgres.expressions import ArraySubquery
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import BooleanField, Field, Func, Model, QuerySet
from django.db.models.expressions import RawSQL

Params = Sequence[object] | Mapping[str, object]

_MAX_CACHED_PARAMETER_LENGTH = 32 * 1024


def load_sql(module_file: str, name: str) -> str:
    """Return the contents of `name`.sql, in the directory of `module_file`."""
    return Path(module_file).with_name(f"{name}.sql").read_text(encoding="utf-8")


def execute_sql(sql: str, params: Params = ()) -> list[tuple[Any, ...]]:
    """Execute `sql` as a prepared statement, and return its rows, if any.

    `sql` must come from a fixed set of texts. Outside a transaction, it commits by itself.
    """
    wrapper: Any = connections[DEFAULT_DB_ALIAS]
    with wrapper.hold_connection() as connection, wrapper.wrap_database_errors:
        return _execute_prepared(connection, sql, params)


def hold_connection() -> AbstractContextManager[psycopg.Connection]:
    """Keep one connection checked out for a block that sets session state outside a transaction.

    Otherwise the connection returns to the pool after each statement or transaction.
    """
    wrapper: Any = connections[DEFAULT_DB_ALIAS]
    return wrapper.hold_connection()  # type: ignore[no-any-return]


def _execute_prepared(
    connection: psycopg.Connection, sql: str, params: Params
) -> list[tuple[Any, ...]]:
    """Execute `sql` on a cursor cached by statement, which reuses the adapters it has looked up."""
    cursors: dict[str, psycopg.Cursor] = vars(connection).setdefault("broker_cursors", {})
    cursor = cursors.pop(sql, None) or psycopg.Cursor(connection)
    cursor.execute(sql, params, prepare=True)
    rows = cursor.fetchall() if cursor.rownumber is not None else []
    # A cached cursor would retain its result and its parameters.
    values = params.values() if isinstance(params, Mapping) else params
    if (
        cursor.pgresult
        and sum(len(v) for v in values if isinstance(v, str)) < _MAX_CACHED_PARAMETER_LENGTH
    ):
        cursor.pgresult.clear()
        cursors[sql] = cursor
    return rows


def to_json_parameter(value: object) -> str:
    """Serialize rows for `json_to_recordset(%s)`, which is much faster than arrays or VALUES."""
    return orjson.dumps(value).decode()


def join_documents(documents: Iterable[str]) -> str:
    """Join canonical JSON `documents`, which have no newline, for `string_to_table(…, chr(10))`.

    In a JSON parameter, each would be escaped and then parsed twice, character by character.
    """
    return "\n".join(documents)


def format_uuid_array(ids: Sequence[str]) -> str:
    """Format `ids`, which must be validated UUIDs, as a parameter for `ANY(%s::uuid[])`."""
    return "{" + ",".join(ids) + "}"


def build_byte_limited_query(sql: str, *, text_column: str) -> str:
    """Return a subquery of the first rows of `sql` by `id`, limited by the size of `text_column`.

    It ends one row after the row at which the total exceeds the SQL parameter `max_bytes`. The
    values of the omitted rows are never read.
    """
    return f"""(
        SELECT * FROM (
            SELECT *, sum(octet_length({text_column})) OVER (
                ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) AS preceding_bytes
            FROM ({sql}) candidates
        ) counted WHERE coalesce(preceding_bytes, 0) <= %(max_bytes)s
    )"""


def build_raw_condition(sql: str) -> RawSQL:
    """Return `sql` as a filter whose `%s` placeholders stay unbound, for `compile_query`."""
    return RawSQL(sql, [None] * sql.count("%s"), output_field=BooleanField())


def build_id_in_filter(ids: QuerySet[Any, Any]) -> Func:
    """Return a filter that evaluates the few `ids` first. With `id__in`, the planner may scan."""
    return build_any_filter("id", ArraySubquery(ids))


def build_any_filter(field: str, array: Func | ArraySubquery) -> Func:
    """Return the filter `field = ANY(array)`."""
    operands = field, Func(array, function="ANY")
    return Func(
        *operands, template="%(expressions)s", arg_joiner=" = ", output_field=BooleanField()
    )


def compile_query(queryset: QuerySet[Any, Any]) -> str:
    """Return the SQL of `queryset`, with any `select_for_update`, to cache for `execute_sql`."""
    with transaction.atomic(savepoint=False):
        return queryset.query.sql_with_params()[0]


def find_one[M: Model](model: type[M], where: str, *params: object, lock: bool = False) -> M | None:
    """Return the `model` row that matches the fixed SQL condition `where`, or None.

    It costs a fraction of `filter`. With `lock`, the row is selected FOR NO KEY UPDATE.
    """
    return next(iter(find_all(model, where, *params, lock=lock)), None)


def find_all[M: Model](model: type[M], where: str, *params: object, lock: bool = False) -> list[M]:
    """Return every `model` row that matches `where`, in no particular order. See `find_one`."""
    rows = execute_sql(_build_find_sql(model, where, lock), params)
    if not rows:
        return []
    wrapper, fields = connections[DEFAULT_DB_ALIAS], model._meta.concrete_fields
    names = [field.attname for field in fields]
    converters = [getattr(field, "from_db_value", None) for field in fields]

    def build_instance(row: tuple[Any, ...]) -> M:
        values = [
            convert(value, None, wrapper) if convert else value
            for convert, value in zip(converters, row, strict=True)
        ]
        return model.from_db(DEFAULT_DB_ALIAS, names, values)

    return list(map(build_instance, rows))


@cache
def _build_find_sql(model: type[Model], where: str, lock: bool) -> str:
    rows = model._base_manager.filter(build_raw_condition(where))
    return compile_query(rows.select_for_update(no_key=True) if lock else rows)


def insert_rows[M: Model](rows: Sequence[M]) -> None:
    """Insert `rows` of one model and set their primary keys, much faster than `bulk_create`.

    No `db_default` may be left unset, and each value must have a JSON form that its column reads.
    """
    sql, fields = _build_insert_sql(type(rows[0]))
    values = [{field.column: getattr(row, field.attname) for field in fields} for row in rows]
    for row, (key,) in zip(rows, execute_sql(sql, [to_json_parameter(values)]), strict=True):
        row.pk, row._state.adding, row._state.db = key, False, DEFAULT_DB_ALIAS


@cache
def _build_insert_sql(model: type[Model]) -> tuple[str, list[Field[Any, Any]]]:
    table = model._meta
    fields = [field for field in table.concrete_fields if field is not table.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    sql = f"""
        INSERT INTO {table.db_table} ({columns})
        SELECT {columns} FROM json_populate_recordset(NULL::{table.db_table}, %s)
        RETURNING {table.pk.column}
    """
    return sql, fields


def get_database_time() -> datetime:
    """Return the database's current time. No other clock timestamps records."""
    now: datetime = execute_sql("SELECT clock_timestamp()")[0][0]
    return now


def is_behind_pooler(connection: psycopg.Connection) -> bool:
    """Return whether `connection` goes through a transaction pooler such as PgBouncer.

    Each transaction may then use another session, so prepared statements, session settings and
    LISTEN do not persist. A pooler is detected by the fake backend pid that it reports.
    """
    row = connection.execute("SELECT pg_backend_pid()").fetchone()
    return row != (connection.info.backend_pid,)


def has_synchronous_commit(connection: psycopg.Connection) -> bool:
    """Return whether a commit waits for the disk, and for the synchronous standby if any."""
    return connection.execute("SHOW synchronous_commit").fetchone() not in {("off",), ("local",)}


def check_pooler_session(connection: psycopg.Connection) -> None:
    """Raise ImproperlyConfigured unless the role's defaults make an acknowledged commit durable.

    Behind a pooler, a statement in autocommit mode runs with those defaults.
    """
    if not has_synchronous_commit(connection):
        requirement, setting = "make commits durable itself", "synchronous_commit = on"
    elif connection.execute("SHOW client_min_messages").fetchone() == ("error",):
        requirement, setting = "warn of an unreplicated commit", "client_min_messages = warning"
    else:
        return
    raise ImproperlyConfigured(
        f"Behind a pooler, the database must {requirement}. "
        f'Run ALTER ROLE "{connection.info.user}" SET {setting}, and restart the pooler.'
    )
