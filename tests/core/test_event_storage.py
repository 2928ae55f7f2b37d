"""An event is stored as columns, and its text is rebuilt exactly as checkpoints hashed it."""

import importlib
from datetime import UTC, datetime
from typing import get_args

import orjson
import pytest
from django.db import connection, transaction

from broker.core import events, feed
from broker.core.canonical import to_canonical_json
from broker.core.db import execute_sql
from broker.core.ids import generate_id
from broker.core.models import Event, PendingEvent
from broker.core.timestamps import format_time
from tests.support.events import RECORDED

# Its members have the names of the envelope's, which the migration must not take for them.
DATA = {"a": 'é "\\', "datacontenttype": "x", "id": "1", "subject": "2", "time": "3", "type": "4"}
TIMES = [datetime(2026, 3, 2, 8, 0, 0, number, tzinfo=UTC) for number in (0, 1, 120_000)]


def build_document(event_id, subject, at):
    envelope = {"specversion": "1.0", "source": events.SOURCE, "type": RECORDED, "data": DATA}
    attributes = {"id": event_id, "subject": subject, "time": format_time(at)}
    return to_canonical_json(envelope | attributes | {"datacontenttype": "application/json"})


def migrate_documents(documents):
    """Return the text of each of `documents` after the migration has split it into columns."""
    migration = importlib.import_module("broker.core.migrations.0015_event_columns")
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(
            "CREATE TEMPORARY TABLE old_event ON COMMIT DROP AS"
            " SELECT position, gen_random_uuid() AS owner_id, %s::text AS type, document"
            " FROM unnest(%s::text[]) WITH ORDINALITY AS old (document, position)",
            [RECORDED, documents],
        )
        for sql in migration.build_split_operation("event", "old_event").sql:
            cursor.execute(sql)
        cursor.execute(f"SELECT {events.DOCUMENT_SQL} FROM old_event ORDER BY position")
        return [document for (document,) in cursor.fetchall()]


@pytest.mark.parametrize("at", TIMES)
def test_document_is_canonical_json_before_and_after_positioning(db, at):
    subject, ids = generate_id(), {"owner_id": generate_id(), "audience_id": generate_id()}
    events.emit_events(events.build_event(RECORDED, subject=subject, at=at, data=DATA, **ids))
    pending = PendingEvent.objects.get()
    feed.assign_all_positions()

    expected = build_document(str(pending.event_id), subject, at)
    assert pending.document == Event.objects.get().document == expected


def test_migration_keeps_each_document_byte_for_byte(db):
    documents = [build_document(generate_id(at), generate_id(), at) for at in TIMES]

    assert migrate_documents(documents) == documents


def test_migration_keeps_a_tampered_document_as_data(db):
    document = build_document(generate_id(), generate_id(), TIMES[0])
    edits = [("outcome-broker", "other"), ("2026-03", "2026-13"), ("recorded", "corrected")]
    tampered = ["null", '{"data":[]}', *(document.replace(*edit) for edit in edits)]

    migrated = migrate_documents(tampered)

    assert [to_canonical_json(orjson.loads(text)["data"]) for text in migrated] == tampered


def test_event_types_have_distinct_hashes(db):
    """`event_by_type` tells types apart by their hashes alone."""
    types = list(get_args(events.EventType))

    hashes = execute_sql("SELECT DISTINCT hashtext(type) FROM unnest(%s::text[]) type", [types])

    assert len(hashes) == len(types)
