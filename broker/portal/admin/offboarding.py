"""Offboarding an organization, with a preview of what ends and what stays."""

from itertools import islice

from django import forms
from django.db.models.functions import Now
from django.http import HttpRequest
from oauth2_provider.models import AccessToken

from broker.core.models import Organization
from broker.core.services import offboarding
from broker.portal import display, hooks
from broker.portal.actions import (
    ActionResult,
    AdminAction,
    FormData,
    ReasonForm,
    register_object_action,
)
from broker.portal.optimistic_locking import StaleFormError
from broker.portal.roles import ADMINISTRATOR

MAX_LISTED_ITEMS = 50
KEPT_SENTENCES = [
    "Its records, references, effects and events stay, under the same retention and legal holds.",
    "The other parties keep their access to the references that they share with it, and can "
    "still report on them. One that needs every participant's report may never close.",
    "Its open disputes and its redaction requests stay open.",
    "Its id stays taken, and the audit log keeps its history.",
]


class OffboardForm(ReasonForm):
    confirmation = forms.CharField(label="Type its id to confirm", max_length=64)

    def clean_confirmation(self) -> str:
        expected: str = self.initial["organization_id"]
        if self.cleaned_data["confirmation"].lower() != expected.lower():
            raise forms.ValidationError(f"This organization's id is {expected}.")
        return expected


@register_object_action(Organization)
class OffboardAction(AdminAction[Organization]):
    name, label, roles = "offboard", "Offboard", ADMINISTRATOR
    form_class, style, icon = OffboardForm, "danger", "leave"
    audit_actions = {"organization.offboarded": "offboarded it"}
    no_change_text = "It has been offboarded already."
    explanation = (
        "This cannot be undone: the organization can never have a client or a relationship "
        "again. To stop it for a while, revoke its clients instead."
    )

    def is_available(self, record: Organization) -> bool:
        return record.offboarded_at is None

    def get_initial(self, record: Organization) -> FormData:
        return {"organization_id": record.id}

    def get_version(self, record: Organization) -> str:
        return offboarding.build_plan(record.id).compute_digest()

    def get_panels(self, record: Organization) -> list[hooks.Panel]:
        plan = offboarding.build_plan(record.id)
        tokens = AccessToken.objects.filter(
            application__api_client__organization=record,
            application__api_client__revoked_at=None,
            expires__gt=Now(),
        )
        ended = {
            "groups": [
                (step, len(items), list(islice(items.values(), MAX_LISTED_ITEMS)))
                for step, items in plan.steps
            ],
            "token_count": display.count_with_limit(tokens),
        }
        kept = [*KEPT_SENTENCES, *(text for step, _ in plan.steps for text in step.describe_kept())]
        return [
            hooks.Panel("What this will end", "portal/parts/offboarding.html", ended),
            hooks.Panel("What stays", "portal/parts/bullets.html", {"items": kept}),
        ]

    def perform(self, record: Organization, data: FormData) -> ActionResult:
        try:
            offboarding.offboard_organization(
                record.id, digest=self.request.POST["version"], by=self.actor, reason=data["reason"]
            )
        except offboarding.PlanChangedError:
            raise StaleFormError from None
        return "Offboarded."


@hooks.object_banners[Organization].register()
def get_offboarded_banner(request: HttpRequest, organization: Organization) -> hooks.Banner | None:
    if organization.offboarded_at is None:
        return None
    text = "This organization can no longer call the broker or receive events. Its records stay."
    return hooks.Banner(text, "info")
