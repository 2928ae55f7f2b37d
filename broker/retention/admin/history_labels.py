"""The wording of a history's rows. An audit action with no label is shown by its name."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple
from uuid import NIL, UUID

from broker.core.export_log import EXPORT_AUDIT_ACTION
from broker.core.models import AuditEntry
from broker.portal import display
from broker.portal.export_audit import describe_reason, parse_details
from broker.portal.timelines import format_actor
from broker.retention.history import HistoryRow, KeyedRow
from outcomes.admin.formatting import STATUS_BADGES
from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation.models import Effect, Result

ACTION_LABELS = {
    "reference.view": "Viewed the chain",
    "outcome.view": "Viewed {record}",
    "effect.view": "Viewed the effect",
    "subject.view": "Viewed the subject",
    "effect.view-evidence": "Viewed the evidence",
    "evidence.report-viewed": "Viewed the printable report",
    "evidence.exported": "Exported the evidence bundle",
    EXPORT_AUDIT_ACTION: "Exported the list “{target}”, which included it",
    "reference.note": "Added a note",
    "effect.note": "Added a note",
    "effect.assign": "Changed who it is assigned to",
    "effect.recover": "Asked to verify it",
    "effect.reverify": "Checked that it still holds",
    "effect.decide": "Allowed one more attempt",
    "effect.follow-up": "Followed it up",
    "effect.review-contradiction": "Reviewed the contradiction",
    "effect.request-release": "Requested its release",
    "effect.approve-release": "Approved its release",
    "effect.decline-release": "Declined its release",
    "effect.withdraw-release": "Withdrew the request for its release",
    "effect.request-approval": "Asked for approval",
    "effect.approve": "Approved the proposal",
    "effect.deny": "Denied the proposal",
    "effect.withdraw": "Withdrew the proposal",
    "effect.expire-approval": "Nobody approved it in time",
    "hold.place": "Placed a legal hold on the {kind}",
    "hold.lift": "Lifted a legal hold on the {kind}",
    "erasure.request": "Requested the erasure of the {kind}",
    "erasure.approve": "Approved the erasure of the {kind}",
    "erasure.withdraw": "Withdrew the request to erase the {kind}",
    "effect.erase": "Erased its personal details",
    "reference.erase-reasons": "Erased notes and reasons",
    "subject.erase-reasons": "Erased the reasons of holds on the subject",
    "redaction.request": "Requested a redaction of {record}",
    "redaction.approve": "Approved a redaction in the chain",
    "redaction.decline": "Declined a redaction in the chain",
    "redaction.reveal": "Revealed the original of {record}",
    "disposal.propose": "Proposed its disposal",
    "disposal.approve": "Approved its disposal",
    "disposal.withdraw": "Withdrew its disposal",
}
# These reasons are about many records, so they outlive the erasure of any one of them.
_SHARED_TARGET_TYPES = {"organization", "relationship", "disposal"}


class HistoryItem(NamedTuple):
    key: UUID
    at: datetime
    actor_name: str
    description: str
    reason: str
    action: str
    url: str


def build_items(rows: list[KeyedRow]) -> list[HistoryItem]:
    sequences = _load_sequences(rows)
    return [_build_item(key, row, sequences) for key, row in rows]


def _get_outcome_id(entry: AuditEntry) -> str | None:
    outcome_id: str | None = parse_details(entry).get("outcomeId")
    return outcome_id


def _load_sequences(rows: list[KeyedRow]) -> dict[str | None, int]:
    ids = {_get_outcome_id(row) for _, row in rows if isinstance(row, AuditEntry)}
    records = ExecutionOutcome.objects.filter(id__in=[*filter(None, ids), str(NIL)])
    return {str(id): sequence for id, sequence in records.values_list("id", "sequence")}


def _build_item(key: UUID, row: HistoryRow, sequences: Mapping[str | None, int]) -> HistoryItem:
    url = display.get_detail_url(type(row), row.pk)
    match row:
        case AuditEntry():
            reason = "" if row.target_type in _SHARED_TARGET_TYPES else describe_reason(row)
            text = _describe_entry(row, sequences.get(_get_outcome_id(row)))
            return HistoryItem(key, row.at, format_actor(row.actor), text, reason, row.action, url)
        case ExecutionReference():
            text, action = "Created the reference", "reference.created"
            return HistoryItem(key, row.created_at, row.created_by, text, "", action, url)
        case ExecutionOutcome():
            verb = "Corrected the chain with" if row.supersedes_id else "Reported"
            action = "outcome.corrected" if row.supersedes_id else "outcome.submitted"
            text = f"{verb} record #{row.sequence}: {STATUS_BADGES[row.status][0]}"
            reason = row.correction_reason or ""
            return HistoryItem(key, row.submitted_at, row.submitted_by, text, reason, action, url)
        case Effect():
            client = format_actor(f"client:{row.organization_id}/{row.client_id}")
            text = f"Proposed {row.action}"
            return HistoryItem(key, row.submitted_at, client, text, "", "effect.proposed", url)
        case Result():
            actor_name = format_actor(row.authority) if row.authority else "The broker"
            text = f"Recorded result {row.number}: {row.outcome}"
            return HistoryItem(key, row.recorded_at, actor_name, text, "", "effect.result", url)


def _describe_entry(entry: AuditEntry, sequence: int | None) -> str:
    kind = entry.target_type
    return ACTION_LABELS.get(entry.action, entry.action).format(
        record=f"record #{sequence}",
        target=entry.target_id.replace("-", " ").capitalize(),
        kind=f"{kind} {entry.target_id}" if kind in _SHARED_TARGET_TYPES else kind,
    )
