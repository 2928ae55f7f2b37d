"""Verification of effects against their digests and their events, for `verify_ledger`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any
from uuid import UUID

import orjson

from broker.core.models import AuditEntry, Event, PendingEvent
from reconciliation import external_refs, hashes, repository, serialization
from reconciliation.approval_integrity import check_approval
from reconciliation.models import (
    Contradiction,
    Decision,
    Effect,
    EffectDetails,
    Evidence,
    Observation,
    Read,
    RecoveryRecord,
    Result,
    Subject,
)
from reconciliation.release_integrity import check_releases, load_audit_facts
from reconciliation.repository import Row
from reconciliation.rules.enums import DATA_LOSS_AUTHORITY, ReadPurpose, is_found_without_dispatch
from reconciliation.rules.recovery_record import InvalidRecordError, parse_recovery_record

EventsByType = dict[str, list[dict[str, Any]]]

_get_denormalized_columns = itemgetter("number", "outcome", "reason", "recorded_at")


@dataclass
class StoredObservations:
    """One effect's reads and evidence digests, by read id. The key None is the observation."""

    rows: dict[UUID | None, Row] = field(default_factory=dict)
    evidence: list[tuple[UUID | None, str]] = field(default_factory=list)


def find_violations(effect_ids: Sequence[object]) -> Iterator[tuple[str, str]]:
    """Yield (effect id, message) for each violation. Call it in one REPEATABLE READ snapshot.

    Pass `effect_ids` in batches: a batch shares most of its queries.
    """
    ids = [str(effect_id) for effect_id in effect_ids]
    events_by_effect, observations = _load_events(ids), _load_observations(ids)
    effects = Effect.objects.filter(id__in=ids).select_related(
        "details", "recovery_record", "output", "subject", "approval"
    )
    release_facts = load_audit_facts(ids)
    results, decisions, contradictions = (
        _group_by_effect(rows.filter(effect__id__in=ids))
        for rows in (
            Result.objects.order_by("number").values(),
            Decision.objects.values("effect_id", "decided_by", "decided_at", "entry_id"),
            Contradiction.objects.filter(has_event=True).values(),
        )
    )
    for effect in effects.prefetch_related("releases"):
        events, stored = events_by_effect[str(effect.id)], observations[effect.id]
        messages = chain(
            _check_proposal(effect),
            _check_results(effect, results[effect.id], events, stored),
            _check_output(effect, results[effect.id]),
            _check_observations(effect, stored),
            _check_data_loss(results[effect.id], stored),
            check_approval(effect, events),
            _check_decision(decisions[effect.id], events),
            check_releases(
                effect, release_facts[str(effect.id)], has_event=bool(events[repository.RELEASED])
            ),
            _check_contradictions(effect, contradictions[effect.id], events),
        )
        yield from ((str(effect.id), message) for message in messages)


def _group_by_effect(rows: Iterable[Any]) -> dict[UUID, list[Row]]:
    by_effect = defaultdict(list)
    for row in rows:
        by_effect[row["effect_id"]].append(row)
    return by_effect


def _load_observations(ids: list[str]) -> dict[UUID, StoredObservations]:
    by_effect: dict[UUID, StoredObservations] = defaultdict(StoredObservations)
    for observation in Observation.objects.filter(effect__id__in=ids).values():
        by_effect[observation["effect_id"]].rows[None] = dict(observation)
    for read in Read.objects.filter(effect__id__in=ids).values():
        by_effect[read["effect_id"]].rows[read["id"]] = dict(read)
    evidence = Evidence.objects.filter(effect__id__in=ids).values_list("effect", "read", "content")
    for effect_id, read_id, content in evidence.iterator(chunk_size=200):
        by_effect[effect_id].evidence.append(
            (read_id, hashes.compute_evidence_digest(bytes(content)))
        )
    return by_effect


def _load_events(ids: list[str]) -> dict[str, EventsByType]:
    by_effect: dict[str, EventsByType] = defaultdict(lambda: defaultdict(list))
    for table in (PendingEvent, Event):
        for text in table.objects.filter(owner_id__in=ids).values_list("document", flat=True):
            event = orjson.loads(text)
            by_effect[event["subject"]][event["type"]].append(event["data"])
    return by_effect


def _check_proposal(effect: Effect) -> Iterator[str]:
    stored = getattr(effect, "recovery_record", None)
    if not repository.is_effect_digest_valid(effect, record_digest=stored and stored.digest):
        yield "It, or its recovery record, was edited."
    if hashes.compute_search_hash(effect.deduplication_key) != effect.key_term:
        yield "Its search term was edited."
    details = getattr(effect, "details", None)
    if stored:
        yield from _check_recovery_record(stored, details)
    if details is None:
        if effect.erased_at is None:
            yield "Its details were removed without an erasure."
    elif hashes.compute_input_digest(details.input) != effect.input_digest:
        yield "Its input was edited."
    elif details.subject is not None and not _is_subject_valid(effect.subject, details.subject):
        yield "Its subject was edited."
    elif not _are_options_valid(effect, details):
        yield "Its externalRefs or onBehalfOf was edited."


def _are_options_valid(effect: Effect, details: EffectDetails) -> bool:
    """Return whether `details` match `request_digest`, and their references the index terms."""
    options = effect.reference_id, details.on_behalf_of, effect.follows
    try:
        refs = external_refs.parse_refs(details.external_refs)
        digest = hashes.compute_request_digest(effect.action, effect.input_digest, options, refs)
        terms = external_refs.compute_terms(refs)
    except ValueError, TypeError, KeyError, AttributeError:
        return False
    return (digest, terms) == (effect.request_digest, details.external_ref_terms)


