"""Services that create a reference, and add a staff note to it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import orjson
from django.db import transaction

from broker.core import access_fence, audit, db, events
from broker.core.actors import Actor, Caller
from broker.core.batches import BatchItemResult, WriteResult, process_batch, unwrap_single_result
from broker.core.canonical import to_canonical_json
from broker.core.ids import MICROSECOND, generate_id
from broker.core.models import Audience
from broker.core.problems import FieldError, Problem
from broker.core.schemas import validate_schema
from broker.core.timestamps import format_time
from outcomes.integrity import compute_reference_hmac
from outcomes.models import ExecutionReference
from outcomes.redaction_selectors import read_original_external_refs
from outcomes.rules import minimisation
from outcomes.rules.participants import check_participants, make_unknown_relationship_error
from outcomes.rules.records import REFERENCE_CREATED
from outcomes.rules.redaction.fields import PLACEHOLDER
from outcomes.rules.schemas import NewReference
from outcomes.rules.search import build_normalized_term, build_search_terms
from outcomes.selectors import (
    SELECT_REFERENCES_SQL,
    Exchange,
    StoredReference,
    build_exchange,
    compute_key_hash,
    find_disposed_hashes,
    serialize_reference,
)
from outcomes.services.redactions import check_staff_text

_READ_RELATIONSHIPS_SQL = """
    SELECT id, broker_check_access(%s), completion, clock_timestamp(), disclose, allowed_keys,
           ARRAY(SELECT organization_id::text FROM partner_relationship_member
                 WHERE partnerrelationship_id = relationship.id)
    FROM partner_relationship relationship WHERE id = ANY(%s)
"""
_INSERT_SQL = db.load_sql(__file__, "references_insert").format(insert_events=events.INSERT_EVENTS)
# The expressions and LIMIT 1 leave the planner only the exchange's index, whatever the statistics.
_READ_STORED_SQL = SELECT_REFERENCES_SQL.format("""(
    SELECT * FROM execution_reference
    WHERE created_by = %(organization_id)s
      AND deduplication_key = ANY(ARRAY(SELECT json_array_elements_text(%(keys)s)))
    UNION ALL
    SELECT existing.*
    FROM json_to_recordset(%(exchanges)s)
        AS requested (exchange_id text, relationship_id text, audience_id uuid),
    LATERAL (
        SELECT * FROM execution_reference
        WHERE exchange_id = requested.exchange_id
          AND relationship_id || '' = requested.relationship_id
          AND audience_id::text = requested.audience_id::text
        LIMIT 1
    ) existing
)""")
NOTE_AUDIT_ACTION = "reference.note"

_StoredIndex = dict[str | Exchange, StoredReference]
"""References by their exchange, and the caller's own by their deduplication key too."""


def create_reference(caller: Caller, body: object) -> WriteResult:
    """Create or replay the reference described by `body`. Raises a Problem if it is rejected."""
    return unwrap_single_result(create_references(caller, [body]))


def create_references(caller: Caller, bodies: Iterable[object]) -> list[BatchItemResult]:
    """Create or replay `bodies` in one transaction. Returns a result or a Problem for each."""
    return process_batch(
        bodies,
        parse=lambda body: validate_schema(NewReference, body),
        write=lambda requested: _create_batch(caller.organization_id, requested),
    )


class _Candidate(NamedTuple):
    """A requested reference, with the row that would store it or the reason that none can."""

    requested: NewReference
    draft: dict[str, Any] | Problem
    exchange: Exchange | None
    """None unless `draft` is a row, so that only a participant can find a reference by it."""


def _create_batch(organization_id: str, requested: list[NewReference]) -> list[BatchItemResult]:
    with transaction.atomic():
        candidates = _build_candidates(organization_id, requested)
        results = _insert_or_replay(organization_id, candidates)
        # Check after the insert, which may have blocked on the disposal that freed its key.
        if not (errors := _find_disposed(organization_id, candidates)):
            return results
        transaction.set_rollback(True)
    remaining = [item for index, item in enumerate(requested) if index not in errors]
    retried = iter(_create_batch(organization_id, remaining) if remaining else ())
    return [errors.get(index) or next(retried) for index in range(len(requested))]


