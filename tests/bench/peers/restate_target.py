"""Restate as a benchmark target: its server, and the Python service that it invokes."""

import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.bench import load
from tests.bench.measurement import require
from tests.bench.payloads import generate_key
from tests.bench.peers.targets import PEERS_DIRECTORY, TOKEN
from tests.bench.processes import Service, create_http_client
from tests.bench.targets import Target
from tests.support.machine import find_free_port

SERVER_PATTERN = "restate/node_modules/@restatedev/restate-server-*/bin/restate-server"
SERVICE_WORKERS = 1
_COUNT_SQL = """
    SELECT count(*) AS count FROM sys_invocation_status
    WHERE starts_with(target_service_key, '{}') AND completion_result = 'success'
"""


class Restate(Target):
    """It is never paused between its runs: its failure detector would then seal its log."""

    name = "Restate"

    def __init__(self, billing_environment, directory, stack):
        self._directory, self._stack, self._services = directory, stack, []
        self.port, admin_port, service_port = (find_free_port() for _ in range(3))
        self._admin = stack.enter_context(create_http_client(admin_port))
        self._start_service(service_port, billing_environment)
        self._start_server(admin_port)
        deployment = {"uri": f"http://127.0.0.1:{service_port}"}
        self._services[-1].wait_for(
            lambda: self._admin.post("/deployments", json=deployment).is_success
        )
        self._services[-1].wait_for(lambda: self._query_count("").is_success)

    def _start_process(self, name, command, environment):
        service = Service(command, environment, self._directory / f"{name}.log")
        self._services.append(self._stack.enter_context(closing(service)))
        return service

    def _start_service(self, port, environment):
        command = [sys.executable, "-m", "granian", "--interface", "asgi", "--http", "2"]
        command += ["--loop", "uvloop", "--workers", SERVICE_WORKERS, "--workers-kill-timeout", 1]
        command += ["--host", "127.0.0.1", "--port", port, "tests.bench.peers.restate_service:app"]
        self._start_process("restate-service", command, environment).wait_for_line("Started worker")

    def _start_server(self, admin_port):
        program = next(Path(sys.prefix).glob(SERVER_PATTERN), None)
        require(program, f"{sys.prefix} has no restate-server; `make bench` installs it")
        data_directory = self._stack.enter_context(TemporaryDirectory(dir=self._directory))
        command = [program, "--config-file", PEERS_DIRECTORY / "restate.toml"]
        command += ["--base-dir", data_directory, "--bind-port", find_free_port()]
        environment = {
            "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{self.port}",
            "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin_port}",
            "DO_NOT_TRACK": "1",
        }
        server = self._start_process("restate", command, environment)
        server.wait_for_port(admin_port, "/health")
        server.wait_for_port(self.port, "/restate/health")

    def _query_count(self, prefix):
        query, headers = {"query": _COUNT_SQL.format(prefix)}, {"Accept": "application/json"}
        return self._admin.post("/query", json=query, headers=headers)

    def get_root_pids(self):
        return [service.process.pid for service in self._services]

    def run_cancellations(self, prefix, connections, seconds, count, *, keep_alive=True):
        """Invoke the handler for new ids with `prefix`, and count its completed invocations."""
        requests = [
            load.build_request(
                f"/Subscription/{key}/cancel_subscription",
                TOKEN,
                {"subscriptionId": key, "keepAlive": keep_alive},
                headers={"Idempotency-Key": key},
            )
            for key in (generate_key(prefix) for _ in range(count))
        ]
        result = self.send_requests(requests, connections, seconds, 200)
        [row] = self._query_count(prefix).raise_for_status().json()["rows"]
        require(row["count"] == result.count, f"Restate stored {row['count']}, not {result.count}")
        return result
