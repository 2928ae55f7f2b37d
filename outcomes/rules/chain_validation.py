"""Validation of a stored chain against the write rules, and of an evidence bundle's hash chain."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from broker.core.problems import Problem
from outcomes.rules import head_selection
from outcomes.rules.chain import ReferenceState, apply_record
from outcomes.rules.confirmations import CONFIRMATION_FIELD
from outcomes.rules.disputes import DisputeTracker
from outcomes.rules.head_selection import VersionStatus
from outcomes.rules.redaction.statements import StatementVerifier, is_record_authentic


class ChainValidator:
    """Re-applies the write rules to stored records, to check that they could have produced them."""

    def __init__(self, reference_id: str, completion: str, participant_ids: list[str]) -> None:
        self.state = ReferenceState(
            reference_id, "created", 1, None, None, 0, None, None, 1, [], None, []
        )
        self.completion, self.participant_ids = completion, participant_ids
        self.last_recorded_at: str | None = None
        self.status_change_count = 0
        self.dispute_tracker = DisputeTracker()

    def add_record(self, record: Mapping[str, Any], digest: str, *, took_head: bool) -> str | None:
        """Apply the next `record`. Returns a description of the rule that it violates, or None."""
        if (
            error := find_link_error(record, self.state.record_count + 1, self.state.last_digest)
            or self._check_content(record)
            or self._check_head_selection(record, took_head)
        ):
            return error
        state, status_before = self.state, self.state.status
        self.dispute_tracker.add_record(record, previous_head_status=state.head_status)
        if took_head:
            state.head_id, state.head_status = record["id"], record["status"]
        apply_record(
            state,
            record,
            by=record["submittedBy"]["organizationId"],
            took_head=took_head,
            conflicting=record["conflicting"],
            completion=self.completion,
            participant_ids=self.participant_ids,
        )
        state.last_digest, self.last_recorded_at = digest, record["submittedAt"]
        self.status_change_count += state.status != status_before
        if record["referenceVersion"] != state.version:
            return "its referenceVersion does not follow from the reference's completion policy"
        return None

    def get_expected_state(self) -> tuple[object, ...]:
        """Return the expected columns of the reference's row, in `ReferenceState` field order."""
        state = self.state
        return (
            *(state.id, state.status, state.version, state.head_id, state.head_status),
            *(state.record_count, state.last_digest, self.last_recorded_at),
            *(state.corrected_version, state.reports, state.conflict_sequence, state.disputed_by),
        )

    def _check_content(self, record: Mapping[str, Any]) -> str | None:
        if record["submittedBy"]["organizationId"] not in self.participant_ids:
            return "its reporter is not among the reference's participants"
        for confirmation in record["participantConfirmations"] or ():
            if confirmation["organizationId"] not in self.participant_ids:
                return "it confirms for someone who is not among the reference's participants"
        if record["status"] == "completed" and "end" not in (record["actualTimeRange"] or ()):
            return "it is completed, with no actual time range"
        if record["supersedes"] and not record["correctionReason"].strip(" \t\r\n"):
            return "it is a correction with no reason"
        if own_status := record.get(CONFIRMATION_FIELD):
            expected = self.state.head_status if own_status == "confirmed" else "disputed"
            if not record["supersedes"] or record["status"] != expected:
                return "it is a confirmation whose status does not follow from the head's"
        return None

    def _check_head_selection(self, record: Mapping[str, Any], took_head: bool) -> str | None:
        state, status = self.state, record["status"]
        conflicts = not took_head and head_selection.is_conflicting(
            status, head_status=state.head_status
        )
        if record["conflicting"] != conflicts:
            return "its conflicting flag is incorrect"
        if record["supersedes"]:
            corrects_head = took_head and record["supersedes"] == state.head_id
            return None if corrects_head else "it corrects a record that was not the head"
        # The submitted version is not stored, so accept the result for either version status.
        for version_status in (VersionStatus.RACING, VersionStatus.CURRENT):
            with suppress(Problem):
                if took_head == head_selection.should_become_head(
                    status,
                    version_status=version_status,
                    head_status=state.head_status,
                    reference_status=state.status,
                ):
                    return None
        return "it could not have taken the head" if took_head else "it should have taken the head"


def find_link_error(
    record: Mapping[str, Any], sequence: int, previous_digest: str | None
) -> str | None:
    """Return why `record` is not number `sequence`, following `previous_digest`; None if it is."""
    if record["sequence"] != sequence:
        return "a preceding record is missing"
    if record["previousDigest"] != previous_digest:
        return "its previousDigest is not the digest of the record before it"
    return None


def find_bundle_error(bundle: Mapping[str, Any], verify_statement: StatementVerifier) -> str | None:
    """Return the first digest, link or head error in `bundle`, or None. Ignores its signature."""
    reference, records = bundle["reference"], bundle["records"]
    previous_digest = None
    for sequence, record in enumerate(records, 1):
        if not is_record_authentic(record, verify_statement):
            return f"record {sequence} does not match its digest"
        is_same_reference = record["executionReferenceId"] == reference["id"]
        if not is_same_reference or find_link_error(record, sequence, previous_digest):
            return f"record {sequence} does not follow from the one before it"
        previous_digest = record["digest"]
    heads = [record["id"] for record in records if record["supersededByOutcomeId"] is None]
    if (heads or [None]) != [reference["headOutcomeId"]]:
        return "its head is not the one that the reference names"
    return None
