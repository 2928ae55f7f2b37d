import re
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError

from broker.checkpoints import services, signing
from broker.core.actors import Actor
from broker.core.commands import BrokerCommand
from broker.portal.display import format_count
from broker.verification.integrity import LedgerVerifier
from broker.verification.management.console import run_verification
from broker.verification.signed_tokens import SignedTokenCollector

KEY_ID_PATTERN = re.compile(r"[\w-]{43}")


class Command(BrokerCommand):
    help = "Stop trusting a replaced signing key, so that its bundles no longer verify."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("key_id", metavar="KEY_ID", type=str.strip, help="Its `kid`.")
        parser.add_argument(
            "--allow-damage",
            action="store_true",
            help="Revoke despite integrity violations. Affected tokens are not countersigned.",
        )
        parse_args = parser.parse_args
        parser.parse_args = lambda args: parse_args(_escape_key_ids(args))  # type: ignore[assignment,method-assign]

    def handle(self, *, key_id: str, allow_damage: bool, **_: Any) -> None:
        try:
            count = self._verify_and_revoke(key_id, allow_damage=allow_damage)
        except services.KeyRevocationError as error:
            raise CommandError(error) from None
        countersigned = format_count(
            count, "checkpoint or certificate", "checkpoints and certificates"
        )
        self.stdout.write(
            f"Key {key_id} is revoked, and the current key countersigned {countersigned}. "
            "Tell those who hold bundles to fetch /.well-known/jwks.json and their bundles again."
        )

    def _verify_and_revoke(self, key_id: str, *, allow_damage: bool) -> int:
        keys = signing.get_trusted_keys()
        services.check_revocable(key_id, keys)
        # Not in /tmp, which may be in memory: a ledger can have millions of checkpoints.
        with tempfile.TemporaryFile("w+", dir=settings.BROKER_DATA_DIR) as file:
            collector = SignedTokenCollector(key_id, keys, file)
            verifier = LedgerVerifier(keys=replace(keys, observer=collector.add_token))
            violation_count = run_verification(verifier, self.stdout, collector.add_violation)
            if violation_count and not allow_damage:
                raise CommandError(
                    "The key was not revoked, because the ledger is damaged. Take a backup, and "
                    "find the cause. To revoke the key regardless, add --allow-damage."
                )
            return services.revoke_key(
                key_id,
                collector.iter_valid_tokens(),
                actor=Actor.for_command(),
                violation_count=violation_count,
            )


def _escape_key_ids(arguments: Iterable[str]) -> list[str]:
    """Prefix a space to key ids: they are base64url, so argparse could take one for an option."""
    return [f" {text}" if KEY_ID_PATTERN.fullmatch(text) else text for text in arguments]
