"""The polling job that fills the search index."""

import time

from broker.core.jobs import register_polling_job
from broker.search.rules import compute_pause_seconds
from broker.search.selectors import get_last_event_position
from broker.search.services import index_next_batch

POLL_SECONDS = 0.1
IDLE_SECONDS = 1
MAX_PAUSE_SECONDS = 20


class IndexJob:
    """Paces the indexer by the feed's rate, so that it takes little from a burst of writes."""

    def __init__(self) -> None:
        self._next_run_at = 0.0
        self._last_sample: tuple[float, int] | None = None
        """The monotonic time at which the previous batch ended, and the feed's position then."""

    def update_search_index(self) -> None:
        if (started_at := time.monotonic()) < self._next_run_at:
            return
        has_more = index_next_batch()
        position, now = get_last_event_position(), time.monotonic()
        sampled_at, sampled_position = self._last_sample or (started_at, position)
        pause = compute_pause_seconds(
            now - started_at, (position - sampled_position) / (now - sampled_at)
        )
        self._next_run_at = now + min(
            max(pause, 0 if has_more else IDLE_SECONDS), MAX_PAUSE_SECONDS
        )
        self._last_sample = now, position


register_polling_job(
    seconds=POLL_SECONDS, impact="A search by part of an identifier may miss new records."
)(IndexJob().update_search_index)
