import json
import re

import pytest
from allauth.mfa.models import Authenticator
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.contrib.sessions.models import Session
from django.test import Client
from playwright.sync_api import expect

from broker.accounts import services
from broker.core.models import AuditEntry
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.identity import generate_totp_code
from tests.support.keyboard import press_control, sign_in_by_keyboard, type_into
from tests.support.partner import SETUP_ACTOR
from tests.support.races import run_concurrently
from tests.support.staff import StaffClient

NAME = "support-1"
CODES_URL, NEW_CODES_URL, PHONE_URL = (
    f"/admin/account/recovery/{name}/" for name in ("codes", "new-codes", "phone")
)


@pytest.fixture
def member(db):
    return services.add_staff(NAME, roles=["support"], actor=SETUP_ACTOR)


@pytest.fixture
def totp_key(member):
    """Enroll `member` as release 0.1.0 did, with no recovery codes."""
    TOTP.activate(member.user, key := generate_totp_secret())
    return key


def find_codes(text):
    return re.findall(r"\b\d{4}-\d{4}-\d{4}\b", text)


def start_sign_in(member):
    client = Client()
    client.post("/admin/login/", {"login": NAME, "password": member.password})
    return client


def sign_in(member, code):
    """Return a signed-in client, or None if `code` is rejected."""
    client = start_sign_in(member)
    return client if client.post("/admin/login/code/", {"code": code}).status_code == 302 else None


def test_member_who_lost_their_phone_moves_to_a_new_one(member, settings, new_page):
    def enroll():
        key = page.locator("#totp-key").inner_text()
        type_into(page, "code", generate_totp_code(key))
        press_control(page, "Turn on")
        return key

    settings.BROKER_PUBLIC_URL = "https://broker.example.com"
    page = new_page(viewport=PHONE_VIEWPORT)
    sign_in_by_keyboard(page, NAME, member.password)
    old_key = enroll()
    codes = find_codes(page.locator("#recovery-codes").inner_text())
    assert len(set(codes)) == 10
    assert_accessible(page)
    page.reload()
    expect(page.locator("main")).to_contain_text("cannot be shown again")
    assert find_codes(page.content()) == []
    lost_phone = sign_in(member, generate_totp_code(old_key, steps_ahead=1))

    sign_in_by_keyboard(page, NAME, member.password)
    type_into(page, "Code", codes[3])
    press_control(page, "Sign in")
    expect(page.get_by_text("You used a recovery code, and have 9 left")).to_be_visible()
    page.goto("/admin/account/")
    assert_accessible(page)
    press_control(page, "Move to a new phone", "link")
    new_key = enroll()

    expect(page.get_by_role("status")).to_contain_text("Your new phone is set up")
    assert lost_phone.get("/admin/").status_code == 302
    assert not sign_in(member, codes[3])
    assert not sign_in(member, generate_totp_code(old_key, steps_ahead=-1))
    assert sign_in(member, generate_totp_code(new_key, steps_ahead=1))
    entries = AuditEntry.objects.filter(action__regex="recovery|second-factor").order_by("id")
    assert [(entry.action, json.loads(entry.details)) for entry in entries] == [
        ("staff.second-factor-added", {}),
        ("staff.recovery-codes-generated", {}),
        ("staff.recovery-code-used", {"remaining": 9}),
        ("staff.second-factor-replaced", {}),
    ]


def test_new_codes_replace_old_ones_and_are_not_stored(member, totp_key, administrator):
    client = sign_in(member, generate_totp_code(totp_key))
    assert "You have 0 recovery codes" in client.get("/admin/").text
    old_codes = find_codes(client.post(NEW_CODES_URL, follow=True).text)
    client.post(NEW_CODES_URL)
    client.head(CODES_URL)
    response = client.get(CODES_URL)
    codes = find_codes(response.text)

    assert "no-store" in response["Cache-Control"]
    assert "recovery codes" not in client.get("/admin/").text
    assert not sign_in(member, old_codes[0])
    assert sign_in(member, codes[0].replace("-", ""))
    assert sign_in(member, f" {codes[1].replace('-', '\N{EN DASH}\N{NO-BREAK SPACE}')}\n")
    assert "8 recovery codes left" in administrator.read("/admin/auth/user/")
    assert AuditEntry.objects.filter(action="staff.recovery-codes-generated").count() == 2
    data = Authenticator.objects.get(type="recovery_codes").data
    assert not re.fullmatch("[0-9a-f]+", data["seed"])
    stored = str([data, [session.get_decoded() for session in Session.objects.all()]])
    assert not [code for code in codes if code in stored or code.replace("-", "") in stored]

    services.reset_sign_in(NAME, actor=administrator.actor, reason="Lost")
    assert not Authenticator.objects.exists()


def test_code_signs_in_one_of_two_concurrent_requests(member, totp_key):
    recovery_codes = RecoveryCodes.activate(member.user)
    form = {"code": recovery_codes.get_unused_codes()[0]}
    clients = [start_sign_in(member), start_sign_in(member)]

    responses = run_concurrently(
        *(lambda client=client: client.post("/admin/login/code/", form) for client in clients),
        blocked_on=recovery_codes.instance,
    )

    assert sorted(response.status_code for response in responses) == [200, 302]


@pytest.mark.parametrize("url", [CODES_URL, NEW_CODES_URL, PHONE_URL])
def test_recovery_pages_need_both_factors_and_a_recent_sign_in(member, url, monkeypatch):
    password_only = start_sign_in(member)
    assert password_only.get(url).url == "/admin/account/second-factor/"
    TOTP.activate(member.user, generate_totp_secret())
    code = RecoveryCodes.activate(member.user).get_unused_codes()[0]

    for client in (Client(), password_only, start_sign_in(member), StaffClient(NAME)):
        assert client.get(url).url.startswith("/admin/login/")
    client = sign_in(member, code)
    monkeypatch.setattr("broker.accounts.adapters.REAUTHENTICATION_TIMEOUT_SECONDS", -1)
    assert client.get(url).url.startswith("/admin/account/confirm/")
