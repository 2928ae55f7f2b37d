"""Text in an admin action's form survives reauthentication, and its length is counted correctly."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from broker.accounts.services import add_staff
from broker.core.models import AuditReason
from tests.accounts.test_sign_in import sign_in
from tests.portal.fixtures import get_object_url
from tests.support.effects import EffectFactory
from tests.support.partner import SETUP_ACTOR
from tests.support.staff import StaffClient

TYPED_TEXT = 'Rang "Zoë" <twice>.\nNo answer.'


@pytest.fixture
def password(db):
    return add_staff("support-1", roles=["support"], actor=SETUP_ACTOR).password


@pytest.fixture
def page(password, new_page):
    return new_page(StaffClient("support-1"))


def open_note_form(page, text=TYPED_TEXT):
    page.goto(f"{get_object_url(EffectFactory())}do/note/")
    page.get_by_label("Note").focus()
    page.keyboard.insert_text(text)


def end_sessions():
    Session.objects.all().delete()


def get_stored_reasons():
    return list(AuditReason.objects.values_list("text", flat=True))


def test_note_survives_signing_in_and_is_saved_only_when_confirmed(page, password):
    open_note_form(page)
    end_sessions()
    page.get_by_role("button", name="Add a note").click()

    sign_in(page, "a wrong password")
    expect(page.get_by_role("alert")).to_be_visible()
    sign_in(page, password)

    expect(page.get_by_label("Note")).to_have_value(TYPED_TEXT)
    expect(page.get_by_role("status")).to_contain_text("not been saved")
    assert get_stored_reasons() == []
    page.get_by_role("button", name="Add a note").click()
    expect(page.get_by_role("status")).to_have_text("Note added.")
    assert get_stored_reasons() == [TYPED_TEXT]
    assert page.evaluate("sessionStorage.length") == 0


def test_bulk_selection_and_reason_survive_signing_in(page, password):
    EffectFactory.create_batch(2, outcome="DISPROVED")
    page.goto("/admin/queues/follow-up/")
    page.get_by_label("Select all that match").check()
    end_sessions()
    page.get_by_role("button", name="Mark as followed up").click()
    sign_in(page, password)
    page.get_by_label("Reason").fill(TYPED_TEXT)
    end_sessions()
    page.get_by_role("button", name="Mark as followed up").click()

    sign_in(page, password)

    expect(page.get_by_label("Reason")).to_have_value(TYPED_TEXT)
    page.get_by_role("button", name="Mark as followed up").click()
    expect(page.get_by_role("status")).to_contain_text("done for 2 records")
    assert get_stored_reasons() == [TYPED_TEXT] * 2


def test_note_survives_signing_in_again_in_another_tab(page, password):
    open_note_form(page)
    end_sessions()
    other_tab = page.context.new_page()
    other_tab.goto("/admin/")
    sign_in(other_tab, password)  # This replaces the CSRF token that the first tab's form holds.
    expect(other_tab.get_by_role("searchbox")).to_be_visible()

    page.get_by_role("button", name="Add a note").click()
    page.get_by_role("link", name="Continue").click()

    expect(page.get_by_label("Note")).to_have_value(TYPED_TEXT)


def test_another_member_who_signs_in_does_not_get_the_text(page):
    other_password = add_staff("support-2", roles=["support"], actor=SETUP_ACTOR).password
    open_note_form(page)
    end_sessions()
    page.get_by_role("button", name="Add a note").click()

    posted_urls = []
    page.on("request", lambda request: request.post_data and posted_urls.append(request.url))
    sign_in(page, other_password, name="support-2")

    page.wait_for_url("**/do/note/", wait_until="networkidle")
    assert [url for url in posted_urls if not url.endswith("/login/")] == []
    expect(page.get_by_label("Note")).to_have_value("")
    assert page.evaluate("sessionStorage.length") == 0


def test_line_break_counts_as_one_character(page):
    text = "\n".join(["x" * 39] * 49 + ["x" * 3])
    assert (len(text), text.count("\n")) == (1963, 49)
    open_note_form(page, text)

    page.get_by_role("button", name="Add a note").click()

    page.wait_for_load_state()
    expect(page.locator("main .banner.good, main .error")).to_have_text("Note added.")
    assert get_stored_reasons() == [text]


def test_pasted_text_past_the_limit_is_rejected_and_not_truncated(page):
    open_note_form(page, "x" * 2001)

    page.get_by_role("button", name="Add a note").click()

    expect(page.get_by_role("alert")).to_contain_text("at most 2000 characters (it has 2001)")
    expect(page.get_by_label("Note")).to_have_value("x" * 2001)
