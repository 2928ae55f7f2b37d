"""End-to-end workflows in a browser."""

import re
from concurrent.futures import ThreadPoolExecutor

import factory
import pytest
from django.db import connection
from playwright.sync_api import expect

from broker.core.models import AuditEntry
from reconciliation.models import Effect
from tests.portal.fixtures import create_disputed_chain, get_object_url
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import EffectFactory, get_state, propose_cancel
from tests.support.keyboard import find_control, tab_to_and_press
from tests.support.loopback import Gate, respond_with
from tests.support.outcomes import OutcomeFactory
from tests.support.staff import StaffClient


def read_clipboard(page):
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("proposals", [1, 3])
def test_from_a_pasted_id_to_a_verified_claim_in_three_clicks(
    billing, shipper, support, new_page, proposals
):
    billing.disable_records()
    for _ in range(proposals):
        propose_cancel(shipper, "sub-381")
    billing.enable_records()
    page = new_page(support)
    page.goto("/admin/")

    page.get_by_role("searchbox").fill("  SUB-381 ")
    page.get_by_role("button", name="Search").click()
    page.get_by_role("button", name="Verify now").click()
    page.get_by_role("button", name="Copy").click()

    assert read_clipboard(page) == "Subscription sub-381 is cancelled."
    assert len(billing.sent) == 1
    expect(page.get_by_role("button", name="Verify now")).to_have_count(0)
    assert AuditEntry.objects.get(action="effect.recover").actor == "staff:support-1"


def test_verification_by_keyboard_on_a_phone(billing, support, new_page):
    EffectFactory(subscription="sub-381")
    page = new_page(support, viewport=PHONE_VIEWPORT)
    page.goto("/admin/")

    page.keyboard.type("/sub-381\n")
    expect(page.locator("#answer h2")).to_contain_text("Not known yet")
    tab_to_and_press(find_control(page, "Verify now"))
    expect(page.locator("#verdict")).to_have_text("It did not happen")
    tab_to_and_press(find_control(page, "Copy"))

    assert read_clipboard(page) == "Subscription sub-381 is still active."
    page.get_by_role("button", name="Menu").click()
    page.get_by_role("link", name="To follow up").click()
    expect(page.get_by_role("link", name="subscription:sub-381")).to_be_visible()


def test_clearing_400_unknown_effects_after_an_outage(billing, support, new_page, serve):
    EffectFactory.create_batch(400, subscription=factory.Iterator(f"s-{n}" for n in range(400)))
    other = EffectFactory(reason="process-lost")
    billing.cancelled.update(f"s-{n}" for n in range(390))
    server = serve(jobs=True, BROKER_ACTIONS=billing.path, BROKER_VERIFY_RATE=0)
    page = new_page(support, url=server.url)
    page.goto("/admin/")

    page.get_by_role("link", name=re.compile("^400: ")).click()
    page.get_by_label("Select all that match (400)").check()
    page.get_by_role("button", name="Verify now").click()
    expect(page.get_by_text("400 selected rows")).to_be_visible()
    page.get_by_label("Reason").fill("The billing outage is over.")
    page.get_by_role("button", name="Verify now").click()

    expect(page.get_by_role("progressbar")).to_have_attribute("max", "400")
    expect(page.locator("#progress-heading")).to_have_text("Finished: 400 of 400", timeout=240_000)
    expect(page.locator("#progress li")).to_contain_text(["390 happened", "10 did not happen"])
    assert list(Effect.objects.waiting()) == [other]
    assert Effect.objects.not_followed_up().count() == 10
    assert (len(billing.reads), len(billing.sent)) == (400, 0)
    # An effect is leased and audited again if its group's read window ended before its turn.
    entries = AuditEntry.objects.filter(action="effect.recover", actor="staff:support-1")
    assert entries.distinct("target_id").count() == 400


