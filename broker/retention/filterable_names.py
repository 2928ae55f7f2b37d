"""The names by which a list's filter can find a chain or an effect."""

from collections.abc import Iterator, Sequence
from uuid import UUID

from outcomes.models import ExecutionOutcome, ExecutionReference
from reconciliation.models import Effect


def iter_chain_names(reference_ids: Sequence[str]) -> Iterator[str]:
    """Yield the keys, exchange ids and external references of the chains and their records."""
    chains = ExecutionReference.objects.filter(id__in=reference_ids)
    yield from filter(None, chains.values_list("exchange_id", flat=True))
    for rows in chains, ExecutionOutcome.objects.filter(reference__id__in=reference_ids):
        for terms in rows.values_list("search_terms", flat=True):
            yield from terms


def iter_effect_names(effect_ids: Sequence[UUID | str]) -> Iterator[str]:
    """Yield the key, subject, input, `onBehalfOf` and external references of each effect."""
    columns = (f"details__{name}" for name in ("subject", "input", "on_behalf_of", "external_refs"))
    for row in Effect.objects.filter(id__in=effect_ids).values_list("deduplication_key", *columns):
        yield from filter(None, row)
