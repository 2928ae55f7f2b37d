"""Access to the served OpenAPI document, for the tests that are derived from it."""

import copy
from functools import cache

from broker.site.openapi.endpoints import EXAMPLES
from tests.support.partner import create_http_client

EXAMPLE_REFERENCE = EXAMPLES["Submission"]["executionReferenceId"]


@cache
def get_document():
    return create_http_client().get("/openapi.json").raise_for_status().json()


def list_operations():
    """Return (method, path, operation object) for each documented operation."""
    return [
        (method.upper(), path, operation)
        for path, methods in get_document()["paths"].items()
        for method, operation in methods.items()
    ]


def get_example(name):
    return copy.deepcopy(EXAMPLES[name])


def get_json_body(operation):
    """Return the schema and example of the JSON request body of `operation`, or None."""
    return operation.get("requestBody", {}).get("content", {}).get("application/json")


def resolve_schema(schema):
    name = schema.get("$ref", "").rpartition("/")[2]
    return get_document()["components"]["schemas"][name] if name else schema


def assert_documented(response, operation):
    """Assert that `operation` lists the status of `response`, and its problem code if any."""
    documented = operation["responses"].get(str(response.status_code))
    assert documented, (operation["operationId"], response.status_code, response.text)
    if problems := documented.get("content", {}).get("application/problem+json"):
        code = response.json()["code"]
        assert code in problems["examples"], (operation["operationId"], response.text)
