"""The client against the OpenAPI document. After a change to the API, these name what to add."""

import inspect
import re
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import httpx
import pytest
from typing_extensions import is_typeddict

from broker.core.problems import PROBLEM_TYPES
from outcome_broker_client import BrokerError, Client, ProblemError
from outcome_broker_client.flows import Page
from outcome_broker_client.types import Problem
from tests.support.openapi import get_document, get_json_body, list_operations, resolve_schema

# The client gets tokens by itself, and the rest is for MCP hosts.
IMPLICIT_PATHS = re.compile(r"/oauth/token|/mcp|/\.well-known/oauth-.*")
DRY_RUN_METHODS = {
    "create_reference": "dry_run_reference",
    "create_references": "dry_run_references",
    "submit_outcome": "dry_run_submission",
    "correct_outcome": "dry_run_correction",
    "confirm_outcome": "dry_run_confirmation",
    "record_outcomes": "dry_run_outcomes",
}


@pytest.fixture(scope="module")
def operations():
    return {
        operation["operationId"]: (method, path, operation)
        for method, path, operation in list_operations()
        if not IMPLICIT_PATHS.fullmatch(path)
    }


def list_methods(name):
    """Return the client's methods for the operation `name`."""
    return [getattr(Client, each) for each in (name, DRY_RUN_METHODS.get(name)) if each]


def get_result_type(method):
    """Return the type that the flow of `method` returns, or the item type of its pages."""
    result = get_args(get_type_hints(inspect.unwrap(method))["return"])[-1]
    return list[get_args(result)[0]] if get_origin(result) is Page else result


def list_alternatives(schema):
    schema = resolve_schema(schema)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [each for member in members for each in list_alternatives(member)]
    return [schema]


def flatten_unions(annotations):
    return [
        member
        for each in annotations
        for member in (
            flatten_unions(get_args(each))
            if get_origin(each) in (Union, types.UnionType)
            else [each]
        )
    ]


def find_differences(schemas, annotations, location):
    """Yield each field or enum value of `schemas` that `annotations` lack, and each extra field."""
    schemas = [each for schema in schemas for each in list_alternatives(schema)]
    annotations = flatten_unions(annotations)
    if Any in annotations:
        return
    if literals := {v for a in annotations if get_origin(a) is Literal for v in get_args(a)}:
        documented = {value for schema in schemas for value in schema.get("enum", ())}
        yield from (f"{location} lacks the value {value}" for value in documented - literals)
    if items := [schema["items"] for schema in schemas if "items" in schema]:
        item_types = [get_args(each)[0] for each in annotations if get_args(each)]
        yield from find_differences(items, item_types, f"{location}[]")
    properties = [schema["properties"] for schema in schemas if schema.get("properties")]
    members = [get_type_hints(each) for each in annotations if is_typeddict(each)]
    for name in {name for each in properties for name in each}:
        if member_types := [each[name] for each in members if name in each]:
            member_schemas = [each[name] for each in properties if name in each]
            yield from find_differences(member_schemas, member_types, f"{location}.{name}")
        else:
            yield f"{location} lacks {name}"
    if properties:
        required = {n for each in annotations if is_typeddict(each) for n in each.__required_keys__}
        extra = required.difference(*properties)
        yield from (f"{location} requires the undocumented {name}" for name in extra)


def unwrap_items(schemas):
    """Return the `items` of pages and batches, which the client takes and returns as lists."""
    return [each["properties"]["items"] for schema in schemas for each in list_alternatives(schema)]


def test_each_operation_has_a_method_that_sends_its_request(operations):
    sent = []

    def record_request(request):
        if request.url.path == "/oauth/token":
            return httpx.Response(200, json={"access_token": "token", "expires_in": 3600})
        sent.append((request.method, request.url.path, request.url.query))
        return httpx.Response(404)

    transport = httpx.MockTransport(record_request)
    client = Client("http://localhost", client_id="a", client_secret="b", transport=transport)
    assert operations.keys() - dir(client) == set()

    for name, (method, path, operation) in operations.items():
        calls = {name: b""}
        if any(each["name"] == "dryRun" for each in operation["parameters"]):
            calls[DRY_RUN_METHODS[name]] = b"dryRun=true"
        for method_name, query in calls.items():
            arguments = ["id"] * path.count("{") + [[{}]] * bool(get_json_body(operation))
            with suppress(BrokerError):
                if isinstance(result := getattr(client, method_name)(*arguments), Iterator):
                    next(result)
            assert sent.pop() == (method, path.replace("{id}", "id"), query), method_name


def test_each_parameter_and_request_field_is_typed(operations):
    differences = []
    for name, (_, _, operation) in operations.items():
        hints = [get_type_hints(inspect.unwrap(method)) for method in list_methods(name)]
        unpacked = hints[0].get("filters") or hints[0].get("paging")
        keywords = {*(get_type_hints(get_args(unpacked)[0]) if unpacked else ()), "dryRun"}
        keywords |= {"Prefer"} if "wait" in hints[0] else set()
        differences += [
            f"{name} lacks the parameter {each['name']}"
            for each in operation["parameters"]
            if each["in"] != "path" and each["name"] not in keywords
        ]
        if body := get_json_body(operation):
            key = "items" if "items" in hints[0] else "body"
            schemas = unwrap_items([body["schema"]]) if key == "items" else [body["schema"]]
            differences += find_differences(schemas, [each[key] for each in hints], name)

    assert not differences, "\n".join(differences)


def test_each_response_field_is_typed(operations):
    problem = get_document()["components"]["schemas"]["Problem"]
    differences = [*find_differences([problem], [Problem], "Problem")]
    for name, (_, _, operation) in operations.items():
        schemas = [
            content["schema"]
            for status, response in operation["responses"].items()
            if status < "300" and (content := response.get("content", {}).get("application/json"))
        ]
        result_types = [get_result_type(method) for method in list_methods(name)]
        if get_origin(result_types[0]) is list:
            schemas = unwrap_items(schemas)
        differences += find_differences(schemas, result_types, name)

    assert not differences, "\n".join(differences)


def test_a_new_field_is_reported():
    schema = resolve_schema({"$ref": "Problem"})
    extended = schema | {"properties": schema["properties"] | {"added": {"type": "string"}}}

    assert list(find_differences([extended], [Problem], "Problem")) == ["Problem lacks added"]


def test_each_problem_code_has_an_error_class():
    statuses = {code: each.status for code, each in ProblemError.classes_by_code.items()}

    assert statuses == {code: each.status for code, each in PROBLEM_TYPES.items()}
