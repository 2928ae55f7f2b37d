"""Python classes with `${NAME}` in their options, and with a declared connection."""

import contextlib
import json
from urllib.parse import quote

import pytest

from reconciliation import registry, startup
from reconciliation.actions.loader import ActionsFileError
from reconciliation.models import ConnectionPace, Evidence
from reconciliation.plugins import (
    Finding,
    NotSent,
    Observed,
    Permission,
    PolicyResult,
    Reading,
    Reply,
    RequestFailed,
)
from tests.support import plugins
from tests.support.effects import VERIFIER, get_state, propose_cancel
from tests.support.loopback import reset_connection, respond_with, tunnel_to

SECRET = "s3cr3t/'value\"+1"
COMMITTED = ("COMMITTED", None)
UNREACHABLE = ("NOT_DISPATCHED", "provider-unreachable")
NOT_FINAL = ("UNKNOWN", "absence-not-final")
received_options = []


class Configurable(plugins.Both, plugins.Policy):
    def __init__(self, **options):
        received_options.append(options)
        if options.get("fails"):
            raise ValueError(f"bad options {options}")


class ConfigurableVerifier(Configurable):
    pass


def install_verifier(billing, **keys):
    billing.document["verifiers"][VERIFIER] = {"python": plugins.VERIFIER, "final_after": 0} | keys
    billing.install()


def install_options(billing, options):
    install_verifier(billing, python=f"{__name__}:ConfigurableVerifier", options=options)
    return registry.get_catalog().verifiers[VERIFIER]


def cancel_subscription(request):
    response = request.connection.send(
        "DELETE", t"/v1/subscriptions/{request.input['subscriptionId']}"
    )
    return Reply(response.observed, response.body)


def read_subscription(request):
    path = t"/v1/subscriptions/{request.input['subscriptionId']}"
    status = request.connection.send("GET", path).json()["status"]
    return Finding.PRESENT if status == "canceled" else Finding.ABSENT


@pytest.fixture
def connected(billing, script):
    """`billing`, with a provider class and a verifier class that use its two connections."""
    billing.action["provider"] = {"python": plugins.PROVIDER, "connection": "billing"}
    install_verifier(billing, connection="records")
    script.send, script.read = cancel_subscription, read_subscription
    return billing


def test_options_are_expanded_at_any_depth(billing, monkeypatch):
    monkeypatch.setenv("CRM_KEY", f"{SECRET}\n")

    install_options(billing, {"a": [{"b": "Key ${CRM_KEY}"}], "c": "$${CRM_KEY} $${amount} ${x}"})

    assert received_options[-1] == {
        "a": [{"b": f"Key {SECRET}"}],
        "c": "${CRM_KEY} $${amount} ${x}",
    }


def test_an_unset_variable_is_reported_with_its_key(billing):
    with pytest.raises(ActionsFileError) as raised:
        install_options(billing, {"keys": ["${CRM_KEY}"]})

    assert raised.value.errors == [
        f'verifiers."{VERIFIER}".options.keys[0]: the environment variable CRM_KEY is not set'
    ]


def test_a_rotated_secret_keeps_the_released_digest(billing, monkeypatch):
    digests = set()
    for secret in ("first-secret", "second-secret"):
        monkeypatch.setenv("CRM_KEY", secret)
        install_verifier(
            billing, python="tests.support.plugins:NeedsOptions", options={"region": "${CRM_KEY}"}
        )
        digests.add(registry.get_catalog().verifiers[VERIFIER].digest)

    # Computed by commit 67919e3, which did not expand options.
    assert digests == {"33fd1f2ec160660525f1e0d0d4abda98d20a477047a01d7d09de00d67d97cfbb"}


def test_a_constructor_error_does_not_quote_a_secret(billing, monkeypatch):
    monkeypatch.setenv("CRM_KEY", SECRET)
    options = {"key": "${CRM_KEY}", "fails": True}
    billing.install(provider={"python": f"{__name__}:Configurable", "options": options})

    with pytest.raises(
        ActionsFileError, match=r"ValueError: bad options .*\$\{CRM_KEY\}"
    ) as raised:
        startup.load_actions()

    assert "s3cr3t" not in str(raised.value)


@pytest.mark.parametrize(
    ("send", "read"),
    [
        (OSError(f"GET /?key={quote(SECRET, safe='')}"), KeyError(SECRET)),
        ({"key": SECRET}, (SECRET,)),
        (
            Reply(Observed.ACKNOWLEDGED, json.dumps(SECRET).encode()),
            Reading(Finding.PRESENT, SECRET, output={"key": SECRET}),
        ),
    ],
)
def test_no_secret_is_stored_or_returned(billing, shipper, script, monkeypatch, send, read):
    monkeypatch.setenv("CRM_KEY", SECRET)
    options = {"key": "${CRM_KEY}"}
    billing.action["provider"] = {"python": f"{__name__}:Configurable", "options": options}
    install_options(billing, options)
    script.send, script.read = send, read

    effect = propose_cancel(shipper)

    texts = [evidence.text for evidence in Evidence.objects.all()]
    assert ["${CRM_KEY}" in text for text in texts] == [True, True]
    assert "s3cr3t" not in str([texts, effect])


