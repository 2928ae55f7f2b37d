"""`serve` and `demo` keep their port to themselves, and `serve` replaces killed workers."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.installation import get_error_line
from tests.support.processes import MANAGE, Server, build_environment, find_free_port, run_command
from tests.support.waiting import wait_until


def list_worker_pids(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children")
    return {
        int(pid) for pid in children.read_text().split() if b"spawn_main" in read_command_line(pid)
    }


def read_command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except FileNotFoundError, ProcessLookupError:
        return b""


def test_serve_survives_workers_killed_in_quick_succession(serve):
    server, killed_pids = serve(spawn_worker=True), set()

    def find_new_workers():
        assert server.process.poll() is None, server.log.read_text()
        return list_worker_pids(server) - killed_pids

    for _ in range(3):
        (pid,) = wait_until(find_new_workers)
        os.kill(pid, signal.SIGKILL)
        killed_pids.add(pid)

    wait_until(server.is_ready, timeout=120)
    assert server.stop() == 0


def test_serve_exits_when_workers_cannot_start(serve, billing):
    server = serve(spawn_worker=True, BROKER_ACTIONS=billing.path)
    billing.path.write_text("not TOML")

    os.kill(list_worker_pids(server).pop(), signal.SIGKILL)

    assert server.process.wait(180) == 1


def test_metrics_are_served_under_any_host_name(serve, shipper):
    scraper = shipper.connect_to(serve(BROKER_PUBLIC_URL="https://broker.example.com"))
    scraper.http.headers["Host"] = "server-1.internal:8000"

    assert "broker_jobs_running" in scraper.get("/metrics").raise_for_status().text
    assert scraper.get("/events").status_code == 400
    del scraper.http.headers["Authorization"]
    assert scraper.get("/metrics").status_code == 401


def test_serve_holds_its_port_while_it_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_database:
        url = f"postgresql://127.0.0.1:{silent_database.getsockname()[1]}/broker?connect_timeout=99"
        server = Server(tmp_path / "serve.log", DATABASE_URL=url)
        silent_database.settimeout(120)
        try:
            with silent_database.accept()[0], pytest.raises(OSError, match="already in use"):
                socket.create_server(("127.0.0.1", server.port)).close()
        finally:
            server.kill()


def test_demo_sends_nothing_to_a_server_that_holds_its_port():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other_server:
        port = other_server.getsockname()[1]

        assert "Address already in use" in get_error_line(run_command("demo", "--port", port))

        other_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            other_server.accept()


def test_no_server_can_take_the_port_of_a_starting_demo():
    command = [*MANAGE, "demo", "--port", str(port := find_free_port())]
    with subprocess.Popen(command, env=build_environment(), stdout=subprocess.PIPE) as demo:
        try:
            assert demo.stdout.readline().startswith(b"Starting")
            with pytest.raises(OSError, match="already in use"):
                socket.create_server(("127.0.0.1", port), reuse_port=True).close()
        finally:
            demo.terminate()
