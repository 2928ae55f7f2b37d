"""Lists of expired chains and effects: those due for review, and those that are blocked."""

from collections.abc import Mapping
from typing import ClassVar

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest

from broker.portal import display, hooks
from broker.portal.filters import ListFilterSet, LocalDateTimeFilter, SelectFilter
from broker.portal.list_views import Column, KeysetListView, register_list_view
from broker.portal.roles import COMPLIANCE
from broker.portal.site import MenuItem
from broker.retention.admin import formatting, hold_labels, inventory, lookups
from broker.retention.admin.disposals import ProposeDisposalAction
from broker.retention.admin.holds import HoldObjectAction
from broker.retention.models import Review
from broker.retention.rules import Blocker


def _get_target_name(review: Review) -> str:
    return formatting.format_target(review.target_object, default=review.id)


def _render_title(review: Review) -> str:
    parties = " and ".join(review.organization_ids)
    return display.render_with_subtitle(
        _get_target_name(review), f"{formatting.TARGET_TYPE_LABELS[review.kind]} of {parties}"
    )


def _render_counts(review: Review) -> str:
    badge = display.render_badge("Left open", "warning") if review.left_open else ""
    return display.render_lines([formatting.format_counts(review.records, review.effects), badge])


def _render_blockers(review: Review) -> str:
    """Render each blocker. The holds are read live, so they may be newer than `review.blockers`."""
    others = formatting.render_blockers(key for key in review.blockers if key != Blocker.HELD)
    if not review.holds:
        return others or "Its holds were lifted. The next count moves it."
    badge = display.render_badge(formatting.BLOCKER_LABELS[Blocker.HELD][0], "warning")
    return display.render_lines([badge, hold_labels.render_holds(review.holds), others])


def _filter_by_left_open(rows: QuerySet[Review], _name: str, choice: str) -> QuerySet[Review]:
    return rows.filter(left_open=choice == "yes")


def _filter_by_blocker(rows: QuerySet[Review], _name: str, blocker: str) -> QuerySet[Review]:
    return rows.filter(blockers__contains=[blocker])


class ReviewFilterSet(ListFilterSet):
    scope = lookups.ScopeFilter(label="Relationship or action")
    policy = lookups.PolicyFilter(label="Policy")
    kind = SelectFilter(label="Kind", choices=list(formatting.TARGET_TYPE_LABELS.items()))
    open = SelectFilter(
        label="Left open", method=_filter_by_left_open, choices=[("yes", "Yes"), ("no", "No")]
    )
    until = LocalDateTimeFilter("keep_until", lookup_expr="lt", label="Ended before")


class ReviewListView(KeysetListView[Review]):
    stage: ClassVar[Review.Stage]
    roles = COMPLIANCE
    change_list_template = "retention/scanned_list.html"
    ordering = ["keep_until", "id"]
    columns = [
        Column("Chain or effect", _get_target_name, _render_title),
        Column("Id", "id", on_page=False),
        Column("Kind", lambda review: formatting.TARGET_TYPE_LABELS[review.kind], on_page=False),
        Column("Organizations", "organization_ids", on_page=False),
        *inventory.SCOPE_AND_POLICY_COLUMNS,
        Column("Last record", "last_at", on_page=False),
        Column(
            "Period ended", "keep_until", lambda review: formatting.render_date(review.keep_until)
        ),
        Column("Contents", "records", _render_counts, in_export=False),
        Column("Records", "records", on_page=False),
        Column("Effects", "effects", on_page=False),
        Column("Left open", "left_open", on_page=False),
    ]
    filterset_class: ClassVar[type[ListFilterSet]] = ReviewFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[Review]:
        """Return all stages, so that a bulk hold includes rows proposed since their selection."""
        return Review.objects.all()

    def filter_queryset(
        self, request: HttpRequest, query: Mapping[str, str] | None = None
    ) -> tuple[forms.Form, QuerySet[Review]]:
        form, rows = super().filter_queryset(request, query)
        return form, rows.filter(stage=self.stage)

    def prefetch_rows(self, rows: list[Review]) -> None:
        targets = formatting.load_targets(row.id for row in rows)
        for row in rows:
            row.target_object = targets.get(str(row.id))

    def get_row_url(self, row: Review) -> str | None:
        return formatting.get_target_url(row.target_object)

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        return inventory.get_scan_context()


@register_list_view("compliance/due/")
class DueReviewListView(ReviewListView):
    name, title, stage = "due", "Due for review", Review.Stage.DUE
    intro = (
        "Their retention period is over, and nothing blocks their disposal. "
        "They stay until one person proposes it and another approves."
    )
    empty_text = "A chain or an effect appears here when its retention period is over."
    menu_item = MenuItem("Compliance", "Due for review", "clock", 20)
    bulk_actions = [HoldObjectAction, ProposeDisposalAction]


class BlockedReviewFilterSet(ListFilterSet):
    why = SelectFilter(
        label="Why",
        method=_filter_by_blocker,
        choices=[(key, label) for key, (label, _) in formatting.BLOCKER_LABELS.items()],
    )
    scope = lookups.ScopeFilter(label="Relationship or action")
    policy = lookups.PolicyFilter(label="Policy")
    kind = SelectFilter(label="Kind", choices=list(formatting.TARGET_TYPE_LABELS.items()))


@register_list_view("compliance/blocked/")
class BlockedReviewListView(ReviewListView):
    name, title, stage = "blocked", "Blocked from disposal", Review.Stage.BLOCKED
    intro = "Their retention period is over, but they cannot be disposed of yet."
    empty_text = (
        "What is past its period but held, disputed, conflicting or unresolved appears here."
    )
    menu_item = MenuItem("Compliance", "Blocked", "pause", 30)
    bulk_actions = [HoldObjectAction]
    columns = [
        *(column for column in ReviewListView.columns if column.label != "Contents"),
        Column(
            "Why",
            lambda review: [formatting.BLOCKER_LABELS[key][0] for key in review.blockers],
            _render_blockers,
        ),
        *hold_labels.build_hold_columns(on_page=False),
    ]
    filterset_class = BlockedReviewFilterSet

    def prefetch_rows(self, rows: list[Review]) -> None:
        super().prefetch_rows(rows)
        holds = hold_labels.load_holds_by_target(row.id for row in rows)
        for row in rows:
            row.holds = holds[str(row.id)]


@hooks.home_tiles.register(roles=COMPLIANCE, order=80)
def get_due_reviews_tile(_: HttpRequest) -> hooks.Tile:
    due = Review.objects.filter(stage=Review.Stage.DUE)
    oldest = due.order_by("keep_until").values_list("keep_until", flat=True).first()
    return hooks.Tile(
        "Retention reviews due",
        display.count_with_limit(due),
        display.get_page_url("due"),
        f"The oldest since {formatting.format_date(oldest)}" if oldest else "",
        "info",
        "clock",
    )
