"""The page that lists what to review after a restore or failover."""

from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import QuerySet, prefetch_related_objects
from django.http import HttpRequest, HttpResponse

from broker.core import db
from broker.core.models import ApiClient, Organization
from broker.core.suspension import is_suspended
from broker.portal import display, timelines
from broker.portal.roles import ADMINISTRATOR, ALL_ROLES, COMPLIANCE, READER_ROLES, Roles, has_role
from broker.portal.site import portal, render_page
from broker.retention.models import Disposal, Erasure, LegalHold
from broker.webhooks.models import Webhook
from outcomes.models import Redaction
from reconciliation import registry
from reconciliation.admin.data_loss import REVIEW_URL_NAME
from reconciliation.models import DataLoss, Effect, Pause, StandingAuthority
from reconciliation.services import data_loss


class _ReviewItem(NamedTuple):
    """A row that counts `queryset`, and links `roles` to `url` (default: the model's list)."""

    label: str
    advice: str
    queryset: QuerySet[Any]
    roles: Roles
    url: str = ""


def _list_review_items() -> list[_ReviewItem]:
    return [
        _ReviewItem(
            "Active organizations",
            "Offboard again any that were offboarded.",
            Organization.objects.filter(offboarded_at=None),
            ADMINISTRATOR,
        ),
        _ReviewItem(
            "Active API clients",
            "Revoke again any that were revoked. One that was added must be added again.",
            ApiClient.objects.filter(revoked_at=None),
            ADMINISTRATOR,
        ),
        _ReviewItem(
            "Webhooks",
            "Remove or suspend again any that were deleted or suspended.",
            Webhook.objects.all(),
            ADMINISTRATOR,
        ),
        _ReviewItem(
            "Active staff",
            "Deactivate again anyone who left, and repeat changes of role or password.",
            User.objects.filter(is_active=True, is_staff=True),
            ADMINISTRATOR,
        ),
        _ReviewItem(
            "Actions with their own pause",
            "These stay paused. Pause again any other that was paused.",
            Pause.objects.exclude(action=Pause.EVERYTHING),
            ALL_ROLES,
            display.get_page_url("actions"),
        ),
        _ReviewItem(
            "Standing authorities in force",
            "End again any that were ended.",
            StandingAuthority.objects.in_force(),
            ALL_ROLES,
        ),
        _ReviewItem(
            "Legal holds in force",
            "Place again any that are missing, before disposal goes on.",
            LegalHold.objects.filter(lifted_at=None),
            COMPLIANCE,
        ),
        _ReviewItem(
            "Approved disposals not yet finished",
            "These go on after resuming. One that is missing must be proposed again.",
            Disposal.objects.filter(approved_at__isnull=False, finished_at=None),
            COMPLIANCE,
        ),
        _ReviewItem(
            "Erasures carried out",
            "If one is missing, its details are back: erase them again right after resuming.",
            Erasure.objects.filter(approved_at__isnull=False),
            COMPLIANCE,
        ),
        _ReviewItem(
            "Redactions approved",
            "If one is missing, its text shows again: redact it before resuming.",
            Redaction.objects.filter(status=Redaction.Status.APPROVED),
            COMPLIANCE,
        ),
        _ReviewItem(
            "UNKNOWN effects",
            "Some may have been settled already. Verify them again.",
            Effect.objects.waiting(),
            READER_ROLES,
            display.get_page_url("unknown"),
        ),
    ]


def _render_label(request: HttpRequest, item: _ReviewItem) -> str:
    if not has_role(request, item.roles):
        return display.render_with_subtitle(item.label, f"For the {' or '.join(item.roles)} role")
    return display.render_link(item.url or display.get_list_url(item.queryset.model), item.label)


def _build_checks_context(losses: list[DataLoss]) -> dict[str, object]:
    """Return the template context for the pre-dispatch checks of the active `losses`."""
    prefetch_related_objects(losses, "entry__reason")
    now, actions = db.get_database_time(), registry.get_catalog().actions
    wait_ends = {name: data_loss.get_wait_end(actions[name], losses) for name in sorted(actions)}
    check_ends = [loss.checks_end_at for loss in losses if loss.checks_end_at]
    return {
        "causes": [(loss.detected_at, timelines.get_reason_text(loss.entry)) for loss in losses],
        "checks_end_at": max(check_ends) if len(check_ends) == len(losses) else None,
        "waits": [(name, end) for name, end in wait_ends.items() if end > now],
    }


@portal.register_page("data-loss/", name=REVIEW_URL_NAME, roles=ALL_ROLES)
def review_view(request: HttpRequest) -> HttpResponse:
    losses, suspended = data_loss.get_active_losses(), is_suspended()
    items = _list_review_items() if losses or suspended else []
    return render_page(
        request,
        "portal/data_loss.html",
        title="After a restore or failover",
        intro="The broker knows nothing of what was done in the time that was lost.",
        items=[
            (_render_label(request, item), display.count_with_limit(item.queryset), item.advice)
            for item in items
        ],
        is_paused=Pause.objects.filter(action=Pause.EVERYTHING).exists(),
        can_change=has_role(request, ADMINISTRATOR),
        checks=_build_checks_context(losses) if losses else None,
    )
