"""Verification of each chain against its digests, its events and the write rules.

Events list the expected records, and checkpoints sign the events. This detects a chain that was
rewritten with recomputed digests, or deleted entirely.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple, fields
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from broker.core.crypto import compute_row_hmac
from broker.core.db.snapshots import GroupedRowIterator, Row, format_timestamp_sql, stream_rows
from broker.core.ids import parse_id
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS, Violation, is_digest_valid
from outcomes.models import ExecutionReference
from outcomes.rules.chain import ReferenceState
from outcomes.rules.chain_validation import ChainValidator, find_link_error
from outcomes.rules.records import STATUS_CHANGED, extract_columns
from outcomes.rules.search import build_search_terms

_get_signed_columns = itemgetter(
    *("id", "relationship_id", "participant_ids", "audience_id", "created_by", "created_at"),
    *("deduplication_key", "external_refs", "search_terms", "completion"),
)
MAX_CHECKED_RECORDS = 1000

# The LIMIT includes one extra row: the predecessor of the oldest checked record.
_LATEST_RECORDS_SQL = """
    SELECT sequence, digest, document FROM (
        SELECT id, sequence, digest, document FROM execution_outcome
        WHERE reference_id = %s::uuid AND sequence <= %s
        ORDER BY reference_id DESC, id DESC LIMIT %s) latest
    ORDER BY id
"""
# A record can be 256 KiB, so one batch can be 50 MB.
_RECORD_BATCH_SIZE = 200
_TIME_COLUMNS = {"submitted_at", "actual_start", "actual_end", "created_at", "last_recorded_at"}
# Each dispute as one text: the values of a `DisputeState` that are set, with spaces between.
_DISPUTES_SQL = f"""ARRAY(
    SELECT concat_ws(' ', id, reference_id, raised_by, {format_timestamp_sql("opened_at")},
                     {format_timestamp_sql("closed_at")}, closed_by, closing_outcome_id)
    FROM execution_dispute WHERE reference_id = execution_reference.id ORDER BY id)
