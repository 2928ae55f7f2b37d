"""The page of declared actions, and the admin actions that pause and resume dispatch."""

from dataclasses import dataclass

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from broker.core import db
from broker.core.models import AuditEntry
from broker.portal import display, hooks, timelines
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_global_action,
)
from broker.portal.roles import ADMINISTRATOR, ALL_ROLES, READER_ROLES, has_role
from broker.portal.site import MenuItem, portal, render_page
from reconciliation import registry
from reconciliation.models import DataLoss, Pause
from reconciliation.models.effects import WAITING_SQL
from reconciliation.recovery.automatic import get_authorities_in_force
from reconciliation.services import controls

# Each count is capped at its action's `max_unknown`.
_COUNT_WAITING_SQL = f"""
    SELECT name, (SELECT count(*) FROM (
        SELECT FROM effect WHERE action = name AND {WAITING_SQL} LIMIT max_unknown) waiting)
    FROM unnest(%s::text[], %s::int[]) AS declared (name, max_unknown)
"""


@dataclass(frozen=True)
class ActionState:
    name: str
    pause: Pause | None
    waiting_count: int = 0
    limit: int | None = None
    """None for an action that is paused but no longer declared."""
    shared_limit: int | None = None
    """At this `waiting_count`, only organizations within their reserved share are accepted."""

    @property
    def description(self) -> str:
        action = registry.get_catalog().actions.get(self.name)
        return action.spec.description if action else ""

    @property
    def is_full(self) -> bool:
        return self.limit is not None and self.waiting_count >= self.limit

    @property
    def is_restricted(self) -> bool:
        return self.shared_limit is not None and self.waiting_count >= self.shared_limit

    @property
    def has_automatic_recovery(self) -> bool:
        return controls.has_declared_authority(registry.get_catalog(), self.name)


def get_action_states() -> tuple[Pause | None, list[ActionState]]:
    """Return the global pause, if any, and the state of each declared or paused action."""
    pauses = {pause.action: pause for pause in Pause.objects.prefetch_related("entry__reason")}
    global_pause = pauses.pop(Pause.EVERYTHING, None)
    declared = registry.get_catalog().actions
    limits = {name: action.spec.max_unknown for name, action in declared.items()}
    shared_limits = {name: action.unknown_shares.shared for name, action in declared.items()}
    waiting = dict(db.execute_sql(_COUNT_WAITING_SQL, [list(limits), list(limits.values())]))
    return global_pause, [
        ActionState(
            name, pauses.get(name), waiting.get(name, 0), limits.get(name), shared_limits.get(name)
        )
        for name in sorted(limits | pauses)
    ]


def _describe_pause(pause: Pause) -> str:
    entry = pause.entry
    return f"By {timelines.format_actor(entry.actor)}: {timelines.get_reason_text(entry)}"


@portal.register_page(
    "actions/",
    name="actions",
    roles=ALL_ROLES,
    menu_item=MenuItem("Operations", "Actions", "play", 10),
)
def actions_view(request: HttpRequest) -> HttpResponse:
    global_pause, states = get_action_states()
    in_force = get_authorities_in_force()
    return render_page(
        request,
        "effects/actions.html",
        title="Actions",
        intro="The changes that partners may propose. They are declared in the actions file.",
        global_pause=global_pause and _describe_pause(global_pause),
        rows=[(s, s.pause and _describe_pause(s.pause), in_force.get(s.name)) for s in states],
        can_change=has_role(request, ADMINISTRATOR),
        can_read=has_role(request, READER_ROLES),
    )


@hooks.home_tiles.register(order=30)
def get_paused_actions_tile(request: HttpRequest) -> hooks.Tile:
    global_pause, states = get_action_states()
    names = [state.name for state in states if state.pause or state.is_restricted]
    count, detail = ("All", "And disposal too") if global_pause else (len(names), ", ".join(names))
    return hooks.Tile(
        "Paused actions", count, display.get_page_url("actions"), detail, "bad", "pause"
    )


class PauseForm(ReasonForm):
    action = forms.CharField(widget=forms.HiddenInput, required=False)


class BasePauseAction(AdminAction[None]):
    """Applies to the action in the URL's `action` parameter, or globally if there is none."""

    roles, form_class, return_url_name = ADMINISTRATOR, PauseForm, "actions"

    def get_defaults(self) -> FormData:
        return {"action": self.request.GET.get("action", "")}

    def get_subtitle(self) -> str:
        return self.request.GET.get("action") or "Every action, and disposal"

    def get_audit_trail(self, record: None, data: FormData) -> QuerySet[AuditEntry]:
        return timelines.get_audit_entries(data["action"] or Pause.EVERYTHING)


@register_global_action
class PauseAction(BasePauseAction):
    name, label, style = "pause", "Pause", "danger"
    explanation = (
        "New proposals get 503 action-paused, and nothing is recorded, so partners can resend "
        "them later. Attempts in flight finish, and verifying goes on."
    )
    audit_actions = {"action.pause": "paused it"}
    no_change_text = "It is already paused."

    def perform(self, record: None, data: FormData) -> ActionResult:
        controls.pause_actions(_get_action_names(data), actor=self.actor, reason=data["reason"])
        return "Paused."


@register_global_action
class ResumeAction(BasePauseAction):
    name, label = "resume", "Resume"
    explanation = (
        "New proposals are sent again. Nothing that was refused meanwhile is sent. Resuming "
        "everything leaves an action's own pause in place, and after a restore it also lets API "
        "clients and webhooks work again."
    )
    audit_actions = {"action.resume": "resumed it"}
    # Pausing has no version: an urgent pause must never be refused.
    conflicts_with = PauseAction.audit_actions
    no_change_text = "It is not paused."

    def get_version(self, record: None) -> str:
        """Include the data loss count: a new loss makes the form stale even if already paused."""
        return f"{super().get_version(record)}.{DataLoss.objects.count()}"

    def perform(self, record: None, data: FormData) -> ActionResult:
        controls.resume_actions(_get_action_names(data), actor=self.actor, reason=data["reason"])
        return "Resumed."


def _get_action_names(data: FormData) -> list[str]:
    return [data["action"]] if data["action"] else []
