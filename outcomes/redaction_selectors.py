"""Read-only queries on redaction requests, and on the chain that a request would cover."""

from collections.abc import Iterator, Sequence
from functools import partial

import orjson

from broker.core import db
from broker.core.models import AuditReason
from broker.core.timestamps import format_time
from outcomes.models import ExecutionOutcome, ExecutionReference, Redaction
from outcomes.rules.redaction.fields import mask_pointer
from outcomes.rules.redaction.matching import TextMatcher
from outcomes.rules.redaction.plan import RedactionPlan, Target, build_plan
from outcomes.rules.redaction.statements import REDACTION_FIELD
from outcomes.selectors import build_not_found_error

_RECORDS_PER_QUERY = 100


def get_visible_outcome(outcome_id: str, organization_id: str) -> ExecutionOutcome:
    """Return a record, or raise `not-found` or `disposed` unless `organization_id` may read it."""
    records = ExecutionOutcome.objects.filter(
        id=outcome_id, reference__participant_ids__contains=[organization_id]
    )
    if (record := records.first()) is None:
        raise build_not_found_error(outcome_id, organization_id)
    return record


def build_target(record: ExecutionOutcome) -> Target:
    document = orjson.loads(record.document)
    pointers = document.pop(REDACTION_FIELD, {}).get("pointers", [])
    identifiers = [record.deduplication_key]
    return Target(str(record.id), record.sequence, record.digest, identifiers, document, pointers)


def _iter_chain(reference_id: object) -> Iterator[Target]:
    """Yield the reference, then its records, oldest first. Yields nothing after a disposal."""
    for reference in ExecutionReference.objects.filter(id=str(reference_id)):
        document = {"externalRefs": orjson.loads(reference.external_refs)}
        identifiers = [*filter(None, [reference.deduplication_key, reference.exchange_id])]
        yield Target(str(reference.id), None, None, identifiers, document, [])
    records = ExecutionOutcome.objects.filter(reference__id=str(reference_id)).order_by("id")
    page = list(records[:_RECORDS_PER_QUERY])
    while page:
        yield from map(build_target, page)
        is_full = len(page) == _RECORDS_PER_QUERY
        page = list(records.filter(id__gt=page[-1].id)[:_RECORDS_PER_QUERY]) if is_full else []


def plan_redaction(redaction: Redaction) -> RedactionPlan:
    """Return what approving `redaction` would hide now."""
    read_chain = partial(_iter_chain, redaction.reference_id)
    return build_plan(build_target(redaction.outcome), redaction.pointers, read_chain)


def load_hidden_texts(reference_id: object) -> TextMatcher:
    """Return a matcher of the texts that were redacted from the chain of `reference_id`."""
    approved = Redaction.objects.filter(
        reference__id=str(reference_id), status=Redaction.Status.APPROVED
    )
    text_lists = approved.values_list("hidden_texts", flat=True)
    return TextMatcher(text for texts in text_lists for text in texts or ())


def find_quoting_reasons(reference_id: object, matcher: TextMatcher) -> list[AuditReason]:
    """Return the chain's visible notes and reasons, its holds' too, in which `matcher` matches."""
    reasons = AuditReason.objects.filter(entry__target_id=str(reference_id), is_redacted=False)
    ordered = reasons.select_related("entry").order_by("entry_id")
    return [reason for reason in ordered if matcher.is_in(reason.text)]


def read_original_external_refs(reference_id: str) -> str | None:
    """Return a reference's stored `external_refs` if they were redacted, and otherwise None.

    It is only for recognizing a replay, and for an audited reveal.
    """
    sql = """
        SELECT external_refs FROM execution_reference reference WHERE id = %s::uuid
        AND EXISTS (SELECT FROM redacted_version WHERE target_id = reference.id)
    """
    return next((text for (text,) in db.execute_sql(sql, [reference_id])), None)


def mask_pointers(redaction: Redaction, record: Target) -> list[str]:
    """Return the requested pointers, without any key that has been redacted from `record`."""
    return [mask_pointer(record.document, pointer) for pointer in redaction.pointers]


def serialize_redactions(
    redactions: Sequence[Redaction], record: ExecutionOutcome
) -> list[tuple[str, str]]:
    """Return (id, JSON text) for each of the `redactions` of `record`.

    The reason is omitted, because it may quote the text.
    """
    target = build_target(record)
    items = (
        {
            "id": str(redaction.id),
            "outcomeId": target.id,
            "executionReferenceId": str(redaction.reference_id),
            "status": redaction.status or "pending",
            "pointers": mask_pointers(redaction, target),
            "requestedAt": format_time(redaction.requested_at),
            "decidedAt": redaction.decided_at and format_time(redaction.decided_at),
        }
        for redaction in redactions
    )
    return [(str(item["id"]), orjson.dumps(item).decode()) for item in items]
