"""One API call as a flow: its access token, its retries, and its response or error."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import Any

import httpx

from outcome_broker_client.errors import BrokerError, ConfigurationError, TransportError
from outcome_broker_client.flows import Flow, RunExclusively, Sleep
from outcome_broker_client.responses import build_response_error, read_json, read_token

FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 8
MAX_RETRY_AFTER_SECONDS = 120
"""After a longer `Retry-After` the error is raised, so that the caller decides whether to wait."""
TOKEN_RENEWAL_FRACTION = 0.9

# These are raised before any byte of the request is written.
_NOT_SENT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class Safety(Enum):
    """What a repetition of a request would do."""

    READ = auto()
    IDEMPOTENT_WRITE = auto()
    UNSAFE_WRITE = auto()


@dataclass(slots=True)
class Call:
    """A request, before it has a token. `target` is its encoded path and query."""

    method: str
    target: str
    safety: Safety = Safety.READ
    content: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    wait: float = 0
    """Seconds for which the broker may hold the request. They are added to the read timeout."""
    is_authenticated: bool = True
    is_result: Callable[[httpx.Response], bool] = attrgetter("is_success")
    parse: Callable[[httpx.Response], Any] = read_json
    """Converts a response for which `is_result` is true, or raises `BrokerError`."""


class Session:
    """The broker's URL, the credentials and the current token, shared by all calls of a client."""

    def __init__(
        self,
        url: str,
        *,
        client_id: str,
        client_secret: str,
        scopes: Sequence[str],
        timeout: float,
        max_attempts: int,
    ) -> None:
        self.url = _normalize_url(url)
        for name, value in (("client_id", client_id), ("client_secret", client_secret)):
            if not isinstance(value, str) or not value.strip():
                raise ConfigurationError(f"{name} must be a non-empty string.")
        if not 0 < timeout < math.inf:
            raise ConfigurationError(
                f"timeout must be a positive number of seconds, not {timeout}."
            )
        if max_attempts < 1:
            raise ConfigurationError(f"max_attempts must be at least 1, not {max_attempts}.")
        self._token_form = {
            "grant_type": "client_credentials",
            "client_id": client_id.strip(),
            "client_secret": client_secret.strip(),
            "scope": scopes if isinstance(scopes, str) else " ".join(scopes),
        }
        self._timeout = timeout
        self._max_attempts = max_attempts
        self._token = ""
        self._renewal_time = -math.inf
        self.get_time: Callable[[], float] = time.monotonic

    def execute_call(self, call: Call) -> Flow[Any]:
        """Send `call` until it has a definite response, and return that response's result.

        Every attempt has the same bytes, and so the same key. An unsafe write is sent once, and
        again only after a 401, which the broker returns before it reads the request.
        """
        attempts = _Attempts(call.safety)
        while True:
            try:
                return (yield from self._attempt_call(call, attempts))
            except BrokerError as error:
                delay = attempts.get_retry_delay(error, self._max_attempts)
                if delay is None:
                    error.may_have_been_applied |= attempts.may_have_been_applied
                    error.is_safe_to_resend = call.safety is not Safety.UNSAFE_WRITE
                    raise
            yield Sleep(delay)

    def _attempt_call(self, call: Call, attempts: "_Attempts") -> Flow[Any]:
        if call.is_authenticated and self.get_time() >= self._renewal_time:
            yield RunExclusively(self._renew_token(self._token))
        token = self._token
        response = yield from self._send_call(call, token, attempts)
        if response.status_code == 401 and call.is_authenticated:
            yield RunExclusively(self._renew_token(token))
            response = yield from self._send_call(call, self._token, attempts)
        if not call.is_result(response):
            raise build_response_error(response)
        return call.parse(response)

    def _send_call(self, call: Call, token: str, attempts: "_Attempts") -> Flow[httpx.Response]:
        headers = {"User-Agent": "outcome-broker-client", **call.headers}
        if call.is_authenticated:
            headers["Authorization"] = f"Bearer {token}"
        if call.content is not None:
            headers["Content-Type"] = "application/json"
        request = self._build_request(
            call.method, call.target, call.wait, headers=headers, content=call.content
        )
        try:
            response: httpx.Response = yield request
        except httpx.RequestError as error:
            attempts.record_attempt(is_rejected=isinstance(error, _NOT_SENT_ERRORS))
            raise self._build_transport_error(error) from error
        attempts.record_attempt(is_rejected=response.is_client_error or response.is_redirect)
        return response

    def _renew_token(self, stale_token: str) -> Flow[None]:
        """Replace `stale_token`, unless a concurrent call has already done so."""
        if self._token != stale_token:
            return
        requested_at = self.get_time()
        try:
            response = yield self._build_request("POST", "/oauth/token", 0, data=self._token_form)
        except httpx.RequestError as error:
            raise self._build_transport_error(error) from error
        self._token, lifetime = read_token(response)
        self._renewal_time = requested_at + lifetime * TOKEN_RENEWAL_FRACTION

    def _build_request(self, method: str, target: str, wait: float, **parts: Any) -> httpx.Request:
        timeout = httpx.Timeout(self._timeout, read=self._timeout + wait).as_dict()
        return httpx.Request(method, self.url + target, extensions={"timeout": timeout}, **parts)

    def _build_transport_error(self, error: httpx.RequestError) -> TransportError:
        cause = f"{type(error).__name__}: {error}".rstrip(": .")
        return TransportError(f"No response from {self.url} ({cause}).")


@dataclass(slots=True)
class _Attempts:
    """What is known about the attempts of one call, and whether to make another."""

    safety: Safety
    failure_count: int = 0
    was_attempted: bool = False
    may_have_been_applied: bool = False

    def record_attempt(self, *, is_rejected: bool) -> None:
        """`is_rejected` means that the attempt certainly changed nothing. Earlier ones may have."""
        self.was_attempted = True
        self.may_have_been_applied |= not is_rejected and self.safety is not Safety.READ

    def get_retry_delay(self, error: BrokerError, max_attempts: int) -> float | None:
        """Count the failure `error`. Return the seconds to sleep, or None to raise it."""
        self.failure_count += 1
        retry_after = error.retry_after or 0
        if (
            self.failure_count >= max_attempts
            or (self.was_attempted and self.safety is Safety.UNSAFE_WRITE)
            or retry_after > MAX_RETRY_AFTER_SECONDS
            or not _is_transient(error)
        ):
            return None
        exponent = min(self.failure_count - 1, 16)
        backoff: float = min(FIRST_BACKOFF_SECONDS * 2**exponent, MAX_BACKOFF_SECONDS)
        return retry_after + backoff * random.uniform(0.5, 1)


def _is_transient(error: BrokerError) -> bool:
    if isinstance(error, TransportError):
        return "CERTIFICATE_VERIFY_FAILED" not in str(error)
    return error.status is not None and (error.status in (408, 429) or error.status >= 500)


def _normalize_url(url: str) -> str:
    """Return `url` without a trailing slash. The error omits it, as it may contain a password."""
    try:
        parsed = httpx.URL(str(url).strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    text = str(parsed)
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ConfigurationError("The broker's URL must be like https://broker.example.")
    if parsed.userinfo or "?" in text or "#" in text:
        raise ConfigurationError("The broker's URL must have no credentials, query or fragment.")
    return text.rstrip("/")
