"""A served broker on a replicated database, and ways to interrupt a commit's wait."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from tests.support.effects import Billing, build_cancel_body
from tests.support.installation import create_authenticated_client, open_reference
from tests.support.loopback import LoopbackServer
from tests.support.outcomes import generate_key
from tests.support.processes import PYTHON, build_environment, run_command
from tests.support.replication import start_replicated_broker
from tests.support.waiting import wait_until

WAITING_BACKENDS = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
_DJANGO_SETUP = "import django; django.setup()\n"


class ServedBroker:
    """One server behind PgBouncer, which started before synchronous replication was turned on."""

    def __init__(self, primary_template, cleanup):
        self.replicated = cleanup.enter_context(start_replicated_broker(primary_template))
        self.database, self.installation = self.replicated.database, self.replicated.installation

        def start_loopback(script):
            cleanup.callback((loopback := LoopbackServer(script)).stop)
            return loopback

        self.billing = Billing(start_loopback, SimpleNamespace(), self.installation.directory)
        self.installation.variables |= {
            "BROKER_ACTIONS": self.billing.path,
            "BROKER_WEBHOOK_ALLOW": "127.0.0.1/32",
        }
        self.server = self.installation.serve()
        self.http = cleanup.enter_context(
            contextlib.closing(
                create_authenticated_client(self.server, self.replicated.credentials)
            )
        )
        self.database.add_standby()
        # The first effect has commits of its own, such as the one that pins its verifier.
        self.http.post("/effects", json=build_cancel_body("sub-first")).raise_for_status()

    def query(self, sql):
        return self.database.primary.query(sql, "broker")

    def get_direct_variables(self):
        """The environment of a process that bypasses PgBouncer."""
        return self.installation.variables | {
            "DATABASE_URL": self.replicated.get_direct_url(),
            "DJANGO_SETTINGS_MODULE": "broker.site.settings",
        }

    def run_python(self, source):
        return run_command(_DJANGO_SETUP + source, program=PYTHON, **self.get_direct_variables())

    @contextlib.contextmanager
    def start_paused_python(self, source):
        """Run `source`, behind PgBouncer, until it has printed a line and calls `input()`.

        Yields a function that lets it finish, and returns its standard error.
        """
        settings = {"DJANGO_SETTINGS_MODULE": "broker.site.settings"}
        with subprocess.Popen(
            [*PYTHON, _DJANGO_SETUP + source],
            env=build_environment(**self.installation.variables | settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stdout.readline(), process.stderr.read()
            yield lambda: process.communicate("\n")[1]

    def build_submission(self):
        """An outcome for a new reference."""
        reference = open_reference(self.http, generate_key()).raise_for_status().json()
        return {
            "executionReferenceId": reference["id"],
            "resourceVersion": reference["resourceVersion"],
            "status": "inProgress",
            "participantConfirmations": [{"organizationId": "shipper", "status": "confirmed"}],
            "deduplicationKey": generate_key(),
        }

    def count_dispatches(self, subscription):
        return sum(call.target.endswith(f"/{subscription}") for call in self.billing.sent)

    def stop_standby(self):
        """Stop it while no background write is due, so that only the test's commits wait."""
        wait_until(lambda: not self.query("SELECT FROM pending_event"))
        self.database.standby.kill()

    def start_standby(self):
        if not self.database.standby.is_running():
            self.database.standby.start()
        self.database.wait_for_standby()
        wait_until(self.server.is_ready)

    def interrupt_commit(self, write, *, table, interrupt):
        """Call `write`, pass the pid of its waiting commit to `interrupt`, and return its result.

        The commit is the one that has written to `table`.
        """
        find_backend = (
            f"SELECT pid {WAITING_BACKENDS} AND pid IN (SELECT pid FROM pg_locks"
            f" WHERE relation = '{table}'::regclass AND mode = 'RowExclusiveLock')"
        )
        with ThreadPoolExecutor() as executor:
            result = executor.submit(write)
            [(pid,)] = wait_until(lambda: self.query(find_backend))
            interrupt(pid)
            return result.result()

    def cancel_backend(self, pid):
        self.query(f"SELECT pg_cancel_backend({pid})")

    def terminate_backend(self, pid):
        self.query(f"SELECT pg_terminate_backend({pid})")

    def restart_primary(self, _pid):
        self.database.primary.kill()
        self.database.primary.start()


def call_concurrently(**calls):
    """Each call's result by its name. All start before the server's circuit breaker opens."""
    with ThreadPoolExecutor(len(calls)) as executor:
        futures = {name: executor.submit(call) for name, call in calls.items()}
    return {name: future.result() for name, future in futures.items()}


def get_statuses(responses):
    return {name: response.status_code for name, response in responses.items()}
