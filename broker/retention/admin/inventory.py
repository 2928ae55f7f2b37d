"""The "What we hold" pages: row counts by scope, and by the month in which retention ends."""

from collections import Counter
from datetime import date
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django_filters import CharFilter

from broker.portal import display
from broker.portal.actions import ActionResult, AdminAction, FormData, register_global_action
from broker.portal.charts import Chart, Series
from broker.portal.filters import ListFilterSet
from broker.portal.list_views import Column, KeysetListView, register_list_view
from broker.portal.roles import COMPLIANCE
from broker.portal.site import MenuItem
from broker.retention import retention_scan
from broker.retention.admin import lookups
from broker.retention.admin.formatting import render_date, render_policy, render_scope
from broker.retention.models import MonthlyRetentionSummary, RetentionScan, RetentionSummary
from broker.retention.models.summaries import NEVER

MIN_MONTHS, MAX_MONTHS = 12, 132

SCOPE_AND_POLICY_COLUMNS = [
    Column("Relationship or action", "scope", lambda row: render_scope(row.kind, row.scope)),
    Column("Kept for", "period", lambda row: render_policy(row.policy, row.period)),
    Column("Policy", "policy", on_page=False),
]


def _build_count_column(name: str) -> Column:
    return Column(name.capitalize(), name, lambda row: f"{getattr(row, name):,}")


_COUNT_COLUMNS = [_build_count_column(name) for name in ("chains", "records", "effects")]


@register_global_action
class RescanAction(AdminAction[None]):
    name, label, roles, icon = "count-again", "Count again", COMPLIANCE, "clock"
    requires_form, return_url_name = False, "holdings"

    def perform(self, record: None, data: FormData) -> ActionResult:
        retention_scan.schedule_scan()
        return "The background jobs are counting again. Reload this page in a moment."


def get_scan_context() -> dict[str, object]:
    """Return the context of `retention/scanned_list.html`."""
    return {"scanned_at": RetentionScan.objects.values_list("finished_at", flat=True).first()}


class InventoryFilterSet(ListFilterSet):
    scope = lookups.ScopeFilter(label="Relationship or action")


@register_list_view("compliance/holdings/")
class InventoryListView(KeysetListView[RetentionSummary]):
    name, title, roles = "holdings", "What we hold", COMPLIANCE
    intro = "Everything in the ledger, by relationship and policy, and until when it must be kept."
    empty_text = "Each relationship appears here with its first reference."
    menu_item = MenuItem("Compliance", "What we hold", "chart", 10)
    change_list_template = "retention/inventory.html"
    ordering = ["scope", "kind"]
    filterset_class = InventoryFilterSet
    columns = [
        *SCOPE_AND_POLICY_COLUMNS,
        *_COUNT_COLUMNS,
        Column("First period ends", "first_until", lambda row: render_date(row.first_until)),
        Column("Last period ends", "last_until", lambda row: render_date(row.last_until)),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[RetentionSummary]:
        return RetentionSummary.objects.all()

    def get_row_url(self, row: RetentionSummary) -> str:
        return display.get_page_url("holding-months", scope=row.scope)

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        form = self.filter_queryset(request)[0]
        scope = form.cleaned_data["scope"] if form.is_valid() else ""
        months = list(MonthlyRetentionSummary.objects.filter(scope=scope))
        dated = [row for row in months if row.month != NEVER]
        permanent = [row for row in months if row.month == NEVER]
        return get_scan_context() | {
            "scope": scope,
            "chart": _build_chart(dated, scope) if dated else None,
            "permanent_chain_count": sum(row.chains for row in permanent),
            "permanent_effect_count": sum(row.effects for row in permanent),
            "months_url": display.get_page_url("holding-months", **_build_scope_query(scope)),
        }


def _build_scope_query(scope: str) -> dict[str, str]:
    return {"scope": scope} if scope else {}


def _to_month_index(month: date) -> int:
    return month.year * 12 + month.month - 1


def _from_month_index(index: int) -> date:
    return date(index // 12, index % 12 + 1, 1)


def _build_chart(months: list[MonthlyRetentionSummary], scope: str) -> Chart:
    """Return a bar per month from the current one, plus overflow bars for earlier and later."""
    first = _to_month_index(timezone.now())
    chains, effects = Counter[int](), Counter[int]()
    for row in months:
        index = _to_month_index(date.fromisoformat(f"{row.month}-01"))
        bar = min(max(index, first - 1), first + MAX_MONTHS)
        chains[bar] += row.chains
        effects[bar] += row.effects
    bars = range(min(first, *chains), max(first + MIN_MONTHS - 1, *chains) + 1)
    overflow = {first - 1: "Earlier", first + MAX_MONTHS: "Later"}
    keys = {bar: overflow.get(bar, f"{_from_month_index(bar):%Y-%m}").lower() for bar in bars}
    return Chart(
        "Chains and effects whose period ends in each month",
        [overflow.get(bar) or f"{_from_month_index(bar):%b %Y}" for bar in bars],
        [
            Series("Chains", [chains[bar] for bar in bars]),
            Series("Effects", [effects[bar] for bar in bars], "good"),
        ],
        [
            display.get_page_url("holding-months", month=keys[bar], **_build_scope_query(scope))
            for bar in bars
        ],
    )


def _filter_by_month(rows: QuerySet[Any], _name: str, month: str) -> QuerySet[Any]:
    first = _to_month_index(timezone.now())
    if month == "earlier":
        return rows.filter(month__lt=f"{_from_month_index(first):%Y-%m}")
    if month == "later":
        last = _from_month_index(first + MAX_MONTHS)
        return rows.filter(month__gte=f"{last:%Y-%m}", month__lt=NEVER)
    return rows.filter(month=month)


class MonthlyInventoryFilterSet(InventoryFilterSet):
    month = CharFilter(label="Month", method=_filter_by_month)
    hidden_filters = ["month"]


@register_list_view("compliance/holdings/months/")
class MonthlyInventoryListView(KeysetListView[MonthlyRetentionSummary]):
    name, title, roles = "holding-months", "What we hold by month", COMPLIANCE
    intro = "The month, in UTC, in which each retention period ends."
    empty_text = "Each month in which a period ends appears here."
    change_list_template = "retention/scanned_list.html"
    ordering = ["scope", "kind", "month"]
    filterset_class = MonthlyInventoryFilterSet
    columns = [*SCOPE_AND_POLICY_COLUMNS, Column("Period ends", "month"), *_COUNT_COLUMNS]

    def get_queryset(self, request: HttpRequest) -> QuerySet[MonthlyRetentionSummary]:
        return MonthlyRetentionSummary.objects.filter(scope__gt="")

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        return get_scan_context() | {
            "parent": {"title": "What we hold", "url": display.get_page_url("holdings")}
        }
