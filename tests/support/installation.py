"""An operator's installation: its own data directory, with the private database."""

import json
import shutil

import pytest
from psycopg.pq import PGconn, Ping

from broker.site.postgres.cluster import Cluster
from tests.support.partner import create_http_client
from tests.support.processes import MANAGE, Server, run_command
from tests.support.waiting import wait_until


class Installation:
    """`launcher` is a prefix for each command line, such as one that enters a mount namespace."""

    def __init__(self, directory, *, launcher=(), **variables):
        directory.mkdir(exist_ok=True)
        self.directory, self.data_directory = directory, directory / "data"
        self.variables = {"DATABASE_URL": None, "BROKER_DATA_DIR": self.data_directory} | variables
        self._program = [*launcher, *MANAGE]
        self._servers = []

    def run(self, *arguments, **variables):
        return run_command(*arguments, program=self._program, **self.variables | variables)

    def run_checked(self, *arguments, **variables):
        result = self.run(*arguments, **variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def serve(self, **options):
        log = self.directory / f"server-{len(self._servers)}.log"
        self._servers.append(
            server := Server(log, program=self._program, **self.variables | options)
        )
        wait_until(server.is_ready, timeout=120)
        return server

    def add_shipper(self):
        """Add `shipper`, `carrier` and the relationship `haulage`. Return shipper's credentials."""
        self.run_checked("add_partner", "carrier")
        credentials = json.loads(self.run_checked("add_partner", "shipper", "--json"))
        self.run_checked("add_relationship", "haulage", "--organizations", "shipper", "carrier")
        return credentials

    def is_database_running(self):
        return PGconn.ping(Cluster(self.data_directory).conninfo.encode()) != Ping.NO_RESPONSE

    def get_database_pid(self):
        return int((self.data_directory / "postgres/data/postmaster.pid").read_text().split()[0])

    def remove(self):
        for server in self._servers:
            if server.process.poll() is None:
                server.stop()
            server.kill()
            print(server.log.read_text()[-5000:])
        if self.is_database_running():  # A killed command leaves it to the next one to stop.
            self.run("pause")
        shutil.rmtree(self.data_directory, ignore_errors=True)


@pytest.fixture
def install(tmp_path):
    """A factory of installations, which takes environment variables as keyword arguments."""
    installations = []

    def create_installation(**options):
        installations.append(
            Installation(tmp_path / f"installation-{len(installations)}", **options)
        )
        return installations[-1]

    yield create_installation
    for installation in installations:
        installation.remove()


def create_authenticated_client(server, credentials):
    http = create_http_client(server.url)
    secret = credentials["clientId"], credentials["clientSecret"]
    response = http.post("/oauth/token", data={"grant_type": "client_credentials"}, auth=secret)
    http.headers["Authorization"] = f"Bearer {response.raise_for_status().json()['access_token']}"
    return http


def open_reference(http, key):
    body = {
        "partnerRelationshipId": "haulage",
        "participatingOrganizationIds": ["shipper", "carrier"],
        "deduplicationKey": key,
    }
    return http.post("/execution-references", json=body)


def get_error_line(result):
    """Assert that the command failed with one line on standard error, and return that line."""
    assert result.returncode != 0, result.stdout
    [line] = result.stderr.splitlines()
    return line
