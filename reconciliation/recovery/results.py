"""Appending the results of live and durable recoveries, for one effect or for many."""

from collections.abc import Sequence
from typing import NamedTuple

from broker.core import db
from broker.core.ids import MICROSECOND
from reconciliation import repository
from reconciliation.models import Effect, EffectDetails, Observation
from reconciliation.recovery.context import (
    UUID_ARRAY_PARAMETER,
    RecoveryContext,
    VerifierRead,
    format_effect_ids,
    load_by_effect,
)
from reconciliation.rules.enums import ContradictionType, Finding, Outcome, ReadPurpose, ResultKind
from reconciliation.rules.rechecks import Progress
from reconciliation.services.contradictions import record_contradiction
from reconciliation.specs.outputs import build_output_document

# The time, the original result, and whether a late dispatcher read the effect as present.
_RESULT_FACTS = f"""
    SELECT effect_id, clock_timestamp(), id::text, EXISTS (
        SELECT FROM effect_read WHERE effect_id = original.effect_id
        AND purpose = '{ReadPurpose.LATE}' AND finding = '{Finding.PRESENT}' OFFSET 0)
    FROM effect_result original WHERE effect_id = ANY({UUID_ARRAY_PARAMETER}) AND number = 1
"""


class RecoveryRead(NamedTuple):
    """A `read` of the locked `UNKNOWN` `effect`, which has passed `raise_if_overtaken`."""

    effect: Effect
    context: RecoveryContext
    read: VerifierRead
    authority: str
    lease_id: int | None = None


class RecordedResult(NamedTuple):
    outcome: Outcome
    progress: Progress


def append_results(reads: Sequence[RecoveryRead], *, kind: ResultKind) -> list[RecordedResult]:
    """Evaluate each of `reads`, and write their results in one statement."""
    if not reads:
        return []
    effects = [item.effect for item in reads]
    observations = load_by_effect(Observation, effects)
    facts = {id: row for id, *row in db.execute_sql(_RESULT_FACTS, [format_effect_ids(effects)])}
    pending, recorded, contradicted = [], [], []
    for effect, context, read, authority, lease_id in reads:
        now, original_id, has_late_presence = facts[effect.id]
        timing = context.compute_timing(read, observations.get(effect.id))
        evaluation, rows = context.evaluate_with_timing(
            effect, read.reading, ReadPurpose(kind), timing
        )
        if effect.erased_at:
            rows.evidence.clear()
        result = repository.build_result(
            effect,
            evaluation.outcome,
            evaluation.reason,
            at=max(now, effect.last_recorded_at + MICROSECOND),
            read=rows.reads[0],
            output=_build_output_document(context, read),
            number=(effect.version or 0) + 1,
            kind=kind,
            related_to=original_id,
            authority=authority,
            lease_id=lease_id,
        )
        pending.append(repository.PendingResult(effect, result, rows))
        recorded.append(RecordedResult(evaluation.outcome, timing.measure_progress(read.reading)))
        if has_late_presence and evaluation.outcome is Outcome.DISPROVED:
            contradicted.append(effect)
    repository.record_results(pending)
    for effect in contradicted:
        effect.refresh_from_db()
        record_contradiction(effect, ContradictionType.LANDED_AFTER_ALL)
    return recorded


def _build_output_document(context: RecoveryContext, read: VerifierRead) -> str | None:
    """Return None if `read` has no output, or if the effect is erased."""
    if (output := read.reading.output) is None:
        return None
    details = db.find_one(EffectDetails, "effect_id = %s", context.record.effect_id)
    return build_output_document(output, details.claims, context.request) if details else None
