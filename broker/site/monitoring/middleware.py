"""The outermost WSGI middleware. It records every request, including one that is shed."""

import random
import re
import time
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings

from broker.core import log_formatting
from broker.site.monitoring import request_log, request_metrics
from broker.site.server.routing import PROBE_PATHS

_REQUEST_ID = re.compile(r"[\w.=-]{8,128}", re.ASCII)
# The client controls the method and path, so neither becomes a label or log field unvalidated.
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})


class MonitoringMiddleware:
    """Assigns each request an id, and records its metrics and its log entry.

    Inner layers pass the route, path, problem code and caller in `environ`, under `broker.` keys.
    """

    def __init__(self, application: WSGIApplication) -> None:
        self._application = application
        self._is_log_enabled = bool(settings.BROKER_LOG_REQUESTS)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        started_at = time.perf_counter()
        request_id = environ.get("HTTP_X_REQUEST_ID")
        if not (request_id and _REQUEST_ID.fullmatch(request_id)):
            request_id = f"{random.getrandbits(128):032x}"
        status = "500"

        def start_with_id(status_line: str, headers: list[tuple[str, str]], *args: Any) -> Any:
            nonlocal status
            status = status_line[:3]
            headers.append(("X-Request-Id", request_id))
            return start_response(status_line, headers, *args)

        token = log_formatting.request_id.set(request_id)
        try:
            return self._application(environ, start_with_id)
        finally:
            log_formatting.request_id.reset(token)
            self._record_request(environ, request_id, status, time.perf_counter() - started_at)

    def _record_request(
        self, environ: WSGIEnvironment, request_id: str, status: str, seconds: float
    ) -> None:
        method = environ["REQUEST_METHOD"] if environ["REQUEST_METHOD"] in _METHODS else "other"
        route = environ.get("broker.route", "unmatched")
        # A wait that the client asked for is not latency.
        busy_seconds = seconds - environ.get("broker.waited_seconds", 0)
        request_metrics.record_request(method, route, status, busy_seconds)
        if not self._is_log_enabled or (route in PROBE_PATHS and status == "200"):
            return
        caller = environ.get("broker.caller")
        request_log.enqueue_entry(
            {
                "requestId": request_id,
                "method": method,
                "route": route,
                "path": environ.get("broker.path"),
                "status": int(status),
                "problem": environ.get("broker.problem"),
                "milliseconds": int(seconds * 100_000) / 100,
                "organizationId": caller and caller.organization_id,
                "clientId": caller and caller.client_id,
            }
        )
