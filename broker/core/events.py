"""Writing events in the transaction of the change that they describe (a transactional outbox)."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from broker.core import db
from broker.core.canonical import to_canonical_json
from broker.core.ids import generate_id

SOURCE = "/outcome-broker"

EventType = Literal[
    "pcx.execution-outcome.recorded.v1",
    "pcx.execution-outcome.corrected.v1",
    "pcx.execution-reference.status-changed.v1",
    "broker.execution-reference.created.v1",
    "broker.execution-outcome.redacted.v1",
    "broker.execution-reference.redacted.v1",
    "broker.effect.result-recorded.v1",
    "broker.effect.decided.v1",
    "broker.effect.released.v1",
    "broker.effect.contradicted.v1",
    "broker.effect.approval-requested.v1",
    "broker.effect.approval-resolved.v1",
]

DOCUMENT_FUNCTION = "broker_event_document"
DOCUMENT_COLUMNS = ("event_id", "type", "subject_id", "occurred_at", "data")
DOCUMENT_SQL = f"{DOCUMENT_FUNCTION}({', '.join(DOCUMENT_COLUMNS)})"
"""The CloudEvent of an `event` or `pending_event` row, as canonical JSON."""

# A hot path can embed this in a WITH clause of its own statement, to save a round trip.
INSERT_EVENTS = """
    INSERT INTO pending_event (audience_id, owner_id, type, event_id, subject_id, occurred_at, data)
    SELECT * FROM ROWS FROM (
        json_to_recordset(%(events)s) AS (
            audience_id uuid, owner_id uuid, type text, id uuid, subject uuid, time timestamptz),
        string_to_table(%(event_data)s, chr(10)))
"""


class NewEvent(NamedTuple):
    columns: dict[str, object]
    data: str
    """Canonical JSON."""


def build_event(
    type: str,
    *,
    subject: str,
    owner_id: str,
    audience_id: str,
    at: datetime,
    data: dict[str, object],
) -> NewEvent:
    """Return the `pending_event` row of a CloudEvent about the id `subject`.

    `owner_id` is the reference or effect that `subject` is, or belongs to.
    """
    columns = {
        "audience_id": audience_id,
        "owner_id": owner_id,
        "type": type,
        "id": generate_id(at),
        "subject": subject,
        "time": at,
    }
    return NewEvent(columns, to_canonical_json(data))


def build_insert_parameters(events: Sequence[NewEvent]) -> dict[str, str]:
    """Return the parameters with which `INSERT_EVENTS` inserts `events`."""
    return {
        "events": db.to_json_parameter([event.columns for event in events]),
        "event_data": db.join_documents(event.data for event in events),
    }


def emit_events(*events: NewEvent) -> None:
    """Insert `events`. The caller must hold their owner's row lock, which keeps them in order."""
    db.execute_sql(INSERT_EVENTS, build_insert_parameters(events))
