"""The retry schedule of a failed event, and the backoff of an endpoint that is down."""

import random
from datetime import timedelta

# An event that fails for this long is parked; an endpoint that accepts none is disabled.
RETRY_PERIOD = timedelta(days=3)
SECRET_GRACE_PERIOD = timedelta(days=1)

# After this many consecutive failures an endpoint is down. It is then only probed, so that
# its events wait in the feed, and do not each become a row with a dozen attempts of its own.
DOWN_AFTER_FAILURES = 50

_DELAY_SECONDS = [5, 30, 120, 600, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 12 * 3600]
_MAX_RETRY_AFTER_SECONDS = 3600


def compute_retry_backoff(attempts: int) -> timedelta:
    """Return the delay after `attempts` failures. All but the first have up to 10% of jitter."""
    jitter = 1 if attempts == 1 else random.uniform(1, 1.1)
    return timedelta(seconds=_DELAY_SECONDS[min(attempts, len(_DELAY_SECONDS)) - 1] * jitter)


def compute_endpoint_backoff(
    *, consecutive_failures: int, failing_for: timedelta, retry_after: float
) -> timedelta:
    """Return how long to pause all deliveries: the longer of the probe interval and Retry-After."""
    is_down = consecutive_failures >= DOWN_AFTER_FAILURES
    probe_seconds = min(max(failing_for.total_seconds() / 10, 5), 60) if is_down else 0
    return timedelta(seconds=max(probe_seconds, min(retry_after, _MAX_RETRY_AFTER_SECONDS)))
