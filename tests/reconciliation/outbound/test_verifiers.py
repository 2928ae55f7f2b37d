"""Each kind of read, and each kind of connection, against real servers."""

import json
import ssl
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import urlencode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from psycopg.conninfo import conninfo_to_dict

from broker.core import db as database
from reconciliation import registry
from reconciliation.actions.loader import load_catalog
from reconciliation.effects import propose, reconcile, recover
from reconciliation.models import ConnectionPace, Evidence, Read
from reconciliation.plugins import Finding, Request
from tests.support import loopback as behaviours
from tests.support.database import get_database_url
from tests.support.effects import (
    CANCEL,
    SUPPORT_1,
    VERIFIER,
    EffectFactory,
    get_state,
    propose_cancel,
)
from tests.support.loopback import respond_with

COMMITTED = ("COMMITTED", None)


def read_verifier(subscription="a"):
    request = Request("effect-1", "shipper", "", {"subscriptionId": subscription})
    return registry.get_catalog().verifiers[VERIFIER].reader.read(request)


def test_malformed_response_is_inconclusive(billing):
    billing.verifier |= {
        "present": "body.status == 'canceled'",
        "absent": "body.status != 'canceled'",
    }
    billing.install()
    bodies = [
        *(b"", b"null", b"[]", b"{}", b'"canceled"', b"<html>", b"\xff", b'{"status": NaN}'),
        b'{"status": "active", "status": "canceled"}',
        b'{"status": "canceled", "x": ' + b"[" * 200 + b"]" * 200 + b"}",
        b"[" * 100_000,
        b'{"status": "canceled"}' + b" " * 5 * 2**20 + b"!",
    ]

    for body in bodies:
        billing.records_response = respond_with(200, body)
        assert read_verifier().finding == "inconclusive", body[:40]
    billing.records_response = respond_with(
        200, b'\xef\xbb\xbf{"status": "canceled", "id": 9007199254740993, "x": "\\ud800"}'
    )
    assert read_verifier().finding == "present"


def test_a_rule_counts_only_when_it_yields_true(billing):
    billing.verifier |= {"present": "body.ok", "absent": "body.gone"}
    billing.install()

    for value in (1, "true", [True], None):
        billing.records_response = respond_with(200, {"ok": value, "gone": value})
        assert read_verifier().finding == "inconclusive"


def test_read_is_one_get_with_a_timeout_and_no_redirect(billing):
    for billing.records_response in (
        behaviours.redirect_to_itself,
        behaviours.reset_connection,
        respond_with(404),
    ):
        assert read_verifier().finding == "unavailable"
    assert [call.method for call in billing.reads] == ["GET"] * 3

    billing.verifier["timeout"] = 0.3
    billing.install()
    billing.records_response = behaviours.stream_forever(b"HTTP/1.0 200 OK\r\n\r\n")
    assert "timed out" in read_verifier().evidence


def test_404_counts_where_a_precondition_has_shown_the_connection_works(billing, shipper):
    billing.verifier |= {"statuses": [200, 404], "present": "status == 404"}
    rule = {"holds": "body.status == 'active'", "timeout": 30}
    billing.install(precondition={k: billing.verifier[k] for k in ("connection", "path")} | rule)

    def delete(handler):
        billing.records_response = respond_with(404, {"error": "gone"})
        respond_with()(handler)

    billing.replies = delete

    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert get_state(propose_cancel(shipper, "typo")) == ("NOT_DISPATCHED", "precondition-failed")
    assert len(billing.sent) == 1
    reads = Read.objects.order_by("id").values_list("purpose", "status")
    assert list(reads) == [("precondition", 200), ("original", 404), ("precondition", 404)]


@pytest.fixture
def refunds(billing):
    """A list of effect ids that the records API serves two per page. None makes its page a 500."""
    listed = []

    def serve_page(call):
        start = int(call.query.get("starting_after", -1)) + 1
        found = listed[start : start + 2]
        data = [{"id": start + n, "metadata": {"effectId": it}} for n, it in enumerate(found)]
        body = {"data": data, "has_more": start + 2 < len(listed)}
        return respond_with(500) if None in found else respond_with(200, body)

    is_listed = "body.data.exists(r, has(r.metadata.effectId) && r.metadata.effectId == effectId)"
    billing.records.script = serve_page
    billing.verifier |= {
        "path": "/v1/refunds?charge={subscriptionId}",
        "present": is_listed,
        "absent": f"!{is_listed}",
        "next_page": "body.has_more ? {'starting_after': body.data[size(body.data) - 1].id} : null",
        "max_pages": 4,
    }
    billing.install()
    return listed


