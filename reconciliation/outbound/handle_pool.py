"""A pool of libcurl easy handles, each of which caches its connection and its parsed CA file."""

import ctypes
import os
import threading
import time
from collections import deque
from contextlib import suppress
from weakref import WeakSet

import pycurl

# Beyond this many idle handles, one is closed once it has been idle for `SURPLUS_IDLE_SECONDS`.
# Closing it at once would make a load of higher concurrency repeat handshakes and CA parsing.
RETAINED_HANDLES = 16
SURPLUS_IDLE_SECONDS = 5


class HandlePool:
    """Lends each handle to one thread at a time. It never blocks: an empty pool creates one."""

    def __init__(self) -> None:
        # Each handle with its monotonic release time, oldest first. A deque's methods are atomic.
        self._idle: deque[tuple[pycurl.Curl, float]] = deque()
        self._eviction_lock = threading.Lock()
        _pools.add(self)

    def acquire_handle(self) -> pycurl.Curl:
        """Return the most recently used idle handle, or a new one, with default options."""
        try:
            return self._idle.pop()[0]
        except IndexError:
            return pycurl.Curl()

    def release_handle(self, handle: pycurl.Curl) -> None:
        """Reset the options of `handle`, and return it to the pool."""
        handle.reset()
        self._idle.append((handle, time.monotonic()))
        if len(self._idle) > RETAINED_HANDLES and self._eviction_lock.acquire(blocking=False):
            try:
                threading.Thread(target=self._evict_surplus, name="eviction", daemon=True).start()
            except RuntimeError:  # The request has succeeded, and the next release tries again.
                self._eviction_lock.release()

    def _evict_surplus(self) -> None:
        """Drop expired handles, which closes their sockets, until `RETAINED_HANDLES` are left."""
        while len(self._idle) > RETAINED_HANDLES:
            expired_before = time.monotonic()
            time.sleep(SURPLUS_IDLE_SECONDS)
            with suppress(IndexError):
                while len(self._idle) > RETAINED_HANDLES and self._idle[0][1] <= expired_before:
                    self._idle.popleft()
        self._eviction_lock.release()

    def reset_after_fork(self) -> None:
        """Empty the pool without ever closing its handles, even at interpreter exit.

        Their sockets are the parent's, and closing one would write a TLS alert to it.
        """
        self._eviction_lock = threading.Lock()
        while self._idle:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._idle.pop()))


def _reset_pools_after_fork() -> None:
    for pool in _pools:
        pool.reset_after_fork()


_pools: WeakSet[HandlePool] = WeakSet()
os.register_at_fork(after_in_child=_reset_pools_after_fork)
