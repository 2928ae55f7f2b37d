"""The portal after a restore or failover, and banners about a missing standing authority."""

from django.db import transaction
from playwright.sync_api import expect

from broker.core.suspension import start_suspension
from reconciliation.models import DataLoss, StandingAuthority
from reconciliation.recovery import automatic
from reconciliation.services import data_loss
from tests.portal.fixtures import get_object_url
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.effects import (
    ADMINISTRATOR,
    CANCEL,
    EffectFactory,
    build_cancel_body,
    propose_cancel,
)
from tests.support.partner import get_error_summary

NO_AUTHORITY = f"UNKNOWN effects of {CANCEL} have no standing authority"


@transaction.atomic
def record_restore():
    loss = data_loss.record_data_loss(
        DataLoss.Cause.RESTORE, actor=ADMINISTRATOR, reason="Restored."
    )
    start_suspension(loss.entry)


def submit_action(page, link, button=None):
    page.get_by_role("link", name=link, exact=True).click()
    page.get_by_label("Reason").fill("Reviewed.")
    page.get_by_role("button", name=button or link).click()


def test_administrator_reviews_resumes_waives_and_ends(billing, shipper, administrator, new_page):
    record_restore()
    page = new_page(administrator)
    page.goto("/admin/actions/")
    page.get_by_role("link", name="What to review").click()
    expect(page.get_by_role("row", name="Active API clients")).to_contain_text("1")
    assert_accessible(page)
    assert get_error_summary(shipper.post("/effects", build_cancel_body())) == (503, "unavailable")

    submit_action(page, "Resume")
    expect(page.locator("main")).to_contain_text(f"{CANCEL} until")
    assert get_error_summary(shipper.post("/effects", build_cancel_body())) == (
        503,
        "action-paused",
    )

    submit_action(page, "Waive the wait")
    expect(page.locator("main")).to_contain_text("is sent at once")
    page.set_viewport_size(PHONE_VIEWPORT)
    assert_accessible(page)
    assert propose_cancel(shipper)["outcome"] == "COMMITTED"

    submit_action(page, "End the checks")
    expect(page.get_by_role("heading", name="There is nothing to review")).to_be_visible()
    assert len(billing.sent) == 1


def test_only_an_administrator_can_shorten_the_checks(billing, support):
    record_restore()

    assert "For the administrator role" in support.read("/admin/data-loss/")
    for name in ("waive-data-loss-wait", "end-data-loss-checks", "resume"):
        assert support.post(f"/admin/do/{name}/", {"reason": "Hurry"}).status_code == 403


def test_action_paused_during_global_pause_stays_paused(billing, shipper, administrator, new_page):
    page = new_page(administrator)
    page.goto("/admin/actions/")
    submit_action(page, "Pause everything", "Pause")
    submit_action(page, f"Keep paused {CANCEL}", "Pause")

    submit_action(page, "Resume everything", "Resume")

    expect(page.get_by_role("link", name="Pause everything")).to_be_visible()
    assert get_error_summary(shipper.post("/effects", build_cancel_body())) == (
        503,
        "action-paused",
    )
    assert billing.sent == []


def test_effect_found_without_dispatch_is_labelled(
    billing, shipper, administrator, support, new_page
):
    billing.cancelled.add("sub-381")
    record_restore()
    administrator.submit("/admin/do/resume/", reason="Reviewed.")
    page = new_page(support)

    page.goto(f"/admin/reconciliation/effect/{propose_cancel(shipper)['id']}/")

    expect(page.get_by_text("Found without a dispatch")).to_have_count(2)
    expect(page.get_by_text("Sent to the provider")).to_have_count(0)
    assert "looked for in the other system" in support.read("/admin/")


def test_unknown_effects_without_standing_authority_show_banner(
    billing, administrator, support, new_page
):
    assert NO_AUTHORITY not in administrator.read("/admin/")
    urls = ["/admin/", "/admin/queues/unknown/", get_object_url(EffectFactory())]
    assert all(NO_AUTHORITY in support.read(url) for url in urls)
    page = new_page(administrator)
    page.goto("/admin/")

    submit_action(page, "Grant one", "Grant a standing authority")

    expect(page.get_by_text("In force")).to_be_visible()
    assert not any(NO_AUTHORITY in support.read(url) for url in urls)


def test_authority_from_the_actions_file_is_shown_and_cannot_be_ended(billing, administrator):
    billing.install(recovery="automatic")
    EffectFactory()
    assert NO_AUTHORITY not in administrator.read("/admin/")
    automatic.start_due_recoveries()
    url = get_object_url(StandingAuthority.objects.get())

    assert url in administrator.read("/admin/actions/")
    assert "The actions file" in administrator.read(url)
    assert "End now" not in administrator.read(url)
    administrator.post(f"{url}do/end/", {"reason": "Stop"})
    assert StandingAuthority.objects.in_force().count() == 1
