"""An administrator's questions: set-up, pickers, clients' labels and last use, and offboarding."""

from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.utils import timezone
from oauth2_provider.models import AccessToken
from playwright.sync_api import expect

from broker.core.jobs import forget_expired_tokens
from broker.core.models import ApiClient, Organization, PartnerRelationship
from broker.core.problems import Problem
from broker.core.services import partners
from broker.portal.admin.choices import MAX_CHOICES
from broker.retention.services.policies import add_policy
from tests.portal.fixtures import get_object_url
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.keyboard import activate_by_keyboard, tab_to
from tests.support.partner import SETUP_ACTOR, create_http_client
from tests.support.staff import StaffClient


def get_control(page, role, name):
    return page.locator("main").get_by_role(role, name=name).first


def focus_control(page, role, name):
    tab_to(get_control(page, role, name))


def activate_control(page, role, name):
    activate_by_keyboard(get_control(page, role, name))


def type_text(page, name, text):
    focus_control(page, "textbox", name)
    page.keyboard.insert_text(text)


def select_choice(page, name, text, expected):
    focus_control(page, "combobox", name)
    page.keyboard.insert_text(text)
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option", selected=True)).to_contain_text(expected)
    page.keyboard.press("Enter")


def open_next_step(page, button):
    page.goto("/admin/")
    expect(page.locator("[aria-current=step] a")).to_have_text(button)
    activate_control(page, "link", button)


def test_set_up_and_offboard_from_an_empty_start_by_keyboard(administrator, new_page):
    page = new_page(administrator, viewport=PHONE_VIEWPORT)
    page.goto("/admin/")
    expect(page.get_by_text("0 of 6 steps done")).to_be_visible()
    assert_accessible(page)

    open_next_step(page, "Add an organization")
    type_text(page, "Name", "Acme <b>Freight</b>")
    type_text(page, "Id", "acme")
    activate_control(page, "button", "Add an organization")
    partners.add_organization("north", name="Northern Haulage", by=SETUP_ACTOR)
    add_policy("freight-records", "P7Y", actor=SETUP_ACTOR)

    open_next_step(page, "Add an API client")
    select_choice(page, "Organization", "freight", "acme Acme <b>Freight</b>")
    type_text(page, "Label", "Warehouse scanner")
    activate_control(page, "button", "Add an API client")
    credentials = tuple(page.locator("pre").all_inner_texts())

    open_next_step(page, "Add a relationship")
    type_text(page, "Id", "haulage")
    select_choice(page, "Organizations", "haul", "north")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option")).to_have_count(2)
    assert_accessible(page)
    page.keyboard.insert_text("ACME")
    page.keyboard.press("Enter")
    expect(page.get_by_role("checkbox", name="acme")).to_be_checked()
    select_choice(page, "Retention", "", "freight-records P7Y")
    activate_control(page, "button", "Add a relationship")
    relationship = PartnerRelationship.objects.get(retention_policy="freight-records")
    assert {member.id for member in relationship.organizations.all()} == {"acme", "north"}

    StaffClient("support-1", "support")
    open_next_step(page, "See the API clients")
    expect(page.get_by_text("No use recorded")).to_be_visible()
    form = {"grant_type": "client_credentials"}
    create_http_client().post("/oauth/token", data=form, auth=credentials).raise_for_status()
    activate_control(page, "link", "Warehouse scanner")
    activate_control(page, "link", "Revoke")
    facts = page.locator(".facts")
    expect(facts).to_contain_text("Warehouse scanner")
    expect(facts).to_contain_text(credentials[0])
    expect(facts).not_to_contain_text("No use recorded")

    page.goto("/admin/")
    expect(page.get_by_text("Set up the broker")).to_be_hidden()
    expect(page.locator("main").get_by_role("link", name="Organizations")).to_be_in_viewport()
    activate_control(page, "link", "Organizations")
    activate_control(page, "link", "acme")
    activate_control(page, "link", "Offboard")
    expect(facts).to_contain_text(f"Warehouse scanner ({credentials[0]})")
    expect(facts).to_contain_text("haulage")
    assert_accessible(page)
    type_text(page, "Reason", "The contract has ended.")
    type_text(page, "Type its id", "acme")
    partners.add_client(Organization.objects.get(id="acme"), label="Late", by=SETUP_ACTOR)
    activate_control(page, "button", "Offboard")
    expect(page.get_by_text("This was changed while your form was open")).to_be_visible()
    expect(facts).to_contain_text("Late (")
    assert not ApiClient.objects.exclude(revoked_at=None)
    activate_control(page, "button", "Offboard")
    expect(page.get_by_text("can no longer call the broker")).to_be_visible()
    assert not ApiClient.objects.filter(revoked_at=None)


