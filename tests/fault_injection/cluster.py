"""The database tier of docs/deployment.md: Patroni and etcd on three hosts, HAProxy and PgBouncer.

Nothing here promotes, rewinds or reconfigures a server. It starts programs, and reads their state.
"""

import contextlib
import json
import os
import secrets
import shlex
import subprocess
import sys
import time
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psycopg
from django.conf import settings
from psycopg.pq import PGconn, Ping

from broker.site import conda
from broker.site.postgres import binaries
from tests.fault_injection.network import WORK_DIRECTORY, Network
from tests.fault_injection.programs import (
    Program,
    find_executable,
    get_unprivileged_options,
    grant_ownership,
    read_guide_config,
)
from tests.support.waiting import wait_until

POSTGRES_MAJOR_VERSION = 18
POOLER_PORT = 6432
RECOVERY_TIMEOUT = 180
_NODE_NAMES = ("db1", "db2", "db3")
_ROLES = ("superuser", "replication", "api", "owner", "app")


def install_binaries():
    """Return the `bin` directories of PostgreSQL and etcd, which are downloaded if necessary."""
    data_dir = settings.BROKER_DATA_DIR
    return (
        binaries.find_server(data_dir, major=POSTGRES_MAJOR_VERSION),
        conda.install_package("etcd", "3", data_dir, with_dependencies=False),
    )


def _create_program(name, host, directory, command, log_directory, **variables):
    """Return a `Program` that runs on `host` as an account other than root."""
    account = get_unprivileged_options()
    identity = [f"--reuid={account['user']}", f"--regid={account['group']}", "--clear-groups"]
    # The virtual environment may be in a directory that only root can enter.
    capabilities = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = host.wrap_command(["setpriv", *identity, *capabilities, *command])
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), "LANG": "C.UTF-8"}
    return Program(
        name, directory, command, log_directory=log_directory, env=environment | variables
    )


def _create_directory(name):
    (directory := WORK_DIRECTORY / name).mkdir()
    grant_ownership(directory)
    return directory


def _format_placeholders(passwords, *roles):
    return {f"{role.upper()}_PASSWORD": passwords[role] for role in roles}


class Node:
    """A database host. The drill reaches its PostgreSQL by Unix socket, even in a partition."""

    def __init__(self, host, bin_directories, passwords, log_directory):
        self.host, self.name = host, host.name
        self._directory = directory = _create_directory(host.name)
        self.conninfo = f"host={directory} user=postgres password={passwords['superuser']}"
        postgres_bin, etcd_bin = bin_directories
        self._write_configuration(postgres_bin, passwords)
        command = [etcd_bin / "etcd", "--config-file", "etcd.yml"]
        self.etcd = _create_program(f"etcd-{self.name}", host, directory, command, log_directory)
        self.patroni = _create_program(
            f"patroni-{self.name}",
            host,
            directory,
            [sys.executable, "-m", "patroni", "patroni.yml"],
            log_directory,
            PATRONI_POSTGRESQL_BIN_POSTGRES=str(self._write_faketime_wrapper(postgres_bin)),
        )

    def _write_configuration(self, postgres_bin, passwords):
        etcd = {"NODE": self.name, "/var/lib/etcd": self._directory / "etcd"}
        patroni = {
            "NODE": self.name,
            f"/usr/lib/postgresql/{POSTGRES_MAJOR_VERSION}/bin": postgres_bin,
            "/var/lib/postgresql": self._directory,
            "/var/run/postgresql": self._directory,
        } | _format_placeholders(passwords, "superuser", "replication", "api")
        for name, replacements in {"etcd.yml": etcd, "patroni.yml": patroni}.items():
            (self._directory / name).write_text(read_guide_config(name, replacements))

    def _write_faketime_wrapper(self, postgres_bin):
        """Return a script that runs `postgres` with the offset in the file `clock-offset`."""
        (offset_path := self._directory / "clock-offset").write_text("+0")
        variables = {
            "LD_PRELOAD": next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1")),
            "FAKETIME_TIMESTAMP_FILE": offset_path,
            "FAKETIME_CACHE_DURATION": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
        }
        command = ["env", *(f"{k}={v}" for k, v in variables.items()), f"{postgres_bin}/postgres"]
        (path := self._directory / "postgres").write_text(
            f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
        )
        path.chmod(0o755)
        return path

    def start_services(self):
        """Start etcd and Patroni, unless they are running, as the host's init system would."""
        for program in (self.etcd, self.patroni):
            if not program.is_running():
                program.start()

    def kill_processes(self):
        self.host.kill_processes()
        self.etcd.process.wait()
        self.patroni.process.wait()

    def signal_postmaster(self, signal_number):
        pid = (self._directory / "data" / "postmaster.pid").read_text().split()[0]
        os.kill(int(pid), signal_number)

    def set_clock_offset(self, seconds):
        """Set PostgreSQL's clock to the machine's plus `seconds`, and wait until it shows that."""
        (path := self._directory / "clock-offset.new").write_text(f"{seconds:+}")
        path.replace(path.with_suffix(""))

        def has_offset():
            rows = self.try_query("SELECT date_part('epoch', clock_timestamp())")
            return rows and abs(rows[0][0] - time.time() - seconds) < 1

        wait_until(has_offset, timeout=RECOVERY_TIMEOUT)

    def query(self, sql, database="postgres"):
        options = {"dbname": database, "autocommit": True, "connect_timeout": 10}
        with psycopg.connect(self.conninfo, **options) as connection:
            return connection.execute(sql).fetchall()

    def try_query(self, sql):
        """Like `query`, but return no rows if the server is down."""
        with contextlib.suppress(psycopg.OperationalError):
            return self.query(sql)
        return []

    def get_json(self, port, path):
        """Return the body of a 200 response from Patroni or etcd, or else an empty dict."""
        connection = HTTPConnection(self.host.address, port, timeout=2)
        with contextlib.closing(connection), contextlib.suppress(OSError, HTTPException):
            connection.request("GET", path)
            if (response := connection.getresponse()).status == 200:
                return json.load(response)
        return {}

    def is_leader(self):
        return bool(self.get_json(8008, "/primary"))

    def is_etcd_healthy(self):
        return self.get_json(2379, "/health").get("health") == "true"


