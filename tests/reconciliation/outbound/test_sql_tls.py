"""A SQL read off loopback checks the server's certificate, against a PostgreSQL with TLS."""

import contextlib
import fcntl
import secrets
import socket
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.conf import settings

from broker.site.postgres import binaries
from reconciliation.actions.loader import ActionsFileError, parse_catalog
from reconciliation.outbound.certificates import get_default_ca_file
from reconciliation.plugins import Finding, Request
from tests.fault_injection.programs import get_unprivileged_options, grant_ownership
from tests.support.effects import VERIFIER, build_actions_document, to_toml
from tests.support.primary_and_standby import Node

SIOCGIFADDR = 0x8915
ENCRYPTED, UNENCRYPTED = Finding.PRESENT, Finding.ABSENT
UNTRUSTED = "certificate verify failed"


def find_own_address():
    """Return an IPv4 address of one of this machine's interfaces that is not on loopback."""
    with socket.socket() as sock:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                interface = fcntl.ioctl(sock, SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if not (address := ip_address(interface[20:24])).is_loopback:
                    return address
    pytest.skip("This machine has no IPv4 address other than loopback.")


def write_certificate(path, address):
    """Write a self-signed certificate for `address`, followed by its key."""
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(days=1)
    name, pem = x509.Name.from_rfc4514_string(f"CN={path.stem}"), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(address)]), False)
    path.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    path.chmod(0o600)
    grant_ownership(path)
    return str(path)


@pytest.fixture(scope="module")
def server():
    """A PostgreSQL server on loopback and on `address`, with a certificate for `address` only."""
    address, password = find_own_address(), secrets.token_hex()
    programs = binaries.find_server(settings.BROKER_DATA_DIR)
    with tempfile.TemporaryDirectory(prefix="broker-tls-") as name:
        grant_ownership(directory := Path(name))
        certificate = write_certificate(directory / "server.pem", address)
        node = Node("postgres", directory, programs, "tls", hosts=f"127.0.0.1,{address}")
        initdb = [
            programs / "initdb",
            "-D",
            node.data,
            "-U",
            "postgres",
            "-NE",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run(
            initdb, cwd=directory, check=True, capture_output=True, **get_unprivileged_options()
        )
        (node.data / "pg_hba.conf").write_text(
            "local all all trust\nhost all reader samehost scram-sha-256\n"
        )
        with (node.data / "postgresql.conf").open("a") as conf:
            conf.write(
                f"ssl = on\nssl_cert_file = '{certificate}'\nssl_key_file = '{certificate}'\n"
            )
        try:
            node.start().query(f"CREATE ROLE reader LOGIN PASSWORD '{password}'")
            yield SimpleNamespace(
                node=node,
                url=f"postgresql://reader:{password}@/postgres?port={node.port}",
                address=address,
                directory=directory,
                certificate=certificate,
                other_certificate=write_certificate(directory / "other.pem", address),
            )
        finally:
            node.kill()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home directory, so that libpq finds none of the developer's files."""
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def read_encryption(server, query, **connection):
    """Read with `query` added to the server's URL. Return the finding, or else the error's text."""
    document = build_actions_document()
    url = f"{server.url}&{query.format_map(vars(server))}".rstrip("&")
    document["connections"]["records"] = {"url": url, **connection}
    document["verifiers"][VERIFIER] |= {
        "path": None,
        "sql": "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "present": "rows[0].ssl",
        "absent": "!rows[0].ssl",
    }
    reader = parse_catalog(to_toml(document)).verifiers[VERIFIER].reader
    reading = reader.read(Request("effect-1", "shipper", "", {}))
    return reading.evidence if reading.finding is Finding.UNAVAILABLE else reading.finding


@pytest.mark.parametrize(
    "query",
    [
        "host={address}",
        "hostaddr={address}",
        "host=localhost&hostaddr={address}",
        "host={directory}/missing,{address}",
    ],
)
def test_an_untrusted_certificate_is_refused_off_loopback(server, query):
    assert UNTRUSTED in read_encryption(server, query)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("host=127.0.0.1", ENCRYPTED),
        ("host=localhost", ENCRYPTED),
        ("host={address}&hostaddr=127.0.0.1", ENCRYPTED),
        ("host={directory}", UNENCRYPTED),
        ("host={directory},{address}", UNENCRYPTED),
        ("host={address}&sslmode=require", ENCRYPTED),
        ("host={address}&sslmode=prefer", ENCRYPTED),
        ("host={address}&sslmode=disable", UNENCRYPTED),
    ],
)
def test_a_local_server_or_an_explicit_sslmode_needs_no_trusted_certificate(
    server, query, expected
):
    assert read_encryption(server, query) is expected


def test_ca_file_names_the_roots_and_the_host_name_must_match(server):
    trusted, other = server.certificate, server.other_certificate

    assert read_encryption(server, "host={address}", ca_file=trusted) is ENCRYPTED
    assert read_encryption(server, "hostaddr={address}", ca_file=trusted) is ENCRYPTED
    assert UNTRUSTED in read_encryption(server, "host={address}", ca_file=other)
    assert "does not match host name" in read_encryption(server, "host=localhost", ca_file=trusted)
    with pytest.raises(ActionsFileError, match="has both ca_file and sslrootcert"):
        read_encryption(server, "sslrootcert={certificate}", ca_file=trusted)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "PGSSLROOTCERT"])
def test_the_roots_can_come_from_the_environment(server, monkeypatch, request, variable):
    monkeypatch.setenv(variable, server.certificate)
    get_default_ca_file.cache_clear()
    request.addfinalizer(get_default_ca_file.cache_clear)

    assert read_encryption(server, "host={address}") is ENCRYPTED


def test_the_roots_that_libpq_was_given_stay_in_use(server, home):
    assert read_encryption(server, "host={address}&sslrootcert={certificate}") is ENCRYPTED
    (home / ".postgresql").mkdir()
    (home / ".postgresql/root.crt").symlink_to(server.certificate)
    assert read_encryption(server, "host={address}") is ENCRYPTED


def test_pg_variables_can_name_the_host_but_not_disable_the_check(server, monkeypatch):
    monkeypatch.setenv("PGHOST", str(server.address))
    monkeypatch.setenv("PGSSLMODE", "disable")

    assert UNTRUSTED in read_encryption(server, "")


def test_a_service_supplies_the_host_and_the_sslmode(server, home):
    (home / ".pg_service.conf").write_text(
        f"[default]\nhost={server.address}\n"
        f"[explicit]\nhost={server.address}\nsslmode=disable\n"
        "[local]\nhost=127.0.0.1\n"
    )

    assert UNTRUSTED in read_encryption(server, "service=default")
    assert read_encryption(server, "service=explicit") is UNENCRYPTED
    assert read_encryption(server, "service=local") is ENCRYPTED
    assert 'service "missing" not found' in read_encryption(server, "service=missing")


def test_a_server_without_tls_is_refused_off_loopback(server):
    server.node.set_parameter("ssl", "off")
    try:
        assert "does not support SSL" in read_encryption(server, "host={address}")
        assert read_encryption(server, "host=127.0.0.1") is UNENCRYPTED
    finally:
        server.node.set_parameter("ssl", "on")
