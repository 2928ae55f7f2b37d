"""The list and detail pages of references."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from broker.core.ids import MICROSECOND
from broker.core.models import Event
from broker.portal import display, hooks, timelines
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    NoteForm,
    register_object_action,
)
from broker.portal.fields import LocalDateTimeField
from broker.portal.filters import ListFilterSet, OrganizationFilter, build_time_filters
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel
from broker.portal.pagination import KeysetPaginator, Page, remove_cursor_parameters
from broker.portal.roles import READER_ROLES, SUPPORT
from broker.portal.site import MenuItem
from broker.portal.timelines import TimelineEntry, TimeRange
from outcomes import integrity, selectors
from outcomes.admin import formatting, list_options, timeline
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.rules.statuses import REFERENCE_STATUSES
from outcomes.services.references import NOTE_AUDIT_ACTION, add_note

RECORDS_PER_PAGE = 15
MAX_NOTES_SHOWN = 100


class AsOfForm(forms.Form):
    as_of = LocalDateTimeField(label="As of", required=False)

    def get_timestamp(self) -> datetime | None:
        at: datetime | None = self.cleaned_data["as_of"] if self.is_valid() else None
        # Timestamps are displayed to the second, so a whole-second value covers that second.
        return at.replace(microsecond=999_999) if at and not at.microsecond else at


class ReferenceFilterSet(ListFilterSet):
    status = list_options.build_status_filter(REFERENCE_STATUSES)
    partner = OrganizationFilter(label="Partner", method=list_options.filter_by_partner)
    since, until = build_time_filters("id")


@admin.register(ExecutionReference)
class ReferenceAdmin(ReadOnlyModelAdmin[ExecutionReference]):
    title = "References"
    intro = "Each exchange between partners, with the chain of what they reported. Newest first."
    empty_text = "A reference appears here when a partner creates it through the API."
    menu_item = MenuItem("Ledger", "References", "chain", 10)
    change_form_template = "outcomes/reference.html"
    columns = list_options.REFERENCE_COLUMNS
    filterset_class = ReferenceFilterSet
    has_search_hook = True
    event_owner_field = "id"
    detail_fields = [
        Column("Id", "id", lambda row: display.render_code(row.id)),
        Column("Participants", "participant_ids"),
        Column("Relationship", "relationship_id"),
        Column(
            "External references",
            lambda row: display.render_lines(formatting.format_external_refs(row)),
        ),
        Column("Exchange id", "exchange_id"),
        Column("Deduplication key", "deduplication_key"),
        Column("Completion", lambda row: row.get_completion_display()),
        Column("Version", "version"),
    ]

    def slice_queryset(
        self, rows: QuerySet[ExecutionReference], count: int, *, filters: Mapping[str, Any]
    ) -> QuerySet[ExecutionReference]:
        return list_options.slice_by_audience(rows, count, filters)

    def get_object_title(self, record: ExecutionReference) -> str:
        return formatting.format_reference_name(record)

    def get_object_context(
        self, request: HttpRequest, record: ExecutionReference
    ) -> dict[str, object]:
        form = AsOfForm(request.GET)
        as_of = form.get_timestamp()
        status, head, awaited = selectors.get_chain_status(record, as_of)
        records = selectors.get_records_as_of(record, as_of)
        page = KeysetPaginator(["-pk"]).get_page(records, request.GET, RECORDS_PER_PAGE)
        entries = timeline.build_record_entries(page.rows, head_id=head.id if head else None)
        entries += timelines.entries[ExecutionReference].collect(
            request, record, _compute_time_span(records, page, as_of)
        )
        return {
            "form": form if form.errors else AsOfForm(initial={"as_of": as_of}),
            "as_of": as_of,
            "status": formatting.render_status_badge(status),
            "head": head,
            "head_status": formatting.render_status_badge(head.status if head else None),
            "head_url": head and display.get_detail_url(ExecutionOutcome, head.id),
            "awaited": awaited,
            "entries": sorted(entries, key=lambda entry: entry.at, reverse=True),
            "page": page,
            "query": remove_cursor_parameters(request.GET).urlencode(),
            "digests": integrity.check_digests(record),
        }


def _compute_time_span(
    records: QuerySet[ExecutionOutcome], page: Page[ExecutionOutcome], as_of: datetime | None
) -> TimeRange:
    """Return the time range that `page` covers. Ranges of adjacent pages leave no gap."""
    start = page.rows[-1].submitted_at if page.next else None
    newer = records.filter(id__gt=page.rows[0].id).order_by("id").first() if page.previous else None
    return TimeRange(start, newer.submitted_at - MICROSECOND if newer else as_of)


@timelines.entries[ExecutionReference].register()
def get_timeline_entries(
    _: HttpRequest, reference: ExecutionReference, span: TimeRange
) -> list[TimelineEntry]:
    notes = timelines.get_audit_entries(reference.id).filter(
        action=NOTE_AUDIT_ACTION, **span.build_id_filters()
    )
    entries = [
        TimelineEntry(
            note.at,
            f"Note by {timelines.format_actor(note.actor)}",
            "note",
            quote=timelines.render_reason(note),
        )
        for note in notes.order_by("-id")[:MAX_NOTES_SHOWN]
    ]
    if span.start is None and not (span.end and span.end < reference.created_at):
        entries.append(
            TimelineEntry(reference.created_at, f"Created by {reference.created_by}", "plus")
        )
    return entries


@hooks.object_banners[ExecutionReference].register()
def get_conflict_banner(request: HttpRequest, reference: ExecutionReference) -> hooks.Banner | None:
    as_of = AsOfForm(request.GET).get_timestamp()
    sequence = find_conflict_sequence(reference, as_of) if as_of else reference.conflict_sequence
    if not sequence:
        return None
    return hooks.Banner(
        f"Record #{sequence} conflicts with the head that it landed beside. "
        "This stays until a partner sends a correction with the code dispute-resolved.",
        "bad",
    )


def find_conflict_sequence(reference: ExecutionReference, as_of: datetime) -> int | None:
    """Return the sequence of the latest record in conflict at `as_of`; None if none or resolved."""
    records = selectors.get_records_as_of(reference, as_of).order_by("id")
    sequence = records.filter(conflicting=True).values_list("sequence", flat=True).last()
    if sequence is None:
        return None
    # The string can also occur in a free-form field, so each candidate is parsed.
    candidates = records.filter(sequence__gt=sequence, document__contains='"dispute-resolved"')
    codes = (formatting.parse_document(record).get("correctionReasonCode") for record in candidates)
    return None if "dispute-resolved" in codes else sequence


@hooks.object_panels[ExecutionReference].register(roles=READER_ROLES, order=90)
def get_events_panel(request: HttpRequest, reference: ExecutionReference) -> hooks.Panel:
    return build_related_panel(
        request, Event, hidden_columns=["Reference or effect"], about=str(reference.id)
    )


class ChainNoteForm(NoteForm):
    seen_sequence = forms.IntegerField(widget=forms.HiddenInput)


@register_object_action(ExecutionReference)
class AddNoteAction(AdminAction[ExecutionReference]):
    name, label, roles = "note", "Add a note", SUPPORT
    form_class, icon = ChainNoteForm, "note"
    explanation = "A note takes a chain off the queue of conflicting records. It settles nothing."

    def get_initial(self, record: ExecutionReference) -> FormData:
        return {"seen_sequence": record.record_count}

    def perform(self, record: ExecutionReference, data: FormData) -> ActionResult:
        add_note(record.id, data["note"], seen_sequence=data["seen_sequence"], by=self.actor)
        return "Note added."
