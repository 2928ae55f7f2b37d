"""The rows that an erasure removes. The preview and the service share it, so they agree."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from uuid import UUID

import orjson
from django.db.models import Q, QuerySet

from broker.core import audit, db
from broker.core.canonical import compute_sha256, to_canonical_json
from broker.core.models import AuditReason
from broker.retention import hold_coverage, subjects
from broker.retention.filterable_names import iter_effect_names
from broker.retention.models import Erasure, LegalHold
from reconciliation import hashes
from reconciliation.models import Effect, Subject
from reconciliation.models.effects import UNRESOLVED

SUBJECT, EFFECT = "subject", "effect"


@dataclass(frozen=True)
class ErasureScope:
    """The rows that erasing `target` affects. Each cached property is queried on first use."""

    kind: str
    target: str
    """A subject's keyed hash, or the id of an effect that has no subject."""
    value_sets: subjects.ValueSets
    requested_proposal_ids: Iterable[str] = ()
    """The unlinked proposals found at request time, when the subject's text was available."""
    variant: str | None = None
    """The subject's text, if it is a case variant."""

    @classmethod
    def for_target(cls, kind: str, target: str, *, subject: str | None = None) -> ErasureScope:
        """Return the scope of `target`. `subject` is its plain text, which is otherwise queried."""
        subject = subject or subjects.find_subject_text(target)
        if not subject:
            return cls(kind, target, set())
        variant = subject if hashes.compute_variant_key(subject) == target else None
        return cls(kind, target, subjects.get_value_sets(subject), variant=variant)

    @classmethod
    def for_effect(cls, effect: Effect) -> ErasureScope:
        """Return the scope of the subject of `effect`, or of `effect` if it has no subject."""
        if effect.subject_id:
            return cls.for_target(SUBJECT, effect.subject_id)
        return cls.for_target(EFFECT, str(effect.id))

    @classmethod
    def for_subject(cls, subject: str) -> ErasureScope:
        return cls.for_target(SUBJECT, subjects.resolve_subject_key(subject), subject=subject)

    @classmethod
    def for_erasure(cls, erasure: Erasure) -> ErasureScope:
        scope = cls.for_target(erasure.kind, erasure.target)
        proposal_ids = orjson.loads(erasure.proposal.details).get("proposalIds", ())
        return replace(scope, requested_proposal_ids=proposal_ids)

    @property
    def effects(self) -> QuerySet[Effect]:
        """The target's own effects, erased or not."""
        return Effect.objects.filter(**{"subject" if self.kind == SUBJECT else "id": self.target})

    @cached_property
    def effect_ids(self) -> list[UUID]:
        return list(self.effects.order_by("id").values_list("id", flat=True))

    @cached_property
    def chain_ids(self) -> list[UUID]:
        chain_ids = self.effects.exclude(reference=None).values_list("reference_id", flat=True)
        return sorted(set(chain_ids))

    @cached_property
    def _unlinked_proposals(self) -> subjects.UnlinkedProposals:
        return subjects.find_unlinked_proposals(self.value_sets, self.variant)

    @cached_property
    def _hold_ids_by_proposal(self) -> dict[UUID, list[str]]:
        ids = [*map(UUID, self.requested_proposal_ids), *self._unlinked_proposals.naming_ids]
        proposals = Effect.objects.filter(id__in=ids, erased_at=None).order_by("serial")
        return _get_hold_ids(list(proposals.values_list("id", flat=True)))

    @property
    def proposal_ids(self) -> list[UUID]:
        """The refused proposals that name the subject without being linked to it."""
        return [id for id, hold_ids in self._hold_ids_by_proposal.items() if not hold_ids]

    @property
    def held_proposal_ids(self) -> list[UUID]:
        """Unlinked proposals that are retained: their chain, organization or subject is held."""
        return [id for id, hold_ids in self._hold_ids_by_proposal.items() if hold_ids]

    @property
    def mentioning_proposal_ids(self) -> list[UUID]:
        """Unlinked proposals that are retained: they mention the subject without naming it."""
        mentioning_ids = self._unlinked_proposals.mentioning_ids
        return [id for id in mentioning_ids if id not in self._hold_ids_by_proposal]

    @property
    def own_reasons(self) -> QuerySet[AuditReason]:
        """The notes and reasons on the target and on its effects."""
        target_ids = [self.target, *map(str, self.effect_ids)]
        return AuditReason.objects.filter(entry__target_id__in=target_ids)

    @cached_property
    def chain_reasons(self) -> list[AuditReason]:
        """The notes and reasons on the chains of the target's effects."""
        reasons = AuditReason.objects.filter(entry__target_id__in=map(str, self.chain_ids))
        return list(reasons.select_related("entry").order_by("entry_id"))

    def iter_names(self) -> Iterator[str]:
        """Yield the texts that are erased from the filter values of exports."""
        yield from (value for values in self.value_sets for value in values)
        yield from iter_effect_names([*self.effect_ids, *self.proposal_ids])

    @cached_property
    def folded_key(self) -> str | None:
        """If the target is a case variant, the key of its case-folded text."""
        if self.variant:
            return hashes.compute_subject_key(self.variant)
        return Subject.objects.filter(key=self.target).values_list("folded_key", flat=True).first()

    @cached_property
    def folded_reasons(self) -> list[AuditReason]:
        """The reasons of holds that covered the target in every letter case.

        A folded key that has effects is a subject by itself, and keeps its reasons.
        """
        if not self.folded_key or Effect.objects.filter(subject=self.folded_key).exists():
            return []
        reasons = AuditReason.objects.filter(entry__target_id=self.folded_key)
        return list(reasons.select_related("entry").order_by("entry_id"))

    @property
    def shared_reasons(self) -> list[AuditReason]:
        """The reasons that may concern another person, which the approver can therefore keep."""
        return [*self.chain_reasons, *self.folded_reasons]

    @cached_property
    def _subject_hold_ids(self) -> list[str]:
        """The holds in force on the subject itself, which need not have an effect."""
        keys = filter(None, [self.target, self.folded_key])
        holds = LegalHold.objects.filter(kind=LegalHold.On.SUBJECT, target__in=keys, lifted_at=None)
        return [str(id) for id in holds.values_list("id", flat=True)]

    def get_effect_ids_by_hold(self) -> dict[str, list[str]]:
        """Map each hold that blocks the erasure, or retains a proposal, to the effects it holds."""
        hold_ids = _get_hold_ids(self.effect_ids) | self._hold_ids_by_proposal
        groups = hold_coverage.group_targets_by_hold({str(id): hold_ids[id] for id in hold_ids})
        return {hold_id: [] for hold_id in self._subject_hold_ids} | groups

    def compute_version(self) -> str:
        """Return a digest that changes with the set of effects, proposals or shared reasons."""
        reason_ids = [reason.entry_id for reason in self.shared_reasons]
        return compute_sha256(to_canonical_json([self.effect_ids, self.proposal_ids, reason_ids]))

    def get_blockers(self) -> list[str]:
        """Return a sentence for each cause that prevents the erasure now."""
        if self._is_empty():
            return [self._explain_empty()]
        is_held = db.execute_sql("SELECT broker_is_held(%s, %s)", [self.kind, self.target])[0][0]
        is_undecided = Q(outcome="DISPROVED", decision=None)
        blockers = {
            "A legal hold covers it.": is_held or self._subject_hold_ids,
            "It names a subject that has a legal hold.": (
                self.kind == EFFECT and subjects.find_holds_on_named_subjects(self.effect_ids)
            ),
            "An effect is in flight or UNKNOWN, and blocks the subject.": (
                self.effects.filter(UNRESOLVED).exists()
            ),
            "A proposal is waiting for approval, and needs its input.": (
                self.effects.filter(approval__status="pending").exists()
            ),
            "A DISPROVED effect blocks the subject until support records a decision.": (
                self.effects.filter(is_undecided).exists()
            ),
        }
        return [sentence for sentence, applies in blockers.items() if applies]

    def _is_empty(self) -> bool:
        return not (
            self.effects.filter(erased_at=None).exists()
            or self.proposal_ids
            or self.shared_reasons
            or self.own_reasons.exists()
        )

    def _explain_empty(self) -> str:
        if self.held_proposal_ids:
            return "A legal hold covers the refused proposals that name it."
        if self.effect_ids or audit.is_erased(self.kind, self.target):
            return "Already erased: nothing has been recorded about it since."
        if Subject.objects.filter(folded_key=self.target).exists():
            return "No subject matches this exactly. Capital and small letters count in this one."
        if self.kind == EFFECT or Subject.objects.filter(key=self.target).exists():
            return "Its effects have all been disposed of."
        return "No subject matches this. Give the whole subject, such as subscription:sub-381."


def _get_hold_ids(effect_ids: list[UUID]) -> dict[UUID, list[str]]:
    """Return the holds that prevent erasing each of `effect_ids`, in the order of `effect_ids`."""
    covering = hold_coverage.get_hold_ids_by_target(effect_ids)
    return {id: covering[str(id)] for id in effect_ids}
