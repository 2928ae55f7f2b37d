"""A PostgreSQL primary, its standby and PgBouncer, for tests that control each step of a failover.

They can build states that Patroni prevents. The drill, which runs Patroni, does not use this.
"""

import itertools
import shutil
import signal
import subprocess

import psycopg
from django.conf import settings
from psycopg.pq import PGconn, Ping

from broker.site.postgres import binaries
from tests.fault_injection.programs import (
    Program,
    find_executable,
    get_unprivileged_options,
    grant_ownership,
    read_guide_config,
)
from tests.support.processes import find_free_port
from tests.support.waiting import wait_until

# Consecutive nodes alternate between these.
CLUSTER_NAMES = ("db1", "db2")
STANDBY_NAMES = "ANY 1 (db1, db2)"


class Node(Program):
    """One PostgreSQL server. Its superuser connects through a Unix socket in `directory`."""

    def __init__(self, name, directory, programs, cluster_name, hosts="127.0.0.1"):
        self.data, self.port = directory / name, find_free_port()
        self.conninfo = f"host={directory} port={self.port} user=postgres"
        command = [programs / "postgres", "-D", self.data, "-p", self.port, "-k", directory]
        command += ["-h", hosts, f"--cluster_name={cluster_name}"]
        super().__init__(name, directory, command, **get_unprivileged_options())

    def start(self):
        super().start()
        wait_until(self._is_accepting, timeout=120)
        return self

    def _is_accepting(self):
        assert self.is_running(), self.log.read_text()
        return PGconn.ping(self.conninfo.encode()) == Ping.OK

    def query(self, sql, database="postgres"):
        with psycopg.connect(self.conninfo, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def set_parameter(self, name, value):
        """Set a server parameter with ALTER SYSTEM, and wait until new sessions have it."""
        self.query(f"ALTER SYSTEM SET {name} = '{value}'")
        self.query("SELECT pg_reload_conf()")
        wait_until(lambda: self.query(f"SHOW {name}") == [(value,)])

    def restart_as_standby(self):
        """Demote it as Patroni does: a fast shutdown, then a start in recovery with no primary."""
        self.stop(signal.SIGINT)
        (self.data / "standby.signal").touch()
        self.start()

    def promote(self):
        assert self.query("SELECT pg_promote(wait_seconds => 120)") == [(True,)]

    def kill(self):
        """An immediate shutdown: every process exits at once, with no checkpoint."""
        if self.is_running():
            self.stop(signal.SIGQUIT)


class Database:
    """Starts a primary with the guide's roles, and with no standby or pooler.

    `cleanup`, an ExitStack, stops every process. `template` is a stopped primary's data
    directory, which is copied instead of running initdb. `passwords` has those of the roles
    `owner` and `app`.
    """

    def __init__(self, directory, cleanup, *, passwords, template=None):
        self.directory, self._cleanup, self._passwords = directory, cleanup, passwords
        self.programs = binaries.find_server(settings.BROKER_DATA_DIR)
        self._numbers = itertools.count(1)
        self.standby = self.pooler = None
        self.pooler_port = find_free_port()
        self.primary = self._create_node()
        if template:
            self._run("/bin/cp", "-a", template, self.primary.data)
            self.primary.start()
        else:
            self._initialize_primary()

    def start_pooler(self):
        self._configure_pooler()
        command = [find_executable("pgbouncer"), "pgbouncer.ini"]
        self.pooler = Program("pgbouncer", self.directory, command, **get_unprivileged_options())
        self._cleanup.callback(self.pooler.kill)
        self.pooler.start()
        conninfo = self.get_url("app", self.pooler_port).encode()
        wait_until(lambda: PGconn.ping(conninfo) == Ping.OK)

    def create_base_backup(self):
        """Return a stopped node whose data directory is a base backup of the primary."""
        node = self._create_node()
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self._run("pg_basebackup", "-d", self.primary.conninfo, "-D", node.data, *options)
        return node

    def add_standby(self, *, synchronous=True):
        """Attach a new standby, and wait until it is streaming."""
        self.standby = node = self.create_base_backup()
        if synchronous:
            self.primary.set_parameter("synchronous_standby_names", STANDBY_NAMES)
            # Not in the base backup, if this primary had no standby before.
            with (node.data / "postgresql.auto.conf").open("a") as conf:
                conf.write(f"synchronous_standby_names = '{STANDBY_NAMES}'\n")
        node.start()
        self.wait_for_standby(synchronous=synchronous)

    def start_wal_archiver(self):
        """Attach `pg_receivewal --synchronous`, which confirms WAL and cannot be promoted."""
        archive = self.directory / "wal-archive"
        archive.mkdir(exist_ok=True)
        grant_ownership(archive)
        command = [self.programs / "pg_receivewal", "--synchronous", "-D", archive]
        command += ["-d", self.primary.conninfo]
        archiver = Program(
            "pg_receivewal", self.directory, command, **get_unprivileged_options()
        ).start()
        self._cleanup.callback(archiver.kill)
        has_flushed = (
            "SELECT FROM pg_stat_replication"
            " WHERE application_name = 'pg_receivewal' AND flush_lsn IS NOT NULL"
        )
        wait_until(lambda: self.primary.query(has_flushed))
        return archiver

    def get_url(self, role, port):
        return f"postgresql://broker_{role}:{self._passwords[role]}@127.0.0.1:{port}/broker"

    def fail_over(self):
        """Crash the primary and promote the standby.

        A standby that was stopped earlier lacks the primary's WAL since then.
        """
        self.primary.kill()
        if not self.standby.is_running():
            self.standby.start()
        shutil.rmtree(self.primary.data)
        self.primary, self.standby = self.standby, None
        self.primary.promote()
        if self.pooler:
            self._configure_pooler()
            self.pooler.process.send_signal(signal.SIGHUP)

    def wait_for_standby(self, *, synchronous=True):
        """Wait until the standby has flushed the WAL that the primary had flushed at the call."""
        [(lsn,)] = self.primary.query("SELECT pg_current_wal_flush_lsn()::text")
        caught_up = (
            f"SELECT FROM pg_stat_replication WHERE state = 'streaming' AND flush_lsn >= '{lsn}'"
            f" AND (sync_state <> 'async') = {synchronous}"
        )
        wait_until(lambda: self.primary.query(caught_up), timeout=120)

    def _create_node(self):
        number = next(self._numbers)
        cluster_name = CLUSTER_NAMES[(number - 1) % len(CLUSTER_NAMES)]
        node = Node(f"postgres-{number}", self.directory, self.programs, cluster_name)
        self._cleanup.callback(node.kill)
        return node

    def _initialize_primary(self):
        node = self.primary
        access = ["--auth-local=trust", "--auth-host=scram-sha-256", "--username=postgres"]
        self._run("initdb", "-D", node.data, *access, "-E", "UTF8", "--no-locale", "--no-sync")
        with (node.data / "postgresql.conf").open("a") as conf:
            # The interval at which a standby reconnects to a restarted primary.
            conf.write("wal_retrieve_retry_interval = 200ms\n")
        node.start()
        self._create_roles()

    def _create_roles(self):
        passwords = {
            f"{role.upper()}_PASSWORD": password for role, password in self._passwords.items()
        }
        sql = read_guide_config("roles.sql", passwords)
        self._run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", self.primary.conninfo, input=sql)

    def _configure_pooler(self):
        (self.directory / "userlist.txt").write_text(f'"broker_app" "{self._passwords["app"]}"\n')
        replacements = {
            "host=primary.internal port=5432": f"host=127.0.0.1 port={self.primary.port}",
            "pooler.internal": "127.0.0.1",
            "6432": self.pooler_port,
            "/etc/pgbouncer/": "",
        }
        (self.directory / "pgbouncer.ini").write_text(
            read_guide_config("pgbouncer.ini", replacements)
        )

    def _run(self, program, *arguments, **options):
        result = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.directory,
            capture_output=True,
            text=True,
            **get_unprivileged_options() | options,
        )
        assert result.returncode == 0, result.stderr
