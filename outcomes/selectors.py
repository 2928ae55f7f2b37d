"""Read-only queries on references, outcome records and the tombstones of disposed chains."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import orjson
from django.db.models import Q, QuerySet

from broker.core import db
from broker.core.crypto import compute_hmac
from broker.core.ids import get_max_id_at, parse_id
from broker.core.integrity import MALFORMED_DOCUMENT_ERRORS
from broker.core.models import Completion
from broker.core.problems import Problem
from broker.core.timestamps import format_time
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.rules import search
from outcomes.rules.confirmations import CONFIRMATION_FIELD, Tally, tally_record
from outcomes.rules.records import Record
from outcomes.rules.statuses import CLOSING_STATUSES, compute_reference_status, format_report_key
from outcomes.visibility import build_document_sql, build_visible_sql

SELECT_REFERENCES_SQL = f"""
    SELECT id::text, relationship_id, participant_ids,
           {build_visible_sql("reference", "external_refs")}, status, version, head_id::text,
           (SELECT retention_policy_id FROM partner_relationship WHERE id = relationship_id),
           created_at, exchange_id, audience_id::text, created_by, deduplication_key
    FROM {{}} reference
"""
# The subquery hides the array's length. Otherwise PostgreSQL plans each read of one row again,
# which costs more than the read.
_HAS_REQUESTED_ID = "id = ANY((SELECT %(ids)s::uuid[])::uuid[])"
# A page is limited by the size of what is served, which the paginator measures too.
_REFERENCES_BY_ID = f"""
    SELECT *, {build_visible_sql("execution_reference", "external_refs")} AS visible_refs
    FROM execution_reference
    WHERE {_HAS_REQUESTED_ID} AND %(organization_id)s = ANY(participant_ids)
"""
_READ_REFERENCES_SQL = (
    SELECT_REFERENCES_SQL.format(
        db.build_byte_limited_query(_REFERENCES_BY_ID, text_column="visible_refs")
    )
    + "ORDER BY reference.id"
)
_MIN_ID = "00000000-0000-0000-0000-000000000000"
_MAX_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"

_SELECT_OUTCOMES = f"""
    SELECT id, {build_document_sql("execution_outcome")} AS document, digest, took_head,
           superseded_by_id
    FROM execution_outcome
"""
# OFFSET 0 stops the planner from evaluating `document` twice.
_OUTCOMES_BY_ID = f"""
    {_SELECT_OUTCOMES}
    WHERE {_HAS_REQUESTED_ID} AND %(organization_id)s = ANY(
        (SELECT organization_ids FROM audience WHERE id = audience_id)::text[])
    OFFSET 0
"""
_LIMITED_OUTCOMES_BY_ID = db.build_byte_limited_query(_OUTCOMES_BY_ID, text_column="document")
_READ_OUTCOMES_SQL = f"""
    SELECT id::text, document, digest, took_head, superseded_by_id::text
    FROM {_LIMITED_OUTCOMES_BY_ID} record ORDER BY record.id
"""
_CHAIN_PAGE = f"""
    {_SELECT_OUTCOMES}
    WHERE reference_id = reference.id AND id > %(after)s::uuid AND id <= %(until)s::uuid
    ORDER BY reference_id, id LIMIT %(limit)s
"""
_LIMITED_CHAIN_PAGE = db.build_byte_limited_query(_CHAIN_PAGE, text_column="document")
# Returns one row of NULLs for an empty chain, and no row if the caller is not a participant.
_READ_HISTORY_SQL = f"""
    SELECT record.id::text, document, digest, took_head,
           CASE WHEN superseded_by_id <= %(until)s::uuid THEN superseded_by_id::text END
    FROM execution_reference reference
    LEFT JOIN LATERAL {_LIMITED_CHAIN_PAGE} record ON true
    WHERE reference.id = %(id)s::uuid AND %(organization_id)s = ANY(participant_ids)
"""
_DISPOSED_IDS_SQL = """
    SELECT id::text FROM execution_disposed
    WHERE id = ANY(%s::uuid[])
      AND %s = ANY((SELECT organization_ids FROM audience WHERE id = audience_id)::text[])
"""
_DISPOSED_HASHES_SQL = """
    SELECT key_hash FROM execution_disposed
    WHERE key_hash = ANY(ARRAY(SELECT json_array_elements_text(%s)))
    UNION ALL
    SELECT exchange_hash FROM execution_disposed
    WHERE exchange_hash = ANY(ARRAY(SELECT json_array_elements_text(%s)))
