"""Services that request, approve and decline a redaction, and that reveal an original.

Each holds the reference's row lock, as writers and disposal do. So an approval covers every record
that was committed before it, and every later record is checked against the text that it hid.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import batched
from typing import Annotated, NamedTuple

import orjson
from django.db import transaction
from pydantic import Field

from broker.checkpoints import signing
from broker.core import audit, events, export_log
from broker.core.actors import Actor, Caller
from broker.core.batches import WriteResult
from broker.core.canonical import compute_sha256, to_canonical_fragment, to_canonical_json
from broker.core.ids import generate_id
from broker.core.models import AuditReason
from broker.core.problems import FieldError, Problem, make_validation_error
from broker.core.schemas import Reason, Schema, validate_schema
from broker.core.timestamps import format_time
from broker.core.two_person_rule import require_second_person, require_staff
from outcomes import redaction_selectors
from outcomes.models import ExecutionOutcome, ExecutionReference, RedactedVersion, Redaction
from outcomes.redaction_integrity import (
    DECISION_AUDIT_ACTIONS,
    REQUEST_AUDIT_ACTION,
    compute_decision_hash,
    compute_request_hash,
    extract_version_columns,
)
from outcomes.rules.minimisation import is_sensitive_text
from outcomes.rules.redaction import fields, statements
from outcomes.rules.redaction.matching import TextMatcher
from outcomes.rules.redaction.plan import RedactedTarget
from outcomes.selectors import build_not_found_error, read_original_document

REVEAL_AUDIT_ACTION = "redaction.reveal"
MAX_POINTERS = 100
VERSIONS_PER_INSERT = 100
MAX_PENDING_PER_RECORD = 20


class NewRedaction(Schema):
    pointers: list[Annotated[str, Field(max_length=4096)]] = Field(
        min_length=1, max_length=MAX_POINTERS, description="JSON Pointers into the record."
    )
    reason: Annotated[Reason, Field(max_length=2000)] = Field(
        description="For the operator's compliance members. No response repeats it."
    )


class RevealedOriginal(NamedTuple):
    document: str
    external_refs: str | None
    """The reference's, if they were redacted."""
    requests: list[Redaction]
    reasons: list[AuditReason]
    """The chain's notes and reasons that a redaction hid."""


@transaction.atomic
def submit_redaction(caller: Caller, outcome_id: str, body: object) -> WriteResult:
    """Store or replay a participant's request `body` about `outcome_id`, or raise its `Problem`."""
    request = validate_schema(NewRedaction, body, is_secret=is_sensitive_text)
    redaction_selectors.get_visible_outcome(outcome_id, caller.organization_id)
    if (record := _lock_record(outcome_id)) is None:
        raise build_not_found_error(outcome_id, caller.organization_id)
    redaction, is_new = _get_or_create_request(record, request, caller.actor)
    [(id, text)] = redaction_selectors.serialize_redactions([redaction], record)
    return WriteResult(id, text, replayed=not is_new)


@transaction.atomic
def request_redaction(
    outcome_id: object, pointers: list[str], *, actor: Actor, reason: str
) -> Redaction:
    """Store a staff member's request to hide `pointers` of `outcome_id`, or return its repeat."""
    require_staff(actor)
    request = validate_schema(NewRedaction, {"pointers": pointers, "reason": reason})
    return _get_or_create_request(_require_record(outcome_id), request, actor)[0]


def _lock_record(outcome_id: object) -> ExecutionOutcome | None:
    """Lock the chain of `outcome_id`, then read the record. Returns None after a disposal."""
    records = ExecutionOutcome.objects.filter(id=str(outcome_id))
    references = ExecutionReference.objects.filter(id__in=records.values("reference_id"))
    list(references.select_for_update(no_key=True).values_list("id"))
    return records.first()


def _require_record(outcome_id: object) -> ExecutionOutcome:
    if (record := _lock_record(outcome_id)) is None:
        raise Problem("not-found", "This chain has been disposed of.")
    return record