def _find_disposed(organization_id: str, candidates: list[_Candidate]) -> dict[int, Problem]:
    """Return `disposed` for the index of each candidate whose key or exchange has a tombstone."""
    keys = [compute_key_hash(organization_id, c.requested.deduplication_key) for c in candidates]
    exchanges = {n: c.exchange.compute_hash() for n, c in enumerate(candidates) if c.exchange}
    disposed = find_disposed_hashes(keys, [*exchanges.values()])
    detail = "The retention period of this exchange is over. Its exchangeId cannot be used again."
    return {
        index: Problem("disposed", None if key in disposed else detail)
        for index, key in enumerate(keys)
        if key in disposed or exchanges.get(index) in disposed
    }


def _build_candidates(organization_id: str, requested: list[NewReference]) -> list[_Candidate]:
    ids = list({item.partner_relationship_id for item in requested})
    rows = db.execute_sql(_READ_RELATIONSHIPS_SQL, [organization_id, ids])
    relationships = {id: row for id, *row in rows}
    candidates = []
    for index, item in enumerate(requested):
        relationship_id = item.partner_relationship_id
        try:
            draft = _build_row(item, organization_id, relationships.get(relationship_id), index)
        except Problem as problem:
            candidates.append(_Candidate(item, problem.with_traceback(None), None))
        else:
            exchange = build_exchange(item.exchange_id, relationship_id, draft["audience_id"])
            candidates.append(_Candidate(item, draft, exchange))
    return candidates


def _build_row(
    requested: NewReference, organization_id: str, relationship: list[Any] | None, index: int
) -> dict[str, Any]:
    if relationship is None or organization_id not in relationship[-1]:
        raise make_unknown_relationship_error()
    denial, completion, now, disclosed, allowed_keys, members = relationship
    if denial:
        raise access_fence.make_access_error(denial)
    participants = requested.participating_organization_ids
    check_participants(participants, caller_id=organization_id, member_ids=members)
    created_at = now + index * MICROSECOND
    external_refs = _dump_external_refs(requested)
    matches = minimisation.find_sensitive_data({"externalRefs": external_refs})
    minimisation.reject_undisclosed(matches, disclosed, allowed_keys)
    terms = build_search_terms(requested.deduplication_key, external_refs)
    if requested.exchange_id:
        terms.append(build_normalized_term(requested.exchange_id))
    draft = {
        "id": generate_id(created_at),
        "relationship_id": requested.partner_relationship_id,
        "participant_ids": participants,
        "audience_id": Audience.compute_id(*participants),
        "created_by": organization_id,
        "created_at": format_time(created_at),
        "deduplication_key": requested.deduplication_key,
        "external_refs": to_canonical_json(external_refs),
        "search_terms": terms,
        "completion": completion,
        "exchange_id": requested.exchange_id,
    }
    return draft | {"seal": compute_reference_hmac(draft)}


def _insert_or_replay(organization_id: str, candidates: list[_Candidate]) -> list[BatchItemResult]:
    """Insert `candidates`, skipping conflicts, then read the stored rows back.

    The unique indexes on the key and the exchange resolve concurrent inserts, so no lock is
    needed. A candidate that was skipped for an earlier one, which then lost a race, is retried.
    """
    drafts = _select_distinct_drafts(candidates, {})
    if len(drafts) < len(candidates) and any(candidate.exchange for candidate in candidates):
        # An item that finds a stored exchange leaves its key free for a later item.
        drafts = _select_distinct_drafts(candidates, _read_stored(organization_id, candidates))
    _insert_rows(drafts)
    stored = _read_stored(organization_id, candidates)
    pending_ids = {c.draft["id"] for c in candidates if not isinstance(c.draft, Problem)}
    results = [_build_result(candidate, stored, pending_ids) for candidate in candidates]
    skipped = [c for c, result in zip(candidates, results, strict=True) if result is None]
    can_retry = 0 < len(skipped) < len(candidates)
    retried = iter(_insert_or_replay(organization_id, skipped) if can_retry else ())
    return [result or next(retried, None) or Problem("unavailable") for result in results]


def _select_distinct_drafts(
    candidates: list[_Candidate], stored: _StoredIndex
) -> list[dict[str, Any]]:
    """Return the drafts whose key and exchange are neither in `stored` nor in an earlier draft."""
    drafts, used = [], set(stored)
    for requested, draft, exchange in candidates:
        identifiers = {requested.deduplication_key, exchange or requested.deduplication_key}
        if not isinstance(draft, Problem) and used.isdisjoint(identifiers):
            drafts.append(draft)
            used |= identifiers
    return drafts


