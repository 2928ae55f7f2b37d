"""Verification that only rows covered by a signed certificate or an audited erasure are missing."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from broker.checkpoints import jose
from broker.checkpoints.signing import KeyList
from broker.core import audit, db, export_log
from broker.core.db.snapshots import Row, format_timestamp_sql, stream_rows
from broker.core.ids import UUID_PATTERN, parse_id
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS, Violation
from broker.retention.certificates import CERTIFY_AUDIT_ACTION, compute_certificate_digest
from broker.retention.rules import TargetType
from broker.retention.services.erasure import ERASE_AUDIT_ACTION, ERASE_REASONS_AUDIT_ACTIONS

CertificatePayload = dict[str, Any]

_COLUMNS = (
    *("id", "target_id", "effect_ids", "kind", "scope", "policy", "period", "kept_until"),
    *("records", "disposal_id", "proposed_by", "approved_by", "disposed_at", "digest"),
)
_COLUMN_SQL = {"effect_ids": "effect_ids::text[]"} | {
    name: format_timestamp_sql(name) for name in ("kept_until", "disposed_at")
}
_CERTIFICATES_SQL = f"""
    SELECT jws, {", ".join(_COLUMN_SQL.get(name, name) for name in _COLUMNS)}
    FROM disposal_certificate ORDER BY id
"""
_CERTIFIED_IDS_SQL = """
    SELECT target_id FROM disposal_certificate
    UNION SELECT unnest(array_remove(effect_ids, NULL)) FROM disposal_certificate ORDER BY 1
"""
_RETAINED_ROWS_SQL = """
    SELECT ARRAY(SELECT data FROM event WHERE owner_id = ANY(%(owners)s::uuid[])
                 UNION ALL
                 SELECT data FROM pending_event WHERE owner_id = ANY(%(owners)s::uuid[])),
           ARRAY(SELECT id::text FROM execution_disposed WHERE id = ANY(%(ids)s::uuid[])
                 UNION ALL
                 SELECT id::text FROM effect_disposed WHERE id = ANY(%(owners)s::uuid[])),
           ARRAY(SELECT details FROM audit_entry
                 WHERE target_id = %(target)s AND action || '' = %(action)s)
"""
_TARGET_SQL = f"CASE WHEN entry.target_id ~ '^{UUID_PATTERN}$' THEN entry.target_id::uuid END"
_IS_CERTIFIED_SQL = """
    EXISTS (SELECT FROM disposal_certificate
            WHERE target_id = {id} OR effect_ids @> ARRAY[{id}])
"""
_UNCERTIFIED_SQL = f"""
    SELECT 'audit entry', id FROM audit_entry entry
    WHERE action = %(disposed)s
      AND NOT EXISTS (SELECT FROM disposal_certificate WHERE target_id = {_TARGET_SQL})
    UNION ALL
    SELECT 'disposed id', id FROM execution_disposed tombstone
    WHERE NOT EXISTS (SELECT FROM disposal_certificate WHERE target_id = tombstone.reference_id)
    UNION ALL
    SELECT 'disposed id', id FROM effect_disposed tombstone
    WHERE NOT {_IS_CERTIFIED_SQL.format(id="tombstone.id")}
"""
_UNAUDITED_ERASURES_SQL = """
    SELECT id FROM effect WHERE erased_at IS NOT NULL AND NOT EXISTS (
        SELECT FROM audit_entry WHERE target_id = effect.id::text AND action = %(erased)s)
"""
# A reason is deleted with its target: for a subject, on its erasure or with its last effect.
# Those of a chain or a case-folded subject are also deleted when an erasure lists them, and an
# export's filter values under an audit entry of their own.
_REASONS_SQL = f"""
    SELECT id, reason_hash, text, CASE
        WHEN text IS NOT NULL THEN false
        WHEN action = %(exported)s THEN
            EXISTS (SELECT FROM audit_entry erasure WHERE erasure.target_id = entry.id::text
                    AND erasure.action = %(filters_erased)s)
        WHEN target_type = 'subject' THEN
            EXISTS (SELECT FROM audit_entry later WHERE later.target_id = entry.target_id
                    AND later.id > entry.id AND later.action = 'erasure.approve')
            OR EXISTS (SELECT FROM audit_entry erasure WHERE erasure.target_id = entry.target_id
                       AND erasure.action = %(subject_reasons_erased)s
                       AND strpos(erasure.details, entry.id::text) > 0)
            OR EXISTS (SELECT FROM audit_entry later
                       WHERE later.action = %(disposed)s AND later.id > entry.id)
               AND EXISTS (SELECT FROM effect_subject WHERE key = entry.target_id)
               AND NOT EXISTS (SELECT FROM effect
                               WHERE subject_id = entry.target_id AND submitted_at < entry.at)
        ELSE {_IS_CERTIFIED_SQL.format(id=_TARGET_SQL)}
            OR EXISTS (SELECT FROM effect WHERE id = {_TARGET_SQL} AND erased_at IS NOT NULL)
            OR EXISTS (SELECT FROM audit_entry erasure WHERE erasure.target_id = entry.target_id
                       AND erasure.action = %(chain_reasons_erased)s
                       AND strpos(erasure.details, entry.id::text) > 0)
        END
    FROM audit_entry entry LEFT JOIN audit_reason ON entry_id = id
    WHERE reason_hash <> '' OR text IS NOT NULL
