"""No event is lost to a long outage of the endpoint, or delayed by a step of the database clock."""

import time
from datetime import timedelta
from email.utils import formatdate

import pytest

from broker.core import db as sql
from broker.core import feed
from broker.webhooks.models import Retry, Webhook
from tests.support.events import emit_events, read_feed
from tests.support.webhooks import deliver_due_events, register_webhook

EVENT_COUNT = 6


def advance_clock(elapsed):
    """Shift every stored delivery time, as if the database clock had moved by `elapsed`."""
    for model in (Webhook, Retry):
        columns = [f.column for f in model._meta.fields if f.get_internal_type() == "DateTimeField"]
        shifts = ", ".join(f"{column} = {column} - %(elapsed)s" for column in columns)
        sql.execute_sql(f"UPDATE {model._meta.db_table} SET {shifts}", {"elapsed": elapsed})


def deliver_for_four_days():
    for _ in range(8):
        deliver_due_events()
        advance_clock(timedelta(hours=14))


def get_webhook_state(partner):
    [webhook] = partner.list("/webhooks")
    return webhook


def get_event_numbers(endpoint):
    return sorted(event["data"]["n"] for event in endpoint.events)


def restore_endpoint(endpoint):
    endpoint.received, endpoint.respond = [], lambda _: 204


def resume_webhook(administrator):
    url = f"/admin/webhooks/webhook/{Webhook.objects.get().id}/do/resume/"
    return administrator.submit(url, reason="The partner asked.")


def get_backoff_seconds():
    webhook = Webhook.objects.get()
    return (webhook.available_at - webhook.last_failure_at).total_seconds()


@pytest.fixture
def disabled_endpoint(shipper, receiver):
    endpoint = receiver(lambda _: 503)
    register_webhook(shipper, endpoint.url)
    emit_events(shipper, count=EVENT_COUNT)
    deliver_for_four_days()
    assert get_webhook_state(shipper)["status"] == "disabled"
    return endpoint


def test_resume_delivers_every_event_of_a_long_outage(shipper, disabled_endpoint, administrator):
    restore_endpoint(disabled_endpoint)
    resume_webhook(administrator)
    assert get_webhook_state(shipper)["status"] == "failing"
    deliver_due_events()

    assert get_event_numbers(disabled_endpoint) == list(range(EVENT_COUNT))
    assert get_webhook_state(shipper)["status"] == "healthy"


def test_resume_during_the_outage_restarts_the_retries(shipper, disabled_endpoint, administrator):
    resume_webhook(administrator)
    deliver_due_events()
    state = get_webhook_state(shipper)
    assert (state["status"], state["retrying"]) == ("failing", EVENT_COUNT)

    restore_endpoint(disabled_endpoint)
    advance_clock(timedelta(seconds=5))
    deliver_due_events()
    assert get_event_numbers(disabled_endpoint) == list(range(EVENT_COUNT))


def test_replay_is_not_healthy_before_a_delivery(shipper, disabled_endpoint):
    response = shipper.post(
        f"/webhooks/{get_webhook_state(shipper)['id']}/replay", {"after": "start"}
    )

    assert response.json()["status"] == "failing"


def test_rejected_event_is_parked_while_others_are_delivered(shipper, receiver):
    endpoint = receiver(lambda received: 500 if received.event["data"].get("rejected") else 204)
    webhook = register_webhook(shipper, endpoint.url)
    emit_events(shipper, rejected=True)
    deliver_due_events()
    advance_clock(timedelta(days=2))
    deliver_due_events()
    emit_events(shipper)
    deliver_due_events()
    advance_clock(timedelta(days=2))
    deliver_due_events()

    state = get_webhook_state(shipper)
    assert (state["status"], state["retrying"], state["parked"]) == ("failing", 0, 1)
    restore_endpoint(endpoint)
    advance_clock(timedelta(days=30))
    deliver_due_events()
    assert endpoint.received == []

    shipper.post(f"/webhooks/{webhook['id']}/replay", {"after": read_feed(shipper)[1]})
    deliver_due_events()
    assert [event["data"] for event in endpoint.events] == [{"n": 0, "rejected": True}]
    assert get_webhook_state(shipper)["status"] == "healthy"


