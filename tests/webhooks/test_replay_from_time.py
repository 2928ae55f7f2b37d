"""An administrator sends a webhook's events again from a time."""

from datetime import UTC, datetime, timedelta

import pytest

from broker.core import db as sql
from broker.core import feed
from broker.core.models import AuditEntry
from tests.support.browser import assert_accessible
from tests.support.events import emit_events
from tests.support.webhooks import deliver_due_events, register_webhook

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


@pytest.fixture
def emit_at(shipper, monkeypatch):
    """Call it with minutes after `NOON` to commit one event for each, in that order."""

    def emit_at_offsets(*offsets):
        for minutes in offsets:
            with monkeypatch.context() as patch:
                patch.setattr(
                    sql, "get_database_time", lambda m=minutes: NOON + timedelta(minutes=m)
                )
                emit_events(shipper, minutes=minutes)
        feed.assign_all_positions()

    return emit_at_offsets


def test_replay_sends_every_event_since_the_time(
    shipper, receiver, emit_at, administrator, new_page
):
    endpoint = receiver()
    webhook = register_webhook(shipper, endpoint.url)
    emit_at(-600, -1, 0, 90)
    deliver_due_events()
    endpoint.received = []

    page = new_page(administrator, timezone_id="UTC")
    page.goto(f"/admin/webhooks/webhook/{webhook['id']}/")
    page.get_by_role("link", name="Send again").click()
    assert_accessible(page)
    page.get_by_label("From").fill("2026-03-02T12:00")
    page.get_by_label("Reason").fill("The partner restored a backup.")
    page.get_by_role("button", name="Send again").click()
    page.get_by_text("are being sent again").wait_for()
    deliver_due_events()

    assert sorted(event["data"]["minutes"] for event in endpoint.events) == [0, 90]
    entry = AuditEntry.objects.get(action="webhook.replayed")
    assert entry.reason.text == "The partner restored a backup."


def test_replay_skips_no_event_whose_time_is_out_of_order(emit_at):
    offsets = [-900, -400, -70, 5, -25, -20, -15, -10, -5, 0, 30, 10, 200, 400]
    emit_at(*offsets)

    for since in {*offsets, -1000, 1, 401}:
        expected = next((i for i, minutes in enumerate(offsets) if minutes >= since), None)
        assert feed.find_position_before(NOON + timedelta(minutes=since)) == expected


@pytest.mark.parametrize("since", ["2026-03-02T12:01", "9998-12-31T23:59"])
def test_replay_with_no_event_to_send_is_rejected(
    shipper, carrier, receiver, emit_at, administrator, since
):
    url = f"/admin/webhooks/webhook/{register_webhook(shipper, receiver().url)['id']}/do/replay/"
    emit_at(0)
    emit_events(carrier)

    assert "has no events since" in administrator.submit(url, since=since, reason="Asked.")
    assert not AuditEntry.objects.filter(action="webhook.replayed").exists()
