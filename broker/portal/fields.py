from contextlib import suppress
from datetime import datetime

from django import forms
from django.db.models.functions import Lower
from django.utils.dateparse import parse_datetime

from broker.core.models import Organization
from broker.portal.pickers import MembersInput, PickerInput, split_entries


class OrganizationField(forms.CharField):
    """Cleans an organization's id or name, matched case-insensitively, to its id."""

    widget = PickerInput("organization")

    def clean(self, value: object) -> str:
        text: str = super().clean(value)
        if not text:
            return ""
        ids = Organization.objects.values_list("id", flat=True)
        matches = list(ids.alias(folded=Lower("id")).filter(folded=text.lower()))
        matches = matches or list(ids.filter(name__iexact=text)[:2])
        if len(matches) > 1:
            raise forms.ValidationError(f"Several organizations are called {text}: use the id.")
        if not matches:
            raise forms.ValidationError(f"No organization is called {text}.")
        return matches[0]


class MembersField(forms.CharField):
    """Cleans picked or typed organizations to a list of ids. Picked ones cost one query in all."""

    widget = MembersInput

    def clean(self, value: object) -> list[str]:
        entries = split_entries(super().clean(value))
        if not entries:
            raise forms.ValidationError("Name one or more organizations.")
        ids = set(Organization.objects.filter(id__in=entries).values_list("id", flat=True))
        for entry in [entry for entry in entries if entry not in ids]:
            # An entry with spaces is one organization's name, or else a list of ids.
            is_name = Organization.objects.filter(name__iexact=entry).exists()
            ids.update(map(OrganizationField().clean, [entry] if is_name else entry.split()))
        return sorted(ids)

    def has_changed(self, initial: str | None, data: str | None) -> bool:
        return set(split_entries(initial)) != set(split_entries(data))


class LocalDateTimeField(forms.DateTimeField):
    """A datetime, in the viewer's time zone unless the input has an offset."""

    widget = forms.DateTimeInput({"type": "datetime-local", "step": "1"}, "%Y-%m-%dT%H:%M:%S")

    def prepare_value(self, value: object) -> object:
        """Show a link's time with an offset as local time, which alone the widget can hold."""
        with suppress(ValueError, OverflowError):
            if isinstance(value, str):
                return super().prepare_value(parse_datetime(value) or value)
        return super().prepare_value(value)

    def validate(self, value: datetime | None) -> None:
        super().validate(value)
        if value and not 1970 <= value.year < 9999:
            raise forms.ValidationError("Use a year from 1970 to 9998.")
