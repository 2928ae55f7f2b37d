"""Group commit: concurrent requests share one transaction, and so one WAL flush."""

import logging
import os
import queue
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import connection

from broker.core.db.errors import is_database_outage
from broker.core.problems import Problem

logger = logging.getLogger(__name__)

MAX_GROUP_ITEMS = 1000
LOCK_TIMEOUT_SECONDS = 5
RESULT_TIMEOUT_SECONDS = 30
# For this long after two calls have overlapped, more are likely to follow.
CONTENTION_WINDOW_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 0.05
_LINGER_SECONDS = 0.0003
# With this many items, a transaction's fixed cost is small, and waiting for more gains nothing.
_MAX_LINGER_ITEMS = 100
MAX_YIELD_SECONDS = 0.02
# If the other threads used less CPU time than this during a yield, none of them has work.
_MIN_BUSY_SECONDS = 0.0001

type Write[Request, Result] = Callable[[list[Request]], Sequence[Result | None]]
type _Group[Request, Result] = list[_Waiter[Request, Result]]


class _Waiter[Request, Result]:
    _result: Result | Exception

    def __init__(self, request: Request) -> None:
        self.request, self.submitted_at = request, time.monotonic()
        self._done = threading.Lock()
        self._done.acquire()

    def set_result(self, result: Result | Exception) -> None:
        self._result = result
        self._done.release()

    def wait_for_result(self) -> Result:
        if not self._done.acquire(timeout=RESULT_TIMEOUT_SECONDS):
            raise Problem("unavailable")
        if isinstance(result := self._result, Exception):
            raise result
        return result


class GroupCommitter[Request, Result]:
    """Passes the queued requests to one call of `write`, in a thread of its own.

    `write` commits, and returns a result for each request, or None to have it retried. It must not
    wait long for a lock, which would delay every caller. `write_inline` may: it replaces `write`
    when a request is written in the calling thread.

    While a group has fewer requests than were in flight at the previous commit, the thread waits up
    to `linger_seconds` for each further one. Below a request's own CPU time, that rarely succeeds.

    With `yields_cpu`, it first lets the process's other threads run until none has work. That suits
    requests which reach the queue far apart, because each also calls another system.
    """

    def __init__(
        self,
        write: Write[Request, Result],
        *,
        write_inline: Write[Request, Result] | None = None,
        count_items: Callable[[Request], int] = lambda _request: 1,
        linger_seconds: float = _LINGER_SECONDS,
        yields_cpu: bool = False,
    ) -> None:
        self._write, self._write_inline = write, write_inline or write
        self._count_items, self._linger_seconds = count_items, linger_seconds
        self._yields_cpu = yields_cpu
        self._reset_state()
        os.register_at_fork(after_in_child=self._reset_state)

    def _reset_state(self) -> None:
        self._queue = queue.SimpleQueue[_Waiter[Request, Result]]()
        self._callers: set[_Waiter[Request, Result]] = set()
        self._overlapped_at = 0.0
        self._started = threading.Lock()

    def submit(self, request: Request, *, is_large: bool = False) -> Result:
        """Commit `request`, and return its result or raise its error.

        The calling thread writes it if no other call overlapped in `CONTENTION_WINDOW_SECONDS`,
        which saves two thread switches; if it `is_large`, so that it delays no other commit; or if
        the caller is in a transaction, to which the write must belong.
        """
        waiter: _Waiter[Request, Result] = _Waiter(request)
        self._callers.add(waiter)
        try:
            if len(self._callers) > 1:
                self._overlapped_at = waiter.submitted_at
            is_contended = waiter.submitted_at - self._overlapped_at < CONTENTION_WINDOW_SECONDS
            if is_large or connection.in_atomic_block:
                while _commit_group(self._write_inline, [waiter]):
                    pass
            elif is_contended or _commit_group(self._write_inline, [waiter]):
                self._enqueue(waiter)
            return waiter.wait_for_result()
        finally:
            self._callers.remove(waiter)

    def _enqueue(self, waiter: _Waiter[Request, Result]) -> None:
        if self._started.acquire(blocking=False):
            try:
                threading.Thread(target=self._run, name="committer", daemon=True).start()
            except RuntimeError:
                self._started.release()
                raise
        self._queue.put(waiter)

    def _run(self) -> None:
        retries: _Group[Request, Result] = []
        expected_size = 0
        while True:
            group = self._collect_group(retries, expected_size)
            retries = _commit_group(self._write, group) if group else []
            expected_size = len(group) + self._queue.qsize()
            del group  # Otherwise its requests would stay in memory until the next ones arrive.

    def _collect_group(
        self, retries: _Group[Request, Result], expected_size: int
    ) -> _Group[Request, Result]:
        """`retries` go first, so that the requests for one row keep their order."""
        group, item_count = list(retries), 0
        timeout = _compute_backoff(retries[-1].submitted_at) if retries else None
        with suppress(queue.Empty):
            while item_count < MAX_GROUP_ITEMS:
                group.append(self._queue.get(timeout=timeout))
                if self._yields_cpu and len(group) == 1:
                    _yield_until_idle()
                item_count += self._count_items(group[-1].request)
                expects_more = len(group) < expected_size and item_count < _MAX_LINGER_ITEMS
                timeout = self._linger_seconds if expects_more else 0
        expired_before = time.monotonic() - LOCK_TIMEOUT_SECONDS
        for waiter in group:
            if waiter.submitted_at < expired_before:
                waiter.set_result(Problem("unavailable"))
        return [waiter for waiter in group if waiter.submitted_at >= expired_before]


def _yield_until_idle() -> None:
    """Yield the CPU and the GIL while other threads use them, until `MAX_YIELD_SECONDS` pass.

    It always yields once, and the scheduler decides how long each yield takes.
    """
    deadline = time.monotonic() + MAX_YIELD_SECONDS
    while time.monotonic() < deadline:
        cpu_seconds_before = _get_other_threads_cpu_seconds()
        os.sched_yield()
        if _get_other_threads_cpu_seconds() - cpu_seconds_before < _MIN_BUSY_SECONDS:
            return


def _get_other_threads_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()


def _commit_group[Request, Result](
    write: Write[Request, Result], group: _Group[Request, Result]
) -> _Group[Request, Result]:
    """Write `group`, set its waiters' results, and return the waiters that must be retried."""
    results: Sequence[Result | Exception | None]
    try:
        results = write([waiter.request for waiter in group])
    except Exception as error:
        if len(group) == 1:
            results = [error]
        elif is_database_outage(error):
            logger.warning("The database is unavailable: %s", error)
            results = [Problem("unavailable") for _ in group]
        else:  # One request's error must not fail those that only shared its transaction.
            return [retry for waiter in group for retry in _commit_group(write, [waiter])]
    for waiter, result in zip(group, results, strict=True):
        if result is not None:
            waiter.set_result(result)
    return [waiter for waiter, result in zip(group, results, strict=True) if result is None]


def _compute_backoff(submitted_at: float) -> float:
    """Return a delay that grows from `submitted_at`, with jitter against mutual blocking."""
    elapsed_seconds = time.monotonic() - submitted_at
    return min(elapsed_seconds / 4, _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1.5)
