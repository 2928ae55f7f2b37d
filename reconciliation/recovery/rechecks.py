"""The server's schedule of live reconciliations. Like its authorities, it is only in memory."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from broker.core.db.errors import log_failure
from broker.core.problems import Problem
from reconciliation.recovery.live import LiveAuthority, reverify_effect
from reconciliation.rules.rechecks import Progress, compute_next_offset

logger = logging.getLogger(__name__)

MAX_THREADS = 4


class _Recheck(NamedTuple):
    """`offsets` is the action's `recheck`. It counts from `started_at`, on the monotonic clock."""

    authority: LiveAuthority
    started_at: float
    offsets: Sequence[float] | None


class _Schedule:
    """The rechecks of one action, so that a hung verifier delays no other action."""

    def __init__(self) -> None:
        # A heap of the due time, a tie-breaker, and the recheck.
        self._due: list[tuple[float, int, _Recheck]] = []
        self._counter = itertools.count()
        self._changed = threading.Condition()
        self._thread_count = 0

    def add(self, recheck: _Recheck, progress: Progress) -> None:
        """Queue the next read of `recheck`, if one is due after `progress`."""
        offsets = recheck.offsets
        if offsets is None:
            offset = compute_next_offset(time.monotonic() - recheck.started_at, progress)
        else:
            offset = offsets[0] if offsets else None
            recheck = recheck._replace(offsets=offsets[1:])
        if offset is None:
            return
        with self._changed:
            heapq.heappush(self._due, (recheck.started_at + offset, next(self._counter), recheck))
            self._changed.notify_all()
            if self._thread_count < MAX_THREADS:
                self._thread_count += 1
                threading.Thread(target=self._run_worker, name="recheck", daemon=True).start()

    def _run_worker(self) -> None:
        while recheck := self._wait_for_next():
            if progress := _try_reverify(recheck.authority):
                self.add(recheck, progress)

    def _wait_for_next(self) -> _Recheck | None:
        with self._changed:
            while self._due:
                delay = self._due[0][0] - time.monotonic()
                if delay <= 0:
                    return heapq.heappop(self._due)[2]
                self._changed.wait(delay)
            self._thread_count -= 1
            return None


_schedules: dict[str, _Schedule] = {}


def schedule_rechecks(
    action: str, authority: LiveAuthority, offsets: Sequence[float] | None
) -> None:
    """Reconcile at `offsets` seconds from now or, if it is None, with the default backoff."""
    recheck = _Recheck(authority, time.monotonic(), offsets and sorted(set(offsets)))
    _schedules.setdefault(action, _Schedule()).add(recheck, Progress())


def _try_reverify(authority: LiveAuthority) -> Progress | None:
    """Return None if the effect is resolved, or if no later read can succeed."""
    try:
        return reverify_effect(authority)
    except Problem as problem:
        logger.warning("Live reconciliation was refused: %s", problem)
        return Progress() if problem.status >= 500 else None
    except Exception as error:
        log_failure(logger, error, "Live reconciliation failed")
        return Progress()
