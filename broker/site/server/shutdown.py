"""Stopping a worker: after an upgrade, and without its waiting requests delaying the drain.

granian has no shutdown hook for WSGI, and installs its signal handlers after the application has
loaded. tests/concurrency/test_waiting.py fails if it stops calling the function replaced here.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from django.dispatch import receiver
from granian import _signals

from broker.core.feed_watcher import watcher
from broker.core.startup import stop_after_upgrade, worker_started


@receiver(worker_started)
def stop_server_after_upgrade(**_: Any) -> None:
    stop_after_upgrade(_stop_server)


def _stop_server() -> None:
    """Send SIGTERM to `serve`, which would replace a worker that exited alone."""
    if (server := multiprocessing.parent_process()) and server.pid == os.getppid():
        os.kill(os.getppid(), signal.SIGTERM)


def end_waits_on_shutdown() -> None:
    """Call it in a worker, before granian starts to serve."""
    set_sync_signals: Callable[[], object] = _signals.set_sync_signals

    def set_chained_signals() -> object:
        shutdown_event = set_sync_signals()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, partial(_handle_signal, signal.getsignal(number)))
        return shutdown_event

    _signals.set_sync_signals = set_chained_signals


def _handle_signal(granian_handler: Any, *arguments: object) -> None:
    # A second signal can interrupt `stop`, which holds a lock.
    if not watcher.is_stopped:
        watcher.stop()
    granian_handler(*arguments)
