import threading
from datetime import timedelta

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from django.db.models import F
from django.db.models.functions import Now
from standardwebhooks.webhooks import Webhook as Verifier
from standardwebhooks.webhooks import WebhookVerificationError

from broker.core import db as sql
from broker.core.services.partners import revoke_client
from broker.webhooks import delivery_state, delivery_workers, http_client, retry_policy
from broker.webhooks.models import Retry, Secret, Webhook
from tests.support.events import RECORDED, emit_events, read_feed
from tests.support.outcomes import OutcomeFactory, ReferenceFactory
from tests.support.partner import SETUP_ACTOR
from tests.support.waiting import wait_until
from tests.support.webhooks import (
    LOOPBACK,
    deliver_due_events,
    make_retries_due,
    register_webhook,
    start_delivery_workers,
)

CORRECTED = "pcx.execution-outcome.corrected.v1"
DECIDED = "broker.effect.decided.v1"


def get_webhook_state(partner, webhook):
    return partner.get(f"/webhooks/{webhook['id']}").json()


def get_event_numbers(endpoint):
    return sorted(event["data"]["n"] for event in endpoint.events)


def test_stock_libraries_accept_a_delivery(shipper, receiver):
    endpoint = receiver()
    webhook = register_webhook(shipper, endpoint.url + "?tenant=a%20b")
    emit_events(shipper)
    deliver_due_events()

    [received], [in_feed] = endpoint.received, read_feed(shipper)[0]
    assert received.path == "/hook?tenant=a%20b"
    assert Verifier(webhook["secret"]).verify(received.body, received.headers) == in_feed
    assert received.headers["webhook-id"] == in_feed["id"]
    event = from_http_event(HTTPMessage(received.headers, received.body))
    assert (event.get_type(), event.get_data()) == (RECORDED, {"n": 0})


def test_webhook_gets_only_its_own_types_committed_after_it(shipper, carrier, receiver):
    endpoint = receiver()
    emit_events(shipper, label="before")
    register_webhook(shipper, endpoint.url, types=[RECORDED])
    emit_events(carrier, label="not theirs")
    emit_events(shipper, type=DECIDED, label="other type")
    emit_events(shipper, carrier, label="expected")
    deliver_due_events()
    deliver_due_events()

    assert [event["data"]["label"] for event in endpoint.events] == ["expected"]


def test_backlog_longer_than_a_batch_is_delivered_once(shipper, receiver, monkeypatch):
    monkeypatch.setattr(delivery_state, "BATCH_SIZE", 20)
    monkeypatch.setattr(delivery_workers, "BATCH_SECONDS", 0)
    endpoint = receiver()
    register_webhook(shipper, endpoint.url, types=[RECORDED])
    emit_events(shipper, type=DECIDED, count=45)
    emit_events(shipper, count=45)
    deliver_due_events()

    assert get_event_numbers(endpoint) == list(range(45))


def test_failed_event_is_retried_after_five_seconds_and_blocks_no_other(shipper, receiver):
    endpoint = receiver(lambda received: 500 if received.event["data"]["n"] == 0 else 200)
    webhook = register_webhook(shipper, endpoint.url)
    emit_events(shipper, count=3)
    deliver_due_events()

    retry, state = Retry.objects.get(), get_webhook_state(shipper, webhook)
    assert get_event_numbers(endpoint)[-2:] == [1, 2]
    assert retry.due_at - retry.first_failed_at == timedelta(seconds=5)
    assert (state["status"], state["retrying"]) == ("failing", 1)
    assert state["lastFailure"] == "The endpoint answered 500."

    endpoint.respond = lambda _: 200
    make_retries_due()
    deliver_due_events()
    assert get_webhook_state(shipper, webhook)["status"] == "healthy"


def test_event_is_parked_only_after_three_days(shipper, receiver):
    endpoint = receiver(lambda _: 500)
    webhook = register_webhook(shipper, endpoint.url)
    emit_events(shipper)
    deliver_due_events()

    delays = []
    while retry := Retry.objects.exclude(due_at=None).first():
        delays.append(delay := retry.due_at - sql.get_database_time())
        Retry.objects.update(due_at=Now(), first_failed_at=F("first_failed_at") - delay)
        deliver_due_events()

    assert timedelta(days=3) <= sum(delays, timedelta()) + timedelta(minutes=1) < timedelta(days=4)
    assert delays[:10] == sorted(delays[:10])
    assert get_webhook_state(shipper, webhook)["parked"] == 1


