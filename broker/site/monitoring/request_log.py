"""The request log. A background thread writes it, so a slow log consumer blocks no request."""

import logging
import os
import select
import threading
import time
from collections import deque
from contextlib import suppress
from multiprocessing.util import Finalize

from broker.core import log_formatting

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 0.2
MAX_QUEUED_ENTRIES = 20_000
_STDERR = 2

_queue: deque[tuple[float, dict[str, object]]] = deque(maxlen=MAX_QUEUED_ENTRIES)
_writer_started = threading.Lock()
_flush_lock = threading.Lock()


def enqueue_entry(fields: dict[str, object]) -> None:
    """Queue a log line of `fields`. Beyond `MAX_QUEUED_ENTRIES`, the oldest entry is dropped."""
    _queue.append((time.time(), fields))
    if not _writer_started.locked() and _writer_started.acquire(blocking=False):
        threading.Thread(target=_run_flush_loop, name="request-log", daemon=True).start()
        Finalize(None, flush_entries, exitpriority=0)  # atexit does not run in a forked worker.


def flush_entries() -> None:
    """Write the queued entries to stderr, unless another flush holds the lock for over 1 s."""
    if not _flush_lock.acquire(timeout=1):
        return
    try:
        if len(_queue) == MAX_QUEUED_ENTRIES:
            logger.warning("Request log entries were dropped: stderr is read too slowly.")
        chunk = bytearray()
        for _ in range(len(_queue)):
            timestamp, fields = _queue.popleft()
            line = log_formatting.format_log_line(timestamp, "info", "request", fields) + b"\n"
            # A pipe write is atomic only up to PIPE_BUF, and other processes share stderr.
            if len(chunk) + len(line) > select.PIPE_BUF:
                _write_chunk(chunk)
            chunk += line
        _write_chunk(chunk)
    finally:
        _flush_lock.release()


def _write_chunk(chunk: bytearray) -> None:
    with suppress(OSError):
        while chunk:
            del chunk[: os.write(_STDERR, chunk)]
    chunk.clear()


def _run_flush_loop() -> None:
    while True:
        time.sleep(FLUSH_SECONDS)
        flush_entries()
