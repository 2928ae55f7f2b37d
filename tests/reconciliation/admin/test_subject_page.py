"""A subject's page: the current answer for each action, then its history."""

from playwright.sync_api import expect

from broker.core.models import AuditEntry
from broker.search.services import index_all_rows
from reconciliation.admin.formatting import get_subject_url
from reconciliation.admin.subjects import SubjectHistory
from reconciliation.models import Effect
from reconciliation.services import approvals
from tests.portal.fixtures import get_object_url
from tests.portal.test_end_to_end import read_clipboard
from tests.portal.test_search import SEARCH_URL, search_for
from tests.support.approvals import APPROVER, create_pending_proposal
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import EffectFactory, propose_cancel
from tests.support.keyboard import find_control, tab_to_and_press
from tests.support.retention import erase_subject


def read_answers(member, effect):
    """Return each answer on the page of `effect`'s subject, and whether it can be copied."""
    cards = member.get(get_subject_url(effect)).context["cards"]
    return [(card["effect"], card["claim_box"].is_copyable) for card in cards]


def test_each_action_has_its_answer_and_the_history_is_paged(billing, support, monkeypatch):
    monkeypatch.setattr(SubjectHistory, "list_per_page", 4)
    subject = {"subscription": "sub-381"}
    failed = EffectFactory(outcome="DISPROVED", decided=True, **subject)
    committed = EffectFactory(outcome="COMMITTED", **subject)
    repeat = EffectFactory(blocked_by=committed, reason="already-committed")
    unknown = EffectFactory(action="change-plan", organization_id="carrier", **subject)
    blocked = EffectFactory(blocked_by=unknown, action="refund")
    EffectFactory(subscription="sub-382")

    first = support.get(get_subject_url(failed))
    second = support.get(get_subject_url(failed) + first.context["page"].next)

    assert read_answers(support, failed) == [(unknown, True), (blocked, True), (committed, True)]
    assert first.context["cards"][2]["claim_box"].claim.startswith("As of ")
    assert first.context["page"].rows == [blocked, unknown, repeat, committed]
    assert second.context["page"].rows == [failed]
    assert AuditEntry.objects.get(action="subject.view").target_id == failed.subject_id
    assert get_subject_url(failed) in support.read(get_object_url(failed))


def test_pending_approval_is_the_answer_until_it_is_decided(billing, shipper, support):
    proposal = create_pending_proposal(billing)
    assert propose_cancel(shipper, "sub-900")["reason"] == "approval-pending"

    assert read_answers(support, proposal) == [(proposal, True)]
    assert ": Waiting for approval" in support.read(get_subject_url(proposal))

    approvals.deny_proposal(proposal.id, by=APPROVER, reason="Too much.")

    assert ": Waiting for approval" not in support.read(get_subject_url(proposal))


def test_case_variants_have_a_page_each_and_an_erased_one_names_neither(
    billing, shipper, support, administrator
):
    billing.install(case_sensitive=True)
    upper, lower = (
        Effect.objects.get(id=propose_cancel(shipper, name, key=key)["id"])
        for name, key in (("001XYZ", "first"), ("001xyz", "second"))
    )
    index_all_rows()

    assert search_for(support, "001xyz") == [f"{get_subject_url(lower)}?q=001xyz"]
    assert set(search_for(support, "001Xyz")) == {get_subject_url(upper), get_subject_url(lower)}
    assert read_answers(support, upper) == [(upper, True)]
    assert "001xyz differs only in letter case" in support.read(get_subject_url(upper))

    erase_subject(upper)

    html = support.read(get_subject_url(upper))
    assert ("has been erased" in html, "001xyz" in html.lower()) == (True, False)
    assert "001XYZ" not in support.read(get_subject_url(lower))
    assert search_for(support, "subscription:001XYZ") == [get_subject_url(lower)]
    assert administrator.get(get_subject_url(lower)).status_code == 403
    assert support.get(f"/admin/subjects/{'0' * 64}/").status_code == 404
    assert support.get(get_subject_url(lower), {"after": "x"}).status_code == 400


def test_part_of_an_id_leads_to_the_state_of_a_subscription_by_keyboard(
    billing, shipper, support, new_page
):
    for name in ("sub-381", "sub-381", "sub-3815"):
        propose_cancel(shipper, name)
    index_all_rows()
    page = new_page(support, viewport=PHONE_VIEWPORT)
    page.goto("/admin/")

    page.keyboard.type("/b 381\n")
    expect(page.locator(".hits h2")).to_have_text(["subscription:sub-381", "subscription:sub-3815"])
    page.wait_for_load_state()
    assert_accessible(page)
    tab_to_and_press(find_control(page, "subscription:sub-381"))
    expect(page.locator("#answer h2")).to_have_text("cancel-subscription: It happened")
    page.wait_for_load_state()
    assert_accessible(page)
    tab_to_and_press(find_control(page, "Copy"))

    assert read_clipboard(page) == "Subscription sub-381 is cancelled."
    expect(page.locator("tbody tr")).to_have_count(2)


def test_partial_match_says_if_another_effect_has_the_answer(billing, support):
    committed = EffectFactory(outcome="COMMITTED", deduplication_key="ticket-7001")
    EffectFactory(blocked_by=committed, reason="already-committed", deduplication_key="ticket-7002")
    denied = create_pending_proposal(billing)
    approvals.deny_proposal(denied.id, by=APPROVER, reason="Too much.")
    index_all_rows()

    def list_details(text):
        return [hit.detail for hit in support.get(SEARCH_URL, {"q": text}).context["hits"]]

    assert ["Do not answer" in detail for detail in list_details("ket-700")] == [True, False]
    assert any("It was denied" in detail for detail in list_details(denied.deduplication_key[1:]))
