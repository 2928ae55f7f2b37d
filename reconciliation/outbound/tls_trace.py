"""Detects a TLS 1.3 handshake that the server rejected after the client had completed its part.

In TLS 1.3 the client sends its certificate last, and may write its request before the server has
checked it. The server's alert is not enough to prove that the request was not processed: a server
may also read a request, then ask for a certificate (RFC 8446, section 4.6.2) and send that alert.
"""

import re

import pycurl

# RFC 8446, section 6.2. Generic alerts, such as handshake_failure, are deliberately absent.
CERTIFICATE_ALERTS = {
    42: "bad_certificate",
    43: "unsupported_certificate",
    44: "certificate_revoked",
    45: "certificate_expired",
    46: "certificate_unknown",
    48: "unknown_ca",
    116: "certificate_required",
}
_CERTIFICATE_REQUEST = (b"handshake", 13)
_FATAL_ALERT_LEVEL = 2
_RECORD_HEADER_BYTES = 5
# libcurl's line for a received message. The number is its type, or an alert's level and code.
_RECEIVED_MESSAGE = re.compile(rb"TLSv1\.3 \(IN\), TLS ([\w ]+), .*\((\d+)\):")


class TlsTrace:
    """Follows libcurl's debug events for one request. Unrecognized events prove nothing."""

    def __init__(self) -> None:
        self._is_request_started = False
        self._is_certificate_requested = False
        self._has_received_message = False
        self._has_sent_headers = False
        self._outgoing_record_count = 0
        # The alert, if it was the server's first message after a handshake with a certificate
        # request. A server accepts no application data until it has accepted that certificate.
        self.certificate_alert: str | None = None

    @property
    def is_writing_first_record(self) -> bool:
        """Whether the request's first TLS record is the only one begun, and is not yet written.

        libcurl reports nothing as sent if a write fails after its first record, so this counts the
        record headers that OpenSSL builds.
        """
        return self._outgoing_record_count == 1 and not self._has_sent_headers

    def mark_request_started(self) -> None:
        self._is_request_started = True

    def record_event(self, info_type: int, data: bytes) -> None:
        """libcurl's `DEBUGFUNCTION`. It stores no `data`, which includes credentials."""
        if info_type == pycurl.INFOTYPE_TEXT:
            if match := _RECEIVED_MESSAGE.match(data):
                self._record_message(match[1], int(match[2]))
        elif self._is_request_started:
            if info_type == pycurl.INFOTYPE_SSL_DATA_OUT and len(data) == _RECORD_HEADER_BYTES:
                self._outgoing_record_count += 1
            self._has_sent_headers |= info_type == pycurl.INFOTYPE_HEADER_OUT
            self._has_received_message |= info_type == pycurl.INFOTYPE_HEADER_IN

    def _record_message(self, content_type: bytes, number: int) -> None:
        if not self._is_request_started:
            self._is_certificate_requested |= (content_type, number) == _CERTIFICATE_REQUEST
        elif not self._has_received_message:
            self._has_received_message = True
            level, code = divmod(number, 256)
            is_fatal_alert = content_type == b"alert" and level == _FATAL_ALERT_LEVEL
            if is_fatal_alert and self._is_certificate_requested:
                self.certificate_alert = CERTIFICATE_ALERTS.get(code)
