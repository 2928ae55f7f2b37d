"""Support's work queues: lists of the effects that need a staff member's action."""

from datetime import timedelta

from django.db.models import QuerySet, prefetch_related_objects
from django.http import HttpRequest
from django.utils import timezone

from broker.core.db import build_id_in_filter
from broker.core.ids import get_min_id_at
from broker.portal import display, timelines
from broker.portal.filters import (
    DynamicSelectFilter,
    ListFilterSet,
    OrganizationFilter,
    SelectFilter,
)
from broker.portal.list_views import Column, register_list_view
from broker.portal.site import MenuItem
from reconciliation.admin import columns as shared
from reconciliation.admin import effect_actions, formatting, release_actions
from reconciliation.admin.assignments import AssigneeFilter
from reconciliation.admin.standing_authorities import get_missing_authority_banners
from reconciliation.models import Contradiction, Effect, Release
from reconciliation.models.follow_ups import OPEN_RELEASE
from reconciliation.rules.enums import UNKNOWN_REASONS
from reconciliation.support.models import VerifyRun

AGES = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}
AGE_CHOICES = [("hour", "Over an hour"), ("day", "Over a day"), ("week", "Over a week")]


def _filter_by_age(rows: QuerySet[Effect], _name: str, age: str) -> QuerySet[Effect]:
    if age == "overdue":
        return rows.filter(overdue_at__lte=timezone.now())
    return rows.filter(serial__lt=get_min_id_at(timezone.now() - AGES[age]))


class QueueFilterSet(ListFilterSet):
    action = DynamicSelectFilter(label="Action", choices=shared.get_action_choices)


def _render_unknown_reason(effect: Effect) -> str:
    if release := formatting.find_open_or_declined_release(effect):
        state = "Release declined" if release.is_declined else "Release requested"
        return display.render_with_subtitle(formatting.format_reason(effect), state)
    return formatting.format_reason(effect)


class QueueView(shared.EffectListView):
    ordering = ["serial"]


class UnknownQueueFilterSet(QueueFilterSet):
    reason = SelectFilter(
        label="Reason", choices=[(r.value, formatting.REASON_LABELS[r]) for r in UNKNOWN_REASONS]
    )
    partner = OrganizationFilter("organization_id", label="Partner")
    age = SelectFilter(
        label="Age", method=_filter_by_age, choices=[("overdue", "Overdue"), *AGE_CHOICES]
    )
    assignee = AssigneeFilter()


