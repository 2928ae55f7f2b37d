"""The portal's search for subjects and effects, by a whole identifier."""

from collections.abc import Collection
from dataclasses import replace
from uuid import UUID

from django.db.models import Case, QuerySet, When
from django.http import HttpRequest

from broker.core.ids import parse_id
from broker.portal import display, hooks
from broker.portal.actions import get_permitted_actions
from broker.portal.roles import READER_ROLES
from reconciliation import hashes, selectors
from reconciliation.admin import effect_actions, formatting
from reconciliation.admin.answers import load_answers
from reconciliation.admin.columns import prefetch_details
from reconciliation.models import Effect, Result
from reconciliation.models.effects import UNRESOLVED
from reconciliation.rules.enums import Outcome

SUBJECT_KIND = "Subject"


@hooks.search_results.register(roles=READER_ROLES, order=10)
def search_subjects_and_effects(request: HttpRequest, text: str) -> list[hooks.SearchResult]:
    """Return the subjects that `text` names, then the matching effects on any other subject."""
    subjects = selectors.find_subjects(text, limit=hooks.MAX_SEARCH_RESULTS + 1)
    matches = Effect.objects.search(text)
    if (id := parse_id(text)) and (result := Result.objects.filter(id=id).first()):
        matches = Effect.objects.filter(id=result.effect_id)
    # An erased effect keeps its subject's key, through which the erased text must not find it.
    matches = matches.exclude(subject__in=[*subjects, *hashes.compute_subject_keys(text)])
    return [
        *(build_subject_result(key, subject) for key, subject in subjects.items()),
        *_rank_effects(request, matches),
    ]


def _rank_effects(request: HttpRequest, matches: QuerySet[Effect]) -> list[hooks.SearchResult]:
    """Return `matches`: those whose claim applies first, then unresolved ones, then the newest."""
    matches = matches.order_by(Case(When(UNRESOLVED, then=0), default=1), "-serial")
    matches = matches.prefetch_related(prefetch_details(), "contradictions")
    newest = list(matches[: hooks.MAX_SEARCH_RESULTS + 1])
    source_ids = load_source_ids(newest)
    # Refused repeats can push the effect whose claim applies to them past the limit.
    older_sources = matches.filter(id__in=source_ids - {effect.id for effect in newest})
    ranked = sorted([*newest, *older_sources], key=lambda effect: effect.id not in source_ids)
    return [
        _build_ranked_result(request, effect, is_answer=effect.id in source_ids)
        for effect in ranked[: hooks.MAX_SEARCH_RESULTS + 1]
    ]


def _build_ranked_result(
    request: HttpRequest, effect: Effect, *, is_answer: bool
) -> hooks.SearchResult:
    result = build_effect_result(effect, is_answer=is_answer)
    return replace(result, button=get_verify_button(request, effect))


def load_source_ids(effects: Collection[Effect]) -> set[UUID]:
    """Return the ids of the effects whose claims answer for `effects`."""
    # The only effect of a subject answers for itself if it was dispatched, which saves a query.
    dispatched = [row for row in effects if row.outcome != Outcome.NOT_DISPATCHED]
    keys = {row.subject_id for row in dispatched if row.subject_id}
    single_keys = keys - selectors.select_keys_with_several_effects(keys)
    single_ids = {row.id for row in dispatched if row.subject_id in single_keys}
    answers = load_answers(row for row in effects if row.id not in single_ids)
    return single_ids | {answer.source.id for answer in answers if answer.source}


def get_verify_button(request: HttpRequest, effect: Effect) -> tuple[object, str] | None:
    """Return the action that verifies `effect` and its URL, if the user can and should run it."""
    for action in get_permitted_actions(request, [effect_actions.VerifyAction]):
        if effect.is_unresolved and action.is_available(effect):
            return action, f"{display.get_detail_url(Effect, effect.id)}do/{action.name}/"
    return None


def build_subject_result(key: str, subject: str) -> hooks.SearchResult:
    return hooks.SearchResult(SUBJECT_KIND, subject, display.get_page_url("subject", key))


def build_effect_result(effect: Effect, *, is_answer: bool) -> hooks.SearchResult:
    summary = (
        formatting.format_approval_or_reason(effect)
        or formatting.describe_outcome(Outcome(effect.outcome)).headline
    )
    if effect.contradictions.all():
        summary += ", but later evidence contradicts that"
    if not is_answer:
        summary += ". Do not answer the customer from this one."
    return hooks.SearchResult(
        "Effect",
        formatting.format_subject(effect),
        display.get_detail_url(Effect, effect.id),
        formatting.render_state_badge(effect),
        f"{effect.action} for {effect.organization_id}: {summary}",
        effect.submitted_at,
    )
