"""A configuration form opened before a concurrent change is rejected, and keeps its input."""

import pytest
from django.contrib.auth.models import User
from playwright.sync_api import expect

from broker.accounts import services
from broker.core.models import AuditEntry, Organization, RetentionPolicy
from broker.core.services import partners
from broker.portal.actions import object_actions
from broker.portal.optimistic_locking import get_configuration_changes
from broker.portal.roles import ADMINISTRATOR
from broker.retention.services.policies import add_policy
from reconciliation.models import Pause, StandingAuthority
from reconciliation.services import controls
from tests.portal.fixtures import get_object_url
from tests.support.browser import assert_accessible
from tests.support.effects import CANCEL
from tests.support.partner import SETUP_ACTOR
from tests.support.races import run_concurrently
from tests.support.staff import StaffClient

STALE_MESSAGE = "changed while your form was open"


@pytest.fixture
def colleague(db):
    return StaffClient("administrator-2", "administrator")


def get_member_ids(relationship):
    return sorted(relationship.organizations.values_list("id", flat=True))


def test_stale_terms_form_does_not_restore_a_removed_partner(
    relationship, administrator, colleague, new_page
):
    url = f"{get_object_url(relationship)}do/change/"
    page = new_page(administrator)
    page.goto(url)
    page.get_by_label("Price").check()
    page.get_by_label("Reason").fill("Prices were agreed.")
    colleague.submit(url, organizations="shipper", completion="head", reason="Carrier left.")

    page.get_by_role("button", name="Change terms").click()

    expect(page.get_by_text(STALE_MESSAGE)).to_be_visible()
    expect(page.get_by_text("administrator-2 changed its terms")).to_be_visible()
    expect(page.get_by_text("It is now: shipper")).to_be_visible()
    expect(page.get_by_label("Reason")).to_have_value("Prices were agreed.")
    expect(page.get_by_label("Price")).to_be_checked()
    assert get_member_ids(relationship) == ["shipper"]
    assert_accessible(page)

    page.get_by_role("checkbox", name="carrier").uncheck()
    page.get_by_role("button", name="Change terms").click()
    expect(page.get_by_text("Saved.", exact=True)).to_be_visible()
    relationship.refresh_from_db()
    assert (get_member_ids(relationship), relationship.disclose) == (["shipper"], ["price"])


def test_stale_roles_form_does_not_restore_a_removed_role(administrator, colleague, new_page):
    member = StaffClient("member", "support", "compliance").user
    url = f"{get_object_url(member)}do/change/"
    page = new_page(administrator)
    page.goto(url)
    page.get_by_label("E-mail address").fill("member@example.com")
    page.get_by_label("Reason").fill("A new address.")
    colleague.submit(url, roles=["support"], reason="Moved team.")

    page.get_by_role("button", name="Change roles or address").click()

    expect(page.get_by_text(STALE_MESSAGE)).to_be_visible()
    expect(page.get_by_label("E-mail address")).to_have_value("member@example.com")
    assert [group.name for group in member.groups.all()] == ["support"]


def test_every_form_on_an_administrators_record_is_versioned(administrator):
    administrator.read("/admin/")
    models = [
        model
        for model, actions in object_actions.items()
        if any(
            action.requires_form and action.roles == ADMINISTRATOR for action in actions.values()
        )
    ]

    assert User in models
    assert [model for model in models if get_configuration_changes(model(pk="x")) is None] == []


def test_stale_name_and_period_forms_are_rejected(shipper, administrator, colleague):
    policy = add_policy("records", "P1Y", actor=SETUP_ACTOR)
    organization = Organization.objects.get(id="shipper")
    forms = [
        (f"{get_object_url(organization)}do/rename/", "name", "First", "Second"),
        (f"{get_object_url(policy)}do/lengthen/", "period", "P2Y", "P3Y"),
    ]

    for url, field, first_value, second_value in forms:
        version = administrator.get_version_field(url)
        colleague.submit(url, **{field: first_value}, reason="First.")
        html = administrator.submit(url, **{field: second_value}, reason="Second.", **version)
        assert STALE_MESSAGE in html
        assert f"It is now: {first_value}" in html

    assert Organization.objects.get(id="shipper").name == "First"
    assert RetentionPolicy.objects.get(ref="records").period == "P2Y"


