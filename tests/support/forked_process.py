"""The client of `fork_server`, which starts a script in a fraction of an interpreter's CPU time."""

import atexit
import functools
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.support.machine import ROOT

_request_lock = threading.Lock()


class ForkedProcess:
    """The script `argv[0]` in a new session, with the methods of `subprocess.Popen` that tests use.

    It appends its standard output and standard error to the two `output_paths`.
    """

    def __init__(self, argv, environment, output_paths):
        self.args, self.returncode = argv, None
        self._poll_lock = threading.Lock()
        self.pid = _send_request(
            argv=argv,
            environment=environment,
            directory=str(Path.cwd()),
            output_paths=output_paths,
            open_file_limits=resource.getrlimit(resource.RLIMIT_NOFILE),
        )

    def poll(self):
        with self._poll_lock:
            if self.returncode is None:
                self.returncode = _send_request(poll=self.pid)
        return self.returncode

    def wait(self, timeout=None):
        started_at = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - started_at > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.05)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _send_request(**request):
    with _request_lock:
        server = _get_fork_server()
        print(json.dumps(request), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())


@functools.cache
def _get_fork_server():
    server = subprocess.Popen(
        [sys.executable, "-m", "tests.support.fork_server"],
        cwd=ROOT,
        env={name: value for name, value in os.environ.items() if not name.startswith("DJANGO_")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    return server
