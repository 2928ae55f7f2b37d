"""The API representation of an effect: outcomes and claims, never observations or evidence."""

import logging
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from broker.core import db
from broker.core.timestamps import format_time
from reconciliation import external_refs, hashes, repository
from reconciliation.repository import NewEffect, Row
from reconciliation.rules import claims
from reconciliation.rules.enums import Outcome, Reason, is_found_without_dispatch

logger = logging.getLogger(__name__)


class _StoredEffect(NamedTuple):
    id: UUID
    action: str
    deduplication_key: str
    organization_id: str
    client_id: str
    submitted_at: datetime
    reference_id: UUID | None
    follows: UUID | None
    blocked_by: UUID | None
    blocked_by_stranger: bool
    released_at: datetime | None
    erased_at: datetime | None


_DETAIL_COLUMNS = ("subject", "on_behalf_of", "claims", "errors", "external_refs")
_RESULT_COLUMNS = (
    *("effect_id", "id", "kind", "related_to", "outcome", "reason", "verifier", "authority"),
    *("recorded_at", "output"),
)
# One statement: a disposal between two would show an effect without results, as if in flight.
_EFFECTS_WITH_RESULTS = f"""
    SELECT {", ".join(f"effect.{column}" for column in _StoredEffect._fields)},
           subject, on_behalf_of, claims::json, errors::json, external_refs,
           {", ".join(f"result.{column}" for column in _RESULT_COLUMNS)},
           (SELECT json_object_agg(doubt, found_at ORDER BY found_at) FROM effect_contradiction
            WHERE effect_id = effect.id),
           CASE WHEN effect.reason = 'approval-required' THEN
                    (SELECT to_json(a) FROM effect_approval a WHERE a.effect_id = effect.id)
                WHEN starts_with(effect.deduplication_key, '{hashes.APPROVED_KEY_PREFIX}') THEN
                    (SELECT to_json(a) FROM effect_approval a WHERE approved_effect_id = effect.id)
           END
    FROM effect
    LEFT JOIN effect_details details ON details.effect_id = effect.id
    LEFT JOIN LATERAL (
        SELECT *, CASE WHEN output_digest IS NOT NULL THEN
            (SELECT document FROM effect_output WHERE effect_id = effect.id) END AS output
        FROM effect_result WHERE effect_id = effect.id ORDER BY number
    ) result ON true
    WHERE effect.id = ANY(%s::uuid[]) ORDER BY serial, number
"""


def list_effect_json(effect_ids: Sequence[str]) -> list[Row]:
    """Return the representations of the `effect_ids` that exist, oldest first."""
    rows = db.execute_sql(_EFFECTS_WITH_RESULTS, [db.format_uuid_array(effect_ids)])
    return [_serialize_rows(list(group)) for _, group in groupby(rows, itemgetter(0))]


def _serialize_rows(rows: list[tuple[Any, ...]]) -> Row:
    """`rows` join one effect to each of its results, or to nulls if it has none."""
    details_start = len(_StoredEffect._fields)
    result_start = details_start + len(_DETAIL_COLUMNS)
    effect = _StoredEffect(*rows[0][:details_start])
    details = dict(zip(_DETAIL_COLUMNS, rows[0][details_start:result_start], strict=True))
    results = [dict(zip(_RESULT_COLUMNS, row[result_start:-2], strict=True)) for row in rows]
    contradictions = [
        serialize_contradiction(kind, datetime.fromisoformat(found_at))
        for kind, found_at in (rows[0][-2] or {}).items()
    ]
    serialized = serialize_effect(effect, details, results if results[0]["id"] else [])
    if approval := rows[0][-1]:
        serialized["approval"] = _serialize_approval(approval)
        if serialized["reason"] is Reason.APPROVAL_REQUIRED:
            serialized["claim"] = claims.get_approval_claim(
                approval["status"], is_after_data_loss=approval["data_loss_id"] is not None
            )
    return serialized | {"contradictions": contradictions}


def _serialize_approval(approval: Row) -> Row:
    """`approval` is an `effect_approval` row as JSON."""
    decided_at = approval["decided_at"]
    return {
        "status": approval["status"],
        "proposalId": approval["effect_id"],
        "effectId": approval["approved_effect_id"],
        "expiresAt": format_time(datetime.fromisoformat(approval["expires_at"])),
        "decidedAt": decided_at and format_time(datetime.fromisoformat(decided_at)),
        "decidedBy": _redact_authority(approval["decided_by"]),
    }


