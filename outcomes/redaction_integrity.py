"""Verification of redactions: versions against statements and events, requests against the audit.

Checkpoints cover the events and the audit log, so a row that was removed, inserted or edited
shows. The original records are verified as if nothing had been redacted.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from broker.checkpoints.jose import InvalidSignatureError
from broker.checkpoints.signing import KeyList
from broker.core.canonical import to_canonical_json
from broker.core.crypto import compute_row_hmac
from broker.core.db.snapshots import GroupedRowIterator, Row, stream_rows
from broker.core.ids import UUID_PATTERN
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS, Violation, is_digest_valid
from outcomes.rules.redaction import statements
from outcomes.rules.redaction.statements import Statement
from outcomes.rules.search import build_normalized_term, build_search_terms

REQUEST_AUDIT_ACTION = "redaction.request"
DECISION_AUDIT_ACTIONS = {"approved": "redaction.approve", "declined": "redaction.decline"}

_VERSION_COLUMNS = (
    *("reference_id", "id", "redaction_id", "outcome_id", "number"),
    *("correction_reason", "search_terms", "summary", "document", "statement"),
)
_VERSIONS_SQL = f"""
    SELECT {", ".join(_VERSION_COLUMNS)}, coalesce(
        (SELECT ARRAY[deduplication_key] FROM execution_outcome WHERE id = version.outcome_id),
        (SELECT array_remove(ARRAY[deduplication_key, exchange_id], NULL)
         FROM execution_reference WHERE id = version.reference_id))
    FROM redacted_version version WHERE {{}} ORDER BY reference_id
"""
# Events and audit entries outlive a disposal, so only those of existing references count.
_EVENTS_SQL = """
    SELECT reference_id, data FROM (
        SELECT owner_id, type, data FROM event
        UNION ALL SELECT owner_id, type, data FROM pending_event
    ) events (reference_id, type, data)
    WHERE {} AND type = ANY(%(types)s)
      AND EXISTS (SELECT FROM execution_reference WHERE id = reference_id)
    ORDER BY reference_id
"""
_REQUESTS_SQL = """
    SELECT reference_id, id, outcome_id, pointers, reason, requested_by, requested_at,
           status, hidden_texts, decided_by, decided_at
    FROM redaction ORDER BY reference_id
"""
_AUDIT_ENTRIES_SQL = f"""
    SELECT reference.id, entry.id, action, actor, at, details
    FROM audit_entry entry JOIN execution_reference reference
      ON reference.id = CASE WHEN target_id ~ '^{UUID_PATTERN}$' THEN target_id::uuid END
    WHERE action = ANY(%s) ORDER BY reference.id
"""


def compute_request_hash(pointers: list[str], reason: str) -> str:
    """Return the HMAC through which an audit entry covers a request's text without showing it."""
    return compute_row_hmac("redaction-request", [pointers, reason])


def compute_decision_hash(redaction_id: str, hidden_texts: list[str]) -> str:
    return compute_row_hmac("redaction-decision", [redaction_id, hidden_texts])


def extract_version_columns(
    statement: Statement, document: str, identifiers: list[str]
) -> dict[str, Any]:
    """Return the columns that repeat `statement`, `document` and `Target.identifiers`."""
    key, *exchange_ids = identifiers
    content, is_record = orjson.loads(document), statement["outcomeId"] is not None
    external_refs = content["externalExecutionRefs"] if is_record else content
    return {
        "id": statement["id"],
        "redaction_id": statement["redactionId"],
        "reference_id": statement["executionReferenceId"],
        "outcome_id": statement["outcomeId"],
        "number": statement["number"],
        "correction_reason": content["correctionReason"] if is_record else None,
        "search_terms": [
            *build_search_terms(key, external_refs),
            *map(build_normalized_term, exchange_ids),
        ],
        "summary": to_canonical_json(statements.get_summary(statement)),
    }


