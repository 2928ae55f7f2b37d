"""Live lists of the chains and effects that an organization has, or that a hold covers."""

from collections.abc import Mapping
from typing import Any, ClassVar

from django import forms
from django.db.models import Func, QuerySet, Value
from django.http import HttpRequest
from django_filters import CharFilter, UUIDFilter

from broker.core import db
from broker.portal import display, hooks
from broker.portal.filters import ListFilterSet, OrganizationFilter
from broker.portal.list_views import Column, KeysetListView, register_list_view
from broker.portal.model_admin import MAX_RELATED_ROWS
from broker.portal.request_cache import cache_per_request
from broker.portal.roles import COMPLIANCE
from broker.retention import hold_coverage
from broker.retention.admin import formatting, hold_labels, lookups
from broker.retention.models import LegalHold
from broker.retention.models.holds import Target
from broker.retention.retention_status import get_retention_statuses
from outcomes.admin.list_options import merge_audience_pages
from outcomes.models import ExecutionReference
from reconciliation.models import Effect

On = LegalHold.On


@cache_per_request
def _find_hold(_: HttpRequest, hold_id: object) -> LegalHold | None:
    return hold_labels.load_holds([hold_id]).get(str(hold_id))


class RetainedFilterSet(ListFilterSet):
    """After `is_valid`, `cleaned_data["hold"]` is the `LegalHold` that the id names."""

    organization = OrganizationFilter(label="Organization")
    hold = UUIDFilter(label="Hold id", method="filter_by_hold")
    hidden_filters = ["hold"]

    def is_valid(self) -> bool:
        data = self.form.cleaned_data if super().is_valid() else {}
        if (hold_id := data.get("hold")) and not isinstance(hold_id, LegalHold):
            data["hold"] = _find_hold(self.request, hold_id)
            if data["hold"] is None:
                self.form.add_error("hold", "No hold has this id.")
        return bool(super().is_valid())

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        """Return no rows without an organization or a hold, because no index serves that list."""
        data = self.form.cleaned_data
        is_indexed = data.get("organization") or data.get("hold")
        rows: QuerySet[Any] = super().filter_queryset(queryset if is_indexed else queryset.none())
        return rows


def _filter_by_participant(rows: QuerySet[Any], _name: str, organization_id: str) -> QuerySet[Any]:
    return rows.filter(participant_ids__contains=[organization_id])


class RetainedChainFilterSet(RetainedFilterSet):
    organization = OrganizationFilter(label="Organization", method=_filter_by_participant)
    scope = lookups.ScopeFilter("relationship", label="Relationship")

    def filter_by_hold(self, rows: QuerySet[Any], _name: str, hold: LegalHold) -> QuerySet[Any]:
        return hold_coverage.filter_chains_by_hold(rows, hold)


def _filter_by_action(rows: QuerySet[Any], _name: str, action: str) -> QuerySet[Any]:
    """With a plain `=`, the planner may scan the action's effects that have a reference too."""
    actions = Func(Value(action), template="ARRAY[%(expressions)s]")
    return rows.filter(db.build_any_filter("action", actions))


class RetainedEffectFilterSet(RetainedFilterSet):
    organization = OrganizationFilter("organization_id", label="Organization")
    scope = CharFilter(label="Action", method=_filter_by_action)

    def filter_by_hold(self, rows: QuerySet[Any], _name: str, hold: LegalHold) -> QuerySet[Any]:
        return hold_coverage.filter_effects_by_hold(rows, hold)


def _get_name(row: Target) -> str:
    return formatting.format_target(row, default=row.id)


def _render_name(row: Any) -> str:
    return display.render_with_subtitle(
        _get_name(row), " and ".join(row.retention.organization_ids)
    )


def _render_deadline(row: Any) -> str:
    status = row.retention
    if status.keep_until is None:
        return formatting.NO_END_LABEL
    badge = display.render_badge("Period ended", "info") if status.is_due else ""
    return display.render_lines([formatting.render_date(status.keep_until), badge])


def _build_columns(name_label: str, scope_label: str, *count_columns: Column) -> list[Column]:
    return [
        Column(name_label, _get_name, _render_name),
        Column("Id", "id", on_page=False),
        Column("Organizations", "retention.organization_ids", on_page=False),
        Column(scope_label, "retention.scope"),
        *count_columns,
        Column(
            "Kept for",
            "retention.period",
            lambda row: formatting.render_policy(row.retention.policy, row.retention.period),
        ),
        Column("Kept until", "retention.keep_until", _render_deadline, is_time=True),
        *hold_labels.build_hold_columns(),
    ]


