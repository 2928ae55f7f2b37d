"""Fixtures for webhooks. No test uses a real resolver, or connects beyond its own receivers."""

import socket
from contextlib import ExitStack, closing
from ipaddress import ip_address, ip_network

import pytest
from django.db.models.functions import Now

from broker.core import feed
from broker.webhooks import delivery_workers, url_validation
from broker.webhooks.models import Retry, Webhook
from tests.support.receiver import Receiver

LOOPBACK = "127.0.0.1/32"

_workers = []


@pytest.fixture
def fake_dns(monkeypatch):
    """The fake resolver's table, from a name to its addresses."""
    table = {}

    def resolve_host(host):
        try:
            return table.get(host) or [str(ip_address(host))]
        except ValueError:
            raise socket.gaierror(socket.EAI_NONAME, "unknown") from None

    monkeypatch.setattr(url_validation, "resolve_host", resolve_host)
    return table


@pytest.fixture
def receiver(settings, fake_dns, monkeypatch):
    """Call it to start a `Receiver` that webhooks are allowed to reach."""
    settings.BROKER_WEBHOOK_ALLOW = [ip_network(LOOPBACK)]
    monkeypatch.setattr(delivery_workers, "IDLE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(delivery_workers, "POLL_SECONDS", 0)
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(closing(Receiver(*args, **kwargs)))
    while _workers:  # No worker may write to the database during the next test.
        _workers.pop().result(60)


def register_webhook(partner, url, **fields):
    return partner.post("/webhooks", {"url": url, **fields}).raise_for_status().json()


def start_delivery_workers():
    """Run one iteration of a job runner's loops, and return its workers' futures."""
    feed.assign_all_positions()
    pool = delivery_workers.DeliveryWorkerPool()
    pool.start_due_workers()
    _workers.extend(pool.workers.values())
    return list(pool.workers.values())


def deliver_due_events():
    """Send every event that is due, and wait for the workers to finish."""
    for worker in start_delivery_workers():
        worker.result(60)


def make_retries_due():
    Retry.objects.exclude(due_at=None).update(due_at=Now())
    Webhook.objects.update(available_at=Now())
