"""Checks of the organizations that a reference or a record names."""

from collections.abc import Collection, Mapping
from typing import Any

from broker.core.problems import FieldError, Problem


def make_unknown_relationship_error() -> Problem:
    return Problem("not-found", "Your organization has no relationship with this id.")


def check_participants(
    participant_ids: list[str], *, caller_id: str, member_ids: Collection[str]
) -> None:
    """Raise `validation-failed` unless `participant_ids` are members, and include `caller_id`."""
    pointer = "/participatingOrganizationIds"
    errors = [
        FieldError("not-a-member", f"{pointer}/{index}", "It is not a relationship member.")
        for index, participant_id in enumerate(participant_ids)
        if participant_id not in member_ids
    ]
    if caller_id not in participant_ids:
        errors.append(FieldError("invalid", pointer, "The list must include your organization."))
    if errors:
        raise Problem("validation-failed", errors=errors)


def check_confirming_organizations(
    content: Mapping[str, Any], participant_ids: Collection[str]
) -> None:
    """Raise `validation-failed` if `content` has a confirmation from outside `participant_ids`."""
    errors = [
        FieldError(
            "not-a-participant",
            f"/participantConfirmations/{index}/organizationId",
            "This organizationId is not a participant of the reference.",
        )
        for index, confirmation in enumerate(content["participantConfirmations"] or ())
        if confirmation["organizationId"] not in participant_ids
    ]
    if errors:
        raise Problem("validation-failed", errors=errors)
