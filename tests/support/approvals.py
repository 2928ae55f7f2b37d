"""Proposals that wait for approval, and the requests that decide them."""

from broker.core.actors import Actor, Caller
from reconciliation import effects
from reconciliation.models import Effect
from tests.support.effects import CANCEL

APPROVER = Actor("staff", "approver-1")
DEFAULT_PROPOSER = Caller("shipper", "factory")


def create_pending_proposal(billing, subscription="sub-900", *, caller=DEFAULT_PROPOSER, **options):
    """Make `billing` require approval for `subscription`, and return a proposal on it."""
    billing.install(approval={"when": f"input.subscriptionId.startsWith('{subscription[:5]}')"})
    attempt = effects.propose(
        caller,
        action=CANCEL,
        input={"subscriptionId": subscription},
        deduplication_key=f"approve-{subscription}",
        **options,
    )
    assert attempt.reason == "approval-required"
    return Effect.objects.get(id=attempt.id)


def post_decision(partner, proposal, decision="approve", reason="Checked."):
    body = {"decision": decision, "reason": reason}
    return partner.post(f"/effects/{proposal['id']}/approvals", body)


def post_withdrawal(partner, proposal):
    return partner.post(f"/effects/{proposal['id']}/withdrawals", {"reason": "A mistake."})
