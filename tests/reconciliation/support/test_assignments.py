"""Who has an effect: finding a member's work, and taking it only on purpose."""

from functools import partial

import pytest
from playwright.sync_api import expect

from broker.core.problems import Problem
from outcomes.services import references
from reconciliation.recovery.durable import recover
from reconciliation.services.follow_ups import request_release
from reconciliation.support.models import Assignment
from reconciliation.support.services import add_note, assign_effect
from tests.portal.fixtures import get_object_url
from tests.reconciliation.support.forms import open_form
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import EffectFactory
from tests.support.keyboard import tab_to_and_press
from tests.support.outcomes import ReferenceFactory
from tests.support.races import run_concurrently
from tests.support.staff import StaffClient

ASSIGNED_URL, UNKNOWN_URL = "/admin/queues/assigned/", "/admin/queues/unknown/"
TICKET_URL = "https://help.example/tickets/5512"


@pytest.fixture
def colleague(db):
    return StaffClient("support-2", "support")


def create_assigned_effect(member, **options):
    effect = EffectFactory(**options)
    assign_effect(effect.id, member.user, actor=member.actor)
    return effect


def get_assignee_name(effect):
    return Assignment.objects.get(effect=effect).assignee.username


def test_work_is_listed_by_member_also_after_it_settles(billing, support, colleague):
    former = StaffClient("mine")
    settled = create_assigned_effect(colleague, subscription="sub-381")
    waiting, own, left = map(create_assigned_effect, (colleague, support, former))
    disproved = create_assigned_effect(colleague, outcome="DISPROVED")
    EffectFactory()
    billing.cancelled.add("sub-381")
    recover(settled.id, by=support.actor, reason="It is back.")

    def list_rows(url=ASSIGNED_URL, **filters):
        return support.get(url, filters).context["page"].rows

    assert list_rows() == [disproved, left, own, waiting, settled]
    assert list_rows(assignee="staff:support-2", state="open") == [disproved, waiting]
    assert list_rows(assignee="staff:support-2", state="settled") == [settled]
    assert list_rows(assignee="mine") == [own]
    assert list_rows(assignee="staff:mine") == [left]
    assert list_rows(assignee="staff:absent") == list_rows(assignee="\0") == []
    assert list_rows(UNKNOWN_URL, assignee="staff:support-2") == [waiting]
    cursor = [str(Assignment.objects.get(effect=own).assigned_at), own.id]
    assert list_rows(after=cursor) == [waiting, settled]
    assert '<option value="staff:mine">' in support.read(ASSIGNED_URL)
    assert 'aria-label="3: All your work' in colleague.read("/admin/")
    assert support.export(ASSIGNED_URL)[-1]["Work"] == "Settled"


@pytest.mark.parametrize("list_url", [None, UNKNOWN_URL])
def test_override_covers_only_the_assignee_that_the_form_showed(support, colleague, list_url):
    effect, third = EffectFactory(), StaffClient("support-3", "support")
    form = open_form(support, "assign", [effect], list_url=list_url)
    assert 'name="override"' not in form.html
    assign_effect(effect.id, colleague.user, actor=colleague.actor)

    form = form.submit(assignee=support.name, override="1")
    assert "support-2 has this" in form.html
    assign_effect(effect.id, third.user, actor=colleague.actor)
    form = form.submit(assignee=support.name, override="1")
    assert "support-3 has this" in form.html
    form = form.submit(assignee="")
    assert get_assignee_name(effect) == "support-3"
    form.submit(assignee=support.name, override="1")

    assert "support-1 took it on, from support-3" in support.read(get_object_url(effect))


def test_bulk_assignment_leaves_a_colleagues_effects_unless_overridden(support, colleague):
    effects = [EffectFactory(), create_assigned_effect(colleague), EffectFactory()]
    form = open_form(support, "assign", effects, list_url=UNKNOWN_URL)
    assert "support-2 has 1 of these" in form.html
    assign_effect(effects[2].id, colleague.user, actor=colleague.actor)

    assert "Refused for 2 records: support-2 has it." in form.submit(assignee=support.name).html
    assert list(map(get_assignee_name, effects)) == ["support-1", "support-2", "support-2"]
    form.submit(assignee=support.name, override="1")
    assert list(map(get_assignee_name, effects)) == ["support-1", "support-1", "support-2"]


def test_first_of_two_concurrent_takers_keeps_the_effect(support, colleague):
    effect = EffectFactory()

    def take_late():
        with pytest.raises(Problem, match="support-2 has it"):
            assign_effect(effect.id, support.user, actor=support.actor)

    take = partial(assign_effect, effect.id, colleague.user, actor=colleague.actor)
    run_concurrently(take, take_late, blocked_on=effect)

    assert get_assignee_name(effect) == "support-2"


def test_urls_are_links_in_staff_notes_but_not_in_a_partners_reason(billing, shipper, support):
    reference, effect = ReferenceFactory(), EffectFactory()
    references.add_note(reference.id, f"See {TICKET_URL}.", seen_sequence=0, by=support.actor)
    shipper.post(f"/effects/{effect.id}/recoveries", {"reason": TICKET_URL}).raise_for_status()

    assert f'href="{TICKET_URL}"' in support.read(get_object_url(reference))
    assert f'<blockquote dir="auto">{TICKET_URL}<' in support.read(get_object_url(effect))


def test_who_has_this_by_keyboard(billing, support, colleague, new_page):
    effect = create_assigned_effect(colleague, subscription="sub-381")
    add_note(effect.id, f"See {TICKET_URL}.", actor=colleague.actor)
    request_release(effect.id, actor=colleague.actor, reason="The account is closed.")
    page = new_page(support, viewport=PHONE_VIEWPORT)
    main = page.get_by_role("main")

    def activate(role, name, key="Enter"):
        tab_to_and_press(main.get_by_role(role, name=name).first, key)

    page.goto(get_object_url(effect))
    expect(main.get_by_role("link", name=TICKET_URL)).to_have_attribute("href", TICKET_URL)
    activate("link", "support-2")
    expect(main.get_by_label("Assignee")).to_have_value("staff:support-2")
    assert_accessible(page)
    activate("checkbox", "Select row 1", "Space")
    activate("button", "Assign")
    expect(main).to_contain_text("support-2 has this")
    assert_accessible(page)
    activate("checkbox", "Take from support-2", "Space")
    activate("button", "Assign")
    expect(main).to_contain_text("done for 1 record")

    page.goto(f"{ASSIGNED_URL}?assignee=mine")
    activate("link", "sub-381")
    activate("link", "Decline release")
    expect(main.locator("form blockquote")).to_have_text("The account is closed.")
    activate("textbox", "Reason", "Home")
    page.keyboard.type("Billing is back.")
    activate("button", "Decline release")
    expect(main).to_contain_text("support-1 declined its release: “Billing is back.”")
    expect(main.get_by_role("link", name="Request release")).to_be_visible()
    assert_accessible(page)
