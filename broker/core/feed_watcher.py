"""Blocking a request until the feed has a matching event, with one poll for the whole process.

NOTIFY would take a global lock in every writer's commit, and LISTEN cannot cross a pooler. The poll
runs only while a request waits, and its cost does not grow with the number of waiters.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from broker.core import db, feed
from broker.core.admission_control import get_ticket
from broker.core.db.errors import log_failure

logger = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 60
POLL_SECONDS = 0.08
RETRY_SECONDS = 1

# Summarizes the events in a range of positions. An id that no waiter names is NULL, so a busy feed
# gives few rows.
_SUMMARIZE_EVENTS_SQL = """
    SELECT organization_id, type, owner_id, subject, max(position)
    FROM (
        SELECT audience_id, type, max(position) AS position,
               CASE WHEN owner_id = ANY(%(ids)s::uuid[]) THEN owner_id::text END AS owner_id,
               CASE WHEN subject_id = ANY(%(ids)s::uuid[]) THEN subject_id::text END AS subject
        FROM event
        WHERE position > %(after)s::bigint AND position <= %(head)s::bigint
        GROUP BY 1, 2, 4, 5
    ) latest, unnest((SELECT organization_ids FROM audience WHERE id = audience_id)) organization_id
    WHERE organization_id = ANY(%(organizations)s::text[])
    GROUP BY 1, 2, 3, 4
"""


@dataclass(frozen=True)
class EventMatcher:
    """The events of `organization_id` that can end a wait."""

    organization_id: str
    types: Collection[str] = ()
    """If there are any, an event must have one of them."""
    subject_id: str | None = None
    """If set, a lowercase UUID that must be the event's subject or owner."""

    def matches_event(self, type: str, *ids: str | None) -> bool:
        has_type = not self.types or type in self.types
        return has_type and (self.subject_id is None or self.subject_id in ids)


@dataclass(eq=False)
class _Waiter:
    matcher: EventMatcher
    after: int
    """The position up to which the feed has no event for this waiter."""
    woken: threading.Event = field(default_factory=threading.Event)


class _FeedWatcher:
    def __init__(self) -> None:
        self.is_stopped = False
        self._lock = threading.Lock()
        self._waiters: set[_Waiter] = set()
        self._is_polling = False

    def wait_for_event(self, matcher: EventMatcher, *, after: int, timeout: float) -> None:
        """Block until an event past the position `after` matches, `timeout` passes, or `stop`."""
        waiter = _Waiter(matcher, after)
        with self._lock:
            if self.is_stopped:
                return
            if not self._is_polling:
                threading.Thread(
                    target=self._poll_until_idle, name="feed-watcher", daemon=True
                ).start()
                self._is_polling = True
            self._waiters.add(waiter)
        try:
            waiter.woken.wait(timeout)
        finally:
            with self._lock:
                self._waiters.remove(waiter)

    def stop(self) -> None:
        """End every wait, and allow no more. The process is shutting down."""
        self.is_stopped = True
        with self._lock:
            for waiter in self._waiters:
                waiter.woken.set()

    def _poll_until_idle(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                if not (waiters := list(self._waiters)):
                    self._is_polling = False
                    return
            try:
                _wake_matching_waiters(waiters)
            except Exception as error:
                log_failure(logger, error, "Polling the feed for waiting requests failed")
                time.sleep(RETRY_SECONDS)


def _wake_matching_waiters(waiters: list[_Waiter]) -> None:
    # The jobs would assign the positions up to 0.2 s later, and may not be running.
    feed.assign_event_positions()
    head = _read_head_position()
    after = min(waiter.after for waiter in waiters)
    events_by_organization: dict[str, list[tuple[str, str | None, str | None, int]]] = {}
    if head > after:
        matchers = [waiter.matcher for waiter in waiters]
        params = {
            "after": after,
            "head": head,
            "ids": db.format_uuid_array([item.subject_id for item in matchers if item.subject_id]),
            "organizations": list({item.organization_id for item in matchers}),
        }
        for row in db.execute_sql(_SUMMARIZE_EVENTS_SQL, params):
            events_by_organization.setdefault(row[0], []).append(row[1:])
    for waiter in waiters:
        events = events_by_organization.get(waiter.matcher.organization_id, ())
        # After a failover that lost events, `head` is behind, and their positions will be reused.
        if head < waiter.after or any(
            position > waiter.after and waiter.matcher.matches_event(type, owner_id, subject)
            for type, owner_id, subject, position in events
        ):
            waiter.woken.set()
        waiter.after = head


def _read_head_position() -> int:
    position: int = db.execute_sql("SELECT coalesce(max(position), 0) FROM event")[0][0]
    return position


watcher = _FeedWatcher()


def wait_for_state[State](
    read: Callable[[], State],
    *,
    is_ready: Callable[[State], object],
    matcher: EventMatcher,
    seconds: float,
    reauthenticate: Callable[[], object],
) -> State | None:
    """Call `read` now and after each matching event, until its result `is_ready` or `seconds` pass.

    Returns the last result, or None at once if admission control refuses another waiter.
    `reauthenticate` raises if the caller has lost access. It runs after each read, so no state
    that was written after a revocation is returned. Call this outside any transaction.
    """
    deadline, ticket = time.monotonic() + min(seconds, MAX_WAIT_SECONDS), get_ticket()
    with ticket.try_start_wait() as is_admitted:
        if not is_admitted:
            return None
        while True:
            # Before the read, so that any change that the read misses has a later position.
            after = _read_head_position()
            state = read()
            reauthenticate()
            timeout = deadline - time.monotonic()
            if is_ready(state) or timeout <= 0 or watcher.is_stopped:
                return state
            ticket.release_work()
            watcher.wait_for_event(matcher, after=after, timeout=timeout)
