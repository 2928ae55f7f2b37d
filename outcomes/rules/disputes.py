"""Which records open and close a dispute. Each participant has at most one open on a chain."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from outcomes.rules.confirmations import CONFIRMATION_FIELD, RULE_VERSION_FIELD, get_own_status
from outcomes.rules.statuses import CLOSING_STATUSES


@dataclass(slots=True)
class DisputeState:
    """The columns of `execution_dispute`. Times are in the API's format."""

    id: str
    reference_id: str
    raised_by: str
    opened_at: str
    closed_at: str | None = None
    closed_by: str | None = None
    closing_outcome_id: str | None = None


class DisputeTracker:
    """Follows a chain's records in order. The writer and `verify_ledger` share it."""

    def __init__(self, open_disputes: Iterable[DisputeState] = ()) -> None:
        self.disputes = list(open_disputes)
        """Those that were passed in, then those opened since; closed ones included."""
        self._open = {dispute.raised_by: dispute for dispute in self.disputes}

    def add_record(self, record: Mapping[str, Any], *, previous_head_status: str | None) -> None:
        by = record["submittedBy"]["organizationId"]
        is_raising = raises_dispute(record, previous_head_status=previous_head_status)
        for raised_by in list(self._open):
            if raised_by == by and is_raising:
                continue
            if _closes_dispute(record, previous_head_status, is_own=raised_by == by):
                dispute = self._open.pop(raised_by)
                dispute.closed_at, dispute.closed_by = record["submittedAt"], by
                dispute.closing_outcome_id = record["id"]
        if is_raising and by not in self._open:
            reference_id, at = record["executionReferenceId"], record["submittedAt"]
            self._open[by] = DisputeState(record["id"], reference_id, by, at)
            self.disputes.append(self._open[by])


def raises_dispute(record: Mapping[str, Any], *, previous_head_status: str | None) -> bool:
    """Return whether the submitter of `record` disputes the chain with it."""
    by, status = record["submittedBy"]["organizationId"], record["status"]
    if status != "disputed":
        is_tallied = status in CLOSING_STATUSES and RULE_VERSION_FIELD in record
        return is_tallied and get_own_status(record, by) == "disputed"
    if not record["supersedes"]:
        return not record["conflicting"]  # A conflicting record has its own queue.
    # To correct or confirm a head that is already disputed is not to dispute it.
    return previous_head_status != "disputed" or get_own_status(record, by) == "disputed"


def _closes_dispute(
    record: Mapping[str, Any], previous_head_status: str | None, *, is_own: bool
) -> bool:
    """Return whether `record` closes an open dispute, which `is_own` if its submitter raised it."""
    if CONFIRMATION_FIELD in record:
        return is_own and record[CONFIRMATION_FIELD] == "confirmed"
    if record["supersedes"]:
        return bool(record["status"] != "disputed")
    return (
        is_own
        and previous_head_status != "disputed"
        and record["status"] in CLOSING_STATUSES
        and get_own_status(record, record["submittedBy"]["organizationId"]) == "confirmed"
    )
