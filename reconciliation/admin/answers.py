"""Selects the claim that support may give a customer, given the subject's other effects."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Coalesce
from django.utils.html import format_html

from broker.core.text import normalize_text
from broker.portal import display
from reconciliation import registry
from reconciliation.admin import formatting
from reconciliation.models import Approval, Contradiction, Effect
from reconciliation.rules.answers import Answer, EffectSummary, find_answer
from reconciliation.rules.claims import TEMPLATE_KEY
from reconciliation.rules.enums import Outcome, Reason

_NOT_COPYABLE_HEADING = "About this request only. Do not pass it on"
MAX_HISTORY_LENGTH = 100
"""The number of a subject's most recent admitted effects to load."""


@dataclass(frozen=True)
class ClaimBox:
    """The context of `effects/claim.html`."""

    heading: str
    claim: str
    next_step: str
    is_copyable: bool = False
    remark: str = ""
    source_url: str = ""
    """The URL of the effect whose claim applies instead, if any."""


def load_answers(effects: Iterable[Effect]) -> list[Answer]:
    """Return the `Answer` for each of `effects`, in order. Each subject's history loads once."""
    effects = list(effects)
    answers = _load_answers_from_history(effects)
    return [_apply_approvals(*pair) for pair in zip(effects, answers, strict=True)]


def _apply_approvals(effect: Effect, answer: Answer) -> Answer:
    """Replace an `answer` that says "not sent" if an approval has sent, or may send, the change."""
    approval = formatting.get_approval(effect)
    if approval and approval.approved_effect_id:
        approved = Effect.objects.filter(id=approval.approved_effect_id)
        return next(iter(load_answers(approved)), Answer(None))
    if not (answer.source and (answer.source.is_refused or (approval and approval.is_pending))):
        return answer
    pending = Approval.objects.pending().filter(subject_key=effect.subject_id, action=effect.action)
    sources = _summarize_effects(Effect.objects.filter(id__in=pending.values("effect_id")))
    return Answer(sources[0]) if sources else answer


def _load_answers_from_history(effects: list[Effect]) -> list[Answer]:
    ids = {id for effect in effects for id in (effect.id, effect.blocked_by) if id}
    summaries = {
        summary.id: summary for summary in _summarize_effects(Effect.objects.filter(id__in=ids))
    }
    load_history = cache(_load_history)
    answers = []
    for effect in effects:
        # A summary is missing if its effect was disposed of since it was read. An effect with no
        # subject has no history, so another request may have made the change.
        if (summary := summaries.get(effect.id)) is None or effect.subject_id is None:
            answers.append(Answer(None))
            continue
        history = load_history(effect.subject_id)
        blocker = summaries.get(effect.blocked_by) if effect.blocked_by else None
        if blocker and all(blocker.id != other.id for other in history):
            history = [blocker, *history]
        verifies_effect_id = _is_verified_by_effect_id(effect.action)
        answers.append(find_answer(summary, history, verifies_effect_id=verifies_effect_id))
    return answers


def _load_history(subject_key: str) -> list[EffectSummary]:
    admitted = Effect.objects.filter(subject=subject_key, turn__isnull=False)
    return _summarize_effects(admitted.order_by("-turn")[:MAX_HISTORY_LENGTH])[::-1]


def _summarize_effects(effects: QuerySet[Effect]) -> list[EffectSummary]:
    rows = effects.annotate(
        committed_claim=Coalesce(
            *(KeyTextTransform(key, "details__claims") for key in ("committed", TEMPLATE_KEY))
        ),
        is_contradicted=Exists(Contradiction.objects.filter(effect=OuterRef("id"))),
    )
    return [
        EffectSummary(
            id=row.id,
            serial=row.serial,
            organization_id=row.organization_id,
            action=row.action,
            repeat_digest=row.repeat_digest,
            committed_claim=row.committed_claim and normalize_text(row.committed_claim),
            outcome=row.outcome,
            reason=row.reason,
            follows=row.follows,
            blocked_by=row.blocked_by,
            is_blocking=row.is_unresolved,
            is_contradicted=row.is_contradicted,
        )
        for row in rows
    ]


def _is_verified_by_effect_id(action_name: str) -> bool:
    action = registry.get_catalog().actions.get(action_name)
    return action is not None and action.verifier.matches_effect_id("present")


def find_actions_with_other_changes(subject_key: str, listed: Iterable[Effect]) -> list[str]:
    """Return the actions with an effect on the subject that `listed` neither has nor supersedes.

    Only effects whose claim is about one request count: a later refund does not replace one.
    """
    listed_ids = {effect.id for effect in listed}
    others = (other for other in _load_history(subject_key) if other.id not in listed_ids)
    actions = {other.action for other in others if other.may_have_taken_effect}
    return sorted(filter(_is_verified_by_effect_id, actions))


def build_claim_box(effect: Effect) -> ClaimBox:
    """Return the box for `effect`: copyable only if its claim describes the requested change."""
    [answer] = load_answers([effect])
    claim, next_step = formatting.get_claim_or_default(effect), formatting.get_next_step(effect)
    if effect.subject_id is None:
        return ClaimBox(
            _NOT_COPYABLE_HEADING,
            claim,
            "It has no subject, so another request may have made the change. Search for what it "
            "was about, such as an id in its input.",
        )
    if answer.source is None:
        return ClaimBox(
            _NOT_COPYABLE_HEADING,
            claim,
            "The request that has the answer has been disposed of. Look in the other system "
            "itself.",
        )
    if answer.source.id != effect.id:
        return ClaimBox(
            _NOT_COPYABLE_HEADING,
            claim,
            "Open the answer, and check that it is the change which the customer means.",
            remark=f"Another request has the answer. {_describe_outcome(answer.source)}",
            source_url=display.get_detail_url(Effect, answer.source.id),
        )
    if effect.contradictions.all():
        heading = "The recorded claim. Later evidence contradicts it, so do not pass it on"
        return ClaimBox(heading, claim, next_step)
    remark = ""
    if later := answer.later_change:
        claim = f"As of {display.format_local_time(effect.last_recorded_at)}: {claim}"
        link = display.render_link(display.get_detail_url(Effect, later.id), later.action)
        remark = format_html("It is dated because a different request came later: {}.", link)
    return ClaimBox("What you may tell the customer", claim, next_step, True, remark)


def _describe_outcome(effect: EffectSummary) -> str:
    if effect.reason == Reason.APPROVAL_REQUIRED:
        return "It is waiting for approval, and may still be sent."
    headline = formatting.describe_outcome(Outcome(effect.outcome)).headline
    caveat = ", but later evidence contradicts that" if effect.is_contradicted else ""
    return f"It says: “{headline}”{caveat}."
