"""Builds the OpenAPI document from the routes, their scopes and the apps' endpoint descriptions."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.urls import URLPattern, get_resolver
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from broker import __version__
from broker.api import descriptors
from broker.api.descriptors import TEXT, UUID, EndpointSpec, Json, ResponseSpec
from broker.core.actors import SCOPES
from broker.core.feed_watcher import MAX_WAIT_SECONDS
from broker.core.problems import PROBLEM_TYPES, FieldError, Problem
from broker.site.openapi.endpoints import ENDPOINTS, EXAMPLES, TAGS, Event
from broker.site.server.routing import API_URLCONF, get_route_template
from broker.webhooks.api.openapi import describe_delivery

INTRODUCTION = """\
Report what happened in an exchange with a partner, and make changes in other systems that are \
sent at most once and verified independently.

- **Resending is safe.** The same content under the same `deduplicationKey` gets `200` and the \
stored record. After a time-out, a 429 or a 5xx, send the same request again.
- **Errors** are `application/problem+json`. [Each code has an explanation](/docs/problems).
- **What your organization takes no part in is 404**, as if it did not exist.
- **Times** are RFC 3339 with an offset, and come back in UTC.
- **AI agents** use the same tokens at `/mcp`, where each action is a tool.
"""
PROBLEM_JSON = "application/problem+json"

_HEADERS = {
    "Location": "The path of what was stored.",
    "Idempotent-Replayed": "`true`",
    "Retry-After": "Seconds to wait before resending.",
    "WWW-Authenticate": "`Bearer`",
}
_WAIT_HEADERS = {
    "Preference-Applied": {"description": "`wait=N`, if that was accepted.", "schema": TEXT},
    "Retry-After": {"description": "Sent instead if too many requests wait.", "schema": TEXT},
}
_PROBLEM_HEADERS = {401: ["WWW-Authenticate"], 429: ["Retry-After"], 503: ["Retry-After"]}
_EXAMPLE_ERRORS = {
    "validation-failed": FieldError("required", "/deduplicationKey", "This field is required."),
    "sensitive-data": FieldError(
        "price",
        "/routeObservations/unitPrice",
        "This holds a key that names such data, and the relationship does not disclose price.",
    ),
}
_SECURITY_SCHEMES = {
    "oauth": {
        "type": "oauth2",
        "flows": {"clientCredentials": {"tokenUrl": "/oauth/token", "scopes": SCOPES}},
    },
    "clientSecret": {
        "type": "http",
        "scheme": "basic",
        "description": "For /oauth/token. /docs exchanges these credentials for a token.",
    },
}


def build_document() -> Json:
    paths: defaultdict[str, Json] = defaultdict(dict)
    scopes = dict(iter_routes())
    for route, (tag, spec) in ENDPOINTS.items():
        method, path = route.split()
        paths[path][method.lower()] = _build_operation(spec, tag, path, scopes[route])
    delivery = describe_delivery(_build_content(Event, "application/cloudevents+json"))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Outcome Broker", "version": __version__, "description": INTRODUCTION},
        "tags": [{"name": tag, "description": description} for tag, description in TAGS.items()],
        "paths": paths,
        "webhooks": {"event": {"post": delivery}},
        "components": {
            "schemas": _build_schemas(),
            "examples": {code: _build_problem_example(code) for code in PROBLEM_TYPES},
            "securitySchemes": _SECURITY_SCHEMES,
        },
    }


def iter_routes() -> Iterator[tuple[str, str | None]]:
    """Yield each served "METHOD /path" with its required scope, or None if it needs no token."""
    for pattern in get_resolver(API_URLCONF).url_patterns:
        if not isinstance(pattern, URLPattern):
            continue  # MCP and OAuth discovery, which describe themselves.
        path = get_route_template(str(pattern.pattern))
        view = getattr(pattern.callback, "view_class", None)
        public_methods = {"POST" if path == "/oauth/token" else "GET": None}
        for method, scope in getattr(view, "scopes", public_methods).items():
            yield f"{method} {path}", scope


def _build_operation(spec: EndpointSpec, tag: str, path: str, scope: str | None) -> Json:
    scope_note = f"Needs the scope `{scope}`." if scope else ""
    id_parameter = {"name": "id", "in": "path", "required": True, "schema": UUID}
    operation: Json = {
        "operationId": spec.id,
        "tags": [tag],
        "summary": spec.summary,
        "description": f"{spec.description}\n\n{scope_note}".strip(),
        "security": [{"oauth": [scope]}] if scope else spec.security,
        "parameters": [id_parameter, *spec.query] if "{id}" in path else [*spec.query],
    }
    if spec.body:
        content = _build_content(spec.body, spec.media_type)
        operation["requestBody"] = {"required": True, "content": content}
    responses = _build_problem_responses(_get_problem_codes(spec, path, scope))
    responses |= {status: _build_response(response) for status, response in spec.responses.items()}
    if spec.waits_for:
        operation["parameters"].append(_build_prefer_parameter(spec.waits_for))
        for status in spec.responses:
            responses[status]["headers"] |= _WAIT_HEADERS
    operation["responses"] = {str(status): responses[status] for status in sorted(responses)}
    return operation


def _build_prefer_parameter(waits_for: str) -> Json:
    description = (
        f"`wait=N` (RFC 7240) delays the response until {waits_for}, for at most N seconds. "
        f"N is capped at {MAX_WAIT_SECONDS}."
    )
    return {
        "name": "Prefer",
        "in": "header",
        "description": description,
        "schema": {"type": "string"},
    }


def _get_problem_codes(spec: EndpointSpec, path: str, scope: str | None) -> set[str]:
    codes = {"bad-request", "internal-error", "unavailable", *spec.problems}
    if scope:
        codes |= {"unauthenticated", "insufficient-scope", "rate-limited", "validation-failed"}
    if scope and spec.body:
        codes |= {"malformed-json", "payload-too-large", "unsupported-media-type"}
    if spec.body:
        codes.add("request-timeout")
    if "{id}" in path:
        codes.add("not-found")
    return codes


def _build_problem_responses(codes: set[str]) -> dict[int, Json]:
    by_status = defaultdict(list)
    for code in sorted(codes, key=list(PROBLEM_TYPES).index):
        by_status[PROBLEM_TYPES[code].status].append(code)
    return {status: _build_problem_response(status, codes) for status, codes in by_status.items()}


def _build_problem_response(status: int, codes: list[str]) -> Json:
    examples = {code: {"$ref": f"#/components/examples/{code}"} for code in codes}
    schema = _build_schema_ref(descriptors.Problem)
    return {
        "description": "\n".join(f"- `{code}`: {PROBLEM_TYPES[code].title}." for code in codes),
        "headers": _build_headers(*_PROBLEM_HEADERS.get(status, ())),
        "content": {PROBLEM_JSON: {"schema": schema, "examples": examples}},
    }


def _build_problem_example(code: str) -> Json:
    errors = [_EXAMPLE_ERRORS[code]] if code in _EXAMPLE_ERRORS else []
    return {"summary": code, "value": Problem(code, errors=errors).to_json()}


def _build_response(spec: ResponseSpec) -> Json:
    response: Json = {"description": spec.description, "headers": _build_headers(*spec.headers)}
    if spec.schema:
        response["content"] = _build_content(spec.schema)
    elif spec.text:
        media_type, example = spec.text
        response["content"] = {media_type: {"schema": {"type": "string"}, "example": example}}
    return response


def _build_headers(*names: str) -> Json:
    return {
        name: {"description": _HEADERS[name], "required": True, "schema": TEXT} for name in names
    }


def _build_content(model: type[BaseModel], media_type: str = "application/json") -> Json:
    return {media_type: {"schema": _build_schema_ref(model), "example": EXAMPLES[model.__name__]}}


def _build_schema_ref(model: type[BaseModel]) -> Json:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def list_schema_models() -> list[type[BaseModel]]:
    """Return the pydantic model of each request and response body, without duplicates."""
    specs = [spec for _, spec in ENDPOINTS.values()]
    bodies = [spec.body for spec in specs]
    responses = [response.schema for spec in specs for response in spec.responses.values()]
    return list(dict.fromkeys(filter(None, [*bodies, *responses, Event, descriptors.Problem])))


class _SchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """Omit field titles: client generators name a class after each, and the names collide."""
        return False

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        """Keep keys in declaration order."""
        return value


def _build_schemas() -> Json:
    _, root_schema = models_json_schema(
        [(model, "validation") for model in list_schema_models()],
        ref_template="#/components/schemas/{model}",
        schema_generator=_SchemaGenerator,
    )
    return dict(sorted(root_schema["$defs"].items()))