def _is_subject_valid(subject: Subject | None, text: str) -> bool:
    if subject is None:
        return False
    if subject.folded_key is None:
        return subject.key == hashes.compute_subject_key(text)
    return [subject.folded_key, subject.key] == hashes.compute_subject_keys(text)


def _check_output(effect: Effect, results: list[Row]) -> Iterator[str]:
    expected_digest = results[-1]["output_digest"] if results and not effect.erased_at else None
    if not hasattr(effect, "output"):
        if expected_digest:
            yield "Its output was removed without an erasure."
    elif hashes.compute_output_digest(effect.output.document) != expected_digest:
        yield "Its output was edited or inserted."


def _check_recovery_record(stored: RecoveryRecord, details: EffectDetails | None) -> Iterator[str]:
    try:
        record = parse_recovery_record(
            stored.text, digest=stored.digest, effect_id=str(stored.effect_id)
        )
    except InvalidRecordError as error:
        yield f"Its recovery record was edited. {error}"
        return
    if details and hashes.compute_claims_digest(details.claims) != record.claims_digest:
        yield "Its claims were edited."
    if (
        details
        and hashes.compute_on_behalf_of_digest(details.on_behalf_of) != record.on_behalf_of_digest
    ):
        yield "Its onBehalfOf was edited."


def _check_results(
    effect: Effect, results: list[Row], events: EventsByType, stored: StoredObservations
) -> Iterator[str]:
    digests = {data["resultId"]: data["digest"] for data in events[repository.RESULT_RECORDED]}
    for result in results:
        event_digest = digests.pop(str(result["id"]), None)
        if event_digest is None:
            yield f"Result {result['id']} was inserted: it has no event."
        elif {event_digest, result["digest"]} != {
            repository.compute_result_digest(result, effect=effect)
        }:
            yield f"Result {result['id']} was edited."
        elif result["read_id"] and result["read_id"] not in stored.rows:
            yield f"The read behind result {result['id']} was removed."
    yield from (f"Result {result_id} was removed." for result_id in digests)
    in_flight = None, "UNKNOWN", None, effect.submitted_at
    expected = _get_denormalized_columns(results[-1]) if results else in_flight
    if (effect.version, effect.outcome, effect.reason, effect.last_recorded_at) != expected:
        yield "Its outcome or timestamp differs from its last result's."


def _check_observations(effect: Effect, stored: StoredObservations) -> Iterator[str]:
    rows = stored.rows
    after_dispatch = ReadPurpose.ORIGINAL, ReadPurpose.LATE
    if None not in rows and any(read["purpose"] in after_dispatch for read in rows.values()):
        yield "Its observation was removed."
    for read_id, row in rows.items():
        if hashes.compute_observation_hmac(row) != row["seal"]:
            yield f"The {_describe_read(read_id)} was edited or inserted."
    expected_digests = {read_id: row["evidence_digest"] for read_id, row in rows.items()}
    for read_id, digest in stored.evidence:
        if expected_digests.pop(read_id, None) != digest:
            yield f"The evidence of the {_describe_read(read_id)} was edited or inserted."
    for read_id, missing_digest in expected_digests.items():
        if missing_digest and effect.erased_at is None:
            yield f"The evidence of the {_describe_read(read_id)} was removed without an erasure."


def _check_data_loss(results: list[Row], stored: StoredObservations) -> Iterator[str]:
    """Check that an effect found without a dispatch has no observation, and an audited cause."""
    if not results or not is_found_without_dispatch(results[0]["authority"]):
        return
    if None in stored.rows:
        yield "It was found without a dispatch, and yet it has an observation."
    loss_id = results[0]["authority"].partition(":")[2]
    if not AuditEntry.objects.filter(action="data-loss.record", target_id=loss_id).exists():
        yield "It was found without a dispatch, after no restore or failover in the audit log."


def count_found_without_dispatch() -> int:
    return Result.objects.filter(authority__startswith=DATA_LOSS_AUTHORITY).count()


def _describe_read(read_id: UUID | None) -> str:
    return f"read {read_id}" if read_id else "observation"


def _check_decision(decisions: list[Row], events: EventsByType) -> Iterator[str]:
    if bool(decisions) != bool(events[repository.DECIDED]):
        yield "A decision was inserted or removed."
    for row in decisions:
        if not _is_audited(row, "effect.decide", "entry_id", "decided"):
            yield "Its decision was edited: it does not match its audit entry."


def _check_contradictions(
    effect: Effect, contradictions: list[Row], events: EventsByType
) -> Iterator[str]:
    """Check that `contradictions`, the rows with `has_event`, match the events one to one."""
    expected = [
        {"effectId": str(effect.id), "outcome": effect.outcome}
        | serialization.serialize_contradiction(row["doubt"], row["found_at"])
        for row in contradictions
    ]
    get_kind = itemgetter("kind")
    if sorted(expected, key=get_kind) != sorted(events[repository.CONTRADICTED], key=get_kind):
        yield "A contradiction was inserted, edited or removed."


def _is_audited(row: Row, action: str, entry_column: str, prefix: str) -> bool:
    """Return whether the audit log, which checkpoints cover, has the actor and time in `row`."""
    return AuditEntry.objects.filter(
        id=row[entry_column],
        action=action,
        target_id=str(row["effect_id"]),
        actor=row[f"{prefix}_by"],
        at=row[f"{prefix}_at"],
    ).exists()
