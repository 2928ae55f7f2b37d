"""The list of assigned effects, settled ones included, and the filter by assignee."""

from typing import Any

from django.contrib.auth.models import User
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest

from broker.core.db import build_id_in_filter
from broker.portal import display
from broker.portal.filters import DynamicSelectFilter, ListFilterSet, SelectFilter
from broker.portal.list_views import Column, register_list_view
from broker.portal.site import MenuItem
from reconciliation.admin import columns as shared
from reconciliation.admin import effect_actions
from reconciliation.models import Effect
from reconciliation.models.effects import WAITING
from reconciliation.support.models import Assignment

# It distinguishes a member named "mine" or "nobody" from those two choices.
_MEMBER_PREFIX = "staff:"
_IN_QUEUE = WAITING | Q(needs_follow_up=True)


def _list_member_choices() -> list[tuple[str, str]]:
    """Return the active support members, and any other member who still has an assignment."""
    # With `Exists`, the planner may hash the whole table. This reads one index entry per member.
    latest = Assignment.objects.filter(assignee=OuterRef("pk")).order_by("-assigned_at")
    members = User.objects.alias(last_assigned_at=Subquery(latest.values("assigned_at")[:1]))
    is_assignable = Exists(effect_actions.ASSIGNABLE_MEMBERS.filter(pk=OuterRef("pk")))
    members = members.filter(is_assignable | Q(last_assigned_at__isnull=False))
    names = members.order_by("username").values_list("username", flat=True)
    return [(_MEMBER_PREFIX + name, name) for name in names]


class AssigneeFilter(DynamicSelectFilter):
    """Filters effects by assignee: the viewer, a named member or, if `has_nobody`, none."""

    def __init__(self, *, has_nobody: bool = True) -> None:
        fixed = [("mine", "Mine"), *([("nobody", "Nobody's")] if has_nobody else [])]
        super().__init__(label="Assignee", choices=lambda: fixed + _list_member_choices())

    def filter(self, qs: QuerySet[Any], value: str) -> QuerySet[Any]:
        if not value:
            return qs
        if value == "nobody":
            return qs.filter(assignment__isnull=True)
        if value == "mine":
            return qs.filter(assignment__assignee=self.parent.request.user.pk)
        # A constant, unlike a join on the name, lets the planner use the index's order.
        member = User.objects.filter(username=value.removeprefix(_MEMBER_PREFIX)).first()
        return qs.filter(assignment__assignee=member.pk) if member else qs.none()


def _filter_by_state(rows: QuerySet[Effect], _name: str, state: str) -> QuerySet[Effect]:
    if state != "open":
        return rows.exclude(_IN_QUEUE)
    # In the order of assignment, finding the few open effects would read every settled one.
    return rows.filter(build_id_in_filter(Effect.objects.filter(_IN_QUEUE).values("id")))


def _format_state(effect: Effect) -> str:
    if effect.is_waiting:
        return "To verify"
    return "To follow up" if effect.needs_follow_up else "Settled"


class AssignedFilterSet(ListFilterSet):
    assignee = AssigneeFilter(has_nobody=False)
    state = SelectFilter(
        label="Work", method=_filter_by_state, choices=[("open", "Open"), ("settled", "Settled")]
    )


@register_list_view("queues/assigned/")
class AssignedListView(shared.EffectListView):
    name, title = "assigned", "Assigned work"
    intro = "Who has which effect, also after it is settled. The latest assignment comes first."
    empty_text = "An effect appears here when someone assigns it."
    menu_item = MenuItem("Queues", "Assigned work", "people", 25)
    ordering = ["-assigned_at", "-id"]
    columns = [
        shared.SUBJECT_COLUMN,
        shared.ASSIGNEE_COLUMN,
        Column("Assigned", "assigned_at", lambda row: display.render_time_ago(row.assigned_at)),
        Column("Work", _format_state),
        shared.STATE_COLUMN,
        shared.PARTNER_COLUMN,
        *shared.EXPORT_COLUMNS,
    ]
    filterset_class = AssignedFilterSet
    bulk_actions = [effect_actions.AssignAction, effect_actions.AddNoteAction]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Effect]:
        assigned = Effect.objects.filter(assignment__isnull=False)
        return assigned.annotate(assigned_at=F("assignment__assigned_at"))
