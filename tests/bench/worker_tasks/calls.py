"""Ledger setup, and the workloads that call the Python API."""

import time

from broker.checkpoints import services
from broker.core import feed
from broker.core.actors import SCOPES, Actor, Caller
from broker.core.models import Organization, PendingEvent
from broker.core.services import partners
from broker.core.startup import prepare_database
from reconciliation import effects
from tests.bench import payloads
from tests.bench.measurement import time_calls

SETUP_ACTOR = Actor("command", "bench")


def set_up_ledger():
    prepare_database()
    if not Organization.objects.exists():
        for name in (*payloads.PARTIES, payloads.SMALL_PARTNER):
            partners.add_organization(name, by=SETUP_ACTOR)
        for name, parties in payloads.RELATIONSHIPS.items():
            partners.add_relationship(
                name, organization_ids=parties, retention="P7Y", by=SETUP_ACTOR
            )


def add_client(organization_id):
    organization = Organization.objects.get(id=organization_id)
    client, secret = partners.add_client(organization, scopes=list(SCOPES), by=SETUP_ACTOR)
    return str(client), secret


def position_events():
    while PendingEvent.objects.exists():
        if feed.assign_event_positions() is None:
            time.sleep(0.002)


def finish_deferred_work():
    """Do now what the background jobs would do in their next iteration."""
    position_events()


def sign_checkpoints():
    services.create_checkpoint()


def propose_effect(subscription, organization_id=payloads.SHIPPER, reference_id=None):
    return effects.propose(
        Caller(organization_id, "bench"),
        action="no-op",
        input={"subscriptionId": subscription},
        deduplication_key=subscription,
        execution_reference_id=reference_id,
    )


def time_effects(prefix, threads, seconds):
    def run_effect(key):
        assert propose_effect(key).outcome is effects.Outcome.COMMITTED

    return time_calls(run_effect, prefix, threads, seconds)
