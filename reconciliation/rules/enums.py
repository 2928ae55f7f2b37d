"""The enumerations that describe an effect. Their values are stored, and shown by the API."""

from enum import StrEnum


class Outcome(StrEnum):
    NOT_DISPATCHED = "NOT_DISPATCHED"
    COMMITTED = "COMMITTED"
    DISPROVED = "DISPROVED"
    UNKNOWN = "UNKNOWN"


class Reason(StrEnum):
    """Why an effect is `NOT_DISPATCHED` or `UNKNOWN`."""

    UNKNOWN_ACTION = "unknown-action"
    NOT_AUTHORIZED = "not-authorized"
    INVALID_INPUT = "invalid-input"
    UNRESOLVED_EFFECT = "unresolved-effect"
    DECISION_REQUIRED = "decision-required"
    ALREADY_COMMITTED = "already-committed"
    PRECONDITION_FAILED = "precondition-failed"
    CLARIFICATION_NEEDED = "clarification-needed"
    PROVIDER_UNREACHABLE = "provider-unreachable"
    DEADLINE_PASSED = "deadline-passed"
    APPROVAL_REQUIRED = "approval-required"
    APPROVAL_PENDING = "approval-pending"

    VERIFIER_UNAVAILABLE = "verifier-unavailable"
    EVIDENCE_INCONCLUSIVE = "evidence-inconclusive"
    EVIDENCE_CONTRADICTORY = "evidence-contradictory"
    ABSENCE_NOT_FINAL = "absence-not-final"
    PROCESS_LOST = "process-lost"
    # Appears in responses only, and is never stored.
    PROJECTION_FAILED = "projection-failed"


NOT_DISPATCHED_REASONS = (
    Reason.UNKNOWN_ACTION,
    Reason.NOT_AUTHORIZED,
    Reason.INVALID_INPUT,
    Reason.UNRESOLVED_EFFECT,
    Reason.DECISION_REQUIRED,
    Reason.ALREADY_COMMITTED,
    Reason.PRECONDITION_FAILED,
    Reason.CLARIFICATION_NEEDED,
    Reason.PROVIDER_UNREACHABLE,
    Reason.DEADLINE_PASSED,
    Reason.APPROVAL_REQUIRED,
    Reason.APPROVAL_PENDING,
)
UNKNOWN_REASONS = (
    Reason.VERIFIER_UNAVAILABLE,
    Reason.EVIDENCE_INCONCLUSIVE,
    Reason.EVIDENCE_CONTRADICTORY,
    Reason.ABSENCE_NOT_FINAL,
    Reason.PROCESS_LOST,
)


class ApprovalStatus(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"


class Observed(StrEnum):
    """The classification of the provider's response. It is never a result."""

    ACKNOWLEDGED = "ACKNOWLEDGED"
    REJECTED = "REJECTED"
    PRECONDITION_FAILED = "PRECONDITION_FAILED"
    UNCERTAIN = "UNCERTAIN"
    NOT_SENT = "NOT_SENT"


class Finding(StrEnum):
    """What one read showed, before finality is considered."""

    PRESENT = "present"
    ABSENT = "absent"
    INCONCLUSIVE = "inconclusive"
    CONTRADICTORY = "contradictory"
    UNAVAILABLE = "unavailable"


class Verdict(StrEnum):
    PRESENT = "PRESENT"
    ABSENT_FINAL = "ABSENT_FINAL"
    INDETERMINATE = "INDETERMINATE"


class Permission(StrEnum):
    """A policy's decision."""

    ALLOW = "allow"
    DENY = "deny"
    CLARIFY = "clarify"


class ResultKind(StrEnum):
    ORIGINAL = "original"
    LIVE = "live"
    DURABLE = "durable"


class ContradictionType(StrEnum):
    """How later evidence contradicts a final result."""

    LANDED_AFTER_ALL = "landed-after-all"
    ACKNOWLEDGED_LATE = "acknowledged-late"
    NEVER_SENT = "never-sent"
    ABSENT_AFTER_ALL = "absent-after-all"


class ReadPurpose(StrEnum):
    """Why a read was made."""

    PRECONDITION = "precondition"
    ORIGINAL = "original"
    LIVE = "live"
    DURABLE = "durable"
    # Of a DISPROVED effect, just before the dispatch that a decision admits.
    BEFORE_RETRY = "before-retry"
    # By a dispatcher whose effect was already recorded as `process-lost`.
    LATE = "late"
    # Before any dispatch, in case a restore or failover lost the record of one.
    AFTER_DATA_LOSS = "after-data-loss"
    # Of a COMMITTED effect, at a time in its action's `reverify`.
    REVERIFY = "reverify"


# The prefix of a result's `authority` if its effect was found without a dispatch. The id of the
# restore or failover follows. The result's digest covers it.
DATA_LOSS_AUTHORITY = "data-loss:"


def is_found_without_dispatch(authority: str | None) -> bool:
    return (authority or "").startswith(DATA_LOSS_AUTHORITY)