"""
_AUDIT_ACTIONS = {
    "disposed": CERTIFY_AUDIT_ACTION,
    "erased": ERASE_AUDIT_ACTION,
    "exported": export_log.EXPORT_AUDIT_ACTION,
    "filters_erased": export_log.ERASE_FILTERS_AUDIT_ACTION,
    "chain_reasons_erased": ERASE_REASONS_AUDIT_ACTIONS["reference"],
    "subject_reasons_erased": ERASE_REASONS_AUDIT_ACTIONS["subject"],
}


def iter_certified_ids() -> Iterator[Row]:
    """Yield the sorted ids that certificate rows list. `DisposalVerifier` verifies those rows."""
    return stream_rows(_CERTIFIED_IDS_SQL)


class DisposalVerifier:
    def __init__(self, keys: KeyList) -> None:
        self.keys = keys
        self.count = 0

    def find_violations(self) -> Iterator[Violation]:
        for jws, *columns in stream_rows(_CERTIFICATES_SQL, batch_size=20):
            self.count += 1
            yield from self._check_certificate(jws, dict(zip(_COLUMNS, columns, strict=True)))
        for kind, id in stream_rows(_UNCERTIFIED_SQL, _AUDIT_ACTIONS):
            yield Violation(kind, id, "It records a disposal for which there is no certificate.")
        for (id,) in stream_rows(_UNAUDITED_ERASURES_SQL, _AUDIT_ACTIONS):
            yield Violation("effect", id, "It is marked as erased, but no erasure is on record.")
        yield from _check_reasons()
        yield from export_log.find_chunk_violations()

    def _check_certificate(self, jws: str, row: dict[str, Any]) -> Iterator[Violation]:
        covered = set()
        try:
            signed = self.keys.verify(jws, kind="certificate").payload
        except jose.InvalidSignatureError as error:
            yield Violation("certificate", row["id"], f"It {error}.")
        else:
            expected = _extract_columns(signed)
            covered = {expected["target_id"], *expected["effect_ids"]}
            if edited := [name for name in _COLUMNS if row[name] != expected[name]]:
                yield Violation("certificate", row["id"], f"It was edited: {', '.join(edited)}.")
            yield from _check_retained_rows(signed, expected)
        for id in sorted({row["target_id"], *filter(None, row["effect_ids"])} - covered, key=str):
            kind = "effect" if id in row["effect_ids"] else "reference"
            yield Violation(
                kind, id, "It is listed as disposed of, but no signed certificate covers it."
            )


def _extract_columns(signed: CertificatePayload) -> dict[str, Any]:
    chain, effect_ids = signed["executionReferenceId"], [item["id"] for item in signed["effects"]]
    return {
        "id": signed["id"],
        "target_id": chain or effect_ids[0],
        "effect_ids": effect_ids,
        "kind": TargetType.CHAIN if chain else TargetType.EFFECT,
        "scope": signed["partnerRelationshipId"] or signed["action"],
        "policy": signed["retentionPolicyRef"],
        "period": signed["period"],
        "kept_until": signed["keptUntil"],
        "records": len(signed["records"]),
        "disposal_id": signed["disposalId"],
        "proposed_by": signed["proposedBy"],
        "approved_by": signed["approvedBy"],
        "disposed_at": signed["disposedAt"],
        "digest": compute_certificate_digest(signed),
    }


def _check_retained_rows(
    signed: CertificatePayload, columns: dict[str, Any]
) -> Iterator[Violation]:
    """Compare a certificate with what outlives a disposal: events, tombstones, the audit entry."""
    owners = sorted({columns["target_id"], *columns["effect_ids"]})
    ids = owners + [record["id"] for record in signed["records"]]
    params = {"owners": db.format_uuid_array(owners), "ids": db.format_uuid_array(ids)}
    params |= {"target": columns["target_id"], "action": CERTIFY_AUDIT_ACTION}
    events, tombstone_ids, entries = db.execute_sql(_RETAINED_ROWS_SQL, params)[0]
    certified = {("outcome", item["id"]): item["digest"] for item in signed["records"]}
    for effect in signed["effects"]:
        certified |= {("result", item["id"]): item["digest"] for item in effect["results"]}
    in_events = dict(_iter_event_digests(events))
    certificate = f"certificate {signed['id']}"
    for kind, id in sorted(certified.keys() | in_events.keys()):
        if (kind, id) not in certified:
            yield Violation(kind, id, f"It was removed, and {certificate} does not cover it.")
        elif certified[kind, id] != in_events.get((kind, id)):
            yield Violation(kind, id, f"It was edited or inserted before {certificate}.")
    for id in sorted(set(ids) - set(tombstone_ids)):
        yield Violation(
            "disposed id", id, "It was removed, so an old request could be accepted again."
        )
    if not any(columns["digest"] in details for details in entries):
        yield Violation("certificate", signed["id"], "The audit log does not have it.")


def _iter_event_digests(events: list[str]) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield ((kind, id), digest) for each outcome or result that one of `events` describes."""
    for text in events:
        # Other event types have no digest, and the checkpoints detect an edited event.
        with suppress(*MALFORMED_DOCUMENT_ERRORS):
            data = orjson.loads(text)
            kind = "result" if "resultId" in data else "outcome"
            if id := parse_id(data[f"{kind}Id"]):
                yield (kind, id), data["digest"]


def _check_reasons() -> Iterator[Violation]:
    for id, reason_hash, text, may_be_deleted in stream_rows(_REASONS_SQL, _AUDIT_ACTIONS):
        if text is None and not may_be_deleted:
            yield Violation(
                "audit entry", id, "Its reason was removed, with no disposal or erasure."
            )
        elif text is not None and audit.compute_reason_hash(text) != reason_hash:
            yield Violation("audit entry", id, "Its reason was edited or inserted.")
