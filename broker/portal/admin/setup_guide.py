"""The set-up checklist. It stores nothing: each step's state is read from what it creates."""

from typing import NamedTuple

from django.contrib.auth.models import User
from django.db.models import Q
from django.http import HttpRequest, HttpResponse

from broker.core.models import (
    ApiClient,
    Event,
    Organization,
    PartnerRelationship,
    RetentionPolicy,
)
from broker.core.services.tokens import build_last_use
from broker.portal.display import get_list_url, get_page_url
from broker.portal.roles import ADMINISTRATOR, READER_ROLES
from broker.portal.site import MenuItem, portal, render_page


class SetupStep(NamedTuple):
    title: str
    text: str
    button: str
    url: str
    is_done: bool
    is_optional: bool = False


class SetupGuide(NamedTuple):
    steps: list[SetupStep]

    @property
    def next_step(self) -> SetupStep | None:
        """The first required step that is not done, or None once set-up is complete."""
        return next((step for step in self.steps if not (step.is_done or step.is_optional)), None)

    @property
    def done_count(self) -> int:
        return sum(step.is_done for step in self.steps)


def build_guide() -> SetupGuide:
    return SetupGuide([*_list_partner_steps(), *_list_relationship_steps(), *_list_final_steps()])


def _list_partner_steps() -> list[SetupStep]:
    return [
        SetupStep(
            "Add your partners",
            "Add an organization for each company whose programs call the broker, yours too.",
            "Add an organization",
            get_page_url("do-add-organization"),
            Organization.objects.filter(offboarded_at=None).exists(),
        ),
        SetupStep(
            "Give each an API client",
            "A client is the id and secret with which a partner's program signs in.",
            "Add an API client",
            get_page_url("do-add-client"),
            ApiClient.objects.filter(revoked_at=None).exists(),
        ),
    ]


def _list_relationship_steps() -> list[SetupStep]:
    return [
        SetupStep(
            "Decide how long records are kept",
            "With no retention policy, everything is kept.",
            "Add a policy",
            get_page_url("do-add-policy"),
            RetentionPolicy.objects.exists(),
            is_optional=True,
        ),
        SetupStep(
            "Join partners in a relationship",
            "Its members can report on the same work. Effects need none.",
            "Add a relationship",
            get_page_url("do-add-relationship"),
            PartnerRelationship.objects.exists(),
            # An installation that has events and no relationship is used for effects alone.
            is_optional=Event.objects.exists(),
        ),
    ]


def _list_final_steps() -> list[SetupStep]:
    is_reader = Q(groups__name__in=READER_ROLES) | Q(is_superuser=True)
    return [
        SetupStep(
            "Add your colleagues",
            "Someone needs the support or compliance role: an administrator cannot read records.",
            "Add a staff member",
            get_page_url("do-add-staff"),
            User.objects.filter(is_reader, is_active=True, is_staff=True).exists(),
        ),
        SetupStep(
            "Connect a partner's program",
            "Send the partner its client id and secret. This is done when it first gets a token.",
            "See the API clients",
            get_list_url(ApiClient),
            ApiClient.objects.alias(used_at=build_last_use()).exclude(used_at=None).exists(),
        ),
    ]


@portal.register_page(
    "setup/",
    name="setup",
    roles=ADMINISTRATOR,
    menu_item=MenuItem("Set-up", "Checklist", "check", 0),
)
def guide_view(request: HttpRequest) -> HttpResponse:
    return render_page(request, "portal/setup.html", title="Set-up checklist", guide=build_guide())
