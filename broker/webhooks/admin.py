"""Portal pages and actions for webhooks, and the client revocation that suspends them."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponseRedirect
from django.utils.html import format_html
from django_filters import CharFilter

from broker.core.models import ApiClient
from broker.core.services import partners
from broker.portal import display
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_object_action,
)
from broker.portal.fields import LocalDateTimeField
from broker.portal.filters import (
    ListFilterSet,
    SelectFilter,
)
from broker.portal.hooks import Banner, Panel, Tile, Tone, home_tiles, object_banners, object_panels
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel, get_model_admin
from broker.portal.pickers import PickerInput
from broker.portal.roles import ADMINISTRATOR, get_actor
from broker.portal.site import MenuItem
from broker.webhooks import access, services, url_validation
from broker.webhooks.health import MAX_COUNTED, Status, annotate_health
from broker.webhooks.models import Webhook

if TYPE_CHECKING:
    from broker.webhooks.health import WebhookWithHealth

STATUS_TONES: dict[Status, Tone] = {
    "healthy": "good",
    "delayed": "warning",
    "failing": "warning",
    "disabled": "bad",
}


def get_host(webhook: Webhook) -> str:
    """Return the URL's host and port. Its path or query often contains a partner's token."""
    return url_validation.parse_url(webhook.url).authority


def describe_webhook(webhook: Webhook) -> str:
    """Return one line of HTML that distinguishes `webhook` from its organization's others."""
    registered_at = display.render_timestamp(webhook.created_at)
    return format_html("<span>{}, registered {}</span>", get_host(webhook), registered_at)


def get_status_name(webhook: WebhookWithHealth) -> str:
    return "suspended" if webhook.suspended_at else webhook.status


def format_status(webhook: WebhookWithHealth) -> str:
    return display.render_badge(get_status_name(webhook).capitalize(), STATUS_TONES[webhook.status])


def format_lag(webhook: WebhookWithHealth) -> str:
    seconds = webhook.lag_seconds
    return display.format_duration(timedelta(seconds=seconds)) if seconds >= 1 else "Up to date"


def format_retry_count(count: int) -> str:
    return f"{count:,}{'+' if count == MAX_COUNTED else ''}"


def format_registering_client(webhook: Webhook) -> str:
    if not (client := webhook.registered_by):
        return ""
    link = display.render_link(display.get_detail_url(ApiClient, client.pk), client.describe())
    return display.render_with_subtitle(link, "Revoked") if client.revoked_at else link


def format_last_failure(webhook: Webhook) -> str:
    failed_at = webhook.last_failure_at
    return (
        display.render_with_subtitle(webhook.last_failure, display.render_timestamp(failed_at))
        if failed_at
        else ""
    )


def filter_by_status(
    rows: QuerySet[WebhookWithHealth], _name: str, state: str
) -> QuerySet[WebhookWithHealth]:
    conditions = {
        "unwell": ~Q(status="healthy"),
        "suspended": Q(suspended_at__isnull=False),
        "client-revoked": Q(registered_by__revoked_at__isnull=False),
    }
    return rows.filter(conditions.get(state, Q(status=state)))


class WebhookFilterSet(ListFilterSet):
    status = SelectFilter(
        label="Status",
        method=filter_by_status,
        choices=[
            ("unwell", "Not healthy"),
            *((name, name.capitalize()) for name in [*STATUS_TONES, "suspended"]),
            ("client-revoked", "Registered by a revoked client"),
        ],
    )
    partner = CharFilter(
        "organization__id",
        lookup_expr="iexact",
        label="Partner",
        widget=PickerInput("organization"),
    )
    client = CharFilter("registered_by__application__client_id", label="Client id")


@admin.register(Webhook)
class WebhookAdmin(ReadOnlyModelAdmin[Webhook]):
    title = "Webhooks"
    intro = "Where partners have their events sent. Whatever happens here, the feed keeps them all."
    empty_text = "A webhook appears here when a partner registers one with POST /webhooks."
    roles = ADMINISTRATOR
    menu_item = MenuItem("Operations", "Webhooks", "send", 60)
    columns = [
        Column("Endpoint", get_host),
        Column("Partner", "organization_id"),
        Column("Status", get_status_name, format_status),
        Column("Lag", format_lag),
        Column("Retrying", "retrying", lambda webhook: format_retry_count(webhook.retrying)),
        Column("Parked", "parked", lambda webhook: format_retry_count(webhook.parked)),
        Column("Last delivery", "last_success_at"),
        Column("Last failure", "last_failure", format_last_failure),
    ]
    detail_fields = [
        *columns,
        Column("Registered by", format_registering_client),
        Column("Event types", lambda webhook: webhook.types or "All"),
        Column("Registered", "created_at"),
        Column("Id", "id", lambda webhook: display.render_code(webhook.id)),
    ]
    filterset_class = WebhookFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[Webhook]:
        return annotate_health().select_related("registered_by__application")

    def get_object_title(self, record: Webhook) -> str:
        return f"Webhook to {get_host(record)}"


@object_banners[Webhook].register()
def get_status_banner(request: HttpRequest, webhook: WebhookWithHealth) -> Banner | None:
    if not webhook.has_authorized_client:
        text = "Nothing is sent while this partner has no active API client that may read events."
        return Banner(text, "bad")
    if webhook.suspended_at:
        return Banner(
            "Nothing is sent: an administrator suspended this webhook, or revoked its client. "
            "Resume it if the partner confirms that the endpoint is theirs. No event is lost.",
            "bad",
        )
    if webhook.disabled_at:
        return Banner(
            "Nothing is sent: the endpoint answered 410, or took nothing for three days. Every "
            "waiting event is sent once it is resumed here, or the partner asks for a replay.",
            "bad",
        )
    if webhook.parked:
        return Banner(
            "Events that the endpoint refused for three days are parked. They are sent once it is "
            "resumed here, or the partner asks for a replay.",
            "warning",
        )
    return None