class Cluster:
    """Starts the database tier. The three roles are those at the last `wait_until_healthy`."""

    def __init__(self, log_directory):
        self.network = Network(["broker", "pooler", *_NODE_NAMES], aliases={"primary": "pooler"})
        self.pooler_host = self.network.hosts["pooler"]
        self.primary = self.synchronous_standby = self.asynchronous_standby = None
        self._passwords = {role: f"x{secrets.token_hex()}" for role in _ROLES}
        bin_directories = install_binaries()
        self._psql = bin_directories[0] / "psql"
        self.nodes = [
            Node(self.network.hosts[name], bin_directories, self._passwords, log_directory)
            for name in _NODE_NAMES
        ]
        for node in self.nodes:
            node.etcd.start()
        wait_until(lambda: all(node.is_etcd_healthy() for node in self.nodes))
        for node in self.nodes:
            node.patroni.start()
        self.wait_until_healthy()
        self._create_roles()
        self._start_proxies(log_directory)

    def get_url(self, role, address):
        return f"postgresql://broker_{role}:{self._passwords[role]}@{address}/broker"

    def wait_until_healthy(self):
        """Wait for every etcd member, a leader, and two streaming standbys, one synchronous."""
        wait_until(self._refresh_roles, timeout=RECOVERY_TIMEOUT)

    def wait_for_failover(self):
        """Wait until Patroni has promoted another node than `primary`."""
        others = [node for node in self.nodes if node is not self.primary]
        wait_until(lambda: any(node.is_leader() for node in others), timeout=RECOVERY_TIMEOUT)

    def find_leader(self):
        return next((node for node in self.nodes if node.is_leader()), None)

    def count_promotions(self):
        self.wait_until_healthy()
        return self.primary.get_json(8008, "/patroni")["timeline"] - 1

    def count_rewinds(self):
        return sum(
            node.patroni.log.read_text().count("pg_rewind exit code=0") for node in self.nodes
        )

    def _refresh_roles(self):
        nodes = {node.name: node for node in self.nodes}
        members = self.nodes[0].get_json(8008, "/cluster").get("members", [])
        roles = {member["role"]: nodes[member["name"]] for member in members}
        if roles.keys() != {"leader", "sync_standby", "replica"}:
            return False
        # The keys in etcd outlive a failure, so compare them with PostgreSQL's own state.
        sql = "SELECT application_name, sync_state FROM pg_stat_replication WHERE state='streaming'"
        expected = {roles["sync_standby"].name: "sync", roles["replica"].name: "async"}
        if not (
            dict(roles["leader"].try_query(sql)) == expected
            and all(
                node.get_json(8008, "/health") and node.is_etcd_healthy() for node in self.nodes
            )
        ):
            return False
        self.primary = roles["leader"]
        self.synchronous_standby, self.asynchronous_standby = (
            roles["sync_standby"],
            roles["replica"],
        )
        return True

    def _create_roles(self):
        sql = read_guide_config("roles.sql", _format_placeholders(self._passwords, "owner", "app"))
        command = [self._psql, "-Xq", "-v", "ON_ERROR_STOP=1", self.primary.conninfo]
        subprocess.run(command, input=sql, text=True, check=True)

    def _start_proxies(self, log_directory):
        directory = _create_directory("pooler")
        files = {
            "haproxy.cfg": read_guide_config("haproxy.cfg", {}),
            "pgbouncer.ini": read_guide_config("pgbouncer.ini", {"/etc/pgbouncer/": ""}),
            "userlist.txt": f'"broker_app" "{self._passwords["app"]}"\n',
        }
        for name, text in files.items():
            (directory / name).write_text(text)

        def start_program(name, *arguments):
            command = [find_executable(name), *arguments]
            return _create_program(
                name, self.pooler_host, directory, command, log_directory
            ).start()

        self.haproxy = start_program("haproxy", "-db", "-f", "haproxy.cfg")
        self.pooler = start_program("pgbouncer", "pgbouncer.ini")
        for address in ("primary.internal", f"pooler.internal:{POOLER_PORT}"):
            url = self.get_url("app", address).encode()
            wait_until(lambda url=url: PGconn.ping(url) == Ping.OK)
