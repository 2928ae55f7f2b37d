"""Verification of events and the audit log against the signed checkpoints, in one snapshot."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from broker.checkpoints import digests, file_readers, jose, signing
from broker.checkpoints.digests import AUDIT_ENTRY, EVENT, LEAF
from broker.checkpoints.jose import InvalidSignatureError
from broker.checkpoints.models import Checkpoint, KeyRevocation, SigningKey
from broker.checkpoints.services import (
    GENESIS_CHECKPOINT,
    REVOKED_ACTION,
    Payload,
    verify_checkpoint,
)
from broker.checkpoints.signing import KeyList
from broker.core import db
from broker.core.db.snapshots import format_timestamp_sql, stream_rows
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS, Violation
from broker.core.models import AuditEntry
from broker.core.timestamps import parse_time

LOST_ACTION = "checkpoint.lost"

_KINDS = {EVENT: ("event", "events"), AUDIT_ENTRY: ("audit entry", "auditEntries")}
_CHECKPOINTS_SQL = f"""
    SELECT position, hash, {format_timestamp_sql("signed_at")}, last_event, jws, digests,
           (SELECT {format_timestamp_sql("occurred_at")} FROM event WHERE position = 1 + (
                SELECT coalesce(max(last_event), 0) FROM checkpoint
                WHERE last_event < checked.last_event))
    FROM checkpoint checked ORDER BY position
"""
_EVENT_GAPS_SQL = """
    SELECT previous + 1, position - 1 FROM (
        SELECT position, lag(position, 1, %(after)s::bigint) OVER (ORDER BY position) AS previous
        FROM event WHERE position > %(after)s) events
    WHERE position > previous + 1
