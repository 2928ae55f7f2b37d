"""A page that refreshes itself keeps the focus and what the user has typed."""

from playwright.sync_api import expect

from reconciliation.support import bulk_verification
from reconciliation.support.models import VerifyItem
from tests.portal.fixtures import get_object_url
from tests.support.effects import SUPPORT_1, EffectFactory


def start_run(effect_count):
    effect_ids = [effect.id for effect in EffectFactory.create_batch(effect_count)]
    return bulk_verification.start_run(
        effect_ids, actor=SUPPORT_1, reason="The outage is over."
    ), effect_ids


def test_stop_keeps_the_focus_while_the_progress_changes(billing, support, new_page):
    run, effect_ids = start_run(2)
    page = new_page(support)
    page.goto(get_object_url(run))
    page.get_by_role("button", name="Stop").focus()

    VerifyItem.objects.filter(effect_id=effect_ids[0]).update(answer="COMMITTED")
    expect(page.locator("#progress-heading")).to_have_text("Verifying: 1 of 2")
    assert page.evaluate("document.activeElement.textContent") == "Stop"
    page.keyboard.press("Enter")

    expect(page.locator("#progress-heading")).to_have_text("Stopped: 1 of 2")


def test_end_of_a_run_keeps_the_text_and_focus_in_the_search_box(billing, support, new_page):
    run, _ = start_run(1)
    page = new_page(support)
    page.goto(get_object_url(run))
    page.get_by_role("searchbox").fill("sub-3")

    assert bulk_verification.process_next_batch()

    expect(page.locator("#progress-heading")).to_have_text("Finished: 1 of 1")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    page.keyboard.type("81")
    assert page.get_by_role("searchbox").input_value() == "sub-381"


def test_polling_continues_after_a_server_error(billing, support, new_page):
    run, _ = start_run(1)
    page = new_page(support)
    page.goto(get_object_url(run))
    page.get_by_role("searchbox").fill("sub-3")

    with page.expect_response(lambda response: response.status == 503):
        page.route("**/admin/**", lambda route: route.fulfill(status=503), times=1)
    assert bulk_verification.process_next_batch()

    expect(page.locator("#progress-heading")).to_have_text("Finished: 1 of 1")
    assert page.get_by_role("searchbox").input_value() == "sub-3"
