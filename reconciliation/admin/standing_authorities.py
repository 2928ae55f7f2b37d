"""Pages and admin actions for standing authorities, and banners where one is missing."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from broker.core import db
from broker.core.models import AuditEntry
from broker.portal import display, hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_global_action,
    register_object_action,
)
from broker.portal.fields import LocalDateTimeField
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.roles import ADMINISTRATOR, ALL_ROLES, has_role
from broker.portal.site import MenuItem
from broker.portal.timelines import format_actor, get_reason_text
from reconciliation import registry
from reconciliation.admin.columns import get_action_choices
from reconciliation.models import Effect, StandingAuthority
from reconciliation.models.effects import WAITING_SQL
from reconciliation.recovery.automatic import get_authorities_in_force
from reconciliation.services import controls

MAX_BANNERS = 3

_NO_RECOVERY_TEXT = (
    "UNKNOWN effects of {action} have no standing authority. Once their automatic rechecks "
    "stop, as they do at a restart, they wait until a person verifies them."
)
_NO_REVERIFICATION_TEXT = (
    "COMMITTED effects of {action} are not being checked again, because it has no standing "
    "authority. A change that fails later will go unnoticed until it has one."
)
_ACTIONS_WITH_WAITING_EFFECTS_SQL = f"""
    SELECT name FROM unnest(%s::text[]) AS name, LATERAL (
        SELECT FROM effect
        WHERE action = name AND {WAITING_SQL}
        LIMIT 1) waiting
    ORDER BY name
