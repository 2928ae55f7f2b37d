"""Disputes that were corrected away by a partner other than the one that raised them."""

from django.db.models import QuerySet
from django.http import HttpRequest

from broker.portal import display, hooks, timelines
from broker.portal.filters import ListFilterSet, build_time_filters
from broker.portal.list_views import Column, KeysetListView, register_list_view
from broker.portal.site import MenuItem
from broker.portal.timelines import TimelineEntry, TimeRange
from outcomes.admin.formatting import format_reference_name
from outcomes.admin.references import AsOfForm
from outcomes.models import CLOSED_BY_OTHER, Dispute, ExecutionReference
from outcomes.selectors import get_records_as_of

MAX_DISPUTES_SHOWN = 100


class OverruledFilterSet(ListFilterSet):
    since, until = build_time_filters("closing_outcome_id")


@register_list_view("queues/overruled/")
class OverruledDisputesView(KeysetListView[Dispute]):
    name, title = "overruled", "Overruled disputes"
    intro = (
        "One partner raised a dispute, and another ended it with a correction. "
        "The first may not agree. Newest first."
    )
    empty_text = "A dispute appears here when a partner who did not raise it corrects it away."
    menu_item = MenuItem("Queues", "Overruled disputes", "edit", 55)
    ordering = ["-closing_outcome_id", "-pk"]
    filterset_class = OverruledFilterSet
    columns = [
        Column("Reference", lambda row: format_reference_name(row.reference)),
        Column("Raised by", "raised_by"),
        Column("Raised", "opened_at"),
        Column("Corrected away by", "closed_by"),
        Column("Corrected", "closed_at"),
        Column("Reference id", "reference_id", on_page=False),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Dispute]:
        return Dispute.objects.filter(CLOSED_BY_OTHER).prefetch_related("reference")

    def get_row_url(self, row: Dispute) -> str:
        return display.get_detail_url(ExecutionReference, row.reference_id)


def _list_overruled(reference: ExecutionReference, span: TimeRange) -> list[Dispute]:
    """Return the latest disputes of `reference` that another partner closed within `span`."""
    disputes = Dispute.objects.filter(
        CLOSED_BY_OTHER, reference=reference, **span.build_id_filters("closing_outcome_id")
    )
    return list(disputes.order_by("-opened_at")[:MAX_DISPUTES_SHOWN])


@timelines.entries[ExecutionReference].register()
def get_overruled_entries(
    _: HttpRequest, reference: ExecutionReference, span: TimeRange
) -> list[TimelineEntry]:
    return [
        TimelineEntry(
            dispute.closed_at,
            "Dispute overruled",
            "flag",
            "warning",
            text=f"Raised by {dispute.raised_by}, corrected away by {dispute.closed_by}",
        )
        for dispute in _list_overruled(reference, span)
        if dispute.closed_at
    ]


@hooks.object_banners[ExecutionReference].register()
def get_overruled_banners(
    request: HttpRequest, reference: ExecutionReference
) -> list[hooks.Banner]:
    """Return a banner for each overruled partner that has written no record since."""
    as_of = AsOfForm(request.GET).get_timestamp()
    disputes = _list_overruled(reference, TimeRange(None, as_of))
    latest = {dispute.raised_by: dispute for dispute in reversed(disputes)}
    records = get_records_as_of(reference, as_of)
    return [
        hooks.Banner(
            f"{dispute.closed_by} corrected away a dispute that {raised_by} raised. "
            f"{raised_by} has not answered since, and may not agree."
        )
        for raised_by, dispute in latest.items()
        if not records.filter(id__gt=dispute.closing_outcome_id, submitted_by=raised_by).exists()
    ]
