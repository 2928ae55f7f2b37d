"""Selects the effect whose claim answers a customer's question about one change to a subject."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from reconciliation.rules import admission
from reconciliation.rules.enums import Outcome, Reason


@dataclass(frozen=True, slots=True)
class EffectSummary:
    """The facts about an effect that `find_answer` reads."""

    id: UUID
    serial: UUID
    organization_id: str
    action: str
    repeat_digest: str
    committed_claim: str | None
    """Case-folded. None if the input was invalid, or has been erased."""
    outcome: str
    reason: str | None
    follows: UUID | None
    blocked_by: UUID | None
    is_blocking: bool
    is_contradicted: bool

    @property
    def is_refused(self) -> bool:
        return self.outcome == Outcome.NOT_DISPATCHED

    @property
    def may_have_taken_effect(self) -> bool:
        return self.outcome in (Outcome.COMMITTED, Outcome.UNKNOWN) or self.is_contradicted


@dataclass(frozen=True, slots=True)
class Answer:
    source: EffectSummary | None
    """The effect whose claim answers. None if that effect has been disposed of."""
    later_change: EffectSummary | None = None
    """The latest different change since, which may have made the claim out of date."""


def find_answer(
    effect: EffectSummary, history: Sequence[EffectSummary], *, verifies_effect_id: bool
) -> Answer:
    """Find the answer for the change that `effect` requested.

    `history` holds the subject's effects in admission order, from every organization. It
    includes the one in `effect.blocked_by`, unless that has been disposed of.
    `verifies_effect_id` is true if the action's verifier matches the effect's own id, as for a
    refund. Its claims are then about one request, and otherwise about the subject's state.
    """
    if effect.is_blocking:
        return Answer(effect)
    earlier, later = _split_history(effect, history)
    blocker = next((other for other in history if other.id == effect.blocked_by), None)
    if blocker and not blocker.is_refused and _is_repeat_of_blocker(effect, blocker):
        source = blocker
    elif verifies_effect_id:
        source = _select_best_attempt(effect, earlier, later)
    else:
        source = _select_latest_state(effect, earlier, later)
    if source is not effect:
        return Answer(find_answer(source, history, verifies_effect_id=verifies_effect_id).source)
    if effect.blocked_by and blocker is None:
        return Answer(None)
    claim_can_expire = effect.outcome == Outcome.DISPROVED or (
        effect.outcome == Outcome.COMMITTED and not verifies_effect_id
    )
    later_changes = [other for other in later if other.may_have_taken_effect]
    return Answer(effect, later_changes[-1] if claim_can_expire and later_changes else None)


def _split_history(
    effect: EffectSummary, history: Sequence[EffectSummary]
) -> tuple[list[EffectSummary], list[EffectSummary]]:
    """Return the dispatched effects before `effect`, and those after it."""
    dispatched = [other for other in history if not other.is_refused]
    ids = [other.id for other in dispatched]
    if effect.id in ids:
        index = ids.index(effect.id)
        return dispatched[:index], dispatched[index + 1 :]
    index = sum(other.serial < effect.serial for other in dispatched)
    return dispatched[:index], dispatched[index:]


def _is_repeat_of_blocker(effect: EffectSummary, blocker: EffectSummary) -> bool:
    if effect.reason == Reason.ALREADY_COMMITTED and blocker.outcome == Outcome.COMMITTED:
        return True
    return _is_possibly_same_change(effect, blocker)


def _is_same_change(effect: EffectSummary, other: EffectSummary) -> bool:
    return effect.action == other.action and admission.is_same_change(
        effect.repeat_digest, other.repeat_digest
    )


def _is_possibly_same_change(effect: EffectSummary, other: EffectSummary) -> bool:
    """Like `_is_same_change`, but also true if the claims are equal or a refusal has no claim."""
    if effect.action != other.action:
        return False
    if effect.committed_claim is None or other.committed_claim is None:
        return effect.is_refused or _is_same_change(effect, other)
    return effect.committed_claim == other.committed_claim or _is_same_change(effect, other)


def _select_latest_state(
    effect: EffectSummary, earlier: list[EffectSummary], later: list[EffectSummary]
) -> EffectSummary:
    """For claims about state, return the last dispatch of this change: its evidence is newest."""
    if repeats := [other for other in later if _is_possibly_same_change(effect, other)]:
        return repeats[-1]
    if not effect.is_refused:
        return effect
    for other in reversed(earlier):
        if _is_possibly_same_change(effect, other):
            return effect if _is_deliberate_repeat(effect, other) else other
        # A different change may have undone an earlier success, so the refusal is the answer.
        # A failed precondition suggests instead that the earlier success is still in effect.
        if other.may_have_taken_effect and effect.reason != Reason.PRECONDITION_FAILED:
            break
    return effect


def _select_best_attempt(
    effect: EffectSummary, earlier: list[EffectSummary], later: list[EffectSummary]
) -> EffectSummary:
    """For claims about one request, return the latest attempt with the highest `_rank_attempt`."""
    if effect.outcome == Outcome.COMMITTED:
        return effect
    matches = _is_possibly_same_change if effect.is_refused else _is_same_change
    attempts: list[EffectSummary] = []
    for other in (*earlier, effect, *later):
        if not matches(effect, other):
            continue
        if any(_is_deliberate_repeat(other, attempt) for attempt in attempts):
            if effect in attempts:
                break
            attempts = []
        attempts.append(other)
    return max(reversed(attempts), key=_rank_attempt)


def _is_deliberate_repeat(effect: EffectSummary, earlier: EffectSummary) -> bool:
    """Whether `effect` asks for the committed change `earlier` to be made once more."""
    was_admitted_again = not effect.is_refused and effect.organization_id == earlier.organization_id
    return earlier.outcome == Outcome.COMMITTED and (
        effect.follows == earlier.id or was_admitted_again
    )


def _rank_attempt(attempt: EffectSummary) -> tuple[bool, ...]:
    is_committed = attempt.outcome == Outcome.COMMITTED
    return is_committed, attempt.may_have_taken_effect, not attempt.is_refused
