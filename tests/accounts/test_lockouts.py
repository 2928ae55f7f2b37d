import time
from types import SimpleNamespace

import pytest
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.test import Client
from playwright.sync_api import expect

from broker.accounts import lockouts, services
from broker.core.models import AuditEntry
from tests.portal.fixtures import get_object_url
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.identity import generate_totp_code
from tests.support.keyboard import press_control, sign_in_by_keyboard, type_into
from tests.support.partner import SETUP_ACTOR

NAME, STAFF_URL = "Support-1", "/admin/auth/user/"
LOCKED_TEXT = (
    "Too many failed attempts, so sign-in with this name is locked. Try again in 5 minutes, or "
    "ask an administrator to unlock it."
)


@pytest.fixture
def member(db):
    return services.add_staff(NAME, roles=["support"], actor=SETUP_ACTOR)


def post_login(name, password, client=None):
    client = client or Client(REMOTE_ADDR="192.0.2.1")
    return client.post("/admin/login/", {"login": name, "password": password})


def post_wrong_passwords(name, count=5):
    for _ in range(count):
        assert "password is wrong" in post_login(name, "wrong").text


def test_administrator_sees_a_lockout_and_ends_it(member, administrator, new_page):
    post_wrong_passwords(NAME.upper())
    page, admin_page = new_page(), new_page(administrator, viewport=PHONE_VIEWPORT)
    sign_in_by_keyboard(page, NAME, member.password)
    expect(page.get_by_role("alert")).to_have_text(LOCKED_TEXT)

    admin_page.goto(STAFF_URL)
    expect(admin_page.locator("tr", has_text="Locked")).to_contain_text(NAME)
    press_control(admin_page, NAME, "link")
    expect(admin_page.locator(".banner", has_text="locked until")).to_be_visible()
    assert_accessible(admin_page)
    press_control(admin_page, "Unlock", "link")
    type_into(admin_page, "Reason", "They rang.")
    press_control(admin_page, "Unlock")

    expect(admin_page.locator(".facts")).not_to_contain_text("Locked")
    assert post_login(NAME, member.password).url == "/admin/"
    assert AuditEntry.objects.get(action="staff.unlocked").reason.text == "They rang."


def test_lockout_does_not_reveal_whether_the_account_exists(member):
    post_wrong_passwords(NAME)
    post_wrong_passwords("nobody")

    for name, password in [(NAME, member.password), (NAME, "wrong"), ("nobody", "wrong")]:
        assert post_login(name, password).context["form"].errors == {"__all__": [LOCKED_TEXT]}
    assert "from your network" in post_login("third", "wrong").text


def test_reset_ends_both_kinds_of_lockout(member, administrator):
    TOTP.activate(member.user, key := generate_totp_secret())
    client = Client()
    post_login(NAME, member.password, client)
    for _ in range(5):
        client.post("/admin/login/code/", {"code": "1"})
    assert LOCKED_TEXT in client.post("/admin/login/code/", {"code": generate_totp_code(key)}).text
    rows = administrator.export(STAFF_URL)
    assert [row["Name"] for row in rows if row["Locked until (UTC)"]] == [NAME]
    post_wrong_passwords(NAME)

    password = services.reset_sign_in(NAME, actor=administrator.actor, reason="Lost")

    assert "Locked" not in administrator.read(STAFF_URL)
    assert post_login(NAME, password).url == "/admin/"


def test_lockout_starts_at_the_limit_and_expires(member, administrator, monkeypatch):
    post_wrong_passwords(NAME, 4)
    assert "Locked" not in administrator.read(STAFF_URL)
    post_wrong_passwords(NAME, 1)
    assert "Locked" in administrator.read(STAFF_URL)

    monkeypatch.setattr(lockouts, "time", SimpleNamespace(time=lambda: time.time() + 300))

    assert "Locked" not in administrator.read(STAFF_URL)
    html = administrator.submit(f"{get_object_url(member.user)}do/unlock/", reason="Late")
    assert "no longer locked" in html


def test_administrator_cannot_unlock_their_own_account(administrator):
    post_wrong_passwords(administrator.name)

    html = administrator.submit(f"{get_object_url(administrator.user)}do/unlock/", reason="Me")

    assert "Another administrator must" in html
    assert "Locked" in administrator.read(STAFF_URL)
