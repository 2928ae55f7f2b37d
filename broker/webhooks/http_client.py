"""The HTTP client for one endpoint: validated keep-alive connections, a deadline, no redirects."""

import asyncio
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple

import httpcore

from broker.webhooks import url_validation
from broker.webhooks.resolver import submit_lookup

TIMEOUT_SECONDS = 15.0
CONNECT_TIMEOUT_SECONDS = 5.0
KEEP_ALIVE_SECONDS = 1.5
MAX_RESPONSE_BYTES = 64 * 1024

_HEADERS = {"content-type": "application/cloudevents+json", "user-agent": "outcome-broker"}


class DeliveryResult(NamedTuple):
    failure: str | None
    status: int | None = None
    retry_after: float = 0

    @property
    def is_gone(self) -> bool:
        return self.status == 410


@cache
def get_tls_context() -> ssl.SSLContext:
    return httpcore.default_ssl_context()


class _ValidatingBackend(httpcore.AsyncNetworkBackend):
    """Validates the address of each new connection. TLS still verifies the host name."""

    def __init__(self, target: url_validation.Target, organization_id: str) -> None:
        self._target, self._organization_id = target, organization_id

    async def connect_tcp(
        self, host: str, port: int, *args: Any, **kwargs: Any
    ) -> httpcore.AsyncNetworkStream:
        network = httpcore.AnyIOBackend()
        lookup = submit_lookup(self._organization_id, self._target)
        for address in await asyncio.wrap_future(lookup):
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return await network.connect_tcp(address, port, timeout=CONNECT_TIMEOUT_SECONDS)
        raise url_validation.UnsafeUrlError("No connection could be made.")


class WebhookClient:
    def __init__(self, url: str, organization_id: str) -> None:
        self._target = target = url_validation.parse_url(url)
        self._network = _ValidatingBackend(target, organization_id)
        self._url = httpcore.URL(
            scheme=target.scheme, host=target.host, port=target.port, target=target.path
        )
        self._idle: list[httpcore.AsyncHTTPConnection] = []

    async def post(self, body: bytes, headers: dict[str, str]) -> DeliveryResult:
        """Send one event. A network or protocol error is returned as the result's `failure`."""
        connection = await self._acquire_connection()
        fields = [("host", self._target.authority), *_HEADERS.items(), *headers.items()]
        result = None
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS) as deadline,
                connection.stream("POST", self._url, headers=[*fields], content=body) as response,
            ):
                result = _classify_response(response)
                # The status decides the result. The body is drained only to reuse the connection.
                deadline.reschedule(asyncio.get_running_loop().time() + 1)
                await _discard_body(response)
        except Exception as error:  # Every error must count as a failure, so that it backs off.
            await connection.aclose()
            return result or DeliveryResult(_describe_error(error))
        self._idle.append(connection)
        return result

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def _acquire_connection(self) -> httpcore.AsyncHTTPConnection:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_available() and not connection.has_expired():
                return connection
            await connection.aclose()
        return httpcore.AsyncHTTPConnection(
            self._url.origin,
            ssl_context=get_tls_context(),
            keepalive_expiry=KEEP_ALIVE_SECONDS,
            network_backend=self._network,
        )


def _classify_response(response: httpcore.Response) -> DeliveryResult:
    status = response.status
    if 200 <= status < 300:
        return DeliveryResult(None, status)
    if 300 <= status < 400:
        return DeliveryResult(
            f"The endpoint answered {status}. Redirects are not followed.", status
        )
    headers = {name.lower(): value.decode("latin-1") for name, value in response.headers}
    retry_after = _parse_retry_after(headers.get(b"retry-after", ""), headers.get(b"date", ""))
    return DeliveryResult(f"The endpoint answered {status}.", status, retry_after)


def _parse_retry_after(retry_after: str, date: str) -> float:
    """Return the delay in seconds that a Retry-After header asks for, or 0 if it is invalid.

    An HTTP date counts from the response's `date` header, so a skewed receiver clock cancels out.
    """
    if retry_after.isascii() and retry_after.isdigit():
        return float(retry_after)
    if not (retry_at := _parse_http_date(retry_after)):
        return 0
    return max((retry_at - (_parse_http_date(date) or datetime.now(UTC))).total_seconds(), 0)


def _parse_http_date(text: str) -> datetime | None:
    try:
        parsed = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


async def _discard_body(response: httpcore.Response) -> None:
    size = 0
    async for chunk in response.aiter_stream():
        if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
            raise httpcore.ReadError


def _describe_error(error: Exception) -> str:
    """Return our own message for `error`: a library's may quote the receiver's bytes."""
    match error:
        case url_validation.UnsafeUrlError():
            return str(error)
        case TimeoutError():
            return f"No answer came within {TIMEOUT_SECONDS:g} seconds."
        case httpcore.ConnectError():
            return "The TLS handshake failed. Check the certificate, its chain and its name."
        case _:
            return "The connection broke, or the answer was not HTTP."
