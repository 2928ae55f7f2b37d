"""Input stays text in headers and bodies, and a read never sends the provider's request."""

import json
from urllib.parse import parse_qsl, unquote

import pytest
from defusedxml import ElementTree

from reconciliation.models import Effect
from tests.support.effects import build_cancel_body, get_state, propose_cancel
from tests.support.loopback import respond_with

MARKUP = "a\"b'c\\ <d>&amp;]]> {e}=+%41\r\n\tX-Injected: é😀"
INVALID = ("NOT_DISPATCHED", "invalid-input")


def install_provider(billing, **keys):
    billing.install(provider=billing.action["provider"] | {"method": "POST"} | keys)


def propose_note(partner, note, subscription="sub-381", **fields):
    return propose_cancel(partner, input={"subscriptionId": subscription, "note": note}, **fields)


def parse_xml_values(body):
    root = ElementTree.fromstring(body)
    return [root.get("a"), root.get("b"), root.text]


@pytest.mark.parametrize(
    ("content_type", "body", "parse"),
    [
        ("application/json", '["{note}", {note}, "\\u0061{note}"]', json.loads),
        ("text/xml", "<n a=\"{note}\" b='{note}'>a{note}</n>", parse_xml_values),
        (
            "application/x-www-form-urlencoded",
            "a={note}&b={note}&c=a{note}",
            lambda body: [value for _, value in parse_qsl(body.decode())],
        ),
        ("text/plain", "{note}|{note}|a{note}", lambda body: body.decode().split("|")),
    ],
)
def test_body_template_escapes_values(billing, shipper, content_type, body, parse):
    install_provider(billing, body=body, content_type=content_type)

    assert get_state(propose_note(shipper, MARKUP)) == ("COMMITTED", None)
    [sent] = billing.sent
    assert sent.headers["content-type"] == content_type
    assert parse(sent.body) == [MARKUP, MARKUP, f"a{MARKUP}"]


def test_json_may_be_any_value(billing, shipper):
    install_provider(billing, json="input.note", content_type="application/json-patch+json")
    notes = [[{"op": "remove"}], "text", 5, None]

    for index, note in enumerate(notes):
        propose_note(shipper, note, f"s{index}")

    assert [json.loads(sent.body) for sent in billing.sent] == notes
    assert billing.sent[0].headers["content-type"] == "application/json-patch+json"


def test_header_values(billing, shipper):
    headers = {"X-Id": "{subscriptionId}", "X-Name": 'n="{subscriptionId}"', "X": "{note:percent}"}
    install_provider(billing, headers=headers)

    effect = propose_note(shipper, MARKUP, 'a"; b')

    [sent] = billing.sent
    assert (sent.headers["x-id"], sent.headers["x-name"]) == ('a"; b', 'n="a\\"; b"')
    assert unquote(sent.headers["x"]) == MARKUP
    assert sent.headers["idempotency-key"] == effect["id"]


@pytest.mark.parametrize("table", ["provider", "verifier"])
def test_value_that_a_header_cannot_hold_is_refused_before_dispatch(billing, shipper, table):
    spec = billing.verifier if table == "verifier" else billing.action["provider"]
    spec["headers"] = {"X-Note": "{note}"}
    billing.install()

    for note in ("a\r\nX-Injected: 1", "a\n", "é", " a", "a" * 8001):
        effect = propose_note(shipper, note)
        assert (get_state(effect), effect["errors"][0]["pointer"]) == (INVALID, "/input/note")
    assert billing.sent == billing.reads == []


def test_character_that_xml_cannot_hold_is_refused_before_dispatch(billing, shipper):
    billing.verifier |= {"method": "POST", "body": "<a>{note}</a>", "content_type": "text/xml"}
    billing.install()

    assert get_state(propose_note(shipper, "\x1b")) == INVALID
    assert billing.sent == []


@pytest.mark.parametrize(
    "keys", [{"headers": {"X-Note": "{note}"}}, {"body": "{note}", "content_type": "text/plain"}]
)
def test_fields_of_headers_and_body_identify_a_change(billing, shipper, keys):
    install_provider(billing, **keys)

    reasons = [propose_note(shipper, note)["reason"] for note in ("a", "b", "b")]

    assert reasons == [None, None, "already-committed"]


