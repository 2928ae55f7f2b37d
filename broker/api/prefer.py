"""The `wait` preference of the `Prefer` header (RFC 7240)."""

import re
import time
from functools import partial

from django.http import HttpResponse
from rest_framework.request import Request

from broker.api import authentication
from broker.core.admission_control import get_ticket
from broker.core.feed_watcher import MAX_WAIT_SECONDS

# One element of the list. A comma inside a quoted string does not end it.
_PREFERENCE = re.compile(r'(?:[^,"]++|"(?:[^"\\]++|\\.)*+"?)++')
_WAIT_NAME = re.compile(r"[ \t]*wait[ \t]*(?=[=;]|\Z)", re.IGNORECASE | re.ASCII)
_WAIT_VALUE = re.compile(r'=[ \t]*("?)([0-9]+)\1[ \t]*(?:;|\Z)')


def parse_wait_seconds(header: str) -> int | None:
    """Return the `wait` in the `Prefer` value `header`, capped at `MAX_WAIT_SECONDS`, or None.

    As the RFC requires, only the first `wait` counts, and one that cannot be used is no error.
    """
    for preference in _PREFERENCE.findall(header):
        if name := _WAIT_NAME.match(preference):
            value = _WAIT_VALUE.match(preference, name.end())
            # Ten significant digits exceed the cap, and `int` rejects thousands.
            return value and min(int(value[2].lstrip("0")[:10] or 0), MAX_WAIT_SECONDS)
    return None


class WaitPreference:
    """A request's `Prefer: wait`. Create it first: the seconds include the request's own work."""

    def __init__(self, request: Request) -> None:
        environ = request._request.META
        self._seconds = parse_wait_seconds(environ.get("HTTP_PREFER", ""))
        self._deadline = time.monotonic() + (self._seconds or 0)
        self.reauthenticate = partial(authentication.reauthenticate, environ)

    @property
    def remaining_seconds(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def add_headers(self, response: HttpResponse) -> HttpResponse:
        """Tell the client whether the wait was applied, and return `response`."""
        if get_ticket().is_wait_refused:
            response["Retry-After"] = 1
        elif self._seconds is not None:
            response["Preference-Applied"] = f"wait={self._seconds}"
        return response