def test_endpoint_that_is_down_is_only_probed_and_then_gets_everything(shipper, receiver):
    endpoint = receiver(lambda _: 503)
    register_webhook(shipper, endpoint.url)
    emit_events(shipper, count=200)
    deliver_due_events()
    attempt_count = len(endpoint.received)
    make_retries_due()
    deliver_due_events()

    assert attempt_count < retry_policy.DOWN_AFTER_FAILURES + delivery_workers.MAX_IN_FLIGHT
    assert len(endpoint.received) == attempt_count + delivery_workers.PROBE_COUNT

    endpoint.received, endpoint.respond = [], lambda _: 200
    Retry.objects.update(due_at=Now() + timedelta(hours=12))
    Webhook.objects.update(available_at=Now())
    deliver_due_events()
    assert get_event_numbers(endpoint) == list(range(200))


def test_retry_after_pauses_the_endpoint(shipper, receiver):
    register_webhook(shipper, receiver(lambda _: (429, {"Retry-After": "900"})).url)
    emit_events(shipper)
    deliver_due_events()

    webhook = Webhook.objects.get()
    assert webhook.available_at - webhook.last_failure_at == timedelta(seconds=900)


@pytest.mark.parametrize(("status", "failing_for"), [(410, 0), (500, 3)])
def test_endpoint_that_is_gone_is_disabled_until_a_replay(shipper, receiver, status, failing_for):
    endpoint = receiver(lambda _: status)
    webhook = register_webhook(shipper, endpoint.url)
    Webhook.objects.update(failing_since=Now() - timedelta(days=failing_for))
    emit_events(shipper)
    deliver_due_events()
    emit_events(shipper)
    make_retries_due()
    deliver_due_events()

    assert (get_webhook_state(shipper, webhook)["status"], len(endpoint.received)) == (
        "disabled",
        1,
    )

    endpoint.received, endpoint.respond = [], lambda _: 200
    feed, end = read_feed(shipper)
    shipper.post(f"/webhooks/{webhook['id']}/replay", {"after": end})
    deliver_due_events()
    assert {event["id"] for event in endpoint.events} == {event["id"] for event in feed}


@pytest.mark.parametrize(
    ("response", "failure"),
    [
        (b"\x00secret nonsense\r\n\r\n", "The connection broke, or the answer was not HTTP."),
        (b"", "The connection broke, or the answer was not HTTP."),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", None),
        (b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 1_000_000, None),
    ],
    ids=["garbage", "hang-up", "cut-short", "huge"],
)
def test_result_depends_only_on_the_status_code(shipper, receiver, response, failure):
    webhook = register_webhook(shipper, receiver(lambda _: response).url)
    emit_events(shipper)
    deliver_due_events()

    state = get_webhook_state(shipper, webhook)
    assert (state["lastFailure"], bool(state["lastSuccessAt"])) == (failure, not failure)


def test_timeout_is_a_failure(shipper, receiver, monkeypatch):
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 0.1)
    endpoint = receiver()
    endpoint.respond = endpoint.hang
    webhook = register_webhook(shipper, endpoint.url)
    emit_events(shipper)
    deliver_due_events()

    assert (
        get_webhook_state(shipper, webhook)["lastFailure"] == "No answer came within 0.1 seconds."
    )


def test_hanging_endpoint_delays_no_other_and_has_one_worker(shipper, receiver, monkeypatch):
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(delivery_state, "LEASE_DURATION", timedelta(minutes=10))
    hanging, healthy = receiver(), receiver()
    hanging.respond = hanging.hang
    register_webhook(shipper, hanging.url)
    register_webhook(shipper, healthy.url)
    emit_events(shipper, count=100)

    first, second = start_delivery_workers(), start_delivery_workers()
    wait_until(lambda: len(healthy.received) == 100 and hanging.received)

    assert (len(first), len(second)) == (2, 0)
    assert len(hanging.received) <= delivery_workers.MAX_IN_FLIGHT


