from argparse import ArgumentParser

from broker.core.commands import BrokerCommand
from reconciliation.models import Pause


class BasePauseCommand(BrokerCommand):
    """The common arguments and output of `pause` and `resume`."""

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("actions", metavar="ACTION", nargs="*")
        parser.add_argument("--reason", metavar="TEXT", default="From the command line.")

    def print_paused_actions(self) -> None:
        paused = sorted(Pause.objects.values_list("action", flat=True))
        if Pause.EVERYTHING in paused:
            paused = ["every action, and disposal"]
        self.stdout.write(f"Paused: {', '.join(paused) or 'nothing'}.")
