"""A precondition's `output` in the provider's request, and the messages that explain refusals."""

import json

import pytest

from reconciliation.actions.loader import ActionsFileError, parse_catalog
from reconciliation.models import Effect
from reconciliation.plugins import Observed, Permission, PolicyResult, PreconditionResult
from tests.reconciliation.dispatch.test_lost_effects import run_command
from tests.support import plugins
from tests.support.dumps import find_in_dump
from tests.support.effects import (
    CANCEL,
    VERIFIER,
    EffectFactory,
    build_actions_document,
    get_state,
    propose_cancel,
    to_toml,
)
from tests.support.loopback import respond_with
from tests.support.retention import erase_subject

COMMITTED, FAILED = ("COMMITTED", None), ("NOT_DISPATCHED", "precondition-failed")
LOCKED = {"holds": "!body.locked", "message": "Subscription {subscriptionId} is locked."}
OWING = {"holds": "body.version < 5", "message": "It is at version {precondition.version}."}


@pytest.fixture
def documents(billing, loopback):
    """`billing`, with a conditional request. Set `precondition_response` to script its read."""
    billing.precondition_response = respond_with(200, {"version": 3, "shard": "a/b"}, ETag='"v3"')
    billing.lookup = loopback(lambda _call: billing.precondition_response)
    billing.document["connections"]["lookup"] = {"url": billing.lookup.url}
    billing.action["provider"].update(
        method="PUT",
        path="/{precondition.shard}/{subscriptionId}",
        headers={"If-Match": "{precondition.etag}"},
        json="{'version': precondition.version}",
    )
    output = "{'etag': headers.etag, 'version': body.version, 'shard': body.shard}"
    billing.install(
        precondition={
            "connection": "lookup",
            "path": "/{subscriptionId}",
            "holds": "status == 200",
            "output": output,
        }
    )
    return billing


def get_messages(effect):
    assert all(error["code"] == effect["reason"] for error in effect.get("errors", []))
    return [error["detail"] for error in effect.get("errors", [])]


def test_output_reaches_the_path_headers_and_body(shipper, documents):
    assert get_state(propose_cancel(shipper)) == COMMITTED

    [sent] = documents.sent
    assert (sent.target, sent.headers["if-match"]) == ("/a%2Fb/sub-381", '"v3"')
    assert json.loads(sent.body) == {"version": 3}


def test_request_built_after_the_precondition_has_the_oauth_token(shipper, documents, loopback):
    issuer = loopback(lambda _: respond_with(200, {"access_token": "t", "token_type": "Bearer"}))
    oauth2 = {"token_url": issuer.url, "client_id": "broker", "client_secret": "secret"}
    documents.document["connections"]["billing"]["oauth2"] = oauth2
    documents.install()

    propose_cancel(shipper)

    assert (documents.sent[0].headers["authorization"], len(issuer.calls)) == ("Bearer t", 1)


def test_output_is_not_part_of_the_identity(shipper, documents):
    propose_cancel(shipper)
    documents.precondition_response = respond_with(200, {"version": 4, "shard": "c"}, ETag='"v4"')
    spoofed = {"subscriptionId": "sub-381", "precondition": {"etag": "x", "shard": "y"}}

    for repeat in (propose_cancel(shipper), propose_cancel(shipper, input=spoofed)):
        assert get_state(repeat) == ("NOT_DISPATCHED", "already-committed")
    assert len(documents.sent) == 1


def test_request_uses_the_read_of_the_last_preflight_round(shipper, documents):
    def respond(_call):
        version = len(documents.lookup.calls)
        if version == 1:
            EffectFactory(outcome="COMMITTED", subscription="sub-381", action="other")
        return respond_with(200, {"version": version, "shard": "a"}, ETag=f'"v{version}"')

    documents.lookup.script = respond

    assert get_state(propose_cancel(shipper)) == COMMITTED
    assert [sent.headers["if-match"] for sent in documents.sent] == ['"v2"']


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        ({"version": 3, "shard": "a"}, {}, "gave no output"),
        ({"version": 3, "shard": "a"}, {"ETag": ""}, "no usable etag"),
        ({"version": 3, "shard": ".."}, {"ETag": "1"}, "no usable shard"),
        ({"version": 3, "shard": None}, {"ETag": "1"}, "no usable shard"),
        ({"version": None, "shard": "a"}, {"ETag": "1"}, "cannot be built"),
    ],
)
def test_missing_value_refuses_without_dispatch(shipper, documents, body, headers, expected):
    documents.precondition_response = respond_with(200, body, **headers)
    spoofed = {"subscriptionId": "sub-381", "precondition": {"etag": "x", "shard": "y"}}

    effect = propose_cancel(shipper, input=spoofed)

    assert (get_state(effect), documents.sent) == (FAILED, [])
    assert expected in get_messages(effect)[0]


def test_false_checks_are_reported_replayed_and_erased(shipper, documents, tmp_path):
    documents.action["precondition"] |= {"holds": None, "checks": [LOCKED, OWING]}
    documents.install()
    body = {"locked": True, "version": 9, "shard": "a"}
    documents.precondition_response = respond_with(200, body, ETag="1")

    effect = propose_cancel(shipper, key="key")

    assert (get_state(effect), documents.sent) == (FAILED, [])
    assert get_messages(effect) == ["Subscription sub-381 is locked.", "It is at version 9."]
    assert propose_cancel(shipper, key="key") == effect
    erase_subject(Effect.objects.get())
    assert get_messages(propose_cancel(shipper, key="key")) == []
    assert not find_in_dump({"is locked"}, tmp_path)


