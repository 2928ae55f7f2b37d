"""Export of a chain as a signed evidence bundle, which can be verified offline."""

import itertools
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from broker.checkpoints import signing
from broker.checkpoints.row_checks import verify_event_digests
from broker.checkpoints.signing import KeyList
from broker.core import admission_control, audit, db
from broker.core.actors import Actor
from broker.core.canonical import compute_sha256
from broker.core.db.snapshots import read_only_snapshot
from broker.core.problems import Problem
from broker.core.timestamps import format_time
from outcomes import integrity
from outcomes.redaction_integrity import find_version_violations
from outcomes.selectors import build_not_found_error, read_history, read_references
from outcomes.visibility import build_document_sql

MAX_RECORDS = 10_000
MAX_BYTES = 10 * 1024 * 1024

_CHAIN_SIZE_SQL = f"""
    SELECT count(*), coalesce(sum(size), 0) FROM (
        SELECT greatest(octet_length(document), octet_length({build_document_sql("record")}))
        FROM execution_outcome record
        WHERE reference_id = %s::uuid LIMIT %s) records (size)
"""


class ChainSnapshot(NamedTuple):
    """The API's JSON texts of a reference and its records, as of `read_at`."""

    read_at: datetime
    reference: str
    records: list[str]


def acquire_large_work() -> None:
    """Acquire the whole `LARGE_WORK` capacity, to verify a chain or an effect.

    This can block, so call it before opening the snapshot, which holds a connection.
    """
    resource = admission_control.LARGE_WORK
    admission_control.get_ticket().acquire(resource, resource.capacity)


def export_bundle(reference_id: str, *, by: Actor, organization_id: str) -> str:
    """Return the chain as a JWS, and audit the export. `organization_id` must be a participant."""
    acquire_large_work()
    keys = signing.get_trusted_keys()
    with read_only_snapshot():
        chain = read_verified_chain(reference_id, organization_id, keys)
    payload = {
        "issuedAt": format_time(chain.read_at),
        "reference": orjson.Fragment(chain.reference),
        "records": [orjson.Fragment(text) for text in chain.records],
    }
    return sign_bundle(payload, by, "reference", reference_id, records=len(chain.records))


def sign_bundle(
    payload: Mapping[str, object], actor: Actor, target_type: str, target_id: object, **details: Any
) -> str:
    """Return the verified `payload` as a JWS, and audit its export with `details` and its hash."""
    bundle = signing.sign_payload(payload, kind="bundle")
    details["sha256"] = compute_sha256(bundle)
    audit.record_entry(actor, "evidence.exported", target_type, target_id, **details)
    return bundle


def read_verified_chain(reference_id: str, organization_id: str, keys: KeyList) -> ChainSnapshot:
    """Read a chain and verify it with `keys`. Call this inside `read_only_snapshot`.

    Raises `chain-too-large` above `MAX_RECORDS` or `MAX_BYTES`, and `chain-damaged` on any
    violation, because signing unverified rows would authenticate a forgery.
    """
    read_at = db.get_database_time()
    if not (references := read_references([reference_id], organization_id, max_bytes=MAX_BYTES)):
        raise build_not_found_error(reference_id, organization_id)
    count, size = db.execute_sql(_CHAIN_SIZE_SQL, [reference_id, MAX_RECORDS + 1])[0]
    if count > MAX_RECORDS or size > MAX_BYTES:
        raise Problem("chain-too-large")
    (row,) = integrity.stream_references(reference_id)
    violations = integrity.ChainVerifier(reference_id, row).find_violations(
        integrity.stream_records(reference_id), integrity.stream_events(reference_id)
    )
    violations = itertools.chain(violations, find_version_violations(keys, reference_id))
    if list(violations) or not verify_event_digests(reference_id, keys):
        raise Problem("chain-damaged")
    records = read_history(reference_id, organization_id, limit=MAX_RECORDS, max_bytes=MAX_BYTES)
    return ChainSnapshot(read_at, references[0][1], [text for _, text in records])
