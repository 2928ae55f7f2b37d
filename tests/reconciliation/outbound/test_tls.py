"""Server and client certificates, against Python's TLS server."""

import socket
import ssl
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import certifi
import pytest
from cryptography.hazmat.primitives import serialization

from reconciliation.actions.loader import ActionsFileError, parse_catalog
from reconciliation.outbound import http
from reconciliation.outbound.certificates import get_default_ca_file
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.tls_trace import TlsTrace
from tests.support import loopback as behaviours
from tests.support.certificates import PEM, CertificateAuthority
from tests.support.connections import create_connection, send_request
from tests.support.effects import build_actions_document, get_state, propose_cancel, to_toml
from tests.support.loopback import respond_with

TLS_VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


@pytest.fixture
def authority(tmp_path):
    return CertificateAuthority(tmp_path)


def issue_client_keys(authority, **options):
    paths = authority.issue_certificate("client", **options)
    return dict(zip(("client_certificate", "client_key"), paths, strict=True))


@pytest.mark.parametrize("version", TLS_VERSIONS)
def test_an_effect_needs_an_accepted_client_certificate(
    billing, shipper, loopback, authority, tmp_path, version
):
    tls = authority.create_server_context(version, mutual=True)
    provider = loopback(billing.provider.script, tls=tls)

    def propose_with(**keys):
        connection = {"url": provider.url, "ca_file": authority.ca_file, **keys}
        billing.document["connections"]["billing"] = connection
        billing.install()
        return get_state(propose_cancel(shipper))

    unreachable = ("NOT_DISPATCHED", "provider-unreachable")
    assert propose_with() == unreachable
    assert propose_with(**issue_client_keys(authority, valid_days=-1)) == unreachable
    assert propose_with(**issue_client_keys(CertificateAuthority(tmp_path, "other"))) == unreachable
    assert provider.calls == []
    assert propose_with(**issue_client_keys(authority)) == ("COMMITTED", None)
    assert len(provider.calls) == 1


def test_reads_and_token_requests_present_a_certificate_from_one_file(loopback, authority):
    certificate, key = map(Path, authority.issue_certificate("client"))
    certificate.write_text(key.read_text() + certificate.read_text())
    server = loopback(
        lambda _call: respond_with(200, {"access_token": "t"}),
        tls=authority.create_server_context(mutual=True),
    )
    connection = create_connection(
        server.url,
        ca_file=authority.ca_file,
        client_certificate=str(certificate),
        oauth2={"token_url": server.url, "client_id": "a", "client_secret": "b"},
    )

    assert connection.fetch_auth_headers(Deadline(30)) == {"authorization": "Bearer t"}
    assert send_request(connection, "GET", reuse=True).status == 200


def exchange_request(authority, handle_socket, body=b"{}"):
    """Send one request to a TCP server that calls `handle_socket`. Return both sides' results."""

    def accept_connection(listener):
        with listener.accept()[0] as sock:
            sock.settimeout(30)
            return handle_socket(sock)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(30)
        served = thread.submit(accept_connection, listener)
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises((http.ConnectError, http.RequestInterruptedError)) as raised:
            send_request(create_connection(url, ca_file=authority.ca_file), body=body)
        return raised.value, served.result()


def test_a_certificate_alert_that_arrives_after_the_write_proves_nothing_was_read(authority):
    tls = authority.create_server_context(mutual=True)

    def reject_after_the_request_arrives(sock):
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        session = tls.wrap_bio(incoming, outgoing, server_side=True)
        while not outgoing.pending:
            incoming.write(sock.recv(65536))
            with suppress(ssl.SSLWantReadError):
                session.do_handshake()
        sock.sendall(outgoing.read())
        # The client's last handshake messages take about 100 bytes, and its request about 170.
        while incoming.pending < 200:
            incoming.write(sock.recv(65536))
        with pytest.raises(ssl.SSLError, match="PEER_DID_NOT_RETURN_A_CERTIFICATE"):
            session.do_handshake()
        sock.sendall(outgoing.read())

    error, _ = exchange_request(authority, reject_after_the_request_arrives)

    assert type(error) is http.ConnectError
    assert "handshake with certificate_required" in str(error)


def pause_before_record(monkeypatch, record_number, event):
    """Make the client wait for `event` before it writes that TLS record of its request."""
    record_event = TlsTrace.record_event

    def record_and_wait(trace, info_type, data):
        record_event(trace, info_type, data)
        if trace._outgoing_record_count == record_number:
            event.wait(30)

    monkeypatch.setattr(TlsTrace, "record_event", record_and_wait)


@pytest.mark.parametrize(
    ("record_number", "expected"), [(1, http.ConnectError), (2, http.RequestInterruptedError)]
)
def test_a_failed_write_proves_nothing_was_read_only_in_the_first_record(
    authority, monkeypatch, record_number, expected
):
    tls, is_closed = authority.create_server_context(), threading.Event()
    pause_before_record(monkeypatch, record_number, is_closed)

    def read_and_reset(sock):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with tls.wrap_socket(sock, server_side=True) as session:
            if record_number > 1:
                assert session.recv(6) == b"POST /"
        is_closed.set()

    error, _ = exchange_request(authority, read_and_reset, bytes(100_000))

    assert type(error) is expected


