"""Pure decisions: a row's deduplication keys, and what to do if its exchange has a record."""

import hashlib
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

from outcome_broker_client.importing.errors import RowError
from outcome_broker_client.importing.values import fold_exchange_id

_STAGES = {"planned": 1, "inProgress": 2, "completed": 3, "cancelled": 3, "disputed": 3}
_UNCOMPARED_FIELDS = ("deduplicationKey", "participantConfirmations")


class Action(Enum):
    NONE = auto()
    ADVANCE = auto()
    """Submit the row, whose status is at a later stage than the head's."""
    CONFIRM = auto()
    """Add the importer's confirmation to the head, which the row agrees with."""
    CHECK_HISTORY = auto()
    """As `CONFIRM`, unless `has_own_confirmation`: the head does not show who wrote the entry."""


def build_reference_key(relationship_id: str, exchange_id: str) -> str:
    """Return a reference's key. Its format is stored data, and must never change.

    It omits the participants, letter case and leading zeros. So a row in which one of those has
    changed is an `idempotency-conflict`, and not a second reference.
    """
    text = f"{relationship_id}\n{fold_exchange_id(exchange_id)}"
    return f"import:{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def build_outcome_key(organization_id: str, purpose: str) -> str:
    """Return the key of a status or a confirmation. All participants share a reference's keys."""
    return f"import:{organization_id}:{purpose}"


def build_confirmation_key(organization_id: str, head: Mapping[str, Any]) -> str:
    """Return the key that confirms the status and actual times of `head`, once for each set."""
    times = head["actualTimeRange"] or {}
    digest = hashlib.sha256(f"{times.get('start')}/{times.get('end')}".encode()).hexdigest()
    return build_outcome_key(organization_id, f"confirm-{head['status']}-{digest[:16]}")


def choose_action(
    report: Mapping[str, Any], head: Mapping[str, Any], organization_id: str, *, is_edited: bool
) -> Action:
    """Return what `report`, which is not a replay, adds to `head`, or raise a `RowError`.

    `is_edited` means that `organization_id` has imported this status with other content.
    """
    if is_edited:
        fields = sorted({*report, "actualTimeRange"}.difference(_UNCOMPARED_FIELDS))
        differences = [field for field in fields if report.get(field) != head[field]]
        if differences or not head["supersedes"]:
            detail = f" in {', '.join(differences)}" if differences else ""
            raise _make_difference_error(f"The row has changed{detail} since it was imported", head)
        # A correction has already made the same change.
        return _choose_confirmation(head, organization_id)
    if _STAGES[report["status"]] > _STAGES[head["status"]]:
        return Action.ADVANCE
    if differences := list_differences(report, head):
        submitter = head["submittedBy"]["organizationId"]
        cause = f"The row differs from what {submitter} recorded: {'; '.join(differences)}"
        raise _make_difference_error(cause, head)
    return _choose_confirmation(head, organization_id)


def list_differences(report: Mapping[str, Any], head: Mapping[str, Any]) -> list[str]:
    """Describe the facts of `head` that `report` contradicts. Other fields are each party's own."""
    differences = [] if report["status"] == head["status"] else [f"status is {head['status']}"]
    for kind in ("actual", "planned"):
        reported, recorded = report.get(f"{kind}TimeRange"), head[f"{kind}TimeRange"]
        if kind == "planned" and not (reported and recorded):
            continue
        for bound in ("start", "end"):
            if (reported or {}).get(bound) != (value := (recorded or {}).get(bound)):
                differences.append(f"{kind}{bound.title()} is {value or 'empty'}")
    return differences


def _choose_confirmation(head: Mapping[str, Any], organization_id: str) -> Action:
    if head["status"] == "disputed":
        return Action.NONE
    own_status = _get_listed_status(head, organization_id)
    if own_status == "disputed":
        raise _make_difference_error("Your organization has disputed this exchange", head)
    if head["submittedBy"]["organizationId"] == organization_id:
        return Action.CONFIRM if own_status == "pending" else Action.NONE
    # The other party can list a confirmation for us, which does not count as our own.
    is_copied = own_status == "confirmed" and head.get("confirmationStatus")
    return Action.CHECK_HISTORY if is_copied else Action.CONFIRM


def has_own_confirmation(history: Sequence[Mapping[str, Any]], organization_id: str) -> bool:
    """Return whether `organization_id` itself wrote the entry that the head has copied."""
    records = {record["id"]: record for record in history}
    record = next(record for record in reversed(history) if record.get("confirmationStatus"))
    while record["submittedBy"]["organizationId"] != organization_id:
        if not record.get("confirmationStatus"):
            return False
        record = records[record["supersedes"]]
    return True


def _get_listed_status(record: Mapping[str, Any], organization_id: str) -> str | None:
    entries = record["participantConfirmations"] or ()
    return {entry["organizationId"]: entry["status"] for entry in entries}.get(organization_id)


def _make_difference_error(cause: str, head: Mapping[str, Any]) -> RowError:
    return RowError(
        f"{cause}. An import never corrects a record: fix the row, or correct or dispute "
        f"outcome {head['id']}."
    )
