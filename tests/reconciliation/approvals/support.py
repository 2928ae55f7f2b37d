from datetime import timedelta

from django.db.models import F

from reconciliation.models import Approval
from tests.support.database import disable_triggers
from tests.support.effects import propose_cancel

HELD = ("NOT_DISPATCHED", "approval-required")
COMMITTED = ("COMMITTED", None)
NOT_PENDING = (409, "approval-not-pending")
OUTDATED = (409, "approval-outdated")


def propose_refund(partner, amount=60000, subscription="sub-381", key=None, **fields):
    input = {"subscriptionId": subscription, "amount": amount}
    return propose_cancel(partner, key=key, input=input, **fields)


def reload_effect(partner, effect):
    return partner.get(f"/effects/{effect['id']}").raise_for_status().json()


def backdate_expiry():
    with disable_triggers():
        Approval.objects.update(expires_at=F("expires_at") - timedelta(days=2))
