"""Record statuses, and the reference status that is derived from them."""

from collections.abc import Collection, Iterable
from typing import Literal, get_args

Status = Literal["planned", "inProgress", "completed", "cancelled", "disputed"]
ReferenceStatus = Literal["created", "linked", "completed", "cancelled"]

STATUSES: list[str] = list(get_args(Status))
REFERENCE_STATUSES: list[str] = list(get_args(ReferenceStatus))
CLOSING_STATUSES = ("completed", "cancelled")

FINAL_STAGE = 3
STAGE = {"planned": 1, "inProgress": 2, "completed": 3, "cancelled": 3, "disputed": 3}


def format_report_key(organization_id: str, status: str) -> str:
    """Return the entry of a reference's `reports` for an organization's own report of `status`."""
    return f"{status}:{organization_id}"


def compute_reference_status(
    head_status: str | None,
    *,
    completion: str,
    participant_ids: Iterable[str],
    reports: Collection[str],
) -> str:
    """Return the reference's status. `reports` holds the keys from the latest correction onward."""
    if head_status is None:
        return "created"
    if head_status not in CLOSING_STATUSES:
        return "linked"
    if completion == "head" or all(
        format_report_key(p, head_status) in reports for p in participant_ids
    ):
        return head_status
    return "linked"
