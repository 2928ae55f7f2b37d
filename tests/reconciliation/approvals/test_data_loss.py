"""A restore that loses an approval must not let it be sent again, or be reported as not sent."""

import pytest

from reconciliation.models import Approval
from reconciliation.services import data_loss
from tests.reconciliation.approvals.support import COMMITTED, HELD, propose_refund
from tests.reconciliation.dispatch.test_lost_effects import advance_time, simulate_data_loss
from tests.support.approvals import post_decision
from tests.support.database import disable_triggers
from tests.support.effects import ADMINISTRATOR, build_cancel_body, get_state
from tests.support.partner import get_error_summary


@pytest.fixture
def sent(billing, shipper, approver):
    """A proposal, and the effect that its approval sent."""
    proposal = propose_refund(shipper, key="large")
    return proposal, post_decision(approver, proposal).json()


def revert_to_pending(effect):
    """Restore the state in which the proposal of `effect` was still pending."""
    with disable_triggers():
        columns = dict.fromkeys(["decided_by", "decided_at", "entry", "approved_effect_id"])
        Approval.objects.update(status="pending", **columns)
    simulate_data_loss(effect)


@pytest.mark.parametrize("have_checks_ended", [False, True])
def test_second_approval_finds_the_lost_effect(billing, approver, sent, have_checks_ended):
    proposal, effect = sent
    revert_to_pending(effect)
    if have_checks_ended:
        data_loss.end_checks(actor=ADMINISTRATOR, reason="Everything was resent.")
    billing.disable_records()
    assert get_error_summary(post_decision(approver, proposal)) == (503, "action-paused")
    billing.enable_records()

    found = post_decision(approver, proposal).json()

    assert (found["id"], get_state(found)) == (effect["id"], COMMITTED)
    assert (found["foundWithoutDispatch"], len(billing.sent)) == (True, 1)


def test_denial_after_a_loss_does_not_claim_that_nothing_was_sent(billing, shipper, approver, sent):
    proposal, effect = sent
    revert_to_pending(effect)

    denied = post_decision(approver, proposal, "deny").json()

    assert denied["claim"].endswith("may have been approved and sent earlier.")
    data_loss.waive_wait(actor=ADMINISTRATOR, reason="Nothing is in flight.")
    body = build_cancel_body(input={"subscriptionId": "sub-381", "amount": 60000})
    assert get_error_summary(shipper.post("/effects", body)) == (503, "action-paused")


def test_lost_proposal_is_pending_again_and_is_not_resent(billing, shipper, approver, sent):
    simulate_data_loss(*sent)
    billing.install(precondition={"connection": "records", "path": "/state", "holds": "false"})

    proposal = propose_refund(shipper, key="large")

    assert get_state(proposal) == HELD
    advance_time(days=30)
    found = post_decision(approver, proposal).json()
    assert (found["id"], found["foundWithoutDispatch"]) == (sent[1]["id"], True)
    assert len(billing.sent) == 1
