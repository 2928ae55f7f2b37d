"""The PostgreSQL cluster that all targets use: the product's private cluster."""

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from broker.site.postgres.cluster import Cluster
from tests.bench.measurement import require
from tests.bench.processes import run_command

_SCHEMA_SQL = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION SELECT table_name || '.' || column_name FROM information_schema.columns
    WHERE table_schema = 'public'
    UNION SELECT prosrc FROM pg_proc WHERE pronamespace = 'public'::regnamespace
"""


class Database:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.url = make_conninfo(cluster.conninfo, dbname=name)
        self.environment = {
            "PGHOST": str(cluster.socket_dir),
            "PGPORT": "5432",
            "PGUSER": "broker",
            "PGDATABASE": name,
        }

    def fetch_rows(self, query, *parameters):
        # An open connection would prevent the database from being used as a template.
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def fetch_value(self, query, *parameters):
        return self.fetch_rows(query, *parameters)[0][0]

    def get_postmaster_pid(self):
        return int(self.fetch_value("SELECT pg_read_file('postmaster.pid')").split()[0])

    def vacuum(self, processes):
        program = self.cluster.bin_directory / "vacuumdb"
        run_command([program, "--analyze", "--jobs", processes, "--dbname", self.url], {})
        self.fetch_rows("CHECKPOINT")

    def read_schema(self):
        return set(self.fetch_rows(_SCHEMA_SQL))


class Postgres:
    def __init__(self, directory):
        self.cluster = Cluster(directory)
        self.cluster.acquire()
        self.control = self["postgres"]
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            require(self.control.fetch_value(f"SHOW {setting}") == "on", f"{setting} is off")

    def __getitem__(self, name):
        return Database(self.cluster, name)

    def __contains__(self, name):
        return bool(self.control.fetch_rows("SELECT 1 FROM pg_database WHERE datname = %s", name))

    def create(self, name, *, template="template0"):
        """Create the database `name` from `template`, dropping any that has that name."""
        self._execute_ddl("DROP DATABASE IF EXISTS {} WITH (FORCE)", name)
        self._execute_ddl("CREATE DATABASE {} TEMPLATE {} STRATEGY file_copy", name, template)
        if template != "template0":
            # Otherwise the broker would detect a failover, and pause dispatch.
            self[name].fetch_rows("DELETE FROM database_identity")
        return self[name]

    def rename(self, name, new_name):
        self._execute_ddl("DROP DATABASE IF EXISTS {} WITH (FORCE)", new_name)
        self._execute_ddl("ALTER DATABASE {} RENAME TO {}", name, new_name)

    def close(self):
        self.cluster.release()

    def _execute_ddl(self, statement, *names):
        self.control.fetch_rows(sql.SQL(statement).format(*map(sql.Identifier, names)))