def test_following_a_dispute_through_its_corrections(support, new_page):
    disputed = create_disputed_chain()
    page = new_page(support, timezone_id="UTC")
    page.goto("/admin/")
    page.locator(".tile", has_text="Disputed heads").click()
    page.get_by_role("link", name="tms:SHIP-2044").click()
    head = page.locator(".timeline > .head")

    expect(head).to_contain_text("The gate log shows a later arrival.")
    expect(head.get_by_role("row", name="Actual end")).to_contain_text(re.compile("16:45.*19:10"))
    expect(page.locator(".timeline > li", has_text="#3 Cancelled")).to_contain_text(
        "Beside the head"
    )
    expect(page.get_by_text("asserted by carrier")).to_have_count(1)

    OutcomeFactory(
        corrects=disputed, status="completed", by="carrier", correctionReasonCode="dispute-resolved"
    )
    page.reload()
    expect(head.get_by_role("row", name="Status")).to_contain_text(
        re.compile("Disputed.*Completed")
    )
    expect(page.get_by_text("This stays until a partner")).to_have_count(0)

    page.get_by_role("link", name="The chain as of #2").click()
    expect(head).to_contain_text("#2 Completed")
    expect(page.locator(".timeline")).not_to_contain_text("#3")
    page.get_by_label("As of").fill("2001-01-01T00:00")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_text("Nothing had happened by then.")).to_be_visible()

    page.get_by_role("link", name="Disputed heads").click()
    expect(page.get_by_role("heading", name="Nothing here")).to_be_visible()


def test_a_release_cannot_be_approved_by_its_own_requester(billing, shipper, support, new_page):
    effect = EffectFactory(subscription="sub-381")
    first, second = new_page(support), new_page(StaffClient("support-2", "support"))

    def approve_from_the_queue(page):
        page.goto("/admin/queues/releases/")
        page.get_by_label("Select row 1").check()
        page.get_by_role("button", name="Approve release").click()
        page.get_by_label("Reason").fill("Checked with billing.")
        page.get_by_role("button", name="Approve release").click()

    first.goto(get_object_url(effect))
    first.get_by_role("link", name="Request release").click()
    first.get_by_label("Reason").fill("The account was purged.")
    first.get_by_role("button", name="Request release").click()
    expect(first.get_by_text("support-1 has requested its release")).to_be_visible()
    expect(first.get_by_role("link", name="Approve release")).to_have_count(0)

    approve_from_the_queue(first)
    expect(first.get_by_role("alert")).to_contain_text("Someone other than who asked")
    assert get_state(propose_cancel(shipper, "sub-381")) == ("NOT_DISPATCHED", "unresolved-effect")

    approve_from_the_queue(second)
    expect(second.get_by_role("status")).to_contain_text("done for 1 record")
    assert Effect.objects.get(id=effect.id).outcome == "UNKNOWN"
    assert get_state(propose_cancel(shipper, "sub-381")) == ("COMMITTED", None)


def test_a_secret_can_be_copied_and_is_gone_after_a_reload(administrator, shipper, new_page):
    page = new_page(administrator)
    page.goto("/admin/core/organization/shipper/")
    page.get_by_role("link", name="Add an API client").click()
    page.get_by_role("button", name="Add an API client").click()
    page.get_by_role("button", name="Copy secret").click()
    secret = read_clipboard(page)
    assert_accessible(page)

    page.reload()

    expect(page.get_by_role("link", name="Revoke")).to_be_visible()
    assert len(secret) == 64
    assert secret not in page.content()
    assert AuditEntry.objects.filter(actor=str(administrator.actor)).count() == 1


def test_page_of_an_in_flight_effect_refreshes_to_show_its_result(
    billing, shipper, support, new_page
):
    billing.replies = gate = Gate(respond_with(200))
    page = new_page(support)

    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (propose_cancel(shipper, "sub-381"), connection.close()))
        assert gate.reached.wait(60)
        page.goto("/admin/search/?q=sub-381")
        expect(page.locator("#answer")).to_contain_text("in flight")
        gate.open()

    expect(page.locator("#claim1")).to_have_text("Subscription sub-381 is cancelled.")
