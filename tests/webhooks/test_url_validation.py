import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from broker.webhooks import http_client, url_validation
from broker.webhooks.models import Webhook
from tests.support.events import emit_events
from tests.support.partner import get_error_summary
from tests.support.webhooks import deliver_due_events, register_webhook

# Only validated, never connected to.
PUBLIC_ADDRESS = "93.184.216.34"


@pytest.mark.parametrize(
    "address",
    [
        *["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1"],
        *["100.64.0.1", "192.0.0.9", "198.18.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"],
        *["::", "::1", "fe80::1", "fc00::1", "fec0::1", "ff0e::1", "2001:db8::1"],
        *["::ffff:127.0.0.1", f"::ffff:{PUBLIC_ADDRESS}", "::127.0.0.1", "64:ff9b::7f00:1"],
        *["2002:7f00:1::", "2001:0:1:2:3:4:5:6"],
    ],
)
def test_address_is_not_public(address):
    assert not url_validation.is_public(ip_address(address))


@pytest.mark.parametrize(
    ("url", "expected_detail"),
    [
        ("hooks.test/in", "starts with https://"),
        ("ftp://hooks.test/in", "starts with https://"),
        ("https:///in", "starts with https://"),
        ("http://hooks.test/in", "Use https"),
        ("https://hooks.test/in ", "white space"),
        ("https://hooks.test\\@inside.test/", "backslash"),
        ("https://user:password@hooks.test/", "user name"),
        ("https://hooks.test/#part", "fragment"),
        ("https://hooks.test:0/", "port"),
        ("https://hooks.test:70000/", "port"),
        ("https://hooks..test/", "not a valid URL"),
        ("https://[::1/", "not a valid URL"),
        ("https://misspelt.test/", "does not resolve"),
        ("https://inside.test/", "not public"),
        ("https://half-inside.test/", "not public"),
        ("https://127.0.0.1/", "not public"),
        ("https://[::ffff:127.0.0.1]/", "not public"),
    ],
)
def test_bad_url_is_refused_with_the_reason(shipper, fake_dns, url, expected_detail):
    fake_dns["hooks.test"] = [PUBLIC_ADDRESS]
    fake_dns["inside.test"] = ["127.0.0.1"]
    fake_dns["half-inside.test"] = [PUBLIC_ADDRESS, "::1"]

    response = shipper.post("/webhooks", {"url": url})

    assert get_error_summary(response) == (422, "validation-failed", "/url")
    assert expected_detail in response.json()["errors"][0]["detail"]
    assert not Webhook.objects.exists()


def test_public_url_is_returned_unchanged(shipper, fake_dns):
    fake_dns["xn--bcher-kva.test"] = [PUBLIC_ADDRESS, "2606:2800:220:1::1"]

    assert register_webhook(shipper, "HTTPS://Bücher.test/é")["url"] == "HTTPS://Bücher.test/é"


def test_allowing_a_network_does_not_allow_plain_http_elsewhere(shipper, fake_dns, receiver):
    fake_dns["hooks.test"] = [PUBLIC_ADDRESS]

    assert "Use https" in shipper.post("/webhooks", {"url": "http://hooks.test/"}).text


def test_redirect_is_a_failure_and_is_not_followed(shipper, receiver):
    redirect_target = receiver()
    register_webhook(shipper, receiver(lambda _: (307, {"Location": redirect_target.url})).url)
    emit_events(shipper)
    deliver_due_events()

    assert redirect_target.received == []
    assert "Redirects are not followed" in Webhook.objects.get().last_failure


@pytest.fixture
def tls_receiver(receiver, tmp_path, monkeypatch):
    """A receiver with a certificate for hooks.test, which the broker trusts."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=hooks.test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("hooks.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path / "hooks.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    file.write_bytes(certificate.public_bytes(pem) + private)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(file)
    monkeypatch.setattr(
        http_client, "get_tls_context", lambda: ssl.create_default_context(cafile=file)
    )
    return receiver(tls=tls)


def test_certificate_is_checked_against_the_name(shipper, carrier, fake_dns, tls_receiver):
    fake_dns["hooks.test"] = fake_dns["other.test"] = ["127.0.0.1"]
    register_webhook(shipper, f"https://hooks.test:{tls_receiver.server_port}/")
    register_webhook(carrier, f"https://other.test:{tls_receiver.server_port}/")
    emit_events(shipper, carrier)
    deliver_due_events()

    assert [r.headers["host"] for r in tls_receiver.received] == [
        f"hooks.test:{tls_receiver.server_port}"
    ]
    assert "TLS" in Webhook.objects.get(organization=carrier.id).last_failure


@pytest.mark.parametrize("new_address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_host_that_resolves_to_a_private_address_after_registration_is_rejected(
    shipper, fake_dns, tls_receiver, settings, new_address
):
    settings.BROKER_WEBHOOK_ALLOW = []
    fake_dns["hooks.test"] = [PUBLIC_ADDRESS]
    register_webhook(shipper, f"https://hooks.test:{tls_receiver.server_port}/")
    fake_dns["hooks.test"] = [new_address]
    emit_events(shipper)
    deliver_due_events()

    assert tls_receiver.received == []
    assert "not public" in Webhook.objects.get().last_failure


def test_connection_uses_the_validated_address(shipper, fake_dns, receiver, monkeypatch):
    endpoint = receiver()
    fake_dns["hooks.test"] = ["127.0.0.1"]
    register_webhook(shipper, f"http://hooks.test:{endpoint.server_port}/")
    dns_responses = [["127.0.0.1"]]
    monkeypatch.setattr(url_validation, "resolve_host", lambda _host: dns_responses.pop())
    emit_events(shipper)
    deliver_due_events()

    assert len(endpoint.received) == 1
