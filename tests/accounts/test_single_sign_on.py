import pytest
from allauth.mfa.models import Authenticator
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from playwright.sync_api import expect

from broker.accounts.services import add_staff, change_staff, set_staff_active
from broker.core.models import AuditEntry
from broker.site import environment
from tests.portal.fixtures import get_object_url
from tests.support.browser import PHONE_VIEWPORT, assert_accessible
from tests.support.identity import IdentityProvider
from tests.support.keyboard import press_control, type_into
from tests.support.partner import SETUP_ACTOR

TENANT_ID = "aaaabbbb-0000-cccc-1111-dddd2222eeee"
OBJECT_ID = "00aa00aa-bb11-cc22-dd33-44ee44ee44ee"
OTHER_OBJECT_ID = "11bb11bb-cc22-dd33-ee44-55ff55ff55ff"
UNVERIFIED, NO_MEMBER = "no verified e-mail address", "address that your provider has verified"


def build_entra_claims(email, oid=OTHER_OBJECT_ID, **claims):
    base = {"oid": oid, "tid": TENANT_ID, "ver": "2.0", "preferred_username": email}
    return base | {"email": email} | claims


class Flow:
    """Runs the code flow with `page`'s cookies, without rendering."""

    def __init__(self, provider, page):
        self.provider, self.page = provider, page

    def sign_in(self, subject, claims):
        """Return the HTML of the page on which signing in as `subject` ends."""
        self.provider.set_claims(subject, claims)
        return self.submit({"sub": subject})

    def submit(self, form):
        self.page.context.clear_cookies()
        self.page.request.get("/admin/login/")
        (token,) = (c["value"] for c in self.page.context.cookies() if c["name"] == "csrftoken")
        prompt = self.page.request.post("/admin/oidc/login/", form={"csrfmiddlewaretoken": token})
        return self.page.request.post(prompt.url, form=form).text()


def check_verified_address(flow):
    def sign_in(subject, email="one@example.com", verified=True):
        return flow.sign_in(subject, {"email": email, "email_verified": verified})

    assert "cancelled" in flow.submit({"action": "deny"})
    assert NO_MEMBER in sign_in("a", email="unknown@example.com")
    assert UNVERIFIED in sign_in("a", verified=False)
    assert "Account: one" in sign_in("a", email="ONE@example.com")
    flow.provider.assert_client_was_authenticated()
    assert NO_MEMBER in sign_in("another")

    # Moving the address to a second account does not make one person two.
    change_staff("one", roles=["support"], email="", actor=SETUP_ACTOR, reason="Moved")
    add_staff("moved", roles=["support"], email="one@example.com", actor=SETUP_ACTOR)
    Authenticator.objects.create(user=User.objects.get(username="one"), type="totp", data={})
    assert "Enter your code" in sign_in("a")


def check_verified_domain(flow):
    def sign_in(**claims):
        return flow.sign_in("b", build_entra_claims("two@example.com", **claims))

    assert UNVERIFIED in sign_in()
    assert UNVERIFIED in sign_in(xms_edov=False)
    assert UNVERIFIED in sign_in(xms_edov="0")
    # `xms_edov` covers the ID token's own address, and only for its own subject.
    flow.provider.userinfo_overrides = {"email": "two@example.com"}
    assert NO_MEMBER in flow.sign_in("b", build_entra_claims("x@example.org", xms_edov=True))
    flow.provider.userinfo_overrides = {"sub": "another"}
    assert "provider failed" in sign_in(xms_edov=True)
    flow.provider.userinfo_overrides = {}
    assert "Account: two" in sign_in(xms_edov=True)


def check_object_id(flow, admin_page):
    def set_object_id(name, text):
        admin_page.goto(get_object_url(User.objects.get(username=name)))
        press_control(admin_page, "Link to Entra ID", "link")
        type_into(admin_page, "Object ID", text)
        type_into(admin_page, "Reason", "From the directory.")
        press_control(admin_page, "Link to Entra ID")

    claims, page = build_entra_claims("anything@example.org", OBJECT_ID), flow.page
    set_object_id("three", f" {OBJECT_ID.upper()} ")
    expect(admin_page.locator(".facts")).to_contain_text(OBJECT_ID)
    set_object_id("two", OBJECT_ID)
    expect(admin_page.get_by_role("alert")).to_have_text("Another staff member has this ID.")
    assert_accessible(admin_page)
    assert NO_MEMBER in flow.sign_in("d", build_entra_claims("three@example.com", xms_edov=True))

    flow.provider.set_claims("c", claims)
    page.goto("/admin/")
    press_control(page, "Continue with single sign-on")
    type_into(page, "Subject", "c")
    press_control(page, "Authorize")
    expect(page.locator(".account summary")).to_have_text("three")
    assert "Account: three" in flow.sign_in("c-in-a-new-app-registration", claims)

    set_object_id("three", "")
    assert UNVERIFIED in flow.sign_in("c-in-a-new-app-registration", claims)


