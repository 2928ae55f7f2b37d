"""A proposal, its approved effect and its retries are not mistaken for one another."""

from io import StringIO

import pytest
from django.core.management import call_command

from outcome_broker_client.errors import UnavailableError, WaitTimeoutError
from outcome_broker_client.testing import FakeBroker, FakeResult
from reconciliation.rules.claims import get_approval_claim
from tests.reconciliation.approvals.support import COMMITTED, HELD, propose_refund
from tests.support.approvals import post_decision, post_withdrawal
from tests.support.effects import get_state, release_effect
from tests.support.events import read_feed
from tests.support.loopback import respond_with
from tests.support.mcp import call_tool, get_text
from tests.support.staff import StaffClient


def test_approver_is_warned_of_a_repeat(billing, shipper, approver):
    staff = StaffClient("approver-1", "approver")

    def read_form(proposal):
        assert get_state(proposal) == HELD
        return staff.read(f"/admin/reconciliation/approval/{proposal['id']}/do/approve/")

    first = propose_refund(shipper)
    assert "If you approve" not in read_form(first)
    committed = post_decision(approver, first).json()

    repeat = propose_refund(shipper, follows=committed["id"])
    assert "the change is made again" in read_form(repeat)
    assert approver.get(f"/effects/{repeat['id']}/approvals").json()["follows"] == committed["id"]

    billing.records_response = respond_with(503, {})
    release_effect(released_id := post_decision(approver, repeat).json()["id"])
    third = propose_refund(shipper, amount=70000)
    assert "may be made twice" in read_form(third)
    assert [
        approver.get(f"/effects/{proposal['id']}/approvals").json()["releasedEffectId"]
        for proposal in (repeat, third)
    ] == [None, released_id]


def test_requests_with_a_related_id(billing, shipper, approver):
    proposal, retry = propose_refund(shipper), propose_refund(shipper)
    output = StringIO()
    call_command("recover", proposal["id"], reason="Check.", stdout=output)
    assert "may still be sent" in output.getvalue()
    assert proposal["id"] in post_withdrawal(shipper, retry).json()["detail"]

    billing.records_response = respond_with(503, {})
    effect = post_decision(approver, proposal).json()
    billing.records_response = None
    assert post_withdrawal(shipper, effect).json()["approvalStatus"] == "approved"
    recovered = shipper.post(f"/effects/{proposal['id']}/recoveries", {"reason": "Check."}).json()

    assert (recovered["id"], get_state(recovered)) == (effect["id"], COMMITTED)
    assert len(billing.sent) == 1


def test_feed_and_tools_do_not_report_a_sent_change_as_not_sent(billing, shipper, approver):
    proposal, retry = propose_refund(shipper), propose_refund(shipper)
    post_decision(approver, proposal)

    events, _ = read_feed(shipper)
    flagged = [event for event in events if event["data"].get("approvalRequired")]
    assert [event["subject"] for event in flagged] == [proposal["id"]]
    for blocked in (retry, propose_refund(shipper)):
        text = get_text(call_tool(shipper, "get_effect", {"id": blocked["id"]}))
        assert "was not sent" not in text
        assert "do not report a failure" in text
    assert "approval.effectId" in get_text(call_tool(shipper, "find_effects", {}))


def test_fake_broker_has_the_blocker_and_claim_of_the_broker():
    fake = FakeBroker("pending", FakeResult("NOT_DISPATCHED", "approval-pending"), "denied")
    client = fake.create_client()
    proposal, retry = (
        client.propose_effect({"action": "refund", "input": {}, "deduplicationKey": key})
        for key in ("first", "second")
    )

    assert retry["blockedBy"] == proposal["id"]
    denied = client.wait_for_effect(proposal["id"])
    assert denied["claim"] == get_approval_claim("denied", is_after_data_loss=False)


def test_failed_wait_does_not_imply_that_nothing_was_sent():
    client = FakeBroker("UNKNOWN", UnavailableError).create_client(max_attempts=1)
    effect = client.propose_effect({"action": "refund", "input": {}, "deduplicationKey": "key"})

    for error_class in (UnavailableError, WaitTimeoutError):
        with pytest.raises(error_class) as raised:
            client.wait_for_effect(effect["id"], timeout=1)
        assert raised.value.may_have_been_applied
