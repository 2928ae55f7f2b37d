"""Many webhooks cost the database little while idle, and no thread each while they hang."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import transaction

from broker.core import db as sql
from broker.core import feed
from broker.core.models import Audience
from broker.core.startup import open_unpooled_connection
from broker.webhooks import http_client, services, url_validation
from tests.support.events import emit_events
from tests.support.partner import Partner
from tests.support.waiting import wait_until
from tests.support.webhooks import deliver_due_events, register_webhook, start_delivery_workers


def count_event_scans(function):
    """How many index scans of `event` this connection starts during `function()`."""
    query = "SELECT idx_scan FROM pg_stat_xact_user_tables WHERE relname = 'event'"
    with transaction.atomic():
        [(before,)] = sql.execute_sql(query)
        function()
        return sql.execute_sql(query)[0][0] - before


def count_product_threads():
    """The receivers' request threads are in this process too, and are excluded."""
    return sum("process_request" not in thread.name for thread in threading.enumerate())


def test_idle_polling_does_not_scan_each_audience(shipper, receiver):
    Audience.objects.bulk_create(
        Audience.from_organization_ids([shipper.id, f"other-{n}"]) for n in range(300)
    )
    endpoint = receiver()
    for _ in range(5):
        register_webhook(shipper, endpoint.url)
    emit_events(shipper)
    deliver_due_events()

    assert count_event_scans(start_delivery_workers) <= 1
    assert count_event_scans(lambda: shipper.list("/webhooks")) <= 10
    assert count_event_scans(lambda: feed.read_events(shipper.id, after=1, limit=100)) <= 1


def test_hung_webhooks_use_no_threads_and_starve_no_other(shipper, receiver, monkeypatch):
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 600)
    hung, healthy = receiver(), receiver()
    hung.respond = hung.hang
    partners = [Partner(f"hung-{index}") for index in range(4)]
    for partner in partners * 20:
        register_webhook(partner, hung.url)
    register_webhook(shipper, healthy.url)
    emit_events(*partners, count=2)
    thread_count = count_product_threads()

    start_delivery_workers()
    wait_until(lambda: len(hung.received) == 160)
    emit_events(shipper)
    wait_until(lambda: start_delivery_workers() is not None and healthy.received)

    assert count_product_threads() - thread_count < 20


def test_slow_database_calls_starve_no_other_organization(shipper, carrier, receiver):
    responding = threading.Event()
    blocked, healthy = receiver(lambda _: responding.wait() and 204), receiver()
    for _ in range(services.MAX_WEBHOOKS):
        register_webhook(carrier, blocked.url)
    register_webhook(shipper, healthy.url)
    emit_events(carrier)
    workers = start_delivery_workers()
    wait_until(lambda: len(blocked.received) == len(workers))

    with open_unpooled_connection() as other, other.transaction():
        other.execute("SELECT FROM webhook WHERE organization_id = 'carrier' FOR UPDATE")
        responding.set()
        wait_until(lambda: sql.execute_sql("SELECT FROM pg_locks WHERE NOT granted"))
        emit_events(shipper)
        deliver_due_events()

        assert len(healthy.received) == 1
        assert sum(worker.done() for worker in workers) < len(workers) / 2


def test_hung_name_lookups_starve_no_other_organization(shipper, carrier, receiver, monkeypatch):
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 600)
    endpoint, unblocked, started = receiver(), threading.Event(), []

    def resolve_host(host):
        if host.startswith("hung"):
            started.append(host)
            unblocked.wait()
        return ["127.0.0.1"]

    def register_host(partner, host):
        return partner.post("/webhooks", {"url": f"http://{host}:{endpoint.server_port}/{host}"})

    monkeypatch.setattr(url_validation, "resolve_host", resolve_host)
    unblocked.set()
    for index in range(services.MAX_WEBHOOKS):
        register_host(carrier, f"hung-{index}.test").raise_for_status()
    unblocked.clear()
    started.clear()
    try:
        emit_events(carrier, count=3)
        start_delivery_workers()
        with monkeypatch.context() as patch, ThreadPoolExecutor(20) as pool:
            patch.setattr(services, "DNS_TIMEOUT_SECONDS", 0.3)
            hosts = [f"hung-new-{index}.test" for index in range(20)]
            assert {r.status_code for r in pool.map(register_host, [carrier] * 20, hosts)} == {422}

        assert register_host(shipper, "healthy.test").status_code == 201
        emit_events(shipper)
        wait_until(lambda: start_delivery_workers() is not None and endpoint.received)
        assert [received.path for received in endpoint.received] == ["/healthy.test"]
        assert len(started) <= 4
    finally:
        unblocked.set()
