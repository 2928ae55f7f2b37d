"""Startup and shutdown of the demo's processes."""

import io
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import httpx
from django.core.management import call_command
from django.core.management.base import CommandError

from broker.core.jobs import is_job_runner_alive
from broker.core.processes import start_command, stop_process
from broker.core.startup import prepare_database
from broker.site.demo import clock, fixtures, lockout, seed
from broker.site.demo.billing import PLANS_URL_VARIABLE, URL_VARIABLE, BillingServer, BillingSystem
from broker.site.demo.outcome_scenarios import Shipment
from broker.site.server import ports
from broker.verification import services
from broker.verification.integrity import LedgerVerifier

HOST = "127.0.0.1"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_WELCOME_MESSAGE = """
Open the portal at {url}/admin/ and sign in with one of these names and passwords:

{logins}

As support-1, search for sub-381 and verify it. Then end the billing outage on the home page.
As compliance-1, see what is due for review. A disposal needs compliance-2 as well.

The API is described at {url}/docs. To call it as the partner "shipper":

export BROKER_URL={url} CLIENT_ID={client_id} CLIENT_SECRET={secret} \
TOKEN={token} REFERENCE={reference}
curl -H "Authorization: Bearer {token}" "{url}/effects?subject=subscription:sub-381"

Ctrl-C stops the demo and removes its data."""


class _ChildProcesses(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(
        self, command: str, *arguments: str, pass_fds: Sequence[int] = (), **environment: str
    ) -> None:
        self._running[command] = start_command(
            command, *arguments, "--verbosity", "0", pass_fds=pass_fds, **environment
        )
        self.callback(stop_process, self._running[command])

    def wait_until(self, condition: Callable[[], bool], *, interval: float = 0.05) -> None:
        while not condition():
            for command, child in self._running.items():
                if child.poll() is not None:
                    raise CommandError(f"The demo's `{command}` process exited unexpectedly.")
            time.sleep(interval)


def run_demo(port: int, write_output: Callable[[str], None]) -> None:
    """Seed the demo and serve it on `port` until one of `STOP_SIGNALS` arrives."""
    # The server inherits this socket, so no other process can ever receive the demo's requests.
    listener = ports.open_listener(HOST, port)
    with listener, suppress(KeyboardInterrupt), _ChildProcesses() as children:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, _interrupt_once)
        write_output("Starting a temporary broker, and seeding it with two weeks of traffic.")
        write_output(_start_demo(listener, children))
        children.wait_until(lambda: False, interval=0.5)


def _interrupt_once(*_: object) -> None:
    """Raise KeyboardInterrupt, and ignore further signals so that cleanup can finish."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _start_demo(listener: socket.socket, children: _ChildProcesses) -> str:
    port = listener.getsockname()[1]
    url = f"http://{HOST}:{port}"
    billing = BillingSystem()
    billing_server, plans_server = BillingServer(billing), BillingServer(billing)
    billing_server.start()
    os.environ.update({URL_VARIABLE: billing_server.url, PLANS_URL_VARIABLE: plans_server.url})
    os.environ.update(
        BROKER_ALERT_WEBHOOK=f"{billing_server.url}/hooks/working", BROKER_ALERT_FORMAT="slack"
    )
    clock.set_clock_offset(seed.HISTORY_DURATION)
    # The job runner starts after seeding: it would treat each clock jump as a stalled worker.
    children.start(
        *("serve", "--port", str(port), "--workers", "1", "--no-jobs"),
        pass_fds=[listener.fileno()],
        **{ports.LISTENER_VARIABLE: str(listener.fileno())},
    )
    prepare_database()
    passwords = fixtures.add_all_staff()
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        context = fixtures.DemoContext(
            fixtures.add_partners(http), billing, billing_server, plans_server
        )
        children.wait_until(lambda: _is_server_ready(http))
        for partner in context.partners.values():
            partner.authenticate()
        seed.seed_database(context)
        lockout.add_locked_staff(http)
        _verify_ledger()
        children.start("jobs", BROKER_VERIFY_RATE="5")  # Slow enough to show progress.
        reference = Shipment(context).id
    children.wait_until(is_job_runner_alive)
    logins = "\n".join(f"  {name:<16} {password}" for name, password in passwords.items())
    return _WELCOME_MESSAGE.format(
        url=url,
        logins=logins,
        client_id=context.shipper.credentials.client,
        secret=context.shipper.credentials.secret,
        token=context.shipper.token,
        reference=reference,
    )


def _verify_ledger() -> None:
    """Record a finished run, so that the portal does not open with the daily one overdue."""
    call_command("export_checkpoint", stdout=io.StringIO())
    run = services.start_run(by=fixtures.COMPLIANCE_1)
    services.execute_run(
        run, LedgerVerifier(), on_violation=lambda _: None, on_progress=lambda _: None
    )


def _is_server_ready(http: httpx.Client) -> bool:
    try:
        return http.get("/healthz", timeout=1).is_success
    except httpx.TransportError:
        return False