"""


def read_saved_checkpoint(path: Path) -> Payload:
    """Return the verified payload of a saved `GET /checkpoints/latest` response, or its `jws`.

    Raises InvalidFileError if no key of this deployment signed the file at `path`, or it was
    edited.
    """
    saved = file_readers.read_json(path)
    if not isinstance(saved, dict):
        saved = {"jws": file_readers.read_jws(path)}
    try:
        return verify_saved_checkpoint(saved)
    except InvalidSignatureError as error:
        raise file_readers.InvalidFileError(f"{path} {error}.") from None


def verify_saved_checkpoint(saved: Mapping[str, object]) -> Payload:
    """Return the payload of `saved["jws"]`, which the other members of `saved` must repeat.

    Raises InvalidSignatureError if they do not, or no key of this deployment signed it.
    """
    # Revoked keys too: the ledger may have lost this checkpoint, and so never countersigned it.
    # A forged copy can only add a violation, never hide one.
    keys = signing.get_trusted_keys().by_id
    signed = jose.verify_jws(str(saved.get("jws")), keys, kind="checkpoint").payload
    if any(saved[name] != signed[name] for name in saved.keys() & signed.keys()):
        raise InvalidSignatureError("differs from its signed payload, so it was changed")
    return signed


def is_checkpoint_stored(payload: Payload) -> bool:
    return Checkpoint.objects.filter(position=payload["position"], hash=payload["hash"]).exists()


class CheckpointVerifier:
    """Verifies every checkpoint in order, and the rows that each one covers.

    `on_progress` is called with the number of leaves in each checkpoint.
    """

    def __init__(self, keys: KeyList, on_progress: Callable[[int], object]) -> None:
        self.keys, self.on_progress = keys, on_progress
        self.last = GENESIS_CHECKPOINT
        self.count = 0
        self.max_delay = timedelta(0), 0
        """The longest time from an event to its checkpoint, and that checkpoint's position."""

    def find_violations(self, saved_checkpoints: Sequence[Payload]) -> Iterator[Violation]:
        """Yield each violation. `saved_checkpoints` are payloads that the ledger must contain."""
        yield from self._check_keys()
        yield from _check_revocations()
        is_previous_forged = False
        for position, *columns, jws, leaves, first_event_time in stream_rows(
            _CHECKPOINTS_SQL, batch_size=20
        ):
            self.count += 1
            try:
                signed = verify_checkpoint(jws, self.keys)
            except InvalidSignatureError as error:
                yield Violation("checkpoint", position, f"It {error}.")
                is_previous_forged = True
                continue
            if [position, *columns] != [*_get_signed_columns(signed)]:
                yield Violation(
                    "checkpoint", position, "It was edited: it differs from what is signed."
                )
            if signed["previousHash"] != self.last["hash"] and not is_previous_forged:
                yield Violation(
                    "checkpoint", position, "The one before it was removed or replaced."
                )
            yield from _check_covered_rows(signed, leaves)
            self._track_delay(signed, first_event_time)
            self.on_progress(len(leaves) // LEAF.size)
            self.last, is_previous_forged = signed, False
        yield from self._check_unsigned_rows(is_last_valid=not is_previous_forged)
        yield from self._detect_rollback(saved_checkpoints)

    def _check_keys(self) -> Iterator[Violation]:
        stored = {row.key_id: row for row in SigningKey.objects.all()}
        for generation, (key_id, key) in enumerate(self.keys.by_id.items(), 1):
            if (row := stored.pop(key_id, None)) is None:
                yield Violation("signing key", generation, "It was removed.")
                continue
            with suppress(InvalidSignatureError):
                jose.verify_jws(row.key_list, {key_id: key}, kind="key-list")
                if row.generation == generation:
                    continue
            yield Violation("signing key", generation, "It was edited.")
        for row in stored.values():
            yield Violation("signing key", row.generation, "It was inserted, and is not trusted.")

    def _track_delay(self, signed: Payload, first_event_time: str | None) -> None:
        if signed["events"]["last"] > signed["events"]["after"]:
            with suppress(*MALFORMED_DOCUMENT_ERRORS):
                event_time = parse_time(first_event_time or "")
                delay = parse_time(signed["signedAt"]) - event_time
                self.max_delay = max(self.max_delay, (delay, signed["position"]))

    def _check_unsigned_rows(self, *, is_last_valid: bool) -> Iterator[Violation]:
        """Check the rows that no checkpoint covers."""
        for (position,) in stream_rows("SELECT position FROM event WHERE position < 1"):
            yield Violation("event", position, "It was inserted.")
        for first, last in stream_rows(_EVENT_GAPS_SQL, {"after": self.last["events"]["last"]}):
            yield _report_gap("event", first, last)
        # An entry gets its position in the same commit as its checkpoint.
        signed = self.last["auditEntries"]["last"] if is_last_valid else digests.MAX_POSITION
        sql = "SELECT position, id FROM audit_entry WHERE position < 1 OR position > %s"
        for position, id in stream_rows(sql, [signed]):
            message = "It was inserted, or its checkpoint was removed."
            yield Violation("audit entry", f"{position} ({id})", message)

    def _detect_rollback(self, saved_checkpoints: Sequence[Payload]) -> Iterator[Violation]:
        for saved in saved_checkpoints:
            position = saved["position"]
            if is_checkpoint_stored(saved):
                continue
            cause = (
                "rolled back" if self.last["position"] < position else "rolled back or rewritten"
            )
            message = (
                f"The ledger lacks this kept checkpoint of {saved['signedAt']}: it was {cause}."
            )
            yield Violation("checkpoint", position, message)
        for id in (
            AuditEntry.objects.filter(action=LOST_ACTION).values_list("id", flat=True).iterator()
        ):
            message = "The jobs saw a checkpoint vanish: the ledger was rolled back or rewritten."
            yield Violation("audit entry", id, message)


def _check_revocations() -> Iterator[Violation]:
    """Revocations are not signed, so compare them with their audit entries, which are."""
    stored = set(KeyRevocation.objects.values_list("key_id", flat=True))
    audited = set(
        AuditEntry.objects.filter(action=REVOKED_ACTION).values_list("target_id", flat=True)
    )
    for key_id in sorted(audited - stored):
        yield Violation(
            "signing key", key_id, "Its revocation was removed, so it is trusted again."
        )
    for key_id in sorted(stored - audited):
        yield Violation("signing key", key_id, "The audit log does not have its revocation.")


def _get_signed_columns(signed: Payload) -> tuple[object, ...]:
    return signed["position"], signed["hash"], signed["signedAt"], signed["events"]["last"]


def match_signed_hash(leaves: bytes, signed: Payload) -> bool:
    return bool(digests.compute_chain_hash(signed["previousHash"], leaves) == signed["hash"])


def _check_covered_rows(signed: Payload, stored: bytes) -> Iterator[Violation]:
    """Compare the rows that the checkpoint `signed` covers with its `stored` leaves."""
    spans = {kind: signed[member] for kind, (_, member) in _KINDS.items()}
    current_by_kind = {
        kind: digests.read_leaves(kind, **span, limit=2 * (span["last"] - span["after"]))
        for kind, span in spans.items()
        if span["last"] > span["after"]
    }
    current = b"".join(current_by_kind.values())
    expected_size = sum(span["last"] - span["after"] for span in spans.values()) * LEAF.size
    if match_signed_hash(stored, signed):
        if current != stored or len(current) != expected_size:
            for kind, leaves in current_by_kind.items():
                yield from _diff_leaves(kind, spans[kind]["after"], stored, leaves)
    elif match_signed_hash(current, signed):
        yield Violation("checkpoint", signed["position"], "Its list of digests was edited.")
    else:
        covered = " or ".join(
            f"{_KINDS[kind][0]} {spans[kind]['after'] + 1} to {spans[kind]['last']}"
            for kind in current_by_kind
        )
        message = f"Its list of digests was edited, and so was something in {covered}."
        yield Violation("checkpoint", signed["position"], message)


def _diff_leaves(kind: bytes, after: int, signed: bytes, current: bytes) -> Iterator[Violation]:
    name = _KINDS[kind][0]
    expected, actual = (
        digests.index_leaves_by_position(signed, kind),
        digests.index_leaves_by_position(current, kind),
    )
    for position in sorted(expected.keys() | actual.keys()):
        if position > after + 1:
            yield _report_gap(name, after + 1, position - 1)
        after = position
        if position not in actual:
            yield Violation(name, position, "It was removed.")
        elif expected.get(position) != actual[position]:
            message = "It was edited." if position in expected else "It was inserted."
            yield Violation(name, _describe_row(kind, position), message)


def _report_gap(name: str, first: int, last: int) -> Violation:
    return Violation(name, first if first == last else f"{first} to {last}", "It was removed.")


def _describe_row(kind: bytes, position: int) -> str:
    """Return `position` with the id by which the portal finds that row."""
    if kind == EVENT:
        sql, label = "SELECT owner_id FROM event WHERE position = %s", "about "
    else:
        sql, label = "SELECT id FROM audit_entry WHERE position = %s", ""
    return f"{position} ({label}{db.execute_sql(sql, [position])[0][0]})"
