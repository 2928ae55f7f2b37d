"""Starts the fake billing system, and verifies the calls that it received."""

import sys
from contextlib import closing

from tests.bench.measurement import require
from tests.bench.processes import Service, create_http_client
from tests.support.certificates import CertificateAuthority
from tests.support.machine import find_free_port


class BillingService:
    """`environment` holds the variables that actions.toml and the peers read to reach it."""

    def __init__(self, directory, stack):
        self._directory, self._stack, self._service = directory, stack, None
        self._authority = CertificateAuthority(directory, "billing-authority")
        self._port, self._remote_port = find_free_port(), find_free_port()
        self.environment = {
            "BILLING_PORT": str(self._port),
            "BILLING_REMOTE_PORT": str(self._remote_port),
            "BILLING_CA_FILE": self._authority.ca_file,
        }

    def start(self):
        if self._service:
            return
        command = [sys.executable, "-m", "tests.bench.billing_server"]
        command += [self._port, self._remote_port, *self._authority.issue_certificate("billing")]
        self._service = Service(command, {}, self._directory / "billing.log")
        self._stack.enter_context(closing(self._service)).wait_for_port(self._port)

    def assert_calls(self, prefix, count, *, reads_per_id=1):
        """Require that `count` ids with `prefix` were cancelled, once each, and then read."""
        with create_http_client(self._port) as http:
            actual = http.get(f"/counts/{prefix}").raise_for_status().json()
        expected = {"subscriptions": count, "cancellations": count, "reads": count * reads_per_id}
        require(actual == expected, f"The billing system counted {actual}, not {expected}")