def check_mistaken_link(flow, admin_page):
    """The account `wrong` was given the address of the person who should have `right`."""

    def submit_action(name, action, **fields):
        admin_page.goto(f"{get_object_url(User.objects.get(username=name))}do/{action}/")
        for field, value in {"reason": "A mistake.", **fields}.items():
            admin_page.fill(f"main [name={field}]", value)
        with admin_page.expect_navigation():
            admin_page.locator("main button[type=submit], main button:not([type])").last.click()

    def sign_in(subject, email):
        return flow.sign_in(subject, build_entra_claims(email, OBJECT_ID, xms_edov=True))

    add_staff("wrong", roles=["support"], email="kate@example.com", actor=SETUP_ACTOR)
    add_staff("right", roles=["support"], actor=SETUP_ACTOR)
    assert NO_MEMBER in sign_in("e", "\N{KELVIN SIGN}ate@example.com")
    assert "Account: wrong" in sign_in("e", "kate@example.com")

    change_staff("wrong", roles=["support"], email="k@example.com", actor=SETUP_ACTOR, reason="Fix")
    submit_action("wrong", "reset")
    assert NO_MEMBER in sign_in("e", "kate@example.com")

    assert "Account: wrong" in sign_in("e", "k@example.com")
    submit_action("right", "entra-identity", object_id=OBJECT_ID)
    assert "Account: right" in sign_in("e", "k@example.com")
    submit_action("right", "entra-identity", object_id="")
    flow.page.reload()
    assert "/admin/login/" in flow.page.url
    submit_action("right", "entra-identity", object_id=OBJECT_ID)
    set_staff_active("right", False, actor=SETUP_ACTOR, reason="Left")
    assert "Account: " not in sign_in("e-in-a-new-app-registration", "k@example.com")


def test_only_a_verified_address_or_an_object_id_links_an_identity(administrator, serve, new_page):
    for name in ("one", "two", "three"):
        add_staff(name, roles=["support"], email=f"{name}@example.com", actor=SETUP_ACTOR)
    with IdentityProvider() as provider:
        url = serve(**provider.variables).url
        flow = Flow(provider, new_page(url=url))

        check_verified_address(flow)
        check_verified_domain(flow)
        admin_page = new_page(administrator, url=url, viewport=PHONE_VIEWPORT)
        check_object_id(flow, admin_page)
        check_mistaken_link(flow, admin_page)

    assert User.objects.count() == 7
    links = AuditEntry.objects.filter(action="staff.identity-linked").order_by("id")
    expected = ["one", "two", "three", "three", "wrong", "wrong", "right", "right"]
    assert [entry.target_id for entry in links] == expected


def test_object_id_is_rejected_without_single_sign_on(administrator, support):
    url = get_object_url(support.user)

    assert "Entra" not in administrator.read(url)
    html = administrator.submit(f"{url}do/entra-identity/", object_id=OBJECT_ID, reason="Early")
    assert "Single sign-on is off" in html


@pytest.mark.parametrize("tenant", ["common", "Organizations", "consumers"])
def test_multi_tenant_issuer_is_rejected(monkeypatch, tenant):
    monkeypatch.setenv("BROKER_OIDC_CLIENT_ID", "portal")
    monkeypatch.setenv("BROKER_OIDC_CLIENT_SECRET", "secret")
    monkeypatch.setenv("BROKER_OIDC_ISSUER", f"https://login.microsoftonline.com/{TENANT_ID}/v2.0")
    assert environment.get_oidc_provider()

    monkeypatch.setenv("BROKER_OIDC_ISSUER", f"https://login.microsoftonline.com/{tenant}/v2.0")
    with pytest.raises(ImproperlyConfigured, match="BROKER_OIDC_ISSUER must name one tenant"):
        environment.get_oidc_provider()
