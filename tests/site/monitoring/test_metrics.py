from datetime import timedelta

from django.conf import settings
from prometheus_client.parser import text_string_to_metric_families

from broker.core import admission_control, events, feed
from broker.core import db as sql
from broker.core.actors import DEFAULT_SCOPES
from tests.support.effects import CANCEL, EffectFactory
from tests.support.events import build_event
from tests.support.partner import Partner, get_error_summary
from tests.support.waiting import wait_until
from tests.support.webhooks import deliver_due_events, register_webhook


def read_metric(partner, name, **labels):
    text = partner.get("/metrics").raise_for_status().text
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    return sum(s.value for s in samples if s.name == name and s.labels.items() >= labels.items())


def test_default_scopes_cannot_read_metrics(db):
    partner = Partner("acme", scopes=DEFAULT_SCOPES)

    assert get_error_summary(partner.get("/metrics")) == (403, "insufficient-scope")


def test_request_metrics_are_summed_across_workers(shipper, serve):
    server = serve(workers=2)
    partner = shipper.connect_to(server)
    partner.http.headers["Connection"] = "close"
    directory = settings.BROKER_DATA_DIR / "metrics" / f"127.0.0.1-{server.port}"
    responses = []

    def have_both_workers_responded():
        responses.append(partner.get("/events"))
        return sum(b"/events" in file.read_bytes() for file in directory.glob("counter_*")) == 2

    wait_until(have_both_workers_responded)

    for name in ("broker_http_requests_total", "broker_http_request_duration_seconds_count"):
        assert {read_metric(partner, name, route="/events") for _ in range(3)} == {len(responses)}


def test_request_that_is_shed_is_counted_and_has_an_id(shipper, monkeypatch):
    before = read_metric(shipper, "broker_http_requests_total", route="shed", status="503")

    with monkeypatch.context() as patch:
        patch.setattr(admission_control.REQUESTS, "share", 0)
        response = shipper.get("/events")

    assert response.headers["X-Request-Id"]
    assert (
        read_metric(shipper, "broker_http_requests_total", route="shed", status="503") == before + 1
    )


def test_caller_cannot_create_label_values(shipper):
    shipper.http.request("MADEUP", "/made-up")

    assert "made" not in shipper.get("/metrics").text.lower()
    assert read_metric(shipper, "broker_http_requests_total", method="other", route="unmatched")


def test_lag_follows_an_event_through_the_feed_and_a_webhook(shipper, receiver, monkeypatch):
    def read_lag_hours():
        names = ("broker_feed_lag_seconds", "broker_webhook_lag_seconds")
        return [read_metric(shipper, name) // 3600 for name in names]

    register_webhook(shipper, receiver(lambda _: 500).url)
    an_hour_ago = sql.get_database_time() - timedelta(hours=1)
    with monkeypatch.context() as patch:
        patch.setattr(sql, "get_database_time", lambda: an_hour_ago)
        events.emit_events(build_event(shipper))

    assert read_lag_hours() == [1, 0]
    feed.assign_all_positions()
    assert read_lag_hours() == [0, 1]
    deliver_due_events()
    assert read_lag_hours() == [0, 1]
    assert read_metric(shipper, "broker_webhooks", status="failing") == 1


def test_effect_gauges_report_outcomes_and_unknown_age(shipper, billing):
    EffectFactory(age=timedelta(hours=5))
    EffectFactory()
    EffectFactory(age=timedelta(hours=9), released=True)
    EffectFactory(outcome="COMMITTED")
    EffectFactory(outcome="COMMITTED", age=timedelta(hours=2))

    assert read_metric(shipper, "broker_effects_last_hour", outcome="COMMITTED") == 1
    assert read_metric(shipper, "broker_effects_unknown", action=CANCEL) == 2
    assert read_metric(shipper, "broker_effects_unknown_overdue", action=CANCEL) == 1
    assert read_metric(shipper, "broker_effects_unknown_oldest_seconds") // 3600 == 5
