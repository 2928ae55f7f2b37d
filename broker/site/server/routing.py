"""The WSGI router: pages go through Django's handler, and API requests directly to their view.

API requests have no session, cookie or CSRF token, and the handler's middleware and signals would
cost as much as the rest of the request.
"""

import re
import time
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import Resolver404, ResolverMatch, get_resolver

from broker.api.exception_handler import build_error_response
from broker.api.responses import ProblemResponse
from broker.core.admission_control import get_ticket
from broker.core.db import replication
from broker.core.problems import Problem

API_URLCONF = "broker.site.api_urls"
PAGE_PREFIXES = ("/admin/", "/static/", "/docs/")
PAGE_PATHS = frozenset({"/", "/admin", "/docs", "/favicon.ico"})
# Load balancers probe a machine by its address, not by the public name.
PROBE_PATHS = frozenset({"/healthz", "/readyz"})
# Prometheus scrapes each machine by its own name too. These views never use the Host header.
ANY_HOST_PATHS = PROBE_PATHS | {"/metrics"}

Handler = Callable[[HttpRequest], HttpResponseBase]


class Router:
    """The WSGI application."""

    def __init__(self, page_application: WSGIApplication) -> None:
        self._page_application = page_application
        self._last_accepted_host: object = None
        # Paths without an id, such as that of a submission, stay in this cache under any load.
        self._resolve_path = lru_cache(maxsize=256)(_resolve_api_path)
        self._headers = [("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff")]
        if settings.SECURE_HSTS_SECONDS:
            hsts = f"max-age={settings.SECURE_HSTS_SECONDS}; includeSubDomains; preload"
            self._headers.append(("Strict-Transport-Security", hsts))

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path in PAGE_PATHS or path.startswith(PAGE_PREFIXES):
            return self._page_application(environ, start_response)
        try:
            response = self._handle_api_request(environ)
        except Exception as error:
            response = build_error_response(error)
        if isinstance(response, ProblemResponse):
            environ["broker.problem"] = response.code
        status = f"{response.status_code} {response.reason_phrase}"
        content = response.content
        length = [("Content-Length", str(len(content)))] if content else []
        start_response(status, [*response.items(), *self._headers, *length])
        return [content]

    def _check_host(self, request: HttpRequest) -> None:
        """Raise `DisallowedHost`. The check is 5% of a submission, so the last pass is cached."""
        key = request.META.get("HTTP_HOST"), *settings.ALLOWED_HOSTS
        if not key[0] or key != self._last_accepted_host:
            request.get_host()
            self._last_accepted_host = key

    def _handle_api_request(self, environ: WSGIEnvironment) -> HttpResponse:
        try:
            request = WSGIRequest(environ)
        except ValueError, LookupError:
            raise Problem("unsupported-media-type") from None
        path = request.path_info
        if path not in ANY_HOST_PATHS:
            self._check_host(request)
        match = request.resolver_match = self._resolve_path(path)
        # An API path that matched holds nothing but ids, so it is safe to log.
        environ["broker.route"] = get_route_template(match.route)
        environ["broker.path"] = path
        started_at = time.monotonic()
        response: HttpResponse = match.func(request, **match.kwargs)
        if "broker.caller" in environ and replication.may_report_stored_state(response.status_code):
            # After a wait, a 201 can report what others have committed since its own write.
            ends_with_commit = (
                response.status_code == HTTPStatus.CREATED and not get_ticket().waited_seconds
            )
            replication.wait_for_standby(since=started_at, has_committed=ends_with_commit)
        return response


def _resolve_api_path(path: str) -> ResolverMatch:
    """Match `path`, or raise `Resolver404`. The root resolver would build each match twice."""
    relative_path = path.removeprefix("/")
    for pattern in get_resolver(API_URLCONF).url_patterns:
        try:
            if match := pattern.resolve(relative_path):
                return match
        except Resolver404:  # An `include` raises it.
            continue
    raise Resolver404


def route_label_middleware(get_response: Handler) -> Handler:
    """Django middleware that records a page's route for the metrics and the request log."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        match = request.resolver_match
        request.META["broker.route"] = get_route_template(match.route) if match else "static"
        return response

    return middleware


@cache
def get_route_template(route: str) -> str:
    """Return `route` as metrics, logs and the OpenAPI document show it: `/effects/{id}`."""
    return "/" + re.sub(r"<id:\w+>", "{id}", route)
