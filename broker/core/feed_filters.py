"""Reading the feed by event type or subject, without scanning the events that do not match."""

from collections.abc import Sequence
from typing import NamedTuple

from broker.core import db, feed
from broker.core.feed import FeedEvent

# One index scan for each audience and type. With a plain `=` on the type's hash, the planner would
# drop it from the order, and may scan `event_feed` for a rare one.
_BY_TYPE_SQL = f"""
    {feed.SELECT_EVENTS_SQL} WHERE position = ANY(ARRAY(
        SELECT page.position FROM audience, unnest(%(types)s::text[]) requested (type), LATERAL (
            SELECT position FROM event
            WHERE hashtext(event.type) = ANY(ARRAY[hashtext(requested.type)])
              AND audience_id = audience.id AND position > %(after)s::bigint
            ORDER BY hashtext(event.type), position LIMIT %(limit)s
        ) page
        WHERE audience.organization_ids @> ARRAY[%(organization)s::text]
        ORDER BY 1 LIMIT %(limit)s))
    ORDER BY position
"""
# It reads the later events of one chain or effect.
_BY_SUBJECT_SQL = f"""
    {feed.SELECT_EVENTS_SQL}
    WHERE owner_id = ANY(ARRAY[%(owner_id)s::uuid]) AND position > %(after)s::bigint
      AND subject_id = %(subject)s::uuid
      AND (cardinality(%(types)s::text[]) = 0 OR type = ANY(%(types)s::text[]))
      AND %(organization)s::text = ANY(
          (SELECT organization_ids FROM audience WHERE id = audience_id)::text[])
    ORDER BY owner_id, position LIMIT %(limit)s
"""


class EventFilter(NamedTuple):
    """The events to return. An empty or None field matches every event."""

    types: Sequence[str] = ()
    """Without duplicates."""
    subject: str | None = None
    owner_id: str | None = None
    """The reference or effect that `subject` is, or belongs to."""


class FeedPage(NamedTuple):
    events: list[FeedEvent]
    last_scanned: FeedEvent | None
    """The event after which the next page starts, whether it matched or not. None: no progress."""


def read_page(
    organization_id: str, event_filter: EventFilter, *, after: int, limit: int
) -> FeedPage:
    """Return the organization's first `limit` events after the position `after` that match."""
    if not (event_filter.types or event_filter.subject):
        events = feed.read_events(organization_id, after=after, limit=limit)
        return FeedPage(events, events[-1] if events else None)
    # Read the head first: positions commit in order, so the next statement sees all up to it.
    head = feed.get_last_event(organization_id)
    if head is None or head.position <= after:
        return FeedPage([], None)
    params = {
        "organization": organization_id,
        "after": after,
        "limit": limit,
        "types": list(event_filter.types),
        "subject": event_filter.subject,
        "owner_id": event_filter.owner_id,
    }
    rows = db.execute_sql(_BY_SUBJECT_SQL if event_filter.subject else _BY_TYPE_SQL, params)
    events = [FeedEvent(*row) for row in rows]
    return FeedPage(events, events[-1] if len(events) == limit else max([head, *events[-1:]]))