def test_replay_is_not_overwritten_by_a_batch_in_flight(shipper, receiver):
    may_respond = threading.Event()
    endpoint = receiver(lambda _: may_respond.wait() and 200)
    emit_events(shipper, label="old")
    webhook = register_webhook(shipper, endpoint.url)
    emit_events(shipper, label="new")
    [worker] = start_delivery_workers()
    wait_until(lambda: endpoint.received)

    response = shipper.post(f"/webhooks/{webhook['id']}/replay", {"after": "start"})
    may_respond.set()
    worker.result(60)
    deliver_due_events()

    assert response.status_code == 202
    assert sorted(event["data"]["label"] for event in endpoint.events) == ["new", "new", "old"]


def test_replay_from_where_the_webhook_started(shipper, receiver):
    endpoint = receiver()
    emit_events(shipper, label="old")
    webhook = register_webhook(shipper, endpoint.url)
    emit_events(shipper, label="new")
    deliver_due_events()

    shipper.post(f"/webhooks/{webhook['id']}/replay", {"after": webhook["startedAfter"]})
    deliver_due_events()

    assert [event["data"]["label"] for event in endpoint.events] == ["new", "new"]


def test_replaced_secrets_sign_for_a_day(shipper, receiver):
    endpoint = receiver()
    webhook = register_webhook(shipper, endpoint.url)
    rotate_url = f"/webhooks/{webhook['id']}/rotate-secret"
    secrets = [
        webhook["secret"],
        *(shipper.http.post(rotate_url).json()["secret"] for _ in range(2)),
    ]

    def deliver_after(hours):
        Secret.objects.update(expires_at=F("expires_at") - timedelta(hours=hours))
        emit_events(shipper)
        deliver_due_events()
        return endpoint.received[-1]

    within, past = deliver_after(23), deliver_after(1)

    for secret in secrets:
        Verifier(secret).verify(within.body, within.headers)
    Verifier(secrets[-1]).verify(past.body, past.headers)
    with pytest.raises(WebhookVerificationError):
        Verifier(secrets[0]).verify(past.body, past.headers)


def test_nothing_goes_to_a_deleted_webhook_or_a_revoked_partner(shipper, carrier, receiver):
    endpoint = receiver()
    deleted = register_webhook(shipper, endpoint.url)
    register_webhook(carrier, endpoint.url)
    emit_events(shipper, carrier)

    assert shipper.http.delete(f"/webhooks/{deleted['id']}").status_code == 204
    revoke_client(carrier.client, by=SETUP_ACTOR, reason="The contract ended.")
    deliver_due_events()

    assert endpoint.received == []


def test_delivery_interrupted_by_sigkill_is_repeated(shipper, receiver, serve):
    endpoint = receiver()
    endpoint.respond = endpoint.hang
    register_webhook(shipper, endpoint.url)
    emit_events(shipper)
    server = serve(jobs=True, BROKER_WEBHOOK_ALLOW=LOOPBACK)
    wait_until(lambda: endpoint.received)
    server.kill()

    endpoint.respond = lambda _: 200
    assert (
        Webhook.objects.get().available_at
        <= sql.get_database_time() + delivery_state.LEASE_DURATION
    )
    make_retries_due()
    deliver_due_events()

    first, second = endpoint.received
    assert first.body == second.body


def test_retry_after_a_correction_is_distinguishable_by_sequence(shipper, receiver, serve):
    endpoint = receiver(lambda _: 500 if len(endpoint.received) == 1 else 200)
    verifier = Verifier(
        register_webhook(shipper, endpoint.url, types=[RECORDED, CORRECTED])["secret"]
    )
    first = OutcomeFactory(reference=ReferenceFactory(), status="planned")
    deliver_due_events()
    OutcomeFactory(corrects=first)
    deliver_due_events()
    serve(jobs=True, BROKER_WEBHOOK_ALLOW=LOOPBACK)
    wait_until(lambda: len(endpoint.received) == 3)

    failed = endpoint.received[0]
    [retried] = [request for request in endpoint.received[1:] if request.body == failed.body]
    sequences = {
        event["type"].split(".")[2]: event["data"]["sequence"] for event in endpoint.events
    }
    assert sequences == {"recorded": 1, "corrected": 2}
    assert retried.received_at - failed.received_at >= 5
    assert retried.headers["webhook-id"] == failed.headers["webhook-id"]
    assert retried.headers["webhook-signature"] != failed.headers["webhook-signature"]
    verifier.verify(retried.body, retried.headers)
