"""The lists to which a report's figures link. Each has exactly the rows that its figure counts."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.db.models import F, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from broker.portal import display
from broker.portal.filters import (
    DynamicSelectFilter,
    ListFilterSet,
    LocalDateTimeFilter,
    OrganizationFilter,
    SelectFilter,
    build_time_filters,
)
from broker.portal.list_views import Column, KeysetListView, register_list_view
from outcomes.admin.formatting import format_reference_name
from outcomes.models import Dispute, ExecutionReference
from reconciliation.admin import columns as shared
from reconciliation.admin.formatting import REASON_LABELS
from reconciliation.admin.report_formatting import FIGURE_LABELS, format_seconds, get_action_choices
from reconciliation.models import Effect
from reconciliation.reports import figures
from reconciliation.reports.selectors import DISPUTE_TIME_FIELDS, filter_disputes
from reconciliation.rules.enums import Outcome

_EMPTY_TEXT = "A figure on the Reports page leads here, to the rows that it counts."


def _build_parent_context(request: HttpRequest) -> dict[str, object]:
    """Return the link back to the report that has the list's period, action and partner."""
    names = "since", "until", "action", "partner"
    query = {name: request.GET[name] for name in names if request.GET.get(name)}
    return {"parent": {"title": "Reports", "url": display.get_page_url("reports", **query)}}


def _format_first_reason(effect: Any) -> str:
    return REASON_LABELS.get(effect.first_unknown_reason, "")


def _get_seconds_to_resolve(effect: Any) -> float | None:
    if not effect.first_unknown_reason or effect.outcome == Outcome.UNKNOWN:
        return None
    seconds: float = (effect.last_recorded_at - effect.submitted_at).total_seconds()
    return round(max(seconds, 0), 3)


def _render_time_to_resolve(effect: Effect) -> str:
    seconds = _get_seconds_to_resolve(effect)
    return "" if seconds is None else format_seconds(seconds)


class ReportEffectFilterSet(ListFilterSet):
    figure = SelectFilter(
        label="Figure",
        method=lambda rows, _, figure: figures.filter_by_figure(rows, figure, timezone.now()),
        choices=[(str(figure), label) for figure, label in FIGURE_LABELS.items()],
    )
    action = DynamicSelectFilter(
        label="Action",
        method=lambda rows, _, action: figures.filter_by_action(rows, action),
        choices=get_action_choices,
    )
    partner = OrganizationFilter("organization_id", label="Partner")
    since, until = build_time_filters("serial")


@register_list_view("reports/rows/effects/")
class ReportEffectListView(shared.EffectListView):
    name, title = "report-effects", "Effects in the report"
    intro = "The requests that a figure counts, as they stand now. Newest first."
    empty_text = _EMPTY_TEXT
    ordering = ["-serial"]
    filterset_class = ReportEffectFilterSet
    columns = [
        shared.SUBJECT_COLUMN,
        shared.STATE_COLUMN,
        Column("Why it became UNKNOWN", _format_first_reason),
        Column("Time to resolve", _render_time_to_resolve, in_export=False),
        shared.PARTNER_COLUMN,
        Column("Proposed", "submitted_at", in_export=False),
        *shared.EXPORT_COLUMNS,
        Column("Time to resolve (seconds)", _get_seconds_to_resolve, on_page=False),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        return figures.select_requests().annotate(first_unknown_reason=figures.FIRST_UNKNOWN_REASON)

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        return _build_parent_context(request)


class ReportDisputeFilterSet(ListFilterSet):
    figure = SelectFilter(
        label="Figure", choices=[(event, f"Disputes {event}") for event in DISPUTE_TIME_FIELDS]
    )
    partner = OrganizationFilter("raised_by", label="Raised by")
    since, until = LocalDateTimeFilter(label="From"), LocalDateTimeFilter(label="Until")

    def filter_queryset(self, queryset: QuerySet[Dispute]) -> QuerySet[Dispute]:
        """Apply the period to the time that `figure` names; by default, that of opening."""
        data = self.form.cleaned_data
        disputes = self.filters["partner"].filter(queryset, data["partner"])
        return filter_disputes(disputes, data["figure"] or "opened", data["since"], data["until"])


@register_list_view("reports/rows/disputes/")
class ReportDisputeListView(KeysetListView[Dispute]):
    name, title = "report-disputes", "Disputes in the report"
    intro = "The disputes that a figure counts. Newest first."
    empty_text = _EMPTY_TEXT
    ordering = ["-event_at", "-pk"]
    filterset_class = ReportDisputeFilterSet
    columns = [
        Column("Reference", lambda row: format_reference_name(row.reference)),
        Column("Raised by", "raised_by"),
        Column("Opened", "opened_at"),
        Column("Closed by", "closed_by"),
        Column("Closed", "closed_at"),
        Column("Reference id", "reference_id", on_page=False),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Dispute]:
        return Dispute.objects.prefetch_related("reference")

    def filter_queryset(
        self, request: HttpRequest, query: Mapping[str, str] | None = None
    ) -> tuple[forms.Form, QuerySet[Dispute]]:
        """Order by the filtered time, so that one index gives both the range and the order."""
        form, rows = super().filter_queryset(request, query)
        field_name = DISPUTE_TIME_FIELDS[form.cleaned_data.get("figure") or "opened"]
        return form, rows.annotate(event_at=F(field_name))

    def get_row_url(self, row: Dispute) -> str:
        return display.get_detail_url(ExecutionReference, row.reference_id)

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        return _build_parent_context(request)