"""


class GrantForm(ReasonForm):
    action = forms.ChoiceField(choices=get_action_choices)
    expires_at = LocalDateTimeField(label="Until", help_text="In your own time zone.")
    field_order = ["action", "expires_at"]


@register_global_action
class GrantAuthorityAction(AdminAction[None]):
    name, label, roles = "grant-authority", "Grant a standing authority", ADMINISTRATOR
    form_class, style, icon = GrantForm, "primary", "plus"
    return_url_name = "reconciliation_standingauthority_changelist"
    explanation = (
        "Until it expires, the background jobs verify this action's UNKNOWN effects by "
        "themselves, less often as each one ages, and make any scheduled checks of its COMMITTED "
        "effects. They only read. It replaces any standing authority that the action has now."
    )
    conflicts_with = {
        "standing-authority.grant": "granted a standing authority",
        "standing-authority.end": "ended a standing authority",
    }

    def get_audit_trail(self, record: None, data: FormData) -> QuerySet[AuditEntry]:
        return AuditEntry.objects.filter(action__in=self.conflicts_with)

    def get_defaults(self) -> FormData:
        until = (timezone.now() + timedelta(days=30)).replace(second=0, microsecond=0)
        return {"action": self.request.GET.get("action"), "expires_at": until}

    def perform(self, record: None, data: FormData) -> ActionResult:
        return self.redirect_to_object(
            controls.grant_standing_authority(**data, actor=self.actor), "Granted."
        )


@register_object_action(StandingAuthority)
class EndAuthorityAction(AdminAction[StandingAuthority]):
    name, label, roles, style = "end", "End now", ADMINISTRATOR, "danger"
    audit_actions = {"standing-authority.end": "ended or replaced it"}

    def is_available(self, record: StandingAuthority) -> bool:
        return _get_state(record) == "In force" and not record.is_declared

    def perform(self, record: StandingAuthority, data: FormData) -> ActionResult:
        controls.end_standing_authority(record.id, actor=self.actor, **data)
        return "Ended."


def _get_end(authority: StandingAuthority) -> datetime | None:
    return min(filter(None, [authority.ended_at, authority.expires_at]), default=None)


def _get_state(authority: StandingAuthority) -> str:
    end = _get_end(authority)
    if end and end == authority.expires_at and end <= timezone.now():
        return "Expired"
    return "Ended" if authority.ended_at else "In force"


def _render_state(authority: StandingAuthority) -> str:
    state = _get_state(authority)
    return display.render_badge(state, "good" if state == "In force" else "neutral")


def _get_grantor(authority: StandingAuthority) -> str:
    return "The actions file" if authority.is_declared else format_actor(authority.granted_by)


@admin.register(StandingAuthority)
class StandingAuthorityAdmin(ReadOnlyModelAdmin[StandingAuthority]):
    title = "Standing authorities"
    intro = (
        "Permission for the jobs to verify one action's UNKNOWN effects, and to check its "
        "COMMITTED ones again, from an administrator or from the actions file."
    )
    empty_text = "With none, an UNKNOWN effect waits for a person once its server has restarted."
    roles = ALL_ROLES
    menu_item = MenuItem("Operations", "Standing authorities", "clock", 20)
    global_actions = [GrantAuthorityAction]
    columns = [
        Column("Action", "action"),
        Column("State", _get_state, _render_state),
        Column("Until", _get_end, is_time=True),
        Column("Granted by", _get_grantor),
        Column("Granted", "granted_at"),
        Column("Why", lambda row: get_reason_text(row.entry)),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[StandingAuthority]:
        return StandingAuthority.objects.prefetch_related("entry__reason")

    def get_object_title(self, record: StandingAuthority) -> str:
        return f"Standing authority for {record.action}"


@hooks.home_banners.register()
def get_missing_authority_banners(request: HttpRequest) -> list[hooks.Banner]:
    """Return up to `MAX_BANNERS`, for actions with waiting effects and no standing authority."""
    uncovered = _select_actions_without_authority(registry.get_catalog().actions)
    rows = db.execute_sql(_ACTIONS_WITH_WAITING_EFFECTS_SQL, [uncovered])[:MAX_BANNERS]
    return [_build_banner(request, action, _NO_RECOVERY_TEXT) for (action,) in rows]


@hooks.home_banners.register()
def get_missing_reverification_banners(request: HttpRequest) -> list[hooks.Banner]:
    """Return up to `MAX_BANNERS`, for actions with `reverify` and no standing authority."""
    if not (actions := [name for name in registry.get_catalog().actions if _has_reverify(name)]):
        return []
    uncovered = _select_actions_without_authority(actions)[:MAX_BANNERS]
    return [_build_banner(request, action, _NO_REVERIFICATION_TEXT) for action in uncovered]


@hooks.object_banners[Effect].register()
def get_effect_authority_banner(request: HttpRequest, effect: Effect) -> hooks.Banner | None:
    is_recoverable = effect.is_waiting and not effect.erased_at
    needs_authority = is_recoverable or is_reverification_pending(effect)
    if needs_authority and _select_actions_without_authority([effect.action]):
        text = _NO_RECOVERY_TEXT if is_recoverable else _NO_REVERIFICATION_TEXT
        return _build_banner(request, effect.action, text)
    return None


def is_reverification_pending(effect: Effect) -> bool:
    """Return whether `effect` will be read again, given a standing authority."""
    is_readable = _has_reverify(effect.action) and not effect.erased_at
    return is_readable and hasattr(effect, "reverification")


def _has_reverify(action_name: str) -> bool:
    action = registry.get_catalog().actions.get(action_name)
    return bool(action and action.spec.reverify)


def _select_actions_without_authority(actions: Iterable[str]) -> list[str]:
    catalog, in_force = registry.get_catalog(), get_authorities_in_force()
    return [
        action
        for action in actions
        if action in catalog.actions
        and action not in in_force
        and not controls.has_declared_authority(catalog, action)
    ]


def _build_banner(request: HttpRequest, action: str, template: str) -> hooks.Banner:
    text = template.format(action=action)
    if has_role(request, ADMINISTRATOR):
        url = display.get_page_url("do-grant-authority", action=action)
        return hooks.Banner(text, "info", "Grant one", url)
    return hooks.Banner(f"{text} An administrator can grant one.", "info")
