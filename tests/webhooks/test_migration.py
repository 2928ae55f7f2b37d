"""Migrating webhook rows from the release that dropped failed events loses no event."""

from contextlib import contextmanager
from importlib import import_module

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from broker.core import db as sql
from broker.core import feed
from broker.webhooks.models import Webhook
from tests.support.events import RECORDED, emit_events, read_feed
from tests.support.webhooks import deliver_due_events, register_webhook


@contextmanager
def use_released_schema():
    """Roll the webhook tables back for the block, and migrate them forward after it."""
    MigrationExecutor(connection).migrate([("webhooks", "0001_tables")])
    try:
        yield
    finally:
        executor = MigrationExecutor(connection)
        executor.migrate(executor.loader.graph.leaf_nodes())


def test_given_up_events_are_parked_and_sent_on_resume(shipper, carrier, receiver, administrator):
    endpoint, replayed, unaffected = receiver(), receiver(), receiver()
    emit_events(shipper, label="before")
    webhook_id = register_webhook(shipper, endpoint.url, types=[RECORDED])["id"]
    replayed_id = register_webhook(shipper, replayed.url)["id"]
    register_webhook(shipper, unaffected.url)
    register_webhook(carrier, receiver().url)
    shipper.post(f"/webhooks/{replayed_id}/replay", {"after": "start"})
    emit_events(shipper, carrier, count=2, label="given up")
    emit_events(shipper, type="broker.effect.decided.v1", label="other type")
    emit_events(carrier, label="other partner")
    deliver_due_events()
    endpoint.received, unaffected.received = [], []

    with use_released_schema():
        sql.execute_sql(
            "UPDATE webhook SET given_up = 2 WHERE id IN (%s, %s)", [webhook_id, replayed_id]
        )
        sql.execute_sql(
            "UPDATE api_client SET revoked_at = now() WHERE organization_id = 'carrier'"
        )
    deliver_due_events()

    states = [(webhook["status"], webhook["parked"]) for webhook in shipper.list("/webhooks")]
    assert states == [("failing", 2), ("failing", 4), ("healthy", 0)]
    assert endpoint.received == unaffected.received == []
    assert Webhook.objects.get(id=webhook_id).registered_by == shipper.client
    assert Webhook.objects.get(suspended_at__isnull=False).organization_id == carrier.id

    administrator.submit(f"/admin/webhooks/webhook/{webhook_id}/do/resume/", reason="Upgraded.")
    deliver_due_events()
    assert [event["data"]["label"] for event in endpoint.events] == ["given up"] * 2


def test_events_stored_before_feed_heads_existed_stay_readable(shipper, carrier):
    emit_events(shipper, carrier, count=2)
    emit_events(shipper)
    feed.assign_all_positions()
    migration = import_module("broker.core.migrations.0008_feed_head")

    with connection.cursor() as cursor:
        cursor.execute("DROP FUNCTION broker_advance_feed_heads CASCADE; DELETE FROM feed_head")
        cursor.execute(migration.MAINTAIN_FEED_HEAD)

    assert [len(read_feed(partner)[0]) for partner in (shipper, carrier)] == [3, 2]
    assert [feed.get_last_event(partner.id).position for partner in (shipper, carrier)] == [3, 2]
