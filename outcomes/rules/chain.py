"""The in-memory state of a locked chain: validates each item and collects the rows to write."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from broker.core.actors import Caller
from broker.core.batches import WriteResult
from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.ids import MICROSECOND, generate_id
from broker.core.problems import FieldError, Problem, make_validation_error
from broker.core.timestamps import format_time
from outcomes.rules import head_selection, minimisation
from outcomes.rules.confirmation_requests import copy_head
from outcomes.rules.confirmations import Tally, get_rule_fields, tally_record
from outcomes.rules.head_selection import VersionStatus
from outcomes.rules.items import OutcomeInput
from outcomes.rules.participants import check_confirming_organizations
from outcomes.rules.records import SALT_FIELD, Record, compute_record_version, generate_salt
from outcomes.rules.redaction.matching import TextMatcher, reject_redacted_text
from outcomes.rules.statuses import CLOSING_STATUSES, compute_reference_status


@dataclass(slots=True)
class ReferenceState:
    """The columns of a reference that appending a record updates, and its id."""

    id: str
    status: str
    version: int
    head_id: str | None
    head_status: str | None
    record_count: int
    last_digest: str | None
    last_recorded_at: datetime | None
    corrected_version: int
    reports: list[str]
    conflict_sequence: int | None
    disputed_by: list[str]


class PendingRecord(NamedTuple):
    """A record not yet stored, with the values that its row and events need."""

    record: Record
    item: OutcomeInput
    fields: dict[str, Any]
    at: datetime
    head_id: str | None
    status_before: str
    status_after: str
    previous_head_status: str | None


@dataclass(slots=True)
class BatchVersionRange:
    """The contiguous range of reference versions that one request's submissions produced.

    A later item of that request may send any version in the range without being stale.
    """

    first: int = 0
    last: int = 0

    def add(self, version: int) -> None:
        if version <= self.last:
            return  # A replayed item must not shrink the range.
        if self.last != version - 1:
            self.first = version - 1
        self.last = version


@dataclass(slots=True)
class Chain:
    state: ReferenceState
    audience_id: str
    completion: str
    participant_ids: list[str]
    disclosed_categories: list[str]
    allowed_keys: list[str]
    race_floor: int | None
    """The reference's version at the start of the race window; None if the window is disabled."""
    by_key: dict[str, Record] = field(default_factory=dict)
    by_id: dict[str, Record] = field(default_factory=dict)
    pending_records: list[PendingRecord] = field(default_factory=list)
    superseded_head: tuple[str, str] | None = None
    """The ids of the stored head and of the pending record that supersedes it."""
    redacted_texts: TextMatcher | None = None
    """Finds the text that was redacted from this chain, which a new record may not repeat."""
    head_document: str = ""
    """The stored head's text as redacted, if a confirmation will copy it."""
    was_disputed: bool = field(init=False)
    """Whether the stored chain may have an open dispute."""

    def __post_init__(self) -> None:
        self.was_disputed = self.state.head_status == "disputed" or bool(self.state.disputed_by)

    def index_record(self, key: str, record: Record) -> None:
        self.by_key[key] = self.by_id[record.id] = record

    def append_item(
        self,
        item: OutcomeInput,
        *,
        by: Caller,
        at: datetime,
        batch_versions: BatchVersionRange,
        target_took_head: bool,
    ) -> WriteResult:
        """Append or replay `item`, or raise a Problem and leave the chain unchanged.

        `by` must be a participant. `at` is the record's timestamp, unless the previous record's is
        not earlier. For a correction, `target_took_head` is `took_head` of the corrected record.
        """
        try:
            if item.reference_id not in (None, self.state.id):
                detail = "The corrected record belongs to a different reference."
                raise make_validation_error("/executionReferenceId", detail)
            if existing := self.by_key.get(item.key):
                return self._replay_record(existing, item, by, batch_versions)
            self._check_content(item)
            takes_head = self._should_become_head(item, batch_versions, target_took_head)
        except Problem as problem:
            if problem.status == 409:
                problem.members["headOutcomeId"] = self.state.head_id
                problem.members["referenceVersion"] = self.state.version
            raise
        version = self.state.version
        record = self._add_record(item, by, at, takes_head)
        if not item.supersedes and self.state.version > version:
            batch_versions.add(self.state.version)
        return WriteResult(record.id, record.as_text(), replayed=False)

    def _replay_record(
        self, existing: Record, item: OutcomeInput, by: Caller, batch_versions: BatchVersionRange
    ) -> WriteResult:
        """The idempotency check: return `existing` if `item` repeats it, or raise a conflict."""
        version = existing.get_replayed_version(item, by.organization_id)
        if version is None:
            detail = (
                "This deduplicationKey is already used in this reference with different content."
            )
            error = FieldError("idempotency-conflict", "/deduplicationKey", detail)
            raise Problem("idempotency-conflict", errors=[error])
        if existing.took_head and not item.supersedes:
            batch_versions.add(version)  # Lets a client fix one item and resend the whole batch.
        return WriteResult(existing.id, existing.as_text(), replayed=True)

    def _check_content(self, item: OutcomeInput) -> None:
        if not item.confirmation:
            check_confirming_organizations(item.content, self.participant_ids)
            self._check_text(item, item.content)
            return
        try:  # The rest of a confirmation is the head's text, or the server's.
            self._check_text(item, {"correctionReason": item.confirmation.reason})
        except Problem as problem:
            problem.errors = [error._replace(pointer="/reason") for error in problem.errors]
            raise

    def _check_text(self, item: OutcomeInput, content: dict[str, Any]) -> None:
        minimisation.reject_undisclosed(
            item.sensitive_matches, self.disclosed_categories, self.allowed_keys
        )
        if self.redacted_texts:
            reject_redacted_text(orjson.loads(to_canonical_json(content)), self.redacted_texts)

    def _should_become_head(
        self, item: OutcomeInput, batch_versions: BatchVersionRange, target_took_head: bool
    ) -> bool:
        state = self.state
        if item.supersedes:
            is_head = item.supersedes == state.head_id
            version = compute_record_version(took_head=target_took_head, is_head=is_head)
            head_selection.check_correction(is_head=is_head, version=version, observed=item.version)
            return True
        version_status = self._classify_version(item.version, batch_versions)
        return head_selection.should_become_head(
            item.status,
            version_status=version_status,
            head_status=state.head_status,
            reference_status=state.status,
        )

    def _classify_version(self, version: int, batch_versions: BatchVersionRange) -> VersionStatus:
        current = self.state.version
        if version == current or batch_versions.first <= version < batch_versions.last == current:
            return VersionStatus.CURRENT
        if self.race_floor is None:
            return VersionStatus.STALE
        floor = max(self.race_floor, self.state.corrected_version)
        return VersionStatus.RACING if floor <= version < current else VersionStatus.STALE

    def _add_record(self, item: OutcomeInput, by: Caller, at: datetime, takes_head: bool) -> Record:
        state = self.state
        if state.last_recorded_at and at <= state.last_recorded_at:
            at = state.last_recorded_at + MICROSECOND
        if item.confirmation:
            item = copy_head(item, self.head_document, by=by.organization_id, at=format_time(at))
        record_id, status_before, head_status = generate_id(at), state.status, state.head_status
        conflicting = not takes_head and head_selection.is_conflicting(
            item.status, head_status=head_status
        )
        if takes_head:
            self._move_head(record_id, item.status)
        fields = item.content | get_rule_fields(self.completion)
        apply_record(
            state,
            fields,
            by=by.organization_id,
            took_head=takes_head,
            conflicting=conflicting,
            completion=self.completion,
            participant_ids=self.participant_ids,
        )
        fields |= {
            "id": record_id,
            "executionReferenceId": state.id,
            "observedOutcomeVersion": item.version if item.supersedes else None,
            "submittedAt": format_time(at),
            "submittedBy": by.to_json(),
            "referenceVersion": state.version,
            "sequence": state.record_count,
            "conflicting": conflicting,
            "previousDigest": state.last_digest,
            SALT_FIELD: generate_salt(),
        }
        document = to_canonical_json(fields)
        pointer = None if takes_head else state.head_id
        record = Record(record_id, document, compute_sha256(document), takes_head, pointer)
        state.last_digest, state.last_recorded_at = record.digest, at
        self.index_record(item.key, record)
        self.pending_records.append(
            PendingRecord(
                record, item, fields, at, state.head_id, status_before, state.status, head_status
            )
        )
        return record

    def _move_head(self, record_id: str, status: str) -> None:
        if old_id := self.state.head_id:
            if old := self.by_id.get(old_id):
                old.superseded_by_id = record_id
            if not any(pending.record.took_head for pending in self.pending_records):
                self.superseded_head = old_id, record_id
        self.state.head_id, self.state.head_status = record_id, status


def apply_record(
    state: ReferenceState,
    content: Mapping[str, Any],
    *,
    by: str,
    took_head: bool,
    conflicting: bool,
    completion: str,
    participant_ids: list[str],
) -> None:
    """Update `state` for one more record with `content`, submitted by the organization `by`.

    The caller must already have updated the head in `state`. `ChainValidator` calls this too.
    """
    state.record_count += 1
    if content["supersedes"]:
        state.corrected_version = state.version + 1
    if content["correctionReasonCode"] == "dispute-resolved":
        state.conflict_sequence = None
    elif conflicting:
        state.conflict_sequence = state.record_count
    tally, is_closed = Tally(state.reports, state.disputed_by), state.status in CLOSING_STATUSES
    state.reports, state.disputed_by = tally_record(tally, content, by=by, is_closed=is_closed)
    status = compute_reference_status(
        state.head_status,
        completion=completion,
        participant_ids=participant_ids,
        reports=state.reports,
    )
    if took_head or status != state.status:
        state.version += 1
    state.status = status
