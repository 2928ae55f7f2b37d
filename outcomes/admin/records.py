"""The list and detail pages of outcome records."""

from collections.abc import Mapping
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet, prefetch_related_objects
from django.http import HttpRequest
from django_filters import UUIDFilter

from broker.core.integrity import is_digest_valid
from broker.portal import display
from broker.portal.filters import ListFilterSet, OrganizationFilter, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.site import MenuItem
from outcomes.admin import formatting, list_options, timeline
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.rules.statuses import STATUSES
from outcomes.selectors import read_original_document


def format_chain_position(outcome: ExecutionOutcome) -> str:
    if not outcome.took_head:
        return "Conflicts with the head" if outcome.conflicting else "Beside the head"
    return "Superseded" if outcome.superseded_by_id else "Head"


def format_outcome_name(outcome: ExecutionOutcome) -> str:
    return f"#{outcome.sequence} of {formatting.format_reference_name(outcome.reference)}"


def _render_record_link(outcome_id: object) -> str:
    url = display.get_detail_url(ExecutionOutcome, outcome_id)
    return display.render_link(url, display.render_code(outcome_id)) if outcome_id else ""


def _render_digest(outcome: ExecutionOutcome) -> str:
    is_valid = is_digest_valid(read_original_document(outcome.id) or "", outcome.digest)
    badge = (
        display.render_badge("Matches", "good")
        if is_valid
        else display.render_badge("Does not match", "bad")
    )
    return display.render_lines([display.render_code(outcome.digest), badge])


class OutcomeFilterSet(ListFilterSet):
    status = list_options.build_status_filter(STATUSES)
    partner = OrganizationFilter(label="Partner", method=list_options.filter_by_partner)
    reference = UUIDFilter(label="Reference id")
    since, until = build_time_filters("id")
    hidden_filters = ["reference"]


@admin.register(ExecutionOutcome)
class OutcomeAdmin(ReadOnlyModelAdmin[ExecutionOutcome]):
    title = "Outcomes"
    intro = "Every report and correction, newest first. None ever changes."
    empty_text = "A record appears here when a partner submits or corrects an outcome."
    menu_item = MenuItem("Ledger", "Outcomes", "file", 20)
    change_form_template = "outcomes/outcome.html"
    columns = [
        Column("Record", format_outcome_name),
        Column("Status", "status", lambda row: formatting.render_status_badge(row.status)),
        Column("Place", format_chain_position),
        Column("Reported by", "submitted_by"),
        Column("When", "submitted_at"),
        Column("Correction reason", "correction_reason"),
        Column("Deduplication key", "deduplication_key", on_page=False),
        Column("Id", "id", on_page=False),
        Column("Reference id", "reference_id", on_page=False),
        Column("Digest", "digest", on_page=False),
        Column("Actual start", "actual_start", on_page=False),
        Column("Actual end", "actual_end", on_page=False),
    ]
    filterset_class = OutcomeFilterSet
    has_search_hook = True
    event_owner_field = "reference"
    detail_fields = [
        Column("Id", "id", lambda row: display.render_code(row.id)),
        Column("Place", format_chain_position),
        Column("Deduplication key", "deduplication_key"),
        Column("Corrects", lambda row: _render_record_link(row.supersedes_id)),
        Column("Superseded by", lambda row: _render_record_link(row.superseded_by_id)),
        Column("Digest", _render_digest),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[ExecutionOutcome]:
        return ExecutionOutcome.objects.defer("document")  # A document can be 256 KiB.

    def slice_queryset(
        self, rows: QuerySet[ExecutionOutcome], count: int, *, filters: Mapping[str, Any]
    ) -> QuerySet[ExecutionOutcome]:
        return list_options.slice_by_audience(rows, count, filters)

    def prefetch_rows(self, rows: list[ExecutionOutcome]) -> None:
        prefetch_related_objects(rows, "reference")

    def get_object_title(self, record: ExecutionOutcome) -> str:
        return format_outcome_name(record)

    def get_object_context(
        self, request: HttpRequest, record: ExecutionOutcome
    ) -> dict[str, object]:
        head_id = record.reference.head_id
        return {
            "entries": timeline.build_record_entries([record], head_id=head_id, limit=None),
            "chain_url": display.get_detail_url(ExecutionReference, record.reference_id),
            "text": record.as_record().as_text(),
        }
