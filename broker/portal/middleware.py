"""Middleware for /admin/: the viewer's time zone, the replication wait, and the 503 page."""

import time
from collections.abc import Callable
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.loader import render_to_string
from django.utils import timezone

from broker.core.db import replication
from broker.core.db.errors import is_database_outage


class PortalMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        if not request.path_info.startswith("/admin/"):
            return self.get_response(request)
        with timezone.override(_get_viewer_timezone(request)):
            return self._get_replicated_response(request)

    def _get_replicated_response(self, request: HttpRequest) -> HttpResponseBase:
        """Return the response once the synchronous standby has the data it shows, or a 503."""
        started_at = time.monotonic()
        response = self.get_response(request)
        if not replication.may_report_stored_state(response.status_code):
            return response
        try:
            replication.wait_for_standby(since=started_at)
        except DatabaseError as error:
            if not is_database_outage(error):
                raise
            return build_unavailable_response()
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return build_unavailable_response() if is_database_outage(error) else None


def build_unavailable_response(*, is_shed: bool = False) -> HttpResponse:
    """Return the 503 page. `is_shed` means that admission control rejected the request."""
    page = render_to_string("503_shed.html" if is_shed else "503.html")
    return HttpResponse(page, status=503, headers={"Retry-After": "5"})


def _get_viewer_timezone(request: HttpRequest) -> ZoneInfo:
    """Return the time zone in the `zone` cookie, which `portal.js` sets; by default UTC."""
    try:
        return ZoneInfo(request.COOKIES.get("zone", "UTC"))
    except ZoneInfoNotFoundError, ValueError, OSError:
        return ZoneInfo("UTC")
