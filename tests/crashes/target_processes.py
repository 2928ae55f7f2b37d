"""Real processes, each behind its own database proxy, and the billing system that they call."""

import itertools
import json
import math
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from django.db.models import Count

from reconciliation.models import Effect
from tests.crashes.database_proxy import DatabaseProxy, Step
from tests.crashes.fork_server import START_MARKER_SQL
from tests.support.loopback import reset_connection, respond_with
from tests.support.machine import ROOT
from tests.support.processes import build_environment
from tests.support.waiting import wait_until


class TargetProcess:
    """`name` is also its subscription id and its deduplication key."""

    def __init__(self, job, name, report, stop_at):
        self.job, self.name, self.report, self.proxy = job, name, report, DatabaseProxy()
        self.pid = self.signal = self.stopped_at = self.results = None
        position, done = stop_at or (math.inf, None)
        self.breakpoint = self.proxy.add_breakpoint(
            lambda step: len(self.steps) >= position and step.done == done
        )

    def __repr__(self):
        return f"<{self.name}: {self.signal!r} {self.stopped_at}>"

    @property
    def steps(self):
        steps, start = self.proxy.steps, Step(START_MARKER_SQL, done=True)
        return steps[steps.index(start) + 1 :] if start in steps else []

    @property
    def has_ended(self):
        return self.report.exists()

    def read_result(self):
        wait_until(lambda: self.has_ended)
        return json.loads(self.report.read_text())

    def send_signal(self, signal_number):
        """Signal the process at its breakpoint. Return False if it ended first, as under load."""
        wait_until(lambda: self.breakpoint.reached.wait(0.2) or self.has_ended)
        if not self.breakpoint.reached.is_set():
            return False
        os.kill(self.pid, signal_number)
        self.signal, self.stopped_at = signal_number, self.steps[-1]
        self.results = self._count_results()
        # Messages are still delivered while a process is stopped.
        self.breakpoint.release() if signal_number == signal.SIGSTOP else self.breakpoint.drop()
        return True

    def _count_results(self):
        """Return the number of committed results, or None if the effect is not committed."""
        effects = Effect.objects.filter(deduplication_key=self.name)
        return effects.annotate(count=Count("results")).values_list("count", flat=True).first()

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)


class TargetProcessPool:
    """`sent` and `reads` are the billing system's own counts, by subscription."""

    def __init__(self, billing, directory):
        self.billing, self.sent, self.reads = billing, Counter(), Counter()
        self._directory, self._by_name = directory, {}
        self._numbers, self._lock = itertools.count(1), threading.Lock()
        billing.provider.script, billing.records.script = self._handle_dispatch, self._handle_read
        self._fork_server = subprocess.Popen(
            [sys.executable, "-m", "tests.crashes.fork_server"],
            cwd=ROOT,
            env=build_environment(
                DJANGO_SETTINGS_MODULE="broker.site.settings", BROKER_ACTIONS=billing.path
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def start(self, job, stop_at=None):
        with self._lock:
            name = f"{job}-{next(self._numbers)}"
            target = self._by_name[name] = TargetProcess(job, name, self._directory / name, stop_at)
            options = {"job": job, "name": name, "socket_directory": target.proxy.socket_directory}
            print(
                json.dumps(options | {"report": str(target.report)}), file=self._fork_server.stdin
            )
            self._fork_server.stdin.flush()
            target.pid = int(self._fork_server.stdout.readline())
        return target

    def record_baseline_steps(self, job):
        """Return the steps of an undisturbed run. A first or delayed run can have more."""
        runs = (self.start(job) for _ in range(8))
        clean = (target for target in runs if target.read_result() == {"outcome": "COMMITTED"})
        return min((target.steps for target in itertools.islice(clean, 4)), key=len)

    def signal_at_every_step(self, job, steps, signal_number):
        """Signal one process at each response. SIGKILL also drops the request to the provider."""

        def signal_at_position(position):
            step = steps[position - 1]
            for _ in range(5):
                if (target := self.start(job, (position, step.done))).send_signal(signal_number):
                    return target
            raise AssertionError(f"no target reached {step}")

        positions = [
            position
            for position, step in enumerate(steps, 1)
            if step.done or (signal_number == signal.SIGKILL and step.operation == "provider")
        ]
        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(signal_at_position, positions))

    def close(self):
        os.killpg(self._fork_server.pid, signal.SIGKILL)
        self._fork_server.communicate()
        for target in self._by_name.values():
            target.proxy.close()

    def _handle_dispatch(self, call):
        def cancel(name):
            self.sent[name] += 1
            return respond_with(200)

        return self._run_as_steps("provider", call, cancel)

    def _handle_read(self, call):
        def read(name):
            self.reads[name] += 1
            if self.reads[name] == 1 and not name.startswith(("attempt", "approval")):
                return respond_with(503)  # This gives a recovery something to recover.
            return respond_with(
                200, {"id": name, "status": "canceled" if self.sent[name] else "active"}
            )

        return self._run_as_steps("verifier", call, read)

    def _run_as_steps(self, operation, call, handler):
        name = call.target.rpartition("/")[2]
        proxy = self._by_name[name].proxy
        if not proxy.record_step(Step(operation, done=False)):
            return reset_connection
        response = handler(name)
        return response if proxy.record_step(Step(operation, done=True)) else reset_connection
