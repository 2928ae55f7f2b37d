"""Filters, columns and pagination shared by the reference and outcome list views."""

from collections.abc import Mapping
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Func, Model, OuterRef, QuerySet, UUIDField

from broker.api.pagination import build_audience_filter
from broker.core.models import Audience
from broker.portal import display
from broker.portal.filters import SelectFilter
from broker.portal.list_views import Column
from outcomes.admin.formatting import STATUS_BADGES, format_reference_name, render_status_badge
from outcomes.models import ExecutionOutcome, ExecutionReference


def _get_audiences(partner: str | None) -> QuerySet[Audience]:
    audiences = Audience.objects.all()
    return audiences.filter(organization_ids__contains=[partner]) if partner else audiences


def filter_by_partner[M: Model](rows: QuerySet[M], _name: str, partner: str) -> QuerySet[M]:
    return rows.filter(audience_id__in=_get_audiences(partner).values("id"))


def build_status_filter(statuses: list[str]) -> SelectFilter:
    return SelectFilter(
        label="Status", choices=[(status, STATUS_BADGES[status][0]) for status in statuses]
    )


def slice_by_audience[M: Model](
    rows: QuerySet[M], count: int, filters: Mapping[str, Any]
) -> QuerySet[M]:
    """Return the first `count` of `rows`, merging one page per audience if `filters` require it.

    Status and partner are indexed only within an audience. One short index scan per audience
    avoids another index, which every write would have to maintain.
    """
    if not (filters.get("status") or filters.get("partner")) or filters.get("reference"):
        return rows[:count]
    return merge_audience_pages(rows, count, filters.get("partner"))


def merge_audience_pages[M: Model](
    rows: QuerySet[M], count: int, partner: str | None
) -> QuerySet[M]:
    """Return the first `count` of `rows`, from a page of each audience, or each of `partner`'s."""
    direction = "-" if rows.query.order_by == ("-pk",) else ""
    in_audience = build_audience_filter(OuterRef("id"))
    ordered = rows.filter(in_audience).order_by(f"{direction}audience_id", f"{direction}id")
    page = ArraySubquery(ordered.values("id")[:count])
    candidates = (
        _get_audiences(partner)
        .annotate(row_id=Func(page, function="unnest", output_field=UUIDField()))
        .order_by(f"{direction}row_id")
    )
    return rows.filter(id__in=list(candidates.values_list("row_id", flat=True)[:count]))


def _render_status(reference: ExecutionReference) -> str:
    conflict = (
        display.render_badge("Conflicting", "bad", "split") if reference.conflict_sequence else ""
    )
    dispute = render_status_badge("disputed") if reference.disputed_by else ""
    return display.render_lines([render_status_badge(reference.status), dispute, conflict])


def _prefetch_head_times(references: list[Any]) -> None:
    """Set `head_times` on each of `references`: its head's actual start and end, by field name."""
    heads = ExecutionOutcome.objects.filter(id__in=[row.head_id for row in references])
    times = {head["id"]: head for head in heads.values("id", "actual_start", "actual_end")}
    for reference in references:
        reference.head_times = times.get(reference.head_id, {})


def _build_head_time_column(label: str, field_name: str) -> Column:
    return Column(
        label,
        lambda row: row.head_times.get(field_name),
        on_page=False,
        is_time=True,
        prefetch_for_export=_prefetch_head_times,
    )


REFERENCE_COLUMNS = [
    Column(
        "Reference",
        format_reference_name,
        lambda row: display.render_with_subtitle(format_reference_name(row), row.relationship_id),
    ),
    Column("Status", "status", _render_status),
    Column("Head", "head_status", lambda row: render_status_badge(row.head_status)),
    Column("Participants", "participant_ids"),
    Column("Records", "record_count"),
    Column("Last activity", lambda row: row.last_recorded_at or row.created_at, is_time=True),
    Column("Conflicting", lambda row: bool(row.conflict_sequence), on_page=False),
    Column("Relationship", "relationship_id", on_page=False),
    Column("Deduplication key", "deduplication_key", on_page=False),
    Column("Id", "id", on_page=False),
    _build_head_time_column("Actual start", "actual_start"),
    _build_head_time_column("Actual end", "actual_end"),
]
