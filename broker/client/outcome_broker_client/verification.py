"""Checks of outcome records against their digests, and against statements of redaction."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import rfc8785

from outcome_broker_client.errors import VerificationError
from outcome_broker_client.serialization import encode_json

UNDIGESTED_FIELDS = frozenset({"digest", "resourceVersion", "supersededByOutcomeId", "redaction"})
STATEMENT_TYPE = "outcome-broker-redaction+json"


def canonicalize(document: object) -> bytes:
    """Return the RFC 8785 form of `document`, which may contain `Decimal`."""
    return rfc8785.dumps(json.loads(encode_json(document)))


def verify_digest(record: Mapping[str, Any], keys: Mapping[str, Any] | None = None) -> None:
    """Raise `VerificationError` unless the outcome `record` matches its own `digest`.

    A redacted record must instead match the broker's signed statement about that digest. Checking
    it needs `keys`, the result of `get_signing_keys()`.
    """
    content = {name: value for name, value in record.items() if name not in UNDIGESTED_FIELDS}
    try:
        digest = hashlib.sha256(canonicalize(content)).hexdigest()
    except ValueError as error:
        raise VerificationError(f"Record {record.get('id')} has no canonical form.") from error
    expected = _verify_statement(record, keys) if "redaction" in record else record.get("digest")
    if digest != expected:
        raise VerificationError(f"Record {record.get('id')} does not match its digest.")


def _verify_statement(record: Mapping[str, Any], keys: Mapping[str, Any] | None) -> str:
    """Return the signed digest of what remains of the redacted `record`."""
    import jwt  # It loads `cryptography`, which most programs never need.

    name = f"Record {record.get('id')}"
    if keys is None:
        raise VerificationError(f"{name} is redacted. Pass `keys=client.get_signing_keys()`.")
    try:
        notice = dict(record["redaction"])
        token = notice.pop("statement")
        header = jwt.get_unverified_header(token)
        key = jwt.PyJWKSet(keys["keys"])[header["kid"]]  # A revoked key is not among these.
        statement = jwt.decode(token, key, algorithms=["EdDSA"])
        signed_notice = {member: statement[member] for member in ("pointers", "redactedAt")}
        signed = header["typ"], statement["digest"], signed_notice
    except (jwt.PyJWTError, KeyError, TypeError, ValueError) as error:
        raise VerificationError(f"{name} has no statement that is signed by `keys`.") from error
    if signed != (STATEMENT_TYPE, record.get("digest"), notice):
        raise VerificationError(f"{name} does not match its statement of redaction.")
    return str(statement["redactedDigest"])


def verify_chain(
    records: Iterable[Mapping[str, Any]], keys: Mapping[str, Any] | None = None
) -> str | None:
    """Check a reference's `records`, oldest first. Return the last digest, or None if it has none.

    Raises `VerificationError` if one was changed, removed or reordered. Records that are missing
    from the end cannot be detected: compare the result with the digest in the latest event.
    `keys` is needed if a record is redacted; see `verify_digest`.
    """
    previous_digest = None
    for sequence, record in enumerate(records, 1):
        verify_digest(record, keys)
        if (record.get("sequence"), record.get("previousDigest")) != (sequence, previous_digest):
            raise VerificationError(f"Record {record.get('id')} is not number {sequence}.")
        previous_digest = record["digest"]
    return previous_digest