def _get_or_create_request(
    record: ExecutionOutcome, request: NewRedaction, actor: Actor
) -> tuple[Redaction, bool]:
    """Return the request, and whether it is new. It is a repeat if `actor` sent the same before."""
    own_requests = Redaction.objects.filter(outcome=record, requested_by=str(actor))
    if existing := own_requests.filter(pointers=request.pointers, reason=request.reason).first():
        return existing, False
    _check_pointers(record, request.pointers)
    if own_requests.filter(status=None).count() >= MAX_PENDING_PER_RECORD:
        detail = f"You have {MAX_PENDING_PER_RECORD} pending requests for this record already."
        raise make_validation_error("/pointers", detail)
    entry = audit.record_entry(
        actor,
        REQUEST_AUDIT_ACTION,
        "reference",
        record.reference_id,
        outcomeId=str(record.id),
        requestHash=compute_request_hash(request.pointers, request.reason),
    )
    redaction = Redaction.objects.create(
        id=entry.id,
        reference_id=record.reference_id,
        outcome=record,
        pointers=request.pointers,
        reason=request.reason,
        requested_by=entry.actor,
        requested_at=entry.at,
    )
    return redaction, True


def _check_pointers(record: ExecutionOutcome, pointers: list[str]) -> None:
    """Raise `validation-failed` unless all `pointers` can be redacted, and one is not yet."""
    document = orjson.loads(record.as_record().as_text())
    paths, errors = [], []
    for index, pointer in enumerate(pointers):
        try:
            paths.append(fields.parse_pointer(document, pointer))
        except ValueError as error:
            errors.append(FieldError("invalid", f"/pointers/{index}", str(error)))
    if errors:
        raise Problem("validation-failed", errors=errors)
    if all(fields.is_redacted(document, path) for path in paths):
        raise make_validation_error("/pointers", "These values are empty, or already redacted.")


@transaction.atomic
def approve_redaction(
    redaction_id: object, *, actor: Actor, keep_ids: Collection[str] = ()
) -> bool:
    """Hide the requested values, and the same text in the chain except the occurrences `keep_ids`.

    `keep_ids` may also have the `compute_text_id` of each text that new records may repeat.
    Returns False if the request was already decided. A legal hold is no obstacle, because
    nothing is deleted.
    """
    redaction = _lock_redaction(redaction_id)
    if not redaction.is_pending:
        return False
    require_second_person(actor, requested_by=redaction.requested_by)
    plan = redaction_selectors.plan_redaction(redaction)
    hidden_texts = plan.get_hidden_texts(keep_ids)
    at = _store_decision(redaction, Redaction.Status.APPROVED, actor, hidden_texts=hidden_texts)
    export_log.erase_filter_values(hidden_texts, actor=actor, redactionId=str(redaction.id))
    quoting = redaction_selectors.find_quoting_reasons(
        redaction.reference_id, TextMatcher(hidden_texts)
    )
    AuditReason.objects.filter(pk__in=[reason.pk for reason in quoting]).update(is_redacted=True)
    for batch in batched(plan.iter_redacted_targets(keep_ids), VERSIONS_PER_INSERT, strict=False):
        _store_versions(redaction, batch, at)
    return True


@transaction.atomic
def decline_redaction(redaction_id: object, *, actor: Actor, reason: str) -> bool:
    """Close a request and hide nothing; its requester may too. Returns False if it was decided."""
    require_staff(actor)
    redaction = _lock_redaction(redaction_id)
    if not redaction.is_pending:
        return False
    check_staff_text(redaction.reference_id, reason)
    _store_decision(redaction, Redaction.Status.DECLINED, actor, hidden_texts=[], reason=reason)
    return True


def _lock_redaction(redaction_id: object) -> Redaction:
    requests = Redaction.objects.filter(id=str(redaction_id))
    if (outcome_id := requests.values_list("outcome_id", flat=True).first()) is None:
        raise Problem("not-found", "There is no such request, or its chain has been disposed of.")
    _require_record(outcome_id)
    return requests.select_related("outcome").get()