def _insert_rows(drafts: list[dict[str, Any]]) -> None:
    audiences = {draft["audience_id"]: sorted(draft["participant_ids"]) for draft in drafts}
    rows = [{"id": id, "organization_ids": members} for id, members in audiences.items()]
    params = {"audiences": db.to_json_parameter(rows), "drafts": db.to_json_parameter(drafts)}
    new_events = [_build_created_event(draft) for draft in drafts]
    db.execute_sql(_INSERT_SQL, params | events.build_insert_parameters(new_events))


def _build_created_event(draft: dict[str, Any]) -> events.NewEvent:
    id = draft["id"]
    return events.build_event(
        REFERENCE_CREATED,
        subject=id,
        owner_id=id,
        audience_id=draft["audience_id"],
        at=datetime.fromisoformat(draft["created_at"]),
        data={"executionReferenceId": id, "partnerRelationshipId": draft["relationship_id"]},
    )


def _read_stored(organization_id: str, candidates: list[_Candidate]) -> _StoredIndex:
    params = {
        "organization_id": organization_id,
        "keys": db.to_json_parameter([c.requested.deduplication_key for c in candidates]),
        "exchanges": db.to_json_parameter([c.exchange._asdict() for c in candidates if c.exchange]),
    }
    stored: _StoredIndex = {}
    for row in map(StoredReference._make, db.execute_sql(_READ_STORED_SQL, params)):
        if row.created_by == organization_id:
            stored[row.deduplication_key] = row
        if exchange := build_exchange(row.exchange_id, row.relationship_id, row.audience_id):
            stored[exchange] = row
    return stored


def _build_result(
    candidate: _Candidate, stored: _StoredIndex, pending_ids: set[str]
) -> BatchItemResult | None:
    """Return the result of `candidate`, or None if it is valid but no stored row matches it.

    `pending_ids` holds the ids generated for this item and later ones; this item's is removed.
    """
    requested, draft, exchange = candidate
    draft_id = None if isinstance(draft, Problem) else draft["id"]
    pending_ids.discard(draft_id or "")
    if (row := stored.get(requested.deduplication_key)) and row.id not in pending_ids:
        if not _has_same_content(requested, row):
            detail = "Your organization already used this deduplicationKey with different content."
            error = FieldError("idempotency-conflict", "/deduplicationKey", detail)
            return Problem("idempotency-conflict", errors=[error])
        return WriteResult(row.id, serialize_reference(row), replayed=row.id != draft_id)
    if exchange and (row := stored.get(exchange)):
        ignored = _list_ignored_pointers(requested, row)
        text = serialize_reference(row, ignored=ignored) if ignored else serialize_reference(row)
        return WriteResult(row.id, text, replayed=True)
    return draft if isinstance(draft, Problem) else None


def _has_same_content(requested: NewReference, row: StoredReference) -> bool:
    return (
        requested.partner_relationship_id == row.relationship_id
        and requested.participating_organization_ids == row.participant_ids
        and requested.exchange_id == row.exchange_id
        and _has_same_external_refs(requested, row)
    )


def _has_same_external_refs(requested: NewReference, row: StoredReference) -> bool:
    """Return whether `requested` has the external references that `row` shows, or had at first."""
    sent = to_canonical_json(_dump_external_refs(requested))
    return sent == row.external_refs or (
        PLACEHOLDER in row.external_refs and sent == read_original_external_refs(row.id)
    )


def _list_ignored_pointers(requested: NewReference, row: StoredReference) -> list[str]:
    """Return a JSON pointer to each external reference of `requested` that `row` lacks."""
    stored = {(ref["namespace"], ref["id"]) for ref in orjson.loads(row.external_refs)}
    return [
        f"/externalRefs/{index}"
        for index, ref in enumerate(requested.external_refs or ())
        if (ref.namespace, ref.id) not in stored
    ]


def _dump_external_refs(requested: NewReference) -> list[dict[str, str]]:
    return [ref.model_dump() for ref in requested.external_refs or ()]


@transaction.atomic
def add_note(reference_id: object, text: str, *, seen_sequence: int, by: Actor) -> None:
    """Store `text` as the reason of an audit entry, which disposal deletes with the chain.

    A conflict at or before `seen_sequence` leaves the conflict queue, but stays unresolved.
    """
    queryset = ExecutionReference.objects.filter(id=str(reference_id))
    reference = queryset.select_for_update(no_key=True).first()
    if reference is None:
        raise Problem("not-found", "This chain has been disposed of.")
    check_staff_text(reference.id, text, pointer="/note")
    audit.record_entry(by, NOTE_AUDIT_ACTION, "reference", reference.id, reason=text)
    if (conflict := reference.conflict_sequence) and conflict <= seen_sequence:
        queryset.update(noted_sequence=conflict)
