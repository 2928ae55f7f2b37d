"""Expired chains, and shortcuts that run retention services as two compliance members."""

from datetime import UTC, datetime

from broker.core.actors import Actor
from broker.retention.services.disposal import (
    approve_disposal,
    dispose_of_approved,
    propose_disposal,
)
from broker.retention.services.erasure import approve_erasure, request_erasure
from broker.retention.services.holds import lift_hold, place_hold
from tests.support.outcomes import OutcomeFactory, ReferenceFactory

COMPLIANCE_1, COMPLIANCE_2 = Actor("staff", "compliance-1"), Actor("staff", "compliance-2")
EXPIRED_TIMESTAMP = datetime(2015, 3, 2, 9, tzinfo=UTC)


def create_expired_chain(relationship, status="completed", *, at=EXPIRED_TIMESTAMP, **reference):
    """Create a reference with two records at `at`. The second record has `status`."""
    chain = ReferenceFactory(relationship=relationship, at=at, **reference)
    OutcomeFactory(reference=chain, status="planned", at=at)
    OutcomeFactory(reference=chain, status=status, at=at)
    return chain


def create_disposal(*targets):
    return propose_disposal(
        [target.id for target in targets], actor=COMPLIANCE_1, reason="Yearly review."
    )


def create_approved_disposal(*targets):
    """Propose and approve a disposal of `targets`, without running the job that deletes them."""
    disposal = create_disposal(*targets)
    approve_disposal(disposal.id, actor=COMPLIANCE_2, reason="Checked.")
    return disposal


def dispose_of_targets(*targets):
    disposal = create_approved_disposal(*targets)
    dispose_of_approved()
    return disposal


def erase_subject(effect, reason="The customer asked."):
    erasure = request_erasure(effect.id, actor=COMPLIANCE_1, reason=reason)
    approve_erasure(erasure.id, actor=COMPLIANCE_2)
    return erasure


def create_hold(kind, target, reason="Litigation."):
    return place_hold(kind, target, actor=COMPLIANCE_1, reason=reason)


def lift_test_hold(hold):
    return lift_hold(hold.id, actor=COMPLIANCE_2, reason="Settled.")