"""
MAX_SEARCH_CANDIDATES = 200


class StoredReference(NamedTuple):
    """A row of `SELECT_REFERENCES_SQL`."""

    id: str
    relationship_id: str
    participant_ids: list[str]
    external_refs: str
    status: str
    version: int
    head_id: str | None
    retention_policy_id: str | None
    created_at: datetime
    exchange_id: str | None
    audience_id: str
    created_by: str
    deduplication_key: str


def read_references(
    ids: Sequence[str], organization_id: str, *, max_bytes: int
) -> list[tuple[str, str]]:
    """Return (id, JSON text) for each of `ids` visible to `organization_id`, in id order.

    The result is truncated once the references' `external_refs` exceed `max_bytes`.
    """
    params = {
        "ids": db.format_uuid_array(ids),
        "organization_id": organization_id,
        "max_bytes": max_bytes,
    }
    rows = db.execute_sql(_READ_REFERENCES_SQL, params)
    return [(row[0], serialize_reference(StoredReference(*row))) for row in rows]


def serialize_reference(row: StoredReference, **members: object) -> str:
    """Return the API's JSON text for `row`, with `members` added."""
    reference = {
        "id": row.id,
        "partnerRelationshipId": row.relationship_id,
        "participatingOrganizationIds": row.participant_ids,
        "exchangeId": row.exchange_id,
        "externalRefs": orjson.Fragment(row.external_refs),
        "status": row.status,
        "resourceVersion": row.version,
        "headOutcomeId": row.head_id,
        "retentionPolicyRef": row.retention_policy_id,
        "createdAt": format_time(row.created_at),
    }
    return orjson.dumps(reference | members).decode()


def read_outcomes(
    outcome_ids: list[str], organization_id: str, *, max_bytes: int
) -> list[tuple[str, str]]:
    """Return (id, JSON text) for each of `outcome_ids` visible to `organization_id`, in id order.

    The result is truncated once the documents exceed `max_bytes`.
    """
    params = {
        "ids": db.format_uuid_array(outcome_ids),
        "organization_id": organization_id,
        "max_bytes": max_bytes,
    }
    return _serialize_rows(db.execute_sql(_READ_OUTCOMES_SQL, params))


def read_history(
    reference_id: str,
    organization_id: str,
    *,
    limit: int,
    max_bytes: int,
    after: str | None = None,
    as_of: datetime | None = None,
) -> list[tuple[str, str]]:
    """Return (id, JSON text) for up to `limit` records with an id above `after`, oldest first.

    With `as_of`, later records and the pointers to them are omitted. Raises `not-found` or
    `disposed` if the reference is not visible to `organization_id`.
    """
    params = {
        "id": reference_id,
        "organization_id": organization_id,
        "after": after or _MIN_ID,
        "until": get_max_id_at(as_of) if as_of else _MAX_ID,
        "limit": limit,
        "max_bytes": max_bytes,
    }
    if not (rows := db.execute_sql(_READ_HISTORY_SQL, params)):
        raise build_not_found_error(reference_id, organization_id)
    return _serialize_rows(rows) if rows[0][0] else []


def _serialize_rows(rows: list[tuple[Any, ...]]) -> list[tuple[str, str]]:
    for index, row in enumerate(rows):  # In place, so that the page is in memory only once.
        rows[index] = row[0], Record(*row).as_text()
    return rows


def read_original_document(outcome_id: object) -> str | None:
    """Return a record's stored text, ignoring redactions; None if it was disposed of.

    It is only for checking the digest, and for an audited reveal.
    """
    sql = "SELECT document FROM execution_outcome WHERE id = %s::uuid"
    return next((text for (text,) in db.execute_sql(sql, [str(outcome_id)])), None)


def find_reference_id(outcome_id: str) -> str | None:
    """Return the id of the reference that has or had the record `outcome_id`, whoever asks."""
    sql = """
        SELECT reference_id::text FROM execution_outcome WHERE id = %(id)s::uuid
        UNION ALL SELECT reference_id::text FROM execution_disposed WHERE id = %(id)s::uuid
    """
    return next((id for (id,) in db.execute_sql(sql, {"id": outcome_id})), None)


def build_not_found_error(missing_id: str, organization_id: str) -> Problem:
    return build_not_found_errors([missing_id], organization_id)[missing_id]


def build_not_found_errors(missing_ids: list[str], organization_id: str) -> dict[str, Problem]:
    """Return a Problem for each of `missing_ids`.

    Its code is `disposed` if `organization_id` participated in the disposed chain, and otherwise
    `not-found`, so that a disposal is not disclosed to other organizations.
    """
    if not missing_ids:
        return {}
    rows = db.execute_sql(_DISPOSED_IDS_SQL, [db.format_uuid_array(missing_ids), organization_id])
    disposed = {id for (id,) in rows}
    return {id: Problem("disposed" if id in disposed else "not-found") for id in missing_ids}


def compute_key_hash(organization_id: str, deduplication_key: str) -> str:
    """Return the HMAC that a tombstone stores in place of a reference's creator and key."""
    return compute_hmac("reference-key", f"{organization_id}\0{deduplication_key}")


class Exchange(NamedTuple):
    """What one reference at most may have. `audience_id` identifies the set of participants."""

    exchange_id: str
    relationship_id: str
    audience_id: str

    def compute_hash(self) -> str:
        """Return the HMAC that a tombstone stores in place of these values."""
        return compute_hmac("reference-exchange", "\0".join(self))


def build_exchange(id: str | None, relationship_id: str, audience_id: object) -> Exchange | None:
    return Exchange(id, relationship_id, str(audience_id)) if id else None


