"""Fills the search index, so that partners' writes do nothing for it.

New rows are found through the event feed, whose positions skip no slow transaction. Rows that are
older than the cursor are backfilled in id order. Indexing a row again changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from django.db import transaction
from django.db.models import Model

from broker.core import db, feed
from broker.core.db.advisory_locks import LockKey
from broker.search.models import Cursor, Entry
from broker.search.rules import Kind, fold_text
from broker.search.selectors import get_last_event_position
from broker.search.sources import read_identifiers
from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation.models import Effect

# An erasure waits for one batch, so batches are small. Each character is one key of the index.
BATCH_ROWS = 300
BATCH_CHARACTERS = 20_000

_BACKFILL_MODELS: dict[Kind, type[Model]] = {
    Kind.EFFECT: Effect,
    Kind.REFERENCE: ExecutionReference,
    Kind.OUTCOME: ExecutionOutcome,
}
_READ_EVENTS_SQL = """
    SELECT position, starts_with(type, 'broker.effect.'), owner_id::text, subject_id::text
    FROM event WHERE position > %s::bigint ORDER BY position LIMIT %s
"""
_INSERT_ENTRIES_SQL = """
    INSERT INTO search_entry (kind, target_id, texts)
    SELECT * FROM json_to_recordset(%s) AS (kind smallint, target_id text, texts text[])
"""


@transaction.atomic
def index_next_batch() -> bool:
    """Index one batch of new rows, and one of the backfill. Return whether more may remain.

    It does nothing while another indexer, an erasure, a redaction or a disposal has the lock.
    """
    lock_sql = "SELECT pg_try_advisory_xact_lock(%s::bigint)"
    if not db.execute_sql(lock_sql, [LockKey.SEARCH_INDEX.value])[0][0]:
        return True
    cursor = Cursor.objects.first() or Cursor.objects.create(
        event_position=get_last_event_position(), backfill_kind=Kind.EFFECT
    )
    has_more_events = _index_events(cursor)
    if cursor.backfill_kind is not None:
        _backfill_rows(cursor, Kind(cursor.backfill_kind))
    return has_more_events or cursor.backfill_kind is not None


def index_all_rows() -> None:
    """Run batches with no pause, until every committed row is indexed."""
    feed.assign_all_positions()
    while index_next_batch():
        pass


def _index_events(cursor: Cursor) -> bool:
    """Index the rows of the events after `cursor`, and move it. Return whether more may follow."""
    if not (events := db.execute_sql(_READ_EVENTS_SQL, [cursor.event_position, BATCH_ROWS])):
        return False
    ids_by_kind = defaultdict[Kind, set[str]](set)
    for _, is_effect, owner_id, subject_id in events:
        ids_by_kind[Kind.EFFECT if is_effect else Kind.REFERENCE].add(owner_id)
        if not is_effect and subject_id != owner_id:
            ids_by_kind[Kind.OUTCOME].add(subject_id)
    if not _index_rows(ids_by_kind):
        return True
    cursor.event_position = events[-1][0]
    cursor.save()
    return len(events) == BATCH_ROWS


def _backfill_rows(cursor: Cursor, kind: Kind) -> None:
    rows = _BACKFILL_MODELS[kind]._default_manager.order_by("pk")
    if cursor.backfill_after:
        rows = rows.filter(pk__gt=cursor.backfill_after)
    ids = list(rows.values_list("pk", flat=True)[:BATCH_ROWS])
    if not _index_rows({kind: set(map(str, ids))}):
        return
    if len(ids) == BATCH_ROWS:
        cursor.backfill_after = ids[-1]
    else:
        cursor.backfill_kind = next((other for other in _BACKFILL_MODELS if other > kind), None)
        cursor.backfill_after = None
    cursor.save()


def _index_rows(ids_by_kind: Mapping[Kind, set[str]]) -> bool:
    """Insert the missing entries, up to `BATCH_CHARACTERS`. Return whether all now exist."""
    entries: list[dict[str, object]] = []
    character_count, is_complete = 0, True
    for kind, target_id, identifiers in _iter_unindexed(ids_by_kind):
        if character_count >= BATCH_CHARACTERS:
            is_complete = False
            break
        texts = sorted(set(map(fold_text, identifiers)))
        entries.append({"kind": kind, "target_id": target_id, "texts": texts})
        character_count += sum(map(len, texts))
    if entries:
        db.execute_sql(_INSERT_ENTRIES_SQL, [db.to_json_parameter(entries)])
    return is_complete


def _iter_unindexed(ids_by_kind: Mapping[Kind, set[str]]) -> Iterator[tuple[Kind, str, list[str]]]:
    """Yield the identifiers of the rows that have no entry, with effects' details and subjects."""
    effect_ids = ids_by_kind.get(Kind.EFFECT, set())
    keys = Effect.objects.filter(id__in=effect_ids).values_list("subject_id", flat=True)
    related = {Kind.SUBJECT: set(filter(None, keys)), Kind.EFFECT_DETAILS: effect_ids}
    for kind, ids in {**related, **ids_by_kind}.items():
        indexed = Entry.objects.filter(kind=kind, target_id__in=ids)
        missing_ids = ids - set(indexed.values_list("target_id", flat=True))
        for target_id, identifiers in read_identifiers(kind, missing_ids).items():
            yield kind, target_id, identifiers
