from types import SimpleNamespace

import pytest

from reconciliation.services.approvals import withdraw_proposal
from tests.support.approvals import create_pending_proposal
from tests.support.effects import EffectFactory
from tests.support.openapi import get_example
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.redactions import NAME, build_deviations, redact_record
from tests.support.webhooks import register_webhook

NAMED_REF = {"namespace": "consignee", "id": NAME}


@pytest.fixture
def ledger(shipper, carrier, relationship, billing, fake_dns):
    """Return the ids of one of each of the shipper's resources. No example conflicts with them."""
    fake_dns["carrier.example"] = ["93.184.216.34"]  # Only validated: no job runs to connect.
    reference = ReferenceFactory(
        relationship=relationship, external_refs=[{"namespace": "tms", "id": "private-load"}]
    )
    replaced = OutcomeFactory(reference=reference, status="completed", deduplicationKey="private-1")
    head = OutcomeFactory(corrects=replaced)
    named = ReferenceFactory(relationship=relationship, external_refs=[NAMED_REF])
    redact_record(OutcomeFactory(reference=named, **build_deviations(NAMED_REF["id"])).id)
    EffectFactory(decided=True, outcome="DISPROVED", contradicted=True)
    EffectFactory(released=True)
    disproved = EffectFactory(outcome="DISPROVED", reference=reference, subscription="private-2")
    unknown = EffectFactory(deduplication_key="private-3")
    webhook = register_webhook(shipper, get_example("NewWebhook")["url"] + "/private-4")
    withdrawn = create_pending_proposal(billing, "sub-901", caller=shipper.caller)
    withdraw_proposal(withdrawn.id, by=shipper.caller, reason="A mistake.")
    return SimpleNamespace(
        reference=str(reference.id),
        unused_reference=str(ReferenceFactory(relationship=relationship).id),
        replaced=str(replaced.id),
        head=str(head.id),
        disproved=str(disproved.id),
        unknown=str(unknown.id),
        withdrawn=str(withdrawn.id),
        pending=str(create_pending_proposal(billing).id),
        webhook=webhook["id"],
    )
