"""The Reports page, and its CSV export."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import cast

from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone
from django.views.decorators.http import require_safe

from broker.portal import display
from broker.portal.exports import build_csv_response
from broker.portal.filters import (
    DynamicSelectFilter,
    FilterForm,
    ListFilterSet,
    LocalDateTimeFilter,
    OrganizationFilter,
)
from broker.portal.roles import READER_ROLES
from broker.portal.site import MenuItem, portal, render_page
from reconciliation.admin.report_formatting import FIGURE_LABELS, get_action_choices
from reconciliation.admin.report_layout import build_layout, build_query
from reconciliation.models import Effect
from reconciliation.reports.periods import Period, build_period, get_midnight
from reconciliation.reports.selectors import (
    DISPUTE_TIME_FIELDS,
    Group,
    Report,
    Selection,
    read_report,
)


class ReportForm(FilterForm):
    selection: Selection
    """Set if the form is valid."""

    def clean(self) -> None:
        if self.errors:
            return
        data, zone = self.cleaned_data, timezone.get_current_timezone()
        try:
            period = build_period(data["since"], data["until"], zone)
        except ValueError:
            self.add_error("until", "It must be later than From.")
            return
        self.selection = Selection(period, data["action"] or None, data["partner"] or None)
        # Show the period that the defaults gave.
        self.data = {**dict(self.data.items()), **build_query(self.selection)}


class ReportFilterSet(ListFilterSet):
    since, until = LocalDateTimeFilter(label="From"), LocalDateTimeFilter(label="Until")
    action = DynamicSelectFilter(label="Action", choices=get_action_choices)
    partner = OrganizationFilter(label="Partner")

    class Meta:
        form = ReportForm


def _bind_form(request: HttpRequest) -> ReportForm:
    filterset = ReportFilterSet(request.GET, Effect.objects.none(), request=request)
    return cast(ReportForm, filterset.form)


def _list_presets(selection: Selection) -> list[tuple[str, str, bool]]:
    """Return each common period's label, its URL, and whether `selection` has that period."""
    zone, today = selection.period.zone, timezone.localdate()
    tomorrow, month = today + timedelta(days=1), today.replace(day=1)
    days_by_label: dict[str, tuple[date, date]] = {
        "Today": (today, tomorrow),
        "Last 7 days": (tomorrow - timedelta(days=7), tomorrow),
        "Last 30 days": (tomorrow - timedelta(days=30), tomorrow),
        "Last month": ((month - timedelta(days=1)).replace(day=1), month),
        "This year": (month.replace(month=1), tomorrow),
    }
    presets = []
    for label, (first, end) in days_by_label.items():
        period = Period(get_midnight(first, zone), get_midnight(end, zone), zone)
        query = build_query(Selection(period, selection.action, selection.organization_id))
        url = display.get_page_url("reports", **query)
        presets.append((label, url, period == selection.period))
    return presets


@portal.register_page(
    "reports/", name="reports", roles=READER_ROLES, menu_item=MenuItem("", "Reports", "chart", 10)
)
@require_safe
def report_view(request: HttpRequest) -> HttpResponse:
    form, context = _bind_form(request), {}
    if form.is_valid():
        report = read_report(form.selection)
        context = {
            "report": report,
            "presets": _list_presets(form.selection),
            "export_url": display.get_page_url("reports-export", **build_query(form.selection)),
            **(build_layout(report) if report.by_partner else {}),
        }
    return render_page(
        request,
        "effects/reports.html",
        title="Reports",
        intro="What was asked for in a period, and how it stands now. Each figure leads to its "
        f"rows. Times are in {timezone.get_current_timezone_name()}.",
        form=form,
        **context,
    )


@portal.register_page("reports/export.csv", name="reports-export", roles=READER_ROLES)
@require_safe
def export_view(request: HttpRequest) -> HttpResponseBase:
    if not (form := _bind_form(request)).is_valid():
        raise BadRequest("A filter in this address is not valid.")
    report = read_report(form.selection)
    rows = list(_iter_export_rows(report))
    lines = [list(row.values()) for row in rows]
    header, has_matches = list(rows[0]), bool(report.by_partner)
    return build_csv_response(request, "report", header, lines, form, has_matches=has_matches)


def _iter_export_rows(report: Report) -> Iterator[dict[str, object]]:
    """Yield each group by column header. The counts of one breakdown sum to the total's."""
    for breakdown, groups in {
        "total": [report.total],
        "action": report.by_action,
        "partner": report.by_partner,
        "action and partner": report.by_action_and_partner,
        report.interval_unit: report.by_interval,
    }.items():
        yield from ({"Breakdown": breakdown, **dict(_iter_export_cells(g))} for g in groups)


def _iter_export_cells(group: Group) -> Iterator[tuple[str, object]]:
    period, share = group.selection.period, group.unknown_share
    for label, bound in (("From", period.since), ("Until", period.until)):
        yield f"{label} ({period.zone})", f"{bound.astimezone(period.zone):%Y-%m-%d %H:%M:%S}"
    yield "Action", group.selection.action
    yield "Partner", group.selection.organization_id
    yield from ((label, group.counts[figure]) for figure, label in FIGURE_LABELS.items())
    yield "Became UNKNOWN (% of sent)", share and round(share * 100, 4)
    for label, percentile in (("Median", group.median), ("95th percentile", group.p95)):
        yield f"{label} time to resolve (seconds)", percentile and percentile.seconds
        yield f"{label} at least (seconds)", percentile and percentile.minimum_seconds
    yield from ((f"Disputes {e}", group.get_dispute_count(e)) for e in DISPUTE_TIME_FIELDS)
