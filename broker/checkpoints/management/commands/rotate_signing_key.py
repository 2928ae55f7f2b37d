from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from broker.checkpoints import file_readers, jose, services
from broker.checkpoints.signing import SigningKeyMismatchError
from broker.core.actors import Actor
from broker.core.commands import BrokerCommand
from broker.core.startup import prepare_database


class Command(BrokerCommand):
    help = "Sign with BROKER_SIGNING_KEY from now on, in place of the key that signed so far."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        group = parser.add_mutually_exclusive_group(required=True)
        group.add_argument("--old-key", metavar="FILE", type=Path, help="Contains the old secret.")
        group.add_argument(
            "--old-jwks",
            metavar="FILE",
            type=Path,
            help="If the old secret is lost: a copy of /.well-known/jwks.json that you trust.",
        )

    def handle(self, *, old_key: Path | None, old_jwks: Path, **_: Any) -> None:
        if old_key:
            outgoing_key = jose.derive_private_key(file_readers.read_text(old_key))
        else:
            # Only the newest key: one that was replaced earlier may have leaked.
            outgoing_key, *_earlier = file_readers.read_key_set(old_jwks).keys.values()
        with suppress(SigningKeyMismatchError):
            prepare_database()
        try:
            keys = services.rotate_signing_key(outgoing_key, by=Actor.for_command())
        except services.KeyRotationError as error:
            raise CommandError(error) from None
        self.stdout.write(
            f"Key {keys.keys[-1]['kid']} signs from now on. Restart serve and jobs with it on "
            "every machine: until then they sign nothing. If the old key may have leaked, also "
            f"run: outcome-broker revoke_signing_key {outgoing_key.thumbprint()}"
        )
