import re

import pytest
from allauth.mfa.models import Authenticator
from django.contrib.auth.models import User
from django.db import IntegrityError

from broker.core.models import ApiClient, AuditEntry, Organization
from tests.support.partner import create_http_client


def extract_secrets(html):
    return re.findall(r'<pre id="value-\d">(.*?)</pre>', html)


def list_audit_actions(actor):
    return list(
        AuditEntry.objects.filter(actor=str(actor)).order_by("id").values_list("action", flat=True)
    )


def test_a_clients_secret_is_shown_once_and_works_until_revoked(administrator):
    administrator.submit("/admin/do/add-organization/", id="acme", name="Acme")
    client_id, secret = extract_secrets(
        administrator.submit("/admin/do/add-client/", organization=" ACME ", scopes="effects:read")
    )
    page = f"/admin/core/apiclient/{ApiClient.objects.get().pk}/"
    login = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}

    def request_token():
        return create_http_client().post("/oauth/token", data=login)

    assert request_token().json()["scope"] == "effects:read"
    assert client_id in administrator.read(page)
    assert secret not in administrator.read(page) + str(administrator.session.items())

    assert "do/revoke/" not in administrator.submit(f"{page}do/revoke/", reason="Leaked")
    assert request_token().status_code == 401
    assert list_audit_actions(administrator.actor) == [
        "organization.added",
        "client.added",
        "client.revoked",
    ]


@pytest.mark.parametrize(
    ("action", "form", "expected_message"),
    [
        ("add-organization", {"id": "SHIPPER", "name": "x"}, "another letter case"),
        ("add-organization", {"id": "a/b", "name": "x"}, "Use letters, digits"),
        ("add-client", {"organization": "nobody", "scopes": "events:read"}, "No organization"),
        (
            "add-relationship",
            {"organizations": "shipper, nobody"},
            "No organization is called nobody",
        ),
        ("add-relationship", {"organizations": "shipper", "retention": "7 years"}, "ISO 8601"),
        ("add-staff", {"username": "Administrator-1", "roles": "support"}, "has this name"),
    ],
)
def test_invalid_form_shows_an_error_and_stores_nothing(
    administrator, shipper, action, form, expected_message
):
    form = {"id": "new", "completion": "head"} | form

    assert expected_message in administrator.submit(f"/admin/do/{action}/", **form)
    assert list_audit_actions(administrator.actor) == []


def test_only_administrators_change_configuration(support, compliance, shipper):
    for member in (support, compliance):
        assert (
            member.post("/admin/do/add-organization/", {"id": "a", "name": "A"}).status_code == 403
        )
        rename = member.post("/admin/core/organization/shipper/do/rename/", {"name": "A"})
        assert rename.status_code == 403
    assert [organization.name for organization in Organization.objects.all()] == ["shipper"]


def test_staff_cannot_be_renamed_by_form_or_by_sql(administrator, support):
    page = f"/admin/auth/user/{support.user.pk}/"

    administrator.submit(f"{page}do/change/", username="x", roles="compliance", reason="Moved")

    assert [group.name for group in User.objects.get(username="support-1").groups.all()] == [
        "compliance"
    ]
    with pytest.raises(IntegrityError, match="cannot be renamed"):
        User.objects.filter(pk=support.user.pk).update(username="support-2")


@pytest.mark.parametrize("action", ["change", "reset", "deactivate"])
def test_an_administrator_cannot_change_their_own_access(administrator, action):
    html = administrator.submit(
        f"/admin/auth/user/{administrator.user.pk}/do/{action}/",
        roles=["administrator", "support"],
        reason="Trying",
    )

    assert "Another administrator must" in html
    assert list_audit_actions(administrator.actor) == []


def test_deactivation_ends_an_open_session(administrator, support):
    administrator.submit(f"/admin/auth/user/{support.user.pk}/do/deactivate/", reason="Left")

    assert support.get("/admin/").status_code == 302


def test_a_reset_ends_sessions_and_the_second_factor(administrator, support):
    Authenticator.objects.create(user=support.user, type="totp", data={})

    html = administrator.submit(f"/admin/auth/user/{support.user.pk}/do/reset/", reason="Lost")

    assert support.get("/admin/").status_code == 302
    form = {"login": support.name, "password": extract_secrets(html)[0]}
    assert support.post("/admin/login/", form).url == "/admin/"
