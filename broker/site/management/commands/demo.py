from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from broker.core.commands import BrokerCommand
from broker.site.demo import environment
from broker.site.demo.run import run_demo


class Command(BrokerCommand):
    help = "Serve sample data from a temporary database, with a sample billing system."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *, port: int, settings: str | None, **_: Any) -> None:
        if settings or not environment.is_isolated():
            raise CommandError(
                "The demo has its own settings. Start it with `outcome-broker demo`."
            )
        if not 0 < port < 65536:
            raise CommandError("--port must be from 1 to 65535.")
        run_demo(port, self.write_status)
