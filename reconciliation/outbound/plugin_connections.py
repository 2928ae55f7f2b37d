"""The `request.connection` of a Python class: a declared connection, for one call only."""

import re
from collections.abc import Mapping
from json import dumps
from string.templatelib import Template
from urllib.parse import quote, unquote, urlencode

from reconciliation.outbound import http
from reconciliation.outbound.connections import Connection
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.read_requests import MAX_RESPONSE_BYTES, send_read
from reconciliation.plugins import RequestFailed, Response
from reconciliation.rules.evidence import classify_status, compute_response_age
from reconciliation.specs.request_templates import FORM_CONTENT_TYPE
from reconciliation.specs.requests import HttpRequest
from reconciliation.specs.schema import RESERVED_REQUEST_HEADERS, validate_header_name
from reconciliation.specs.templates import URL_SYNTAX, format_scalar

# A class may sign its own requests.
_RESERVED_HEADERS = RESERVED_REQUEST_HEADERS - {"authorization"}


class PluginConnection:
    """Implements `plugins.Connection`. A subclass sets `METHODS`, and implements `_transmit`."""

    METHODS: tuple[str, ...]

    def __init__(self, connection: Connection, deadline: Deadline) -> None:
        self._connection = connection
        self._deadline = deadline

    def send(
        self,
        method: str,
        path: str | Template,
        *,
        headers: Mapping[str, str] | None = None,
        json: object = None,
        form: Mapping[str, str] | None = None,
        body: bytes | str | None = None,
    ) -> Response:
        if (method := method.upper()) not in self.METHODS:
            raise ValueError(f"method must be one of {', '.join(self.METHODS)}")
        body_headers, content = _encode_body(json, form, body)
        if content is None and method in ("POST", "PUT", "PATCH"):
            content = b""
        all_headers = body_headers | _normalize_headers(headers or {})
        response = self._transmit(HttpRequest(method, _build_target(path), all_headers, content))
        if response.truncated:
            raise RequestFailed(f"The body is over {MAX_RESPONSE_BYTES} bytes, or is corrupt.")
        observed = classify_status(response.status)
        return Response(response.status, response.headers, response.body, observed)

    def _transmit(self, request: HttpRequest) -> http.Response:
        raise NotImplementedError


class ReadConnection(PluginConnection):
    """For a verifier, a precondition or a policy. `age` is that of its oldest response."""

    METHODS = ("GET", "HEAD", "POST")
    age: float = 0

    def _transmit(self, request: HttpRequest) -> http.Response:
        try:
            response = send_read(self._connection, request, self._deadline)
        except (http.ConnectError, http.RequestInterruptedError, TimeoutError) as error:
            raise RequestFailed(str(error)) from error
        self.age = max(self.age, compute_response_age(response.headers.get("age")))
        return response


def _build_target(path: str | Template) -> str:
    """Return the request target. Raises `ValueError` unless it stays under the connection's URL."""
    target = ""
    for part in [path] if isinstance(path, str) else path:
        if isinstance(part, str):
            target += quote(part, safe=URL_SYNTAX)
            continue
        if not isinstance(part.value, str | int | float) or part.format_spec or part.conversion:
            raise ValueError(f"{{{part.expression}}} in path must be a plain string or number")
        if part.value == "" and "?" not in target:
            raise ValueError(f"{{{part.expression}}} in path must not be empty")
        target += quote(format_scalar(part.value), safe="")
    segments = target.partition("?")[0].split("/")
    if not target.startswith("/") or {".", ".."} & set(map(unquote, segments)):
        raise ValueError("path must start with /, and have no . or .. segment")
    return target


def _normalize_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        validate_header_name(name, _RESERVED_HEADERS)
        if not re.fullmatch(r"[\x20-\x7e]*", value):
            raise ValueError(f"{name} must be one line of ASCII")
    return {name.lower(): value for name, value in headers.items()}


def _encode_body(
    json: object, form: Mapping[str, str] | None, body: bytes | str | None
) -> tuple[dict[str, str], bytes | None]:
    if sum(value is not None for value in (json, form, body)) > 1:
        raise ValueError("pass only one of json, form and body")
    if json is not None:
        return {"content-type": "application/json"}, dumps(json, allow_nan=False).encode()
    if form is not None:
        return {"content-type": FORM_CONTENT_TYPE}, urlencode(form).encode()
    return {}, body.encode() if isinstance(body, str) else body
