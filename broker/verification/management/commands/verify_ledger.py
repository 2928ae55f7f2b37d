import argparse
import logging
import os
import sys
from pathlib import Path
from typing import Any

from broker.checkpoints.integrity import read_saved_checkpoint
from broker.core.commands import BrokerCommand
from broker.core.processes import exit_with_parent
from broker.portal.display import format_count
from broker.verification import services
from broker.verification.integrity import LedgerVerifier
from broker.verification.management.console import run_verification
from broker.verification.models import Verification

logger = logging.getLogger(__name__)


class Command(BrokerCommand):
    help = "Check every record, effect, event and checkpoint. Exits 0 when intact, 1 when not."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--checkpoint",
            metavar="FILE",
            type=Path,
            action="append",
            default=[],
            help="A saved response of GET /checkpoints/latest, which the ledger must contain.",
        )
        parser.add_argument("--run", help=argparse.SUPPRESS)

    def handle(self, *, checkpoint: list[Path], run: str | None, **_: Any) -> None:
        verifier = LedgerVerifier([read_saved_checkpoint(path) for path in checkpoint])
        if not run:
            self.verify_in_terminal(verifier)
        elif acquired_run := services.acquire_run(run):
            self.verify_in_background(acquired_run, verifier)

    def verify_in_background(self, run: Verification, verifier: LedgerVerifier) -> None:
        exit_with_parent()
        os.nice(10)
        services.execute_run(run, verifier, on_violation=lambda _: None, on_progress=lambda _: None)
        if run.flaw_count:
            count_text = format_count(run.flaw_count, "flaw")
            logger.warning("The ledger is damaged: verification %s found %s.", run.id, count_text)

    def verify_in_terminal(self, verifier: LedgerVerifier) -> None:
        if run_verification(verifier, self.stdout):
            sys.exit(1)
        for saved in verifier.saved_checkpoints:
            self.stdout.write(f"It holds the kept checkpoint of {saved['signedAt']}.")
        self.stdout.write("The ledger is intact.")
