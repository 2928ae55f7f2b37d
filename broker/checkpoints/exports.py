"""Exporting checkpoints, and reading the last one back.

A checkpoint is exported only if its hash chain includes the last export. Otherwise the first export
after a rollback would replace the evidence of that rollback.
"""

import time
from typing import NamedTuple

import orjson
from django.db.models.functions import Now

from broker.checkpoints import digests, services, signing
from broker.checkpoints.destinations import (
    Destination,
    DestinationError,
    Source,
    StoredCopy,
    get_destination,
)
from broker.checkpoints.integrity import verify_saved_checkpoint
from broker.checkpoints.jose import InvalidSignatureError
from broker.checkpoints.models import Checkpoint, CheckpointExport
from broker.checkpoints.services import Payload
from broker.core import audit
from broker.core.actors import Actor
from broker.core.db import replication
from broker.core.db.snapshots import read_only_snapshot, stream_rows
from broker.core.problems import Problem
from broker.core.suspension import is_suspended

ROLLBACK_ACCEPTED_ACTION = "checkpoint.rollback-accepted"

_LEAVES_SQL = """
    SELECT digests FROM checkpoint WHERE position > %s AND position <= %s ORDER BY position
"""


class ExportError(Exception):
    """No checkpoint was exported. The message holds no secret."""


class DivergenceError(ExportError):
    """The ledger does not continue from the last export."""


class LastExport(NamedTuple):
    payload: Payload
    source: Source


def read_last_export(destination: Destination) -> LastExport | None:
    """Return the last export: the database's own record only if `destination` has none.

    Call it before reading the ledger, or a concurrent export would look like a rollback. Raises
    DestinationError, or DivergenceError if no key of this ledger signed the copy.
    """
    if (copy := destination.read_last() or _read_database_copy()) is None:
        return None
    try:
        saved = orjson.loads(copy.content)
    except orjson.JSONDecodeError:
        saved = None
    try:
        payload = verify_saved_checkpoint(saved if isinstance(saved, dict) else {})
    except InvalidSignatureError as error:
        raise DivergenceError(f"The last exported checkpoint, in {copy.source}, {error}.") from None
    return LastExport(payload, copy.source)


def _read_database_copy() -> StoredCopy | None:
    row = CheckpointExport.objects.exclude(jws="").first()
    return StoredCopy(orjson.dumps({"jws": row.jws}), Source.DATABASE) if row else None


def get_export_state() -> CheckpointExport:
    """Return the last attempt's result. It is blank before one, and if no destination is set."""
    return (get_destination() and CheckpointExport.objects.first()) or CheckpointExport()


def export_checkpoint(destination: Destination) -> Checkpoint | None:
    """Make `destination` hold the latest checkpoint, and return it; None if the ledger is empty.

    Safe to call concurrently. Raises ExportError, after storing its message for the portal.
    """
    try:
        return _export_if_consistent(destination)
    except (ExportError, DestinationError, Problem) as error:
        _save_state(failure=str(error), has_diverged=isinstance(error, DivergenceError))
        if isinstance(error, ExportError):
            raise
        raise ExportError(str(error)) from None


def _export_if_consistent(destination: Destination) -> Checkpoint | None:
    started_at = time.monotonic()
    last = read_last_export(destination)
    checkpoint = _get_verified_checkpoint()
    if last and not _is_extension(checkpoint, last.payload):
        raise DivergenceError(
            f"The ledger does not continue from checkpoint {last.payload['position']} of "
            f"{last.payload['signedAt']}, in {last.source}: it was rolled back or rewritten."
        )
    if is_suspended():  # This may be a trial restore, whose checkpoints would fork the original's.
        raise ExportError("The broker was restored from a backup, and has not been resumed.")
    if checkpoint is None or checkpoint.position == 0:
        _save_state(failure="", has_diverged=False)
        return None
    if last and last.source is not Source.DATABASE and last.payload["hash"] == checkpoint.hash:
        # A URL that lost its content is written again by the next checkpoint.
        _record_success(checkpoint, is_read_back=last.source is Source.DESTINATION)
    else:
        _write_checkpoint(destination, checkpoint, read_at=started_at)
    return checkpoint


def _get_verified_checkpoint() -> Checkpoint | None:
    """Return the latest checkpoint. Raises ExportError unless its row is what a key signed."""
    if checkpoint := services.get_latest_checkpoint():
        try:
            services.verify_checkpoint(checkpoint.jws, signing.get_trusted_keys())
            verify_saved_checkpoint(checkpoint.to_json())
        except InvalidSignatureError as error:
            raise ExportError(f"The latest checkpoint {error}.") from None
    return checkpoint


def _is_extension(checkpoint: Checkpoint | None, earlier: Payload) -> bool:
    """Return whether the hash of `checkpoint` derives from that of `earlier`.

    That the table has a row for `earlier` would prove nothing about the later rows.
    """
    if checkpoint is None:
        return False
    chain_hash, positions = earlier["hash"], [earlier["position"], checkpoint.position]
    with read_only_snapshot():
        for (leaves,) in stream_rows(_LEAVES_SQL, positions, batch_size=20):
            chain_hash = digests.compute_chain_hash(chain_hash, leaves)
    return bool(chain_hash == checkpoint.hash)


def _write_checkpoint(destination: Destination, checkpoint: Checkpoint, *, read_at: float) -> None:
    """Write `checkpoint`, which was read after the `time.monotonic()` value `read_at`."""
    # Otherwise a failover that loses an unreplicated checkpoint would look like tampering.
    replication.wait_for_standby(since=read_at)
    destination.write_checkpoint(checkpoint)
    copy = destination.read_last()
    _record_success(checkpoint, is_read_back=bool(copy and copy.source is Source.DESTINATION))


def accept_rollback(destination: Destination, *, actor: Actor, reason: str) -> Checkpoint:
    """Audit that the ledger lost the last export, and export a checkpoint that covers that entry.

    The acceptance takes effect in `destination`, so access to the database cannot forge one.
    Raises ExportError if there is no rollback to accept, and DestinationError.
    """
    started_at = time.monotonic()
    try:
        last = read_last_export(destination)
        if last is None or _is_extension(_get_verified_checkpoint(), last.payload):
            raise ExportError("The ledger continues from the last export: nothing was accepted.")
        lost = {name: last.payload[name] for name in ("position", "hash", "signedAt")}
    except DivergenceError:
        lost = {}
    target_id = lost.get("position", "unverified")
    audit.record_entry(
        actor, ROLLBACK_ACCEPTED_ACTION, "checkpoint", target_id, reason=reason, **lost
    )
    try:
        checkpoint = services.create_checkpoint()
    except InvalidSignatureError as error:
        raise ExportError(f"The latest checkpoint {error}.") from None
    _write_checkpoint(destination, checkpoint, read_at=started_at)
    return checkpoint


def _record_success(checkpoint: Checkpoint, *, is_read_back: bool) -> None:
    _save_state(
        position=checkpoint.position,
        jws=checkpoint.jws,
        succeeded_at=Now(),
        is_read_back=is_read_back,
        failure="",
        has_diverged=False,
    )


def _save_state(**columns: object) -> None:
    CheckpointExport.objects.bulk_create(
        [CheckpointExport(**columns)],
        update_conflicts=True,
        update_fields=list(columns),
        unique_fields=["id"],
    )
