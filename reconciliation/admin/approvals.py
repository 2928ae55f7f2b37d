"""The approver's queue, and the page on which a proposal is approved or denied."""

from typing import assert_never

import orjson
from django.contrib import admin, messages
from django.db.models import Q, QuerySet, prefetch_related_objects
from django.http import HttpRequest

from broker.portal import display, hooks, timelines
from broker.portal.actions import ActionResult, AdminAction, FormData, register_object_action
from broker.portal.filters import (
    DynamicSelectFilter,
    ListFilterSet,
    OrganizationFilter,
    SelectFilter,
)
from broker.portal.list_views import Column, KeysetListView, register_list_view
from broker.portal.model_admin import ReadOnlyModelAdmin
from broker.portal.roles import APPROVER, READER_ROLES, has_role
from broker.portal.site import MenuItem
from reconciliation import hashes
from reconciliation.admin import columns as shared
from reconciliation.admin import formatting
from reconciliation.dispatch.approved_proposals import approve_proposal
from reconciliation.dispatch.attempt import schedule_attempt_rechecks
from reconciliation.models import Approval, Effect
from reconciliation.rules.enums import ApprovalStatus, Outcome
from reconciliation.services import approvals
from reconciliation.trial.console import escape_unprintable

VIEWER_ROLES = APPROVER + READER_ROLES


def _format_subject(approval: Approval) -> str:
    return formatting.format_subject(approval.effect)


def _render_status(approval: Approval) -> str:
    description = formatting.APPROVAL_DESCRIPTIONS[approval.status]
    return display.render_badge(approval.status.capitalize(), description.tone, description.icon)


class QueueFilterSet(ListFilterSet):
    action = DynamicSelectFilter(label="Action", choices=shared.get_action_choices)
    partner = OrganizationFilter("organization_id", label="Partner")


class ApprovalFilterSet(ListFilterSet):
    status = SelectFilter(
        label="Status", choices=[(status.value, status.capitalize()) for status in ApprovalStatus]
    )


class ApprovalListView(KeysetListView[Approval]):
    roles = VIEWER_ROLES
    columns = [
        Column(
            "Subject",
            _format_subject,
            lambda row: display.render_with_subtitle(_format_subject(row), row.action),
        ),
        Column("Status", "status", _render_status),
        Column("Partner", "organization_id"),
        Column("Proposed", "requested_at"),
        Column("Expires", "expires_at"),
        Column("Action", "action", on_page=False),
        Column("Decided by", "decided_by", on_page=False),
        Column("Id", "effect_id", on_page=False),
    ]

    def prefetch_rows(self, rows: list[Approval]) -> None:
        prefetch_related_objects(rows, shared.prefetch_details("effect__details"))

    def get_row_url(self, row: Approval) -> str:
        return display.get_detail_url(Approval, row.pk)


@register_list_view("queues/approvals/")
class ApprovalQueueView(ApprovalListView):
    """It has no bulk action: each request must be read before it is approved."""

    name, title = "approvals", "Waiting for approval"
    intro = "Each is sent only if someone approves it in time. Oldest first."
    empty_text = "A request appears here when its action needs a person's approval."
    menu_item = MenuItem("Queues", "Waiting for approval", "shield", 25)
    ordering = ["serial"]
    filterset_class = QueueFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return Approval.objects.pending()


