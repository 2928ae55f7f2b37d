"""Derived from the OpenAPI document, so that each new endpoint, filter or id field is covered."""

import re

import pytest

from broker.core.actors import SCOPES
from broker.core.ids import UUID_PATTERN, generate_id
from tests.support.openapi import (
    assert_documented,
    get_example,
    get_json_body,
    list_operations,
    resolve_schema,
)
from tests.support.outcomes import generate_key
from tests.support.partner import Partner

PROTECTED = [op for op in list_operations() if any("oauth" in item for item in op[2]["security"])]
PRIVATE_VALUES = ["haulage", "tms:private-load", "private-1", "subscription:private-2", "private-3"]


@pytest.fixture
def outsider(db):
    """A partner outside the relationship, with every scope that a partner can be granted."""
    return Partner("outsider", scopes=sorted(SCOPES.keys() - {"metrics:read", "reports:read"}))


def list_variants(schema):
    return [resolve_schema(variant) for variant in resolve_schema(schema).get("anyOf", [schema])]


def list_id_fields(schema):
    return [
        name
        for name, field in schema["properties"].items()
        if any(variant.get("format") == "uuid" for variant in list_variants(field))
    ]


def iter_bodies_with_id(id, body):
    """Yield the example of `body` once for each of its id fields, with that field set to `id`."""
    schema, example = resolve_schema(body["schema"]), body["example"]
    schema = list_variants(schema)[0]  # A later variant is a draft, which has no id.
    if "items" in schema["properties"]:
        for variant in filter(
            list_id_fields, list_variants(schema["properties"]["items"]["items"])
        ):
            item_body = {"schema": variant, "example": get_example(variant["title"])}
            yield from ({"items": [item]} for item in iter_bodies_with_id(id, item_body))
    for name in list_id_fields(schema):
        yield example | {name: id, "deduplicationKey": generate_key()}


def iter_requests_with_id(id, method, path, operation):
    """Yield the options of one request for each path, query or body field that accepts an id."""
    body = get_json_body(operation)
    if "{id}" in path:
        yield {"url": path.format(id=id), "json": body and body["example"]}
        return
    for parameter in operation["parameters"]:
        if parameter["schema"].get("format") == "uuid":
            yield {"url": path, "params": {parameter["name"]: id}}
    if body:
        yield from ({"url": path, "json": payload} for payload in iter_bodies_with_id(id, body))


def normalize_response(response):
    """Return the status and the body, with generated ids, keys and timestamps masked."""
    return response.status_code, re.sub(
        rf'{UUID_PATTERN}|key-\d+|"20\d\d-[^"]+"', "…", response.text
    )


def test_other_tenants_id_is_indistinguishable_from_an_unknown_id(shipper, outsider, ledger):
    lists = [path for method, path, _ in PROTECTED if method == "GET" and "{id}" not in path]
    lists = [path for path in lists if path not in {"/metrics", "/reports/effects"}]

    def read_lists():
        items = str([shipper.get(path).json().get("items") for path in lists])
        return re.sub(r"'lagSeconds': \d+", "", items)

    before = read_lists()

    for method, path, operation in PROTECTED:

        def send_requests(id, method=method, path=path, operation=operation):
            requests = iter_requests_with_id(id, method, path, operation)
            return [outsider.http.request(method, **request) for request in requests]

        expected = send_requests(generate_id())
        for response in expected:
            assert_documented(response, operation)
        assert "{id}" not in path or expected[0].status_code == 404
        for id in vars(ledger).values():
            assert list(map(normalize_response, send_requests(id))) == list(
                map(normalize_response, expected)
            ), (method, path)

    assert read_lists() == before


def test_no_list_or_filter_returns_another_tenants_rows(shipper, outsider, ledger):
    lists = [op for op in PROTECTED if any(p["name"] == "limit" for p in op[2]["parameters"])]
    for _, path, operation in (op for op in lists if "{id}" not in op[1]):
        assert shipper.get(path).json()["items"], f"the ledger fixture has nothing for {path}"
        assert outsider.get(path).json()["items"] == []
        for parameter in (p for p in operation["parameters"] if p["in"] == "query"):
            times = ["2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z"]
            for value in parameter["schema"].get("enum") or [
                *PRIVATE_VALUES,
                *times,
                ledger.reference,
            ]:
                response = outsider.get(path, **{parameter["name"]: value})
                assert response.status_code == 422 or response.json()["items"] == [], response.url


def test_other_tenants_relationship_is_indistinguishable_from_an_unknown_one(outsider, ledger):
    def create_reference(relationship):
        body = get_example("NewReference") | {"partnerRelationshipId": relationship}
        return normalize_response(outsider.post("/execution-references", body))

    assert create_reference("haulage") == create_reference("no-such-relationship")
    assert create_reference("haulage")[0] == 404