@pytest.mark.parametrize(
    ("listed", "finding", "pages"),
    [
        ([], "absent", 1),
        (["x"] * 7, "absent", 8),
        (["x"] * 4 + ["effect-1", "x", None], "present", 3),
        (["x", "x", None, "effect-1"], "unavailable", 2),
        (["x"] * 9, "inconclusive", 4),
    ],
)
def test_absence_from_a_paged_list_requires_every_page(billing, refunds, listed, finding, pages):
    refunds += listed

    assert read_verifier("a&b").finding == finding
    assert [call.query["charge"] for call in billing.reads] == ["a&b"] * pages


def test_malformed_page_makes_absence_inconclusive(billing, refunds):
    for first in ({"data": []}, {"data": [{"id": 1}], "has_more": True}):
        last = {"data": [], "has_more": False}
        pages = iter([respond_with(200, first), respond_with(200, last)])
        billing.records.script = lambda _call, pages=pages: next(pages)

        assert read_verifier().finding == "inconclusive"


def test_refund_with_a_lost_response_is_found_by_recovery(billing, shipper, refunds):
    billing.replies = behaviours.reset_connection
    effect = propose_cancel(shipper)
    assert get_state(effect) == ("UNKNOWN", "absence-not-final")

    refunds += ["x", "x", effect["id"]]

    assert recover(effect["id"], by=SUPPORT_1, reason="Late").outcome == "COMMITTED"
    assert len(billing.sent) == 1


@pytest.fixture
def install_sql_verifier(billing):
    database.execute_sql("CREATE TABLE subscription (id text, status text, price numeric, at date)")
    database.execute_sql("INSERT INTO subscription VALUES ('a', 'canceled', 9.50, '2026-08-02')")
    url = "postgresql://?" + urlencode(conninfo_to_dict(get_database_url()))

    def install(sql, **keys):
        billing.document["connections"]["records"] = {"url": url}
        rules = {"present": "rows[0].status == 'canceled'", "absent": "size(rows) == 0"}
        billing.verifier |= {"path": None, "sql": sql, **rules, **keys}
        billing.install()

    yield install
    database.execute_sql("DROP TABLE subscription")


def test_a_sql_verifier_binds_values_as_parameters(install_sql_verifier, shipper):
    install_sql_verifier(
        "SELECT * FROM subscription WHERE id = {subscriptionId} AND status LIKE '%ed'"
    )

    assert get_state(propose_cancel(shipper, "a")) == COMMITTED
    assert json.loads(Evidence.objects.get(read__isnull=False).text) == [
        {"id": "a", "status": "canceled", "price": 9.5, "at": "2026-08-02"}
    ]
    assert read_verifier("' OR ''='").finding == "absent"


@pytest.mark.parametrize(
    ("sql", "finding"),
    [
        ("DELETE FROM subscription RETURNING status", "unavailable"),
        ("COMMIT; DELETE FROM subscription RETURNING status", "unavailable"),
        ("SELECT status FROM subscription, pg_sleep(60)", "unavailable"),
        ("SELECT status FROM subscription, generate_series(1, 100000)", "inconclusive"),
    ],
)
def test_sql_verifier_is_read_only_and_limited_in_time_and_rows(install_sql_verifier, sql, finding):
    install_sql_verifier(sql, timeout=0.5 if "sleep" in sql else 30)

    assert read_verifier().finding == finding
    assert database.execute_sql("SELECT count(*) FROM subscription") == [(1,)]


def test_duplicate_column_name_makes_the_read_unavailable(install_sql_verifier):
    install_sql_verifier("SELECT * FROM (SELECT 'active' AS status) plan, subscription")

    reading = read_verifier()

    assert reading.finding == "unavailable"
    assert "two columns named status" in reading.evidence


def test_a_sql_verifier_reads_text_as_text_in_any_encoding(install_sql_verifier, monkeypatch):
    install_sql_verifier("SELECT status FROM subscription", absent="rows[0].status != 'canceled'")
    monkeypatch.setenv("PGCLIENTENCODING", "SQL_ASCII")

    assert read_verifier().finding == "present"


def test_oauth_token_is_prefetched_cached_and_never_causes_a_retry(billing, shipper, loopback):
    issuer = loopback(lambda _call: respond_with(500))
    oauth2 = {"token_url": issuer.url, "client_id": "a b", "client_secret": "c:d", "scope": "w"}
    billing.document["connections"]["billing"]["oauth2"] = oauth2
    billing.install()
    assert get_state(propose_cancel(shipper, "a")) == ("NOT_DISPATCHED", "provider-unreachable")
    issuer.script = lambda _call: respond_with(200, {"access_token": f"t{len(issuer.calls)}"})

    propose_cancel(shipper, "a", key="k")
    billing.replies = respond_with(401)
    propose_cancel(shipper, "b")
    propose_cancel(shipper, "a", key="k")
    propose_cancel(shipper, "c")

    tokens = [call.headers["authorization"] for call in billing.sent]
    assert tokens == ["Bearer t2", "Bearer t2", "Bearer t3"]
    assert issuer.calls[0].headers["authorization"] == f"Basic {b64encode(b'a+b:c%3Ad').decode()}"
    assert issuer.calls[0].body == b"grant_type=client_credentials&scope=w"
    assert "authorization" not in billing.reads[0].headers