@pytest.mark.parametrize(
    ("status", "body", "state", "messages"),
    [
        (200, {"locked": False, "version": 1}, COMMITTED, []),
        (200, {"locked": False, "version": 9}, FAILED, ["It is at version 9."]),
        (200, {"version": 1}, FAILED, []),
        (503, {"locked": True, "version": 9}, FAILED, []),
    ],
    ids=["all-true", "one-false", "not-evaluable", "unavailable"],
)
def test_only_a_false_check_gives_its_message(shipper, documents, status, body, state, messages):
    documents.action["precondition"]["checks"] = [LOCKED, OWING]
    documents.install()
    documents.precondition_response = respond_with(status, body | {"shard": "a"}, ETag="1")

    effect = propose_cancel(shipper)

    assert (get_state(effect), get_messages(effect)) == (state, messages)


def test_check_that_another_page_satisfies_gives_no_message(shipper, documents):
    pages = {"1": [{"id": "owner"}], "2": [{"id": "lock"}]}
    documents.lookup.script = lambda call: respond_with(200, pages[call.query.get("page", "1")])
    documents.action["provider"] = build_actions_document()["actions"][CANCEL]["provider"]
    documents.action["precondition"] |= {
        "output": None,
        "next_page": "page < 2 ? {'page': page + 1} : null",
        "checks": [
            {"holds": "body.exists(r, r.id == 'owner')", "message": "It has no owner."},
            {"holds": "body.all(r, r.id != 'lock')", "message": "It is locked."},
        ],
    }
    documents.install()

    assert get_messages(propose_cancel(shipper)) == ["It is locked."]


def test_python_precondition_gives_output_or_a_message(shipper, billing, script):
    billing.install(
        precondition={"python": plugins.PRECONDITION}, provider={"python": plugins.PROVIDER}
    )
    received = []
    script.send = lambda request: received.append(request.precondition) or Observed.ACKNOWLEDGED

    script.holds = PreconditionResult(False, "It is locked.")
    refused = propose_cancel(shipper)
    script.holds = PreconditionResult(True, output={"etag": "v3"})
    propose_cancel(shipper)

    assert (get_state(refused), get_messages(refused)) == (FAILED, ["It is locked."])
    assert received == [{"etag": "v3"}]


@pytest.mark.parametrize(
    ("result", "reason", "messages"),
    [
        (PolicyResult(Permission.DENY, "Ask a senior.\0"), "not-authorized", ["Ask a senior."]),
        (PolicyResult(Permission.CLARIFY, "x" * 5000), "clarification-needed", ["x" * 1000]),
        (PolicyResult(Permission.ALLOW, "Unused."), None, []),
        (PolicyResult("allow", "Malformed."), "not-authorized", []),
        (Permission.DENY, "not-authorized", []),
        (RuntimeError("Private."), "not-authorized", []),
    ],
)
def test_policy_message_reaches_the_caller(shipper, billing, script, result, reason, messages):
    billing.install(policy=plugins.POLICY)
    script.decide = result

    effect = propose_cancel(shipper, key="key")

    assert (effect["reason"], get_messages(effect)) == (reason, messages)
    assert propose_cancel(shipper, key="key") == effect


def test_description_is_shown_as_text(billing, support):
    billing.install(description="Ends a <b>plan</b>.")

    assert f"{CANCEL}: Ends a <b>plan</b>." in run_command("check_actions")
    assert "Ends a &lt;b&gt;plan&lt;/b&gt;." in support.get("/admin/actions/").text


READ = {"connection": "records", "path": "/", "holds": "true"}
ETAG_READ = READ | {"output": {"etag": "headers.etag"}}
CLAIMS = {"committed": "Done.", "disproved": "Not done."}
PROVIDER = {"connection": "billing", "path": "/"}


@pytest.mark.parametrize(
    ("action", "output", "expected"),
    [
        ({}, "[1]", "output: must yield a map"),
        ({}, {"n": 1}, "output: n must be a string"),
        ({}, {"n": "bdoy.n"}, "output: there is no variable bdoy"),
        (
            {"claims": CLAIMS | {"committed": "{output.nubmer}"}},
            {"number": "body.n"},
            "claims.committed: the verifier's output has no nubmer; did you mean number?",
        ),
        (
            {"claims": CLAIMS | {"committed": "{output.n}"}},
            None,
            "claims.committed: output.n needs an output on the verifier",
        ),
        ({"claims": CLAIMS | {"disproved": "{output.n}"}}, {"n": "1"}, "claims.disproved: output"),
        (
            {"provider": PROVIDER | {"path": "/{precondition.tag}"}, "precondition": ETAG_READ},
            None,
            "provider.path: the precondition's output has no tag",
        ),
        (
            {"provider": PROVIDER | {"json": "precondition.etag"}, "precondition": READ},
            None,
            "provider.json: precondition.etag needs an output on the precondition",
        ),
        (
            {"precondition": READ | {"checks": [{"holds": "bdoy.ok", "message": "No."}]}},
            None,
            "checks[0].holds: there is no variable bdoy",
        ),
        (
            {"precondition": READ | {"checks": [{"holds": "body.ok", "message": "{nope}"}]}},
            None,
            "checks[0].message: nope is not a field",
        ),
    ],
)
def test_error_in_the_file_names_its_key(action, output, expected):
    document = build_actions_document()
    document["actions"][CANCEL] |= action
    document["verifiers"][VERIFIER]["output"] = output

    with pytest.raises(ActionsFileError) as raised:
        parse_catalog(to_toml(document))

    assert expected in str(raised.value)
