"""Deadlines, and a thread pool that enforces them on calls that cannot be interrupted."""

import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

# A call that outlives its deadline keeps its thread. At this many threads, new calls are refused.
MAX_THREADS = 512
# Unlike Linux's monotonic clock, this one advances while the machine is suspended.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def get_monotonic_time() -> float:
    return time.clock_gettime(_CLOCK)


class CallNotStartedError(TimeoutError):
    """The call was not made, and never will be."""


class Deadline:
    """The instant `seconds` after `start`, a monotonic time that defaults to now."""

    def __init__(self, seconds: float, *, start: float | None = None) -> None:
        self.started_at = get_monotonic_time() if start is None else start
        self._end = self.started_at + seconds

    @property
    def is_expired(self) -> bool:
        return get_monotonic_time() >= self._end

    def get_remaining_seconds(self) -> float:
        """Return a positive number of seconds, or raise `TimeoutError` once expired."""
        remaining = self._end - get_monotonic_time()
        if remaining <= 0:
            raise TimeoutError("timed out")
        return remaining

    def run[T](self, function: Callable[[], T]) -> T:
        """Call `function` on another thread, and return its result or raise its exception.

        At the deadline it raises `TimeoutError`, and `function` may still be running. The subclass
        `CallNotStartedError` guarantees that it never runs.
        """
        call = _Call(function, self)
        _threads.start(call.run)
        if not call.done.acquire(timeout=max(self._end - get_monotonic_time(), 0)):
            raise TimeoutError("timed out") if call.abandon() else CallNotStartedError("timed out")
        if call.error is not None:
            raise call.error
        return call.value


class _Call[T]:
    value: T

    def __init__(self, function: Callable[[], T], deadline: Deadline) -> None:
        self._function = function
        self._deadline = deadline
        self._start_lock = threading.Lock()
        self.error: Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def abandon(self) -> bool:
        """Prevent the call from starting, and return whether it has already started."""
        return not self._start_lock.acquire(blocking=False)

    def run(self) -> threading.Lock:
        try:
            if self._deadline.is_expired or not self._start_lock.acquire(blocking=False):
                raise CallNotStartedError("timed out")
            self.value = self._function()
        except Exception as error:
            self.error = error
        except BaseException as error:
            # A plug-in's sys.exit() must not end the caller's thread.
            self.error = RuntimeError(repr(error))
        return self.done


_Work = Callable[[], "threading.Lock"]


class _ThreadPool:
    """Reusable daemon threads. Unlike an executor's, they neither queue work nor delay exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[SimpleQueue[_Work]] = []
        self._capacity = threading.Semaphore(MAX_THREADS)

    def start(self, work: _Work) -> None:
        try:
            queue = self._idle.pop()
        except IndexError:
            if not self._capacity.acquire(blocking=False):
                raise CallNotStartedError(
                    f"{MAX_THREADS} earlier calls have not returned"
                ) from None
            queue = SimpleQueue()
            threading.Thread(target=self._work, args=[queue], name="call", daemon=True).start()
        queue.put(work)

    def _work(self, queue: SimpleQueue[_Work]) -> None:
        while True:
            done = queue.get()()
            self._idle.append(queue)
            done.release()


_threads = _ThreadPool()
os.register_at_fork(after_in_child=_threads.reset)
