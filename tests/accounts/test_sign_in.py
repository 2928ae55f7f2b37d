import io

import httpx
import pytest
from allauth.mfa.models import Authenticator
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.test import Client
from playwright.sync_api import expect

from broker.accounts.services import add_staff
from broker.core.models import AuditEntry
from tests.support.browser import assert_accessible
from tests.support.identity import generate_totp_code
from tests.support.partner import SETUP_ACTOR
from tests.support.staff import StaffClient

HOME_TITLE = "What needs a person"


@pytest.fixture
def password(db):
    return add_staff(
        "support-1", roles=["support"], email="One@Example.com", actor=SETUP_ACTOR
    ).password


@pytest.fixture
def production(settings):
    settings.BROKER_PUBLIC_URL = "https://broker.example.com"


def sign_in(page, password, name="support-1"):
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


def test_sign_in_redirects_to_the_requested_page(password):
    client = Client()
    response = client.get("/admin/search/?q=x", follow=True)
    form = {"login": " Support-1 ", "password": password, "next": response.wsgi_request.GET["next"]}

    assert client.post("/admin/login/", form).url == "/admin/search/?q=x"
    assert AuditEntry.objects.get(action="staff.signed-in").actor == "staff:support-1"

    client.post("/admin/logout/")
    assert client.get("/admin/").status_code == 302


def test_production_requires_a_second_factor_with_single_use_codes(password, production, new_page):
    page = new_page()
    page.goto("/admin/")
    assert_accessible(page)
    sign_in(page, password)
    page.goto("/admin/search/?q=x")
    expect(page.get_by_role("heading")).to_have_text("Set up a second factor")
    assert_accessible(page)
    key = page.locator("#totp-key").inner_text()
    page.get_by_label("code").last.fill(generate_totp_code(key))
    page.get_by_role("button", name="Turn on").click()
    page.get_by_role("link", name="Go to the home page").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HOME_TITLE)
    assert key not in str(Authenticator.objects.get(type="totp").data)

    def submit_code(code):
        page.context.clear_cookies()
        page.goto("/admin/")
        sign_in(page, password)
        page.get_by_label("Code").fill(code)
        page.get_by_role("button", name="Sign in").click()
        return page.get_by_role("heading", level=1)

    code = generate_totp_code(key, steps_ahead=1)
    expect(submit_code(f"{code[:3]} {code[3:]}")).to_have_text(HOME_TITLE)
    submit_code(code)
    expect(page.get_by_role("alert")).to_have_text("Incorrect code.")
    assert_accessible(page)
    page.goto("/admin/")
    expect(page.get_by_role("heading")).to_have_text("Enter your code")


def test_a_session_without_the_second_factor_ends_once_there_is_one(support, production):
    assert support.get("/admin/").url == "/admin/account/second-factor/"

    Authenticator.objects.create(user=support.user, type="totp", data={})

    assert support.get("/admin/").url.startswith("/admin/login/")
    assert "_auth_user_id" not in support.session


def test_there_is_no_sign_up_and_no_reset_by_mail(support):
    for path in ("signup/", "password/reset/", "account/signup/", "oidc/login/"):
        assert support.get(f"/admin/{path}").status_code == 404


def test_weak_password_is_rejected(password):
    member = StaffClient("support-1")

    def change_password(new):
        return member.submit(
            "/admin/account/password/", oldpassword=password, password1=new, password2=new
        )

    assert "too short" in change_password("short")
    assert "successfully changed" in change_password("a long and unusual phrase")


def test_rate_limit_is_shared_by_processes_and_uses_the_forwarded_ip(password, serve, settings):
    settings.ALLAUTH_TRUSTED_PROXY_COUNT = 1
    server = serve(BROKER_PUBLIC_URL="https://broker.example.com")

    def fail_login_in_process(name, forwarded_for):
        form = {"login": name, "password": "wrong"}
        Client(headers={"X-Forwarded-For": forwarded_for}).post("/admin/login/", form)

    def post_login_to_server(name, address):
        token = "t" * 32
        return httpx.post(
            f"{server.url}/admin/login/",
            data={"login": name, "password": password, "csrfmiddlewaretoken": token},
            headers={
                "Cookie": f"csrftoken={token}",
                "Origin": "https://broker.example.com",
                "X-Forwarded-Proto": "https",
                "X-Forwarded-For": address,
            },
            trust_env=False,
            timeout=60,
        )

    assert (
        post_login_to_server("nobody", "192.0.2.9").status_code == 200
    )  # Warm up: one window is a minute.
    for n in range(10):
        fail_login_in_process(f"guess-{n}", f"198.51.100.{n}, 192.0.2.1")
    assert "Too many failed attempts" in post_login_to_server("support-1", "192.0.2.1").text
    assert post_login_to_server("support-1", "192.0.2.2").status_code == 302

    # The server has rehashed the password with the production iteration count.
    User.objects.update(password=make_password(password))
    for n in range(5):
        fail_login_in_process("SUPPORT-1", f"192.0.2.{100 + n}")
    assert "Too many failed attempts" in post_login_to_server("support-1", "192.0.2.3").text


def test_another_sessions_sign_in_does_not_skip_reauthentication(password):
    old, new = StaffClient("support-1"), Client()

    new.post("/admin/login/", {"login": "support-1", "password": password})

    assert new.get("/admin/account/second-factor/").status_code == 200
    assert old.get("/admin/account/second-factor/").url.startswith("/admin/account/confirm/")


def test_truncated_form_body_is_rejected(password):
    form = f"login=support-1&password={password}&next=/admin/"
    client = Client()

    def post(body):
        stream = {"wsgi.input": io.BytesIO(body.encode())}
        return client.post("/admin/login/", form, "application/x-www-form-urlencoded", **stream)

    assert post(form[:-3]).status_code == 400
    assert not AuditEntry.objects.filter(action="staff.signed-in").exists()
    assert post(form).status_code == 302
