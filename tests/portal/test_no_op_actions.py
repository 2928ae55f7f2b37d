"""A no-op admin action shows a warning, names who acted first, and keeps the form's input."""

import pytest
from django.utils.html import escape
from playwright.sync_api import expect

from broker.core.actors import Actor
from broker.core.models import AuditEntry, AuditReason
from broker.core.services.partners import revoke_client
from broker.retention.services.disposal import withdraw_disposal
from broker.retention.services.erasure import request_erasure
from reconciliation.recovery.durable import recover
from reconciliation.services import follow_ups
from reconciliation.support import bulk_verification
from reconciliation.support import services as desk
from tests.portal.fixtures import get_object_url
from tests.support.browser import assert_accessible
from tests.support.effects import SUPPORT_1, SUPPORT_2, EffectFactory
from tests.support.retention import (
    COMPLIANCE_1,
    COMPLIANCE_2,
    create_approved_disposal,
    create_expired_chain,
    dispose_of_targets,
)
from tests.support.staff import StaffClient

TYPED_TEXT = "Rang the customer <twice>.\nThey confirmed."
FOLLOW_UP_URL = "/admin/queues/follow-up/"


def record_decision(effect_id, *, actor, reason):
    follow_ups.decide(effect_id, by=actor, reason=reason)


def open_form(page, record, label):
    page.goto(get_object_url(record))
    page.get_by_role("link", name=label).click()
    page.get_by_label("Reason").fill(TYPED_TEXT)


def assert_text_kept_and_not_saved(page):
    expect(page.get_by_label("Reason")).to_have_value(TYPED_TEXT)
    expect(page.locator("main .banner.good")).to_have_count(0)
    assert not AuditReason.objects.filter(text__contains="Rang the customer").exists()


@pytest.mark.parametrize(
    ("options", "label", "competing_service", "expected_text"),
    [
        ({}, "Request release", follow_ups.request_release, "support-2 requested its release"),
        (
            {"outcome": "DISPROVED"},
            "Mark as followed up",
            record_decision,
            "support-2 recorded a decision",
        ),
        (
            {"outcome": "DISPROVED"},
            "Record a decision",
            record_decision,
            "support-2 recorded a decision",
        ),
        (
            {"outcome": "DISPROVED", "contradicted": True},
            "Mark as reviewed",
            follow_ups.review_contradictions,
            "support-2 marked it as reviewed",
        ),
    ],
)
def test_second_action_names_the_colleague_and_keeps_the_text(
    billing, support, new_page, options, label, competing_service, expected_text
):
    effect = EffectFactory(**options)
    page = new_page(support)
    open_form(page, effect, label)
    competing_service(effect.id, actor=SUPPORT_2, reason="First.")

    page.get_by_role("button", name=label).click()

    expect(page.get_by_role("status")).to_contain_text("Nothing was changed.")
    expect(page.get_by_role("status")).to_contain_text(expected_text)
    assert_text_kept_and_not_saved(page)


def test_error_names_who_changed_the_record_since_the_form_opened(billing, support, new_page):
    effect = EffectFactory()
    page = new_page(support)
    open_form(page, effect, "Request release")
    recover(effect.id, by=SUPPORT_2, reason="First.")

    page.get_by_role("button", name="Request release").click()

    expect(page.get_by_role("alert")).to_contain_text("It is final")
    expect(page.get_by_role("status")).to_contain_text("support-2 verified it")
    assert_text_kept_and_not_saved(page)


def test_bulk_action_that_changes_nothing_keeps_the_text(billing, support, new_page):
    effects = [EffectFactory(outcome="DISPROVED", subscription=name) for name in "ab"]
    page = new_page(support)
    page.goto(FOLLOW_UP_URL)
    for effect in effects:
        follow_ups.decide(effect.id, by=SUPPORT_2, reason="First.")
        page.locator(f"[name=selected][value='{effect.id}']").check()
    page.get_by_role("button", name="Mark as followed up").click()
    page.get_by_label("Reason").fill(TYPED_TEXT)

    page.get_by_role("button", name="Mark as followed up").click()

    expect(page.get_by_role("status")).to_contain_text(
        ["Skipped 2 records that had left the list. support-2 recorded", "Nothing was changed."]
    )
    assert_text_kept_and_not_saved(page)
    assert_accessible(page)


