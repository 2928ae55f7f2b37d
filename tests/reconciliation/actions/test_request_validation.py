"""`check_actions` names the key of a request that is unsafe or can only fail."""

import pytest

from reconciliation.actions.loader import ActionsFileError, parse_catalog
from tests.reconciliation.actions.test_actions_file import ACTION, READ, parse_with_changes
from tests.support.effects import CANCEL, VERIFIER

PROVIDER = f"{ACTION}.provider"
POST = {"V/method": "POST"}
GRAPHQL = POST | {"V/path": "/graphql"}
XML, JSON = "application/xml", "application/json"


def build_body_keys(body, content_type):
    return {"A/provider/body": body, "A/provider/content_type": content_type}


@pytest.mark.parametrize(
    ("changes", "key", "cause"),
    [
        *(
            ({"A/provider/headers": {name: "x"}}, f"{PROVIDER}.headers", name)
            for name in ("IDEMPOTENCY-key", "Content-Length", "Host", "Authorization", "a b")
        ),
        ({"V/headers": {"Content-Type": XML}}, f"{READ}.headers", "content_type"),
        ({"V/headers": {"A": "1", "a": "2"}}, f"{READ}.headers", "repeated"),
        ({"V/headers": {"A": "x\ny"}}, f"{READ}.headers.A", "one line"),
        ({"V/headers": {"A": "${KEY}"}}, f"{READ}.headers.A", "[connections]"),
        ({"V/headers": {"A": "{nmae}"}}, f"{READ}.headers.A", "nmae is not a field"),
        ({"A/provider/headers": {"A": "{page}"}}, f"{PROVIDER}.headers.A", "page is not a field"),
        ({"V/headers": {"Cache-Control": "x"}}, f"{READ}.headers.Cache-Control", "broker"),
        ({"V/headers": {"X-HTTP-Method": "DELETE"}}, f"{READ}.headers.X-HTTP-Method", "GET"),
        (
            {"connections/records/headers": {"X-Key": "k"}, "V/headers": {"x-key": "{note}"}},
            f"{READ}.headers.x-key",
            "set by the connection records",
        ),
        (
            {
                "A/input/properties/note": {"properties": {"id": {}}},
                "V/headers": {"A": "{note.di}"},
            },
            f"{READ}.headers.A",
            "note.di is not a field",
        ),
        (
            {"A/input/properties/page": {}, "V/headers": {"A": "{page}"}, "V/next_page": "null"},
            f"{READ}.headers.A",
            "rename the input field",
        ),
        ({"V/method": "DELETE"}, f"{READ}.method", "'POST'"),
        ({"V/json": "{}"}, READ, 'json needs method = "POST"'),
        ({"V/method": "HEAD"}, f"{READ}.present", "HEAD has no body"),
        ({"V/absent": "!('ETag' in headers)"}, f"{READ}.absent", "write etag"),
        ({"A/provider/json": {"id": 1}}, f"{PROVIDER}.json", "a string of CEL"),
        ({"A/provider/json": "{'a': [b'x']}"}, f"{PROVIDER}.json", "type bytes"),
        ({"A/provider/json": "{1: 2}"}, f"{PROVIDER}.json", "must be a string"),
        ({"A/provider/form": "[1]"}, f"{PROVIDER}.form", "a map, not list"),
        ({"A/provider/form": "input.subscriptionId"}, f"{PROVIDER}.form", "a map, not string"),
        (POST | {"V/json": "{'a': body}"}, f"{READ}.json", "no variable body"),
        (POST | {"V/json": "{'a': input.nmae}"}, f"{READ}.json", "nmae is not a field"),
        (POST | {"V/json": "{'page': page}"}, f"{READ}.next_page", "is required"),
        ({"A/provider/body": "x"}, PROVIDER, "needs a content_type"),
        ({"A/provider/content_type": JSON}, PROVIDER, "only for json, form or body"),
        ({"A/provider/json": "1", "A/provider/content_type": XML}, PROVIDER, "must be JSON"),
        (build_body_keys("{nmae}", "text/plain"), f"{PROVIDER}.body", "nmae is not a field"),
        (build_body_keys("{note}", "text/csv"), PROVIDER, "cannot be escaped"),
        (build_body_keys("{note}", "text/plain; charset=latin-1"), PROVIDER, "cannot be escaped"),
        (build_body_keys("[1{note}]", JSON), PROVIDER, "not valid JSON"),
        (build_body_keys('{{"{note}": 1}}', JSON), PROVIDER, "JSON key"),
        (build_body_keys("<a b={note}/>", XML), PROVIDER, "not well-formed"),
        (build_body_keys("<{note}/>", XML), PROVIDER, "not well-formed"),
        (build_body_keys("<a><![CDATA[{note}]]></a>", XML), PROVIDER, "CDATA"),
        (
            build_body_keys("{note}", "text/plain")
            | {"A/input/properties/note": {"type": "array"}},
            f"{PROVIDER}.body",
            "note is an array",
        ),
        (POST | {"A/provider/method": "POST"}, READ, f"repeats the request of {PROVIDER}"),
        (
            POST
            | {"A/provider/method": "POST", "V/headers": {"Accept": "*/*"}}
            | {"A/provider/json": "{'a': 1, 'b': effectId}", "V/json": "{'b':effectId,'a':1}"},
            READ,
            "repeats the request",
        ),
        *(
            (POST | {"V/json": f"{{'query': '{query}'}}"}, f"{READ}.json", "mutation")
            for query in (
                "mutation { a }",
                "subscription { a }",
                "# query\\nquery A { a } mutation B { b }",
                "mutation { a",
                "muta' + 'tion { a }",
            )
        ),
        (POST | {"V/json": "[{'query': 'mutation { a }'}]"}, f"{READ}.json", "mutation"),
        (POST | {"V/form": "{'query': 'mutation { a }'}"}, f"{READ}.form", "mutation"),
        ({"V/path": "/api?query=mutation{{a}}"}, f"{READ}.path", "mutation"),
        (
            POST | {"V/body": "mutation {{ a }}", "V/content_type": "application/graphql"},
            f"{READ}.body",
            "mutation",
        ),
        (GRAPHQL | {"V/json": "{'query': input.note}"}, f"{READ}.json", "literal"),
        (GRAPHQL | {"V/json": "input"}, f"{READ}.json", "literal"),
        (
            POST | {"V/json": "{'query': '{ a(id: ' + input.note + ') }'}"},
            f"{READ}.json",
            "literal",
        ),
        (
            POST | {"V/body": '{{"query": "query {{ {note} }}"}}', "V/content_type": JSON},
            f"{READ}.body",
            "literal",
        ),
        (GRAPHQL | {"V/json": "{'query': '{ a'}"}, f"{READ}.json", "not valid GraphQL"),
    ],
)
def test_error_names_the_key_and_the_cause(changes, key, cause):
    with pytest.raises(ActionsFileError) as raised:
        parse_with_changes(changes)

    assert any(e.startswith(f"{key}: ") and cause in e for e in raised.value.errors), raised.value


