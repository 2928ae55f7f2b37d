"""Paths and ports, for code that runs without Django too."""

import fcntl
import os
import secrets
import socket
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MANAGE = [sys.executable, str(ROOT / "manage.py")]


@contextmanager
def lock_shared_path(name):
    """Yield the path `name` in the directory that all xdist workers share, under a lock."""
    path = Path(os.environ["BROKER_TEST_DIR"], name)
    with path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield path


def find_free_port():
    """Return a port below the ephemeral range, so no outgoing connection takes it in a restart."""
    while True:
        address = "127.0.0.1", 12_000 + secrets.randbelow(20_000)
        with suppress(OSError), socket.create_server(address):
            return address[1]
