"""Export of an effect as a signed evidence bundle, which can be verified offline."""

from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import orjson
from django.db import DataError
from django.db.models import Q

from broker.checkpoints import signing
from broker.checkpoints.row_checks import verify_audit_digests, verify_event_digests
from broker.checkpoints.signing import KeyList
from broker.core import db
from broker.core.actors import Actor
from broker.core.canonical import to_canonical_json
from broker.core.db.snapshots import read_only_snapshot
from broker.core.ids import parse_id
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS
from broker.core.timestamps import format_time
from outcomes.services.evidence import acquire_large_work, sign_bundle
from reconciliation import external_refs, hashes, integrity, repository, serialization
from reconciliation.models import Approval, Effect, Observation, Read, Release, Reverification
from reconciliation.repository import Row
from reconciliation.rules import bundles, digests
from reconciliation.rules.enums import Outcome

MAX_READS = 10_000


class EvidenceRefusedError(Exception):
    """The effect is damaged or too large. The message is for staff."""


class VerifiedEffect(NamedTuple):
    effect: Effect
    bundle: dict[str, Any]
    """The payload of its evidence bundle."""


def export_bundle(effect_id: UUID, *, actor: Actor) -> str:
    """Return the effect as a JWS, and audit the export. Raises as `read_verified_effect` does."""
    acquire_large_work()
    keys = signing.get_trusted_keys()
    with read_only_snapshot():
        _, bundle = read_verified_effect(effect_id, keys, max_reads=MAX_READS)
    status = bundle["conclusion"]["status"]
    return sign_bundle(bundle, actor, "effect", effect_id, status=status)


def read_verified_effect(effect_id: UUID, keys: KeyList, *, max_reads: int) -> VerifiedEffect:
    """Read an effect and verify it with `keys`. Call this inside `read_only_snapshot`.

    Raises `Problem` if it does not exist. Raises EvidenceRefusedError above `max_reads`, and on any
    violation, because signing unverified rows would authenticate a forgery.
    """
    read_at = db.get_database_time()
    if Read.objects.filter(effect=effect_id)[: max_reads + 1].count() > max_reads:
        raise EvidenceRefusedError(f"This effect has more than the limit of {max_reads:,} reads.")
    related = "details", "output", "recovery_record", "observation"
    with suppress(*MALFORMED_DOCUMENT_ERRORS, DataError):
        effect = Effect.objects.select_related(*related).filter(id=effect_id).first()
        if effect is None:
            raise repository.make_not_found_error(effect_id, organization_id=None)
        is_related = Q(effect=effect_id) | Q(approved_effect_id=effect_id)
        approval = Approval.objects.filter(is_related).first()
        if _is_intact(effect, approval, keys):
            bundle = _build_bundle(effect, approval, read_at)
            if not bundles.find_effect_bundle_error(bundle):
                return VerifiedEffect(effect, bundle)
    raise EvidenceRefusedError(
        "This effect does not pass its checks, so the broker will not vouch for it. "
        "Have the ledger verified."
    )


def _is_intact(effect: Effect, approval: Approval | None, keys: KeyList) -> bool:
    """Check `effect`, any proposal whose approval made it, and their events and audit entries."""
    ids = {str(effect.id), *([str(approval.effect_id)] if approval else [])}
    if hashes.is_approved_key(key := effect.deduplication_key):
        # From the key too, which is digested: the approval's row may have been removed.
        ids.update(filter(None, [parse_id(key.removeprefix(hashes.APPROVED_KEY_PREFIX))]))
    entry_ids = [approval.entry_id] if approval else []
    for row in effect.releases.all():
        entry_ids += [row.request_entry_id, row.approval_entry_id, row.cancellation_entry_id]
    return (
        not list(integrity.find_violations(list(ids)))
        and all(verify_event_digests(owner_id, keys) for owner_id in ids)
        and verify_audit_digests([str(entry_id) for entry_id in entry_ids if entry_id], keys)
    )


