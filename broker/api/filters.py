"""Query parameters and list filters. No parameter is trimmed, guessed at or ignored."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl

import django_filters
from django import forms
from django.core.validators import RegexValidator
from django.db.models import QuerySet
from django.http import HttpRequest
from django_filters.rest_framework import DjangoFilterBackend

from broker.core import ids
from broker.core.problems import FieldError, Problem, format_json_pointer, make_validation_error
from broker.core.strict_json import INVALID_CHARACTERS
from broker.core.timestamps import parse_time

MAX_PARAMETERS = 50
MAX_LISTED_IDS = 100

# An offset's "+" that was not percent-encoded arrives as a space.
_UNENCODED_PLUS = re.compile(r"(?<=\d) (?=\d\d:\d\d$)")


def parse_query(request: HttpRequest, *, allowed: set[str]) -> dict[str, str]:
    """Return the query parameters. Raise a problem for each unknown, repeated or empty one."""
    pairs = _decode_query_string(request.META.get("QUERY_STRING", ""))
    query: dict[str, str] = {}
    errors = []
    for name, value in pairs:
        if name not in allowed:
            detail = f"There is no such parameter. Use: {', '.join(sorted(allowed)) or 'none'}."
            pointer = "" if INVALID_CHARACTERS.search(name) else format_json_pointer([name])
            errors.append(FieldError("unknown-field", pointer, detail))
        elif name in query or not value or INVALID_CHARACTERS.search(value):
            detail = "Give this one value, in UTF-8 and without NUL."
            errors.append(FieldError("invalid", f"/{name}", detail))
        query[name] = value
    if errors:
        raise Problem("validation-failed", errors=errors)
    return query


def _decode_query_string(raw: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(
            raw.encode("latin-1").decode(),
            keep_blank_values=True,
            errors="surrogateescape",
            max_num_fields=MAX_PARAMETERS,
        )
    except ValueError:
        detail = f"The query string must be UTF-8, with at most {MAX_PARAMETERS} parameters."
        raise make_validation_error("", detail) from None


class StrictFilterBackend(DjangoFilterBackend):
    """Applies a `PartnerListView`'s `filterset_class`, and reports its errors as a problem."""

    def get_filterset_kwargs(
        self, request: HttpRequest, queryset: Any, view: Any
    ) -> dict[str, Any]:
        return {"data": view.query, "queryset": queryset, "request": request}

    def filter_queryset(self, request: HttpRequest, queryset: Any, view: Any) -> Any:
        filterset = self.get_filterset(request, queryset, view)
        if filterset and not filterset.is_valid():
            errors = [
                FieldError("invalid", f"/{name}", str(message))
                for name, messages in filterset.errors.items()
                for message in messages
            ]
            raise Problem("validation-failed", errors=errors)
        return filterset.qs if filterset else queryset


def parse_query_time(text: str) -> datetime:
    return parse_time(_UNENCODED_PLUS.sub("+", text))


class _TimeField(forms.Field):
    def to_python(self, value: str | None) -> datetime | None:
        try:
            return parse_query_time(value) if value else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class _IdField(forms.Field):
    def to_python(self, value: str | None) -> str | None:
        if value and not ids.parse_id(value):
            raise forms.ValidationError("Use a UUID that the broker returned.")
        return value


class _IdListField(forms.Field):
    def to_python(self, value: str | None) -> list[str]:
        texts = value.split(",") if value else []
        if len(texts) > MAX_LISTED_IDS or not all(map(ids.parse_id, texts)):
            raise forms.ValidationError(
                f"Use up to {MAX_LISTED_IDS} UUIDs that the broker returned, with commas between."
            )
        return texts


class TextFilter(django_filters.CharFilter):
    """Compares the exact text. `CharFilter` would strip whitespace."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, strip=False, **kwargs)


class ExternalRefFilter(TextFilter):
    """Takes `namespace:id`, which its `method` looks up."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        has_both_parts = RegexValidator(r"(?s)\A.+:.", "Write it as namespace:id.")
        super().__init__(*args, validators=[has_both_parts], help_text="namespace:id", **kwargs)


class IdFilter(django_filters.Filter):
    field_class = _IdField


class IdListFilter(django_filters.Filter):
    field_class = _IdListField


class TimeFilter(django_filters.Filter):
    """Takes `lookup_expr` gt or lt. On `id` or `serial`, it compares the UUIDv7 timestamp."""

    field_class = _TimeField
    parent: Any
    """The `FilterSet`, which django-filter assigns when it binds this filter."""

    def filter(self, qs: QuerySet[Any], value: datetime | None) -> QuerySet[Any]:
        if value is None:
            return qs
        if self.lookup_expr == "lt":
            self._validate_range(value)
        get_boundary_id = ids.get_max_id_at if self.lookup_expr == "gt" else ids.get_min_id_at
        bound = get_boundary_id(value) if self.field_name in {"id", "serial"} else value
        return qs.filter(**{f"{self.field_name}__{self.lookup_expr}": bound})

    def _validate_range(self, end: datetime) -> None:
        """Raise a problem if the set's `gt` filter on the same field is later than `end`."""
        names = {
            sibling.lookup_expr: name
            for name, sibling in self.parent.filters.items()
            if isinstance(sibling, TimeFilter) and sibling.field_name == self.field_name
        }
        start = self.parent.form.cleaned_data.get(names.get("gt"))
        if start and start > end:
            raise make_validation_error(
                f"/{names['lt']}", f"{names['lt']} is earlier than {names['gt']}."
            )


class OneOfFilter(django_filters.ChoiceFilter):
    """Accepts one of `values`. The error message of `ChoiceFilter` would repeat the input."""

    def __init__(self, *args: Any, values: list[str], **kwargs: Any) -> None:
        super().__init__(
            *args,
            choices=[(value, value) for value in values],
            error_messages={"invalid_choice": f"Use one of: {', '.join(values)}."},
            **kwargs,
        )