def test_undelivered_backlog_is_not_healthy(shipper, receiver, monkeypatch):
    register_webhook(shipper, receiver().url)
    an_hour_ago = sql.get_database_time() - timedelta(hours=1)
    with monkeypatch.context() as patch:
        patch.setattr(sql, "get_database_time", lambda: an_hour_ago)
        emit_events(shipper)
    feed.assign_all_positions()

    assert get_webhook_state(shipper)["status"] == "delayed"
    deliver_due_events()
    assert get_webhook_state(shipper)["status"] == "healthy"


def test_resume_of_a_healthy_webhook_reports_no_change(shipper, receiver, administrator):
    register_webhook(shipper, receiver().url)

    assert "Nothing was changed" in resume_webhook(administrator)


def test_retry_after_date_pauses_the_endpoint(shipper, receiver):
    def respond(_received):
        return 503, {"Retry-After": formatdate(time.time() + 900, usegmt=True)}

    register_webhook(shipper, receiver(respond).url)
    emit_events(shipper)
    deliver_due_events()

    assert get_backoff_seconds() == pytest.approx(900, abs=30)


@pytest.mark.parametrize(
    ("retry_after", "expected_seconds"),
    [
        ("Sun, 06 Nov 1994 08:59:37 GMT", 600),
        ("Sunday, 06-Nov-94 08:59:37 GMT", 600),
        ("Sun Nov  6 08:59:37 1994", 600),
        ("Sun, 06 Nov 1994 08:39:37 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 3600),
        ("9" * 5000, 3600),
        ("Sun, 99 Nov 99999999999999999999 08:59:37 GMT", 0),
        ("soon", 0),
    ],
    ids=["imf", "rfc-850", "asctime", "past", "distant", "huge", "overflow", "invalid"],
)
def test_retry_after_is_relative_to_the_date_header(
    shipper, receiver, retry_after, expected_seconds
):
    headers = f"Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: {retry_after}\r\n"
    response = f"HTTP/1.1 429 Slow down\r\n{headers}Content-Length: 0\r\n\r\n".encode()
    register_webhook(shipper, receiver(lambda _: response).url)
    emit_events(shipper)
    deliver_due_events()

    assert Webhook.objects.get().last_failure == "The endpoint answered 429."
    assert get_backoff_seconds() == pytest.approx(expected_seconds, abs=30)


@pytest.mark.parametrize("response", [(429, {"Retry-After": "900"}), 410])
def test_no_request_starts_after_retry_after_or_410(shipper, receiver, response):
    endpoint = receiver(lambda _: response)
    register_webhook(shipper, endpoint.url)
    emit_events(shipper, count=40)
    deliver_due_events()

    assert len(endpoint.received) <= 16


def test_new_events_are_delivered_after_the_clock_steps_back(shipper, receiver):
    endpoint = receiver()
    register_webhook(shipper, endpoint.url)
    emit_events(shipper)
    deliver_due_events()

    advance_clock(-timedelta(minutes=30))
    emit_events(shipper)
    deliver_due_events()

    assert len(endpoint.received) == 2


@pytest.mark.parametrize(("response", "seconds"), [(500, 5), ((429, {"Retry-After": "900"}), 900)])
def test_backoff_keeps_its_length_after_the_clock_steps_back(shipper, receiver, response, seconds):
    endpoint = receiver(lambda _: response)
    register_webhook(shipper, endpoint.url)
    emit_events(shipper)
    deliver_due_events()
    restore_endpoint(endpoint)

    advance_clock(-timedelta(minutes=30))
    deliver_due_events()
    assert endpoint.received == []
    advance_clock(timedelta(seconds=seconds))
    deliver_due_events()
    assert len(endpoint.received) == 1
