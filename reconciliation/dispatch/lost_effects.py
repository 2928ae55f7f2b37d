"""After a restore or failover: detect a proposal that repeats a dispatch whose rows were lost."""

import logging
import math
import re
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from django.db.models import Max

from broker.core import db
from broker.core.problems import Problem
from broker.core.timestamps import format_time
from reconciliation import host_clock, repository
from reconciliation.actions.catalog import Action
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.models import DisposedEffect, Effect
from reconciliation.plugins import Reading, Request
from reconciliation.rules.enums import Finding, Outcome, ReadPurpose, Reason, Verdict
from reconciliation.rules.evidence import Evaluation, compute_read_time, evaluate_reading
from reconciliation.services import data_loss

logger = logging.getLogger(__name__)

# The wait can last a day, but an administrator can waive it at any time.
MAX_RETRY_AFTER_SECONDS = 60
MAX_UNRECORDED_IDS = 10

_EFFECT_ID = re.compile(rb"[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


class LostEffectError(Problem):
    """The 503 for a proposal that may repeat a lost effect. Nothing has been recorded."""

    def __init__(self, cause: str, *, retry_after: float = 5) -> None:
        super().__init__(
            "action-paused",
            f"The broker may have lost the record of this request in a restore or failover. {cause}"
            " Nothing was recorded. Resend later with the same key.",
        )
        self.retry_after = max(1, min(math.ceil(retry_after), MAX_RETRY_AFTER_SECONDS))


class _LookupResult(NamedTuple):
    """A verifier read. `effect_ids` has every string in the format of an effect id, on any page."""

    reading: Reading
    evaluation: Evaluation
    began_at: datetime
    effect_ids: set[str]


class _Lookup(NamedTuple):
    """The verifier of `action`, and the times against which its reads are evaluated."""

    action: Action
    not_before: datetime
    final_from: datetime

    def read_verifier(self, request: Request) -> _LookupResult:
        verifier, effect_ids = self.action.verifier, set[bytes]()
        began_at = db.get_database_time()
        read_time = compute_read_time(
            began_at, reader=host_clock.read_host_clock(), dispatcher=None, submitted_at=began_at
        )
        reading = verifier.reader.read(
            request, lambda content: effect_ids.update(_EFFECT_ID.findall(content))
        )
        evaluation = evaluate_reading(
            reading,
            began_at=read_time,
            final_from=self.final_from,
            present_from=verifier.get_present_from(self.not_before),
        )
        return _LookupResult(reading, evaluation, began_at, set(map(bytes.decode, effect_ids)))


def find_lost_effect(
    prepared: PreparedProposal,
    action: Action,
    observations: repository.ObservationSet,
    *,
    would_dispatch: bool,
) -> bool:
    """Read the verifier, add the read to `observations`, and return whether the effect is present.

    Raises `LostEffectError` unless it is present, or absent since the loss: a refusal recorded on
    any other read could report a dispatched effect as not sent. If `would_dispatch`, its absence
    must also be final, and no other lost effect may have made the same change.
    """
    losses = data_loss.get_active_losses()
    # An approval can stay pending for longer than the checks after a loss last.
    if not (last_loss := losses[-1] if losses else prepared.grant and prepared.grant.data_loss):
        return False
    detected_at = last_loss.detected_at
    not_before = max(detected_at, _get_last_change_time(prepared) or detected_at)
    final_from = (
        data_loss.get_wait_end(action, losses) if would_dispatch and losses else detected_at
    )
    lookup = _Lookup(action, not_before, final_from)
    result = _read_under_both_ids(prepared, lookup)
    is_present = result.evaluation.verdict is Verdict.PRESENT
    if not is_present:
        _require_final_absence(result, final_from=final_from)
        if would_dispatch:
            _reject_repeat_under_new_key(prepared, lookup, result.effect_ids)
    observations.add_reading(
        result.reading,
        purpose=ReadPurpose.AFTER_DATA_LOSS,
        began_at=result.began_at,
        verifier=action.verifier.label,
        verdict=result.evaluation.verdict,
    )
    return is_present


def _read_under_both_ids(prepared: PreparedProposal, lookup: _Lookup) -> _LookupResult:
    """Look for `prepared` and then, if it can need approval, for the effect that this would make.

    Sets `prepared.is_lost_after_approval`. The second read is returned unless it proves absence.
    """
    action, result = lookup.action, lookup.read_verifier(prepared.request)
    prepared.is_lost_after_approval = False
    has_second_id = action.spec.approval and action.verifier.matches_effect_id("present")
    if prepared.grant or not has_second_id or result.evaluation.verdict is Verdict.PRESENT:
        return result
    second = lookup.read_verifier(replace(prepared.request, effect_id=prepared.approved_effect_id))
    prepared.is_lost_after_approval = second.evaluation.verdict is Verdict.PRESENT
    return result if second.evaluation.verdict is Verdict.ABSENT_FINAL else second


def _require_final_absence(result: _LookupResult, *, final_from: datetime) -> None:
    reason = result.evaluation.reason
    if reason is Reason.ABSENCE_NOT_FINAL:
        raise LostEffectError(
            f"Its verifier does not find it, which is not final before {format_time(final_from)}.",
            retry_after=(final_from - result.began_at).total_seconds(),
        )
    if result.evaluation.verdict is not Verdict.ABSENT_FINAL:
        raise LostEffectError(f"Its verifier cannot tell whether it landed ({reason}).")


def _get_last_change_time(prepared: PreparedProposal) -> datetime | None:
    """Return the subject's last result time. Older evidence may show a state since undone."""
    admitted = Effect.objects.filter(subject=prepared.subject_key, turn__isnull=False)
    latest: datetime | None = admitted.aggregate(at=Max("last_recorded_at"))["at"]
    return latest


def _reject_repeat_under_new_key(
    prepared: PreparedProposal, lookup: _Lookup, listed_ids: set[str]
) -> None:
    """Raise `LostEffectError` if a lost effect with another key may have made this change.

    The ledger would have answered `already-committed`, but it has lost that effect, and a verifier
    that looks for `effectId` cannot find it under this proposal's id. If the verifier lists the
    subject's changes, the lost id is in `listed_ids`, so the verifier is asked again with that id.
    """
    if not _can_list_subject_changes(lookup.action):
        return
    effect_ids = _find_lost_dispatch_ids(listed_ids) - {prepared.id, prepared.proposal.follows}
    if len(effect_ids) > MAX_UNRECORDED_IDS or any(
        lookup.read_verifier(replace(prepared.request, effect_id=effect_id)).reading.finding
        is not Finding.ABSENT
        for effect_id in sorted(effect_ids)
    ):
        logger.warning(
            "Proposal %s may repeat one of the lost effects %s.", prepared.id, effect_ids
        )
        raise LostEffectError(
            "Its verifier shows a lost effect with another key that may be the same change: "
            "resend that one first, or name it in `follows`.",
            retry_after=MAX_RETRY_AFTER_SECONDS,
        )


def _can_list_subject_changes(action: Action) -> bool:
    """Return whether the verifier selects by subject and matches `effectId` in the response."""
    verifier, template = action.verifier, action.verifier.spec.template
    return (
        template is not None
        and verifier.matches_effect_id("present")
        and set(action.spec.subject.fields) <= verifier.spec.selecting_fields
    )


def _find_lost_dispatch_ids(listed_ids: set[str]) -> set[str]:
    """Return the `listed_ids` for which the ledger records no dispatch.

    That includes a lost effect whose resend was refused, as `invalid-input` for example.
    """
    effect_ids = set(listed_ids)
    dispatched = Effect.objects.exclude(outcome=Outcome.NOT_DISPATCHED)
    for effects in (dispatched, DisposedEffect.objects.all()):
        recorded = effects.filter(id__in=effect_ids).values_list("id", flat=True)
        effect_ids -= set(map(str, recorded))
    return effect_ids
