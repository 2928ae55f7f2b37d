"""Plain-language labels and formatters for outcomes and reasons."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from django.utils import timezone

from broker.portal import display
from broker.portal.hooks import Tone
from reconciliation.models import Approval, Effect, Release
from reconciliation.rules import claims
from reconciliation.rules.enums import (
    ApprovalStatus,
    ContradictionType,
    Finding,
    Observed,
    Outcome,
    ReadPurpose,
    Reason,
)

ERASED_SUBJECT = "(subject erased)"


class OutcomeDescription(NamedTuple):
    headline: str
    tone: Tone
    icon: str
    known: str
    not_inferred: str


def describe_outcome(outcome: Outcome) -> OutcomeDescription:
    match outcome:
        case Outcome.COMMITTED:
            return OutcomeDescription(
                "It happened",
                "good",
                "check",
                "An independent read of the other system's records shows the intended change.",
                "Anything beyond this one change, such as a refund or what has happened since.",
            )
        case Outcome.DISPROVED:
            return OutcomeDescription(
                "It did not happen",
                "bad",
                "cross",
                "The request was sent, and a final, independent read shows that the change is "
                "not there.",
                "That it is safe to send again. A new proposal needs a decision first.",
            )
        case Outcome.NOT_DISPATCHED:
            return OutcomeDescription(
                "It was never sent",
                "neutral",
                "minus",
                "This request did not reach the other system.",
                "That anything changed, or that no other request made this change.",
            )
        case Outcome.UNKNOWN:
            return OutcomeDescription(
                "Not known yet",
                "warning",
                "question",
                "The request may have reached the other system. No evidence settles it yet.",
                "That it worked, that it failed, or that it may be sent again.",
            )
        case _:
            assert_never(outcome)


_NOT_SENT = describe_outcome(Outcome.NOT_DISPATCHED)
APPROVAL_DESCRIPTIONS: dict[str, OutcomeDescription] = {
    ApprovalStatus.PENDING: OutcomeDescription(
        "Waiting for approval",
        "warning",
        "clock",
        "It is sent if someone approves it before it expires.",
        "That it will be sent, or that it will not.",
    ),
    ApprovalStatus.APPROVED: OutcomeDescription(
        "It was approved",
        "info",
        "check",
        "The approval made a new effect, which has the outcome.",
        "That it happened, or that it did not.",
    ),
    ApprovalStatus.DENIED: _NOT_SENT._replace(headline="It was denied"),
    ApprovalStatus.WITHDRAWN: _NOT_SENT._replace(headline="The partner withdrew it"),
    ApprovalStatus.EXPIRED: _NOT_SENT._replace(headline="Nobody approved it in time"),
}


def describe_approval(approval: Approval) -> OutcomeDescription:
    description = APPROVAL_DESCRIPTIONS[approval.status]
    if approval.data_loss_id is None or approval.approved_effect_id:
        return description
    return description._replace(
        known="It may have been approved and sent before a restore or failover.",
        not_inferred="That it was not sent.",
    )


def get_approval(effect: Effect) -> Approval | None:
    """Return the approval of a proposal that required one. Any other effect costs no query."""
    return getattr(effect, "approval", None) if effect.reason == Reason.APPROVAL_REQUIRED else None


def _describe_own_outcome(effect: Effect) -> OutcomeDescription:
    """Describe the outcome of `effect`. A refusal after a data loss may follow a lost dispatch."""
    outcome = Outcome(effect.outcome)
    if outcome is Outcome.NOT_DISPATCHED and get_claim(effect) == claims.REFUSED_AFTER_DATA_LOSS:
        return _NOT_SENT._replace(
            headline="It was refused",
            known="It was not sent this time. It may have been sent before a restore or failover.",
            not_inferred="That it was never sent.",
        )
    return describe_outcome(outcome)


def describe_effect(effect: Effect) -> OutcomeDescription:
    """Describe the approval or the outcome of `effect` or, if contradicted, that it is in doubt."""
    if approval := get_approval(effect):
        return describe_approval(approval)
    description = _describe_own_outcome(effect)
    if not (labels := list_contradiction_labels(effect)):
        return description
    return OutcomeDescription(
        "Later evidence goes against this result",
        "bad",
        "alert",
        f"The result says: “{description.headline}”. {'. '.join(labels)}.",
        "That the recorded claim is still true, or that anything will be sent again by itself.",
    )


def list_contradiction_labels(effect: Effect) -> list[str]:
    return [CONTRADICTION_LABELS[row.doubt] for row in effect.contradictions.all()]


REASON_LABELS: dict[str, str] = {
    Reason.UNKNOWN_ACTION: "No action has this name",
    Reason.NOT_AUTHORIZED: "The partner or their agent may not do this",
    Reason.INVALID_INPUT: "The input was not valid",
    Reason.UNRESOLVED_EFFECT: "An earlier effect on this subject was unresolved",
    Reason.DECISION_REQUIRED: "An earlier attempt was disproved, and nobody had decided",
    Reason.ALREADY_COMMITTED: "The same change had already been made",
    Reason.PRECONDITION_FAILED: "A check before sending did not pass",
    Reason.CLARIFICATION_NEEDED: "The request needed clarifying",
    Reason.PROVIDER_UNREACHABLE: "The other system could not be reached",
    Reason.DEADLINE_PASSED: "Time ran out before it could be sent",
    Reason.APPROVAL_REQUIRED: "It needed a person's approval first",
    Reason.APPROVAL_PENDING: "Another request on this subject was waiting for approval",
    Reason.VERIFIER_UNAVAILABLE: "The records could not be read",
    Reason.EVIDENCE_INCONCLUSIVE: "The records do not say either way",
    Reason.EVIDENCE_CONTRADICTORY: "The records say both yes and no",
    Reason.ABSENCE_NOT_FINAL: "Not there yet, but it may still land",
    Reason.PROCESS_LOST: "The broker stopped during the attempt",
}
OBSERVATION_LABELS: dict[str, str] = {
    Observed.ACKNOWLEDGED: "The provider acknowledged it",
    Observed.REJECTED: "The provider rejected it",
    Observed.PRECONDITION_FAILED: "The provider said that a precondition failed",
    Observed.UNCERTAIN: "The provider gave no clear answer",
    Observed.NOT_SENT: "Nothing reached the provider",
}
FINDING_LABELS: dict[str, str] = {
    Finding.PRESENT: "the change is there",
    Finding.ABSENT: "the change is not there",
    Finding.INCONCLUSIVE: "the records do not say",
    Finding.CONTRADICTORY: "the records say both",
    Finding.UNAVAILABLE: "the records could not be read",
}
PURPOSE_LABELS: dict[str, str] = {
    ReadPurpose.PRECONDITION: "before sending",
    ReadPurpose.ORIGINAL: "straight after sending",
    ReadPurpose.LIVE: "as an automatic recheck",
    ReadPurpose.DURABLE: "under the lease",
    ReadPurpose.BEFORE_RETRY: "before a new proposal was admitted",
    ReadPurpose.AFTER_DATA_LOSS: "in case a restore or failover had lost the record of it",
    ReadPurpose.REVERIFY: "as a scheduled check that it still holds",
    ReadPurpose.LATE: "by a dispatcher that had been given up for lost",
}
CONTRADICTION_LABELS: dict[str, str] = {
    ContradictionType.LANDED_AFTER_ALL: "Another read found the change there after all",
    ContradictionType.ACKNOWLEDGED_LATE: "The provider acknowledged it after it had been disproved",
    ContradictionType.NEVER_SENT: "The dispatcher later reported that it sent nothing",
    ContradictionType.ABSENT_AFTER_ALL: "Another read found that the change is not there",
}


def render_outcome_badge(outcome: str) -> str:
    description = describe_outcome(Outcome(outcome))
    return display.render_badge(outcome, description.tone, description.icon)


def render_state_badge(effect: Effect) -> str:
    if effect.in_flight:
        return display.render_badge("UNKNOWN, in flight", "warning", "send")
    if effect.released_at and effect.outcome == Outcome.UNKNOWN:
        return display.render_badge("UNKNOWN, released", "warning", "unlock")
    return render_outcome_badge(effect.outcome)


def format_reason(effect: Effect) -> str:
    return (
        "The attempt is still running"
        if effect.in_flight
        else REASON_LABELS.get(effect.reason or "", "")
    )


def format_approval_or_reason(effect: Effect) -> str:
    """Return the current status of the approval that `effect` required, or else its reason."""
    approval = get_approval(effect)
    return describe_approval(approval).headline if approval else format_reason(effect)


def format_subject(effect: Effect) -> str:
    if not hasattr(effect, "details"):
        return ERASED_SUBJECT
    return effect.details.subject or "(no subject)"


def get_subject_url(effect: Effect) -> str:
    return display.get_page_url("subject", effect.subject_id) if effect.subject_id else ""


def format_subjects(effects: Sequence[Effect], limit: int = 10) -> str:
    """List the subjects of the first `limit` of `effects`, and count the rest."""
    text = ", ".join(map(format_subject, effects[:limit]))
    return f"{text} and {len(effects) - limit:,} more" if len(effects) > limit else text


def find_open_or_declined_release(effect: Effect) -> Release | None:
    """Return the latest release request of a waiting `effect`, unless it was withdrawn."""
    if not effect.is_waiting:
        return None
    latest = effect.current_release or max(
        effect.releases.all(), key=lambda row: row.requested_at, default=None
    )
    return latest if latest and (latest.is_declined or latest.cancelled_at is None) else None


def get_claim(effect: Effect) -> str | None:
    """Return the claim, or None if it cannot be rendered. The API then says `projection-failed`."""
    try:
        return effect.claim
    except TypeError, ValueError:
        return None


def get_claim_or_default(effect: Effect) -> str:
    return get_claim(effect) or claims.get_claim(Outcome(effect.outcome))


def is_overdue(effect: Effect) -> bool:
    return (
        effect.is_waiting and effect.overdue_at is not None and effect.overdue_at <= timezone.now()
    )


def get_assignee_name(effect: Effect) -> str:
    return effect.assignment.assignee.username if hasattr(effect, "assignment") else ""


def get_next_step(effect: Effect) -> str:
    if effect.contradictions.all():
        step = "Look in the other system itself, and note here what you find."
        if effect.outcome == Outcome.COMMITTED:
            step += " If the change is still wanted, the partner must ask for it again on purpose."
        return step
    match outcome := Outcome(effect.outcome):
        case Outcome.COMMITTED:
            return "Nothing. Give the customer the sentence above."
        case Outcome.DISPROVED if hasattr(effect, "decision"):
            return "A decision is recorded, so the partner may propose it once more."
        case Outcome.DISPROVED:
            return "If it is still wanted, record a decision. The partner can then propose it anew."
        case Outcome.NOT_DISPATCHED:
            return _get_refusal_next_step(effect)
        case Outcome.UNKNOWN:
            return _get_unknown_next_step(effect)
        case _:
            assert_never(outcome)


def _get_refusal_next_step(effect: Effect) -> str:
    approval = get_approval(effect)
    if approval and approval.is_pending:
        return "Wait for an approver. Until then, no other request of this kind is sent for it."
    if approval and approval.data_loss_id:
        return "Look in the other system itself."
    if effect.blocked_by:
        return "The partner can propose it again once the earlier effect no longer blocks it."
    return "Once the cause is gone, the partner can propose it under a new key."


def _get_unknown_next_step(effect: Effect) -> str:
    if effect.in_flight:
        return "Wait a few seconds. This page shows the result by itself."
    if effect.released_at:
        return "Two staff members released it, so it no longer blocks its subject."
    if effect.reason == Reason.ABSENCE_NOT_FINAL:
        return "Verify again later. Absence counts only once the request can no longer land."
    return "Verify now: it only reads the records. If they can never be read, request a release."
