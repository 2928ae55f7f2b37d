"""The Copy button appears only on the claim that describes the requested change."""

import re
from copy import deepcopy

import pytest
from playwright.sync_api import expect

from reconciliation.models import Effect
from tests.portal.fixtures import get_object_url
from tests.portal.test_end_to_end import read_clipboard
from tests.reconciliation.admin.test_data_loss_pages import record_restore
from tests.support.browser import assert_accessible
from tests.support.effects import CANCEL, VERIFIER, EffectFactory, get_state, propose_cancel
from tests.support.loopback import respond_with


@pytest.fixture
def propose_refund(billing, shipper):
    """Declare an action whose verifier looks for the effect's id; return a function to use it."""
    action = deepcopy(billing.action) | {"verifier": "refund-listed@1"}
    action["input"]["properties"]["amount"] = {"type": "integer"}
    action["input"]["required"].append("amount")
    action["provider"]["path"] += "/{amount}"
    action["claims"] = {"committed": "Refunded {amount}.", "disproved": "Not refunded {amount}."}
    billing.document["actions"]["refund"] = action
    billing.document["verifiers"]["refund-listed@1"] = billing.document["verifiers"][VERIFIER] | {
        "present": "body.found && effectId != ''",
        "absent": "!body.found && effectId != ''",
    }
    billing.install()

    def propose(amount, *, is_applied=True):
        billing.records_response = respond_with(200, {"found": is_applied})
        refund = {"subscriptionId": "sub-381", "amount": amount}
        return Effect.objects.get(id=propose_cancel(shipper, action="refund", input=refund)["id"])

    return propose


def list_subject_answers(staff, text):
    page = staff.get("/admin/search/", {"q": text}, follow=True)
    return [card["effect"] for card in page.context["cards"]]


def get_copyable_claim(staff, effect):
    html = staff.read(get_object_url(effect))
    return re.search(r'id="claim"[^>]*>(.*?)</p>', html)[1] if "data-copies" in html else None


def test_subject_page_after_refused_repeat_has_committed_claim(billing, shipper, support, new_page):
    propose_cancel(shipper, "sub-381")
    repeat = propose_cancel(shipper, "sub-381")
    assert get_state(repeat) == ("NOT_DISPATCHED", "already-committed")
    page = new_page(support)

    page.goto("/admin/search/?q=sub-381")
    page.get_by_role("button", name="Copy").click()

    assert read_clipboard(page) == "Subscription sub-381 is cancelled."
    page.goto(get_object_url(Effect.objects.get(id=repeat["id"])))
    expect(page.get_by_role("button", name="Copy")).to_have_count(0)
    assert_accessible(page)
    page.get_by_role("link", name="Open the answer").click()
    expect(page.locator("#verdict")).to_have_text("It happened")


def test_disproved_cancellation_is_not_answered_by_a_later_plan_change(billing, support, new_page):
    cancellation = EffectFactory(subscription="sub-381", outcome="DISPROVED")
    plan_change = EffectFactory(subscription="sub-381", outcome="COMMITTED", action="change-plan")
    page = new_page(support)

    page.goto(get_object_url(cancellation))

    expect(page.locator(".guidance")).to_contain_text("record a decision")
    page.get_by_role("button", name="Copy").click()
    assert re.fullmatch(r"As of .+: Subscription sub-381 is still active\.", read_clipboard(page))
    link = page.locator("#answer").get_by_role("link", name="change-plan")
    expect(link).to_have_attribute("href", get_object_url(plan_change))


def test_two_refunds_of_one_charge_each_keep_their_claim(propose_refund, support):
    first, second = propose_refund(500), propose_refund(250, is_applied=False)

    assert get_copyable_claim(support, first) == "Refunded 500."
    assert get_copyable_claim(support, second) == "Not refunded 250."


def test_committed_effect_answers_after_many_refused_repeats(billing, support):
    committed = EffectFactory(subscription="sub-381", outcome="COMMITTED")
    EffectFactory.create_batch(27, blocked_by=committed, reason="already-committed")

    assert list_subject_answers(support, "sub-381") == [committed]


def test_refusal_caused_by_another_action_has_copyable_claim(billing, support):
    unknown = EffectFactory(action=CANCEL)
    repeat = EffectFactory(blocked_by=unknown, organization_id="carrier")
    plan_change = EffectFactory(blocked_by=unknown, action="change-plan")

    assert get_copyable_claim(support, repeat) is None
    assert get_copyable_claim(support, plan_change) == "The request was not sent."


def test_erased_repeat_links_to_erased_original(billing, support):
    committed = EffectFactory(subscription="sub-381", outcome="COMMITTED", erased=True)
    repeat = EffectFactory(subscription="sub-381", outcome="NOT_DISPATCHED", erased=True)

    assert get_copyable_claim(support, committed) == "The request took effect."
    assert f'{get_object_url(committed)}">Open the answer' in support.read(get_object_url(repeat))


def test_effect_found_without_a_dispatch_answers_for_later_refusals(
    billing, shipper, administrator, support
):
    billing.cancelled.add("sub-381")
    record_restore()
    administrator.submit("/admin/do/resume/", reason="Reviewed.")

    first, repeat = (Effect.objects.get(id=propose_cancel(shipper)["id"]) for _ in range(2))

    assert billing.sent == []
    assert get_copyable_claim(support, first) == "Subscription sub-381 is cancelled."
    assert get_copyable_claim(support, repeat) is None
    assert list_subject_answers(support, "sub-381") == [first]


def test_refusal_without_a_subject_is_not_copyable(billing, shipper, support):
    misspelt = propose_cancel(shipper, input={"subscriptionID": "sub-381"})
    propose_cancel(shipper, "sub-381")
    refusal = Effect.objects.get(id=misspelt["id"])

    assert get_copyable_claim(support, refusal) is None
    assert "Search for what it was about" in support.read(get_object_url(refusal))


def test_subject_page_warns_of_an_earlier_refund_that_its_answer_omits(propose_refund, support):
    def read_page():
        return support.get("/admin/search/", {"q": "sub-381"}, follow=True).text

    propose_refund(640)
    assert "also took effect" not in read_page()

    propose_refund(5, is_applied=False)

    page = read_page()
    assert "Other refund requests also took effect" in page
    assert "amount&quot;:5," in page