@admin.register(Approval)
class ApprovalAdmin(ApprovalListView, ReadOnlyModelAdmin[Approval]):
    title = "Approvals"
    intro = "Every request that needed a person's approval, newest first."
    empty_text = ApprovalQueueView.empty_text
    menu_item = MenuItem("Ledger", "Approvals", "shield", 35)
    change_form_template = "effects/approval.html"
    ordering = ["-serial"]
    filterset_class = ApprovalFilterSet
    has_search_hook = True
    detail_fields = [
        Column("Action", "action"),
        Column(
            "Asked by",
            lambda row: display.render_with_subtitle(
                row.organization_id, f"client {row.effect.client_id}"
            ),
        ),
        Column(
            "On behalf of",
            lambda row: "(erased)" if row.effect.erased_at else row.effect.details.on_behalf_of,
        ),
        Column("Proposed", "requested_at"),
        Column("Expires", "expires_at"),
        Column("Decided by", lambda row: timelines.format_actor(row.decided_by or "")),
        Column("Decided", "decided_at"),
        Column("Their reason", lambda row: row.entry and timelines.get_reason_text(row.entry)),
        Column("Id", lambda row: display.render_code(row.effect_id)),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return Approval.objects.all()

    def get_object_title(self, record: Approval) -> str:
        return _format_subject(record)

    def get_object_context(self, request: HttpRequest, record: Approval) -> dict[str, object]:
        approved_id = record.approved_effect_id
        approved = Effect.objects.filter(id=approved_id).first() if approved_id else None
        linked_id = approved.id if approved else record.effect_id
        return {
            "description": formatting.describe_approval(record),
            "status": _render_status(record),
            "approved_state": approved and formatting.render_state_badge(approved),
            "approved_summary": approved and _summarize_effect(approved),
            "request_panel": build_request_panel(record),
            "effect_url": has_role(request, READER_ROLES)
            and display.get_detail_url(Effect, linked_id),
        }


def _summarize_effect(effect: Effect) -> str:
    parts = formatting.describe_effect(effect).headline, formatting.format_reason(effect)
    return ". ".join(filter(None, parts)) + "."


def build_request_panel(approval: Approval) -> hooks.Panel:
    """Return the input and the stored preview, which is all that approving `approval` can send."""
    effect, context = approval.effect, dict[str, object]()
    if not hasattr(effect, "preview"):
        context["notice"] = "It has been erased."
    elif hashes.compute_preview_digest(effect.preview.document) != approval.preview_digest:
        context["notice"] = "The stored request was edited. Do not approve it: verify the ledger."
    else:
        indented = orjson.dumps(orjson.loads(effect.details.input), option=orjson.OPT_INDENT_2)
        context["input"] = _escape_lines(indented.decode())
        context["message"] = _escape_lines(_format_preview(effect.preview.document))
    if approval.is_pending:
        context["warnings"] = _build_repeat_warnings(effect)
    title = "What would be sent" if approval.is_pending else "What was asked"
    return hooks.Panel(title, "effects/request_preview.html", context)


def _build_repeat_warnings(proposal: Effect) -> list[hooks.Banner]:
    """Warn if `follows` or a release lets `proposal` repeat a change. Its input looks the same."""
    earlier = Effect.objects.filter(subject_id=proposal.subject_id, action=proposal.action)
    texts = []
    if proposal.follows and earlier.filter(id=proposal.follows, turn__isnull=False).exists():
        texts.append(
            f"The partner asks to repeat an earlier request ({proposal.follows}). "
            "If you approve, the change is made again."
        )
    if approvals.filter_released_effects(proposal).exists():
        texts.append(
            "An earlier request of this kind was released, and may have taken effect. "
            "If you approve, the change may be made twice."
        )
    return [hooks.Banner(text) for text in texts]


def _format_preview(document: str) -> str:
    if not (preview := orjson.loads(document)):
        return "Nothing: the other system's records show that it was sent before a restore."
    headers = [f"{name}: {value}" for name, value in preview.get("headers", {}).items()]
    if "python" not in preview:
        first_line = f"{preview['method']} {preview['baseUrl']}{preview['target']}"
        return "\n".join([first_line, *headers, "", preview["body"]]).removesuffix("\n\n")
    lines = [f"The input is passed to {preview['python']}, which builds the request."]
    if preview["precondition"]:
        lines.append(f"It also gets: {orjson.dumps(preview['precondition']).decode()}")
    return "\n".join(filter(None, [*lines, preview.get("baseUrl"), *headers]))


def _escape_lines(text: str) -> str:
    """Make control and bidirectional characters visible, so that none can disguise a value."""
    return "\n".join(map(escape_unprintable, text.split("\n")))


class ApproverAction(AdminAction[Approval]):
    roles = APPROVER
    preempted_by = {"effect.withdraw": "withdrew it"}

    def is_available(self, record: Approval) -> bool:
        return record.is_pending

    def get_reason_target(self, record: Approval) -> tuple[str, object]:
        return "effect", record.effect_id

    def get_panels(self, record: Approval) -> list[hooks.Panel]:
        return [build_request_panel(record)]


@register_object_action(Approval)
class ApproveAction(ApproverAction):
    name, label, style, icon = "approve", "Approve and send", "primary", "send"
    explanation = (
        "The broker runs its checks again, and then sends exactly this request, once. "
        "That cannot be undone."
    )
    audit_actions = {"effect.approve": "approved it"}
    no_change_text = "It was already approved, so nothing was sent again."

    def perform(self, record: Approval, data: FormData) -> ActionResult:
        attempt = approve_proposal(record.effect_id, by=self.actor, **data)
        schedule_attempt_rechecks(attempt)
        if attempt.replayed:
            return ""
        match attempt.outcome:
            case Outcome.COMMITTED:
                return f"Approved. {attempt.claim}"
            case Outcome.NOT_DISPATCHED:
                cause = formatting.REASON_LABELS[attempt.effect["reason"]]
                messages.warning(self.request, f"Approved, but not sent. {cause}.")
            case Outcome.DISPROVED | Outcome.UNKNOWN:
                messages.warning(self.request, f"Approved and sent. {attempt.claim}")
            case _:
                assert_never(attempt.outcome)
        return ""


@register_object_action(Approval)
class DenyAction(ApproverAction):
    name, label, style, icon = "deny", "Deny", "danger", "cross"
    explanation = "This request can then never be approved. The partner may make a new one."
    audit_actions = {"effect.deny": "denied it"}
    no_change_text = "It was already denied."

    def perform(self, record: Approval, data: FormData) -> ActionResult:
        approvals.deny_proposal(record.effect_id, by=self.actor, **data)
        return "Denied."


@hooks.home_tiles.register(roles=VIEWER_ROLES, order=25)
def get_approval_tile(_: HttpRequest) -> hooks.Tile:
    count = display.count_with_limit(Approval.objects.pending())
    url = display.get_page_url(ApprovalQueueView.name)
    return hooks.Tile(ApprovalQueueView.title, count, url, "Sent if approved", "info", "shield")


@hooks.object_banners[Effect].register()
def get_approval_banner(_: HttpRequest, effect: Effect) -> hooks.Banner | None:
    is_related = Q(effect_id=effect.id) | Q(approved_effect_id=effect.id)
    if (approval := Approval.objects.filter(is_related).first()) is None:
        return None
    text = "It needed approval." if approval.effect_id == effect.id else "An approval made it."
    url = display.get_detail_url(Approval, approval.pk)
    return hooks.Banner(text, "info", "Open the approval", url)
