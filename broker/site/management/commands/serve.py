import os
from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management.base import CommandError

from broker.core.commands import BrokerCommand
from broker.core.processes import exit_with_parent, supervise_command
from broker.core.startup import prepare_database, service_starting
from broker.site.server import ports, runner


class Command(BrokerCommand):
    help = "Migrate, serve the API and the portal, and run the background jobs."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument(
            "--workers", type=int, default=min(os.cpu_count() or 1, 4), help="server processes"
        )
        parser.add_argument("--no-jobs", action="store_true", help="`jobs` runs elsewhere")

    def handle(self, *, host: str, port: int, workers: int, no_jobs: bool, **_: Any) -> None:
        if workers < 1 or not 0 < port < 65536:
            raise CommandError("--workers must be 1 or more, and --port from 1 to 65535.")
        exit_with_parent()
        reservation = ports.reserve_port(host, port)
        address = reservation.address
        prepare_database(self.write_status, may_upgrade=True)
        service_starting.send(None)
        local_url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        url = settings.BROKER_PUBLIC_URL or local_url
        self.write_status(f"Serving the API at {url} and the portal at {url}/admin/")
        if not User.objects.filter(is_staff=True).exists():
            self.write_status(
                "There is no staff yet: outcome-broker add_staff NAME --role administrator"
            )
        with nullcontext() if no_jobs else supervise_command("jobs"):
            runner.run_server(reservation, workers=workers)