def test_a_body_that_ends_without_a_length_or_close_notify_is_incomplete(loopback, authority):
    behaviour = behaviours.respond_raw(b"HTTP/1.0 200 OK\r\n\r\n[]")
    server = loopback(lambda _call: behaviour, tls=authority.create_server_context())

    with pytest.raises(http.RequestInterruptedError, match="close_notify"):
        send_request(create_connection(server.url, ca_file=authority.ca_file))


def test_the_same_alert_after_the_server_has_read_the_request_is_uncertain(authority):
    tls = authority.create_server_context(mutual=True)
    tls.post_handshake_auth, tls.num_tickets = True, 0

    def read_then_request_a_certificate(sock):
        with tls.wrap_socket(sock, server_side=True) as session:
            request = session.recv(65536)
            session.verify_client_post_handshake()
            session.do_handshake()
            with pytest.raises(ssl.SSLError, match="PEER_DID_NOT_RETURN_A_CERTIFICATE"):
                session.recv(1)
            return request

    error, request = exchange_request(authority, read_then_request_a_certificate)

    assert request.startswith(b"POST / ")
    assert type(error) is http.RequestInterruptedError
    assert "certificate required" in str(error)


@pytest.mark.parametrize("version", TLS_VERSIONS)
@pytest.mark.parametrize("failure", [behaviours.reset_connection, lambda _handler: None])
def test_a_disconnect_after_an_accepted_certificate_is_uncertain(
    loopback, authority, version, failure
):
    tls = authority.create_server_context(version, mutual=True)
    tls.num_tickets = 0
    server = loopback(lambda _call: failure, tls=tls)
    keys = issue_client_keys(authority)

    with pytest.raises(http.RequestInterruptedError):
        send_request(create_connection(server.url, ca_file=authority.ca_file, **keys))

    assert len(server.calls) == 1


def test_http2_is_not_negotiated(loopback, authority):
    tls = authority.create_server_context()
    tls.set_alpn_protocols(["h2", "http/1.1"])

    def respond_with_protocol(handler):
        respond_with(200, handler.connection.selected_alpn_protocol())(handler)

    server = loopback(lambda _call: respond_with_protocol, tls=tls)

    response = send_request(create_connection(server.url, ca_file=authority.ca_file))

    assert response.body == b'"http/1.1"'


@pytest.mark.parametrize("options", [{"address": "127.0.0.2"}, {"valid_days": -1}])
def test_a_server_certificate_must_be_current_and_name_the_host(loopback, authority, options):
    server = loopback(lambda _call: respond_with(), tls=authority.create_server_context(**options))

    with pytest.raises(http.ConnectError, match="libcurl error 60"):
        send_request(create_connection(server.url, ca_file=authority.ca_file))


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_the_default_roots_are_certifis_and_the_systems_unless_ca_file_is_set(
    loopback, authority, tmp_path, monkeypatch, request, variable
):
    server = loopback(lambda _call: respond_with(), tls=authority.create_server_context())
    subject_hash = subprocess.check_output(
        ["openssl", "x509", "-hash", "-noout", "-in", authority.ca_file], text=True
    )
    (tmp_path / f"{subject_hash.strip()}.0").symlink_to(authority.ca_file)
    monkeypatch.setenv(variable, authority.ca_file if "FILE" in variable else str(tmp_path))
    get_default_ca_file.cache_clear()
    request.addfinalizer(get_default_ca_file.cache_clear)

    assert send_request(create_connection(server.url)).status == 200
    bundle_lines = Path(get_default_ca_file()).read_text().splitlines()
    assert set(bundle_lines) > {
        line for line in certifi.contents().split("\n") if len(line) == 64 and " " not in line
    }
    with pytest.raises(http.ConnectError):
        send_request(create_connection(server.url, ca_file=certifi.where()))


def test_invalid_client_certificate_settings_name_their_key(authority, tmp_path):
    certificate, key = authority.issue_certificate("client")
    key_text, encrypted_key = Path(key).read_text(), tmp_path / "encrypted.key"
    encrypted_key.write_bytes(
        serialization.load_pem_private_key(key_text.encode(), None).private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
        )
    )
    cases = [
        ({"client_certificate": "absent.pem"}, ".client_certificate: must be the path"),
        ({"client_certificate": key}, ".client_certificate: has no valid certificate"),
        ({"client_certificate": None}, ": client_key needs client_certificate"),
        ({"client_key": None}, ".client_key: is required"),
        ({"client_key": key_text}, ".client_key: must be the path"),
        ({"client_key": certificate}, ".client_key: has no valid key"),
        ({"client_key": str(encrypted_key)}, ".client_key: is encrypted"),
        (
            {"client_key": authority.issue_certificate("other")[1]},
            ".client_key: is not the private",
        ),
        ({"url": "http://127.0.0.1"}, ": client_certificate is only for an https:// URL"),
    ]
    valid = {"url": "https://127.0.0.1", "client_certificate": certificate, "client_key": key}
    document = build_actions_document()

    for keys, expected in cases:
        document["connections"]["billing"] = valid | keys
        with pytest.raises(ActionsFileError) as raised:
            parse_catalog(to_toml(document))
        assert f"connections.billing{expected}" in str(raised.value)
        assert key_text.splitlines()[1] not in str(raised.value)