class RevokeForm(ReasonForm):
    """Lists the webhooks that depend on `initial["client"]`, if there are any."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        client = self.initial.get("client")
        if client and (webhooks := access.select_dependent_webhooks(client)):
            self.fields["keep_webhooks"] = forms.MultipleChoiceField(
                label="These webhooks will be suspended. Tick any that should keep running.",
                help_text="Keep only an endpoint that you know to be the partner's. A suspended "
                "webhook loses no event, and you can resume it under Webhooks.",
                choices=[(str(webhook.id), describe_webhook(webhook)) for webhook in webhooks],
                widget=forms.CheckboxSelectMultiple,
                required=False,
            )
            self.order_fields(["keep_webhooks"])


@register_object_action(ApiClient)
class RevokeClientAction(AdminAction[ApiClient]):
    name, label, roles, style = "revoke", "Revoke", ADMINISTRATOR, "danger"
    form_class = RevokeForm
    audit_actions = {"client.revoked": "revoked it"}
    explanation = (
        "Its secret and its tokens stop working within a second, for good. To change a secret "
        "with no break, add another client first."
    )

    def is_available(self, record: ApiClient) -> bool:
        return record.revoked_at is None

    def get_initial(self, record: ApiClient) -> FormData:
        return {"client": record}

    def get_panels(self, record: ApiClient) -> list[Panel]:
        fields = get_model_admin(ApiClient).detail_fields
        facts = [(field.label, field.render_cell(record)) for field in fields]
        return [Panel("The client to revoke", "portal/parts/facts.html", {"facts": facts})]

    def perform(self, record: ApiClient, data: FormData) -> ActionResult:
        kept_ids = data.get("keep_webhooks", ())
        if suspended_count := partners.revoke_client(
            record, by=self.actor, reason=data["reason"], keep_webhook_ids=kept_ids
        ):
            return f"Revoked. {display.format_count(suspended_count, 'webhook')} suspended."
        return "Revoked."


@object_panels[ApiClient].register(roles=ADMINISTRATOR)
def get_client_webhooks_panel(request: HttpRequest, client: ApiClient) -> Panel:
    title = "Webhooks that it registered"
    return build_related_panel(
        request, Webhook, title=title, hidden_columns=["Partner"], client=str(client)
    )


@register_object_action(Webhook)
class ResumeWebhookAction(AdminAction["WebhookWithHealth"]):
    name = "resume"
    label = "Resume now"
    explanation = (
        "Sends every waiting and parked event at once. If the endpoint still fails, each is tried "
        "for three more days."
    )
    roles = ADMINISTRATOR
    style, icon = "primary", "play"
    audit_actions = {"webhook.resumed": "resumed it"}
    no_change_text = "This webhook is running, and has no event waiting for a retry."

    def is_available(self, record: WebhookWithHealth) -> bool:
        return record.has_authorized_client and record.status in {"failing", "disabled"}

    def perform(self, record: WebhookWithHealth, data: FormData) -> ActionResult:
        services.resume_webhook(record, by=get_actor(self.request), reason=data["reason"])
        return "Delivery resumes now."


class ReplayForm(ReasonForm):
    since = LocalDateTimeField(label="From", help_text="In your time zone.")
    field_order = ["since"]


@register_object_action(Webhook)
class ReplayEventsAction(AdminAction["WebhookWithHealth"]):
    name = "replay"
    label = "Send again"
    explanation = (
        "Sends every event since this time, including those that were delivered, and every "
        "waiting or parked event. The partner's program can tell a repeat by its id."
    )
    roles = ADMINISTRATOR
    form_class, icon = ReplayForm, "send"
    audit_actions = {"webhook.replayed": "had its events sent again"}

    def is_available(self, record: WebhookWithHealth) -> bool:
        return record.has_authorized_client and not record.suspended_at

    def perform(self, record: WebhookWithHealth, data: FormData) -> ActionResult:
        services.replay_since(record, since=data["since"], by=self.actor, reason=data["reason"])
        return "The events since that time are being sent again."


@register_object_action(Webhook)
class SuspendWebhookAction(AdminAction[Webhook]):
    name = "suspend"
    label = "Suspend"
    explanation = "Nothing is sent until an administrator resumes it. No event is lost."
    roles = ADMINISTRATOR
    icon = "pause"
    audit_actions = {"webhook.suspended": "suspended it"}
    no_change_text = "This webhook is already suspended."

    def is_available(self, record: Webhook) -> bool:
        return not record.suspended_at

    def perform(self, record: Webhook, data: FormData) -> ActionResult:
        access.suspend_webhook(record, by=self.actor, reason=data["reason"])
        return "Suspended."


@register_object_action(Webhook)
class DeleteWebhookAction(AdminAction[Webhook]):
    name = "remove"
    label = "Remove"
    explanation = "Nothing more is sent to this endpoint. The partner can still read the feed."
    roles = ADMINISTRATOR
    style, icon = "danger", "trash"
    audit_actions = {"webhook.removed": "removed it"}

    def perform(self, record: Webhook, data: FormData) -> ActionResult:
        services.delete_webhook(record, by=get_actor(self.request), reason=data["reason"])
        return HttpResponseRedirect(display.get_list_url(Webhook))


@home_tiles.register(roles=ADMINISTRATOR, order=70)
def get_failing_webhooks_tile(request: HttpRequest) -> Tile:
    return Tile(
        "Failing webhooks",
        display.count_with_limit(filter_by_status(annotate_health(), "status", "unwell")),
        display.get_list_url(Webhook, status="unwell"),
        "Endpoints that are not taking their events",
        icon="send",
    )
