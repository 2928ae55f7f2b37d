"""The default schedule for rereading an `UNKNOWN` effect, if its action has no `recheck` list."""

from typing import NamedTuple

from reconciliation.rules.evidence import MAX_BACKOFF

# In seconds.
FIRST_DELAY = 2
# Even a system whose `final_after` is 0 gets this long to leave a state such as "pending".
MIN_DURATION = 10
FINALITY_MARGIN = 1


class Progress(NamedTuple):
    """The result of the last read.

    `is_final_read` is true if it was complete, and showed a state from after the finality delay.
    """

    seconds_to_finality: float = 0
    is_final_read: bool = False


def compute_next_offset(elapsed: float, progress: Progress) -> float | None:
    """Return the time of the next read, or None to stop.

    It and `elapsed` are seconds since the original result. The delay doubles up to an hour, and one
    read comes just after the finality delay.
    """
    if progress.is_final_read and elapsed >= MIN_DURATION:
        return None
    delay = min(max(elapsed, FIRST_DELAY), MAX_BACKOFF.total_seconds())
    if progress.seconds_to_finality > 0:
        delay = min(delay, progress.seconds_to_finality + FINALITY_MARGIN)
    return elapsed + delay
