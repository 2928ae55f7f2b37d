"""Calls a Python provider, and accepts `NotSent` only if its connection sent nothing."""

import threading
from dataclasses import replace

from reconciliation.outbound import http
from reconciliation.outbound.connections import Connection
from reconciliation.outbound.deadlines import Deadline
from reconciliation.outbound.plugin_calls import Plugin
from reconciliation.outbound.plugin_connections import PluginConnection
from reconciliation.outbound.read_requests import MAX_RESPONSE_BYTES
from reconciliation.plugins import NotSent, Reply, Request, RequestFailed
from reconciliation.rules.enums import Observed
from reconciliation.specs.requests import HttpRequest


class DispatchConnection(PluginConnection):
    """For one call of a provider. Each request has a new socket and the `Idempotency-Key`."""

    METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")

    def __init__(self, connection: Connection, deadline: Deadline, effect_id: str) -> None:
        super().__init__(connection, deadline)
        self._effect_id = effect_id
        self._lock = threading.Lock()
        self._is_closed = False
        # The requests that are in flight, or that may have reached the other system.
        self._sent: list[tuple[str, str, bytes | None]] = []

    def close(self) -> bool:
        """Refuse all later requests, and return whether any may have been sent."""
        with self._lock:
            self._is_closed = True
            return bool(self._sent)

    def _transmit(self, request: HttpRequest) -> http.Response:
        key = request.method, request.target, request.body
        self._register_request(key)
        try:
            credentials = self._connection.fetch_auth_headers(self._deadline)
            return self._connection.send_request(
                request.method,
                request.target,
                headers={**request.headers, **credentials, "idempotency-key": self._effect_id},
                body=request.body,
                deadline=self._deadline,
                max_body_bytes=MAX_RESPONSE_BYTES,
            )
        except http.ConnectError as error:
            with self._lock:
                self._sent.remove(key)
                error_class = RequestFailed if self._sent else NotSent
            raise error_class(str(error)) from error
        except http.RequestInterruptedError as error:
            raise RequestFailed(str(error)) from error

    def _register_request(self, key: tuple[str, str, bytes | None]) -> None:
        with self._lock:
            if self._is_closed:
                raise RequestFailed("The provider's call has ended.")
            if key in self._sent and key[0] not in ("GET", "HEAD"):
                raise RequestFailed("This request may already have been sent, so it is not resent.")
            self._sent.append(key)


def call_provider_plugin(
    plugin: Plugin, connection: Connection | None, request: Request, deadline: Deadline
) -> Reply:
    """Return the class's reply, or raise its exception. `NotSent` becomes a reply."""
    own_connection = (
        DispatchConnection(connection, deadline, request.effect_id) if connection else None
    )
    try:
        reply = _parse_result(plugin.call(request, deadline, own_connection))
    except NotSent as error:
        reply = Reply(Observed.NOT_SENT, str(error))
    finally:
        has_sent = own_connection is not None and own_connection.close()
    if has_sent and reply.observed is Observed.NOT_SENT:
        return replace(reply, observed=Observed.UNCERTAIN)
    return reply


def _parse_result(returned: object) -> Reply:
    response = Reply(returned) if isinstance(returned, Observed) else returned
    if (
        isinstance(response, Reply)
        and isinstance(response.observed, Observed)
        and isinstance(response.content, bytes | str)
    ):
        return Reply(response.observed, response.content)
    return Reply(Observed.UNCERTAIN, f"The class returned {returned!r}.")