def test_change_that_was_reverted_still_makes_a_form_stale(administrator, support):
    url = f"{get_object_url(support.user)}do/activate/"
    services.set_staff_active(support.name, False, actor=SETUP_ACTOR, reason="On leave.")
    version = administrator.get_version_field(url)
    services.set_staff_active(support.name, True, actor=SETUP_ACTOR, reason="Back.")
    services.set_staff_active(support.name, False, actor=SETUP_ACTOR, reason="Dismissed.")

    assert STALE_MESSAGE in administrator.submit(url, reason="Back from leave.", **version)
    assert not User.objects.get(username=support.name).is_active


def test_validation_error_keeps_the_version_that_the_form_was_opened_with(
    relationship, administrator, colleague
):
    url = f"{get_object_url(relationship)}do/change/"
    version = administrator.get_version_field(url)
    colleague.submit(url, organizations="shipper", completion="head", reason="Carrier left.")

    html = administrator.submit(url, organizations="typo", completion="head", reason="x", **version)

    assert f'name="version" value="{version["version"]}"' in html


def test_form_without_a_version_is_rejected(shipper, administrator):
    response = administrator.post("/admin/core/organization/shipper/do/rename/", {"name": "New"})

    assert STALE_MESSAGE in response.text
    assert Organization.objects.get(id="shipper").name != "New"


def test_unrelated_changes_leave_a_form_current(relationship, administrator):
    url = f"{get_object_url(relationship)}do/change/"
    version = administrator.get_version_field(url)
    partners.add_organization(relationship.id, by=SETUP_ACTOR)

    html = administrator.submit(
        url, organizations="shipper", completion="head", reason="Carrier left.", **version
    )

    assert "Saved." in html


def test_one_of_two_simultaneous_submissions_is_saved(relationship, administrator, colleague):
    url = f"{get_object_url(relationship)}do/change/"
    form = {"completion": "head", "reason": "One left.", **administrator.get_version_field(url)}

    pages = run_concurrently(
        lambda: administrator.submit(url, organizations="shipper", **form),
        lambda: colleague.submit(url, organizations="carrier", **form),
        blocked_on=relationship,
    )

    assert [STALE_MESSAGE in html for html in pages] == [False, True]
    assert get_member_ids(relationship) == ["shipper"]
    assert AuditEntry.objects.filter(action="relationship.changed").count() == 1


def test_stale_resume_form_does_not_lift_a_newer_pause(billing, administrator, colleague, new_page):
    controls.pause_actions([CANCEL], actor=SETUP_ACTOR, reason="Billing is migrating.")
    page = new_page(administrator)
    page.goto(f"/admin/do/resume/?action={CANCEL}")
    page.get_by_label("Reason").fill("The migration is over.")
    controls.resume_actions([CANCEL], actor=colleague.actor, reason="The migration is over.")
    controls.pause_actions(
        [CANCEL], actor=colleague.actor, reason="It cancels the wrong subscriptions."
    )

    page.get_by_role("button", name="Resume").click()

    expect(page.get_by_text(STALE_MESSAGE)).to_be_visible()
    expect(page.get_by_text("administrator-2 paused it")).to_be_visible()
    assert Pause.objects.get().action == CANCEL


def test_stale_grant_form_does_not_replace_a_newer_grant(billing, administrator, colleague):
    url = "/admin/do/grant-authority/"
    form = {"action": CANCEL, "reason": "An outage.", **administrator.get_version_field(url)}
    colleague.submit(url, expires_at="2998-01-01T00:00", **form)

    html = administrator.submit(url, expires_at="2999-01-01T00:00", opened_at="0", **form)

    assert STALE_MESSAGE in html
    assert "administrator-2 granted a standing authority" in html
    assert StandingAuthority.objects.get().expires_at.year == 2998