def find_disposed_hashes(key_hashes: list[str], exchange_hashes: list[str]) -> set[str]:
    """Return those of `key_hashes` and `exchange_hashes` that a tombstone has."""
    params = [db.to_json_parameter(key_hashes), db.to_json_parameter(exchange_hashes)]
    return {disposed_hash for (disposed_hash,) in db.execute_sql(_DISPOSED_HASHES_SQL, params)}


def filter_by_identifier[Row: (ExecutionReference, ExecutionOutcome)](
    rows: QuerySet[Row], text: str
) -> QuerySet[Row]:
    """Filter `rows` by `text`: an id, a deduplication key, an external id or `namespace:id`.

    The result is unordered, so that the planner cannot choose to scan an ordered index instead.
    """
    ids = [*filter(None, [parse_id(text)]), *_find_by_external_ref(rows, text)]
    terms = [search.build_normalized_term(text), search.build_exact_term(text)]
    return rows.filter(Q(search_terms__overlap=terms) | Q(id__in=ids))


def _find_by_external_ref[Row: (ExecutionReference, ExecutionOutcome)](
    rows: QuerySet[Row], text: str
) -> list[str]:
    """Return the ids of `rows` that have the `namespace:id` in `text`, ignoring case and padding.

    Only the external id is indexed in normalized form, so the namespace is compared in Python.
    """
    if not (suffix_terms := search.build_suffix_terms(text)):
        return []
    candidates = rows.filter(search_terms__overlap=suffix_terms).values_list("id", "search_terms")
    return [
        str(id)
        for id, terms in candidates[:MAX_SEARCH_CANDIDATES]
        if search.has_external_ref(terms, text)
    ]


class ChainStatus(NamedTuple):
    status: str
    head: ExecutionOutcome | None
    awaited: list[str]
    """Ids of the participants whose own report is still required to close the reference."""


def get_records_as_of(
    reference: ExecutionReference, as_of: datetime | None
) -> QuerySet[ExecutionOutcome]:
    """Return the records of `reference` that existed at `as_of`, or all if it is None."""
    records = ExecutionOutcome.objects.filter(reference=reference)
    return records.filter(id__lte=get_max_id_at(as_of)) if as_of else records


def get_chain_status(reference: ExecutionReference, as_of: datetime | None) -> ChainStatus:
    """Return the status and head of `reference` at `as_of`, or the current ones if it is None."""
    head, tally = _load_head_and_tally(reference, as_of)
    status = _derive_status(reference, head, tally)
    if not head or head.status not in CLOSING_STATUSES or status == head.status:
        return ChainStatus(status, head, [])
    awaited = [
        organization_id
        for organization_id in reference.participant_ids
        if format_report_key(organization_id, head.status) not in tally.reports
    ]
    return ChainStatus(status, head, awaited)


def find_disputing_organizations(
    reference: ExecutionReference, as_of: datetime | None
) -> list[str]:
    """Return the organizations whose own confirmation was disputed at `as_of` (None: now)."""
    return _load_head_and_tally(reference, as_of)[1].disputed_by if as_of else reference.disputed_by


def _load_head_and_tally(
    reference: ExecutionReference, as_of: datetime | None
) -> tuple[ExecutionOutcome | None, Tally]:
    records = get_records_as_of(reference, as_of)
    if as_of is None:
        head = records.filter(id=reference.head_id).first() if reference.head_id else None
        return head, Tally(reference.reports, reference.disputed_by)
    head = records.filter(took_head=True).order_by("id").last()
    return head, _tally_records(reference, records, head)


def _derive_status(
    reference: ExecutionReference, head: ExecutionOutcome | None, tally: Tally
) -> str:
    return compute_reference_status(
        head.status if head else None,
        completion=reference.completion,
        participant_ids=reference.participant_ids,
        reports=tally.reports,
    )


def _find_tally_start(records: QuerySet[ExecutionOutcome]) -> int:
    """Return the sequence of the latest correction in `records` that is not a confirmation."""
    corrections = records.exclude(supersedes_id=None).order_by("-id")
    for sequence, document in corrections.values_list("sequence", "document").iterator(20):
        with suppress(*MALFORMED_DOCUMENT_ERRORS):
            if CONFIRMATION_FIELD not in orjson.loads(document):
                return int(sequence)
    return 0


def _tally_records(
    reference: ExecutionReference,
    records: QuerySet[ExecutionOutcome],
    head: ExecutionOutcome | None,
) -> Tally:
    """Tally `records`, starting at the latest correction that is not a confirmation."""
    tally = Tally([], [])
    if reference.completion == Completion.HEAD:
        return tally
    tallied = records.filter(
        Q(status__in=CLOSING_STATUSES) | Q(supersedes_id__isnull=False),
        sequence__gte=_find_tally_start(records),
    ).order_by("id")
    for by, document in tallied.values_list("submitted_by", "document").iterator(100):
        is_closed = _derive_status(reference, head, tally) in CLOSING_STATUSES
        with suppress(*MALFORMED_DOCUMENT_ERRORS):  # `check_digests` reports a tampered record.
            tally = tally_record(tally, orjson.loads(document), by=by, is_closed=is_closed)
    return tally
