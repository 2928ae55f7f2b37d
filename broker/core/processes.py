"""Child processes that do not outlive the command that started them."""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

PARENT_VARIABLE = "BROKER_PARENT_PID"


def exit_with_parent() -> None:
    """Send this process SIGTERM when the broker command that started it, if any, has exited."""
    parent = os.environ.pop(PARENT_VARIABLE, None)

    def watch_parent() -> None:
        while str(os.getppid()) == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if parent:
        threading.Thread(target=watch_parent, name="parent-watch", daemon=True).start()


def call_import_path(function: str) -> Any:
    """Import and call `function`, given as `module:function`, which a new process loads late."""
    return pkgutil.resolve_name(function)()


def start_command(
    *arguments: str, pass_fds: Sequence[int] = (), **variables: str
) -> subprocess.Popen[bytes]:
    """Start one of the broker's commands, with `variables` added and `pass_fds` left open."""
    inherited = {
        PARENT_VARIABLE: str(os.getpid()),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    command = [sys.executable, "-P", "-m", "broker.site.cli", *arguments]
    return subprocess.Popen(command, env=os.environ | inherited | variables, pass_fds=pass_fds)


def stop_process(child: subprocess.Popen[bytes], *, timeout: float = 30) -> None:
    """Send `child` SIGTERM, and SIGKILL if it has not exited after `timeout` seconds."""
    child.terminate()
    try:
        child.wait(timeout)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


@contextmanager
def supervise_command(*arguments: str) -> Iterator[None]:
    """Run the broker command `arguments` during the block, and restart it whenever it exits."""
    stopping = threading.Event()

    def restart_until_stopped(child: subprocess.Popen[bytes]) -> None:
        while not stopping.wait(2):
            if child.poll() is not None:
                child = start_command(*arguments)
        stop_process(child)

    supervisor = threading.Thread(target=restart_until_stopped, args=[start_command(*arguments)])
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()
