"""The outbound HTTP client, on libcurl: one request under one deadline, with no redirect."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pycurl

from broker.core.compression import decompress_gzip
from reconciliation.outbound import curl_options
from reconciliation.outbound.certificates import get_default_ca_file
from reconciliation.outbound.curl_options import CurlOptions
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.handle_pool import HandlePool
from reconciliation.outbound.tls_trace import TlsTrace
from reconciliation.specs.schema import AwsSigV4Spec, ConnectionSpec

# If libcurl reports a timeout this much after the deadline, this process was not running.
STALL_SECONDS = 1
# A larger body may take several writes.
_MAX_SMALL_BODY_BYTES = 8 * 1024
_FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding"})


class ConnectError(Exception):
    """The request failed, and the other system cannot have read any byte of it."""


class DeadlineExceededError(ConnectError):
    """The deadline expired because of a delay in this process, not in the other system."""


class RequestInterruptedError(Exception):
    """The request failed after the other system may have received some or all of it."""


@dataclass(frozen=True, slots=True)
class Response:
    """`headers` has lower-case names, and a repeated header's values joined by commas.

    `is_delimited` is false if only the end of a plain connection ended the body, as it would if the
    body had been cut short.
    """

    status: int
    body: bytes
    truncated: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    is_delimited: bool = True


class Client:
    """Sends requests with the proxy and the certificates of `spec`. It is thread-safe."""

    def __init__(self, spec: ConnectionSpec) -> None:
        self._options = curl_options.build_connection_options(spec)
        self._keep_alive_handles = HandlePool()
        # These never hold an open connection. They are pooled for their parsed CA file.
        self._new_connection_handles = HandlePool()

    def send_request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str],
        body: bytes | None = None,
        deadline: Deadline,
        max_body_bytes: int,
        reuse: bool = False,
        aws_sigv4: AwsSigV4Spec | None = None,
    ) -> Response:
        """Send the request, and return the response with at most `max_body_bytes` of its body.

        By default it is sent at most once, on a new connection that is then closed. `reuse` is
        only for reads: it uses an idle connection, and resends if that one turns out to be dead.
        Raises `ConnectError` or `RequestInterruptedError`.
        """
        transfer = _Transfer(deadline, max_body_bytes, may_resend=reuse)
        headers = {name.lower(): value for name, value in headers.items()}
        if reuse:
            pool, options = self._keep_alive_handles, curl_options.REUSED_CONNECTION_OPTIONS
        else:
            pool, options = self._new_connection_handles, curl_options.NEW_CONNECTION_OPTIONS
            headers["connection"] = "close"
        try:
            options = self._options | options
            options |= curl_options.build_request_options(method, url, headers, body, aws_sigv4)
            if url.startswith("https:"):
                options[pycurl.CAINFO] = options.get(pycurl.CAINFO) or get_default_ca_file()
                if not reuse:
                    options |= transfer.build_trace_options()
            if body and len(body) > _MAX_SMALL_BODY_BYTES:
                # libcurl's own timeout does not count the time for which the machine is suspended.
                options[pycurl.XFERINFOFUNCTION] = lambda *_sizes: int(deadline.is_expired)
                options[pycurl.NOPROGRESS] = False
            handle = pool.acquire_handle()
            try:
                response = transfer.perform(handle, options)
            finally:
                pool.release_handle(handle)
            if url.startswith("http:") and _FRAMING_HEADERS.isdisjoint(response.headers):
                response = replace(response, is_delimited=response.status in (204, 304))
            return _decompress_body(response, max_body_bytes)
        except Exception as error:
            raise transfer.classify_error(error) from error


def format_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class _Transfer:
    """The state of one request, which libcurl's callbacks update."""

    def __init__(self, deadline: Deadline, max_body_bytes: int, *, may_resend: bool) -> None:
        self._deadline = deadline
        self._stall_deadline: Deadline | None = None
        self._max_body_bytes = max_body_bytes
        self._may_resend = may_resend
        self._is_request_started = False
        self._is_stalled = False
        self._tls_trace = TlsTrace()
        self._header_lines: list[bytes] = []
        self._has_final_headers = False
        self._body = bytearray()

    def build_trace_options(self) -> CurlOptions:
        """Return the options that let `classify_error` recognize a rejected TLS 1.3 handshake."""
        return {pycurl.DEBUGFUNCTION: self._tls_trace.record_event, pycurl.VERBOSE: True}

    def perform(self, handle: pycurl.Curl, options: CurlOptions) -> Response:
        """Run the request on `handle`. Pass any exception to `classify_error`."""
        for option, value in options.items():
            handle.setopt(option, value)
        handle.setopt(pycurl.PREREQFUNCTION, self._start_request)
        handle.setopt(pycurl.HEADERFUNCTION, self._receive_header_line)
        handle.setopt(pycurl.WRITEFUNCTION, self._receive_body_chunk)
        seconds = self._deadline.get_remaining_seconds()
        self._stall_deadline = Deadline(seconds + STALL_SECONDS)
        for option in (pycurl.TIMEOUT_MS, pycurl.CONNECTTIMEOUT_MS):
            handle.setopt(option, math.ceil(seconds * 1000))
        handle.perform()
        # libcurl reports success for a connection that closes in the middle of the headers.
        if not self._has_final_headers:
            raise ConnectionError("the response ended before the end of its headers")
        return Response(
            handle.getinfo(pycurl.RESPONSE_CODE),
            bytes(self._body[: self._max_body_bytes]),
            len(self._body) > self._max_body_bytes,
            _parse_headers(self._header_lines[1:]),
        )

    def classify_error(self, error: Exception) -> ConnectError | RequestInterruptedError:
        """Return the exception that says what `error` proves about the request."""
        code, message = None, format_exception(error)
        if isinstance(error, pycurl.error) and len(error.args) == 2:
            code, message = error.args[0], f"{error.args[1]} (libcurl error {error.args[0]})"
        if not self._is_request_started:
            is_late = self._stall_deadline and self._stall_deadline.is_expired
            if self._is_stalled or is_late or isinstance(error, TimeoutError):
                return DeadlineExceededError("timed out before the request was written")
            return ConnectError(message)
        if alert := self._tls_trace.certificate_alert:
            return ConnectError(f"The server ended the TLS handshake with {alert}: {message}")
        # A rejection's reset can arrive before the first write, and its alert is then never read.
        # The server cannot decrypt any part of a record whose write failed.
        if code == pycurl.E_SEND_ERROR and self._tls_trace.is_writing_first_record:
            return ConnectError(f"The server disconnected after the TLS handshake: {message}")
        return RequestInterruptedError(message)

    def _start_request(self, *_addresses: object) -> int:
        """Called when the connection, tunnel and handshake are ready, before each request.

        It refuses a second request, whatever made libcurl decide to send one.
        """
        self._is_stalled = self._deadline.is_expired
        if self._is_stalled or (self._is_request_started and not self._may_resend):
            return pycurl.PREREQFUNC_ABORT
        self._is_request_started = True
        # Before a resend, these may hold a proxy's response to the new connection's CONNECT.
        self._header_lines.clear()
        self._has_final_headers = False
        self._tls_trace.mark_request_started()
        return pycurl.PREREQFUNC_OK

    def _receive_header_line(self, line: bytes) -> None:
        """Keep the final response's header lines: not a proxy's, a 1xx response's or trailers."""
        if self._has_final_headers or not self._is_request_started:
            return
        if line not in (b"\r\n", b"\n"):
            self._header_lines.append(line)
        elif self._header_lines[0].split()[1].startswith(b"1"):
            self._header_lines.clear()
        else:
            self._has_final_headers = True

    def _receive_body_chunk(self, chunk: bytes) -> None:
        # Read past the limit to the end: only a complete response is valid.
        if len(self._body) <= self._max_body_bytes:
            self._body += chunk


def _parse_headers(lines: list[bytes]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines:
        name, _, value = line.decode("latin-1").partition(":")
        name, value = name.lower(), value.strip(" \t\r\n")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _decompress_body(response: Response, max_bytes: int) -> Response:
    """Decode a body that is compressed despite `Accept-Encoding`. A corrupt one is truncated."""
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding not in ("gzip", "x-gzip", "deflate") or not response.body:
        return response
    body, is_complete = decompress_gzip(response.body, max_bytes, accept_zlib=True)
    return replace(response, body=body, truncated=not is_complete)
