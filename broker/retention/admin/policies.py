"""Pages and admin actions for retention policies and their assignment to relationships."""

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django_filters import CharFilter

from broker.core.models import PartnerRelationship, RetentionPolicy
from broker.portal import display, hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_global_action,
    register_object_action,
)
from broker.portal.filters import ListFilterSet
from broker.portal.list_views import Column
from broker.portal.model_admin import ReadOnlyModelAdmin, build_related_panel
from broker.portal.period_forms import ZeroPeriodConfirmationForm
from broker.portal.roles import ADMINISTRATOR, COMPLIANCE
from broker.portal.site import MenuItem
from broker.retention.admin import formatting, lookups
from broker.retention.services import policies


class PeriodForm(forms.Form):
    period = forms.CharField(
        max_length=32, help_text="Such as P7Y for 7 years, P18M or P90D; or forever."
    )


class NewPolicyForm(ZeroPeriodConfirmationForm, PeriodForm):
    ref = forms.CharField(
        label="Name", max_length=64, help_text="Such as freight-records. Partners see it."
    )
    field_order = ["ref"]
    period_field = "period"


class LengthenForm(ReasonForm, PeriodForm):
    pass


class AssignPolicyForm(ZeroPeriodConfirmationForm, ReasonForm):
    policy = lookups.PolicyField(max_length=64, help_text="Pick a retention policy.")
    field_order = ["policy"]
    period_field = "policy"


@register_global_action
class AddPolicyAction(AdminAction[None]):
    name, label, roles = "add-policy", "Add a policy", ADMINISTRATOR
    form_class, style, icon = NewPolicyForm, "primary", "plus"
    explanation = "A period can be made longer later, and never shorter."
    return_url_name = "core_retentionpolicy_changelist"

    def perform(self, record: None, data: FormData) -> ActionResult:
        policy = policies.add_policy(**data, actor=self.actor)
        return self.redirect_to_object(policy, "Added. Choose it on a relationship's page.")


@register_object_action(RetentionPolicy)
class LengthenPolicyAction(AdminAction[RetentionPolicy]):
    name, label, roles = "lengthen", "Lengthen", ADMINISTRATOR
    form_class, icon = LengthenForm, "clock"
    audit_actions = {"policy.lengthened": "lengthened it"}
    explanation = "This applies at once to every chain under this policy, and cannot be undone."

    def is_available(self, record: RetentionPolicy) -> bool:
        return record.period is not None and record.ref.upper() != record.period

    def get_initial(self, record: RetentionPolicy) -> FormData:
        return {"period": record.period}

    def perform(self, record: RetentionPolicy, data: FormData) -> ActionResult:
        policies.lengthen_policy(record.ref, **data, actor=self.actor)
        return "Saved."


@register_object_action(PartnerRelationship)
class AssignPolicyAction(AdminAction[PartnerRelationship]):
    name, label, roles = "retention", "Change retention", ADMINISTRATOR
    form_class, icon = AssignPolicyForm, "clock"
    audit_actions = {"relationship.retention-changed": "changed its retention policy"}
    explanation = (
        "The policy applies at once to all of this relationship's chains. "
        "From then on, only one that is no shorter can replace it."
    )

    def get_initial(self, record: PartnerRelationship) -> FormData:
        return {"policy": record.retention_policy_id}

    def perform(self, record: PartnerRelationship, data: FormData) -> ActionResult:
        policies.assign_policy(record.id, data["policy"], actor=self.actor, reason=data["reason"])
        return "Saved."


class RetentionPolicyFilterSet(ListFilterSet):
    name = CharFilter("ref", lookup_expr="icontains", label="Name")


@admin.register(RetentionPolicy)
class RetentionPolicyAdmin(ReadOnlyModelAdmin[RetentionPolicy]):
    title, roles = "Retention policies", ADMINISTRATOR + COMPLIANCE
    intro = "How long a chain is kept, counted from its last record. No period can be shortened."
    empty_text = "With no policy, everything is kept."
    menu_item = MenuItem("Set-up", "Retention policies", "clock", 25)
    ordering = ["pk"]
    global_actions = [AddPolicyAction]
    columns = [
        Column("Name", "ref"),
        Column("Kept for", lambda policy: formatting.format_period(policy.period)),
        Column(
            "Period",
            lambda policy: policy.period or "forever",
            lambda policy: display.render_code(policy.period or "forever"),
        ),
    ]
    filterset_class = RetentionPolicyFilterSet


@hooks.object_panels[RetentionPolicy].register(roles=ADMINISTRATOR)
def get_relationships_panel(request: HttpRequest, policy: RetentionPolicy) -> hooks.Panel:
    return build_related_panel(
        request, PartnerRelationship, hidden_columns=["Retention"], policy=policy.ref
    )
