"""The filters of `GET /execution-references` and `GET /execution-outcomes`."""

from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import QuerySet
from django_filters import FilterSet

from broker.api.filters import (
    ExternalRefFilter,
    IdFilter,
    IdListFilter,
    OneOfFilter,
    TextFilter,
    TimeFilter,
)
from broker.core.db import build_any_filter, build_id_in_filter
from outcomes.models import ExecutionReference
from outcomes.rules.search import build_exact_term
from outcomes.rules.statuses import REFERENCE_STATUSES, STATUSES

MAX_SELECTIVE_MATCHES = 1000
_SORTED_BY_START = "Sorts the list by actual start."
_SORTED_BY_END = "Sorts the list by actual end, unless the start is filtered too."


def filter_by_id_subquery(queryset: QuerySet[Any], **conditions: object) -> QuerySet[Any]:
    matching_ids = queryset.model.objects.filter(**conditions).values("id")
    return queryset.filter(build_id_in_filter(matching_ids))


def _filter_by_external_ref(queryset: QuerySet[Any], _name: str, value: str) -> QuerySet[Any]:
    return filter_by_id_subquery(queryset, search_terms__contains=[build_exact_term(value)])


def _filter_by_reference_external_ref(
    queryset: QuerySet[Any], _name: str, value: str
) -> QuerySet[Any]:
    references = ExecutionReference.objects.filter(search_terms__contains=[build_exact_term(value)])
    in_chains = build_any_filter("reference_id", ArraySubquery(references.values("id")))
    return queryset.filter(
        build_id_in_filter(queryset.model.objects.filter(in_chains).values("id"))
    )


def _filter_by_exchange(queryset: QuerySet[Any], _name: str, value: str) -> QuerySet[Any]:
    return filter_by_id_subquery(queryset, exchange_id=value)


def _filter_by_ids(queryset: QuerySet[Any], _name: str, value: list[str]) -> QuerySet[Any]:
    return filter_by_id_subquery(queryset, id__in=value)


def _filter_by_key(queryset: QuerySet[Any], _name: str, value: str) -> QuerySet[Any]:
    """A key is unique only within its reference, so one such as `delivered` may be in them all."""
    matches = queryset.model.objects.filter(deduplication_key=value).order_by("reference_id")
    if matches.values_list("reference_id")[MAX_SELECTIVE_MATCHES:][:1]:
        return queryset.filter(deduplication_key=value)
    return filter_by_id_subquery(queryset, deduplication_key=value)


def _filter_by_reference(queryset: QuerySet[Any], _name: str, value: str) -> QuerySet[Any]:
    return queryset.filter(reference_id=value).order_by("reference_id", "id")


def _filter_by_head(queryset: QuerySet[Any], _name: str, value: str) -> QuerySet[Any]:
    """Each condition is on the column that an index has: `outcome_chain`, or the partial one."""
    if value == "true":
        return queryset.filter(head_status__isnull=False)
    return queryset.filter(superseded_by_id__isnull=False)


class ReferenceFilterSet(FilterSet):
    status = OneOfFilter(values=REFERENCE_STATUSES)
    partnerRelationshipId = TextFilter("relationship_id")
    exchangeId = TextFilter(method=_filter_by_exchange)
    externalRef = ExternalRefFilter(method=_filter_by_external_ref)
    createdAfter = TimeFilter("id", lookup_expr="gt")
    createdBefore = TimeFilter("id", lookup_expr="lt")


class OutcomeFilterSet(FilterSet):
    ids = IdListFilter(method=_filter_by_ids)
    executionReferenceId = IdFilter(method=_filter_by_reference)
    status = OneOfFilter(values=STATUSES)
    head = OneOfFilter(values=["true", "false"], method=_filter_by_head)
    deduplicationKey = TextFilter(method=_filter_by_key)
    externalRef = ExternalRefFilter(method=_filter_by_external_ref)
    referenceExternalRef = ExternalRefFilter(method=_filter_by_reference_external_ref)
    submittedAfter = TimeFilter("id", lookup_expr="gt")
    submittedBefore = TimeFilter("id", lookup_expr="lt")
    actualStartAfter = TimeFilter("actual_start", lookup_expr="gt", help_text=_SORTED_BY_START)
    actualStartBefore = TimeFilter("actual_start", lookup_expr="lt", help_text=_SORTED_BY_START)
    actualEndAfter = TimeFilter("actual_end", lookup_expr="gt", help_text=_SORTED_BY_END)
    actualEndBefore = TimeFilter("actual_end", lookup_expr="lt", help_text=_SORTED_BY_END)

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        """Add the start's bound that `actualEndBefore` implies, so that its index scan ends."""
        if end := self.form.cleaned_data["actualEndBefore"]:
            queryset = queryset.filter(actual_start__lt=end)
        filtered: QuerySet[Any] = super().filter_queryset(queryset)
        return filtered
