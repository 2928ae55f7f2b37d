import pytest

from broker.core.models import AuditEntry
from broker.webhooks.models import Webhook
from tests.support.browser import assert_accessible
from tests.support.events import emit_events
from tests.support.webhooks import deliver_due_events, register_webhook

LIST_URL = "/admin/webhooks/webhook/"


@pytest.fixture
def gone_endpoint(shipper, carrier, receiver):
    """An endpoint that answered 410, beside a healthy one."""
    endpoint = receiver(lambda _: 410)
    register_webhook(shipper, endpoint.url + "?token=private")
    register_webhook(carrier, receiver().url)
    emit_events(shipper, carrier)
    deliver_due_events()
    return endpoint


def test_administrator_resumes_a_disabled_webhook_from_the_home_page(
    gone_endpoint, administrator, new_page
):
    page = new_page(administrator)
    page.goto("/admin/")
    page.get_by_role("link", name="Failing webhooks").click()
    assert page.locator("tbody tr").count() == 1
    assert_accessible(page)
    page.get_by_role("link", name=f"127.0.0.1:{gone_endpoint.server_port}").click()
    assert "The endpoint answered 410." in page.content()
    assert "private" not in page.content()
    assert_accessible(page)

    gone_endpoint.respond = lambda _: 200
    page.get_by_role("link", name="Resume now").click()
    page.get_by_label("Reason").fill("The partner has fixed it.")
    page.get_by_role("button", name="Resume now").click()
    page.get_by_text("Delivery resumes now.").wait_for()
    deliver_due_events()

    assert len(gone_endpoint.received) == 2
    assert {row["Status"] for row in administrator.export(LIST_URL)} == {"healthy"}


def test_removal_is_audited(gone_endpoint, administrator):
    webhook = Webhook.objects.get(organization="shipper")

    administrator.submit(f"{LIST_URL}{webhook.id}/do/remove/", reason="Its client was stolen.")

    assert not Webhook.objects.filter(id=webhook.id).exists()
    assert AuditEntry.objects.get(action="webhook.removed").actor == "staff:administrator-1"


def test_other_roles_see_no_webhooks(gone_endpoint, support, compliance):
    for staff in (support, compliance):
        assert staff.get(LIST_URL).status_code == 403
        assert "Failing webhooks" not in staff.read("/admin/")
