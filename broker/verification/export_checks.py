"""Verification of the ledger against the last checkpoint that was exported."""

from collections.abc import Iterator

from broker.checkpoints import exports
from broker.checkpoints.destinations import DestinationError, Source, get_destination
from broker.checkpoints.integrity import is_checkpoint_stored
from broker.core.integrity import Violation
from broker.core.models import AuditEntry
from broker.core.timestamps import format_time

KIND = "exported checkpoint"


class ExportVerifier:
    """Reads the last export. Create it before the snapshot, which must be at least as new."""

    def __init__(self) -> None:
        self._last: exports.LastExport | None = None
        self._error: Exception | None = None
        self._destination = get_destination()
        try:
            self._last = exports.read_last_export(self._destination) if self._destination else None
        except (DestinationError, exports.DivergenceError) as error:
            self._error = error

    def find_violations(self) -> Iterator[Violation]:
        if isinstance(self._error, exports.DivergenceError):
            yield Violation(KIND, "(unverified)", str(self._error))
        elif self._last and not is_checkpoint_stored(payload := self._last.payload):
            message = (
                f"The ledger lacks this checkpoint of {payload['signedAt']}, which was read from "
                f"{self._last.source}: it was rolled back or rewritten."
            )
            yield Violation(KIND, payload["position"], message)

    def iter_notes(self) -> Iterator[str]:
        """Yield what the ledger was compared with, and the last accepted rollback."""
        if self._last:
            payload, source = self._last
            note = f"Compared with the exported checkpoint of {payload['signedAt']}, in {source}."
            if source is Source.DATABASE:
                note += " The destination has none, so a rollback can go undetected."
            yield note
        elif isinstance(self._error, DestinationError):
            yield f"A rollback can go undetected: the last export was not read. {self._error}"
        elif self._destination and not self._error:
            yield "No checkpoint has been exported yet, so a rollback can go undetected."
        accepted = AuditEntry.objects.filter(action=exports.ROLLBACK_ACCEPTED_ACTION)
        if entry := accepted.order_by("id").last():
            yield f"A rollback was accepted at {format_time(entry.at)}: see audit entry {entry.id}."