def test_bulk_action_counts_only_the_records_that_it_changed(billing, support):
    assigned, unassigned = (EffectFactory(outcome="DISPROVED", subscription=name) for name in "ab")
    desk.assign_effect(assigned.id, support.user, actor=SUPPORT_2)

    html = support.submit(
        f"{FOLLOW_UP_URL}do/assign/",
        selected=f"{assigned.id} {unassigned.id}",
        assignee=support.name,
    )

    assert "done for 1 record." in html
    assert "Nothing changed for 1 record: support-2 set the assignee first." in html
    assert AuditEntry.objects.filter(action="effect.assign").count() == 2


def test_own_earlier_action_is_attributed_to_the_viewer(billing, support):
    effect = EffectFactory()
    follow_ups.request_release(effect.id, actor=SUPPORT_1, reason="First.")

    html = support.submit(f"{get_object_url(effect)}do/request-release/", reason="Second.")

    assert "You requested its release on" in html


def test_buttons_without_a_form_name_who_acted_first(billing, support):
    effect = EffectFactory()
    run = bulk_verification.start_run([effect.id], actor=SUPPORT_2, reason="Outage over.")
    bulk_verification.stop_run(run, actor=SUPPORT_2)
    recover(effect.id, by=SUPPORT_2, reason="First.")

    assert "support-2 stopped it on" in support.submit(f"{get_object_url(run)}do/stop/")
    assert "already settled. support-2 verified" in support.submit(
        f"{get_object_url(effect)}do/verify/"
    )


@pytest.mark.parametrize("opened_at", ["", "yesterday", "nan", "inf", "1e30", "-1e30"])
def test_malformed_opening_time_is_ignored(billing, support, opened_at):
    url = f"{get_object_url(EffectFactory())}do/decide/"

    assert "follows only a DISPROVED" in support.submit(url, reason="x", opened_at=opened_at)


def test_unchanged_configuration_form_shows_a_warning(administrator, support, relationship):
    member_html = administrator.submit(
        f"{get_object_url(support.user)}do/change/", roles="support", reason=TYPED_TEXT
    )
    terms_html = administrator.submit(
        f"{get_object_url(relationship)}do/change/",
        organizations="carrier, shipper",
        completion="head",
        reason=TYPED_TEXT,
    )

    for html in (member_html, terms_html):
        assert "Nothing was changed." in html
        assert escape(TYPED_TEXT) in html
    assert not AuditEntry.objects.filter(action__endswith=".changed").exists()


def test_second_revocation_names_who_revoked_the_client(administrator, shipper):
    revoke_client(shipper.client, by=Actor("staff", "administrator-2"), reason="First.")

    html = administrator.submit(f"{get_object_url(shipper.client)}do/revoke/", reason="Second.")

    assert "administrator-2 revoked it on" in html


def test_second_step_of_a_disposal_names_who_took_the_first(relationship):
    member, chain = StaffClient("compliance-3", "compliance"), create_expired_chain(relationship)
    disposal = create_approved_disposal(chain)

    proposal_html = member.submit(f"{get_object_url(chain)}do/propose-disposal/", reason="Again.")
    approval_html = member.submit(f"{get_object_url(disposal)}do/approve/", reason="Again.")
    withdraw_disposal(disposal.id, actor=COMPLIANCE_1, reason="A mistake.")
    withdrawal_html = member.submit(f"{get_object_url(disposal)}do/withdraw/", reason="Again.")

    assert "compliance-1 had already proposed 1 of these" in proposal_html
    assert "compliance-2 approved it on" in approval_html
    assert "compliance-1 withdrew it on" in withdrawal_html


def test_second_erasure_request_names_the_first_requester(billing, compliance):
    effect = EffectFactory(outcome="COMMITTED")
    request_erasure(effect.id, actor=COMPLIANCE_2, reason="First.")

    html = compliance.submit(f"{get_object_url(effect)}do/request-erasure/", reason="Second.")

    assert "compliance-2 requested it" in html


def test_form_of_a_record_disposed_of_meanwhile_keeps_the_text(support, relationship, new_page):
    chain = create_expired_chain(relationship)
    page = new_page(support)
    page.goto(f"{get_object_url(chain)}do/note/")
    page.get_by_label("Note").fill(TYPED_TEXT)
    dispose_of_targets(chain)

    page.get_by_role("button", name="Add a note").click()

    expect(page.get_by_role("status")).to_contain_text("This record no longer exists.")
    expect(page.get_by_label("Note")).to_have_value(TYPED_TEXT)
