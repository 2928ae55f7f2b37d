"""Revoking a staff member's access invalidates their sessions, roles and pending work."""

import re

import pytest
from django.contrib.auth.models import User
from django.test import Client
from playwright.sync_api import expect

from broker.accounts import services
from broker.core.actors import ROLES, Actor
from broker.core.problems import Problem
from broker.retention.services.erasure import request_erasure
from reconciliation.models import Lease
from reconciliation.support import bulk_verification
from reconciliation.support.models import VerifyRun
from tests.accounts.test_sign_in import sign_in
from tests.portal.fixtures import get_object_url
from tests.support.effects import EffectFactory
from tests.support.identity import generate_totp_code
from tests.support.partner import SETUP_ACTOR
from tests.support.staff import StaffClient

NAME = "support-1"


@pytest.fixture
def password(db):
    return services.add_staff(NAME, roles=["support"], actor=SETUP_ACTOR).password


def set_active(name, is_active):
    services.set_staff_active(name, is_active, actor=SETUP_ACTOR, reason="Staff change.")


def is_signed_in(client):
    return client.get("/admin/").status_code == 200


def test_session_stays_ended_after_reactivation(password, administrator, new_page):
    page = new_page()
    page.goto("/admin/")
    sign_in(page, password)
    expect(page.locator(".account summary")).to_have_text(NAME)
    url = get_object_url(User.objects.get(username=NAME))

    administrator.submit(f"{url}do/deactivate/", reason="Their laptop was stolen.")
    administrator.submit(f"{url}do/activate/", reason="They have a new one.")

    page.reload()
    assert "/admin/login/" in page.url
    assert is_signed_in(administrator)
    sign_in(page, password)
    expect(page.locator(".account summary")).to_have_text(NAME)


def test_session_that_survived_a_deactivation_is_ended_on_activation(support):
    # Release 0.1.0 deactivated a member and left their sessions.
    User.objects.filter(username=NAME).update(is_active=False)

    set_active(NAME, True)

    assert not is_signed_in(support)


def test_sign_in_that_awaits_its_code_is_ended_by_deactivation(password):
    enrolled, pending = Client(), Client()
    credentials = {"login": NAME, "password": password}
    enrolled.post("/admin/login/", credentials)
    html = enrolled.get("/admin/account/second-factor/").text
    key = re.search(r'id="totp-key"[^>]*>([^<]+)', html)[1]
    enrolled.post("/admin/account/second-factor/", {"code": generate_totp_code(key)})
    assert pending.post("/admin/login/", credentials).url == "/admin/login/code/"

    set_active(NAME, False)
    set_active(NAME, True)
    pending.post("/admin/login/code/", {"code": generate_totp_code(key, steps_ahead=1)})

    assert not is_signed_in(pending)


def test_code_that_turned_the_second_factor_on_does_not_sign_in(password, new_page):
    page, other_page = new_page(), new_page()
    page.goto("/admin/account/second-factor/")
    sign_in(page, password)
    key = page.locator("#totp-key").inner_text()
    code = generate_totp_code(key)
    page.get_by_label("code").last.fill(f"{code[:3]} {code[3:]}")
    page.get_by_role("button", name="Turn on").click()
    expect(page.get_by_role("link", name="Go to the home page")).to_be_visible()
    other_page.goto("/admin/")
    sign_in(other_page, password)

    other_page.get_by_label("Code").fill(code)
    other_page.get_by_role("button", name="Sign in").click()

    expect(other_page.get_by_role("alert")).to_have_text("Incorrect code.")
    other_page.get_by_label("Code").fill(generate_totp_code(key, steps_ahead=1))
    other_page.get_by_role("button", name="Sign in").click()
    expect(other_page.locator(".account summary")).to_have_text(NAME)


def test_removing_a_superusers_roles_takes_effect(administrator):
    superuser = StaffClient("root", superuser=True)
    url = f"{get_object_url(superuser.user)}do/change/"
    assert administrator.read(url).count(" checked") == len(ROLES)

    administrator.submit(url, roles=["support"], reason="Support only.")

    assert superuser.get("/admin/auth/user/").status_code == 403
    assert is_signed_in(superuser)


@pytest.mark.parametrize(
    "end_access",
    [
        lambda: set_active(NAME, False),
        lambda: services.change_staff(
            NAME, roles=["compliance"], email="", actor=SETUP_ACTOR, reason="Moved"
        ),
    ],
    ids=["deactivated", "role-removed"],
)
def test_bulk_verification_stops_when_its_requester_loses_access(support, billing, end_access):
    bulk_verification.start_run(
        [EffectFactory().id], actor=support.actor, reason="The outage is over."
    )

    end_access()
    bulk_verification.process_next_batch()

    run = VerifyRun.objects.get()
    assert [item.answer for item in run.items.all()] == [bulk_verification.STOPPED]
    assert (run.reason, Lease.objects.count()) == ("", 0)


def test_approver_is_warned_that_the_proposer_lost_access(compliance):
    proposer = StaffClient("compliance-2", "compliance")
    effect = EffectFactory(outcome="COMMITTED")
    url = get_object_url(
        request_erasure(effect.id, actor=proposer.actor, reason="The customer asked.")
    )
    assert "no longer a compliance member" not in compliance.read(url)

    set_active(proposer.name, False)

    assert "compliance-2 proposed this, and is no longer a compliance member" in compliance.read(
        url
    )


@pytest.mark.parametrize("is_deactivation", [True, False])
def test_two_administrators_cannot_remove_each_other(db, is_deactivation):
    """The second call is that of a request that was authorized before the first committed."""

    def remove_administrator(name, by):
        options = {"actor": Actor("staff", by), "reason": "Left."}
        if is_deactivation:
            services.set_staff_active(name, False, **options)
        else:
            services.change_staff(name, roles=["support"], email="", **options)

    for name in ("first", "second"):
        services.add_staff(name, roles=["administrator"], actor=SETUP_ACTOR)
    remove_administrator("second", by="first")

    with pytest.raises(Problem):
        remove_administrator("first", by="second")
    assert not services.has_lost_role("first", "administrator")
