from argparse import ArgumentParser
from datetime import datetime
from typing import Any

from django.core.management.base import CommandError
from django.db import transaction

from broker.core import db
from broker.core.actors import Actor
from broker.core.timestamps import format_time
from reconciliation import registry
from reconciliation.actions.loader import ActionsFileError
from reconciliation.management.base import BasePauseCommand
from reconciliation.models import DataLoss
from reconciliation.services import data_loss
from reconciliation.services.controls import resume_actions


class Command(BasePauseCommand):
    help = (
        "Start dispatching these actions again. With none named, lift the general pause and the "
        "suspension after a restore, but no action's own pause."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        options = parser.add_mutually_exclusive_group()
        options.add_argument(
            "--nothing-lost",
            action="store_true",
            help="after a planned move: proposals need not read their verifier first",
        )
        options.add_argument(
            "--waive-wait",
            action="store_true",
            help="no lost request can still land: dispatch as soon as the verifier finds nothing",
        )

    def handle(
        self, *, actions: list[str], reason: str, nothing_lost: bool, waive_wait: bool, **_: Any
    ) -> None:
        if actions and (nothing_lost or waive_wait):
            raise CommandError("--nothing-lost and --waive-wait cover every action, so name none.")
        actor = Actor.for_command()
        with transaction.atomic():
            resume_actions(actions, actor=actor, reason=reason, nothing_lost=nothing_lost)
            if waive_wait:
                data_loss.waive_wait(actor=actor, reason=reason)
        self.print_paused_actions()
        losses = data_loss.get_active_losses()
        if ends := [loss.checks_end_at for loss in losses if loss.checks_end_at]:
            self.stdout.write(
                f"Effects may have been lost. Until {_format_second(max(ends))}, each proposal "
                "reads its verifier before it is dispatched."
            )
            self._print_waits(losses)

    def _print_waits(self, losses: list[DataLoss]) -> None:
        try:
            actions = registry.get_catalog().actions
        except ActionsFileError as error:
            self.stdout.write(f"/admin/data-loss/ shows how long each may have to wait. {error}")
            return
        now = db.get_database_time()
        ends = {name: data_loss.get_wait_end(actions[name], losses) for name in sorted(actions)}
        if waiting := {name: end for name, end in ends.items() if end > now}:
            self.stdout.write("One that is not found gets 503 while a lost request can still land:")
            for name, end in waiting.items():
                self.stdout.write(f"  {name}  until {_format_second(end)}")
            self.stdout.write("If none can, run: outcome-broker resume --waive-wait")


def _format_second(value: datetime) -> str:
    return format_time(value.replace(microsecond=0))
