"""Creating checkpoints, and rotating and revoking the keys that sign them."""

from collections.abc import Iterable
from itertools import batched
from typing import Any

from django.db import IntegrityError, transaction
from joserfc.jwk import OKPKey

from broker.checkpoints import digests, jose, signing
from broker.checkpoints.digests import AUDIT_ENTRY, EVENT, LEAF
from broker.checkpoints.models import Checkpoint, Countersignature, KeyRevocation, SigningKey
from broker.checkpoints.signing import KeyList
from broker.core import audit, db, feed
from broker.core.actors import Actor
from broker.core.db.advisory_locks import LockKey, acquire_advisory_lock
from broker.core.timestamps import format_time

Payload = dict[str, Any]

BATCH_SIZE = 2000
"""The maximum number of events, and of audit entries, that one checkpoint adds.

Each pooled connection keeps buffers as large as the largest checkpoint that it has transferred.
"""
COUNTERSIGNATURE_BATCH_SIZE = 200
REVOKED_ACTION = "signing-key.revoked"
GENESIS_CHECKPOINT: Payload = {
    "position": 0,
    "hash": digests.GENESIS_HASH,
    "events": {"last": 0},
    "auditEntries": {"last": 0},
}

# Like events, entries get their positions after commit, so a slow transaction is not skipped.
_ASSIGN_AUDIT_POSITIONS_SQL = """
    UPDATE audit_entry SET position = numbered.position
    FROM (
        SELECT id, row_number() OVER (ORDER BY id)
                   + (SELECT greatest(max(position), %s::bigint) FROM audit_entry) AS position
        FROM (SELECT id FROM audit_entry WHERE position IS NULL ORDER BY id LIMIT %s
              FOR UPDATE SKIP LOCKED) pending
    ) numbered
    WHERE audit_entry.id = numbered.id
"""


def get_latest_checkpoint() -> Checkpoint | None:
    return Checkpoint.objects.defer("digests").order_by("position").last()


def verify_checkpoint(jws: str, keys: KeyList) -> Payload:
    """Return the payload of the checkpoint `jws`.

    Raises InvalidSignatureError unless a key in `keys` signed it before that key was replaced.
    """
    key_id, signed = keys.verify(jws, kind="checkpoint")
    if signed["position"] > keys.retired.get(key_id, digests.MAX_POSITION):
        raise jose.InvalidSignatureError("was signed by a key that had been replaced by then")
    return signed


def lock_checkpoints() -> None:
    """Serialize checkpoint creation and key rotation until the transaction ends."""
    acquire_advisory_lock(LockKey.CHECKPOINT)


def create_checkpoint() -> Checkpoint:
    """Sign all committed events and audit entries, and return the latest checkpoint."""
    feed.assign_all_positions()
    while True:
        checkpoint, added_count = _sign_next_batch()
        if added_count < BATCH_SIZE:
            return checkpoint


@transaction.atomic
def _sign_next_batch() -> tuple[Checkpoint, int]:
    """Sign one batch. Return the latest checkpoint, and the larger of its two added row counts.

    Raises InvalidSignatureError if no trusted key signed the previous checkpoint.
    """
    lock_checkpoints()
    previous = get_latest_checkpoint()
    signed = (
        verify_checkpoint(previous.jws, signing.get_trusted_keys())
        if previous
        else GENESIS_CHECKPOINT
    )
    last_event, last_entry = signed["events"]["last"], signed["auditEntries"]["last"]
    db.execute_sql(_ASSIGN_AUDIT_POSITIONS_SQL, [last_entry, BATCH_SIZE])
    events = digests.read_leaves(EVENT, after=last_event, limit=BATCH_SIZE)
    entries = digests.read_leaves(AUDIT_ENTRY, after=last_entry, limit=BATCH_SIZE)
    if previous and not (events or entries):
        return previous, 0
    ranges = {
        "events": _get_range(last_event, events),
        "auditEntries": _get_range(last_entry, entries),
    }
    checkpoint = _insert_checkpoint(signed["hash"], ranges, events + entries)
    return checkpoint, max(len(events), len(entries)) // LEAF.size


def _get_range(after: int, leaves: bytes) -> dict[str, int]:
    return {"after": after, "last": LEAF.unpack(leaves[-LEAF.size :])[1] if leaves else after}


def _insert_checkpoint(
    previous_hash: str, ranges: dict[str, dict[str, int]], leaves: bytes
) -> Checkpoint:
    checkpoint = Checkpoint(
        position=sum(span["last"] for span in ranges.values()),
        last_event=ranges["events"]["last"],
        hash=digests.compute_chain_hash(previous_hash, leaves),
        signed_at=db.get_database_time(),
        digests=leaves,
    )
    payload = {
        "position": checkpoint.position,
        "hash": checkpoint.hash,
        "signedAt": format_time(checkpoint.signed_at),
        "previousHash": previous_hash,
        **ranges,
    }
    checkpoint.jws = signing.sign_payload(payload, kind="checkpoint")
    checkpoint.save(force_insert=True)
    return checkpoint


