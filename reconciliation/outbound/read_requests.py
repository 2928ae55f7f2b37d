"""Sends one HTTP request of a read."""

from reconciliation.outbound.connections import Connection
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.http import Response
from reconciliation.specs.requests import HttpRequest

MAX_RESPONSE_BYTES = 4 * 1024 * 1024


def send_read(connection: Connection, outgoing: HttpRequest, deadline: Deadline) -> Response:
    """Send `outgoing` within the rate limit of `connection`, with its credentials."""
    connection.rate_limiter.acquire(deadline)
    auth_headers = connection.fetch_auth_headers(deadline)
    return connection.send_request(
        outgoing.method,
        outgoing.target,
        headers=outgoing.headers | auth_headers | {"cache-control": "no-cache"},
        body=outgoing.body,
        deadline=deadline,
        max_body_bytes=MAX_RESPONSE_BYTES,
        reuse=True,
    )