"""
_COLUMN_SQL = {name: format_timestamp_sql(name) for name in _TIME_COLUMNS} | {
    "disputes": _DISPUTES_SQL
}
_DERIVED_COLUMNS = (
    *("reference_id", "id", "sequence", "reference_version", "status", "deduplication_key"),
    *("submitted_at", "submitted_by", "actual_start", "actual_end", "conflicting"),
    *("supersedes_id", "correction_reason", "search_terms", "audience_id", "took_head", "digest"),
)
_get_derived_columns = itemgetter(*_DERIVED_COLUMNS)
_POINTER_INDEX, _DOCUMENT_INDEX = len(_DERIVED_COLUMNS), len(_DERIVED_COLUMNS) + 1


class ReferenceRow(NamedTuple):
    """A row of `execution_reference`. It starts with the fields of `ReferenceState`, in order."""

    id: str
    status: str
    version: int
    head_id: str | None
    head_status: str | None
    record_count: int
    last_digest: str | None
    last_recorded_at: str | None
    corrected_version: int
    reports: list[str]
    conflict_sequence: int | None
    disputed_by: list[str]
    noted_sequence: int
    relationship_id: str
    participant_ids: list[str]
    audience_id: str
    created_by: str
    created_at: str
    deduplication_key: str
    external_refs: str
    search_terms: list[str]
    completion: str
    exchange_id: str | None
    seal: str
    disputes: list[str]
    """Its rows of `execution_dispute`."""


class EventRecord(NamedTuple):
    """The expected values of a record, taken from the event that published it."""

    id: str
    sequence: int
    digest: str
    head_id: str
    audience_id: str


_END_OF_EVENTS = EventRecord(GroupedRowIterator.END, 0, "", "", "")
_STATE_COLUMNS = [field.name for field in fields(ReferenceState)]


def _stream_table(
    table: str, columns: Iterable[str], order: str, id: str | None, batch_size: int
) -> Iterator[Row]:
    select_list = ", ".join(_COLUMN_SQL.get(name, name) for name in columns)
    where = f"WHERE {order.split(',')[0]} = %s" if id else ""
    sql = f"SELECT {select_list} FROM {table} {where} ORDER BY {order}"
    return stream_rows(sql, [id] if id else [], batch_size=batch_size)


def stream_references(id: str | None = None) -> Iterator[Row]:
    """Stream `ReferenceRow` tuples in id order: all of them, or only that of reference `id`."""
    return _stream_table("execution_reference", ReferenceRow._fields, "id", id, 500)


def stream_records(id: str | None = None) -> Iterator[Row]:
    """Stream records ordered by reference and id: all of them, or only those of reference `id`."""
    columns = (*_DERIVED_COLUMNS, "superseded_by_id", "document")
    return _stream_table("execution_outcome", columns, "reference_id, id", id, _RECORD_BATCH_SIZE)


def stream_events(id: str | None = None) -> Iterator[Row]:
    """Stream events grouped by owner, or only those of owner `id`. Pending events come last."""
    columns = ("owner_id", "audience_id", "type", "data")
    return heapq.merge(
        _stream_table("event", columns, "owner_id, position", id, 2000),
        _stream_table("pending_event", columns, "owner_id, serial", id, 2000),
        key=itemgetter(0),
    )


def find_duplicate_keys() -> Iterator[Violation]:
    """Yield a violation for each deduplication key that is used twice within one reference."""
    sql = """
        SELECT reference_id FROM execution_outcome
        GROUP BY deduplication_key, reference_id HAVING count(*) > 1
    """
    return (
        Violation("reference", id, "Two records have the same deduplication key.")
        for (id,) in stream_rows(sql)
    )


class ChainVerifier:
    """Verifies the chain of reference `id` one record at a time, in constant memory.

    `row` comes from `stream_references`, and is None if the reference's row is missing.
    """

    def __init__(self, id: str, row: Row | None) -> None:
        self.id = id
        self.reference = reference = ReferenceRow._make(row) if row else None
        self.validator: ChainValidator | None = None
        """None after an invalid or missing record, because all derived state would differ too."""
        if reference:
            self.validator = ChainValidator(id, reference.completion, reference.participant_ids)
        self.record_count = 0
        self.status_change_count = 0
        self.head: tuple[str, str | None] | None = None
        """The id and stored `superseded_by_id` of the latest record that took the head."""

    def find_violations(self, records: Iterable[Row], events: Iterable[Row]) -> Iterator[Violation]:
        """Compare `records` with `events` in a merge join, then check the reference's row."""
        event_records = self._iter_event_records(events)
        expected = next(event_records, _END_OF_EVENTS)
        for row in records:
            self.record_count += 1
            while expected.id < row[1]:
                yield from self._report_removed_record(expected)
                expected = next(event_records, _END_OF_EVENTS)
            if expected.id == row[1]:
                yield from self._check_record(row, expected)
                expected = next(event_records, _END_OF_EVENTS)
            else:
                self.validator = None
                yield self._build_violation(row[1], "It was inserted, or its event was removed.")
        while expected is not _END_OF_EVENTS:
            yield from self._report_removed_record(expected)
            expected = next(event_records, _END_OF_EVENTS)
        yield from self._move_head(None)
        yield from self._check_reference()

    def _iter_event_records(self, events: Iterable[Row]) -> Iterator[EventRecord]:
        for event in events:
            if event[2] == STATUS_CHANGED:
                self.status_change_count += 1
            elif event_record := parse_event_record(event):
                yield event_record

    def _build_violation(self, record_id: str, message: str) -> Violation:
        return Violation("outcome", f"{record_id} (reference {self.id})", message)

    def _report_removed_record(self, expected: EventRecord) -> Iterator[Violation]:
        self.validator = None
        if expected.head_id == expected.id:
            yield from self._move_head(expected.id)
        message = f"It was removed. It was record {expected.sequence}."
        yield self._build_violation(expected.id, message)

    def _move_head(self, new_head_id: str | None) -> list[Violation]:
        head, self.head = self.head, None
        if head and head[1] != new_head_id:
            return [self._build_violation(head[0], "It was edited: superseded_by_id.")]
        return []

    def _check_record(self, row: Row, expected: EventRecord) -> list[Violation]:
        id, took_head = expected.id, expected.head_id == expected.id
        violations = []
        if took_head:
            violations = self._move_head(id)
            self.head = id, row[_POINTER_INDEX]
        elif row[_POINTER_INDEX] != expected.head_id:
            violations.append(self._build_violation(id, "It was edited: superseded_by_id."))
        if not is_digest_valid(row[_DOCUMENT_INDEX], expected.digest):
            self.validator = None
            message = "It was edited: its digest is not the one in its event."
            return [*violations, self._build_violation(id, message)]
        try:
            document = orjson.loads(row[_DOCUMENT_INDEX])
            if edited := _find_edited_columns(row, document, expected):
                violations.append(self._build_violation(id, f"It was edited: {edited}."))
            rule_error = self.validator and self.validator.add_record(
                document, expected.digest, took_head=took_head
            )
        except MALFORMED_DOCUMENT_ERRORS:
            rule_error = "its document is malformed"
        if rule_error:
            self.validator = None
            violations.append(
                self._build_violation(id, f"It breaks the chain's rules: {rule_error}.")
            )
        return violations

    def _check_reference(self) -> Iterator[Violation]:
        if not (reference := self.reference):
            yield Violation(
                "reference", self.id, "It was removed, with no certificate of disposal."
            )
            return
        edited = [*_find_inconsistent_columns(reference)]
        if self.validator:
            expected_state = self.validator.get_expected_state()
            if expected_state != reference[: len(expected_state)]:
                pairs = zip(_STATE_COLUMNS, expected_state, reference, strict=False)
                edited += [name for name, expected, stored in pairs if expected != stored]
            if self.validator.status_change_count != self.status_change_count:
                edited.append("its status changes do not match its events")
            disputes = self.validator.dispute_tracker.disputes
            if [" ".join(filter(None, astuple(row))) for row in disputes] != reference.disputes:
                edited.append("its disputes do not match its records")
        if edited:
            yield Violation("reference", self.id, f"It was edited: {', '.join(edited)}.")