@register_list_view("queues/unknown/")
class UnknownQueueView(QueueView):
    name, title = "unknown", "UNKNOWN effects"
    intro = (
        "These may or may not have happened, and each blocks its subject until that is known. "
        "Verifying only reads the records. Oldest first."
    )
    empty_text = "An effect appears here when it was sent and the evidence does not settle it."
    menu_item = MenuItem("Queues", "UNKNOWN effects", "question", 10)
    change_list_template = "effects/unknown.html"
    columns = [
        shared.SUBJECT_COLUMN,
        shared.STATE_COLUMN,
        Column("Why", formatting.format_reason, _render_unknown_reason),
        shared.PARTNER_COLUMN,
        shared.AGE_COLUMN,
        shared.ASSIGNEE_COLUMN,
        *shared.EXPORT_COLUMNS,
    ]
    filterset_class = UnknownQueueFilterSet
    bulk_actions = [
        effect_actions.BulkVerifyAction,
        effect_actions.AssignAction,
        effect_actions.AddNoteAction,
        release_actions.RequestReleaseAction,
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        return Effect.objects.waiting()

    def get_list_context(self, request: HttpRequest) -> dict[str, object]:
        runs = VerifyRun.objects.filter(finished_at=None).order_by("id")[:5]
        return {
            "active_runs": [(run, display.get_detail_url(VerifyRun, run.id)) for run in runs],
            "notices": get_missing_authority_banners(request),
        }


def _format_follow_up_reason(effect: Effect) -> str:
    return formatting.format_reason(effect) or "The records show that the change is not there"


class FollowUpQueueFilterSet(QueueFilterSet):
    outcome = SelectFilter(
        label="Reason",
        choices=[("DISPROVED", "Disproved"), ("NOT_DISPATCHED", "Provider unreachable")],
    )
    partner = OrganizationFilter("organization_id", label="Partner")
    age = SelectFilter(label="Age", method=_filter_by_age, choices=AGE_CHOICES)
    assignee = AssigneeFilter()


@register_list_view("queues/follow-up/")
class FollowUpQueueView(QueueView):
    name, title = "follow-up", "To follow up"
    intro = "These did not happen, and a customer may believe that they did. Oldest first."
    empty_text = (
        "An effect appears here when it is DISPROVED, or its provider could not be reached, until "
        "someone follows it up or the partner sends it anew."
    )
    menu_item = MenuItem("Queues", "To follow up", "cross", 20)
    columns = [
        shared.SUBJECT_COLUMN,
        shared.STATE_COLUMN,
        Column("Why", _format_follow_up_reason),
        shared.PARTNER_COLUMN,
        shared.AGE_COLUMN,
        shared.ASSIGNEE_COLUMN,
        *shared.EXPORT_COLUMNS,
    ]
    filterset_class = FollowUpQueueFilterSet
    bulk_actions = [
        effect_actions.DecideAction,
        effect_actions.MarkFollowedUpAction,
        effect_actions.AssignAction,
        effect_actions.AddNoteAction,
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        return Effect.objects.not_followed_up()


class ReviewQueueFilterSet(QueueFilterSet):
    partner = OrganizationFilter("organization_id", label="Partner")


@register_list_view("queues/releases/")
class ReleaseQueueView(QueueView):
    name, title = "releases", "Releases to approve"
    intro = "One support member says that the truth can never be read. A second must agree."
    empty_text = "An UNKNOWN effect appears here when someone requests its release."
    menu_item = MenuItem("Queues", "Releases to approve", "unlock", 30)
    columns = [
        shared.SUBJECT_COLUMN,
        shared.STATE_COLUMN,
        Column(
            "Requested by", lambda row: timelines.format_actor(row.current_release.requested_by)
        ),
        Column(
            "Their reason",
            lambda row: timelines.get_reason_text(row.current_release.request_entry),
            lambda row: timelines.render_reason(row.current_release.request_entry),
        ),
        shared.PARTNER_COLUMN,
        shared.AGE_COLUMN,
        *shared.EXPORT_COLUMNS,
    ]
    filterset_class = ReviewQueueFilterSet
    bulk_actions = [
        release_actions.ApproveReleaseAction,
        release_actions.DeclineReleaseAction,
        release_actions.WithdrawReleaseAction,
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        requested = Release.objects.filter(OPEN_RELEASE)
        return Effect.objects.waiting().filter(build_id_in_filter(requested.values("effect")))

    def prefetch_rows(self, rows: list[Effect]) -> None:
        super().prefetch_rows(rows)
        prefetch_related_objects(rows, "releases__request_entry__reason")


@register_list_view("queues/contradictions/")
class ContradictionQueueView(QueueView):
    name, title = "contradictions", "Contradictions"
    intro = "Later evidence goes against a final result. The customer may have been told wrongly."
    empty_text = "An effect appears here when something seen later puts its final result in doubt."
    menu_item = MenuItem("Queues", "Contradictions", "alert", 40)
    columns = [
        shared.SUBJECT_COLUMN,
        shared.STATE_COLUMN,
        Column("But", formatting.list_contradiction_labels),
        shared.PARTNER_COLUMN,
        shared.AGE_COLUMN,
        *shared.EXPORT_COLUMNS,
    ]
    filterset_class = ReviewQueueFilterSet
    bulk_actions = [effect_actions.ReviewContradictionAction]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        unreviewed = Contradiction.objects.filter(reviewed_at=None)
        return Effect.objects.filter(build_id_in_filter(unreviewed.values("effect")))
