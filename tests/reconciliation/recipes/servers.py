"""Third-party servers on loopback, for the recipes to run against."""

import re
import socket
import sys
from contextlib import contextmanager, suppress

import boto3
import httpx
import pytest
from botocore.config import Config

from tests.fault_injection.programs import Program
from tests.support.machine import find_free_port
from tests.support.waiting import wait_until

REGION = "us-east-1"


@contextmanager
def run_server(name, directory, command, port, **options):
    """Run `command` in `directory`, and yield its `Program` once it accepts on `port`."""
    program = Program(name, directory, command, **options).start()

    def is_listening():
        assert program.is_running(), program.log.read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_until(is_listening, timeout=120)
        yield program
    finally:
        program.kill()


def create_http_client(port, **options):
    return httpx.Client(
        base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120, **options
    )


class Moto:
    """A moto server. `http` reaches it directly, without a signature."""

    def __init__(self, http, log):
        self.http, self._log = http, log

    def create_client(self, service, key_id="dummy", secret="dummy"):
        session = boto3.Session(key_id, secret, region_name=REGION)
        config = Config(proxies={}, retries={"total_max_attempts": 1})
        return session.client(service, endpoint_url=str(self.http.base_url), config=config)

    def require_signatures(self):
        """Make moto check the signature and the IAM policy of every later request."""
        self.http.post("/moto-api/reset-auth", content="0").raise_for_status()

    def count_puts(self):
        """Return the number of PUT requests in moto's access log, refused ones included."""
        return len(re.findall(r"PUT /\S* HTTP/", self._log.read_text()))


@contextmanager
def run_moto(directory):
    port = find_free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    environment = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        pytest.MonkeyPatch.context() as patch,
        create_http_client(port) as http,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        with run_server("moto", directory, command, port) as program:
            yield Moto(http, program.log)