def parse_event_record(event: Row) -> EventRecord | None:
    """Return the record that `event` publishes, or None if it has none or is malformed.

    Checkpoint verification detects an edited event.
    """
    try:
        data = orjson.loads(event[3])
        id, sequence = parse_id(data["outcomeId"]), int(data["sequence"])
        digest, head_id = data["digest"], data["headOutcomeId"]
        return EventRecord(id, sequence, digest, head_id, event[1]) if id else None
    except MALFORMED_DOCUMENT_ERRORS:
        return None


def _find_edited_columns(row: Row, document: dict[str, Any], expected: EventRecord) -> str:
    columns = extract_columns(document)
    columns["search_terms"] = build_search_terms(
        document["deduplicationKey"], document["externalExecutionRefs"]
    )
    columns["audience_id"], columns["digest"] = expected.audience_id, expected.digest
    columns["took_head"] = expected.head_id == expected.id
    if _get_derived_columns(columns) == row[:_POINTER_INDEX]:
        return ""
    pairs = zip(_DERIVED_COLUMNS, row, strict=False)
    return ", ".join(name for name, stored in pairs if columns[name] != stored)


def _find_inconsistent_columns(reference: ReferenceRow) -> Iterator[str]:
    if compute_reference_hmac(reference._asdict()) != reference.seal:
        yield "what it was created with"
    if not 0 <= reference.noted_sequence <= reference.record_count:
        yield "noted_sequence"


def compute_reference_hmac(reference: Mapping[str, Any]) -> str:
    """Return the HMAC of the immutable columns of `reference`, which its `seal` column stores.

    No event has their digest, so no checkpoint covers these columns. `created_at` must be in the
    API's timestamp format. `exchange_id` is included only if it is set, as older rows have none.
    """
    exchange = () if reference["exchange_id"] is None else (reference["exchange_id"],)
    return compute_row_hmac("reference-seal", _get_signed_columns(reference) + exchange)


class DigestCheck(NamedTuple):
    checked: int
    broken: list[int]
    """Sequence numbers of altered or missing records, and of their immediate successors."""


def check_digests(reference: ExecutionReference) -> DigestCheck:
    """Check the digests and links of the last `MAX_CHECKED_RECORDS` records. Needs a snapshot."""
    count, valid, previous_digest = reference.record_count, set(), None
    params = [str(reference.id), count, MAX_CHECKED_RECORDS + 1]
    for sequence, digest, document in stream_rows(_LATEST_RECORDS_SQL, params, batch_size=20):
        with suppress(*MALFORMED_DOCUMENT_ERRORS):
            link_error = find_link_error(orjson.loads(document), sequence, previous_digest)
            if is_digest_valid(document, digest) and not link_error:
                valid.add(sequence)
        previous_digest = digest
    if previous_digest != reference.last_digest:
        valid.discard(count)
    expected = range(max(count - MAX_CHECKED_RECORDS, 0) + 1, count + 1)
    return DigestCheck(len(expected), [sequence for sequence in expected if sequence not in valid])
