"""The identifiers of the ledgers' rows as readers may see them now, for indexing and display."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from broker.search.rules import Kind
from outcomes.models import ExecutionOutcome, ExecutionReference
from outcomes.rules.redaction.fields import PLACEHOLDER
from outcomes.rules.search import list_external_refs
from reconciliation import external_refs
from reconciliation.models import Effect, EffectDetails
from reconciliation.selectors import read_subject_texts


def read_identifiers(kind: Kind, target_ids: Collection[str]) -> dict[str, list[str]]:
    """Return the identifiers of each of `target_ids` that exists and has any, by its id."""
    return {str(id): texts for id, texts in _iter_identifiers(kind, target_ids) if texts}


def _iter_identifiers(kind: Kind, ids: Collection[str]) -> Iterator[tuple[object, list[str]]]:
    match kind:
        case Kind.SUBJECT:
            yield from ((key, [text]) for key, text in read_subject_texts(ids).items())
        case Kind.EFFECT:
            for id, key in Effect.objects.filter(id__in=ids).values_list("id", "deduplication_key"):
                yield id, [key]
        case Kind.EFFECT_DETAILS:
            details = EffectDetails.objects.filter(effect__id__in=ids).exclude(external_refs=None)
            for id, text in details.values_list("pk", "external_refs"):
                with suppress(ValueError, KeyError, TypeError):  # `verify_ledger` reports it.
                    yield id, list(map(external_refs.format_ref, external_refs.parse_refs(text)))
        case Kind.REFERENCE:
            references = ExecutionReference.objects.filter(id__in=ids)
            columns = "id", "deduplication_key", "exchange_id", "search_terms"
            for id, key, exchange_id, terms in references.values_list(*columns):
                yield id, [*_list_unredacted_refs(terms), *filter(None, [exchange_id]), key]
        case Kind.OUTCOME:
            outcomes = ExecutionOutcome.objects.filter(id__in=ids)
            for id, key, terms in outcomes.values_list("id", "deduplication_key", "search_terms"):
                yield id, [*_list_unredacted_refs(terms), key]


def _list_unredacted_refs(terms: list[str]) -> list[str]:
    return [text.replace(PLACEHOLDER, "…") for text in list_external_refs(terms)]