def test_rate_limit_is_shared_by_threads_and_processes(billing):
    billing.document["connections"]["records"]["rate"] = 20
    billing.install()
    # Like processes, these copies of the file share nothing but the database.
    readers = [load_catalog(billing.path).verifiers[VERIFIER].reader for _ in range(5)]
    request = Request("effect-1", "shipper", "", {"subscriptionId": "a"})

    started = time.monotonic()
    with ThreadPoolExecutor(5) as threads:
        list(threads.map(lambda reader: reader.read(request), readers))

    assert len(billing.reads) == 5
    assert time.monotonic() - started >= 4 / 20


def test_read_rate_limited_past_its_timeout_is_not_sent_or_counted(billing):
    billing.document["connections"]["records"]["rate"] = 0.001
    billing.install()
    assert read_verifier().finding is Finding.ABSENT
    next_turn = ConnectionPace.objects.get().next_turn

    assert read_verifier().finding is Finding.UNAVAILABLE
    assert (len(billing.reads), ConnectionPace.objects.get().next_turn) == (1, next_turn)


def test_live_reconciliation_waits_for_the_rate_limit_outside_the_timeout(billing, shipper):
    billing.document["connections"]["records"]["rate"] = 0.4
    billing.verifier["timeout"] = 2
    billing.install()
    billing.disable_records()
    attempt = propose(
        shipper.caller, action=CANCEL, input={"subscriptionId": "a"}, deduplication_key="k"
    )
    billing.enable_records()

    assert get_state(reconcile(attempt.authority)) == COMMITTED


def test_consecutive_recoveries_wait_for_the_rate_limit_outside_the_timeout(billing):
    billing.document["connections"]["records"]["rate"] = 0.4
    billing.verifier["timeout"] = 2
    billing.install()

    effects = EffectFactory.create_batch(2)

    assert [recover(e.id, by=SUPPORT_1, reason="x").outcome for e in effects] == ["DISPROVED"] * 2


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=billing")
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, path = serialization.Encoding.PEM, tmp_path / "billing.pem"
    path.write_bytes(
        builder.add_extension(addresses, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


def test_a_failed_tls_handshake_sends_nothing(billing, shipper, loopback, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    provider = loopback(billing.provider.script, tls=tls)
    billing.document["connections"]["billing"] = connection = {"url": provider.url}
    billing.install()

    assert get_state(propose_cancel(shipper)) == ("NOT_DISPATCHED", "provider-unreachable")
    assert "self-signed certificate" in Evidence.objects.get().text
    connection["ca_file"] = str(certificate)
    billing.install()
    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert len(provider.calls) == 1


def test_a_proxy_is_a_tunnel_and_one_that_refuses_sends_nothing(
    billing, shipper, loopback, certificate, monkeypatch
):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    provider = loopback(billing.provider.script, tls=tls)
    proxy = loopback(lambda _call: respond_with(407))
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//broker:p%40ss@"))
    assert (get_state(propose_cancel(shipper, "direct")), proxy.calls) == (COMMITTED, [])
    billing.document["connections"]["billing"] = {
        "url": provider.url,
        "ca_file": str(certificate),
        "proxy": "${HTTPS_PROXY}",
    }
    billing.install()

    assert get_state(propose_cancel(shipper)) == ("NOT_DISPATCHED", "provider-unreachable")
    proxy.script = lambda _call: behaviours.tunnel_to(provider)
    assert get_state(propose_cancel(shipper)) == COMMITTED

    [sent], connect_request = provider.calls, proxy.calls[1]
    assert (connect_request.method, f"https://{connect_request.target}") == (
        "CONNECT",
        provider.url,
    )
    assert (
        connect_request.headers["proxy-authorization"]
        == f"Basic {b64encode(b'broker:p@ss').decode()}"
    )
    assert "proxy-authorization" not in sent.headers


def test_a_base_path_and_path_parameters_are_sent_as_written(billing):
    billing.document["connections"]["records"]["url"] += "/api/"
    billing.verifier["path"] += ";v=2?q=a b"
    billing.install()

    read_verifier()

    assert billing.reads[0].target == "/api/v1/subscriptions/a;v=2?q=a%20b"
    assert billing.reads[0].headers["host"] == billing.records.url.removeprefix("http://")
