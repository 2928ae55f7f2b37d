"""Configuration pages for organizations and their API clients.

`RevokeClientAction` is in `webhooks.admin`.
"""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django_filters import CharFilter

from broker.core.actors import DEFAULT_SCOPES, SCOPES
from broker.core.models import ApiClient, Organization
from broker.core.models.partners import MAX_LABEL_LENGTH
from broker.core.services import partners
from broker.core.services.tokens import build_last_use
from broker.portal import display, hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    register_global_action,
    register_object_action,
)
from broker.portal.fields import OrganizationField
from broker.portal.filters import (
    ListFilterSet,
)
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel
from broker.portal.pickers import PickerInput
from broker.portal.roles import ADMINISTRATOR
from broker.portal.site import MenuItem


class NameForm(forms.Form):
    name = forms.CharField(max_length=200)


class OrganizationForm(NameForm):
    id = forms.CharField(
        max_length=64, help_text="Such as acme. Partners' programs use it, and it never changes."
    )


class LabelForm(forms.Form):
    label = forms.CharField(
        max_length=MAX_LABEL_LENGTH,
        required=False,
        help_text="What uses it, such as Warehouse scanner. Only staff see it.",
    )


class ClientForm(LabelForm):
    scopes = forms.MultipleChoiceField(
        choices=[(scope, f"{meaning} ({scope})") for scope, meaning in SCOPES.items()],
        initial=DEFAULT_SCOPES,
        widget=forms.CheckboxSelectMultiple,
    )


class GlobalClientForm(ClientForm):
    organization = OrganizationField(
        widget=PickerInput("member"), help_text="Search by name or id."
    )
    field_order = ["organization"]


@register_global_action
class AddOrganizationAction(AdminAction[None]):
    name, label, roles = "add-organization", "Add an organization", ADMINISTRATOR
    form_class, style, icon = OrganizationForm, "primary", "plus"
    return_url_name = "core_organization_changelist"

    def perform(self, record: None, data: FormData) -> ActionResult:
        organization = partners.add_organization(data["id"], name=data["name"], by=self.actor)
        return self.redirect_to_object(
            organization, "Added. Its programs need an API client to call the broker."
        )


@register_object_action(Organization)
class RenameOrganizationAction(AdminAction[Organization]):
    name, label, roles = "rename", "Change name", ADMINISTRATOR
    form_class, icon = NameForm, "edit"
    audit_actions = {"organization.renamed": "changed its name"}
    no_change_text = "It has this name already."

    def get_initial(self, record: Organization) -> FormData:
        return {"name": record.name}

    def perform(self, record: Organization, data: FormData) -> ActionResult:
        partners.rename_organization(record, data["name"], by=self.actor)
        return "Saved."


@register_object_action(Organization)
class AddClientAction(AdminAction[Organization]):
    name, label, roles = "add-client", "Add an API client", ADMINISTRATOR
    form_class, style, icon = ClientForm, "primary", "plus"

    def is_available(self, record: Organization) -> bool:
        return record.offboarded_at is None

    def perform(self, record: Organization, data: FormData) -> ActionResult:
        client, secret = partners.add_client(
            record, scopes=data["scopes"], label=data["label"], by=self.actor
        )
        credentials = {"Client id": str(client), "Secret": secret}
        return self.render_secrets(f"New API client for {record}", credentials, client)


@register_global_action
class GlobalAddClientAction(AdminAction[None]):
    name, label, roles = AddClientAction.name, AddClientAction.label, ADMINISTRATOR
    form_class, style, icon = GlobalClientForm, "primary", "plus"
    return_url_name = "core_apiclient_changelist"

    def perform(self, record: None, data: FormData) -> ActionResult:
        organization = Organization.objects.get(id=data["organization"])
        return AddClientAction(self.request).perform(organization, data)