def serialize_contradiction(kind: str, found_at: datetime) -> Row:
    return {"kind": kind, "foundAt": format_time(found_at)}


def get_effect_json(effect_id: str, *, organization_id: str | None = None) -> Row:
    """Return one representation. Raises `Problem` if it is missing or not `organization_id`'s."""
    for effect in list_effect_json([effect_id]):
        if organization_id in (None, effect["submittedBy"]["organizationId"]):
            return effect
    raise repository.make_not_found_error(effect_id, organization_id=organization_id)


def serialize_effect(effect: NewEffect | _StoredEffect, details: Row, results: list[Row]) -> Row:
    """Return the API representation of `effect`, whose `results` are in order."""
    serialized = {
        "id": str(effect.id),
        "action": effect.action,
        "subject": details["subject"],
        "deduplicationKey": effect.deduplication_key,
        "executionReferenceId": _format_id(effect.reference_id),
        "onBehalfOf": details["on_behalf_of"],
        "externalRefs": external_refs.parse_refs(details["external_refs"]),
        "follows": _format_id(effect.follows),
        "submittedBy": {"organizationId": effect.organization_id, "clientId": effect.client_id},
        "submittedAt": format_time(effect.submitted_at),
        "inFlight": not results,
        "foundWithoutDispatch": any(is_found_without_dispatch(r["authority"]) for r in results[:1]),
        "blockedBy": None if effect.blocked_by_stranger else _format_id(effect.blocked_by),
        "released": effect.released_at is not None,
        "erased": effect.erased_at is not None,
        "contradictions": [],
        "approval": None,
    }
    try:
        return serialized | _serialize_outcome(details, results, effect.blocked_by_stranger)
    except Exception:
        # The effect may have happened, so an error here must not look like a failure to send.
        logger.exception("Serializing the results of effect %s failed", effect.id)
        return serialized | _serialize_unknown(Reason.PROJECTION_FAILED)


def encode_json(serialized: Row) -> str:
    return orjson.dumps(serialized).decode()


def _serialize_unknown(reason: Reason | None) -> Row:
    summary = {"outcome": Outcome.UNKNOWN, "reason": reason, "claim": claims.UNKNOWN}
    return summary | {"output": None, "results": []}


def _serialize_outcome(details: Row, results: list[Row], hide_reason: bool) -> Row:
    if not results:
        return _serialize_unknown(None)
    document = orjson.loads(results[-1]["output"] or "{}")
    claim_texts = claims.merge_claims(details["claims"] or {}, document)
    serialized = [_serialize_result(row, claim_texts, hide_reason) for row in results]
    last = serialized[-1]
    summary = {name: last[name] for name in ("outcome", "reason", "claim")} | {
        "output": document.get("output"),
        "results": serialized,
    }
    if last["reason"] is Reason.INVALID_INPUT or details["errors"]:
        summary["errors"] = details["errors"] or []
    return summary


def _serialize_result(result: Row, claim_texts: dict[str, str], hide_reason: bool) -> Row:
    outcome = Outcome(result["outcome"])
    reason = result["reason"] and Reason(result["reason"])
    return {
        "id": str(result["id"]),
        "kind": result["kind"],
        "relatedTo": _format_id(result["related_to"]),
        "outcome": outcome,
        # Another organization learns that the subject is busy, not the blocker's outcome.
        "reason": Reason.UNRESOLVED_EFFECT if hide_reason else reason,
        "claim": (
            claims.APPROVAL_REQUIRED
            if reason is Reason.APPROVAL_REQUIRED
            else claims.get_claim(outcome, authority=result["authority"], **claim_texts)
        ),
        "verifier": result["verifier"],
        "authority": _redact_authority(result["authority"]),
        "recordedAt": format_time(result["recorded_at"]),
    }


def _redact_authority(authority: str | None) -> str | None:
    """Remove the name of a staff member or command user, which partners must not see."""
    kind = authority and authority.partition(":")[0]
    return kind if kind in ("staff", "command", "system") else authority


def _format_id(value: object) -> str | None:
    return None if value is None else str(value)