def find_version_violations(keys: KeyList, reference_id: str | None = None) -> Iterator[Violation]:
    """Check every redacted version, or only those of `reference_id`. Needs a snapshot."""
    condition = "reference_id = %(id)s" if reference_id else "true"
    types = [statements.OUTCOME_REDACTED, statements.REFERENCE_REDACTED]
    params = {"id": reference_id, "types": types}
    versions = stream_rows(_VERSIONS_SQL.format(condition), params, batch_size=50)
    events = stream_rows(_EVENTS_SQL.format(condition), params)
    for id, chain_versions, chain_events in _join_by_reference(versions, events):
        announced = {_parse_event_data(data) for _, data in chain_events} - {None}
        for row in chain_versions:
            if message := _check_version(row, keys, announced):
                yield Violation("redacted version", row[1], message)
        for _ in announced:
            message = "A redaction of it was removed or edited, so hidden text may show again."
            yield Violation("reference", id, message)


def _join_by_reference(
    left: Iterable[Row], right: Iterable[Row]
) -> Iterator[tuple[str, Iterator[Row], Iterator[Row]]]:
    """Merge-join rows that are sorted by their first column. Exhaust both groups of each id."""
    left_groups, right_groups = GroupedRowIterator(left), GroupedRowIterator(right)
    while (id := min(left_groups.next_id, right_groups.next_id)) != GroupedRowIterator.END:
        yield id, left_groups.take_group(id), right_groups.take_group(id)


def _parse_event_data(data: str) -> str | None:
    with suppress(*MALFORMED_DOCUMENT_ERRORS):  # The checkpoints detect an edited event.
        return to_canonical_json(orjson.loads(data))
    return None


def _check_version(row: Row, keys: KeyList, announced: set[str | None]) -> str | None:
    """Return what is wrong with `row`, or None. Removes its event's data from `announced`."""
    stored = dict(zip(_VERSION_COLUMNS, row, strict=False))
    try:
        statement = keys.verify(stored["statement"], kind="redaction").payload
        event_data = to_canonical_json(statements.get_event_data(statement))
        if event_data not in announced:
            return "It was inserted, or its event was removed."
        announced.remove(event_data)
        if not is_digest_valid(stored["document"], statement["redactedDigest"]):
            return "It was edited: its text is not the one in its statement."
        expected = extract_version_columns(statement, stored["document"], row[-1])
    except InvalidSignatureError as error:
        return f"Its statement {error}."
    except MALFORMED_DOCUMENT_ERRORS:
        return "Its statement is malformed."
    edited = [name for name, value in expected.items() if stored[name] != value]
    return f"It was edited: {', '.join(edited)}." if edited else None


def find_request_violations() -> Iterator[Violation]:
    """Check that the requests and decisions are exactly those in the audit log."""
    actions = [REQUEST_AUDIT_ACTION, *DECISION_AUDIT_ACTIONS.values()]
    requests = stream_rows(_REQUESTS_SQL, batch_size=50)
    entries = stream_rows(_AUDIT_ENTRIES_SQL, [actions])
    for id, chain_requests, chain_entries in _join_by_reference(requests, entries):
        expected = {entry for row in chain_requests for entry in _iter_expected_entries(row)}
        audited = {
            (entry_id if action == REQUEST_AUDIT_ACTION else None, action, *rest)
            for _, entry_id, action, *rest in chain_entries
        }
        if expected != audited:
            yield Violation("reference", id, "Its redaction requests do not match the audit log.")


def _iter_expected_entries(row: Row) -> Iterator[Row]:
    """Yield (id if it is known, action, actor, time, details) for a request and its decision."""
    _, id, outcome_id, pointers, reason, by, at, status, hidden_texts, *decided = row
    details = {"outcomeId": outcome_id, "requestHash": compute_request_hash(pointers, reason)}
    yield id, REQUEST_AUDIT_ACTION, by, at, to_canonical_json(details)
    if status:
        details = {"redactionId": id, "decisionHash": compute_decision_hash(id, hidden_texts)}
        yield None, DECISION_AUDIT_ACTIONS.get(status), *decided, to_canonical_json(details)