class KeyRotationError(Exception):
    """The signing key was not replaced."""


def rotate_signing_key(old_key: OKPKey, *, by: Actor) -> KeyList:
    """Make BROKER_SIGNING_KEY the current key, and return the new key list, which it signs.

    `old_key` is the outgoing key. It must not come from the database, where anyone with write
    access
    could have replaced it. Raises KeyRotationError.
    """
    new_key = signing.get_signing_key()
    with transaction.atomic():
        lock_checkpoints()
        old_key_id, old_list = _verify_old_key(old_key, str(new_key.kid))
        last = get_latest_checkpoint()
        retired = old_list.retired | {old_key_id: last.position if last else -1}
        new_list = KeyList([*old_list.keys, jose.get_public_jwk(new_key)], retired)
        new_list.to_row(new_key).save(force_insert=True)
        audit.record_entry(
            by, "signing-key.rotated", "signing-key", new_key.kid, replaces=old_key_id
        )
        # The new key signs the hash so far, so the old key cannot rewrite what it covers.
        try:
            create_checkpoint()
        except jose.InvalidSignatureError as error:
            raise KeyRotationError(f"The latest checkpoint {error}. Run verify_ledger.") from None
    return new_list


def _verify_old_key(old_key: OKPKey, new_id: str) -> tuple[str, KeyList]:
    """Return the id of `old_key` and its key list, if it is current and `new_id` is unused."""
    current = SigningKey.objects.latest("generation")
    if current.key_id == new_id:
        raise KeyRotationError(
            "BROKER_SIGNING_KEY is already the key in use. Set it to the new key."
        )
    try:
        key_id, payload = jose.verify_jws(
            current.key_list, {old_key.thumbprint(): old_key}, kind="key-list"
        )
    except jose.InvalidSignatureError:
        raise KeyRotationError(
            "The old key is not the key that this database signs with."
        ) from None
    key_list = KeyList(**payload)
    if new_id in key_list.by_id:
        raise KeyRotationError("BROKER_SIGNING_KEY has been used before. Generate a new key.")
    return key_id, key_list


class KeyRevocationError(Exception):
    """The key was not revoked, and nothing was countersigned."""


def check_revocable(key_id: str, keys: KeyList) -> None:
    """Raise KeyRevocationError unless `key_id` names a replaced key that is not revoked yet."""
    if key_id in keys.revoked:
        raise KeyRevocationError(f"Key {key_id} is already revoked.")
    if key_id == signing.get_signing_key().kid:
        raise KeyRevocationError(f"Key {key_id} is in use. First run rotate_signing_key.")
    if key_id not in keys.retired:
        candidates = ", ".join(sorted(keys.retired.keys() - keys.revoked)) or "none"
        raise KeyRevocationError(f"No key has the id {key_id}. Replaced keys: {candidates}.")


@transaction.atomic(durable=True)
def revoke_key(
    key_id: str, verified_tokens: Iterable[str], *, actor: Actor, violation_count: int
) -> int:
    """Countersign `verified_tokens` with the current key and revoke `key_id`, atomically.

    `violation_count` is what the preceding ledger verification found; the audit entry records it.
    Returns the number of countersignatures.
    """
    keys = signing.get_trusted_keys()
    check_revocable(key_id, keys)
    try:
        # First, so that its unique index makes a concurrent revocation of this key wait.
        KeyRevocation.objects.create(key_id=key_id, revoked_at=db.get_database_time())
    except IntegrityError:
        raise KeyRevocationError(f"Key {key_id} is already revoked.") from None
    count = 0
    for tokens in batched(verified_tokens, COUNTERSIGNATURE_BATCH_SIZE, strict=False):
        rows = [_build_countersignature(token, generation=len(keys.keys)) for token in tokens]
        count += len(Countersignature.objects.bulk_create(rows))
    audit.record_entry(
        actor,
        REVOKED_ACTION,
        "signing-key",
        key_id,
        countersigned=count,
        violations=violation_count,
    )
    # Once a checkpoint covers the audit entry, deleting the revocation cannot go unnoticed.
    # Signing also fails, and so rolls back, if the current key was replaced in the meantime.
    try:
        create_checkpoint()
    except jose.InvalidSignatureError as error:
        raise KeyRevocationError(f"The latest checkpoint {error}.") from None
    return count


def _build_countersignature(token: str, *, generation: int) -> Countersignature:
    return Countersignature(
        payload_digest=jose.compute_payload_digest(token),
        generation=generation,
        jws=jose.countersign_jws(token, signing.get_signing_key()),
    )
