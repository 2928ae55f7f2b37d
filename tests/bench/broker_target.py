"""The broker as a benchmark target: a real `serve` with its default settings, on one ledger."""

import itertools
import signal
import sys
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from tests.bench import billing, load, payloads
from tests.bench.measurement import require
from tests.bench.payloads import generate_key
from tests.bench.processes import Service, Worker, create_http_client, read_memory
from tests.bench.report import log_progress
from tests.bench.targets import Target
from tests.support.machine import ROOT, find_free_port
from tests.support.waiting import wait_until

WORKERS = 2
CLIENTS = 8  # The rate limit is per client.
TASKS_PACKAGE = "tests.bench.worker_tasks."


def create_django_worker(environment, processes=1):
    settings = {"DJANGO_SETTINGS_MODULE": "broker.site.settings"}
    return Worker(environment | settings, initializer="django:setup", processes=processes)


class Broker(Target):
    """Stopped with SIGSTOP outside `keep_running`, so that its jobs slow no other target's run."""

    name = "Outcome Broker"
    source_directory = ROOT

    def __init__(self, database, environment, directory, stack, *options):
        self.database, self.environment, self.port = database, environment, find_free_port()
        self._stack = stack
        self.worker = stack.enter_context(closing(self._create_worker()))
        self.call("calls:set_up_ledger")
        self.call("seeding:finish_seeding")
        command = [sys.executable, self.source_directory / "manage.py", "serve"]
        command += ["--port", self.port, "--workers", WORKERS, *options]
        log = directory / f"{database.name}-{self.port}.log"
        self.service = Service(command, environment, log, directory=self.source_directory)
        stack.enter_context(closing(self.service))
        self._has_jobs = "--no-jobs" not in options
        self._wait_until_ready()
        self.tokens = itertools.cycle([self.create_token() for _ in range(CLIENTS)])
        self.http, self.small_partner = (
            self._create_client(payloads.SHIPPER),
            self._create_client(payloads.SMALL_PARTNER),
        )
        log_progress(f"Serving {database.name} on port {self.port}: {self.get_pids()}")
        self._is_running = False
        self._pause()

    def _create_worker(self):
        return create_django_worker(self.environment)

    def _wait_until_ready(self):
        started_at = self.database.fetch_value("SELECT now()")
        self.service.wait_for_port(self.port, "/readyz")
        if self._has_jobs:
            heartbeat_sql = "SELECT 1 FROM heartbeat WHERE at > %s"
            self.service.wait_for(lambda: self.database.fetch_rows(heartbeat_sql, started_at))

    def call(self, function, *arguments):
        return self.worker.call(TASKS_PACKAGE + function, *arguments)

    def create_token(self, organization_id=payloads.SHIPPER):
        with create_http_client(self.port) as http:
            return request_token(http, self.call("calls:add_client", organization_id))

    def _create_client(self, organization_id):
        token = self.create_token(organization_id)
        client = create_http_client(self.port, headers={"Authorization": f"Bearer {token}"})
        return self._stack.enter_context(client)

    @cached_property
    def staff(self):
        """An HTTP client of the portal, signed in with every role."""
        csrf = generate_key() * 2
        cookies = {"sessionid": self.call("pages:create_session"), "csrftoken": csrf}
        client = create_http_client(self.port, cookies=cookies, headers={"X-CSRFToken": csrf})
        return self._stack.enter_context(client)

    def get_pids(self):
        pids = {"serve": self.service.process.pid}
        numbers = itertools.count(1)
        for pid in self.service.list_child_pids():
            command = Path(f"/proc/{pid}/cmdline").read_text()
            if "resource_tracker" not in command:
                pids["jobs" if command.endswith("\0jobs\0") else f"worker {next(numbers)}"] = pid
        return pids

    def get_root_pids(self):
        worker_pid = self.worker.call("os:getpid")
        return [self.service.process.pid, worker_pid, self.database.get_postmaster_pid()]

    def read_memory(self, field="VmHWM"):
        return {name: read_memory(pid, field) for name, pid in self.get_pids().items()}

    @contextmanager
    def keep_running(self):
        if self._is_running:
            yield
            return
        self._is_running = True
        self.service.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._is_running = False
        self._pause()

    def _pause(self):
        """Stop the server between transactions, so that it holds no lock while it is stopped."""
        in_transaction_sql = """
            SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
            AND application_name ~ '^outcome-broker/' AND xact_start IS NOT NULL
        """

        def is_paused():
            self.service.send_signal(signal.SIGSTOP)
            if in_transaction := self.database.fetch_rows(in_transaction_sql):
                self.service.send_signal(signal.SIGCONT)
            return not in_transaction

        wait_until(is_paused)

    def finish_deferred_work(self):
        self.call("calls:finish_deferred_work" if self._has_jobs else "calls:position_events")

    def find_chains(self, count, length):
        query = """
            SELECT id::text, version, head_id::text FROM execution_reference
            WHERE relationship_id = %s AND record_count = %s AND version = record_count + 1 LIMIT %s
        """
        return self.database.fetch_rows(query, payloads.LOAD, length, count)

    def add_chains(self, count, length):
        self.call("seeding:add_chains", count, length)

    def build_request(self, path, body=None):
        return load.build_request(path, next(self.tokens), body)

    def build_submission_request(self, chain, key):
        body = payloads.build_submission(chain.id, key, version=chain.version)
        return self.build_request("/execution-outcomes", body)

    def build_correction_request(self, chain, key):
        path = f"/execution-outcomes/{chain.head_id}/corrections"
        return self.build_request(path, payloads.build_correction(key))

    def build_history_request(self, chain):
        return self.build_request(f"/execution-references/{chain.id}/outcomes")

    def read_history(self, chain):
        return self.http.get(f"/execution-references/{chain.id}/outcomes").json()["items"]

    def count_written(self, ids, prefix, length):
        query = """
            SELECT count(*), count(*) FILTER (WHERE o.id = r.head_id AND superseded_by_id IS NULL)
            FROM execution_outcome o JOIN execution_reference r ON r.id = o.reference_id
            WHERE o.reference_id = ANY(%s::uuid[])
              AND starts_with(o.deduplication_key, %s) AND sequence > %s
        """
        return self.database.fetch_rows(query, ids, prefix, length)[0]

    def run_effects(self, subscription_prefix, connections, seconds, count, **options):
        """Propose cancellations over HTTP. Return the `RunResult`, and the effects' ids."""
        prefix = generate_key(subscription_prefix)
        keys = [generate_key(prefix) for _ in range(count)]
        requests = [
            self.build_request("/effects", payloads.build_cancellation(key, **options))
            for key in keys
        ]
        result = self.send_requests(requests, connections, seconds, 201)
        query = (
            "SELECT id::text FROM effect WHERE starts_with(deduplication_key, %s) AND outcome = %s"
        )
        outcome = "UNKNOWN" if prefix.startswith(billing.UNKNOWN) else "COMMITTED"
        ids = [id for (id,) in self.database.fetch_rows(query, prefix, outcome)]
        require(len(ids) == result.count, f"{len(ids)} effects are {outcome}, not {result.count}")
        return result, ids

    def run_large_records(self, size, connections, seconds, count):
        route = payloads.build_route_fields(size)

        def build_request(chain, key):
            return self.build_request(
                "/execution-outcomes", payloads.build_submission(chain.id, key) | route
            )

        return self.run_appends(build_request, 0, connections, seconds, count)

    def run_batches(self, size, connections, seconds, count, *, item_bytes=None):
        """Send batches of `size`, one outcome per reference. The result counts outcomes."""
        chains, prefix = self.get_chains((count // size + 1) * size, 0), generate_key()[:8]
        route = payloads.build_route_fields(item_bytes) if item_bytes else {}
        items = [
            payloads.build_submission(chain.id, generate_key(prefix)) | route for chain in chains
        ]
        requests = [
            self.build_request("/execution-outcomes/batch", {"items": batch})
            for batch in payloads.iter_batches(items, size)
        ]
        result = self.send_requests(requests, connections, seconds, 200)
        outcomes = result.count * size
        self.assert_written(chains, prefix, 0, records=outcomes, heads=outcomes)
        return result._replace(count=outcomes)


def request_token(http, credentials):
    response = http.post(
        "/oauth/token", data={"grant_type": "client_credentials"}, auth=credentials
    )
    return response.raise_for_status().json()["access_token"]
