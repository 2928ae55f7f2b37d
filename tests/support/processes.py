"""The broker's commands as real processes, on the test's database."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import pytest

from tests.support.database import get_database_url
from tests.support.forked_process import ForkedProcess
from tests.support.machine import MANAGE, find_free_port
from tests.support.machine import ROOT as ROOT
from tests.support.waiting import wait_until

COMMAND_TIMEOUT_SECONDS = 180
PYTHON = [sys.executable, "-c"]
# The prefixes of variables that take effect before a script's first line.
_STARTUP_VARIABLES = ("PYTHON", "LD_", "LC_", "LANG", "TZ")


def build_environment(**variables):
    """Return `os.environ` with the test's DATABASE_URL and `variables`. None unsets a variable."""
    test_only = dict.fromkeys(["DJANGO_SETTINGS_MODULE", "DJANGO_ALLOW_ASYNC_UNSAFE"])
    merged = os.environ | test_only | {"DATABASE_URL": get_database_url()}
    return {name: str(value) for name, value in (merged | variables).items() if value is not None}


def start_process(*arguments, stdout, stderr, program=MANAGE, fork=True, **variables):
    """Start `program` in a new session, with `variables` set. It appends to two paths.

    With `fork`, `MANAGE` or `PYTHON` is forked from the fork server, and `serve` forks its workers.
    Returns a `subprocess.Popen`, or a `ForkedProcess` with the same methods.
    """
    command, environment = [*program, *map(str, arguments)], build_environment(**variables)
    needs_interpreter = any(name.startswith(_STARTUP_VARIABLES) for name in variables)
    with Path(stdout).open("ab") as stdout_file, Path(stderr).open("ab") as stderr_file:
        if fork and program in (MANAGE, PYTHON) and not needs_interpreter:
            return ForkedProcess(command[1:], environment, [str(stdout), str(stderr)])
        return subprocess.Popen(
            command, env=environment, stdout=stdout_file, stderr=stderr_file, start_new_session=True
        )


def run_command(*arguments, **options):
    """Run a command to its end, and return its `CompletedProcess`. See `start_process`."""
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        process = start_process(*arguments, stdout=stdout.name, stderr=stderr.name, **options)
        try:
            status = process.wait(COMMAND_TIMEOUT_SECONDS)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


class Server:
    """`serve`, in a process group of its own. A single worker is forked, unless `spawn_worker`."""

    def __init__(self, log, *, workers=1, jobs=False, port=None, spawn_worker=False, **options):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = log
        self.process = start_process(
            *("serve", "--port", self.port, "--workers", workers, *([] if jobs else ["--no-jobs"])),
            stdout=log,
            stderr=log,
            fork=workers == 1 and not spawn_worker,
            **options,
        )

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        # `httpx.get` would load the CA bundle on every poll.
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as http:
            try:
                http.request("GET", "/readyz")
                return http.getresponse().status == 200
            except OSError, HTTPException:
                return False

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def serve(db, tmp_path):
    """A factory of ready servers: `serve(workers=2, jobs=True, BROKER_ACTIONS=path)`."""
    started = []

    def start_server(**options):
        started.append(server := Server(tmp_path / f"server-{len(started)}.log", **options))
        wait_until(server.is_ready, timeout=120)
        return server

    yield start_server
    for server in started:
        server.kill()
        print(server.log.read_text())
