"""Turns the index's matches into rows of the search page."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from broker.portal import display, hooks
from broker.search.rules import Kind
from broker.search.selectors import Match
from outcomes.admin.search import build_outcome_result, build_reference_result
from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation.admin import formatting
from reconciliation.admin.columns import prefetch_details
from reconciliation.admin.search import build_effect_result, build_subject_result, load_source_ids
from reconciliation.models import Effect


def build_results(matches: list[Match], listed_urls: Collection[str]) -> list[hooks.SearchResult]:
    """Return a row for each of `matches`, unless it or its subject or chain is listed already."""
    seen_urls = set(listed_urls)
    results = []
    for identifier, result, parent_url in _iter_results(matches):
        if seen_urls.isdisjoint([result.url, parent_url]):
            seen_urls.add(result.url)
            results.append(replace(result, match="" if identifier == result.title else identifier))
    return results


def _iter_results(matches: list[Match]) -> Iterator[tuple[str, hooks.SearchResult, str]]:
    """Yield the identifier, the row, and its subject's or chain's URL. Those precede their rows."""

    def select_identifiers(*kinds: Kind) -> dict[str, str]:
        return {match.target_id: match.identifier for match in matches if match.kind in kinds}

    for key, text in select_identifiers(Kind.SUBJECT).items():
        yield text, build_subject_result(key, text), ""
    texts = select_identifiers(Kind.EFFECT, Kind.EFFECT_DETAILS)
    effects = Effect.objects.filter(id__in=texts).order_by("-serial")
    effects = effects.prefetch_related(prefetch_details(), "contradictions")
    source_ids = load_source_ids(effects)
    for effect in effects:
        result = build_effect_result(effect, is_answer=effect.id in source_ids)
        yield texts[str(effect.id)], result, formatting.get_subject_url(effect)
    texts = select_identifiers(Kind.REFERENCE)
    for reference in ExecutionReference.objects.filter(id__in=texts).order_by("-id"):
        yield texts[str(reference.id)], build_reference_result(reference), ""
    texts = select_identifiers(Kind.OUTCOME)
    outcomes = ExecutionOutcome.objects.filter(id__in=texts).defer("document").order_by("-id")
    for outcome in outcomes.prefetch_related("reference"):
        chain_url = display.get_detail_url(ExecutionReference, outcome.reference_id)
        yield texts[str(outcome.id)], build_outcome_result(outcome), chain_url
