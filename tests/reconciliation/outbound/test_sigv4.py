"""AWS Signature Version 4, checked by botocore's signer on what the server received."""

import re
from hashlib import sha256
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from reconciliation.actions.loader import ActionsFileError, parse_catalog
from tests.support.connections import create_connection, send_request
from tests.support.effects import build_actions_document, get_state, propose_cancel, to_toml
from tests.support.loopback import respond_with

SECRET = "dummy/secret+key:%41"
SETTINGS = {
    "region": "eu-west-1",
    "service": "s3",
    "access_key_id": "DUMMY",
    "secret_access_key": SECRET,
}
AWKWARD_VALUE = quote("a b+c%41é\"<x>&=?#\n~*'😀", safe="")
TARGETS = [
    "/",
    "/bucket/key/",
    f"/bucket/{AWKWARD_VALUE}",
    "/bucket/a:b@c=d,e+f;g(h)!$*[i]",
    "/bucket//a%2Fb%2f%2Fc%7E",
    "/bucket?acl",
    "/bucket?b=2&a=2&a=1&a-b=0&a1=&A=1&a=10",
    f"/bucket?prefix={AWKWARD_VALUE}&{AWKWARD_VALUE}=1",
    "/bucket?token=a/b+c==&filter[x]=1,2;3&lower=%c3%a9&&",
]


@pytest.fixture(autouse=True)
def disable_instance_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def verify_signature(call, service="s3"):
    """Assert that botocore computes the signature of `call`. Return its signed headers' names."""
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        call.headers["authorization"],
    ).groups()
    timestamp = call.headers["x-amz-date"]
    headers = {name: call.headers[name] for name in names.split(";")}
    request = AWSRequest(call.method, f"http://{headers['host']}{call.target}", headers, call.body)
    request.context["timestamp"] = timestamp
    signer_class = S3SigV4Auth if service == "s3" else SigV4Auth
    signer = signer_class(Credentials("DUMMY", SECRET), service, "eu-west-1")
    string_to_sign = signer.string_to_sign(request, signer.canonical_request(request))
    assert scope == f"DUMMY/{timestamp[:8]}/eu-west-1/{service}/aws4_request"
    assert signature == signer.signature(string_to_sign, request)
    return set(headers)


@pytest.fixture
def server(loopback):
    return loopback(lambda _call: respond_with(403))


@pytest.mark.parametrize("service", ["s3", "execute-api"])
@pytest.mark.parametrize("target", TARGETS)
def test_an_awkward_target_is_signed_and_keeps_its_meaning(server, service, target):
    connection = create_connection(server.url, aws_sigv4=SETTINGS | {"service": service})

    send_request(connection, "GET", target, reuse=True)

    [call] = server.calls
    verify_signature(call, service)
    sent, expected = urlsplit(call.target), urlsplit(target)
    assert parse_qsl(sent.query, True) == parse_qsl(expected.query, True)
    if service == "s3":
        assert sent.path == quote(unquote(expected.path))
    else:
        assert sent.path == expected.path.replace("%2f", "%2F")


def test_an_s3_key_cannot_introduce_a_dot_segment(server):
    send_request(create_connection(server.url, aws_sigv4=SETTINGS), "PUT", "/a/..%2Fb%2Fc")

    [call] = server.calls
    assert call.target == "/a/..%2Fb%2Fc"
    verify_signature(call)


@pytest.mark.parametrize("service", ["s3", "sqs"])
@pytest.mark.parametrize(
    ("method", "body"), [("PUT", b"\0\xff\r\n"), ("POST", b""), ("DELETE", None), ("HEAD", None)]
)
def test_the_body_headers_and_session_token_are_signed(server, service, method, body):
    settings = SETTINGS | {"service": service, "session_token": "dummy+token=="}
    headers = {"X-Amz-Meta-A": 'a  "b"   c', "X-Amz-Meta-A-B": "", "Content-Type": "text/plain"}

    send_request(
        create_connection(server.url, aws_sigv4=settings), method, headers=headers, body=body
    )

    [call] = server.calls
    expected = {"host", "accept", "x-amz-date", "x-amz-security-token", *map(str.lower, headers)}
    if service == "s3":
        expected.add("x-amz-content-sha256")
        assert call.headers["x-amz-content-sha256"] == sha256(body or b"").hexdigest()
    assert verify_signature(call, service) == expected
    assert (call.headers["x-amz-security-token"], call.body) == ("dummy+token==", body or b"")


def test_an_effect_is_signed_with_keys_from_the_environment(billing, shipper, monkeypatch):
    monkeypatch.setenv("TEST_AWS_SECRET", SECRET)
    for connection in billing.document["connections"].values():
        connection["aws_sigv4"] = SETTINGS | {"secret_access_key": "${TEST_AWS_SECRET}"}
    billing.install()

    assert get_state(propose_cancel(shipper, "a b+é")) == ("COMMITTED", None)
    assert "idempotency-key" in verify_signature(*billing.sent)
    verify_signature(*billing.reads)


@pytest.mark.parametrize(
    ("settings", "keys", "expected"),
    [
        ({"region": None}, {}, ".aws_sigv4.region: is required"),
        ({"service": "s3:x"}, {}, ".aws_sigv4.service: must be a name"),
        ({"session_token": f"{SECRET}\nx"}, {}, ".aws_sigv4.session_token: must be ASCII"),
        (
            {"secret_key": SECRET},
            {},
            "secret_key: is not a known key here; did you mean secret_acc",
        ),
        ({}, {"headers": {"Authorization": "x"}}, "has both aws_sigv4 and an Authorization"),
        ({}, {"url": "postgresql://127.0.0.1/a"}, "aws_sigv4 is only for an HTTP connection"),
    ],
)
def test_invalid_settings_name_their_key(settings, keys, expected):
    document = build_actions_document()
    document["connections"]["billing"] |= {"aws_sigv4": SETTINGS | settings, **keys}

    with pytest.raises(ActionsFileError) as raised:
        parse_catalog(to_toml(document))

    assert expected in str(raised.value)
    assert SECRET not in str(raised.value)
