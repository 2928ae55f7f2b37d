"""The event feed: assigning positions to committed events, and reading them in that order.

Ids are assigned before commit, so a reader that paged by id would skip a slow transaction's
events. Positions are assigned after commit, by one process at a time, and have no gaps.
"""

import base64
import struct
import threading
import time
import uuid
import zlib
from bisect import bisect_left
from datetime import datetime, timedelta
from typing import NamedTuple

import orjson

from broker.core import db
from broker.core.events import DOCUMENT_SQL
from broker.core.problems import Problem, make_validation_error

BATCH_SIZE = 5000
FLUSH_TIMEOUT_SECONDS = 1.5
START = "start"
# How far an event's time may be behind that of an event at a lower position. Slow transactions
# cause seconds of disorder; a database clock that steps back causes the size of the step.
MAX_TIME_DISORDER = timedelta(hours=1)

_CURSOR_STRUCT = struct.Struct(">q16s")

AGE_SQL = "greatest(extract(epoch FROM now() - occurred_at), 0)::float"
SELECT_EVENTS_SQL = f"SELECT position, type, {DOCUMENT_SQL} FROM event"
"""Selects the fields of `FeedEvent`."""


def build_head_position_sql(organization: str) -> str:
    """Return a subquery for the last position, or NULL, of the SQL expression `organization`."""
    return f"(SELECT position FROM feed_head WHERE organization_id = {organization}::text)"


def build_positions_sql(organization: str, after: str, limit: str) -> str:
    """Return a query for the first `limit` positions of `organization` that follow `after`.

    The arguments are SQL expressions. The row comparison leaves the planner only the (audience,
    position) index. Given an equality it may scan the primary key, which for an organization with
    few events reads everyone else's. For a reader at the end of the feed, the comparison with
    `feed_head` skips every audience.
    """
    return f"""
        SELECT page.position FROM audience, LATERAL (
            SELECT position FROM event
            WHERE (audience_id, position) > (audience.id, {after}::bigint)
              AND audience_id <= audience.id
            ORDER BY audience_id, position LIMIT {limit}
        ) page
        WHERE audience.organization_ids @> ARRAY[{organization}::text]
          AND {after}::bigint < {build_head_position_sql(organization)}
        ORDER BY 1 LIMIT {limit}
    """


_READ_EVENTS_SQL = f"""
    {SELECT_EVENTS_SQL}
    WHERE position = ANY(ARRAY({build_positions_sql("%(organization)s", "%(after)s", "%(limit)s")}))
    ORDER BY position
"""
_LAST_EVENT_SQL = f"""
    {SELECT_EVENTS_SQL} WHERE position = {build_head_position_sql("%s")}
"""
_TIME_AT_SQL = """
    SELECT occurred_at FROM event WHERE position >= %s::bigint ORDER BY position LIMIT 1
"""
_FIRST_SINCE_SQL = """
    SELECT position FROM event WHERE position > %s::bigint AND occurred_at >= %s
    ORDER BY position LIMIT 1
"""
_VISIBLE_EVENT_SQL = f"""
    {SELECT_EVENTS_SQL}
    WHERE position = %s::bigint
      AND %s::text = ANY ((SELECT organization_ids FROM audience WHERE id = audience_id)::text[])
"""


class FeedEvent(NamedTuple):
    position: int
    type: str
    document: str

    @property
    def id(self) -> str:
        return str(orjson.loads(self.document)["id"])

    @property
    def cursor(self) -> str:
        """Encodes the event's id as well as its position, because a restore reuses positions."""
        return _encode_cursor(_CURSOR_STRUCT.pack(self.position, uuid.UUID(self.id).bytes))


def assign_event_positions() -> int | None:
    """Move one batch of committed events into the feed.

    Returns the number moved, or None if another process holds the lock.
    """
    count: int | None = db.execute_sql("SELECT broker_position_events(%s::integer)", [BATCH_SIZE])[
        0
    ][0]
    return count


