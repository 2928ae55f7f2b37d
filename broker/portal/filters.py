"""django-filter classes for the portal's lists. Every filter needs a database index."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, ClassVar

import django_filters
from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest

from broker.core.ids import get_min_id_at
from broker.portal.fields import LocalDateTimeField, OrganizationField


class FilterForm(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.auto_id, self.label_suffix = "filter-%s", ""

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and since > until:
            self.add_error("until", "It is earlier than From. Swap them, or change one.")


class ListFilterSet(django_filters.FilterSet):
    """Base class of a list's `filterset_class`. The form shows filters in declaration order."""

    request: HttpRequest
    hidden_filters: ClassVar[Collection[str]] = ()
    """Names of filters that only links set. The form shows one only while it has a value."""

    class Meta:
        form = FilterForm

    def __init__(self, data: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(data, *args, **kwargs)
        for name in self.hidden_filters:
            if not data.get(name):
                del self.filters[name]


class SelectFilter(django_filters.ChoiceFilter):
    """A drop-down of fixed `choices`, whose empty choice is "Any"."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, empty_label="Any", **kwargs)


class DynamicSelectFilter(django_filters.Filter):
    """A drop-down that calls `choices` once per request, and also accepts an unlisted value."""

    parent: Any

    @property
    def field(self) -> forms.Field:
        choices = {"": "Any", **dict(self.extra["choices"]())}
        if (value := self.parent.data.get(self.field_name, "")).isprintable():
            choices.setdefault(value, value)
        return forms.ChoiceField(label=self.label, required=False, choices=choices)


class OrganizationFilter(django_filters.Filter):
    field_class = OrganizationField


class LocalDateTimeFilter(django_filters.Filter):
    field_class = LocalDateTimeField


class IdTimeFilter(LocalDateTimeFilter):
    """Compares a time with the timestamp in a column of UUIDv7 ids."""

    def filter(self, qs: QuerySet[Any], value: datetime | None) -> QuerySet[Any]:
        return super().filter(qs, value and get_min_id_at(value))


def build_time_filters(field_name: str) -> tuple[IdTimeFilter, IdTimeFilter]:
    """Return the `since` (inclusive) and `until` (exclusive) filters for a UUIDv7 column."""
    since = IdTimeFilter(field_name, "gte", label="From")
    return since, IdTimeFilter(field_name, "lt", label="Until")