def _store_decision(
    redaction: Redaction, status: str, actor: Actor, *, hidden_texts: list[str], reason: str = ""
) -> datetime:
    entry = audit.record_entry(
        actor,
        DECISION_AUDIT_ACTIONS[status],
        "reference",
        redaction.reference_id,
        reason=reason,
        redactionId=str(redaction.id),
        decisionHash=compute_decision_hash(str(redaction.id), hidden_texts),
    )
    Redaction.objects.filter(id=redaction.id).update(
        status=status, decided_by=entry.actor, decided_at=entry.at, hidden_texts=hidden_texts
    )
    return entry.at


def _store_versions(redaction: Redaction, batch: Sequence[RedactedTarget], at: datetime) -> None:
    """Insert what remains of each record or reference, with its signed statement and its event."""
    earlier = RedactedVersion.objects.filter(target_id__in=[item.target.id for item in batch])
    counts = Counter(map(str, earlier.values_list("target_id", flat=True)))
    built = [_build_version(redaction, item, counts[item.target.id] + 1, at) for item in batch]
    tokens = signing.sign_payloads((statement for _, statement in built), kind="redaction")
    for (version, _), token in zip(built, tokens, strict=True):
        version.statement = token
    RedactedVersion.objects.bulk_create(version for version, _ in built)
    events.emit_events(*(_build_event(redaction, *pair, at) for pair in built))


def _build_version(
    redaction: Redaction, redacted: RedactedTarget, number: int, at: datetime
) -> tuple[RedactedVersion, dict[str, object]]:
    """Return the unsaved, unsigned version `number` of a target, and the statement to sign."""
    target = redacted.target
    is_record = target.sequence is not None
    content = redacted.document if is_record else redacted.document["externalRefs"]
    document = to_canonical_json(to_canonical_fragment(content))
    statement: dict[str, object] = {
        "id": generate_id(at),
        "redactionId": str(redaction.id),
        "executionReferenceId": str(redaction.reference_id),
        "outcomeId": target.id if is_record else None,
        "number": number,
        "digest": target.digest,
        "redactedDigest": compute_sha256(document),
        "pointers": redacted.pointers,
        "redactedAt": format_time(at),
    }
    columns = extract_version_columns(statement, document, target.identifiers)
    return RedactedVersion(**columns, document=document), statement


def _build_event(
    redaction: Redaction, version: RedactedVersion, statement: dict[str, object], at: datetime
) -> events.NewEvent:
    return events.build_event(
        statements.OUTCOME_REDACTED if version.outcome_id else statements.REFERENCE_REDACTED,
        subject=str(version.outcome_id or version.reference_id),
        owner_id=str(redaction.reference_id),
        audience_id=str(redaction.outcome.audience_id),
        at=at,
        data=statements.get_event_data(statement),
    )


@transaction.atomic
def reveal_original(outcome_id: object, *, actor: Actor, reason: str) -> RevealedOriginal:
    """Return a record as it was stored, with the requests about it, and audit that and `reason`."""
    require_staff(actor)
    record = _require_record(outcome_id)
    if not reason.strip():
        raise make_validation_error("/reason", "This field cannot be blank.")
    check_staff_text(record.reference_id, reason)
    reference_id, id = str(record.reference_id), str(record.id)
    audit.record_entry(
        actor, REVEAL_AUDIT_ACTION, "reference", reference_id, reason=reason, outcomeId=id
    )
    external_refs = redaction_selectors.read_original_external_refs(reference_id)
    requests = list(Redaction.objects.filter(outcome=record).order_by("id"))
    hidden = AuditReason.objects.filter(entry__target_id=reference_id, is_redacted=True)
    reasons = list(hidden.order_by("entry_id"))
    return RevealedOriginal(read_original_document(id) or "", external_refs, requests, reasons)


def check_staff_text(reference_id: object, text: str, *, pointer: str = "/reason") -> None:
    """Raise `validation-failed` if `text`, which the audit log would show, quotes redacted text.

    It locks the reference, so that an approval either precedes this check or sees the stored text.
    """
    references = ExecutionReference.objects.filter(id=str(reference_id))
    list(references.select_for_update(no_key=True).values_list("id"))
    if redaction_selectors.load_hidden_texts(reference_id).is_in(text):
        detail = "This repeats text that was redacted from the chain. Write it without that text."
        raise make_validation_error(pointer, detail)
