"""Portal search for chains by id, deduplication key or external reference."""

from django.http import HttpRequest

from broker.portal import display, hooks
from broker.portal.roles import READER_ROLES
from outcomes.admin import formatting, records
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.selectors import filter_by_identifier


@hooks.search_results.register(roles=READER_ROLES, order=20)
def search_chains(_: HttpRequest, text: str) -> list[hooks.SearchResult]:
    """Return the references that match `text`, then matching records of any other references."""
    limit = hooks.MAX_SEARCH_RESULTS + 1
    references = list(filter_by_identifier(ExecutionReference.objects.all(), text)[:limit])
    matches = filter_by_identifier(ExecutionOutcome.objects.defer("document"), text)[:limit]
    outcomes = [
        row for row in matches.prefetch_related("reference") if row.reference not in references
    ]
    return [
        *map(build_reference_result, sorted(references, key=lambda row: row.id, reverse=True)),
        *map(build_outcome_result, sorted(outcomes, key=lambda row: row.id, reverse=True)),
    ]


def build_reference_result(reference: ExecutionReference) -> hooks.SearchResult:
    return hooks.SearchResult(
        "Reference",
        formatting.format_reference_name(reference),
        display.get_detail_url(ExecutionReference, reference.id),
        formatting.render_status_badge(reference.head_status or reference.status),
        f"{', '.join(reference.participant_ids)}: "
        f"{display.format_count(reference.record_count, 'record')}",
        reference.last_recorded_at or reference.created_at,
    )


def build_outcome_result(outcome: ExecutionOutcome) -> hooks.SearchResult:
    return hooks.SearchResult(
        "Outcome",
        records.format_outcome_name(outcome),
        display.get_detail_url(ExecutionOutcome, outcome.id),
        formatting.render_status_badge(outcome.status),
        f"{records.format_chain_position(outcome)}, reported by {outcome.submitted_by}",
        outcome.submitted_at,
    )