def assign_all_positions() -> None:
    """Move batches until one is not full, or another process holds the lock."""
    while assign_event_positions() == BATCH_SIZE:
        pass


class _PendingEventFlusher:
    """Coalesces concurrent flushes into one, so that polling cannot multiply the commits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._complete_as_of = 0.0

    def __call__(self) -> bool:
        """Assign positions to all events committed before this call. Return False on timeout."""
        called_at = time.monotonic()
        if not self._lock.acquire(timeout=FLUSH_TIMEOUT_SECONDS):
            return False
        try:
            while self._complete_as_of <= called_at:
                if (started_at := time.monotonic()) > called_at + FLUSH_TIMEOUT_SECONDS:
                    return False
                if (count := assign_event_positions()) is None:
                    time.sleep(0.005)
                elif count < BATCH_SIZE:
                    self._complete_as_of = started_at
            return True
        finally:
            self._lock.release()


flush_pending_events = _PendingEventFlusher()


def read_events(organization_id: str, *, after: int, limit: int) -> list[FeedEvent]:
    """Return the organization's first `limit` events whose position is greater than `after`."""
    params = {"organization": organization_id, "after": after, "limit": limit}
    return [FeedEvent(*row) for row in db.execute_sql(_READ_EVENTS_SQL, params)]


def get_last_event(organization_id: str) -> FeedEvent | None:
    rows = db.execute_sql(_LAST_EVENT_SQL, [organization_id])
    return FeedEvent(*rows[0]) if rows else None


def find_position_before(since: datetime) -> int | None:
    """Return the position before the first event whose time is `since` or later, or None.

    Times are only nearly sorted by position. So a binary search finds an event that is
    `MAX_TIME_DISORDER` too early, and a scan continues from there.
    """
    [(last_position,)] = db.execute_sql("SELECT coalesce(max(position), 0) FROM event")
    start = bisect_left(range(1, last_position + 1), since - MAX_TIME_DISORDER, key=_read_time)
    rows = db.execute_sql(_FIRST_SINCE_SQL, [start, since])
    return rows[0][0] - 1 if rows else None


def _read_time(position: int) -> datetime:
    event_time: datetime = db.execute_sql(_TIME_AT_SQL, [position])[0][0]
    return event_time


def get_lag_seconds() -> float:
    """Return the age of the first committed event that has no position yet, or 0."""
    rows = db.execute_sql(f"SELECT {AGE_SQL} FROM pending_event ORDER BY serial LIMIT 1")
    return float(rows[0][0]) if rows else 0.0


def find_position(cursor: str, *, organization_id: str) -> int:
    """Return the position that `cursor` encodes.

    Raises `validation-failed` if it is malformed, `cursor-lost` if the organization's feed does
    not have that event at that position, and `unavailable` if flushing pending events times out.
    """
    if cursor == START:
        return 0
    position = _decode_cursor(cursor)
    if _get_cursor_at(position, organization_id) == cursor:
        return position
    # After a restore, the event may be in `pending_event` again.
    if not flush_pending_events():
        raise Problem("unavailable")
    if _get_cursor_at(position, organization_id) == cursor:
        return position
    raise Problem("cursor-lost")


def _get_cursor_at(position: int, organization_id: str) -> str | None:
    rows = db.execute_sql(_VISIBLE_EVENT_SQL, [position, organization_id])
    return FeedEvent(*rows[0]).cursor if rows else None


def _encode_cursor(packed: bytes) -> str:
    """Append a CRC, so that a mistyped cursor is not reported as a lost one."""
    return base64.urlsafe_b64encode(packed + zlib.crc32(packed).to_bytes(4)).decode().rstrip("=")


def _decode_cursor(cursor: str) -> int:
    try:
        packed = base64.urlsafe_b64decode(cursor + "==")[:-4]
        if _encode_cursor(packed) == cursor:
            return int(_CURSOR_STRUCT.unpack(packed)[0])
    except ValueError, struct.error:
        pass
    raise make_validation_error(
        "/after", f"Use the `next` of a page of GET /events, unchanged, or `{START}`."
    )
