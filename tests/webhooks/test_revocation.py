"""A webhook does not outlive the access of the client that registered it, unless it is kept."""

import pytest

from broker.core.models import AuditEntry
from broker.core.services.partners import revoke_client
from broker.webhooks import url_validation
from broker.webhooks.models import Webhook
from tests.support.browser import assert_accessible
from tests.support.events import emit_events
from tests.support.partner import SETUP_ACTOR, Partner, get_error_summary
from tests.support.webhooks import deliver_due_events, register_webhook


def get_revoke_url(partner):
    return f"/admin/core/apiclient/{partner.client.pk}/do/revoke/"


def get_host(endpoint):
    return f"127.0.0.1:{endpoint.server_port}"


@pytest.fixture
def successor(shipper):
    """A second client of the shipper."""
    return Partner(shipper.id)


def test_revoke_form_suspends_webhooks_that_are_not_kept(
    shipper, successor, receiver, administrator, new_page
):
    suspended, kept, unrelated = endpoints = receiver(), receiver(), receiver()
    register_webhook(shipper, suspended.url + "?token=private")
    register_webhook(shipper, kept.url)
    register_webhook(successor, unrelated.url)

    page = new_page(administrator)
    page.goto(get_revoke_url(shipper))
    assert get_host(suspended) in page.content()
    assert get_host(unrelated) not in page.content()
    assert "private" not in page.content()
    assert_accessible(page)
    page.get_by_label(get_host(kept)).check()
    page.get_by_label("Reason").fill("Its secret leaked.")
    page.get_by_role("button", name="Revoke").click()
    page.get_by_text("Revoked. 1 webhook suspended.").wait_for()
    emit_events(shipper)
    deliver_due_events()
    assert [len(endpoint.received) for endpoint in endpoints] == [0, 1, 1]

    page.get_by_role("link", name=get_host(suspended)).click()
    page.get_by_role("link", name="Resume now").click()
    page.get_by_label("Reason").fill("The partner confirmed this endpoint.")
    page.get_by_role("button", name="Resume now").click()
    page.get_by_text("Delivery resumes now.").wait_for()
    deliver_due_events()
    assert len(suspended.received) == 1


def test_partner_cannot_lift_a_suspension(shipper, successor, receiver):
    endpoint = receiver()
    path = f"/webhooks/{register_webhook(shipper, endpoint.url)['id']}"
    revoke_client(shipper.client, by=SETUP_ACTOR, reason="Its secret leaked.")
    emit_events(shipper)

    response = successor.post(f"{path}/replay", {"after": "start"})
    deliver_due_events()

    assert endpoint.received == []
    assert get_error_summary(response) == (409, "webhook-suspended")
    state = successor.get(path).json()
    assert (state["status"], state["suspended"]) == ("disabled", True)
    assert AuditEntry.objects.get(action="webhook.suspended").target_id == state["id"]


def test_new_client_does_not_restart_a_kept_webhook(shipper, successor, receiver, administrator):
    endpoint = receiver()
    webhook = register_webhook(shipper, endpoint.url)
    administrator.submit(get_revoke_url(shipper), reason="Rotated.", keep_webhooks=webhook["id"])

    assert get_host(endpoint) in administrator.read(get_revoke_url(successor))
    administrator.submit(get_revoke_url(successor), reason="The contract ended.")
    Partner(shipper.id)
    emit_events(shipper)
    deliver_due_events()

    assert endpoint.received == []


def test_client_without_event_scopes_keeps_no_webhook_running(shipper, receiver, administrator):
    Partner(shipper.id, scopes=["metrics:read"])
    endpoint = receiver()
    webhook = register_webhook(shipper, endpoint.url)
    administrator.submit(get_revoke_url(shipper), reason="Ended.", keep_webhooks=webhook["id"])
    emit_events(shipper)
    deliver_due_events()

    assert endpoint.received == []


def test_client_revoked_during_registration_registers_nothing(shipper, receiver, monkeypatch):
    def revoke_and_resolve(host):
        revoke_client(shipper.client, by=SETUP_ACTOR, reason="Its secret leaked.")
        return [host]

    url = receiver().url
    monkeypatch.setattr(url_validation, "resolve_host", revoke_and_resolve)

    assert get_error_summary(shipper.post("/webhooks", {"url": url})) == (401, "unauthenticated")
    assert not Webhook.objects.exists()


def test_administrator_suspends_one_webhook(shipper, receiver, administrator):
    endpoint = receiver()
    url = f"/admin/webhooks/webhook/{register_webhook(shipper, endpoint.url)['id']}/do/suspend/"

    administrator.submit(url, reason="Nobody knows this host.")
    emit_events(shipper)
    deliver_due_events()

    assert endpoint.received == []
    assert "Nothing was changed" in administrator.submit(url, reason="Again.")
