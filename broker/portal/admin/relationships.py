"""Configuration pages for partner relationships."""

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django_filters import CharFilter

from broker.core.models import Completion, Disclosure, Organization, PartnerRelationship
from broker.core.models.partners import validate_allowed_keys
from broker.core.services import partners
from broker.portal import hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_global_action,
    register_object_action,
)
from broker.portal.fields import MembersField
from broker.portal.filters import (
    ListFilterSet,
)
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel
from broker.portal.period_forms import ZeroPeriodConfirmationForm
from broker.portal.pickers import PickerInput
from broker.portal.roles import ADMINISTRATOR
from broker.portal.site import MenuItem


class TermsForm(forms.Form):
    organizations = MembersField(
        max_length=20_000, help_text="Pick each member. Untick one to remove it."
    )
    completion = forms.ChoiceField(
        choices=Completion.choices, initial=Completion.HEAD, widget=forms.RadioSelect
    )
    disclose = forms.MultipleChoiceField(
        label="Records may hold",
        choices=[(kind.value, kind.label.capitalize()) for kind in Disclosure],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="A record that holds any of the others is refused.",
    )
    allowed_keys = forms.CharField(
        label="Allowed fields",
        max_length=20_000,
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text=(
            "Fields that records may hold even so, such as signedBy or codAmount, "
            "with commas or spaces between them."
        ),
    )

    def clean_allowed_keys(self) -> list[str]:
        keys: list[str] = self.cleaned_data["allowed_keys"].replace(",", " ").split()
        validate_allowed_keys(keys)
        return keys


class NewRelationshipForm(ZeroPeriodConfirmationForm, TermsForm):
    id = forms.CharField(max_length=64, help_text="Such as haulage-north. It never changes.")
    retention = forms.CharField(
        max_length=64,
        required=False,
        widget=PickerInput("policy"),
        help_text="Pick a policy, or type a period such as P7Y. With none, all is kept.",
    )
    field_order = ["id"]
    period_field = "retention"


class ChangeRelationshipForm(ReasonForm, TermsForm):
    pass


def get_member_ids(relationship: PartnerRelationship) -> list[str]:
    return sorted(organization.id for organization in relationship.organizations.all())


@register_global_action
class AddRelationshipAction(AdminAction[None]):
    name, label, roles = "add-relationship", "Add a relationship", ADMINISTRATOR
    form_class, style, icon = NewRelationshipForm, "primary", "plus"
    return_url_name = "core_partnerrelationship_changelist"

    def perform(self, record: None, data: FormData) -> ActionResult:
        relationship = partners.add_relationship(
            data.pop("id"), organization_ids=data.pop("organizations"), **data, by=self.actor
        )
        return self.redirect_to_object(
            relationship, "Added. Its members can now create references in it."
        )


@register_object_action(PartnerRelationship)
class ChangeRelationshipAction(AdminAction[PartnerRelationship]):
    name, label, roles = "change", "Change terms", ADMINISTRATOR
    form_class, icon = ChangeRelationshipForm, "edit"
    audit_actions = {"relationship.changed": "changed its terms"}
    explanation = (
        "Members and completion apply to new references: an existing one keeps those that it "
        "was created with. What records may hold applies to every record from now on."
    )

    def get_initial(self, record: PartnerRelationship) -> FormData:
        return {
            "organizations": ", ".join(get_member_ids(record)),
            "completion": record.completion,
            "disclose": record.disclose,
            "allowed_keys": ", ".join(record.allowed_keys),
        }

    def perform(self, record: PartnerRelationship, data: FormData) -> ActionResult:
        partners.change_relationship(
            record.id, organization_ids=data.pop("organizations"), **data, by=self.actor
        )
        return "Saved."


class RelationshipFilterSet(ListFilterSet):
    id = CharFilter(lookup_expr="icontains", label="Id")
    organization = CharFilter(
        "organizations__id",
        lookup_expr="iexact",
        label="Organization",
        widget=PickerInput("organization"),
    )
    policy = CharFilter("retention_policy", label="Retention policy", widget=PickerInput("policy"))
    hidden_filters = ["policy"]


@admin.register(PartnerRelationship)
class RelationshipAdmin(ReadOnlyModelAdmin[PartnerRelationship]):
    title = "Relationships"
    intro = "Which organizations share references, and on what terms."
    empty_text = "A relationship joins organizations, so that they can report on the same work."
    roles = ADMINISTRATOR
    menu_item = MenuItem("Set-up", "Relationships", "chain", 20)
    ordering = ["pk"]
    global_actions = [AddRelationshipAction]
    columns = [
        Column("Id", "id"),
        Column("Organizations", get_member_ids),
        Column("Completion", "completion", lambda row: row.get_completion_display()),
        Column("Retention", lambda row: row.retention_policy_id or "Everything is kept"),
        Column("Records may hold", "disclose"),
        Column("Allowed fields", "allowed_keys"),
    ]
    filterset_class = RelationshipFilterSet

    def get_queryset(self, request: HttpRequest) -> QuerySet[PartnerRelationship]:
        return PartnerRelationship.objects.prefetch_related("organizations")


@hooks.object_panels[Organization].register(roles=ADMINISTRATOR, order=60)
def get_relationships_panel(request: HttpRequest, organization: Organization) -> hooks.Panel:
    return build_related_panel(request, PartnerRelationship, organization=organization.id)
