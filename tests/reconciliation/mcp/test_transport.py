"""`/mcp` has the tokens, scopes, limits and strict JSON of the rest of the API."""

import gzip
import json

import pytest

from broker.core import admission_control
from reconciliation.models import Effect
from tests.support.effects import CANCEL
from tests.support.mcp import build_message, call_tool, get_text, list_tools, send_message
from tests.support.partner import Partner, create_http_client

ARGUMENTS = {"input": {"subscriptionId": "sub-381"}, "deduplicationKey": "key"}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
METADATA_PATH = "/.well-known/oauth-protected-resource/mcp"


def get_problem_summary(response):
    return response.status_code, response.json()["error"]["data"]["code"]


def format_call(arguments_text):
    params = f'{{"name": "{CANCEL}", "arguments": {arguments_text}}}'
    return f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'


@pytest.mark.parametrize("public_url", [None, "https://broker.example.com"])
def test_challenge_leads_to_the_token_endpoint(db, settings, public_url):
    settings.BROKER_PUBLIC_URL = public_url
    http, base_url = create_http_client(), public_url or "http://localhost"

    response = http.post("/mcp", json=PING)

    assert get_problem_summary(response) == (401, "unauthenticated")
    challenge = response.headers["WWW-Authenticate"]
    assert challenge == f'Bearer resource_metadata="{base_url}{METADATA_PATH}"'
    resource = http.get(METADATA_PATH).json()
    assert resource["resource"] == f"{base_url}/mcp"
    assert resource["authorization_servers"] == [base_url]
    assert http.get(METADATA_PATH.removesuffix("/mcp")).json()["resource"] == base_url
    issuer = http.get("/.well-known/oauth-authorization-server").json()
    assert (issuer["issuer"], issuer["token_endpoint"]) == (base_url, f"{base_url}/oauth/token")
    assert http.get("/oauth/authorize").json()["error"] == "unsupported_response_type"


def test_no_token_is_issued_for_another_servers_resource(shipper):
    def request_token(resource):
        form = {"grant_type": "client_credentials", "resource": resource}
        auth = str(shipper.client), shipper.secret
        return shipper.http.post("/oauth/token", data=form, auth=auth).json()

    assert "access_token" in request_token("http://localhost/mcp")
    assert request_token("https://other.example/mcp")["error"] == "invalid_target"


def test_scopes_select_the_tools(billing):
    reader = Partner("shipper", scopes=["effects:read"])
    writer = Partner("shipper", scopes=["effects:write"])

    assert list(list_tools(reader)) == ["get_effect", "find_effects"]
    assert list(list_tools(writer)) == [CANCEL]
    for partner, name, scope in [
        (reader, CANCEL, "effects:write"),
        (writer, "find_effects", "effects:read"),
        (Partner("shipper", scopes=["events:read"]), CANCEL, "effects:read effects:write"),
    ]:
        response = send_message(partner, "tools/call", name=name, arguments=ARGUMENTS)
        assert get_problem_summary(response) == (403, "insufficient-scope")
        challenge = response.headers["WWW-Authenticate"]
        assert f'error="insufficient_scope", scope="{scope}"' in challenge
    assert billing.sent == []


def test_another_sites_origin_is_forbidden(shipper, billing):
    headers, body = build_message("tools/call", name=CANCEL, arguments=ARGUMENTS)

    for origin in ("https://other.example", "http://localhost.other.example", "null", "http://["):
        for http in (shipper.http, create_http_client()):
            response = http.post("/mcp", json=body, headers=headers | {"Origin": origin})
            assert response.status_code == 403

    assert billing.sent == []
    assert shipper.http.post("/mcp", json=PING, headers={"Origin": "http://[::1]:8000"}).is_success


def test_rate_limit_and_admission_share_are_those_of_the_api(shipper, settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(admission_control.REQUESTS.usage, "shipper", settings.BROKER_MAX_REQUESTS)
        assert get_problem_summary(shipper.post("/mcp", PING)) == (503, "unavailable")
    settings.BROKER_RATE_LIMIT, limited = 0.01, Partner("shipper")

    assert limited.get("/effects").is_success
    response = limited.post("/mcp", PING)

    assert get_problem_summary(response) == (429, "rate-limited")
    assert int(response.headers["Retry-After"]) > 1


def test_invalid_requests_are_rejected_and_send_nothing(shipper, billing):
    call = format_call(json.dumps(ARGUMENTS))
    two_names = call.replace('"name"', '"name": "get_effect", "name"')
    two_arguments = call.replace('"arguments"', '"arguments": {}, "arguments"')

    for response, expected in [
        (shipper.get("/mcp"), (405, "method-not-allowed")),
        (shipper.http.post("/mcp", content=call), (415, "unsupported-media-type")),
        (shipper.post("/mcp", call + " " * 256 * 1024), (413, "payload-too-large")),
        (shipper.post("/mcp", call[:-1]), (400, "malformed-json")),
        (shipper.post("/mcp", call.replace('"key"', "NaN")), (400, "malformed-json")),
        (shipper.post("/mcp", two_names), (422, "validation-failed")),
        (shipper.post("/mcp", two_arguments), (422, "validation-failed")),
    ]:
        assert get_problem_summary(response) == expected
    for body, code in [(f"[{call}]", -32600), ("null", -32600), (format_call("[]"), -32602)]:
        assert shipper.post("/mcp", body).json()["error"]["code"] == code
    assert shipper.post("/mcp", call.replace('"id": 1,', "")).status_code == 202

    assert billing.sent == []
    assert not Effect.objects.exists()


def test_json_that_would_change_meaning_is_a_tool_error(shipper, billing):
    for member, expected in [
        ('"subscriptionId": "sub-1"', "/input: A key stands twice"),
        ('"note": 9007199254740993', "/input/note: Numbers end at"),
        ('"note": 1e999', "/input/note: Numbers end at"),
        ('"note": 0.10000000000000000001', "/input/note: This number would be rounded"),
        (r'"note": "\ud800"', "/input/note: Text cannot hold"),
        ('"note": 1}, "input": {"subscriptionId": "sub-2"', "arguments: A key stands twice"),
    ]:
        text = f'{{"deduplicationKey": "key", "input": {{"subscriptionId": "sub-381", {member}}}}}'
        result = shipper.post("/mcp", format_call(text)).json()["result"]

        assert result["isError"]
        assert expected in get_text(result)
    assert billing.sent == []
    assert not Effect.objects.exists()


def test_input_is_stored_as_the_api_stores_it(shipper, billing):
    input = {"subscriptionId": "sub-381", "note": [19.99, 120.0, 2**53 - 1, "é\u2028"]}
    arguments = {"input": input, "deduplicationKey": "key"}
    body = gzip.compress(format_call(json.dumps(arguments)).encode("utf-8-sig"))
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}

    result = shipper.http.post("/mcp", content=body, headers=headers).json()["result"]

    replay = shipper.post("/effects", arguments | {"action": CANCEL})
    assert (replay.status_code, replay.json()) == (200, result["structuredContent"])
    meta = {"example/nanoseconds": 2**62, "example/ratio": 1 / 3}
    assert "sent nothing" in get_text(call_tool(shipper, CANCEL, arguments, meta=meta))
    assert len(billing.sent) == 1
