"""Decisions that overlap: each waits for the subject's lock, and gets it in the given order."""

from functools import partial

import pytest

from reconciliation.models import Approval, Subject
from reconciliation.services import approvals
from tests.reconciliation.approvals.support import HELD, backdate_expiry, propose_refund
from tests.support.approvals import post_decision, post_withdrawal
from tests.support.effects import get_state
from tests.support.evidence import assert_intact
from tests.support.partner import Partner
from tests.support.races import call_and_disconnect, run_concurrently


def test_two_approvers_at_once(billing, shipper, approver):
    proposal = propose_refund(shipper)
    calls = [partial(post_decision, client, proposal) for client in (approver, Partner("shipper"))]

    responses = run_concurrently(*calls, blocked_on=Subject.objects.get())

    assert sorted(response.status_code for response in responses) == [200, 201]
    assert len({response.json()["id"] for response in responses}) == len(billing.sent) == 1
    assert_intact()


@pytest.mark.parametrize("is_approval_first", [True, False])
@pytest.mark.parametrize("rival", ["withdrawn", "denied"])
def test_approval_racing_another_decision(billing, shipper, approver, rival, is_approval_first):
    proposal = propose_refund(shipper)
    calls = [
        partial(post_decision, approver, proposal),
        partial(post_withdrawal, shipper, proposal)
        if rival == "withdrawn"
        else partial(post_decision, Partner("shipper"), proposal, "deny"),
    ]

    responses = run_concurrently(
        *(calls if is_approval_first else calls[::-1]), blocked_on=Subject.objects.get()
    )

    assert [response.status_code for response in responses] == [201, 409]
    expected = ("approved", 1) if is_approval_first else (rival, 0)
    assert (Approval.objects.get().status, len(billing.sent)) == expected


def test_approval_that_waits_past_the_expiry_is_not_sent(billing, shipper, approver):
    proposal = propose_refund(shipper)

    def expire():
        backdate_expiry()
        approvals.expire_due_approvals()

    response, _ = run_concurrently(
        partial(post_decision, approver, proposal), expire, blocked_on=Subject.objects.get()
    )

    assert (response.json()["approvalStatus"], billing.sent) == ("expired", [])


def test_expiry_during_the_dispatch_changes_nothing(billing, shipper, approver):
    proposal = propose_refund(shipper)

    def expire_and_respond(_call):
        backdate_expiry()
        call_and_disconnect(partial(approvals.expire_if_due, proposal["id"]))
        return billing.replies

    billing.provider.script = expire_and_respond

    assert post_decision(approver, proposal).json()["approval"]["status"] == "approved"
    assert len(billing.sent) == 1


def test_smaller_amount_cannot_overtake_a_proposal(billing, shipper):
    propose_refund(shipper, 1)
    calls = [partial(propose_refund, shipper, amount) for amount in (60000, 70000, 2)]

    first, *others = run_concurrently(*calls, blocked_on=Subject.objects.get())

    assert get_state(first) == HELD
    assert [other["blockedBy"] for other in others] == [first["id"]] * 2
    assert len(billing.sent) == 1