def _build_bundle(effect: Effect, approval: Approval | None, read_at: datetime) -> dict[str, Any]:
    """Return the payload. It has no request or response body: those can hold a credential."""
    record = getattr(effect, "recovery_record", None)
    observation = getattr(effect, "observation", None)
    members = {
        "issuedAt": format_time(read_at),
        "effect": {"row": digests.get_effect_columns(effect), "digest": effect.digest},
        "recoveryRecord": record and record.text,
        "details": None if effect.erased_at else _serialize_details(effect),
        "erasedAt": _format_optional_time(effect.erased_at),
        "approval": approval and _serialize_approval(approval),
        "observation": observation and _serialize_observation(observation),
        "reads": [_serialize_read(read) for read in effect.reads.order_by("began_at", "id")],
        "results": [
            {"row": digests.get_result_columns(result), "digest": result["digest"]}
            for result in effect.results.order_by("number").values()
        ],
        "resultCount": effect.version or 0,
        "contradictions": [
            serialization.serialize_contradiction(row.doubt, row.found_at)
            for row in effect.contradictions.order_by("found_at", "doubt")
        ],
        "release": _serialize_release(effect.releases.get(approved_at=effect.released_at))
        if effect.released_at
        else None,
        "overtaken": _is_overtaken(effect),
    }
    # Ids and times become the same text that the digests cover.
    bundle: dict[str, Any] = orjson.loads(to_canonical_json(members))
    return bundle | {"conclusion": bundles.derive_conclusion(bundle)}


def find_successor(effect: Effect) -> Effect | None:
    """Return the first later effect on the subject that was, or may have been, dispatched."""
    if effect.turn is None:
        return None
    later = Effect.objects.filter(subject=effect.subject_id, turn__gt=effect.turn)
    return later.exclude(outcome=Outcome.NOT_DISPATCHED).order_by("turn").first()


def _is_overtaken(effect: Effect) -> bool:
    """A release and a reverification remember a successor that has been disposed of."""
    return bool(
        find_successor(effect)
        or effect.releases.exclude(overtaken_by=None).exists()
        or Reverification.objects.filter(effect=effect, has_disposed_successor=True).exists()
    )


def _serialize_details(effect: Effect) -> Row:
    """`input` and `output` stay JSON text, so that no parser rounds their numbers."""
    details, claim = effect.details, None
    with suppress(TypeError, ValueError):  # The conclusion then has the outcome's default claim.
        claim = effect.claim
    return {
        "subject": details.subject,
        "input": details.input,
        "onBehalfOf": details.on_behalf_of,
        "externalRefs": external_refs.parse_refs(details.external_refs),
        "output": effect.output.document if hasattr(effect, "output") else None,
        "claim": claim,
    }


def _serialize_approval(approval: Approval) -> Row:
    return {
        "proposalId": approval.effect_id,
        "effectId": approval.approved_effect_id,
        "proposedAt": format_time(approval.effect.submitted_at),
        "status": approval.status,
        "expiresAt": format_time(approval.expires_at),
        "decidedBy": approval.decided_by,
        "decidedAt": _format_optional_time(approval.decided_at),
        "previewDigest": approval.preview_digest,
        "afterDataLoss": approval.data_loss_id is not None,
    }


def _serialize_observation(observation: Observation) -> Row:
    return {
        "observed": observation.observed,
        "status": observation.status,
        "sentAt": format_time(observation.sent_at),
        "observedAt": format_time(observation.observed_at),
        "late": observation.late,
        "evidenceDigest": observation.evidence_digest,
    }


def _serialize_read(read: Read) -> Row:
    return {
        "id": read.id,
        "purpose": read.purpose,
        "verifier": read.verifier,
        "finding": read.finding,
        "verdict": read.verdict,
        "status": read.status,
        "beganAt": format_time(read.began_at),
        "evidenceDigest": read.evidence_digest,
    }


def _serialize_release(release: Release) -> Row:
    return {
        "requestedBy": release.requested_by,
        "requestedAt": format_time(release.requested_at),
        "approvedBy": release.approved_by,
        "approvedAt": _format_optional_time(release.approved_at),
    }


def _format_optional_time(value: datetime | None) -> str | None:
    return format_time(value) if value else None
