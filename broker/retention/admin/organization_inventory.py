"""The "What we hold" pages by organization. Each figure links to the rows that it counts."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import QuerySet, Subquery
from django.http import HttpRequest

from broker.core.models import Organization
from broker.portal import display
from broker.portal.filters import ListFilterSet, OrganizationFilter
from broker.portal.list_views import Column, KeysetListView, register_list_view
from broker.portal.roles import COMPLIANCE
from broker.retention.admin import formatting, hold_labels, inventory
from broker.retention.models import LegalHold, OrganizationRetentionSummary, RetentionScan
from broker.retention.rules import TargetType

_CHAIN_LIST, _EFFECT_LIST = "retained-chains", "retained-effects"


class Totals(NamedTuple):
    """The figures of one row. `query` selects what they count, in the lists of retained rows."""

    query: dict[str, str]
    chain_count: int
    record_count: int
    linked_effect_count: int
    unlinked_effect_count: int
    permanent_count: int
    first_until: datetime | None
    last_until: datetime | None


def _compute_totals(summaries: Sequence[OrganizationRetentionSummary], **query: str) -> Totals:
    return Totals(
        query,
        sum(row.chains for row in summaries),
        sum(row.records for row in summaries),
        sum(row.effects for row in summaries if row.kind == TargetType.CHAIN),
        sum(row.effects for row in summaries if row.kind == TargetType.EFFECT),
        sum(row.permanent_count for row in summaries),
        min((row.first_until for row in summaries if row.first_until), default=None),
        max((row.last_until for row in summaries if row.last_until), default=None),
    )


def _build_count_column(label: str, field_name: str, list_name: str) -> Column:
    def render_count(row: Any) -> str:
        if not (count := getattr(row.totals, field_name)):
            return "0"
        url = display.get_page_url(list_name, **row.totals.query)
        return display.render_link(url, f"{count:,}")

    return Column(label, f"totals.{field_name}", render_count)


def _render_last_deadline(row: Any) -> str:
    """Render the last deadline. It is never shown alone while something is kept with no end."""
    totals = row.totals
    if not totals.permanent_count:
        return formatting.render_date(totals.last_until)
    if totals.last_until is None:
        return formatting.NO_END_LABEL
    return display.render_with_subtitle(
        f"{formatting.NO_END_LABEL} for {totals.permanent_count:,}",
        f"The rest by {formatting.format_date(totals.last_until)}",
    )


_TOTAL_COLUMNS = [
    _build_count_column("Chains", "chain_count", _CHAIN_LIST),
    _build_count_column("Records", "record_count", _CHAIN_LIST),
    _build_count_column("Effects in chains", "linked_effect_count", _CHAIN_LIST),
    _build_count_column("Effects with no reference", "unlinked_effect_count", _EFFECT_LIST),
    Column(
        "First period ends",
        "totals.first_until",
        lambda row: formatting.render_date(row.totals.first_until),
        is_time=True,
    ),
    Column("Last period ends", "totals.last_until", _render_last_deadline, is_time=True),
    Column("Kept with no end", "totals.permanent_count", on_page=False),
    Column("Counted", "counted_at", on_page=False, is_time=True),
]


def _annotate_scan_time(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Add `counted_at`. Before the first scan no row matches, since its zeros would be false."""
    scans = RetentionScan.objects.values("finished_at")
    annotated: QuerySet[Any] = rows.annotate(counted_at=Subquery(scans))
    return annotated.filter(counted_at__isnull=False)


def _render_organization(organization: Organization) -> str:
    if organization.name == organization.id:
        return organization.id
    return display.render_with_subtitle(organization.name, organization.id)


class OrganizationInventoryFilterSet(ListFilterSet):
    organization = OrganizationFilter("id", label="Organization")


@register_list_view("compliance/holdings/organizations/")
class OrganizationInventoryListView(KeysetListView[Organization]):
    name, title, roles = "organization-holdings", "What we hold by organization", COMPLIANCE
    intro = (
        "The chains in which each organization takes part, and the effects with no reference that "
        "it proposed. A chain counts for each of its participants."
    )
    empty_text = "Each organization appears here once the background jobs have counted."
    change_list_template = "retention/scanned_list.html"
    ordering = ["id"]
    filterset_class = OrganizationInventoryFilterSet
    columns = [
        Column("Organization", "id", _render_organization),
        Column("Name", "name", on_page=False),
        *_TOTAL_COLUMNS,
        *hold_labels.build_hold_columns("Holds on all of it"),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Organization]:
        return _annotate_scan_time(Organization.objects.all())

    def prefetch_rows(self, rows: list[Any]) -> None:
        """Set `totals` on each of `rows`, and `holds`: those in force on the organization."""
        ids = [row.id for row in rows]
        summaries, holds = defaultdict(list), defaultdict(list)
        for summary in OrganizationRetentionSummary.objects.filter(organization_id__in=ids):
            summaries[summary.organization_id].append(summary)
        in_force = hold_labels.build_hold_queryset().filter(lifted_at=None).order_by("id")
        for hold in in_force.filter(kind=LegalHold.On.ORGANIZATION, target__in=ids):
            holds[hold.target].append(hold)
        for row in rows:
            row.totals = _compute_totals(summaries[row.id], organization=row.id)
            row.holds = holds[row.id]

    def get_row_url(self, row: Organization) -> str:
        return display.get_page_url("organization-scopes", organization=row.id)

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        parent = {"title": "What we hold", "url": display.get_page_url("holdings")}
        return inventory.get_scan_context() | {"parent": parent}


class OrganizationScopeFilterSet(ListFilterSet):
    organization = OrganizationFilter("organization_id", label="Organization")


@register_list_view("compliance/holdings/organizations/details/")
class OrganizationScopeListView(KeysetListView[OrganizationRetentionSummary]):
    name, title, roles = "organization-scopes", "What we hold for an organization", COMPLIANCE
    intro = "Its chains by relationship, and its effects with no reference by action."
    empty_text = "A relationship or an action appears here once we hold something under it."
    change_list_template = "retention/scanned_list.html"
    ordering = ["organization_id", "scope", "kind"]
    filterset_class = OrganizationScopeFilterSet
    columns = [
        Column("Organization", "organization_id"),
        *inventory.SCOPE_AND_POLICY_COLUMNS,
        *_TOTAL_COLUMNS,
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[OrganizationRetentionSummary]:
        return _annotate_scan_time(OrganizationRetentionSummary.objects.all())

    def prefetch_rows(self, rows: list[Any]) -> None:
        for row in rows:
            row.totals = _compute_totals([row], organization=row.organization_id, scope=row.scope)

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        url = display.get_page_url("organization-holdings")
        parent = {"title": OrganizationInventoryListView.title, "url": url}
        return inventory.get_scan_context() | {"parent": parent}