def test_hold_and_retention_forms_offer_choices(relationship, new_page):
    add_policy("long-term", "P10Y", actor=SETUP_ACTOR)
    page = new_page(StaffClient("root", "administrator", "compliance"))

    page.goto("/admin/do/place-hold/")
    for kind, expected in (("Organization", ["carrier", "shipper"]), ("Relationship", ["haulage"])):
        page.get_by_role("radio", name=kind).check()
        page.get_by_label("Which one").click()
        expect(page.get_by_role("option")).to_have_text(expected)
    page.goto(f"{get_object_url(relationship)}do/retention/")
    page.get_by_role("combobox").click()
    page.get_by_role("option", name="long-term").click()

    expect(page.get_by_role("combobox")).to_have_value("long-term")


def test_offboarding_needs_the_role_and_the_id(shipper, administrator, support):
    url = f"{get_object_url(shipper.client.organization)}do/offboard/"

    assert support.post(url, {"reason": "Left.", "confirmation": "shipper"}).status_code == 403
    assert "id is shipper" in administrator.submit(url, reason="Left.", confirmation="carrier")
    assert Organization.objects.get().offboarded_at is None


def test_pickers_are_bounded_with_thousands_of_organizations(administrator, support):
    Organization.objects.bulk_create(
        Organization(id=f"org-{number}", name=f"Depot {number}") for number in range(3000)
    )
    Organization.objects.create(id="a-org-2", name="Former", offboarded_at=timezone.now())

    def find_values(text, kind="organization"):
        body = administrator.get("/admin/choices/", {"kind": kind, "q": text}).json()
        return [choice["value"] for choice in body["choices"]], body["hasMore"]

    values, has_more = find_values(" ORG-2 ")
    assert (values[0], len(values), has_more) == ("org-2", MAX_CHOICES, True)
    assert find_values("2999  depot") == (["org-2999"], False)
    assert find_values("former") == (["a-org-2"], False)
    assert find_values("former", "member") == find_values("%") == find_values("\0") == ([], False)
    assert support.get("/admin/choices/", {"kind": "policy"}).status_code == 403
    assert "org-1" not in administrator.read("/admin/do/add-relationship/")

    members = ["org-1", "Depot 7, ORG-8 org-9"]
    url = "/admin/do/add-relationship/"
    administrator.submit(url, id="all", organizations=members, completion="head")
    stored = PartnerRelationship.objects.get().organizations.values_list("id", flat=True)
    assert set(stored) == {"org-1", "org-7", "org-8", "org-9"}


def test_last_use_outlasts_tokens_and_leaves_forms_valid(shipper, administrator):
    url = f"{get_object_url(shipper.client)}do/revoke/"
    version = administrator.get_version_field(url)

    def get_last_use():
        return administrator.get(get_object_url(shipper.client)).context["record"].last_used_at

    first_use = AccessToken.objects.get().created
    assert get_last_use() == first_use
    AccessToken.objects.update(expires=timezone.now() - timedelta(hours=1))
    forget_expired_tokens()
    assert (AccessToken.objects.count(), get_last_use()) == (0, first_use)

    form, credentials = {"grant_type": "client_credentials"}, (str(shipper.client), shipper.secret)
    shipper.http.post("/oauth/token", data=form, auth=credentials).raise_for_status()
    second_use = AccessToken.objects.get().created
    assert "Revoked." in administrator.submit(url, reason="Rotated.", **version)
    assert (AccessToken.objects.count(), get_last_use()) == (0, second_use)


def test_label_is_set_by_the_command_and_changed_in_the_portal(administrator):
    call_command("add_partner", "acme", "--label", " Night\tbatch ", stdout=StringIO())
    client = ApiClient.objects.get(label="Night batch")

    administrator.submit(f"{get_object_url(client)}do/relabel/", label="=Day batch")

    [row] = administrator.export("/admin/core/apiclient/", label="day")
    assert (row["Client id"], row["Label"].lstrip("'")) == (str(client), "=Day batch")
    for label in ("x" * 101, "a\0b", "\udcff"):
        with pytest.raises(Problem):
            partners.change_client_label(client, label, by=SETUP_ACTOR)


def test_member_names_may_contain_commas(administrator):
    names = {"a": "Acme, Inc.", "b": "Beta, Inc.", "acme": "Acme", "inc": "Inc", "c": "Acme, Inc"}
    Organization.objects.bulk_create(Organization(id=id, name=name) for id, name in names.items())
    url = "/admin/do/add-relationship/"

    def add_members(id, *members):
        administrator.submit(url, id=id, organizations=members, completion="head")
        return {member.id for member in PartnerRelationship.objects.get(id=id).organizations.all()}

    assert add_members("typed", "inc", "acme,inc., Beta, Inc.") == {"inc", "a", "b"}
    assert add_members("picked", "acme", "inc") == {"acme", "inc"}
    assert add_members("ids", "acme, inc") == {"acme", "inc"}
    rejected = administrator.submit(url, id="", organizations=["acme, Inc."], completion="head")
    assert 'value="Acme, Inc."' in rejected
