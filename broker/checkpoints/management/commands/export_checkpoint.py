from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from broker.checkpoints import exports, services
from broker.checkpoints.destinations import DestinationError, get_destination
from broker.checkpoints.jose import InvalidSignatureError
from broker.core.actors import Actor
from broker.core.commands import BrokerCommand


class Command(BrokerCommand):
    help = "Sign a checkpoint, and send it to BROKER_CHECKPOINT_DESTINATION now."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--accept-rollback",
            metavar="REASON",
            type=str.strip,
            help="After a restore: audit that the last exported checkpoint is lost, and continue.",
        )

    def handle(self, *, accept_rollback: str | None, **_: Any) -> None:
        if (destination := get_destination()) is None:
            raise CommandError("Set BROKER_CHECKPOINT_DESTINATION to a directory or an https URL.")
        if accept_rollback == "":
            raise CommandError("--accept-rollback needs a reason, for the audit log.")
        try:
            services.create_checkpoint()
            checkpoint = (
                exports.accept_rollback(
                    destination, actor=Actor.for_command(), reason=accept_rollback
                )
                if accept_rollback
                else exports.export_checkpoint(destination)
            )
        except exports.DivergenceError as error:
            advice = "If a restore explains that, add --accept-rollback REASON."
            raise CommandError(f"{error} {advice}") from None
        except (exports.ExportError, DestinationError) as error:
            raise CommandError(error) from None
        except InvalidSignatureError as error:
            raise CommandError(f"The latest checkpoint {error}. Run verify_ledger.") from None
        self.stdout.write(
            f"Checkpoint {checkpoint.position} is exported."
            if checkpoint
            else "The ledger is empty, so there is nothing to export."
        )
