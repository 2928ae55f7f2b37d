"""Limits on client connections that granian has no option for."""

import os
import resource
import socket
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_OPEN_FILES = 16_384
TCP_NOTSENT_LOWAT = 25  # From linux/tcp.h. Some builds of Python lack it in `socket`.


def raise_open_file_limit() -> None:
    """Raise the soft limit to `MAX_OPEN_FILES`: idle connections can exhaust the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    ceiling = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    if 0 <= soft < ceiling:
        with suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, hard))


@cache
def set_send_limits(timeout_seconds: int, max_unsent_bytes: int) -> None:
    """Set two Linux options on the listener, which later connections inherit.

    A connection is closed if its client accepts no data for `timeout_seconds`: granian never
    closes one while it has data to send. Without `max_unsent_bytes`, the kernel queues up to 4 MiB
    and accepts no more until a third is sent, so a slow client appears to have stalled.
    granian does not expose the listener, so call this once it listens.
    """
    if sys.platform != "linux":
        return
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if not stat.S_ISSOCK(path.stat().st_mode):
                continue
            with socket.socket(fileno=os.dup(int(path.name))) as sock:
                if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    sock.setsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT, timeout_seconds * 1000)
                    sock.setsockopt(socket.SOL_TCP, TCP_NOTSENT_LOWAT, max_unsent_bytes)
