"""The leaves that checkpoints hash. PostgreSQL computes them, so no document is transferred."""

import hashlib
import struct
from collections.abc import Iterator

from broker.core import db
from broker.core.db.snapshots import format_timestamp_sql
from broker.core.events import DOCUMENT_SQL

EVENT, AUDIT_ENTRY = b"e", b"a"
GENESIS_HASH = "0" * 64
MAX_POSITION = 2**63 - 1

LEAF = struct.Struct(">cq32s")
"""One entry of `Checkpoint.digests`: a row's kind, position and SHA-256."""

# Each is the RFC 8785 text of the whole row: `to_json` escapes strings as that RFC requires.
_EVENT_JSON_SQL = f"""
    '{{"audienceId":"' || audience_id || '","event":' || {DOCUMENT_SQL}
    || ',"ownerId":"' || owner_id || '","type":' || to_json(type) || '}}'
"""
_AUDIT_JSON_SQL = f"""
    '{{"action":' || to_json(action) || ',"actor":' || to_json(actor)
    || ',"at":"' || {format_timestamp_sql("at")} || '","details":' || details || ',"id":"' || id
    || '","reasonHash":' || to_json(reason_hash) || ',"targetId":' || to_json(target_id)
    || ',"targetType":' || to_json(target_type) || '}}'
"""
_LEAF_SQL = "'{kind}'::bytea || int8send(position) || sha256(convert_to({text}, 'UTF8'))"
EVENT_LEAF_SQL = _LEAF_SQL.format(kind=EVENT.decode(), text=_EVENT_JSON_SQL)
AUDIT_LEAF_SQL = _LEAF_SQL.format(kind=AUDIT_ENTRY.decode(), text=_AUDIT_JSON_SQL)

_LEAVES_SQL = {
    kind: f"""
        SELECT coalesce(string_agg(leaf, '' ORDER BY position), '') FROM (
            SELECT position, {leaf} AS leaf FROM {table}
            WHERE position > %s::bigint AND position <= %s::bigint ORDER BY position LIMIT %s
        ) leaves
    """
    for kind, table, leaf in [
        (EVENT, "event", EVENT_LEAF_SQL),
        (AUDIT_ENTRY, "audit_entry", AUDIT_LEAF_SQL),
    ]
}


def read_leaves(kind: bytes, *, after: int, last: int = MAX_POSITION, limit: int) -> bytes:
    """Return the concatenated leaves of up to `limit` rows at positions in (`after`, `last`].

    `kind` is `EVENT` or `AUDIT_ENTRY`. The leaves are computed from the rows' current values.
    """
    return bytes(db.execute_sql(_LEAVES_SQL[kind], [after, last, limit])[0][0])


def index_leaves_by_position(leaves: bytes, kind: bytes) -> dict[int, bytes]:
    """Return the digest of each leaf of `kind` in `leaves`, by position."""
    return {
        position: digest
        for leaf_kind, position, digest in LEAF.iter_unpack(leaves)
        if leaf_kind == kind
    }


def iter_leaves(leaves: bytes) -> Iterator[bytes]:
    return (leaves[start : start + LEAF.size] for start in range(0, len(leaves), LEAF.size))


def compute_chain_hash(previous_hash: str, leaves: bytes) -> str:
    """Return the hash of a checkpoint that adds `leaves` to the one with `previous_hash`."""
    return hashlib.sha256(bytes.fromhex(previous_hash) + leaves).hexdigest()
