from datetime import UTC, datetime

import pytest
from django.db import connection
from oauth2_provider.models import AccessToken

from broker.api import authentication, oauth
from broker.core.services.partners import revoke_client
from tests.support.partner import SETUP_ACTOR, Partner, create_http_client, get_error_summary
from tests.support.waiting import wait_until

GRANT = {"grant_type": "client_credentials"}
FORM = "application/x-www-form-urlencoded"
LIST_PATH = "/partner-relationships"


def request_token(partner, **form):
    credentials = {"client_id": str(partner.client), "client_secret": partner.secret}
    return create_http_client().post("/oauth/token", data=GRANT | credentials | form)


def test_form_credentials_return_a_token_with_the_clients_scopes(db):
    response = request_token(Partner("acme", scopes=["outcomes:read", "events:read"]))

    assert response.json()["scope"] == "outcomes:read events:read"
    assert response.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("form", "status", "error"),
    [
        ({"client_secret": "wrong"}, 401, "invalid_client"),
        ({"client_id": "nobody"}, 401, "invalid_client"),
        ({"client_id": "a\0b"}, 400, "invalid_request"),
        ({"scope": "effects:recover"}, 400, "invalid_scope"),
        ({"grant_type": "password"}, 400, "unsupported_grant_type"),
        ({"grant_type": ""}, 400, "invalid_request"),
    ],
)
def test_token_endpoint_returns_rfc_6749_errors(db, form, status, error):
    response = request_token(Partner("acme", scopes=["outcomes:read"]), **form)

    assert (response.status_code, response.json()["error"]) == (status, error)


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("", "outcomes:read events:read"),
        (" events:read  outcomes:read", "events:read outcomes:read"),
    ],
)
def test_empty_token_request_parameters_are_ignored(db, scope, expected):
    partner = Partner("acme", scopes=["outcomes:read", "events:read"])
    form = GRANT | {"scope": scope, "client_id": "", "client_secret": ""}

    response = create_http_client().post(
        "/oauth/token", data=form, auth=(str(partner.client), partner.secret)
    )

    assert response.json()["scope"] == expected


def test_denied_scopes_are_listed_only_if_they_exist(db):
    partner = Partner("acme", scopes=["outcomes:read"])

    error = request_token(partner, scope="outcomes:read private events:read").json()

    assert error["error_description"].startswith("This client lacks: events:read. A requested")
    assert "private" not in str(error)


def test_nul_in_basic_credentials_is_invalid_client(db):
    response = create_http_client().post("/oauth/token", data=GRANT, auth=("a\0b", "secret"))

    assert (response.status_code, response.json()["error"]) == (401, "invalid_client")


def test_non_ascii_basic_credentials_are_invalid_client(db, rf):
    form, headers = "grant_type=client_credentials", {"Authorization": "Basic Zürich:secret"}

    response = oauth.token_view(rf.post("/oauth/token", form, FORM, headers=headers))

    assert (response.status_code, b"invalid_client" in response.content) == (401, True)


@pytest.mark.parametrize("charset", ["utf8", "ISO-8859-1"])
def test_form_may_declare_a_charset(shipper, charset):
    response = create_http_client().post(
        "/oauth/token",
        data=GRANT,
        auth=(str(shipper.client), shipper.secret),
        headers={"Content-Type": f"{FORM}; charset={charset}"},
    )

    assert "access_token" in response.json()


def test_token_request_may_be_chunked(shipper, serve):
    def request_in_chunks(*chunks):
        return create_http_client(server.url).post(
            "/oauth/token",
            content=iter(chunks),
            headers={"Content-Type": FORM},
            auth=(str(shipper.client), shipper.secret),
        )

    server = serve()

    assert "access_token" in request_in_chunks(b"grant_type=", b"client_credentials").json()
    assert "too large" in request_in_chunks(b"grant_type=client_credentials&a=", b"a" * 9000).text


def test_token_without_the_required_scope_is_403(shipper):
    token = request_token(shipper, scope="outcomes:read").json()["access_token"]

    response = create_http_client().get(LIST_PATH, headers={"Authorization": f"Bearer {token}"})

    assert get_error_summary(response) == (403, "insufficient-scope")
    assert "references:read" in response.json()["detail"]


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer nonsense", "Basic YTpi"])
def test_request_without_a_valid_token_is_401(db, header):
    response = create_http_client().get(LIST_PATH, headers={"Authorization": header})

    assert get_error_summary(response) == (401, "unauthenticated")
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_expired_token_is_401(shipper):
    AccessToken.objects.update(expires=datetime(2020, 1, 1, tzinfo=UTC))

    assert get_error_summary(shipper.get(LIST_PATH)) == (401, "unauthenticated")


def test_revocation_invalidates_tokens_and_credentials(shipper):
    assert shipper.get(LIST_PATH).status_code == 200

    revoke_client(shipper.client, by=SETUP_ACTOR, reason="leaked")

    wait_until(lambda: shipper.get(LIST_PATH).status_code == 401)
    assert authentication.CACHE_SECONDS < 1
    assert request_token(shipper).status_code == 401


def test_secrets_and_tokens_are_stored_only_as_hashes(shipper):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT a::text || t::text FROM oauth2_provider_application a,"
            " oauth2_provider_accesstoken t"
        )
        [(stored,)] = cursor.fetchall()

    assert str(shipper.client) in stored
    assert shipper.secret not in stored
    assert shipper.token not in stored


def test_partner_lists_only_its_own_relationships(relationship, shipper, outsider):
    assert shipper.list(LIST_PATH) == [
        {
            "id": "haulage",
            "organizationIds": ["carrier", "shipper"],
            "callerOrganizationId": "shipper",
            "retentionPolicyRef": "P7Y",
            "retentionPeriod": "P7Y",
            "completion": "head",
            "disclose": [],
            "allowedKeys": [],
        }
    ]
    assert outsider.list(LIST_PATH) == []


def test_real_server_with_jobs_responds_and_stops_cleanly(serve, relationship, shipper):
    from broker.core.jobs import is_job_runner_alive

    server = serve(workers=2, jobs=True)

    assert len(shipper.connect_to(server).list(LIST_PATH)) == 1
    wait_until(is_job_runner_alive)
    assert server.stop() == 0
    assert "Traceback" not in server.log.read_text()
