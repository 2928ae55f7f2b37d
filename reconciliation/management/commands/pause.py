from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from broker.core.actors import Actor
from reconciliation.management.base import BasePauseCommand
from reconciliation.models import DataLoss
from reconciliation.services.controls import pause_actions
from reconciliation.services.data_loss import record_data_loss


class Command(BasePauseCommand):
    help = "Stop dispatching these actions; with none named, all of them, and disposal too."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--data-lost",
            action="store_true",
            help="the database may lack commits, as after a disk snapshot was restored: "
            "for a week after `resume`, proposals read their verifier first",
        )

    def handle(self, *, actions: list[str], reason: str, data_lost: bool, **_: Any) -> None:
        if data_lost and actions:
            raise CommandError("--data-lost pauses every action, so name none.")
        if data_lost:
            record_data_loss(DataLoss.Cause.REPORTED, actor=Actor.for_command(), reason=reason)
        else:
            pause_actions(actions, actor=Actor.for_command(), reason=reason)
        self.print_paused_actions()