@pytest.mark.parametrize("text", ["", "# No actions yet.\n"])
def test_empty_file_is_refused(text):
    with pytest.raises(ActionsFileError, match="It is empty"):
        parse_catalog(text)


@pytest.mark.parametrize(
    "changes",
    [
        GRAPHQL | {"V/json": "{'query': '{ subscription(id: \"mutation\") { id } }'}"},
        POST | {"V/json": "{'query': input.note}"},
        POST | {"V/json": "{'query': {'term': input.note}}"},
        POST
        | {"A/provider/method": "POST", "A/provider/headers": {"X-Amz-Target": "DeleteItem"}}
        | {"V/headers": {"X-Amz-Target": "GetItem"}},
    ],
)
def test_harmless_read_is_accepted(changes):
    assert parse_with_changes(changes).verifiers[VERIFIER].reader.method == "POST"


def test_each_request_key_changes_the_digest_only_if_it_is_set():
    variants = [
        {},
        POST,
        {"V/headers": {"A": "1"}},
        {"V/headers": {"A": "2"}},
        POST | {"V/json": "{}"},
        POST | {"V/form": "{}"},
        POST | {"V/json": "{}", "V/content_type": "application/ld+json"},
        POST | {"V/body": "a", "V/content_type": "text/plain"},
        POST | {"V/body": "b", "V/content_type": "text/plain"},
    ]
    digests = [parse_with_changes(changes).verifiers[VERIFIER].digest for changes in variants]
    defaults = parse_with_changes({"V/method": "get", "V/headers": {}})

    assert len(set(digests)) == len(variants)
    assert defaults.verifiers[VERIFIER].digest == digests[0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"V/headers": {"X-Reference": "{effectId}"}}, True),
        ({"V/headers": {"X-Request-Id": "{effectId}"}}, False),
        (POST | {"V/json": "{'ref': effectId}"}, True),
        (POST | {"V/json": "{'jsonrpc': '2.0', 'id': effectId}"}, False),
        (POST | {"V/body": "<a>{effectId}</a>", "V/content_type": XML}, True),
    ],
)
def test_effect_id_counts_where_it_selects_the_record(changes, expected):
    verifier = parse_with_changes(changes).actions[CANCEL].verifier

    assert verifier.matches_effect_id("present") is expected


def test_example_has_headers():
    rules = {"V/present": "headers.etag == 'a'", "V/absent": "headers.etag == 'b'"}
    example = {"headers": {"ETag": "a"}, "verdict": "absent"}

    with pytest.raises(ActionsFileError, match="find it present, not absent"):
        parse_with_changes(rules | {"V/examples": [example]})