@register_object_action(ApiClient)
class ChangeLabelAction(AdminAction[ApiClient]):
    name, label, roles = "relabel", "Change label", ADMINISTRATOR
    form_class, icon = LabelForm, "edit"
    audit_actions = {"client.relabelled": "changed its label"}
    no_change_text = "It has this label already."

    def get_initial(self, record: ApiClient) -> FormData:
        return {"label": record.label}

    def perform(self, record: ApiClient, data: FormData) -> ActionResult:
        partners.change_client_label(record, data["label"], by=self.actor)
        return "Saved."


def render_state(ended_at: datetime | None, ended_text: str) -> str:
    """Render "Active", or `ended_text` with the time `ended_at`."""
    if ended_at is None:
        return display.render_badge("Active", "good")
    return display.render_with_subtitle(
        display.render_badge(ended_text, "bad"), display.render_timestamp(ended_at)
    )


class OrganizationFilterSet(ListFilterSet):
    id = CharFilter(lookup_expr="icontains", label="Id")
    name = CharFilter(lookup_expr="icontains", label="Name")


@admin.register(Organization)
class OrganizationAdmin(ReadOnlyModelAdmin[Organization]):
    title = "Organizations"
    intro = "The partners whose programs call the broker."
    empty_text = (
        "Add an organization, give it an API client, then join it to others in a relationship."
    )
    roles = ADMINISTRATOR
    menu_item = MenuItem("Set-up", "Organizations", "building", 10)
    ordering = ["pk"]
    global_actions = [AddOrganizationAction]
    columns = [
        Column("Id", "id"),
        Column("Name", "name"),
        Column("Added", "created_at"),
        Column(
            "State",
            lambda organization: "offboarded" if organization.offboarded_at else "active",
            lambda organization: render_state(organization.offboarded_at, "Offboarded"),
        ),
    ]
    filterset_class = OrganizationFilterSet

    def get_object_title(self, record: Organization) -> str:
        return record.name


def render_last_use(client: Any) -> str:
    """Render the annotation `last_used_at` of `client`."""
    return (
        display.render_time_ago(client.last_used_at) if client.last_used_at else "No use recorded"
    )


def render_client_name(client: ApiClient) -> str:
    client_id = display.render_code(client)
    return display.render_with_subtitle(client.label, client_id) if client.label else client_id


class ApiClientFilterSet(ListFilterSet):
    organization = CharFilter(
        "organization__id",
        lookup_expr="iexact",
        label="Organization",
        widget=PickerInput("organization"),
    )
    label = CharFilter(lookup_expr="icontains", label="Label")


@admin.register(ApiClient)
class ApiClientAdmin(ReadOnlyModelAdmin[ApiClient]):
    title = "API clients"
    intro = (
        "The credentials with which partners' programs get their tokens. “Last used” is when one "
        "last got a token, which it may go on using for an hour."
    )
    empty_text = "Each API client appears here. Its secret is shown once, when it is added."
    roles = ADMINISTRATOR
    menu_item = MenuItem("Set-up", "API clients", "key", 30)
    global_actions = [GlobalAddClientAction]
    columns = [
        Column("Client id", str, render_client_name),
        Column("Organization", "organization_id"),
        Column("Scopes", "scopes"),
        Column("Added", "created_at"),
        Column(
            "State",
            lambda client: "revoked" if client.revoked_at else "active",
            lambda client: render_state(client.revoked_at, "Revoked"),
        ),
        Column("Last used", "last_used_at", render_last_use),
        Column("Label", "label", on_page=False),
    ]
    detail_fields = [columns[-1], Column("Client id", str, display.render_code), *columns[1:-1]]
    filterset_class = ApiClientFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[ApiClient]:
        return ApiClient.objects.select_related("application").annotate(
            last_used_at=build_last_use()
        )

    def get_object_title(self, record: ApiClient) -> str:
        return f"{record.label or 'API client'} of {record.organization_id}"


@hooks.object_panels[Organization].register(roles=ADMINISTRATOR)
def get_clients_panel(request: HttpRequest, organization: Organization) -> hooks.Panel:
    return build_related_panel(
        request, ApiClient, hidden_columns=["Organization"], organization=organization.id
    )
