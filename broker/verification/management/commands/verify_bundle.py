"""This runs without the broker's settings (see `cli`), so it must import no model."""

from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from broker.checkpoints import file_readers, jose
from broker.checkpoints.file_readers import InvalidFileError
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS
from outcomes.rules.chain_validation import find_bundle_error
from reconciliation.rules.bundles import describe_conclusion, find_effect_bundle_error


class Command(BaseCommand):
    help = "Check an evidence bundle, with no database or network. Exits 0 when intact, 1 when not."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)
        parser.add_argument(
            "--key",
            metavar="JWKS_FILE",
            type=Path,
            required=True,
            help="A saved copy of the broker's /.well-known/jwks.json.",
        )

    def handle(self, *, file: Path, key: Path, **_: Any) -> None:
        token, (keys, revoked) = file_readers.read_jws(file), file_readers.read_key_set(key)

        def verify_statement(statement: str) -> dict[str, Any] | None:
            with suppress(jose.InvalidSignatureError):
                return jose.verify_jws(statement, keys, kind="redaction", revoked=revoked).payload
            return None

        try:
            key_id, bundle = jose.verify_jws(token, keys, kind="bundle", revoked=revoked)
            is_effect = "effect" in bundle
            fault = (
                find_effect_bundle_error(bundle)
                if is_effect
                else find_bundle_error(bundle, verify_statement)
            )
        except jose.InvalidSignatureError as error:
            raise InvalidFileError(f"{file} {error}.") from None
        except MALFORMED_DOCUMENT_ERRORS:
            fault = "it does not hold a chain or an effect"
        if fault:
            raise InvalidFileError(f"{file} is signed, but {fault}.")
        content, remark = _describe_effect(bundle) if is_effect else _describe_chain(bundle)
        signature = f"signed at {bundle['issuedAt']} with key {key_id}"
        self.stdout.write(f"The bundle is intact: {content}, {signature}. {remark}".rstrip())


def _describe_chain(bundle: dict[str, Any]) -> tuple[str, str]:
    """Return what `bundle` holds, and a sentence about its redactions, if it has any."""
    reference, count = bundle["reference"], len(bundle["records"])
    redacted_count = sum("redaction" in record for record in bundle["records"])
    records = f"{count:,} record{'s' * (count != 1)}"
    return (
        f"{records} of reference {reference['id']} ({reference['status']})",
        f"Text is redacted in {redacted_count:,} of them." if redacted_count else "",
    )


def _describe_effect(bundle: dict[str, Any]) -> tuple[str, str]:
    """Return what `bundle` holds, and its conclusion."""
    return f"effect {bundle['effect']['row']['id']}", describe_conclusion(bundle["conclusion"])