def test_input_cannot_make_a_search_into_a_mutation(billing, shipper):
    billing.verifier |= {"method": "POST", "json": "{'query': input.note}"}
    billing.install()

    assert get_state(propose_note(shipper, "mutation { cancel }")) == INVALID
    assert billing.sent == billing.reads == []
    assert get_state(propose_note(shipper, "subscription fees")) == ("COMMITTED", None)


def post_and_get_problem(partner, **fields):
    response = partner.post("/effects", build_cancel_body(**fields))
    assert (response.status_code, response.json()["code"]) == (503, "action-paused")
    return response.json()["detail"]


def test_read_that_renders_as_the_providers_request_is_never_sent(billing, shipper):
    body = '{{ "id": {subscriptionId} }}'
    billing.verifier |= {"method": "POST", "body": body, "content_type": "application/json"}
    install_provider(billing, json="{'id': input.subscriptionId}")

    assert "the verifier: it repeats the provider's request" in post_and_get_problem(shipper)
    assert (billing.sent, billing.reads, Effect.objects.count()) == ([], [], 0)


def test_precondition_that_renders_as_a_conditional_request_is_never_sent(billing, shipper):
    billing.action["precondition"] = {
        "connection": "billing",
        "method": "POST",
        "path": billing.action["provider"]["path"],
        "body": '{{ "id": {subscriptionId} }}',
        "content_type": "application/json",
        "holds": "status == 200",
        "output": {"etag": "'v1'"},
    }
    headers = {"If-Match": "{precondition.etag}"}
    install_provider(billing, json="{'id': input.subscriptionId}", headers=headers)

    assert "the precondition: it repeats the provider's request" in post_and_get_problem(shipper)
    assert (billing.sent, Effect.objects.count()) == ([], 0)


@pytest.mark.parametrize("table", ["verifier", "precondition"])
@pytest.mark.parametrize(
    ("provider_path", "link", "is_followed"),
    [
        ("/cancel/{subscriptionId}", "/cancel/sub-381", False),
        ("/cancel/{subscriptionId}", "/%43ancel/sub-9/?page=2", False),
        ("/list?do=cancel&id={subscriptionId}", "/list?page=2&id=sub-381&do=cancel", False),
        ("/list?do=cancel&id={subscriptionId}", "/list?page=2&id=sub-381&do=list", True),
        ("/cancel/{subscriptionId}", "/accounts/7/list?page=2", True),
    ],
)
def test_link_cannot_lead_a_read_to_a_get_provider(
    billing, shipper, table, provider_path, link, is_followed
):
    billing.document["connections"]["records"]["url"] = billing.provider.url
    read = {"connection": "records", "path": "/list"}
    if table == "verifier":
        billing.verifier |= read | {"present": "'a' in body", "absent": "!('a' in body)"}
    else:
        billing.action["precondition"] = read | {"holds": "'a' in body"}
    billing.provider.script = lambda call: (
        respond_with(200, [], Link=f'<{link}>; rel="next"')
        if call.target == "/list"
        else respond_with(200, ["a"])
    )
    install_provider(billing, method="GET", path=provider_path)

    propose_cancel(shipper)

    read_targets = [call.target for call in billing.sent if "idempotency-key" not in call.headers]
    assert (read_targets[0], link in read_targets) == ("/list", is_followed)


def test_type_error_of_the_file_is_not_the_callers(billing, shipper):
    earlier = propose_cancel(shipper, "earlier", key="earlier")
    install_provider(billing, json="{'n': input.subscriptionId + 1}")

    assert "+ is not defined for (string, int)" in post_and_get_problem(shipper, key="k")
    assert propose_cancel(shipper, "earlier", key="earlier")["id"] == earlier["id"]
    # The schema leaves the type of `note` to the caller.
    install_provider(billing, json="{'n': input.note + 1}")
    assert get_state(propose_note(shipper, "a")) == INVALID
    assert get_state(
        propose_cancel(shipper, key="k", input={"subscriptionId": "a", "note": 1})
    ) == (
        "COMMITTED",
        None,
    )


def test_misspelt_nested_field_is_not_the_callers_error(billing, shipper):
    billing.action["input"]["properties"]["note"] = {"properties": {"id": {}}}
    install_provider(billing, json="{'id': input.note.di}")
    input = {"subscriptionId": "a", "note": {"id": 1}}

    assert "the field di is missing" in post_and_get_problem(shipper, input=input)
    install_provider(billing, json="{'id': input.note.id}")
    assert get_state(propose_note(shipper, {})) == INVALID
