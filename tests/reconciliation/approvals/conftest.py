import json

import pytest

from tests.support.loopback import respond_with
from tests.support.partner import Partner


@pytest.fixture
def billing(billing):
    """Refunds, found by `effectId` in the provider's own list. Over 50,000 needs approval."""

    def list_refunds(call):
        items = [json.loads(sent.body) for sent in billing.sent if sent.target == call.target]
        return billing.records_response or respond_with(200, {"items": items})

    billing.records.script = list_refunds
    billing.verifier["present"] = "body.items.exists(r, r.id == effectId)"
    billing.verifier["absent"] = "body.items.all(r, r.id != effectId)"
    billing.action["input"]["properties"]["amount"] = {}
    billing.action["provider"] |= {
        "method": "POST",
        "json": "{'id': effectId, 'amount': input.amount}",
    }
    billing.install(approval={"when": "input.amount > 50000"})
    return billing


@pytest.fixture
def approver(shipper):
    """A second client of the shipper."""
    return Partner("shipper", scopes=["effects:approve"])
