"""Finds the GraphQL queries in a read, so that a mutation is never sent as one."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import orjson

from reconciliation.rules.cel.syntax import Node
from reconciliation.specs.request_templates import PLACEHOLDER, BodyFormat, find_body_format
from reconciliation.specs.schema import ReadSpec

# Bounds the time to parse a `query` parameter that comes from the input.
MAX_TOKENS = 10_000
_GRAPHQL_URL = re.compile(r"graphql|\bgql\b", re.IGNORECASE)
_OPERATION_START = re.compile(r"(\s|#.*+)*+(\{\s*+\w|(query|mutation|subscription)\b[^{]*+\{)")
_WRITE_KEYWORD = re.compile(r"\b(mutation|subscription)\b")
_WRITE_CAUSE = "is a GraphQL mutation or subscription; a read must be a query"


class DeclaredQueries(NamedTuple):
    """The `query` parameters of a read, with `PLACEHOLDER` for each part that is not a literal."""

    queries: list[str]
    is_graphql: bool


def find_declared_queries(spec: ReadSpec, url: str) -> DeclaredQueries:
    """Inspect the read `spec`, whose connection has `url`.

    Search APIs have a `query` parameter too, so that alone does not make a read GraphQL.
    """
    assert spec.path
    body: object = None
    if spec.body and spec.content_type:
        sample = spec.body.build_sample(find_body_format(spec.content_type))
        body = parse_request_body(spec.content_type, sample.encode())
    elif spec.body_expression:
        body = build_sample_value(spec.body_expression.tree)
    target = spec.path.render_sample(PLACEHOLDER)
    queries = _find_queries(target, body)
    is_graphql = bool(
        _GRAPHQL_URL.search(f"{url}{target.partition('?')[0]} {spec.content_type}")
        and (queries or spec.method == "POST")
    )
    has_variables = isinstance(body, dict) and bool({"variables", "operationName"} & body.keys())
    is_graphql |= any(has_variables or _OPERATION_START.match(query) for query in queries)
    return DeclaredQueries(queries, is_graphql)


def find_query_error(spec: ReadSpec, url: str) -> str | None:
    """Return why `spec` cannot be shown to be free of GraphQL mutations, or None."""
    queries, is_graphql = find_declared_queries(spec, url)
    if any(map(is_write_operation, queries)):
        return _WRITE_CAUSE
    # GraphQL over HTTP forbids a mutation by GET, and each rendered request is checked too.
    if not is_graphql or spec.method != "POST":
        return None
    if not queries or any(PLACEHOLDER in query for query in queries):
        return "is GraphQL, so its query must be a literal string; pass values in variables"
    try:
        for query in queries:
            _parse_operation_types(query)
    except ValueError as error:
        return f"has a query that is not valid GraphQL: {error}"
    return None


def find_sent_queries(target: str, content_type: str | None, body: bytes | None) -> list[str]:
    """Return the `query` parameters of a rendered request."""
    return _find_queries(target, parse_request_body(content_type, body))


def is_write_operation(query: str) -> bool:
    """Return whether `query` has a mutation or a subscription, or may have one."""
    if "{" not in query or not _WRITE_KEYWORD.search(query):
        return False
    try:
        return bool(_parse_operation_types(query) - {"query"})
    except ValueError:
        # The server's parser may accept more than this one.
        return bool(re.search(r"(^|[}\r\n])[ \t,\ufeff]*+(mutation|subscription)\b", query))


def parse_request_body(content_type: str | None, body: bytes | None) -> object:
    """Return a JSON or form `body` as a value, and any other as its text."""
    if not body:
        return None
    body_format = find_body_format(content_type or "")
    if body_format is BodyFormat.FORM:
        return dict(parse_qsl(body.decode(), keep_blank_values=True))
    # Some servers parse JSON whatever its content type.
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(body)
    is_query = "graphql" in (content_type or "").lower()
    return {"query": body.decode()} if is_query else body.decode()


def build_sample_value(node: Node) -> Any:
    """Return the value of `node`, with a string that starts with `PLACEHOLDER` for each unknown."""
    match node:
        case Node("literal", value):
            return value
        case Node("list", _, items):
            return list(map(build_sample_value, items))
        case Node("map", _, parts):
            values = list(map(build_sample_value, parts))
            return dict(zip(map(str, values[::2]), values[1::2], strict=True))
        case Node("operator", "+", operands):
            return "".join(str(build_sample_value(operand)) for operand in operands)
    return PLACEHOLDER + repr(node)


def _find_queries(target: str, body: object) -> list[str]:
    values: list[object] = [v for k, v in parse_qsl(target.partition("?")[2]) if k == "query"]
    # A list is a batch of operations.
    operations = body if isinstance(body, list) else [body]
    values += [operation.get("query") for operation in operations if isinstance(operation, dict)]
    return [value for value in values if isinstance(value, str)]


def _parse_operation_types(query: str) -> set[str]:
    """Raises `ValueError` if `query` is not GraphQL."""
    # Imported here, so that a process with no GraphQL read does not load the library.
    from graphql import GraphQLSyntaxError, OperationDefinitionNode, parse

    try:
        definitions = parse(query, no_location=True, max_tokens=MAX_TOKENS).definitions
    except GraphQLSyntaxError as error:
        raise ValueError(error.message) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return {d.operation.value for d in definitions if isinstance(d, OperationDefinitionNode)}