class RetainedListView[M: (ExecutionReference, Effect)](KeysetListView[M]):
    roles = COMPLIANCE
    empty_text = "Choose an organization above, or open a legal hold to see what it covers."
    hold_kinds: ClassVar[tuple[str, ...]]
    """The kinds of hold that can cover a row of this list."""

    def prefetch_rows(self, rows: list[Any]) -> None:
        """Set `retention`, a `RetentionStatus`, and `holds` on each of `rows`."""
        statuses = get_retention_statuses(row.id for row in rows) if rows else {}
        holds = hold_labels.load_holds(id for status in statuses.values() for id in status.hold_ids)
        for row in rows:
            row.retention = statuses[str(row.id)]
            row.holds = [holds[id] for id in row.retention.hold_ids]

    def get_row_url(self, row: M) -> str | None:
        return formatting.get_target_url(row)

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        return {"parent": _build_parent_link(self.filter_queryset(request)[0])}

    def build_hold_panel(self, request: HttpRequest, hold: LegalHold, title: str) -> hooks.Panel:
        """Return a panel of the first rows that `hold` covers, linked to the paged list."""
        form, matches = self.filter_queryset(request, {"hold": str(hold.id)})
        matches = matches.order_by(*self.ordering)
        rows = list(self.slice_queryset(matches, MAX_RELATED_ROWS + 1, filters=form.cleaned_data))
        context = {
            "table": self.build_table(rows[:MAX_RELATED_ROWS], ["Kept for", "Held by"]),
            "empty": "None now. It covers those that come later.",
            "more": rows and display.get_page_url(self.name, hold=hold.id),
        }
        return hooks.Panel(title, "portal/parts/related.html", context)


def _build_parent_link(form: forms.Form) -> dict[str, str]:
    if isinstance(hold := form.cleaned_data.get("hold"), LegalHold):
        url = display.get_detail_url(LegalHold, hold.id)
        return {"title": hold_labels.format_hold_name(hold), "url": url}
    if organization_id := form.cleaned_data.get("organization"):
        url = display.get_page_url("organization-scopes", organization=organization_id)
        return {"title": f"What we hold for {organization_id}", "url": url}
    return {"title": "What we hold", "url": display.get_page_url("organization-holdings")}


@register_list_view("compliance/holdings/chains/")
class RetainedChainListView(RetainedListView[ExecutionReference]):
    name, title = "retained-chains", "Chains that we hold"
    intro = "Each chain is kept whole, with its records and its effects. Newest first."
    hold_kinds = tuple(On.values)
    filterset_class = RetainedChainFilterSet
    columns = _build_columns(
        "Chain",
        "Relationship",
        Column("Records", "retention.records"),
        Column("Effects", "retention.effects"),
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[ExecutionReference]:
        return ExecutionReference.objects.only(*formatting.REFERENCE_NAME_FIELDS)

    def slice_queryset(
        self, rows: QuerySet[ExecutionReference], count: int, *, filters: Mapping[str, Any]
    ) -> QuerySet[ExecutionReference]:
        hold = filters.get("hold")
        if rows.query.is_empty() or (hold and hold.kind in (On.REFERENCE, On.SUBJECT)):
            return rows[:count]
        held_organization_id = hold.target if hold and hold.kind == On.ORGANIZATION else None
        return merge_audience_pages(rows, count, filters["organization"] or held_organization_id)


@register_list_view("compliance/holdings/effects/")
class RetainedEffectListView(RetainedListView[Effect]):
    name, title = "retained-effects", "Effects with no reference"
    intro = "Each of these is kept by itself, for its action's period. Newest first."
    hold_kinds = (On.SUBJECT, On.ORGANIZATION)
    ordering = ["-serial"]
    filterset_class = RetainedEffectFilterSet
    columns = _build_columns("Effect", "Action")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        return Effect.objects.filter(reference=None).select_related("details")


@hooks.object_panels[LegalHold].register(order=10)
def get_coverage_panels(request: HttpRequest, hold: LegalHold) -> list[hooks.Panel]:
    views: dict[str, RetainedListView[Any]] = {
        "Chains that it covers, with their effects": RetainedChainListView(),
        "Effects with no reference that it covers": RetainedEffectListView(),
    }
    return [
        view.build_hold_panel(request, hold, title)
        for title, view in views.items()
        if hold.kind in view.hold_kinds and hold.lifted_at is None
    ]
