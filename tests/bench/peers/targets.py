"""Starts the peers, and verifies what they wrote."""

import json
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.bench import load, payloads
from tests.bench.broker_target import WORKERS
from tests.bench.measurement import RunResult, require
from tests.bench.payloads import generate_key
from tests.bench.processes import Service, Worker, create_http_client
from tests.bench.targets import Target
from tests.support.machine import find_free_port

PEERS_DIRECTORY = Path(__file__).parent
TOKEN = "bench-token"
BODY = json.dumps(payloads.build_peer_submission("", generate_key())["body"])


class Peer(Target):
    def __init__(self, database):
        self.database, self.port = database, find_free_port()
        database.fetch_rows((PEERS_DIRECTORY / "schema.sql").read_text())

    def build_submission_request(self, chain, key):
        return load.build_request("/outcomes", TOKEN, payloads.build_peer_submission(chain.id, key))


class EventSourced(Peer):
    name = "eventsourcing"
    MODULE = "tests.bench.peers.event_sourced"

    def __init__(self, database, directory, stack):
        super().__init__(database)
        self.worker = stack.enter_context(closing(Worker(database.environment)))
        self.add_chains(0, 0)  # It creates the tables, which the servers would race to do.
        environment = database.environment | {"CREATE_TABLE": "n"}
        for index in range(WORKERS):
            code = f"import {self.MODULE} as m; m.run_server({self.port}, {index}, {WORKERS})"
            log = directory / f"{database.name}-{index}.log"
            server = Service([sys.executable, "-c", code], environment, log)
            stack.enter_context(closing(server))
            server.wait_for_line("startup complete")

    def find_chains(self, count, length):
        query = """
            SELECT originator_id::text FROM outcomes_events
            GROUP BY originator_id HAVING count(*) = %s + 1 LIMIT %s
        """
        return self.database.fetch_rows(query, length, count)

    def add_chains(self, count, length):
        self.worker.call(f"{self.MODULE}:add_chains", count, length)
        self.database.fetch_rows("ANALYZE outcomes_events")

    def count_written(self, ids, prefix, length):
        query = """
            SELECT count(*), count(DISTINCT originator_id) FROM outcomes_events
            WHERE originator_id = ANY(%s::uuid[])
              AND position(%s IN state) > 0 AND originator_version > %s + 1
        """
        return self.database.fetch_rows(query, ids, prefix.encode(), length)[0]


class Stock(Peer):
    name = "stock Django"

    def __init__(self, database, directory, stack):
        super().__init__(database)
        command = [sys.executable, "-m", "gunicorn", "-w", WORKERS, "-b", f"127.0.0.1:{self.port}"]
        command += ["--no-control-socket", "django.core.wsgi:get_wsgi_application()"]
        settings = {"DJANGO_SETTINGS_MODULE": "tests.bench.peers.stock.settings"}
        server = Service(
            command, database.environment | settings, directory / f"{database.name}.log"
        )
        stack.enter_context(closing(server)).wait_for_port(self.port)

    def find_chains(self, count, length):
        query = "SELECT id::text FROM reference WHERE version = %s LIMIT %s"
        return self.database.fetch_rows(query, length, count)

    def add_chains(self, count, length):
        statement = """
            WITH new AS (
                INSERT INTO reference
                SELECT id, %s, CASE WHEN length > 0 THEN md5(id::text || length)::uuid END, length
                FROM (SELECT gen_random_uuid() id, %s length FROM generate_series(1, %s)) drafts
                RETURNING id, version
            )
            INSERT INTO outcome
            SELECT md5(id::text || seq)::uuid, id, seq,
                   CASE WHEN seq > 1 THEN md5(id::text || seq - 1)::uuid END, 'seed-' || seq,
                   'inProgress', %s, encode(sha256('seed'), 'hex'), 'shipper', now()
            FROM new, generate_series(1, version) seq
        """
        self.database.fetch_rows(statement, list(payloads.PARTIES), length, count, BODY)
        self.database.fetch_rows("ANALYZE reference, outcome")

    def build_history_request(self, chain):
        return load.build_request(f"/references/{chain.id}/outcomes", TOKEN)

    def read_history(self, chain):
        with create_http_client(self.port, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            return http.get(f"/references/{chain.id}/outcomes").json()

    def count_written(self, ids, prefix, length):
        query = """
            SELECT count(*), count(*) FILTER (WHERE o.id = r.head_id)
            FROM outcome o JOIN reference r ON r.id = o.reference_id
            WHERE r.id = ANY(%s::uuid[]) AND starts_with(dedup_key, %s) AND seq > %s
        """
        return self.database.fetch_rows(query, ids, prefix, length)[0]


class Pgbench:
    """The append as bare SQL, a transaction for each record, with no HTTP."""

    name = "pgbench"
    REFERENCES = 50_000

    def __init__(self, database):
        self.database = database
        database.fetch_rows((PEERS_DIRECTORY / "schema.sql").read_text())
        statement = """
            INSERT INTO reference
            SELECT ('00000000-0000-4000-8000-' || lpad(n::text, 12, '0'))::uuid, %s, NULL, 0
            FROM generate_series(1, %s) n
        """
        database.fetch_rows(statement, list(payloads.PARTIES), self.REFERENCES)
        database.fetch_rows("VACUUM ANALYZE reference")

    def run_appends(self, connections, seconds, _count):
        count = "SELECT count(*) FROM outcome"
        before = self.database.fetch_value(count)
        command = [self.database.cluster.bin_directory / "pgbench", "-n", "-M", "prepared"]
        command += [
            f"-c{connections}",
            f"-T{max(1, round(seconds))}",
            "-f",
            PEERS_DIRECTORY / "append.sql",
        ]
        command += ["-D", f"body={BODY}", "-D", f"references={self.REFERENCES}", self.database.url]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        transaction_count = int(re.search(r"actually processed: (\d+)", output)[1])
        require(
            self.database.fetch_value(count) - before == transaction_count,
            "pgbench did not write every row",
        )
        return RunResult(
            transaction_count, transaction_count / float(re.search(r"tps = ([\d.]+)", output)[1])
        )
