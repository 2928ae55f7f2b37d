"""Reads the search index, from the newest entries back, until it has enough matches."""

from typing import NamedTuple

from broker.core import db, feed
from broker.core.models import Event
from broker.search.models import Cursor
from broker.search.rules import MIN_FRAGMENT_LENGTH, Kind, fold_text
from broker.search.sources import read_identifiers

MAX_CANDIDATES = 100
"""The number of matching entries of each kind among which the best are chosen."""
MAX_LAG_SECONDS = 10
SEGMENT_SIZE = 65_536
"""The SQL function `broker_list_trigram_keys` has separate keys for each run of this many ids."""
MAX_LOOKUP_LENGTH = 24
"""A long fragment is looked up by this many characters from each end, and then compared whole."""

# GIN collects every match before it returns one, so each segment is a scan of its own.
_LOOK_UP_SQL = f"""
    SELECT target_id, texts
    FROM generate_series((SELECT max(id) FROM search_entry), 0, -{SEGMENT_SIZE}) id_in_segment,
    LATERAL (
        SELECT target_id, texts FROM search_entry
        WHERE broker_list_trigram_keys(id, kind, texts)
            @> broker_list_trigram_keys(id_in_segment, %(kind)s::smallint, %(ends)s::text[])
          AND strpos(array_to_string(texts, ' '), %(fragment)s) > 0
        LIMIT {MAX_CANDIDATES}
    ) segment LIMIT {MAX_CANDIDATES}
"""
_READ_LAG_SQL = f"""
    SELECT {feed.AGE_SQL} FROM event WHERE position > %s::bigint ORDER BY position LIMIT 1
"""


class Match(NamedTuple):
    kind: Kind
    target_id: str
    identifier: str
    """The one that contains the fragment, as it was written."""


class Matches(NamedTuple):
    items: list[Match]
    is_truncated: bool


def find_matches(text: str, *, limit: int) -> Matches:
    """Return up to `limit` rows of each kind that have an identifier which contains `text`.

    Each is checked against its source, so the index alone can never disclose a text.
    """
    if len(fragment := fold_text(text)) < MIN_FRAGMENT_LENGTH:
        return Matches([], is_truncated=False)
    items, is_truncated = [], False
    for kind in Kind:
        ids = _find_target_ids(kind, fragment)
        is_truncated |= len(ids) > limit
        identifiers = read_identifiers(kind, ids[:limit]) if ids else {}
        for id in ids[:limit]:
            matching = (each for each in identifiers.get(id, ()) if fragment in fold_text(each))
            if identifier := next(matching, None):
                items.append(Match(kind, id, identifier))
    return Matches(items, is_truncated)


def _find_target_ids(kind: Kind, fragment: str) -> list[str]:
    """Return up to `MAX_CANDIDATES` ids, first those with a text that ends with `fragment`."""
    ends = list({fragment[:MAX_LOOKUP_LENGTH], fragment[-MAX_LOOKUP_LENGTH:]})
    rows = db.execute_sql(_LOOK_UP_SQL, {"kind": kind.value, "fragment": fragment, "ends": ends})
    ranks = {
        id: min((not text.endswith(fragment), len(text)) for text in texts if fragment in text)
        for id, texts in rows
    }
    return sorted(ranks, key=ranks.__getitem__)


class IndexStatus(NamedTuple):
    is_backfilling: bool
    lag_seconds: float
    """The age of the first event whose rows are not indexed, or 0 if there is none."""


def get_index_status() -> IndexStatus:
    if (cursor := Cursor.objects.first()) is None:
        return IndexStatus(is_backfilling=True, lag_seconds=0)
    rows = db.execute_sql(_READ_LAG_SQL, [cursor.event_position])
    return IndexStatus(cursor.backfill_kind is not None, rows[0][0] if rows else 0)


def get_last_event_position() -> int:
    return Event.objects.order_by("-position").values_list("position", flat=True).first() or 0
