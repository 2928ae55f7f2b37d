import pytest
from django.core import serializers

from broker.core.models import AuditEntry
from broker.webhooks import services
from broker.webhooks.models import Secret, Webhook
from tests.support.partner import get_error_summary
from tests.support.webhooks import register_webhook


@pytest.fixture
def url(receiver):
    return receiver().url


def test_secret_is_shown_once_and_stored_encrypted(shipper, url):
    created = shipper.post("/webhooks", {"url": url})
    webhook = created.json()
    secret = webhook.pop("secret")

    stored = [*Webhook.objects.all(), *Secret.objects.all(), *AuditEntry.objects.all()]
    assert created.status_code == 201
    assert shipper.list("/webhooks") == [webhook]
    assert shipper.get(created.headers["Location"]).json() == webhook
    assert secret.removeprefix("whsec_")[:20] not in serializers.serialize("json", stored)


def test_list_is_paginated(shipper, url):
    ids = [register_webhook(shipper, url)["id"] for _ in range(3)]

    assert [webhook["id"] for webhook in shipper.list("/webhooks", limit=2)] == ids


@pytest.mark.parametrize(("types", "pointer"), [([], "/types"), (["recorded"], "/types/0")])
def test_types_that_would_match_nothing_are_refused(shipper, url, types, pointer):
    response = shipper.post("/webhooks", {"url": url, "types": types})

    assert get_error_summary(response) == (422, "validation-failed", pointer)


def test_replay_needs_a_cursor_from_the_feed(shipper, url):
    response = shipper.post(
        f"/webhooks/{register_webhook(shipper, url)['id']}/replay", {"after": "17"}
    )

    assert get_error_summary(response) == (422, "validation-failed", "/after")


def test_webhooks_and_secrets_are_limited(shipper, url, monkeypatch):
    monkeypatch.setattr(services, "MAX_WEBHOOKS", 1)
    monkeypatch.setattr(services, "MAX_SECRETS", 2)
    rotate_url = f"/webhooks/{register_webhook(shipper, url)['id']}/rotate-secret"

    assert get_error_summary(shipper.post("/webhooks", {"url": url})) == (409, "webhook-limit")
    assert shipper.http.post(rotate_url).status_code == 200
    assert get_error_summary(shipper.http.post(rotate_url)) == (409, "webhook-limit")
