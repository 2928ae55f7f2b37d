"""Runs a SQL read: one query in a read-only transaction, with exact values and their age."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from functools import cache
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.types.string import TextLoader

from reconciliation.outbound.deadlines import Deadline, get_monotonic_time
from reconciliation.outbound.sql_tls import build_conninfo
from reconciliation.rules.cel.values import TypedText, Unreadable
from reconciliation.rules.evidence import UNKNOWN_AGE
from reconciliation.rules.exact_json import parse_decimal, parse_integer, parse_json
from reconciliation.specs.schema import ConnectionSpec

MAX_ROWS = 1000

# With `row_security` off, a query that a policy would filter fails. The replay time is read before
# the query takes its snapshot, so the rows are at least that recent.
_PREPARE = """
    SELECT pg_is_in_recovery(), extract(epoch FROM pg_last_xact_replay_timestamp())::float8,
        extract(epoch FROM clock_timestamp())::float8,
        set_config('statement_timeout', %s, true), set_config('row_security', %s, true),
        set_config('DateStyle', 'ISO', true), set_config('extra_float_digits', '3', true)
"""
# Enums and extensions' string types are not among psycopg's built-in types.
_STRING_TYPES = "SELECT oid FROM pg_type WHERE oid = ANY(%s::oid[]) AND typcategory IN ('E', 'S')"


class QueryResult(NamedTuple):
    """`rows` has at most `MAX_ROWS` + 1. `age` is as in `Reading`."""

    rows: list[dict[str, object]]
    age: float


def run_query(
    spec: ConnectionSpec,
    query: str,
    parameters: Mapping[str, object],
    *,
    row_security: bool,
    deadline: Deadline,
) -> QueryResult:
    """Raises `psycopg.Error`, or `ValueError` if two columns have one name.

    The result's `age` is relative to the start of `deadline`.
    """
    new_connection = psycopg.connect(
        build_conninfo(spec.url, spec.ca_file),
        connect_timeout=math.ceil(deadline.get_remaining_seconds()),
        # A SQL_ASCII database's text would come as bytes, and equal no string in a rule.
        client_encoding="UTF8",
        context=_build_adapters(),
    )
    # Closed without a commit.
    with closing(new_connection) as connection:
        connection.read_only = True
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        settings = [
            str(math.ceil(deadline.get_remaining_seconds() * 1000)),
            "on" if row_security else "off",
        ]
        age = _prepare_transaction(connection, settings, began_at=deadline.started_at)
        return QueryResult(_fetch_rows(connection, query, parameters), age)


def _prepare_transaction(
    connection: psycopg.Connection, settings: Sequence[str], *, began_at: float
) -> float:
    """Apply `settings`, and return the age of the server's state at monotonic time `began_at`."""
    requested_at, unix_time = get_monotonic_time(), time.time()
    [(is_standby, replayed_at, server_time, *_)] = connection.execute(_PREPARE, settings)
    if is_standby == "f":
        return 0
    if replayed_at is None:
        return UNKNOWN_AGE
    # The replay time is by the primary's clock, so take the larger lag of the two local clocks.
    server_lag = float(server_time) - float(replayed_at) - (requested_at - began_at)
    own_lag = unix_time - float(replayed_at) - (requested_at - began_at)
    return max(server_lag, own_lag, 0)


def _fetch_rows(
    connection: psycopg.Connection, query: str, parameters: Mapping[str, object]
) -> list[dict[str, object]]:
    cursor = connection.cursor()
    rows = []
    columns: list[psycopg.Column] = []
    # Streaming bounds the rows held, and takes one statement only: no `COMMIT; DELETE`.
    with closing(cursor.stream(query.encode(), parameters)) as stream:  # type: ignore[type-var]
        for row in islice(stream, MAX_ROWS + 1):
            columns = columns or list(cursor.description or ())
            rows.append(row)
    names = [column.name for column in columns]
    if len(set(names)) < len(names):
        name = max(names, key=names.count)
        raise ValueError(f"the query has two columns named {name}; rename one with AS")
    types = _find_type_names(connection, [column.type_code for column in columns], len(rows))
    return [
        {
            name: _convert_value(value, name, type_name)
            for name, type_name, value in zip(names, types, row, strict=True)
        }
        for row in rows
    ]


def _find_type_names(connection: psycopg.Connection, oids: list[int], row_count: int) -> list[str]:
    """Return the name of each column's type, or of its elements' type if it is an array."""
    names = {oid: info.name for oid in oids if (info := psycopg.adapters.types.get(oid))}
    # A query with too many rows has been cancelled, which aborted the transaction.
    if (unknown := list(set(oids) - set(names))) and row_count <= MAX_ROWS:
        names |= {int(oid): "text" for (oid,) in connection.execute(_STRING_TYPES, [unknown])}
    return [names.get(oid, "a user-defined type") for oid in oids]


@cache
def _build_adapters() -> AdaptersMap:
    """Load each value as PostgreSQL's own text, and each built-in array as a list of texts."""
    adapters = AdaptersMap(psycopg.adapters)
    for info in adapters.types:
        adapters.register_loader(info.oid, TextLoader)
    return adapters


def _convert_value(value: Any, column_name: str, type_name: str) -> object:
    if value is None:
        return None
    if isinstance(value, list):
        return [_convert_value(item, column_name, type_name) for item in value]
    try:
        return _CONVERTERS[type_name](value)
    except KeyError, ValueError, ArithmeticError:
        return Unreadable(
            f"the value of column {column_name} ({type_name}) has no exact form in a rule; "
            "cast it in the query"
        )


def _convert_number(text: str) -> object:
    if not text[-1].isdigit():
        raise ValueError("NaN or Infinity")
    whole, _, fraction = text.partition(".")
    is_integer = "e" not in text and not fraction.strip("0")
    return parse_integer(whole) if is_integer else parse_decimal(text)


def _convert_float(text: str) -> object:
    _convert_number(text)
    return float(text)


def _parse_instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError("no UTC offset")
    return moment.astimezone(UTC)


def _parse_local_time(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is not None:
        raise ValueError("a UTC offset")
    return moment


def _build_time_converter(parse: Callable[[str], date | time_of_day]) -> Callable[[str], object]:
    return lambda text: TypedText(parse(text).isoformat(), parse)


def _strip_padding(text: str) -> str:
    return text.rstrip(" ")


_CONVERTERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("text", "varchar", "name", '"char"', "inet", "cidr", "macaddr"), str),
    **dict.fromkeys(("int2", "int4", "int8", "oid", "numeric"), _convert_number),
    **dict.fromkeys(("float4", "float8"), _convert_float),
    **dict.fromkeys(("json", "jsonb"), parse_json),
    "bool": lambda text: text == "t",
    "bpchar": lambda text: TypedText(_strip_padding(text), _strip_padding),
    "uuid": lambda text: TypedText(text, UUID),
    "date": _build_time_converter(date.fromisoformat),
    "time": _build_time_converter(time_of_day.fromisoformat),
    "timestamp": _build_time_converter(_parse_local_time),
    "timestamptz": _build_time_converter(_parse_instant),
}
