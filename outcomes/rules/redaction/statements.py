"""The signed statement that ties a record's digest to what remains of the record."""

from collections.abc import Callable, Mapping
from typing import Any

from broker.core.canonical import compute_sha256, to_canonical_fragment, to_canonical_json

OUTCOME_REDACTED = "broker.execution-outcome.redacted.v1"
REFERENCE_REDACTED = "broker.execution-reference.redacted.v1"
REDACTION_FIELD = "redaction"
UNDIGESTED_FIELDS = ("digest", "resourceVersion", "supersededByOutcomeId", REDACTION_FIELD)

Statement = Mapping[str, Any]
StatementVerifier = Callable[[str], Statement | None]
"""Returns the payload of a statement's JWS, or None unless a trusted key signed it."""

_EVENT_FIELDS = ("executionReferenceId", "redactionId", "redactedDigest", "outcomeId", "digest")


def get_summary(statement: Statement) -> dict[str, Any]:
    """Return the members that a record's `redaction` repeats from its `statement`."""
    return {name: statement[name] for name in ("pointers", "redactedAt")}


def get_event_data(statement: Statement) -> dict[str, object]:
    """Return the data of the event that announces `statement`.

    It has no pointer: an event never changes, and a later redaction may hide a key in one.
    """
    return {name: statement[name] for name in _EVENT_FIELDS if statement[name] is not None}


def is_record_authentic(record: Mapping[str, Any], verify_statement: StatementVerifier) -> bool:
    """Return whether the served `record` matches its digest, or a statement about that digest."""
    content = {name: value for name, value in record.items() if name not in UNDIGESTED_FIELDS}
    content_digest = compute_sha256(to_canonical_json(to_canonical_fragment(content)))
    if REDACTION_FIELD not in record:
        return bool(content_digest == record["digest"])
    summary = dict(record[REDACTION_FIELD])
    statement = verify_statement(summary.pop("statement"))
    return (
        statement is not None
        and (statement["digest"], statement["redactedDigest"]) == (record["digest"], content_digest)
        and get_summary(statement) == summary
    )
