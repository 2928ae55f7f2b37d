"""Locking a subject, reading its prior effects, and updating them when a new one is admitted."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import NamedTuple

import orjson

from broker.core import db
from reconciliation import repository
from reconciliation.dispatch.proposals import PreparedProposal
from reconciliation.models import Decision, Effect, Release, Subject
from reconciliation.models.effects import UNRESOLVED_SQL
from reconciliation.rules.admission import (
    AdmissionHistory,
    DisprovedEffect,
    is_same_change,
    split_hashes,
)
from reconciliation.rules.enums import Outcome
from reconciliation.services import case_variants

_HISTORY = db.load_sql(__file__, "subject_history").format(is_unresolved=UNRESOLVED_SQL)


class PriorEffect(NamedTuple):
    """A row of `subject_history.sql`."""

    id: str
    turn: int | None
    organization_id: str
    action: str
    repeat_digest: str
    outcome: str
    is_unresolved: bool
    is_released: bool
    needs_follow_up: bool
    is_decided: bool
    is_decision_used: bool
    is_contradicted: bool
    # Set only if `repeat_digest` covers other fields than the action's identity, and not erased.
    input: str | None
    # The expiry of its approval, if that is pending and of the proposed action.
    pending_until: datetime | None


@dataclass(frozen=True, slots=True)
class SubjectHistory:
    """The prior `effects`, in `turn` order, that affect the admission of `prepared`."""

    prepared: PreparedProposal
    effects: list[PriorEffect]

    def summarize(self) -> AdmissionHistory:
        """Return the input of `decide_admission`."""
        if not self.effects:
            return AdmissionHistory()
        sent = [prior for prior in self.effects if prior.outcome != Outcome.NOT_DISPATCHED]
        return AdmissionHistory(
            admitted_count=self.effects[-1].turn or 0,
            # Nothing is dispatched after an unresolved effect, so only the last can be one.
            unresolved_id=sent[-1].id if sent and sent[-1].is_unresolved else None,
            pending_approval_id=self._find_other_pending_approval(),
            disproved=tuple(
                DisprovedEffect(prior.id, prior.is_decided, prior.is_contradicted)
                for prior in self._list_disproved()
            ),
            same_committed_id=self._find_committed_repeat(sent),
        )

    def belongs_to_other_organization(self, effect_id: str | None) -> bool:
        own_id = self.prepared.caller.organization_id
        return any(row.id == effect_id and row.organization_id != own_id for row in self.effects)

    def consume_decisions(self) -> None:
        """Mark decisions as used, releases as overtaken, and follow-ups of this change as done."""
        if used := [prior.id for prior in self._list_disproved()]:
            Decision.objects.filter(effect__id__in=used).update(used_by=self.prepared.id)
        unknown = [prior for prior in self.effects if prior.outcome == Outcome.UNKNOWN]
        if released := [prior.id for prior in unknown if prior.is_released]:
            overtaken = Release.objects.filter(
                effect__id__in=released, cancelled_at=None, overtaken_by=None
            )
            overtaken.update(overtaken_by=self.prepared.id)
        if done := [row.id for row in self.effects if row.needs_follow_up and self._is_repeat(row)]:
            Effect.objects.filter(id__in=done).update(needs_follow_up=False)

    def _find_other_pending_approval(self) -> str | None:
        own_id = self.prepared.grant and self.prepared.grant.proposal_id
        pending_ids = (prior.id for prior in self.effects if prior.pending_until)
        return next((effect_id for effect_id in pending_ids if effect_id != own_id), None)

    def _find_committed_repeat(self, sent: list[PriorEffect]) -> str | None:
        """Return the last effect that made the proposed change, unless a later one may undo it.

        An effect that cannot be compared counts as a repeat: `follows` overrides that, whereas
        a second dispatch is irreversible.
        """
        for prior in reversed(sent if should_compare_all(self.prepared) else sent[-1:]):
            is_applied = prior.outcome == Outcome.COMMITTED or prior.is_contradicted
            if is_applied and self._is_repeat(prior) is not False:
                return prior.id
        return None

    def _is_repeat(self, prior: PriorEffect) -> bool | None:
        """Return None if `prior` is erased and its digest covers other fields than the identity."""
        action, request = self.prepared.action, self.prepared.request
        is_same_organization = prior.organization_id == request.organization_id
        if action is None or prior.action != action.name or not is_same_organization:
            return False
        digest = prior.repeat_digest
        if prior.input is not None:
            digest = action.identity.compute_digest(orjson.loads(prior.input))
        if digest.startswith(action.identity.prefix):
            return is_same_change(digest, self.prepared.repeat_digest)
        return self.prepared.has_repeat_digest(digest) or None

    def _list_disproved(self) -> list[PriorEffect]:
        return [
            prior
            for prior in self.effects
            if prior.outcome == Outcome.DISPROVED
            and prior.action == self.prepared.request.action
            and not prior.is_decision_used
        ]


def should_compare_all(prepared: PreparedProposal) -> bool:
    """Changes that are found by `effectId` accumulate, whereas a state replaces the last one."""
    return bool(prepared.action and prepared.action.verifier.matches_effect_id("present"))


def lock_subjects(keys: Collection[str]) -> None:
    """Lock the subjects with these `keys`, in key order."""
    db.execute_sql(_build_lock_sql(), [db.to_json_parameter(list(keys))])


@cache
def _build_lock_sql() -> str:
    # With an array parameter in place of JSON, PostgreSQL could plan each execution again.
    has_key = db.build_raw_condition("key = ANY(ARRAY(SELECT json_array_elements_text(%s)))")
    subjects = Subject.objects.filter(has_key).order_by("key")
    return db.compile_query(subjects.select_for_update(no_key=True))


def resolve_history(prepared: PreparedProposal) -> SubjectHistory | None:
    """Set `prepared.subject_key`, and read its history. The caller locked `prepared.folded_key`.

    Return None if part of the history is under a variant in another case.
    """
    assert prepared.subject
    if not prepared.is_case_sensitive and (history := read_history(prepared)).effects:
        return history
    key = case_variants.select_subject_key(
        prepared.subject, case_sensitive=prepared.is_case_sensitive
    )
    if key is None:
        return None
    prepared.subject_key = key
    repository.lock_subject(key)
    return read_history(prepared)


def read_history(prepared: PreparedProposal) -> SubjectHistory:
    """Read the history of the subject of `prepared`. The caller holds its lock."""
    assert prepared.action
    params = {
        "subject": prepared.subject_key,
        "action": prepared.action.name,
        "identity_prefix": prepared.action.identity.prefix,
        "repeat_hashes": split_hashes(prepared.repeat_digest),
        "compares_every_effect": should_compare_all(prepared),
    }
    rows = dict.fromkeys(db.execute_sql(_HISTORY, params))
    return SubjectHistory(prepared, [PriorEffect(*row) for row in rows])


def delete_subjects(keys: Collection[str]) -> None:
    """Delete the subjects that were inserted for proposals that wrote no effect."""
    if keys:
        db.execute_sql("DELETE FROM effect_subject WHERE key = ANY(%s)", [list(keys)])


def undo_dispatch(*, effect_id: str, subject_key: str) -> None:
    """Restore the decisions and releases that `effect_id` consumed, because it was never sent."""
    repository.lock_subject(subject_key)
    Decision.objects.filter(effect__subject=subject_key, used_by=effect_id).update(used_by=None)
    overtaken = Release.objects.filter(effect__subject=subject_key, overtaken_by=effect_id)
    overtaken.update(overtaken_by=None)
