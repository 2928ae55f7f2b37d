"""The duration of each command, and of the demo's first start."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.bench import billing, payloads
from tests.bench.processes import Service, run_command
from tests.bench.report import format_duration, format_megabytes, print_table
from tests.support.machine import MANAGE, ROOT, find_free_port


def measure_commands(harness):
    """each command, from its start until it ends or is ready, on a nearly empty ledger"""
    harness.start_billing()
    with (
        harness.start_temporary_broker("--no-jobs") as broker,
        tempfile.TemporaryDirectory() as directory,
    ):
        rows = []
        for arguments, environment in _iter_command_lines(harness, broker, Path(directory)):
            seconds, peak = run_command([*MANAGE, *arguments], broker.environment | environment)
            rows.append((f"`{arguments[0]}`", format_duration(seconds), format_megabytes(peak)))
        port, log = find_free_port(), Path(directory, "log")

        def has_heartbeat():
            return broker.database.fetch_rows("SELECT 1 FROM heartbeat")

        for arguments, wait in (
            (["jobs"], lambda service: service.wait_for(has_heartbeat)),
            (["serve", "--port", port], lambda service: service.wait_for_port(port, "/readyz")),
        ):
            started_at = time.perf_counter()
            with closing(Service([*MANAGE, *arguments], broker.environment, log)) as service:
                wait(service)
                rows.append(
                    (f"`{arguments[0]}`", format_duration(time.perf_counter() - started_at), "")
                )
    print_table("Commands", ("command", "time", "peak resident"), rows)


def _iter_command_lines(harness, broker, directory):
    [effect] = broker.run_effects(billing.UNKNOWN, 1, 60, 1)[1]
    [chain] = broker.get_chains(1, 10)
    bundle, keys, backup = directory / "bundle", directory / "keys", directory / "backup"
    with broker.keep_running():
        for file, path in (
            (bundle, f"/execution-references/{chain.id}/evidence"),
            (keys, "/.well-known/jwks.json"),
        ):
            file.write_bytes(broker.http.get(path).raise_for_status().content)
    for arguments in (
        ["help"],
        ["migrate"],
        ["add_partner", "forwarder"],
        ["add_relationship", "forwarding", "--organizations", "forwarder", payloads.SHIPPER],
        ["add_staff", "support-1", "--role", "support"],
        ["check_actions"],
        ["pause"],
        ["resume"],
        ["recover", effect, "--reason", "Timing."],
        ["verify_ledger"],
        ["verify_bundle", bundle, "--key", keys],
        ["backup", backup],
    ):
        yield arguments, {}
    restore_environment = {"BROKER_DATA_DIR": str(directory / "data")}
    yield (
        ["restore", backup],
        harness.build_environment(harness.postgres.create("restored")) | restore_environment,
    )


def measure_demo(harness):
    """`make demo` in a new clone of the last commit, as its two steps"""
    with tempfile.TemporaryDirectory() as directory:
        clone = Path(directory, "clone")
        run_command(["git", "clone", "--quiet", ROOT, clone], {})
        # The parent make's flags would change this one's behaviour.
        install_seconds, _ = run_command(["make", "install"], {"MAKEFLAGS": ""}, directory=clone)
        # As the Makefile does, but on a port that is free.
        command = [clone / ".venv/bin/python", "manage.py", "demo", "--port", find_free_port()]
        started_at = time.perf_counter()
        with closing(Service(command, {}, Path(directory, "log"), directory=clone)) as service:
            service.wait_for_line("Ctrl-C stops the demo")
            startup_seconds = time.perf_counter() - started_at
    row = map(
        format_duration, (install_seconds, startup_seconds, install_seconds + startup_seconds)
    )
    print_table("`make demo`", ("installing", "until it prints the logins", "in all"), [row])
