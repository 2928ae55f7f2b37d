"""A connection that prints each request and response, and that can only read."""

import re
import time
from collections.abc import Mapping
from functools import partial
from typing import override

from reconciliation.outbound import http, responses
from reconciliation.outbound.connections import DEFAULT_HEADERS, Connection
from reconciliation.outbound.deadlines import Deadline, get_monotonic_time
from reconciliation.outbound.rate_limit import RateLimiter
from reconciliation.specs import secrets
from reconciliation.specs.masking import MASK
from reconciliation.specs.requests import HttpRequest
from reconciliation.specs.schema import ConnectionSpec
from reconciliation.trial.console import Console

# libcurl computes a SigV4 signature, so only its syntax can identify it in a response.
_AWS_SIGNATURE = re.compile(r"(?<=Signature=)[0-9a-f]{64}|(?<=<SignatureProvided>)[0-9a-f]{64}")


class LocalRateLimiter(RateLimiter):
    """Spaces this process's reads only, because the shared limit is a database row."""

    _next_slot: float = 0

    @override
    def acquire(self, deadline: Deadline) -> None:
        if not self._rate:
            return
        delay = max(self._next_slot - get_monotonic_time(), 0)
        if delay >= deadline.get_remaining_seconds():
            raise TimeoutError("the connection's rate allows no read within the timeout")
        time.sleep(delay)
        self._next_slot = get_monotonic_time() + 1 / self._rate


class TracedConnection(Connection):
    """Adds its credentials to the masker of `console`. `last_response` is that of its last read."""

    def __init__(self, console: Console, name: str, spec: ConnectionSpec) -> None:
        super().__init__(name, spec)
        self.rate_limiter = LocalRateLimiter(name, spec.rate)
        self.last_response: http.Response | None = None
        self._console = console
        for secret in secrets.find_connection_secrets(spec):
            console.masker.add(secret)

    @override
    def send_request(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str],
        body: bytes | None = None,
        deadline: Deadline,
        max_body_bytes: int,
        reuse: bool = False,
    ) -> http.Response:
        if not reuse:
            raise http.ConnectError("try_action sends only reads.")
        outgoing = HttpRequest(method, path, dict(headers), body)
        self._console.defer_call(partial(self.print_request, outgoing))
        started_at = get_monotonic_time()
        response = self.last_response = super().send_request(
            method,
            path,
            headers=headers,
            body=body,
            deadline=deadline,
            max_body_bytes=max_body_bytes,
            reuse=reuse,
        )
        seconds = get_monotonic_time() - started_at
        self._console.defer_call(partial(self._print_response, response, seconds))
        return response

    def print_request(self, outgoing: HttpRequest) -> None:
        """Print `outgoing` with this connection's URL and headers. It fetches no token."""
        spec = self.spec
        # An OAuth token, or a credential that a class has computed.
        for secret in secrets.find_header_secrets(
            "authorization", outgoing.headers.get("authorization", "")
        ):
            self._console.masker.add(secret)
        headers = DEFAULT_HEADERS | {
            name.lower(): self._mask_header(name, value) for name, value in spec.headers.items()
        }
        headers |= outgoing.headers
        if spec.oauth2:
            headers["authorization"] = f"Bearer {MASK}"
        if spec.aws_sigv4:
            headers["authorization"] = f"AWS4-HMAC-SHA256 {MASK}"
        first_line = f"{outgoing.method} {spec.url}{outgoing.target}"
        body = (outgoing.body or b"").decode(errors="backslashreplace")
        self._console.print_message(">", first_line, headers, body)

    def _mask_header(self, name: str, value: str) -> str:
        """Hide a credential that is too short for the masker to search for."""
        is_masked_later = self._console.masker.mask(value) != value
        return value if is_masked_later or secrets.PUBLIC_HEADER.fullmatch(name) else MASK

    def _print_response(self, response: http.Response, seconds: float) -> None:
        headers = dict(response.headers)
        if "set-cookie" in headers:
            headers["set-cookie"] = MASK
        body = decode_for_display(response)
        for signature in _AWS_SIGNATURE.findall(f"{body} {headers}")[:10]:
            self._console.masker.add(signature)
        first_line = f"{response.status} ({seconds * 1000:.0f} ms)"
        self._console.print_message("<", first_line, headers, body)


def decode_for_display(response: http.Response) -> str:
    """Return the body as the rules read it, or else with its invalid bytes escaped."""
    try:
        return responses.decode_body(response)
    except ValueError:
        return response.body.decode(errors="backslashreplace")
