"""Verification of a few events or audit entries against the checkpoints that cover them."""

from collections.abc import Iterable, Sequence

from django.db.models import Expression, F

from broker.checkpoints import digests
from broker.checkpoints.integrity import match_signed_hash
from broker.checkpoints.jose import InvalidSignatureError
from broker.checkpoints.models import LAST_AUDIT_ENTRY, Checkpoint
from broker.checkpoints.services import get_latest_checkpoint, verify_checkpoint
from broker.checkpoints.signing import KeyList
from broker.core import db
from broker.core.db.snapshots import Row, stream_rows

_EVENT_LEAVES_SQL = f"""
    SELECT position, {digests.EVENT_LEAF_SQL} FROM event WHERE owner_id = %s ORDER BY 1
"""
_AUDIT_LEAVES_SQL = f"""
    SELECT position, {digests.AUDIT_LEAF_SQL} FROM audit_entry
    WHERE id = ANY(%s::uuid[]) AND position IS NOT NULL ORDER BY 1
"""
# By member of a checkpoint's payload, the indexed expression of its `last`.
_LAST_POSITIONS: dict[str, F | Expression] = {
    "events": F("last_event"),
    "auditEntries": LAST_AUDIT_ENTRY,
}


def verify_event_digests(owner_id: str, keys: KeyList) -> bool:
    """Return whether every signed event of the reference or effect `owner_id` is unchanged."""
    return _verify_leaves("events", stream_rows(_EVENT_LEAVES_SQL, [owner_id]), keys)


def verify_audit_digests(entry_ids: Sequence[str], keys: KeyList) -> bool:
    """Return whether each of the audit entries `entry_ids` is unchanged, if it was signed."""
    rows = stream_rows(_AUDIT_LEAVES_SQL, [db.format_uuid_array(entry_ids)])
    return not entry_ids or _verify_leaves("auditEntries", rows, keys)


def _verify_leaves(member: str, rows: Iterable[Row], keys: KeyList) -> bool:
    """`rows` are (position, leaf) in order, of the kind that the payload's `member` counts."""
    if (newest := get_latest_checkpoint()) is None:
        return True
    try:
        last_signed = verify_checkpoint(newest.jws, keys)[member]["last"]
        last, leaves = 0, set[bytes]()
        for position, leaf in rows:
            if last < position <= last_signed:
                last, leaves = _load_signed_leaves(member, position, keys)
            if position <= last_signed and leaf not in leaves:
                return False
    except InvalidSignatureError:
        return False
    return True


def _load_signed_leaves(member: str, position: int, keys: KeyList) -> tuple[int, set[bytes]]:
    """Return the last position of `member`, and the leaves, of the checkpoint over `position`.

    Returns 0 and no leaves if that checkpoint is missing, or its leaves do not match its hash.
    """
    later = Checkpoint.objects.alias(last=_LAST_POSITIONS[member]).filter(last__gte=position)
    if checkpoint := later.order_by("last", "position").first():
        signed, leaves = verify_checkpoint(checkpoint.jws, keys), bytes(checkpoint.digests)
        if match_signed_hash(leaves, signed):
            return signed[member]["last"], set(digests.iter_leaves(leaves))
    return 0, set()
