"""The layout of docs/deployment.md. The broker, nginx and the provider share one test host."""

import json
import secrets
import ssl
import subprocess
import sys
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from broker.core.actors import DEFAULT_SCOPES
from tests.fault_injection.cluster import POOLER_PORT, Cluster
from tests.fault_injection.commit_proxy import CommitInterruptingProxy
from tests.fault_injection.network import WORK_DIRECTORY
from tests.fault_injection.programs import Program, prepare_nginx, read_guide_config
from tests.fault_injection.provider import Provider
from tests.support.machine import ROOT, find_free_port
from tests.support.processes import build_environment
from tests.support.waiting import wait_until

ORGANIZATIONS = ["shipper", "carrier"]
RELATIONSHIP = "haulage"
CLIENT_TIMEOUT = 10


class Server(Program):
    def __init__(self, name, directory, manage, **options):
        self.port = find_free_port()
        command = [*manage, "serve", "--no-jobs", "--workers", 1, "--port", self.port]
        super().__init__(name, directory, command, **options)

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=CLIENT_TIMEOUT)

    def is_ready(self):
        connection = self.connect()
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except OSError, HTTPException:
            return False
        finally:
            connection.close()


class Deployment:
    """Starts every program. It must be created inside `run_in_sandbox`, which stops them."""

    def __init__(self, log_directory, *, seed, bug=None):
        self.directory = directory = WORK_DIRECTORY
        self._log_directory = log_directory
        source = bug.inject(directory / "source") if bug else ROOT
        self._manage = [sys.executable, source / "manage.py"]
        self.cluster = Cluster(log_directory)
        self.commit_proxy = CommitInterruptingProxy(self.cluster.pooler_host, POOLER_PORT)
        self.provider = Provider(seed)
        (directory / "actions.toml").write_text(self.provider.build_actions_file(ORGANIZATIONS))
        self.proxy_port = find_free_port()
        self._settings = {
            "DATABASE_URL": self.cluster.get_url("app", f"pooler.internal:{POOLER_PORT}"),
            "BROKER_PUBLIC_URL": f"https://localhost:{self.proxy_port}",
            "BROKER_SECRET_KEY": secrets.token_urlsafe(48),
            "BROKER_SIGNING_KEY": secrets.token_urlsafe(48),
            "BROKER_ACTIONS": directory / "actions.toml",
            "BROKER_DATA_DIR": directory / "data",
            "BROKER_WEBHOOK_ALLOW": "127.0.0.1/32",
        }
        self._run_checked("migrate", DATABASE_URL=self.cluster.get_url("owner", "primary.internal"))
        proxied_url = self.cluster.get_url("app", f"pooler.internal:{self.commit_proxy.port}")
        options = self._build_options(DATABASE_URL=proxied_url)
        self.servers = [Server(f"server-{n}", directory, self._manage, **options) for n in (1, 2)]
        jobs, options = [*self._manage, "jobs"], self._build_options()
        self.runners = [Program(f"runner-{n}", directory, jobs, **options) for n in (1, 2)]
        self.supervise()  # The programs start up while the partners are added.
        self.credentials = self._add_partners()
        self.wait_until_ready(self.servers)
        self.connection_factories = [self._start_proxy()]

    def _build_options(self, **settings):
        environment = build_environment(**self._settings | settings)
        return {"env": environment, "log_directory": self._log_directory}

    def supervise(self):
        """Restart each program that has exited, as systemd would. An outage can cause that."""
        for program in self.servers + self.runners:
            if not program.is_running():
                program.start()

    def wait_until_ready(self, servers):
        wait_until(lambda: self.supervise() or all(s.is_ready() for s in servers), timeout=180)

    def run(self, *arguments, **settings):
        return subprocess.run(
            [*self._manage, *arguments],
            env=build_environment(**self._settings | settings),
            capture_output=True,
            text=True,
            timeout=600,
        )

    def _run_checked(self, *arguments, **settings):
        result = self.run(*arguments, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _add_partners(self):
        """Return each organization's credentials. One process runs all commands, to start once."""
        scopes = " ".join([*DEFAULT_SCOPES, "effects:recover"])
        commands = [["add_partner", name, "--scopes", scopes, "--json"] for name in ORGANIZATIONS]
        commands += [
            ["add_partner", name, "--scopes", "effects:approve", "--json"] for name in ORGANIZATIONS
        ]
        commands.append(["add_relationship", RELATIONSHIP, "--organizations", *ORGANIZATIONS])
        script = f"""
from django.core.management import call_command
for command in {commands!r}:
    call_command(*command)
"""
        lines = self._run_checked("shell", "--no-imports", "-c", script).splitlines()
        count = len(ORGANIZATIONS)
        clients = [json.loads(line) for line in lines[: 2 * count]]
        return [clients[index] | {"approver": clients[count + index]} for index in range(count)]

    def _start_proxy(self):
        certificate, key = self.directory / "broker.pem", self.directory / "broker.key"
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
        subprocess.run(
            [*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
        replacements = {f"{s.name}.internal:8000": f"127.0.0.1:{s.port}" for s in self.servers} | {
            "listen 443": f"listen 127.0.0.1:{self.proxy_port}",
            "broker.example.com": "localhost",
            "/etc/tls": self.directory,
        }
        command = prepare_nginx(self.directory, read_guide_config("nginx.conf", replacements))
        Program("nginx", self.directory, command, log_directory=self._log_directory).start()
        tls = ssl.create_default_context(cafile=certificate)
        return partial(
            HTTPSConnection, "localhost", self.proxy_port, timeout=CLIENT_TIMEOUT, context=tls
        )
