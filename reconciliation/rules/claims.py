"""The claim for each outcome: the sentence that may be said about an effect."""

from typing import Any, assert_never

from reconciliation.rules.enums import ApprovalStatus, Outcome

NOT_DISPATCHED = "The request was not sent."
UNKNOWN = "It is not yet known whether the request took effect."
# Used once the action's own claims, which may name a person, have been erased, or if the output
# that a claim needs is missing.
COMMITTED = "The request took effect."
DISPROVED = "The request did not take effect."
# In an effect's stored claims, this replaces `committed` if that has `{output.x}` placeholders.
TEMPLATE_KEY = "committed_template"
# The claim of an `approval-required` result, which never changes.
APPROVAL_REQUIRED = "The request needs approval, and may still be sent."
_APPROVAL_CLAIMS = {
    ApprovalStatus.PENDING: APPROVAL_REQUIRED,
    ApprovalStatus.APPROVED: "The request was approved, and may have been sent.",
    ApprovalStatus.DENIED: "The request was denied, and was not sent.",
    ApprovalStatus.WITHDRAWN: "The request was withdrawn, and was not sent.",
    ApprovalStatus.EXPIRED: "The request was not approved in time, and was not sent.",
}
# The `authority` of a refusal that read no verifier after a data loss. It is in the result, and not
# in the stored claims, so that a digest covers it and an erasure retains it.
UNVERIFIED_REFUSAL_AUTHORITY = "system:refusal-after-data-loss"
REFUSED_AFTER_DATA_LOSS = "The request was refused, but it may have been sent earlier."
_CLOSED_AFTER_DATA_LOSS = "The request is closed, but it may have been approved and sent earlier."


def get_approval_claim(status: str, *, is_after_data_loss: bool) -> str:
    """Return the claim of an `approval-required` proposal whose approval has `status`.

    `is_after_data_loss` is true if a restore or failover may have lost an earlier approval of it.
    """
    if is_after_data_loss and status not in (ApprovalStatus.PENDING, ApprovalStatus.APPROVED):
        return _CLOSED_AFTER_DATA_LOSS
    return _APPROVAL_CLAIMS[ApprovalStatus(status)]


def merge_claims(stored: dict[str, str], output_document: dict[str, Any]) -> dict[str, str]:
    """Return the keyword arguments of `get_claim`. A template that was not filled is omitted."""
    claims = {key: text for key, text in stored.items() if key != TEMPLATE_KEY}
    if "claim" in output_document:
        claims["committed"] = output_document["claim"]
    return claims


def get_claim(
    outcome: Outcome,
    *,
    committed: str = COMMITTED,
    disproved: str = DISPROVED,
    authority: str | None = None,
) -> str:
    """Return the claim of a result with `outcome` and `authority`. Raises `ValueError` if empty."""
    match outcome:
        case Outcome.NOT_DISPATCHED if authority == UNVERIFIED_REFUSAL_AUTHORITY:
            claim = REFUSED_AFTER_DATA_LOSS
        case Outcome.NOT_DISPATCHED:
            claim = NOT_DISPATCHED
        case Outcome.COMMITTED:
            claim = committed
        case Outcome.DISPROVED:
            claim = disproved
        case Outcome.UNKNOWN:
            claim = UNKNOWN
        case _:
            assert_never(outcome)
    if not claim:
        raise ValueError(f"The claim for outcome {outcome} is empty.")
    return claim
