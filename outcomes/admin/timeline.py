"""Timeline entries for a chain's records."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from broker.core.timestamps import format_time
from broker.portal import display
from broker.portal.timelines import TimelineEntry
from outcomes.admin import formatting
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.rules.confirmations import CONFIRMATION_FIELD
from outcomes.rules.diff import diff_records, flatten_fields

MAX_FIELDS_SHOWN = 24


def build_record_entries(
    records: list[ExecutionOutcome], *, head_id: UUID | None, limit: int | None = MAX_FIELDS_SHOWN
) -> list[TimelineEntry]:
    """Return an entry for each of `records`, with at most `limit` fields (None: all of them)."""
    records_by_id = {record.id: record for record in records}
    corrected_ids = {record.supersedes_id for record in records if record.supersedes_id}
    if corrected_ids:
        records_by_id |= ExecutionOutcome.objects.in_bulk(corrected_ids)
    return [
        _build_entry(record, records_by_id.get(record.supersedes_id or UUID(int=0)), head_id, limit)
        for record in records
    ]


def _build_entry(
    record: ExecutionOutcome,
    corrected: ExecutionOutcome | None,
    head_id: UUID | None,
    limit: int | None,
) -> TimelineEntry:
    document = formatting.parse_document(record)
    status, tone, icon = formatting.STATUS_BADGES[record.status]
    reference_url = display.get_detail_url(ExecutionReference, record.reference_id)
    context: dict[str, object] = {
        "sequence": record.sequence,
        "marks": _render_badges(record, head_id, is_redacted="redaction" in document),
        "redaction": document.get("redaction"),
        "is_head": record.id == head_id,
        "confirmations": format_confirmations(document, record.submitted_by),
        "url": display.get_detail_url(ExecutionOutcome, record.id),
        "as_of_url": f"{reference_url}?as_of={format_time(record.submitted_at)}",
        **(
            _build_correction_context(corrected, document, limit)
            if corrected
            else _build_report_context(document, limit)
        ),
    }
    by, verb = record.submitted_by, document.get(CONFIRMATION_FIELD, "corrected")
    return TimelineEntry(
        record.submitted_at,
        f"#{record.sequence} {status}",
        "edit" if corrected else icon,
        tone,
        text=f"{by} {verb} #{corrected.sequence}" if corrected else f"Reported by {by}",
        quote=record.correction_reason or "",
        template="outcomes/record_entry.html",
        context=context,
    )


def _render_badges(
    record: ExecutionOutcome, head_id: UUID | None, *, is_redacted: bool
) -> list[str]:
    badges: list[str] = (
        [display.render_badge("Head", "info", "flag")] if record.id == head_id else []
    )
    if not record.took_head:
        badges.append(display.render_badge("Beside the head", "neutral", "split"))
    if record.conflicting:
        badges.append(display.render_badge("Conflicts with the head", "bad", "alert"))
    if is_redacted:
        badges.append(display.render_badge("Redacted", "warning", "eye"))
    return badges


def format_confirmations(document: Mapping[str, Any], reporter: str) -> list[dict[str, str]]:
    tones: dict[str, Any] = {"confirmed": "good", "disputed": "bad"}
    origin = "copied" if CONFIRMATION_FIELD in document else f"asserted by {reporter}"
    return [
        {
            "badge": display.render_badge(
                f"{entry['organizationId']}: {entry['status']}",
                tones.get(entry["status"], "neutral"),
            ),
            "origin": "" if entry["organizationId"] == reporter else origin,
        }
        for entry in document.get("participantConfirmations") or ()
    ]


def format_reported_fields(document: Mapping[str, Any], limit: int | None) -> list[tuple[str, str]]:
    """Return up to `limit` (label, value) pairs.

    The status has a badge and is omitted, as are the confirmations unless `limit` is None.
    """
    fields = [
        (path, value)
        for path, value in flatten_fields(document).items()
        if path[0] != "status" and (path[0] != "participantConfirmations" or limit is None)
    ]
    return [
        (formatting.format_field_name(path), formatting.render_field_value(path, value))
        for path, value in fields[:limit]
    ]


def _build_report_context(document: Mapping[str, Any], limit: int | None) -> dict[str, object]:
    fields = format_reported_fields(document, limit and limit + 1)
    return {"facts": fields[:limit], "is_truncated": limit and len(fields) > limit}


def _build_correction_context(
    corrected: ExecutionOutcome, document: Mapping[str, Any], limit: int | None
) -> dict[str, object]:
    changes = diff_records(formatting.parse_document(corrected), document)
    return {
        "is_correction": True,
        "reason_code": document.get("correctionReasonCode"),
        "changes": [formatting.render_difference(change) for change in changes[:limit]],
        "is_truncated": limit and len(changes) > limit,
    }
