"""The approver's pages, and what support is told about a proposal that needs approval."""

from playwright.sync_api import expect

from reconciliation.admin.answers import build_claim_box
from reconciliation.models import Approval, Effect
from tests.reconciliation.approvals.support import propose_refund
from tests.support.approvals import post_decision, post_withdrawal
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.staff import StaffClient


def get_approval_url(proposal):
    return f"/admin/reconciliation/approval/{proposal['id']}/"


def test_approver_sees_the_request_and_sends_it(billing, shipper, new_page):
    billing.document["connections"]["billing"]["headers"] = {"X-Api-Key": "the-secret-key"}
    billing.action["provider"]["headers"] = {"X-Copy": "the-secret-key"}
    billing.install()
    propose_refund(shipper, onBehalfOf="agent-12")
    page = new_page(StaffClient("approver-1", "approver"))

    page.goto("/admin/")
    page.get_by_role("main").get_by_role("link", name="Waiting for approval").click()
    page.get_by_role("link", name="subscription:sub-381").click()
    shown = page.locator("#request").inner_text()
    assert "x-api-key: ***" in shown
    assert "the-secret-key" not in page.content()
    assert_accessible(page)
    page.get_by_role("link", name="Approve and send").click()
    assert page.locator("#request").inner_text() == shown
    page.get_by_label("Reason").fill("The goods were returned.")
    assert not billing.sent
    page.get_by_role("button", name="Approve and send").click()

    expect(page.locator(".verdict")).to_contain_text("COMMITTED")
    [call] = billing.sent
    assert shown.startswith(f"{call.method} {billing.provider.url}{call.target}\n")
    assert shown.endswith(f"\n\n{call.body.decode()}")
    assert f"idempotency-key: {call.headers['idempotency-key']}" in shown
    page.set_viewport_size(PHONE_VIEWPORT)
    assert_accessible(page)


def test_roles_and_stale_forms(billing, shipper, support, administrator):
    first, second = (StaffClient(f"approver-{n}", "approver") for n in (1, 2))
    proposals = [propose_refund(shipper, subscription=f"sub-{n}\u202e") for n in range(3)]
    approved, denied, withdrawn = map(get_approval_url, proposals)
    post_withdrawal(shipper, proposals[2])

    assert "sub-0\\u202e" in first.read(approved)
    assert "Approve and send" not in support.read(approved)
    assert support.post(f"{approved}do/approve/", {"reason": "Yes."}).status_code == 403
    assert administrator.get(approved).status_code == 403
    assert first.get("/admin/reconciliation/effect/").status_code == 403
    assert "Approved. Subscription" in first.submit(f"{approved}do/approve/", reason="Yes.")
    assert "approver-1 approved it" in second.submit(f"{approved}do/approve/", reason="Yes.")
    assert "It was denied" in first.submit(f"{denied}do/deny/", reason="No.")
    assert "already withdrawn" in first.submit(f"{withdrawn}do/approve/", reason="Yes.")

    assert (Approval.objects.pending().count(), len(billing.sent)) == (0, 1)


def test_support_cannot_copy_not_sent_while_it_may_be_sent(billing, shipper, approver, support):
    def get_claim_box(effect):
        return build_claim_box(Effect.objects.get(id=effect["id"]))

    proposal, repeat = propose_refund(shipper), propose_refund(shipper)
    url = f"/admin/reconciliation/effect/{proposal['id']}/"

    assert get_claim_box(proposal).claim == proposal["claim"]
    assert not get_claim_box(repeat).is_copyable
    assert "may still be sent" in get_claim_box(repeat).remark
    pages = [support.read(url)]
    effect = post_decision(approver, proposal).json()
    pages.append(support.read(url))

    assert not [page for page in pages if "never sent" in page or "was not sent" in page]
    for earlier in (proposal, repeat):
        box = get_claim_box(earlier)
        assert (box.is_copyable, effect["id"] in box.source_url) == (False, True)