def test_a_policy_reads_through_its_connection_and_its_message_is_masked(
    billing, shipper, script, monkeypatch
):
    monkeypatch.setenv("CRM_KEY", SECRET)
    policy = {"python": f"{__name__}:Configurable", "options": {"key": "${CRM_KEY}"}}
    billing.install(policy=policy | {"connection": "records"})
    script.decide = lambda request: PolicyResult(
        Permission.DENY, f"{read_subscription(request)} {SECRET}"
    )

    effect = propose_cancel(shipper)

    assert [error["detail"] for error in effect["errors"]] == ["absent ${CRM_KEY}"]


def test_classes_use_their_connections_credentials_proxy_and_rate(connected, shipper, loopback):
    login = loopback(lambda call: respond_with(200, {"access_token": "issued-token"}))
    proxy = loopback(lambda call: tunnel_to(connected.records))
    connections = connected.document["connections"]
    oauth2 = {"token_url": login.url, "client_id": "broker", "client_secret": "secret"}
    connections["billing"] |= {"oauth2": oauth2, "rate": 100}
    connections["records"] |= {"headers": {"X-Key": "read-key"}, "proxy": proxy.url, "rate": 100}
    connected.install()

    effect = propose_cancel(shipper, "a/../b?c=<d>\n")

    assert get_state(effect) == COMMITTED
    [sent], [read] = connected.sent, connected.reads
    assert sent.target == read.target == "/v1/subscriptions/a%2F..%2Fb%3Fc%3D%3Cd%3E%0A"
    assert sent.headers["authorization"] == "Bearer issued-token"
    assert sent.headers["idempotency-key"] == effect["id"]
    assert (read.headers["x-key"], len(proxy.calls)) == ("read-key", 1)
    assert [pace.connection for pace in ConnectionPace.objects.all()] == ["records"]


def test_each_request_of_a_provider_gets_a_new_socket(connected, shipper, script):
    client_ports = []

    def respond_and_keep_alive(handler):
        client_ports.append(handler.client_address[1])
        handler.protocol_version, handler.close_connection = "HTTP/1.1", False
        respond_with(200, {})(handler)

    def send_twice(request):
        request.connection.send("GET", "/v1/account")
        return cancel_subscription(request)

    connected.replies, script.send = respond_and_keep_alive, send_twice

    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert len(set(client_ports)) == 2


def test_a_refused_connection_is_not_sent(connected, shipper, dead_url):
    connected.document["connections"]["billing"]["url"] = dead_url
    connected.install()

    assert get_state(propose_cancel(shipper)) == UNREACHABLE


def test_a_refused_connection_after_a_sent_request_is_uncertain(connected, shipper, script):
    def send_twice(request):
        request.connection.send("POST", "/v1/drafts", json={})
        connected.provider.stop()
        return cancel_subscription(request)

    script.send = send_twice

    assert get_state(propose_cancel(shipper)) == NOT_FINAL


@pytest.mark.parametrize("claim", [NotSent("nothing"), Observed.NOT_SENT])
def test_not_sent_is_not_believed_after_a_request(connected, shipper, script, claim):
    def send_and_deny(request):
        cancel_subscription(request)
        if isinstance(claim, Exception):
            raise claim
        return claim

    script.send = send_and_deny

    assert get_state(propose_cancel(shipper)) == COMMITTED


def test_a_retry_loop_sends_once(connected, shipper, script):
    def retry_request(request):
        for _ in range(3):
            with contextlib.suppress(RequestFailed):
                return cancel_subscription(request)
        return Observed.UNCERTAIN

    connected.replies, script.send = reset_connection, retry_request

    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert len(connected.sent) == 1


def test_a_providers_connection_ends_with_its_call(connected, shipper, script):
    requests = []
    script.send = lambda request: requests.append(request) or Observed.NOT_SENT

    assert get_state(propose_cancel(shipper)) == UNREACHABLE
    with pytest.raises(RequestFailed, match="has ended"):
        cancel_subscription(requests[0])
    assert connected.sent == []


def test_absence_from_a_cache_is_not_final(connected, shipper):
    connected.records_response = respond_with(200, {"status": "active"}, Age="60")

    assert get_state(propose_cancel(shipper)) == NOT_FINAL


@pytest.mark.parametrize(
    ("method", "path", "headers", "expected"),
    [
        ("DELETE", "/a", {}, "method must be one of GET, HEAD, POST"),
        ("GET", "a", {}, "path must start with /"),
        ("GET", t"/a/{'..'}", {}, "no . or .. segment"),
        ("GET", t"/a/{''}", {}, "must not be empty"),
        ("GET", "/a", {"X-Note": "a\r\nb: c"}, "X-Note"),
        ("GET", "/a", {"Idempotency-Key": "a"}, "Idempotency-Key"),
    ],
)
def test_an_invalid_read_is_not_sent(connected, shipper, script, method, path, headers, expected):
    script.read = lambda request: request.connection.send(method, path, headers=headers)

    assert get_state(propose_cancel(shipper)) == ("UNKNOWN", "verifier-unavailable")
    assert any(expected in evidence.text for evidence in Evidence.objects.all())
    assert connected.reads == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [("billing", "may not share the provider's connection"), ("recods", "did you mean records")],
)
def test_a_verifier_class_needs_a_connection_of_its_own(connected, name, expected):
    install_verifier(connected, connection=name)

    with pytest.raises(ActionsFileError, match=expected):
        registry.get_catalog()
