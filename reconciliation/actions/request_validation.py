"""Checks of an action's HTTP requests: at load time, and once they are rendered.

Each load-time check yields a key within the table that it is given, and a cause.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from reconciliation.rules.body_shape import infer_shape
from reconciliation.rules.cel.syntax import Node
from reconciliation.rules.cel.values import OperandTypeError, get_type_name
from reconciliation.rules.xml_body import get_direct_text, parse_xml
from reconciliation.specs import graphql_queries
from reconciliation.specs.inputs import InputSchema
from reconciliation.specs.request_templates import RequestTemplate
from reconciliation.specs.requests import (
    ExpressionInputError,
    HttpRequest,
    RequestDefinitionError,
    get_effective_method,
)
from reconciliation.specs.schema import ConnectionSpec, ReadSpec, RequestSpec
from reconciliation.specs.templates import BUILT_IN_FIELDS

Errors = Iterator[tuple[tuple[str | int, ...], str]]

# A connection's other headers may be credentials.
_REPLACEABLE_HEADERS = ("accept", "user-agent")
_METHOD_OVERRIDE = re.compile(r"x-(http-)?method(-override)?", re.IGNORECASE)
# RPC protocols name the operation in these, so that a read and a write may differ in nothing else.
_OPERATION_HEADERS = ("soapaction", "x-amz-target")
_CEL_TYPES = {"object": "map", "array": "list", "integer": "int", "boolean": "bool"}
_RESULT_TYPES = {"has": "bool", "size": "int", "minorUnits": "int", "dyn": None}


def check_request(spec: RequestSpec, connection: ConnectionSpec) -> Errors:
    """Check what does not depend on an action."""
    connection_headers = {name.lower() for name in connection.headers}
    for name in spec.headers:
        if name.lower() in connection_headers and name.lower() not in _REPLACEABLE_HEADERS:
            yield ("headers", name), f"is set by the connection {spec.connection}"
    if isinstance(spec, ReadSpec):
        yield from _check_read(spec, connection)


def _check_read(read: ReadSpec, connection: ConnectionSpec) -> Errors:
    for name, template in read.headers.items():
        if name.lower() == "cache-control":
            yield ("headers", name), "is set by the broker"
        elif _METHOD_OVERRIDE.fullmatch(name) and template.source.upper() not in ("GET", "HEAD"):
            yield ("headers", name), "must be GET or HEAD in a read"
    if cause := graphql_queries.find_query_error(read, connection.url):
        yield (_get_body_key(read),), cause
    if read.position_fields and not read.next_page:
        yield ("next_page",), f"is required, since the request uses {min(read.position_fields)}"
    for key, rule in read.response_expressions.items():
        if read.method == "HEAD" and (names := rule.variables & {"body", "text"}):
            yield key, f"a response to HEAD has no {min(names)}"
        for name in infer_shape([rule.tree], "headers").fields:
            if name != name.lower():
                yield key, f"header names are in lower case; write {name.lower()}"


def check_against_schema(spec: RequestSpec, schema: InputSchema) -> Errors:
    """Check for a request that fails on every input that `schema` allows."""
    if expression := spec.body_expression:
        key = (_get_body_key(spec),)
        if spec.form and (type_name := _infer_type(expression.tree, schema)) not in ("map", None):
            yield key, f"must yield a map, not {type_name}"
        for cause in _find_unsendable_values(expression.tree, schema, is_json=not spec.form):
            yield key, cause
    yield from _check_template_fields(spec, schema)


def _check_template_fields(spec: RequestSpec, schema: InputSchema) -> Errors:
    for template_key, template in spec.templates.items():
        for field in sorted(set(template.fields) - set(BUILT_IN_FIELDS)):
            if (type_name := schema.get_declared_type(field.split("."))) in ("object", "array"):
                yield template_key, f"{field} is an {type_name}, and a template takes only scalars"
            # Existing files may have an undeclared member in `path`, which callers do send.
            elif template is not spec.path and schema.is_undeclared_member(field.split(".")):
                yield template_key, f"{field} is not a field of the action's input"
        if isinstance(template, RequestTemplate):
            for field in sorted(template.position_fields & schema.declared_fields):
                cause = f"{{{field}}} is the read's own {field} here; rename the input field"
                yield template_key, cause


def _get_body_key(spec: RequestSpec) -> str:
    return "json" if spec.json_body else "form" if spec.form else "body" if spec.body else "path"


def _infer_type(node: Node, schema: InputSchema) -> str | None:
    """Return the name of the type that `node` yields, or None if only evaluation can tell."""
    match node:
        case Node("literal", value):
            return get_type_name(value)
        case Node("list" | "map" as kind):
            return kind
        case Node("variable", "effectId" | "organizationId" | "onBehalfOf"):
            return "string"
        case Node("call", name):
            return _RESULT_TYPES.get(name, "bool" if name == "matches" else name)
        case Node("method", name):
            return "list" if name in ("map", "filter") else "a scalar"
        case Node("operator", "?:", [_, *branches]):
            types = {_infer_type(branch, schema) for branch in branches}
            return types.pop() if len(types) == 1 else None
        case Node("operator", "+", operands):
            return _infer_type(operands[0], schema) or "a scalar or a list"
        case Node("operator", name) if name != "[]":
            return "a scalar"
        case Node("select", name, [Node("variable", "input")]):
            declared = schema.get_declared_type([name])
            return declared and _CEL_TYPES.get(declared, declared)
    return None


def _find_unsendable_values(node: Node, schema: InputSchema, *, is_json: bool) -> Iterator[str]:
    if (type_name := _infer_type(node, schema)) in ("bytes", "type"):
        yield f"a value of type {type_name} cannot be sent; convert it with string()"
    members = node.children if node.kind == "list" else ()
    if node.kind == "map":
        members = node.children[1::2]
        key_types = {_infer_type(key, schema) for key in node.children[::2]}
        if is_json and key_types & {"int", "uint", "bool"}:
            yield "a key of a JSON object must be a string"
    for member in members:
        yield from _find_unsendable_values(member, schema, is_json=is_json)


@contextmanager
def detect_definition_errors(key: str, schema: InputSchema) -> Iterator[None]:
    """Raise `RequestDefinitionError` for `key` if a body expression fails through its own fault."""
    try:
        yield
    except ExpressionInputError as error:
        if _is_definition_error(error, schema):
            raise RequestDefinitionError(key, f"its body fails: {error.cause}") from error
        raise


def _is_definition_error(error: ExpressionInputError, schema: InputSchema) -> bool:
    """Return whether a field is misspelt, or a type is wrong that the caller cannot choose."""
    variables = error.expression.variables
    if "precondition" in variables:
        return False
    if not variables & {"input", "onBehalfOf"}:
        return True
    undeclared = filter(schema.is_undeclared_member, error.expression.input_paths)
    if str(error.cause) in {f"the field {name} is missing" for *_, name in undeclared}:
        return True
    return (
        isinstance(error.cause, OperandTypeError)
        and not ("onBehalfOf" in variables and "null_type" in str(error.cause))
        and all(map(schema.has_fixed_type, error.expression.input_paths))
    )


def describe_declared_request(spec: RequestSpec, url: str) -> object:
    """Return a value that is equal for two specifications of the same request."""
    assert spec.path
    body = spec.body.source if spec.body else None
    if spec.body_expression:
        body = graphql_queries.build_sample_value(spec.body_expression.tree)
    headers = {name.lower(): template.source for name, template in spec.headers.items()}
    return _describe(spec.method, url, spec.path.source, headers, body)


def describe_rendered_request(request: HttpRequest, url: str) -> object:
    """Return a value that is equal for two requests that a server would take for the same."""
    body = graphql_queries.parse_request_body(request.headers.get("content-type"), request.body)
    return _describe(request.method, url, request.target, request.headers, body)


def _describe(
    method: str, url: str, target: str, headers: Mapping[str, str], body: object
) -> object:
    base, (path, _, query) = urlsplit(url), target.partition("?")
    return (
        get_effective_method(method),
        # A POST is a write on any host. A GET on another host may read another system.
        None if method == "POST" else base.netloc.lower(),
        unquote(base.path + path).rstrip("/"),
        sorted(parse_qsl(query, keep_blank_values=True)),
        [headers.get(name) for name in _OPERATION_HEADERS],
        _normalize_xml(body),
    )


def _normalize_xml(body: object) -> object:
    """Return an XML `body` without its declaration, indentation and prefixes; any other as is."""
    if isinstance(body, str) and (text := body.lstrip()).startswith("<"):
        with suppress(ValueError):
            return [
                (element.tag, element.attrib, len(element), get_direct_text(element).strip())
                for element in parse_xml(text).iter()
            ]
    return body
