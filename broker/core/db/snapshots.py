"""Streaming whole tables from one snapshot, in constant memory, without blocking writers."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from django.db import connection, transaction
from psycopg import IsolationLevel
from psycopg.types.string import TextLoader

from broker.core.db import Params, hold_connection

Row = tuple[Any, ...]

_cursor_numbers = itertools.count()


@contextmanager
def read_only_snapshot() -> Iterator[None]:
    """Run the block in one REPEATABLE READ transaction, which also pins a pooler's session."""
    with hold_connection() as raw:
        previous_settings = raw.isolation_level, raw.read_only
        # Not SET TRANSACTION, which comes too late once the backend has sent its own settings.
        raw.isolation_level, raw.read_only = IsolationLevel.REPEATABLE_READ, True
        try:
            with transaction.atomic(durable=True):
                raw.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
                yield
        finally:
            if not raw.closed:
                raw.isolation_level, raw.read_only = previous_settings


def stream_rows(sql: str, params: Params = (), *, batch_size: int = 1000) -> Iterator[Row]:
    """Yield the rows of `sql` with UUIDs as text, fetching `batch_size` at a time.

    It uses a server-side cursor, so call it inside `read_only_snapshot`.
    """
    with connection.connection.cursor(f"stream_{next(_cursor_numbers)}") as cursor:
        cursor.adapters.register_loader("uuid", TextLoader)
        cursor.execute(sql, params)
        while len(rows := cursor.fetchmany(batch_size)) == batch_size:
            yield from rows
    yield from rows


def format_timestamp_sql(column: str) -> str:
    """Return SQL that formats `column` as `format_time` does.

    A value outside Python's range is cast to text, so it cannot equal a valid timestamp.
    """
    formatted = f"""to_char({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""
    return (
        f"CASE WHEN isfinite({column}) AND {column} >= '0001-01-01Z'"
        f" THEN replace({formatted}, '.000000', '') ELSE {column}::text END"
    )


class GroupedRowIterator:
    """One input of a merge join: rows that are sorted by the id in their first column."""

    END = "~"
    """Sorts after every id."""
    next_id: str
    _rows: Iterator[Row]

    def __init__(self, rows: Iterable[Row]) -> None:
        self._groups = itertools.groupby(rows, itemgetter(0))
        self._advance()

    def take_group(self, id: str) -> Iterator[Row]:
        """Yield the rows of `id` if that is `next_id`. Exhaust the result before the next call."""
        if self.next_id == id:
            yield from self._rows
            self._advance()

    def take_last_row(self, id: str) -> Row | None:
        """Consume the rows of `id`, and return the last. Return None if `id` is not `next_id`."""
        if self.next_id != id:
            return None
        return deque(self.take_group(id), maxlen=1)[0]

    def _advance(self) -> None:
        self.next_id, self._rows = next(self._groups, (self.END, iter(())))
