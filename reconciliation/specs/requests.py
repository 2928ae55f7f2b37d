"""Builds the HTTP request of a provider, a verifier or a precondition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import orjson

from broker.core.problems import Problem
from reconciliation.plugins import Request
from reconciliation.rules.cel.functions import FUNCTIONS, call_overload
from reconciliation.rules.cel.values import (
    Duration,
    EvaluationError,
    OperandTypeError,
    Timestamp,
    get_type_name,
)
from reconciliation.specs.expressions import Expression
from reconciliation.specs.request_templates import FIRST_PAGE, FORM_CONTENT_TYPE, PagePosition
from reconciliation.specs.schema import RequestSpec
from reconciliation.specs.templates import InvalidInputError, format_scalar


class RequestDefinitionError(Problem):
    """The table `key` of the actions file, and not the input, is why a request cannot be sent.

    `cause` never repeats a submitted value.
    """

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(
            "action-paused",
            f"The actions file has an error in {key}: {cause}. Nothing was recorded. "
            "Tell the operator, and resend with the same key once it is fixed.",
        )


class ExpressionInputError(InvalidInputError):
    """`expression` failed with `cause` on the input. Its schema tells whose fault that is."""

    def __init__(self, expression: Expression, cause: EvaluationError) -> None:
        super().__init__("", f"The action's request cannot be built from it: {cause}.")
        self.expression = expression
        self.cause = cause


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """`target` is relative to the connection's URL, and `headers` has lower-case names."""

    method: str
    target: str
    headers: dict[str, str]
    body: bytes | None


def get_effective_method(method: str) -> str:
    """A server runs its GET handler for HEAD."""
    return "GET" if method == "HEAD" else method


def build_http_request(
    spec: RequestSpec, request: Request, position: PagePosition = FIRST_PAGE
) -> HttpRequest:
    """Render `spec` for `request`, without the headers of the connection or the broker.

    `position` is the page of a read. Raises `InvalidInputError`.
    """
    assert spec.path
    headers = {}
    for name, template in spec.headers.items():
        value = template.build_value(request, position)
        # The first page has no cursor.
        if value or not template.position_fields:
            headers[name.lower()] = value
    content_type, body = _build_body(spec, request, position)
    if content_type:
        headers["content-type"] = content_type
    return HttpRequest(spec.method, spec.path.build_target(request), headers, body)


def _build_body(
    spec: RequestSpec, request: Request, position: PagePosition
) -> tuple[str | None, bytes | None]:
    """Return the content type and the body."""
    if spec.body and spec.content_type:
        return spec.content_type, spec.body.build_body(request, position, spec.content_type)
    if (expression := spec.body_expression) is None:
        # Some servers require a Content-Length for these methods.
        return None, b"" if spec.method in ("POST", "PUT", "PATCH") else None
    try:
        value = to_json_value(expression.evaluate(request.variables() | position._asdict()))
        if spec.json_body:
            return spec.content_type or "application/json", orjson.dumps(value)
        return spec.content_type or FORM_CONTENT_TYPE, _encode_form(value)
    except EvaluationError as error:
        if missing := sorted(expression.input_fields - request.input.keys()):
            raise InvalidInputError(missing[0], "Required.") from error
        raise ExpressionInputError(expression, error) from error
    except orjson.JSONEncodeError as error:
        cause = EvaluationError("JSON has only string keys and 64-bit integers")
        raise ExpressionInputError(expression, cause) from error


def to_json_value(value: object) -> Any:
    """Format timestamps and durations as CEL's `string()` does, and refuse what JSON lacks."""
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(to_json_value, value))
    if isinstance(value, Timestamp | Duration):
        return call_overload("string", FUNCTIONS["string"], value)
    # orjson would write null, and to a provider no amount may mean the whole amount.
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInputError("", "It makes a number in the action's request infinite or NaN.")
    if not isinstance(value, str | int | float | None):
        raise OperandTypeError(f"a value of type {get_type_name(value)} cannot be sent")
    return value


def _encode_form(value: object) -> bytes:
    if not isinstance(value, dict):
        raise OperandTypeError(f"form must be a map, not {get_type_name(value)}")
    pairs = [pair for item in value.items() for pair in _flatten_form_value(*item)]
    return urlencode(pairs).encode()


def _flatten_form_value(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield the form fields of `value`, named like `metadata[effectId]` and `items[0][price]`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            # A partner's key with a bracket in it could name a different parameter.
            if "[" in str(key) or "]" in str(key):
                raise InvalidInputError("", "A key sent in a form must not hold [ or ].")
            yield from _flatten_form_value(f"{name}[{key}]", item)
    elif value is not None:
        yield name, format_scalar(value)
