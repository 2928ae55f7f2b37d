"""The rate limit: `BROKER_RATE_LIMIT` requests per second for each client, in each process."""

import threading
import time
from typing import Any

from django.conf import settings
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

# For each client id: its token count, and the monotonic time at which that was computed.
_buckets: dict[str, tuple[float, float]] = {}
_lock = threading.Lock()


class ClientRateThrottle(BaseThrottle):
    """A token bucket that holds one second's requests. A rejected request takes no token."""

    def allow_request(self, request: Request, view: Any) -> bool:
        if not (rate := settings.BROKER_RATE_LIMIT):
            return True
        client_id, capacity = view.caller.client_id, max(rate, 1)
        with _lock:
            now = time.monotonic()
            tokens, updated_at = _buckets.get(client_id, (capacity, now))
            tokens = min(tokens + (now - updated_at) * rate, capacity)
            if tokens >= 1:
                _buckets[client_id] = tokens - 1, now
        self._wait_seconds: float = (1 - tokens) / rate
        return self._wait_seconds <= 0

    def wait(self) -> float:
        return self._wait_seconds
