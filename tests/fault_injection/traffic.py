"""The drill's clients as a whole: their threads, their rate, and when writes were acknowledged."""

import contextlib
import itertools
import json
import random
import threading
import time

from tests.fault_injection.checker import RESULT_EVENT, History
from tests.fault_injection.clients import (
    Client,
    Reader,
    SharedState,
    Writer,
    record_effect,
    recover_effect,
    withdraw_pending_proposals,
)
from tests.fault_injection.provider import ACTION
from tests.support.loopback import LoopbackServer, respond_with
from tests.support.waiting import wait_until

WRITER_COUNT = 12
# Outside a burst, each client sleeps for this many seconds on average between its steps.
MEAN_STEP_INTERVAL = 1.5
# A burst continues for this many seconds after a fault starts, so that it hits work in flight.
BURST_OVERLAP = 0.4


class WritesNotResumedError(Exception):
    pass


class Traffic:
    def __init__(self, deployment, seed, resume_timeout):
        self._deployment, self._seed, self._resume_timeout = deployment, seed, resume_timeout
        self.history = History()
        self._stopping, self._is_bursting = threading.Event(), threading.Event()
        self._acknowledged_at, self._probe_numbers = [], itertools.count(1)
        self._receiver = LoopbackServer(self._handle_delivery)
        self._partners = [self._create_client(f"partner-{n}", n) for n in (0, 1)]
        for partner in self._partners:
            self.history.delivered[partner.organization] = set()
            url = f"{self._receiver.url}/{partner.organization}"
            partner.post("/webhooks", {"url": url, "types": [RESULT_EVENT]})
        self._probe_client = self._create_client("probe", 0)
        self._readers = [Reader(partner) for partner in self._partners]
        shared = SharedState()
        writers = [
            Writer(self._create_client(f"writer-{n}", n), shared) for n in range(WRITER_COUNT)
        ]
        self._threads = [
            threading.Thread(target=self._run_worker, args=[worker], daemon=True)
            for worker in writers + self._readers
        ]
        for thread in self._threads:
            thread.start()
        threading.Thread(target=self._sample_acknowledgements, daemon=True).start()

    def query(self, sql):
        return self._deployment.cluster.primary.query(sql, "broker")

    def send_burst(self, response_count):
        """Run the clients unpaced, and return after `response_count` responses below 500."""
        statuses, start = self.history.statuses, len(self.history.statuses)

        def has_enough_responses():
            return sum(bool(s and s < 500) for s in statuses[start:]) >= response_count

        self._is_bursting.set()
        self._wait_until(lambda: self._is_bursting.set() or has_enough_responses())
        threading.Timer(BURST_OVERLAP, self._is_bursting.clear).start()

    def wait_until_writes_resume(self):
        """Wait until an effect that is proposed after this call has reached the provider."""
        is_dispatched = threading.Event()
        threading.Thread(target=self._run_probe, args=[is_dispatched], daemon=True).start()
        try:
            self._wait_until(is_dispatched.is_set, timeout=self._resume_timeout)
        except AssertionError:
            raise WritesNotResumedError(f"no dispatch in {self._resume_timeout} s") from None

    def measure_outage(self, since):
        """Return the longest interval without a 201 since the `time.monotonic()` value `since`."""
        times = [since, *(at for at in self._acknowledged_at if at > since), time.monotonic()]
        return max(end - start for start, end in itertools.pairwise(times))

    def drain(self):
        """Finish every request, detect every lost attempt, and read every event."""
        self._stop_workers()
        self._wait_until(lambda: not self.query("SELECT FROM effect WHERE version IS NULL"))
        # A restart ends live rechecks, which could add results after the readers finish.
        for server in self._deployment.servers:
            server.stop()
        self._deployment.wait_until_ready(self._deployment.servers)
        self._deployment.provider.records_are_reliable = True
        for partner in self._partners:
            with self._record_errors():
                withdraw_pending_proposals(partner)
                self._recover_all(partner)
        for reader in self._readers:
            with self._record_errors():
                while reader.read_page():
                    pass
        with contextlib.suppress(AssertionError):  # The checker names what is missing.
            self._wait_until(self._is_all_delivered, timeout=60)

    def abort(self):
        """Stop the clients, which abandon the requests that they are retrying."""
        self.history.is_aborted = True
        self._stop_workers()

    def _stop_workers(self):
        self._stopping.set()
        self._is_bursting.set()  # Wakes the sleeping clients.
        self._wait_until(lambda: not any(thread.is_alive() for thread in self._threads))

    def _wait_until(self, condition, timeout=240):
        wait_until(lambda: self._deployment.supervise() or condition(), timeout=timeout)

    def _recover_all(self, partner):
        page = partner.get(first := "/effects?outcome=UNKNOWN")
        while True:
            for effect in page["items"]:
                recover_effect(partner, effect["id"])
            if not page["next"]:
                return
            page = partner.get(f"{first}&after={page['next']}")

    def _is_all_delivered(self):
        [(result_count,)] = self.query("SELECT count(*) FROM effect_result")
        return sum(map(len, self.history.delivered.values())) >= result_count

    def _create_client(self, name, number):
        credentials = self._deployment.credentials[number % 2]
        factories = self._deployment.connection_factories
        return Client(name, factories, credentials, self.history, self._seed)

    def _handle_delivery(self, call):
        self.history.delivered[call.target.strip("/")].add(json.loads(call.body)["id"])
        return respond_with(204)

    def _run_worker(self, worker):
        while not self._stopping.is_set():
            with self._record_errors():
                worker.step()
            self._is_bursting.wait(random.uniform(0, 2 * MEAN_STEP_INTERVAL))

    def _run_probe(self, is_dispatched):
        while not (is_dispatched.is_set() or self._stopping.is_set()):
            key = f"probe-{next(self._probe_numbers)}"
            body = {"action": ACTION, "input": {"order": key}, "deduplicationKey": key}
            with self._record_errors():
                record_effect(self.history, self._probe_client.post("/effects", body)[1])
            if any(call.order == key for call in reversed(self._deployment.provider.received)):
                is_dispatched.set()

    def _sample_acknowledgements(self):
        start = 0
        while not self._stopping.wait(0.05):
            statuses = self.history.statuses[start:]
            start += len(statuses)
            if 201 in statuses:
                self._acknowledged_at.append(time.monotonic())

    @contextlib.contextmanager
    def _record_errors(self):
        try:
            yield
        except Exception as error:
            self.history.client_errors.append(repr(error))
            time.sleep(0.1)
