"""No acknowledged write is lost, however `serve` or its private database terminates."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from broker.core.db import execute_sql
from broker.core.models import Heartbeat
from tests.support.database import drop_other_connections
from tests.support.effects import build_cancel_body
from tests.support.installation import create_authenticated_client, get_error_line, open_reference
from tests.support.loopback import Gate, respond_with
from tests.support.processes import MANAGE, build_environment
from tests.support.waiting import wait_until


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def test_sigterm_lets_a_request_in_flight_finish(serve, shipper, billing):
    billing.replies = gate = Gate(respond_with(200))
    server = serve(BROKER_ACTIONS=billing.path)
    with ThreadPoolExecutor() as pool:
        response = pool.submit(shipper.connect_to(server).post, "/effects", build_cancel_body())
        assert gate.reached.wait(60)

        server.process.terminate()
        wait_until(lambda: not is_listening(server))
        gate.open()

        assert response.result().json()["outcome"] == "COMMITTED"
    assert server.process.wait(90) == 0


def test_private_database_survives_crashes_and_stops_with_serve(install):
    installation = install()
    server = installation.serve(jobs=True)
    credentials = installation.add_shipper()
    http = create_authenticated_client(server, credentials)
    assert open_reference(http, "first").status_code == 201

    os.kill(installation.get_database_pid(), signal.SIGKILL)
    wait_until(lambda: open_reference(http, "second").is_success)

    server.kill()
    server = installation.serve()
    http = create_authenticated_client(server, credentials)
    assert [open_reference(http, key).status_code for key in ("first", "second")] == [200, 200]

    assert server.stop() == 0
    assert not installation.is_database_running()


def test_workers_exit_when_only_the_parent_is_killed(serve):
    server = serve()

    server.process.kill()

    wait_until(lambda: not is_listening(server))


def test_jobs_runs_all_polling_jobs_until_sigterm(db):
    job_names = {"position_events", "deliver_webhooks", "sign_checkpoints", "record_lost_attempts"}
    with subprocess.Popen([*MANAGE, "jobs"], env=build_environment()) as jobs:
        try:
            wait_until(lambda: job_names <= set(Heartbeat.objects.values_list("name", flat=True)))
        finally:
            jobs.terminate()

    assert jobs.returncode == 0


class SmallDisk:
    """A file system mounted on `directory`, visible only to commands run through `launcher`."""

    def __init__(self, holder, directory):
        self.launcher = ["nsenter", "--target", str(holder.pid), "--mount"]
        self._filler = Path(f"/proc/{holder.pid}/root{directory}/filler")

    def fill(self):
        with pytest.raises(OSError, match="No space"), self._filler.open("ab", 0) as filler:  # noqa: PT012
            for _ in range(300):
                filler.write(bytes(1 << 20))

    def free(self):
        self._filler.unlink()


@pytest.fixture
def small_disk(tmp_path):
    (directory := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=200m none "$0" && echo mounted && exec cat'
    command = ["sh", "-c", 'exec unshare --mount sh -c "$@"', "sh", script, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("Only root on Linux may mount a file system.")
        yield SmallDisk(holder, directory)


def test_full_disk_is_reported_and_loses_no_write(small_disk, install, tmp_path):
    installation = install(launcher=small_disk.launcher, BROKER_DATA_DIR=tmp_path / "disk/data")
    small_disk.fill()
    assert "No space left" in get_error_line(installation.run("pause"))
    small_disk.free()
    server = installation.serve()
    credentials = installation.add_shipper()
    http = create_authenticated_client(server, credentials)
    responses = [open_reference(http, "before")]

    small_disk.fill()
    while responses[-1].status_code == 201 and len(responses) < 1000:
        responses.append(open_reference(http, f"while-full-{len(responses)}"))
    assert (responses[-1].status_code, responses[-1].json()["code"]) == (503, "unavailable")
    assert http.get("/no-such-path").status_code == 404  # A new series for the metrics.
    wait_until(lambda: "No space left" in server.log.read_text())
    server.stop()
    assert "disk is full" in get_error_line(installation.run("pause"))

    small_disk.free()
    http = create_authenticated_client(installation.serve(), credentials)
    for response in responses[:-1]:
        assert http.get(response.headers["Location"]).json() == response.json()
    assert open_reference(http, "after").status_code == 201


def test_jobs_survive_connection_loss(serve):
    """A job deferred while the connections are down must not put the worker in a restart loop."""
    serve(jobs=True)
    deferred = "SELECT true FROM procrastinate_periodic_defers"
    wait_until(lambda: execute_sql(deferred))

    drop_other_connections()
    execute_sql("DELETE FROM procrastinate_periodic_defers")

    wait_until(lambda: execute_sql(deferred), timeout=120)
