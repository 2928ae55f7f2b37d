"""The processes that the benchmark starts."""

import contextlib
import multiprocessing
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import httpx

from tests.bench.measurement import BenchmarkError, require
from tests.support.machine import ROOT
from tests.support.waiting import wait_until


class Service:
    """A server and its children, in a process group of their own."""

    def __init__(self, command, environment, log, *, directory=ROOT):
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | environment,
                cwd=directory,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait_for(self, condition):
        def is_satisfied():
            if self.process.poll() is not None:
                raise BenchmarkError(f"{self.process.args} exited:\n{self.log.read_text()[-2000:]}")
            return condition()

        return wait_until(is_satisfied, timeout=600)

    def wait_for_port(self, port, path="/"):
        with create_http_client(port) as http:

            def is_responding():
                with contextlib.suppress(httpx.TransportError):
                    return http.get(path).status_code < 500

            self.wait_for(is_responding)

    def wait_for_line(self, text):
        self.wait_for(lambda: text in self.log.read_text())

    def send_signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def list_child_pids(self):
        match = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True)
        return sorted(map(int, match.stdout.split()))

    def close(self):
        self.send_signal(signal.SIGCONT)
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.send_signal(signal.SIGKILL)
        self.process.wait()


class Worker:
    """A pool of Python processes with its own `environment`. A `function` is `module:name`."""

    def __init__(self, environment, *, initializer=None, processes=1):
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(
            processes, context, _initialize_worker, (environment, initializer)
        )

    def start(self, function, *arguments):
        return self._pool.submit(_call_import_path, function, *arguments)

    def call(self, function, *arguments):
        return self.start(function, *arguments).result()

    def close(self):
        self._pool.shutdown(cancel_futures=True)


def _initialize_worker(environment, initializer):
    os.environ.update(environment)
    sys.dont_write_bytecode = False  # The parent's flag is inherited, whatever the environment.
    if initializer:
        _call_import_path(initializer)


def _call_import_path(function, *arguments):
    return pkgutil.resolve_name(function)(*arguments)


def create_http_client(port, **options):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, **options)


def run_command(command, environment, *, directory=ROOT):
    """Run `command`, which must succeed. Return its duration in seconds, and peak RSS in bytes."""
    started_at, peak = time.perf_counter(), 0
    with (
        tempfile.NamedTemporaryFile() as log,
        contextlib.closing(
            Service(command, environment, Path(log.name), directory=directory)
        ) as service,
    ):
        # getrusage's peak would include this process's memory at the fork.
        while service.process.poll() is None:
            peak = max(peak, read_memory(service.process.pid))
            time.sleep(0.02)
        require(service.process.returncode == 0, f"{command}:\n{service.log.read_text()[-2000:]}")
        return time.perf_counter() - started_at, peak


def read_cpu_seconds(root_pids):
    """Return the CPU time of the processes `root_pids` and their descendants, living or not."""
    children, ticks = defaultdict(list), {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # The process has just exited.
            pid, fields = int(path.parent.name), path.read_text().rpartition(")")[2].split()
            children[int(fields[1])].append(pid)
            ticks[pid] = sum(map(int, fields[11:15]))  # utime, stime, cutime and cstime

    def sum_ticks(pid):
        return ticks[pid] + sum(map(sum_ticks, children[pid]))

    return sum(map(sum_ticks, root_pids)) / os.sysconf("SC_CLK_TCK")


def run_with_cpu_time(root_pids, workload, *arguments):
    """Return the `RunResult` of `workload`, with the CPU time that `root_pids` used meanwhile."""
    cpu_seconds_before = read_cpu_seconds(root_pids)
    result = workload(*arguments)
    return result._replace(cpu_seconds=read_cpu_seconds(root_pids) - cpu_seconds_before)


def reset_peak_memory(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def read_memory(pid, field="VmHWM"):
    """Return a memory `field` of the process in bytes: peak RSS, or with `VmRSS` current RSS."""
    status = Path(f"/proc/{pid}/status").read_text()
    match = re.search(rf"{field}:\s*(\d+)", status)
    return int(match[1]) * 1024 if match else 0  # The process has just exited.
