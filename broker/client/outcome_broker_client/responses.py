"""Conversion of HTTP responses to results and errors."""

import reprlib
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar, cast, get_args

import httpx

from outcome_broker_client.errors import (
    BrokerError,
    ProblemError,
    TokenError,
    UnexpectedResponseError,
    UnrecognizedOutcomeError,
)
from outcome_broker_client.serialization import decode_json
from outcome_broker_client.types import ApprovalStatus, Effect, Outcome

E = TypeVar("E", bound=BrokerError)

OUTCOMES = get_args(Outcome)
APPROVAL_STATUSES = get_args(ApprovalStatus)


def read_json(response: httpx.Response) -> dict[str, Any]:
    """Return the JSON object in `response`, or raise `UnexpectedResponseError`."""
    if (body := _decode_object(response)) is None:
        raise _build_unexpected_response_error(response, "a JSON object")
    return body


def read_list(response: httpx.Response) -> dict[str, Any]:
    """Return the body of a page or a batch, which has `items`."""
    body = read_json(response)
    if not isinstance(body.get("items"), list):
        raise _build_unexpected_response_error(response, "a list of `items`")
    return body


def read_dry_run(response: httpx.Response) -> dict[str, Any]:
    """Return the body of a dry run. A broker that predates `dryRun` ignores it, and writes."""
    body = read_json(response)
    if body.get("dryRun") is not True:
        error = UnexpectedResponseError(
            "The broker ignored dryRun. Ask the operator to upgrade it."
        )
        error.may_have_been_applied = True
        raise _add_response_details(error, response)
    return body


def read_effect(response: httpx.Response) -> Effect:
    return _validate_effect(read_json(response), response)


def read_effect_list(response: httpx.Response) -> dict[str, Any]:
    body = read_list(response)
    for effect in body["items"]:
        _validate_effect(effect, response)
    return body


def read_token(response: httpx.Response) -> tuple[str, float]:
    """Return the access token in the token endpoint's `response`, and its lifetime in seconds."""
    body = _decode_object(response) or {}
    match body:
        case {"access_token": str(token), "expires_in": int(lifetime)} if response.is_success:
            return token, lifetime
        case {"error": str(code)}:
            advice = body.get("error_description") or "Check the client's id and secret."
            error = TokenError(f"The broker issued no token ({code}). {advice}")
            raise _add_response_details(error, response)
    raise build_response_error(response)


def build_response_error(response: httpx.Response) -> BrokerError:
    """Return the error for an unsuccessful `response`."""
    problem = _decode_object(response) or {}
    match problem:
        case {"jsonrpc": _, "error": {"data": dict(data)}}:  # How `/mcp` returns a problem.
            problem = data
    match problem:
        case {"code": str(), "status": int(), "errors": list()}:
            return _add_response_details(ProblemError.from_problem(problem), response)
    return _build_unexpected_response_error(response, "a response of the broker's API")


def parse_retry_after(response: httpx.Response) -> float | None:
    """Return `Retry-After` in seconds, or None. An HTTP date counts from the response's `Date`."""
    value = response.headers.get("Retry-After", "").strip()
    if value.isascii() and value.isdigit():
        return float(value)
    if retry_time := _parse_http_date(value):
        now = _parse_http_date(response.headers.get("Date", "")) or datetime.now(UTC)
        return max(0, (retry_time - now).total_seconds())
    return None


def _validate_effect(body: dict[str, Any], response: httpx.Response) -> Effect:
    """Return `body`, unless a caller could take an unrecognized value in it for success."""
    effect = cast(Effect, body)
    fields = [("outcome", body.get("outcome"), OUTCOMES)]
    fields += [("outcome", each.get("outcome"), OUTCOMES) for each in body.get("results") or ()]
    if approval := body.get("approval"):
        fields.append(("approval.status", approval.get("status"), APPROVAL_STATUSES))
    for name, value, expected in fields:
        if value not in expected:
            message = (
                f"Effect {body.get('id')} has the unrecognized {name} {reprlib.repr(value)}. "
                "Treat it as neither success nor failure, and upgrade outcome-broker-client."
            )
            raise _add_response_details(UnrecognizedOutcomeError(message, effect), response)
    return effect


def _decode_object(response: httpx.Response) -> dict[str, Any] | None:
    try:
        body = decode_json(response.content)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return body if isinstance(body, dict) else None


def _parse_http_date(text: str) -> datetime | None:
    try:
        parsed = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC)


def _build_unexpected_response_error(response: httpx.Response, expected: str) -> BrokerError:
    request, media_type = response.request, response.headers.get("Content-Type", "no Content-Type")
    message = (
        f"{request.method} {request.url.path} returned {response.status_code} ({media_type}), "
        f"which is not {expected}. Check the broker's URL, and any proxy."
    )
    return _add_response_details(UnexpectedResponseError(message), response)


def _add_response_details(error: E, response: httpx.Response) -> E:
    error.status = response.status_code
    error.request_id = response.headers.get("X-Request-Id")
    error.retry_after = parse_retry_after(response)
    return error
